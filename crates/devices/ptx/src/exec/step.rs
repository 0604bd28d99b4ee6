//! The inner loop: runs one path of one call until something changes which lanes run what.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use super::access::Memory;
use super::registers::{Registers, Slot};
use super::{Launch, Step, collective, members};
use crate::code::{Counter, Kind, Op, Operand, Special};
use crate::counters::SimdFlag;
use crate::limits::{WARP_SIZE, multiprocessors};
use crate::races::Trace;
use crate::races::trace::Form;

/// What a poll costs, in taken branches.
pub const POLL_COST: i32 = 16;

/// What is left of a warp's turn, counted in taken branches, so that every loop ends a turn.
pub struct Budget {
    pub left: i32,
    pub polls: u32,
    /// The interpreter stops at taken branches, so that compiled code can take over there.
    pub may_compile: bool,
}

/// Which warp of which block this is.
pub struct WarpId {
    pub block: [u64; 3],
    pub warp: u32,
    /// `%tid`, for each axis.
    pub thread: [Slot; 3],
    /// Its threads differ only in `%tid.x`.
    pub is_one_row: bool,
    pub stack_floor: u64,
    pub simd_flag: SimdFlag,
}

/// Runs from `pc` until the path's `join`, the end of the budget, or an operation that is not for this loop.
/// That one is returned, with `pc` still on it, as it is after a fault.
#[inline(never)]
pub fn run<'a>(
    ops: &'a [Op],
    pc: &mut u32,
    join: u32,
    registers: &mut Registers,
    memory: &mut Memory,
    (launch, identity): (&Launch, &WarpId),
    budget: &mut Budget,
) -> Step<Option<&'a Op>> {
    let (mut at, join) = (*pc as usize, join as usize);
    let item = memory.call_stack.innermost().item;
    let is_whole = registers.whole;
    let result = loop {
        if at == join {
            break Ok(None);
        }
        let op = &ops[at];
        registers.whole = is_whole | op.is_temporary;
        macro_rules! checked {
            ($step:expr) => {
                if let Err(fault) = $step {
                    break Err(fault);
                }
            };
        }
        macro_rules! go_to {
            ($target:expr, $cost:expr) => {{
                at = $target as usize;
                budget.left -= $cost;
                if budget.left <= 0 || budget.may_compile && registers.scratch.ledger.admits(item, at as u32) {
                    break Ok(None);
                }
                continue;
            }};
        }
        match op.kind {
            Kind::Compute(ref operation) => operation.handler.run(registers, op),
            Kind::Load(ty) => checked!(memory.load(registers, op, ty, at)),
            Kind::Store(ty) => checked!(memory.store(registers, op, ty, at)),
            Kind::Atomic(ty, formula) => checked!(memory.atomic(registers, op, ty, formula, at)),
            Kind::Branch { when, target } => match taking(registers, op, when) {
                0 => {}
                lanes if lanes == registers.active => go_to!(target, 1),
                _ => break Ok(Some(op)),
            },
            Kind::Jump { target } => go_to!(target, 1),
            Kind::Special(special) => read_special(registers, op, special, launch, identity),
            Kind::Converge if registers.whole => {}
            Kind::Shuffle(mode) => collective::shuffle(registers, op, mode),
            Kind::Vote(mode) => collective::vote(registers, op, mode),
            Kind::Count(counter) => count(registers, op, counter, identity),
            Kind::Trace => trace(registers, op, memory),
            Kind::Fence => {
                fence(Ordering::SeqCst);
                memory.view.refresh();
            }
            Kind::Poll => {
                budget.polls += 1;
                go_to!(at + 1, POLL_COST)
            }
            Kind::Alloca => checked!(alloca(registers, op, memory)),
            // Lanes on another path may still use what lies above.
            Kind::StackRestore if !registers.whole => {}
            Kind::StackRestore => memory.local.top = memory.local.top.min(registers.first(op.sources[0])),
            Kind::Converge
            | Kind::Barrier(_)
            | Kind::Call
            | Kind::Return
            | Kind::Exit
            | Kind::Trap
            | Kind::SoftStackOverflow => {
                break Ok(Some(op));
            }
        }
        at += 1;
    };
    (*pc, registers.whole) = (at as u32, is_whole);
    result
}

