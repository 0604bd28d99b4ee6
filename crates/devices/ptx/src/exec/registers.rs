//! A warp's registers. One that holds the same value in all lanes is stored, and computed, once.
//!
//! That is the common case: outside `simd` loops, GCC's OpenMP code runs one thread on all of a warp's lanes.

use sys::arch::float::with_widest_vectors;

use super::members;
use crate::arithmetic::Scalar;
use crate::code::{Op, Operand, Reg};
use crate::jit::Workspace;
use crate::jit::ledger::Ledger;
use crate::limits::WARP_SIZE;

pub type Lanes = [u64; WARP_SIZE];
/// A formula for all lanes, with the operation's `detail`.
pub type LaneKernel = fn([&Lanes; 3], u32, &mut Lanes);

/// Up to this many active lanes are cheaper to compute one by one.
const FEW_LANES: u32 = 2;

#[derive(Clone, Default)]
pub struct Slot {
    /// Every lane's, unless `varying`.
    value: u64,
    varying: bool,
    /// Kept for reuse while the register is uniform.
    lanes: Option<Box<Lanes>>,
}

impl Slot {
    #[inline(always)]
    pub fn set(&mut self, value: u64) {
        (self.value, self.varying) = (value, false);
    }

    #[inline(always)]
    fn lanes(&self) -> Option<&Lanes> {
        if self.varying { self.lanes.as_deref() } else { None }
    }

    pub fn lane(&self, lane: usize) -> u64 {
        self.lanes().map_or(self.value, |lanes| lanes[lane])
    }

    /// Its lanes, all of which the caller overwrites.
    fn fresh_lanes(&mut self) -> &mut Lanes {
        self.varying = true;
        self.lanes.get_or_insert_with(|| Box::new([0; WARP_SIZE]))
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        let uniform = (!self.varying).then_some(self.value);
        let lanes = self.fresh_lanes();
        if let Some(value) = uniform {
            lanes.fill(value);
        }
        lanes
    }

    /// Takes an operand's value from the registers of another call.
    #[inline]
    pub fn copy_from(&mut self, slots: &[Slot], operand: Operand) {
        let source = &slots[operand.reg as usize];
        match source.lanes() {
            Some(lanes) => *self.fresh_lanes() = *lanes,
            None => self.set(source.value.wrapping_add(operand.constant)),
        }
    }
}

/// One thread's room for the inputs and the result of one operation, and for compiled code.
pub struct Scratch {
    inputs: [Lanes; 3],
    result: Box<Lanes>,
    pub workspace: Option<Workspace>,
    pub ledger: Ledger,
}

impl Scratch {
    pub fn new() -> Scratch {
        Scratch {
            inputs: [[0; WARP_SIZE]; 3],
            result: Box::new([0; WARP_SIZE]),
            workspace: None,
            ledger: Ledger::new(),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.workspace.take().into_iter().for_each(Workspace::give_back);
    }
}

/// One call's registers, as the active lanes see them.
pub struct Registers<'a> {
    pub slots: &'a mut [Slot],
    pub scratch: &'a mut Scratch,
    pub active: u32,
    /// No other lane will read these registers, so a write need not keep anything.
    pub whole: bool,
}

