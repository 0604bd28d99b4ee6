//! A decoded function: a flat list of operations on numbered registers.

use crate::arithmetic::{Operation, Scalar};
use crate::races::Trace;
use crate::syntax::Type;

pub type Reg = u32;

/// Always holds zero, so that a constant is an operand like any other.
pub const ZERO: Reg = 0;
/// Where the call's `.local` variables start.
pub const LOCAL_BASE: Reg = 1;
/// Takes what is written to `_`.
pub const SINK: Reg = 2;
pub const RESULT: Reg = 3;
pub const FIRST_PARAMETER: Reg = 4;

/// The join of paths that meet only when their function returns.
pub const NO_JOIN: u32 = u32::MAX;

/// A register plus a constant. Only an address has both a constant and a register that differs between lanes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
pub struct Operand {
    pub reg: Reg,
    pub constant: u64,
}

impl Operand {
    pub fn of(reg: Reg) -> Operand {
        Operand { reg, constant: 0 }
    }

    pub fn constant(constant: u64) -> Operand {
        Operand { reg: ZERO, constant }
    }

    pub fn plus(self, offset: u64) -> Operand {
        Operand { reg: self.reg, constant: self.constant.wrapping_add(offset) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Special {
    /// With the axis, as are the next three.
    Thread(u8),
    BlockSize(u8),
    Block(u8),
    GridSize(u8),
    Lane,
    Warp,
    Multiprocessor,
    DynamicSharedSize,
    Clock,
    ActiveLanes,
    /// The lowest address of the warp's soft stack, or zero. PTX has no name for it.
    StackFloor,
}

#[derive(Clone, Copy, Debug)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

/// What a warp does after it has arrived at a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Continue,
    Wait,
    /// It waits, and then gets this reduction of all arrivals' predicates.
    Count,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The next `detail` instructions, which are all of one line and run together.
    Instructions,
    /// An access of `detail` bytes at the address in `sources[0]`.
    Request,
}

/// Only a branch has a condition: a guarded instruction becomes a branch around itself.
#[derive(Clone, Copy)]
pub enum Kind {
    Compute(Operation),
    /// From `sources[0]`, a generic address that must be a multiple of `detail`.
    Load(Type),
    /// `sources[1]` to an address as for `Load`.
    Store(Type),
    /// Replaces the value at an address by the formula of it, `sources[1]` and `sources[2]`.
    Atomic(Type, Scalar),
    /// Lanes whose `sources[0]` equals `when` go to `target`. The two paths join at `detail`.
    Branch {
        when: bool,
        target: u32,
    },
    Jump {
        target: u32,
    },
    Special(Special),
    /// Waits for the lanes in `sources[0]`.
    Converge,
    /// `detail` is the register that learns whether the source lane was in range.
    Shuffle(Shuffle),
    /// On `sources[0]`, among the lanes in `sources[1]`.
    Vote(Vote),
    /// `sources` are the barrier, its number of threads or zero for all, and the predicate.
    Barrier(Arrival),
    /// `sources[1]` is the number of its counts in the module.
    Count(Counter),
    /// Appends to the race detector's log: the `Trace` in `detail`, an address and a value.
    Trace,
    Fence,
    /// Follows each instruction that a spin loop may wait with, and shortens the warp's turn.
    Poll,
    /// To the address in `sources[0]`, with the arguments `Code::arguments[detail]`.
    Call,
    /// `sources[0]` bytes of local memory, aligned to `detail`.
    Alloca,
    StackRestore,
    Return,
    Exit,
    Trap,
    /// GCC's stack pointer has passed `Special::StackFloor`.
    SoftStackOverflow,
}

#[derive(Clone, Copy)]
pub struct Op {
    pub kind: Kind,
    pub destination: Reg,
    /// No block needs the destination's value from another, so no lane that waits has anything in it.
    pub is_temporary: bool,
    pub detail: u32,
    pub sources: [Operand; 3],
}

/// Where an operation came from.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub ptx_line: u32,
    /// From `.loc`; a line of zero means none.
    pub file: u32,
    pub line: u32,
    /// A label lies between the `.loc` and here.
    pub is_inherited: bool,
}

#[derive(Default)]
pub struct Code {
    pub ops: Vec<Op>,
    pub origins: Vec<Origin>,
    pub arguments: Vec<Vec<Operand>>,
    pub parameters: u32,
    pub registers: u32,
    pub local_size: u64,
    pub local_align: u64,
    /// The race detector follows its atomic operations.
    pub synchronises: bool,
}

impl Code {
    /// Each basic block's first operation, and then the function's end. A path that waits is at one of these, or at a call.
    pub fn block_starts(&self) -> Vec<u32> {
        let mut starts = vec![0];
        for (next, op) in (1..).zip(&self.ops) {
            match op.kind {
                Kind::Compute(_) | Kind::Load(_) | Kind::Store(_) | Kind::Special(_) | Kind::Count(_) => {}
                Kind::Trace if !Trace(op.detail).is_urgent() => {}
                Kind::Branch { target, .. } if op.detail != NO_JOIN => starts.extend([next, target, op.detail]),
                Kind::Branch { target, .. } | Kind::Jump { target } => starts.extend([next, target]),
                _ => starts.push(next),
            }
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// Whether an operation loads one piece of a longer copy, such as a struct's, and so may load nothing but padding.
    pub fn copies_a_piece(&self, op: usize) -> bool {
        const NEAR: usize = 12;
        let (ops, origins) = (&self.ops, &self.origins);
        let near = |range: &mut dyn Iterator<Item = usize>| {
            range.filter(|&at| !matches!(ops[at].kind, Kind::Trace)).take(NEAR).collect::<Vec<_>>()
        };
        let is_copy = |at: usize| {
            let stores_it = |later: usize| {
                matches!(ops[later].kind, Kind::Store(_)) && { ops[later].sources[1].reg } == ops[at].destination
            };
            matches!(ops[at].kind, Kind::Load(_)) && near(&mut (at..ops.len())).into_iter().any(stores_it)
        };
        let is_sibling = |at: usize| {
            let [own, other] = [op, at].map(|at| ops[at].sources[0]);
            origins[at].line == origins[op].line && { own.reg } == { other.reg } && { own.constant } != {
                other.constant
            }
        };
        let around = || near(&mut (0..op).rev()).into_iter().chain(near(&mut (op + 1..ops.len())));
        is_copy(op) && around().any(|at| is_sibling(at) && is_copy(at))
    }
}

impl Op {
    /// The registers that it writes.
    pub fn results(&self) -> impl Iterator<Item = Reg> + use<> {
        std::iter::once(self.destination).chain(matches!(self.kind, Kind::Shuffle(_)).then_some(self.detail))
    }
}
