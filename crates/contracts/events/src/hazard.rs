//! What a device that follows its threads has seen go wrong inside a kernel.

use map::DeviceAddr;

use crate::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Problem {
    Race,
    /// Both accesses store the same value.
    SameValue,
    /// The first access reads a private variable that nothing has set.
    Unset,
    /// The kernel has synchronised too often for its later races to be seen.
    ClockOverflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum AccessKind {
    Read = 1,
    Write,
    Atomic,
}

#[derive(Clone, Debug)]
pub struct Accessor {
    pub line: Option<Frame>,
    /// GCC gives no line to code that it has moved, which then has that of the code before it.
    pub is_own_line: bool,
    pub kind: AccessKind,
    /// The team or gang.
    pub block: u64,
    /// The OpenMP thread, or OpenACC's worker.
    pub thread: u32,
    /// `None` for several.
    pub lane: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Hazard {
    pub problem: Problem,
    pub address: DeviceAddr,
    pub accesses: [Accessor; 2],
}