/// The active lanes that take a branch.
#[inline(always)]
pub fn taking(registers: &Registers, op: &Op, when: bool) -> u32 {
    let holding = registers.holding(op.sources[0]);
    if when { holding } else { registers.active & !holding }
}

#[inline(never)]
fn count(registers: &mut Registers, op: &Op, counter: Counter, identity: &WarpId) {
    let (mut addresses, lanes) = ([0; WARP_SIZE], registers.active.count_ones());
    let count = if registers.uniform(op.sources[0]).is_some() { 1 } else { lanes as usize };
    for (address, lane) in addresses[..count].iter_mut().zip(members(registers.active)) {
        *address = registers.lane(op.sources[0], lane);
    }
    let workspace = registers.scratch.workspace.as_mut().expect("a thread that counts has one");
    let counts = &mut workspace.counts()[op.sources[1].constant as usize];
    match counter {
        Counter::Instructions => counts.add_instructions(op.detail, identity.simd_flag.working_lanes(lanes)),
        Counter::Request => counts.add_request(op.detail, &addresses[..count]),
    }
}

#[inline(never)]
fn trace(registers: &mut Registers, op: &Op, memory: &mut Memory) {
    let (trace, active, [address, value, _]) = (Trace(op.detail), registers.active, op.sources);
    let is_alike = |operand| active.is_power_of_two() || registers.uniform(operand).is_some();
    let form = match (is_alike(address), is_alike(value)) {
        (true, true) => Form::Uniform,
        (true, false) => Form::Affine,
        (false, _) => Form::Scattered,
    };
    let mut workspace = registers.scratch.workspace.take().expect("a thread that traces has one");
    let (entry, is_full) = workspace.append(form.words());
    let list = |operand, words: &mut [u64]| {
        members(active).zip(words).for_each(|(lane, word)| *word = registers.lane(operand, lane))
    };
    [entry[0], entry[1]] = [u64::from(active) << 32 | u64::from(trace.in_form(form).0), registers.first(address)];
    match form {
        Form::Uniform => entry[2] = registers.first(value),
        Form::Affine => {
            entry[2] = 0;
            list(value, &mut entry[3..]);
        }
        Form::Scattered => {
            list(address, &mut entry[1..]);
            list(value, &mut entry[1 + WARP_SIZE..]);
        }
    }
    registers.scratch.workspace = Some(workspace);
    if is_full || trace.is_urgent() {
        memory.view.read_log(registers.scratch);
    }
}

#[inline(never)]
fn alloca(registers: &mut Registers, op: &Op, memory: &mut Memory) -> Step {
    let largest = members(registers.active).map(|lane| registers.lane(op.sources[0], lane)).max();
    registers.set(op.destination, memory.local.push(largest.unwrap_or(0), op.detail.into())?);
    Ok(())
}

#[inline(never)]
fn read_special(registers: &mut Registers, op: &Op, special: Special, launch: &Launch, identity: &WarpId) {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let value = match special {
        Special::Thread(axis) => return registers.set_from(op.destination, &identity.thread[usize::from(axis)]),
        Special::Lane => return registers.set_lanes(op.destination, &std::array::from_fn(|lane| lane as u64)),
        Special::BlockSize(axis) => launch.block[usize::from(axis)].into(),
        Special::Block(axis) => identity.block[usize::from(axis)],
        Special::GridSize(axis) => launch.grid[usize::from(axis)].into(),
        Special::Warp => identity.warp.into(),
        Special::Multiprocessor => identity.block[0] % u64::from(multiprocessors()),
        Special::DynamicSharedSize => launch.dynamic_shared_size.into(),
        // The clock runs at 1 GHz.
        Special::Clock => EPOCH.elapsed().as_nanos() as u64,
        Special::StackFloor => identity.stack_floor,
        Special::ActiveLanes => registers.active.into(),
    };
    registers.set(op.destination, value);
}

/// The active lanes in which an operand has this value.
pub fn lanes_equal(registers: &Registers, operand: Operand, value: u64) -> u32 {
    match registers.uniform(operand) {
        Some(_) => registers.active,
        None => members(registers.active)
            .filter(|&lane| registers.lane(operand, lane) == value)
            .fold(0, |mask, lane| mask | (1 << lane)),
    }
}
