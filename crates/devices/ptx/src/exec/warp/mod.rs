//! One warp's control: its calls, and the paths on which its lanes part and join again.
//!
//! `paths` is a stack whose top runs. When its lanes disagree at a branch, it waits at the branch's join, under one
//! new path for each side; a path that reaches its join is dropped. Lanes that meet a `.sync` instruction before the
//! others that it names are parked, and go on once nothing else in their call can.

use super::access::{LocalStack, Memory, View};
use super::registers::{Lanes, Registers, Scratch, Slot};
use super::step::{self, Budget, WarpId};
use super::{Fault, Launch, Step, builtins, coordinates, fault, fault_at, members};
use crate::code::{Arrival, FIRST_PARAMETER, Kind, LOCAL_BASE, NO_JOIN, Op, Operand, RESULT, SINK, ZERO};
use crate::counters::SimdFlag;
use crate::error::Error;
use crate::limits::{REGISTERS_PER_WARP, WARP_SIZE};
use crate::memory::Storage;
use crate::module::{self, Callee};

/// How many calls a fault's message lists.
const BACKTRACE: usize = 12;

#[derive(Clone, Copy)]
struct Path {
    pc: u32,
    lanes: u32,
    join: u32,
}

struct Frame<'a> {
    callee: Callee<'a>,
    /// The lanes that made the call.
    lanes: u32,
    first_slot: usize,
    first_path: usize,
    first_parked: usize,
    /// The local stack's top and room before the call.
    local_before: (u64, u64),
}

/// A warp's open calls.
pub struct CallStack<'a> {
    frames: &'a [Frame<'a>],
    paths: &'a [Path],
}

impl CallStack<'_> {
    pub fn innermost(&self) -> Callee<'_> {
        self.frames[self.frames.len() - 1].callee
    }

    /// The innermost open calls, each with the operation that it is at. The first is at `site`.
    pub fn calls(&self, site: usize) -> impl Iterator<Item = (Callee<'_>, usize)> {
        let frames = self.frames.iter().rev();
        let callers = frames.clone().map_while(|frame| Some(self.paths[frame.first_path.checked_sub(1)?].pc as usize));
        frames.map(|frame| frame.callee).zip([site].into_iter().chain(callers)).take(BACKTRACE)
    }
}

/// A warp's arrival at a barrier.
pub struct BarrierArrival {
    pub barrier: u32,
    /// Zero for the whole block.
    pub threads: u32,
    pub arrival: Arrival,
    pub lanes: u32,
    /// The lanes whose predicate holds.
    pub true_votes: u32,
}

pub enum Stop {
    Preempted,
    AtBarrier(BarrierArrival),
    Finished,
}

pub struct Warp<'a> {
    launch: &'a Launch,
    identity: WarpId,
    /// The lanes that have not exited.
    live: u32,
    slots: Vec<Slot>,
    frames: Vec<Frame<'a>>,
    paths: Vec<Path>,
    parked: Vec<Path>,
    local: LocalStack,
    /// It has made no call since its last barrier.
    is_fresh_from_barrier: bool,
}

/// The registers of the top path. A macro, so that the warp's other fields stay free.
macro_rules! registers {
    ($warp:ident, $scratch:expr) => {{
        let (frame, path) = (&$warp.frames[$warp.frames.len() - 1], $warp.paths[$warp.paths.len() - 1]);
        let whole = path.lanes == frame.lanes & $warp.live;
        Registers { slots: &mut $warp.slots[frame.first_slot..], scratch: $scratch, active: path.lanes, whole }
    }};
}

// After the macro, which it uses.
mod compiled;

