//! What counts as a mistake. Nothing here reads a clock, follows an address or knows where an access was seen.
#![forbid(unsafe_code)]

pub mod budget;
pub mod history;
pub mod order;

#[cfg(test)]
mod tests;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host = 0,
    Device = 1,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Host { Self::Device } else { Self::Host }
    }
}

/// What is known of one byte of one copy.
pub mod flag {
    /// A newer value is, or was, in another copy.
    pub const STALE: u8 = 1;
    pub const UNWRITTEN: u8 = 1 << 1;
    /// It shares a page with a block, and is no part of it.
    pub const OUTSIDE: u8 = 1 << 2;
    /// Queued work has yet to read it, or to write it.
    pub const AWAITS_READ: u8 = 1 << 3;
    pub const AWAITS_WRITE: u8 = 1 << 4;
    /// The kernel's accesses are being traced, and it has not read it yet, or not written it. An atomic write
    /// sets `WRITTEN` and leaves `NOT_WRITTEN`.
    pub const NOT_READ: u8 = 1 << 5;
    pub const NOT_WRITTEN: u8 = 1 << 6;
    /// It had a flag, and has been written since.
    pub const WRITTEN: u8 = 1 << 7;

    pub const SUSPECT: u8 = STALE | UNWRITTEN;
    pub const TRACED: u8 = NOT_READ | NOT_WRITTEN;
}
