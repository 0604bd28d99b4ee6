//! The turn of an `ordered` loop, at one of its stations. Each waiter watches a station of its own, and the thread that
//! brings the turn learns from the same exchange whom to wake.

use crate::platform::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const EMPTY: u32 = 0;
/// Any other value is the number of the member that sleeps here, plus one.
const HERE: u32 = u32::MAX;

#[derive(Default)]
pub struct Station(AtomicU32);

impl Station {
    #[inline]
    pub fn has_turn(&self) -> bool {
        self.0.load(Acquire) == HERE
    }

    /// Asks to be woken. The member must then look again.
    pub fn leave_note(&self, member: u32) {
        _ = self.0.compare_exchange(EMPTY, member + 1, AcqRel, Relaxed);
    }

    /// For the holder, before it passes the turn on.
    #[inline]
    pub fn vacate(&self) {
        self.0.store(EMPTY, Relaxed);
    }

    /// Returns the member to wake.
    #[inline]
    pub fn bring_turn(&self) -> Option<u32> {
        self.0.swap(HERE, AcqRel).checked_sub(1)
    }
}