impl Registers<'_> {
    /// The operand's value, which is void if it also says that the lanes differ.
    #[inline(always)]
    pub fn peek(&self, operand: Operand) -> (u64, bool) {
        let slot = &self.slots[operand.reg as usize];
        (slot.value.wrapping_add(operand.constant), slot.varying)
    }

    #[inline(always)]
    pub fn uniform(&self, operand: Operand) -> Option<u64> {
        let (value, varying) = self.peek(operand);
        (!varying).then_some(value)
    }

    #[inline(always)]
    pub fn lane(&self, operand: Operand, lane: usize) -> u64 {
        self.slots[operand.reg as usize].lane(lane).wrapping_add(operand.constant)
    }

    /// `None` for a register that is stored once.
    #[inline(always)]
    pub fn lanes(&self, reg: Reg) -> Option<&Lanes> {
        self.slots[reg as usize].lanes()
    }

    /// The value in the first active lane.
    #[inline(always)]
    pub fn first(&self, operand: Operand) -> u64 {
        self.lane(operand, self.active.trailing_zeros() as usize % WARP_SIZE)
    }

    /// The operand in every lane.
    #[inline]
    pub fn spread(&self, operand: Operand) -> Lanes {
        let slot = &self.slots[operand.reg as usize];
        match slot.lanes() {
            Some(lanes) => std::array::from_fn(|lane| lanes[lane].wrapping_add(operand.constant)),
            None => [slot.value.wrapping_add(operand.constant); WARP_SIZE],
        }
    }

    /// The active lanes in which a predicate holds.
    #[inline(always)]
    pub fn holding(&self, predicate: Operand) -> u32 {
        #[inline(never)]
        fn mask(lanes: &Lanes) -> u32 {
            with_widest_vectors(
                #[inline(always)]
                || {
                    let mut mask = 0;
                    for (lane, value) in lanes.iter().enumerate() {
                        mask |= (value & 1) << lane;
                    }
                    mask as u32
                },
            )
        }
        let slot = &self.slots[predicate.reg as usize];
        self.active & slot.lanes().map_or((slot.value.wrapping_add(predicate.constant) as u32 & 1).wrapping_neg(), mask)
    }

    #[inline(always)]
    pub fn set(&mut self, reg: Reg, value: u64) {
        if self.whole { self.slots[reg as usize].set(value) } else { self.set_active(reg, value) }
    }

    #[inline(never)]
    fn set_active(&mut self, reg: Reg, value: u64) {
        let slot = &mut self.slots[reg as usize];
        if slot.varying || slot.value != value {
            blend_from(slot.lanes_mut(), |_| value, self.active);
        }
    }

    pub fn set_lanes(&mut self, reg: Reg, values: &Lanes) {
        let slot = &mut self.slots[reg as usize];
        if self.whole { *slot.fresh_lanes() = *values } else { blend(slot.lanes_mut(), values, self.active) }
    }

    /// For values that are often the same in all active lanes, and are then kept once.
    pub fn set_alike(&mut self, reg: Reg, values: &Lanes) {
        let first = values[self.active.trailing_zeros() as usize % WARP_SIZE];
        let are_alike = match self.active {
            u32::MAX => values.iter().fold(0, |differences, &value| differences | (value ^ first)) == 0,
            some => members(some).all(|lane| values[lane] == first),
        };
        if are_alike { self.set(reg, first) } else { self.set_lanes(reg, values) }
    }

    pub fn set_from(&mut self, reg: Reg, source: &Slot) {
        match source.lanes() {
            Some(lanes) => self.set_lanes(reg, lanes),
            None => self.set(reg, source.value),
        }
    }

    pub fn compute_each_lane(&mut self, op: &Op, scalar: Scalar) {
        if self.active.is_power_of_two() {
            return self.set(op.destination, scalar(op.sources.map(|source| self.first(source)), op.detail));
        }
        if let [Some(a), Some(b), Some(c)] = op.sources.map(|source| self.uniform(source)) {
            return self.set(op.destination, scalar([a, b, c], op.detail));
        }
        for lane in members(self.active) {
            let value = scalar(op.sources.map(|source| self.lane(source, lane)), op.detail);
            self.slots[op.destination as usize].lanes_mut()[lane] = value;
        }
    }

    #[inline(never)]
    pub fn compute_lanes(&mut self, op: &Op, arity: usize, scalar: Scalar, all_lanes: LaneKernel) {
        if self.active.count_ones() <= FEW_LANES {
            return self.compute_each_lane(op, scalar);
        }
        let Scratch { inputs, result, .. } = &mut *self.scratch;
        let mut views = [&[0; WARP_SIZE]; 3];
        for ((view, room), source) in views.iter_mut().zip(inputs).zip(op.sources).take(arity) {
            let slot = &self.slots[source.reg as usize];
            *view = slot.lanes().unwrap_or_else(|| {
                room.fill(slot.value.wrapping_add(source.constant));
                room
            });
        }
        all_lanes(views, op.detail, result);
        self.commit(op.destination);
    }

    /// Each operand's value by lane, and room for a result that `commit` then keeps.
    #[inline(always)]
    pub fn operate_on<const N: usize>(
        &mut self,
        operands: [Operand; N],
    ) -> ([impl Copy + Fn(usize) -> u64; N], &mut Lanes) {
        let readers = std::array::from_fn(|index| {
            let (slot, constant) = (&self.slots[operands[index].reg as usize], operands[index].constant);
            let (lanes, uniform) = slot.lanes().map_or((&[0; WARP_SIZE], slot.value), |lanes| (lanes, 0));
            let offset = uniform.wrapping_add(constant);
            move |lane: usize| lanes[lane].wrapping_add(offset)
        });
        (readers, &mut self.scratch.result)
    }

    #[inline(always)]
    pub fn commit(&mut self, reg: Reg) {
        let (slot, result) = (&mut self.slots[reg as usize], &mut self.scratch.result);
        if !self.whole {
            return blend(slot.lanes_mut(), result, self.active);
        }
        slot.varying = true;
        std::mem::swap(slot.lanes.get_or_insert_with(|| Box::new([0; WARP_SIZE])), result);
    }
}

fn blend(lanes: &mut Lanes, values: &Lanes, mask: u32) {
    blend_from(lanes, |lane| values[lane], mask);
}

#[inline(always)]
fn blend_from(lanes: &mut Lanes, value: impl Fn(usize) -> u64, mask: u32) {
    if mask.is_power_of_two() {
        return members(mask).for_each(|lane| lanes[lane] = value(lane));
    }
    with_widest_vectors(
        #[inline(always)]
        || {
            for (lane, old) in lanes.iter_mut().enumerate() {
                let is_taken = (u64::from(mask) >> lane & 1).wrapping_neg();
                *old = *old & !is_taken | value(lane) & is_taken;
            }
        },
    )
}
