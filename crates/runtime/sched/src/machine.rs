//! What waiting is built on: atomics, futexes, the clock and threads. The counting build has a module of its own with
//! the same names.

pub use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use std::thread::{sleep, yield_now};
pub use sys::arch::ticks;
pub use sys::cpus::usable_cores;
pub use sys::thread::start as start_thread;

use std::time::Duration;
use sys::futex;

#[inline]
pub fn pause(times: u32) {
    (0..times).for_each(|_| std::hint::spin_loop());
}

pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    futex::PRIVATE.wait(word, expected, limit);
}

#[cold]
pub fn futex_wake_one(word: &AtomicU32) {
    futex::PRIVATE.wake_one(word);
}

/// How often the calling thread has lost its core while it was ready to run.
pub fn preemptions() -> i64 {
    // SAFETY: zeros are a valid `rusage`, and the call only fills it in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    }
}
