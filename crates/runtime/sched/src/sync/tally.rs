//! Counts a task's unfinished children, with atomic updates only for those that finish on another thread.
//!
//! The owner adds to `local`, and subtracts there what it finishes itself. Other threads add to `remote`. The
//! difference is what is outstanding. An owner that ends before its children hands the count over: it subtracts
//! `local` from `remote` and sets the lowest bit, and whoever then brings the rest to zero is the last.

use crate::platform::AtomicU64;
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const HANDED_OVER: u64 = 1;
/// One child that has not completed: what `taskwait` waits for.
pub const CHILD: u64 = 2;
/// One child that has not completed or has such a descendant: what task groups and barriers wait for.
pub const SUBTREE: u64 = 1 << 32;

#[derive(Default)]
#[repr(C)]
pub struct Tally {
    remote: AtomicU64,
    local: Cell<u64>,
}

impl Tally {
    /// For the owner only, like all but `subtract_remotely` and `is_left_to`.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.local.set(self.local.get().wrapping_add(amount));
    }

    #[inline]
    pub fn subtract_locally(&self, amount: u64) {
        self.local.set(self.local.get().wrapping_sub(amount));
    }

    /// Returns whether the count was handed over and is now zero. If not, `self` may be gone on return.
    #[inline]
    pub fn subtract_remotely(&self, amount: u64) -> bool {
        self.remote.fetch_add(amount, AcqRel).wrapping_add(amount) == HANDED_OVER
    }

    /// Whether the count was handed over and `amount` is all that is outstanding.
    pub fn is_left_to(&self, amount: u64) -> bool {
        self.remote.load(Acquire).wrapping_add(amount) == HANDED_OVER
    }

    #[inline]
    fn outstanding(&self) -> u64 {
        self.local.get().wrapping_sub(self.remote.load(Acquire))
    }

    #[inline]
    pub fn children(&self) -> u64 {
        self.outstanding() % SUBTREE / CHILD
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.outstanding() == 0
    }

    /// Returns whether nothing was outstanding. If something was, `self` may be gone on return.
    pub fn hand_over(&self) -> bool {
        self.subtract_remotely(HANDED_OVER.wrapping_sub(self.local.get()))
    }

    /// Stops expecting what is outstanding.
    pub fn forget(&self) {
        self.subtract_locally(self.outstanding());
    }
}