impl<'a> Warp<'a> {
    pub fn new(launch: &'a Launch, index: u32, shared: &Storage, scratch: &mut Scratch) -> Warp<'a> {
        let mut thread: [Slot; 3] = Default::default();
        let mut registers = Registers { slots: &mut thread, scratch, active: u32::MAX, whole: true };
        let first = index as usize * WARP_SIZE;
        let [x, y, z] = coordinates(first as u64, launch.block);
        let threads: [_; WARP_SIZE] = std::array::from_fn(|lane| match x + lane as u64 {
            x if x < launch.block[0].into() => [x, y, z],
            _ => coordinates((first + lane) as u64, launch.block),
        });
        for axis in 0..3 {
            let lanes: Lanes = threads.map(|thread| thread[axis]);
            registers.set_alike(axis as u32, &lanes);
        }
        let last = launch.threads() as usize - 1 - index as usize * WARP_SIZE;
        let is_one_row = threads[0][1..] == threads[last.min(WARP_SIZE - 1)][1..];
        let flag = launch.simd_flags.filter(|_| y < WARP_SIZE as u64).map(|flags| flags as usize + 4 * y as usize);
        // SAFETY: the flags are 32 aligned words of the shared memory, which the block keeps as long as its warps.
        let simd_flag = flag.map_or(SimdFlag::ALWAYS, |offset| unsafe { SimdFlag::at(shared.as_ptr().add(offset)) });
        let identity = WarpId { block: [0; 3], warp: index, thread, is_one_row, stack_floor: 0, simd_flag };
        let (slots, frames, paths, parked, local) = Default::default();
        Warp { launch, identity, live: 0, slots, frames, paths, parked, local, is_fresh_from_barrier: false }
    }

    /// Makes a new or finished warp a part of this block, at the start of the kernel.
    pub fn start(&mut self, block: [u64; 3], kernel: Callee<'a>) -> Step {
        let threads = self.launch.threads() - self.identity.warp * WARP_SIZE as u32;
        (self.identity.block, self.live) = (block, !u32::MAX.unbounded_shl(threads));
        let arguments: Vec<_> = self.launch.arguments.iter().copied().map(Operand::constant).collect();
        (self.local.room, self.local.refills) = (self.launch.stack_limit, self.launch.detector.is_some());
        // GCC's kernels take their stacks in this order.
        let thread = block[0] * u64::from(self.launch.block[1]) + self.identity.thread[1].lane(0);
        let floor = |(start, size): (u64, u64)| start.wrapping_add(thread.wrapping_mul(size));
        self.identity.stack_floor = self.launch.soft_stacks.map_or(0, floor);
        self.enter(kernel, self.live, &arguments)
    }

    fn top(&mut self) -> &mut Path {
        self.paths.last_mut().expect("a call that has not returned has a path")
    }

    fn frame(&self) -> &Frame<'a> {
        self.frames.last().expect("a warp that has not finished is in a call")
    }

    pub fn run(&mut self, view: &mut View, scratch: &mut Scratch, budget: &mut Budget) -> Step<Stop> {
        while self.settle(scratch) {
            if budget.left <= 0 {
                return Ok(Stop::Preempted);
            }
            let step = match budget.may_compile && self.run_compiled(view, scratch, budget)? {
                true => Ok(None),
                false => self.run_top_path(view, scratch, budget),
            };
            match step {
                Ok(None) => {}
                Ok(Some(arriving)) => return Ok(Stop::AtBarrier(arriving)),
                Err(mut fault) => {
                    self.add_backtrace(&mut fault);
                    return Err(fault);
                }
            }
        }
        Ok(Stop::Finished)
    }

    /// Drops the paths and calls that are over. `false` when nothing is left.
    fn settle(&mut self, scratch: &mut Scratch) -> bool {
        while let Some(frame) = self.frames.last() {
            match self.paths[frame.first_path..].last() {
                Some(path) if path.lanes != 0 && path.pc != path.join => return true,
                Some(_) => _ = self.paths.pop(),
                None if self.parked.len() > frame.first_parked => {
                    self.paths.extend(self.parked.drain(frame.first_parked..))
                }
                None => self.leave(scratch),
            }
        }
        false
    }

