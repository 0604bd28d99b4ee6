//! What `sync` is built on. The loom models supply a module of their own with the same names.

pub use crate::machine::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence, futex_wake_one};
pub use crate::spin::SpinWait;
pub use sys::arch::fence_after_update;
pub use sys::sanitizer::Unwatched;

use std::time::Duration;

/// Sleeps while `word` holds `expected`, until a wake or the time limit. It may also return for no reason.
pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    crate::spin::while_asleep(|| crate::machine::futex_wait(word, expected, limit));
}

/// An `UnsafeCell` with the interface of loom's.
#[derive(Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