    fn run_top_path(
        &mut self,
        view: &mut View,
        scratch: &mut Scratch,
        budget: &mut Budget,
    ) -> Step<Option<BarrierArrival>> {
        let code = self.frame().callee.code;
        let mut registers = registers!(self, scratch);
        let (path, below) = self.paths.split_last_mut().expect("`settle` leaves a path");
        let mut memory =
            Memory { view, local: &mut self.local, call_stack: &CallStack { frames: &self.frames, paths: below } };
        let who = (self.launch, &self.identity);
        let Some(op) = step::run(&code.ops, &mut path.pc, path.join, &mut registers, &mut memory, who, budget)? else {
            return Ok(None);
        };
        let (Path { pc, lanes, .. }, [first, second, third]) = (*path, op.sources);
        budget.left -= 1;
        match op.kind {
            Kind::Branch { when, target } => {
                let taking = step::taking(&registers, op, when);
                let mut sides = [(target, taking), (pc + 1, lanes & !taking)];
                // The larger side first: its denser accesses bring in the cache lines that the other needs.
                if taking.count_ones() > (lanes & !taking).count_ones() {
                    sides.reverse();
                }
                self.diverge(op.detail, sides);
            }
            Kind::Call => {
                let address = registers.first(first);
                let (calling, arguments) =
                    (step::lanes_equal(&registers, first, address), &code.arguments[op.detail as usize]);
                if calling != lanes {
                    self.diverge(pc + 1, [(pc, lanes & !calling), (pc, calling)]);
                } else if let Some(builtin) = module::builtin_at(address) {
                    let place = (op.destination, pc as usize);
                    builtins::call(builtin, arguments, place, &mut registers, &mut memory, self.launch)?;
                    path.pc += 1;
                } else {
                    self.call(address, arguments)?;
                    // On a GPU, warps leave a barrier at the same moment. GCC's OpenACC code counts on it: a routine
                    // overwrites the shared buffer that the other warps read just before they make the same call.
                    if std::mem::take(&mut self.is_fresh_from_barrier) {
                        budget.left = 0;
                    }
                }
            }
            Kind::Converge => {
                let wanted = registers.first(first) as u32;
                self.converge(wanted);
            }
            Kind::Barrier(arrival) => {
                let (barrier, threads) = (registers.first(first) as u32, registers.first(second) as u32);
                return Ok(Some(BarrierArrival {
                    barrier,
                    threads,
                    arrival,
                    lanes,
                    true_votes: registers.holding(third),
                }));
            }
            Kind::Return => self.withdraw(lanes, self.frame().first_path),
            Kind::Exit => {
                self.live &= !lanes;
                self.withdraw(lanes, 0);
            }
            Kind::SoftStackOverflow => {
                let (_, size) = self.launch.soft_stacks.unwrap_or_default();
                let text = format!(
                    "stack overflow: an OpenMP thread needs more than the {size} bytes of stack that the runtime has given it"
                );
                return fault(Error::StackOverflow, None, text);
            }
            _ => return fault(Error::LaunchFailed, None, "trap, as from abort()"),
        }
        Ok(None)
    }

    /// Splits the top path into two, each a place and its lanes. The last runs first.
    fn diverge(&mut self, join: u32, sides: [(u32, u32); 2]) {
        let outer = self.top().join;
        let join = if join == NO_JOIN { outer } else { join };
        if join == outer {
            self.paths.pop();
        } else {
            self.top().pc = join;
        }
        self.paths.extend(sides.map(|(pc, lanes)| Path { pc, lanes, join }));
    }

    fn withdraw(&mut self, lanes: u32, first_path: usize) {
        self.paths[first_path..].iter_mut().for_each(|path| path.lanes &= !lanes);
    }

    fn converge(&mut self, wanted: u32) {
        self.top().pc += 1;
        let (Path { pc, lanes, .. }, &Frame { first_path, first_parked, .. }) = (*self.top(), self.frame());
        let elsewhere =
            self.paths[first_path..].iter().chain(&self.parked[first_parked..]).fold(0, |all, path| all | path.lanes)
                & !lanes;
        if wanted & elsewhere != 0 {
            self.withdraw(lanes, first_path);
            match self.parked[first_parked..].iter_mut().find(|path| path.pc == pc) {
                Some(path) => path.lanes |= lanes,
                None => self.parked.push(Path { pc, lanes, join: NO_JOIN }),
            }
        }
    }

    fn call(&mut self, address: u64, arguments: &[Operand]) -> Step {
        let Some(callee) = self.frame().callee.module.callee_at(address) else {
            // On a card it would run with the registers and shared memory that the caller's module has set aside.
            let is_foreign = self.launch.modules.iter().any(|module| module.callee_at(address).is_some());
            let what = if is_foreign { "a function of another module" } else { "not a device function" };
            let text = format!("call of {address:#x}, which is {what}");
            return fault_at(address, Error::InvalidPc, None, text);
        };
        let lanes = self.top().lanes;
        self.enter(callee, lanes, arguments)
    }

    /// The caller's path stays on its call until `leave`.
    fn enter(&mut self, callee: Callee<'a>, lanes: u32, arguments: &[Operand]) -> Step {
        let caller =
            self.frames.last().map(|frame| frame.first_slot..frame.first_slot + frame.callee.code.registers as usize);
        // A kernel's arguments are constants, for which any slot that holds zero serves as the caller's registers.
        let caller = caller.unwrap_or(0..1);
        let (code, first_slot) = (callee.code, caller.end);
        let end = first_slot + code.registers as usize;
        if end > REGISTERS_PER_WARP {
            return fault(
                Error::StackOverflow,
                None,
                format!("stack overflow: calls are nested {} deep", self.frames.len()),
            );
        }
        if end > self.slots.len() {
            self.slots.resize(end, Slot::default());
        }
        let local_before = (self.local.top, self.local.room);
        let is_recursive = self.frames.iter().rev().any(|frame| frame.callee.item == callee.item);
        let local_base = self.local.push_frame(code.local_size, code.local_align, is_recursive)?;
        let (below, slots) = self.slots.split_at_mut(first_slot);
        slots[ZERO as usize].set(0);
        slots[LOCAL_BASE as usize].set(local_base);
        for (slot, &argument) in slots[FIRST_PARAMETER as usize..][..code.parameters as usize].iter_mut().zip(arguments)
        {
            slot.copy_from(&below[caller.start..], argument);
        }
        let (first_path, first_parked) = (self.paths.len(), self.parked.len());
        self.frames.push(Frame { callee, lanes, first_slot, first_path, first_parked, local_before });
        self.paths.push(Path { pc: 0, lanes, join: NO_JOIN });
        Ok(())
    }

    fn leave(&mut self, scratch: &mut Scratch) {
        let Some(frame) = self.frames.pop() else { return };
        (self.local.top, self.local.room) = frame.local_before;
        if self.frames.is_empty() {
            return;
        }
        let destination = self.current_op().destination;
        self.top().pc += 1;
        if destination != SINK {
            let result = frame.first_slot + RESULT as usize;
            let value = std::mem::take(&mut self.slots[result]);
            registers!(self, scratch).set_from(destination, &value);
            self.slots[result] = value;
        }
    }

    fn current_op(&mut self) -> &'a Op {
        &self.frame().callee.code.ops[self.top().pc as usize]
    }

    /// Moves on from the barrier at which the warp stopped, with the result of its reduction.
    pub fn pass_barrier(&mut self, result: u64, scratch: &mut Scratch) {
        let destination = self.current_op().destination;
        registers!(self, scratch).set(destination, result);
        self.is_fresh_from_barrier = true;
        self.top().pc += 1;
    }

    pub fn add_backtrace(&self, fault: &mut Fault) {
        let call_stack = CallStack { frames: &self.frames, paths: &self.paths };
        for (callee, op) in call_stack.calls(self.paths.last().map_or(0, |path| path.pc as usize)) {
            fault.text += &format!("\n  at {}", callee.describe(op));
            fault.lines.extend(callee.line(op));
        }
        let lane = fault.lane.or_else(|| members(self.paths.last()?.lanes).next()).unwrap_or(0);
        let thread = coordinates((self.identity.warp as usize * WARP_SIZE + lane) as u64, self.launch.block);
        fault.text += &format!("\n  in thread {thread:?} of block {:?}", self.identity.block);
    }
}
