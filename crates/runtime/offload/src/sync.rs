//! The locks and fences of this crate. The loom models compile `order`, `backlog` and `biased` against a version of their own.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::atomic::{Ordering, compiler_fence};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
use std::sync::{OnceLock, PoisonError};
use std::time::{Duration, Instant};

use sys::raw::membarrier;
pub(crate) use sys::raw::thread_pointer as this_thread;

/// How often a thread lingers for something that is mostly about to happen, before it pays for sleeping.
pub(crate) const LOOKS_BEFORE_SLEEP: u32 = 10;

/// A panic aborts the process, so no lock is ever poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Leaves a lock alone for long enough that several jobs gather, so that two threads seldom meet at it.
pub(crate) fn linger<'a, T>(mutex: &'a Mutex<T>, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    drop(guard);
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(4) {
        // The other thread may need this core.
        std::thread::yield_now();
    }
    lock(mutex)
}

pub(crate) fn nap() {
    std::thread::sleep(Duration::from_micros(20));
}

/// Counts as a fence only against a `heavy_fence`.
#[inline]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Registering for it is quick while the process has one thread, and later takes milliseconds, so it is then put off.
pub(crate) fn has_heavy_fence() -> bool {
    static IS_OFFERED: OnceLock<bool> = OnceLock::new();
    *IS_OFFERED.get_or_init(|| {
        // SAFETY: from glibc 2.32 on this is a byte, which is written only while the process has one thread.
        let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()).cast::<u8>().as_ref() };
        if flag.is_some_and(|&is_alone| is_alone != 0) {
            return membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0;
        }
        membarrier(libc::MEMBARRIER_CMD_QUERY).max(0) & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
    })
}

/// Makes every thread of the process pass a fence.
#[cold]
pub(crate) fn heavy_fence() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    if membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0 {
        // The program has since forbidden the call. A timer's tick empties a core's store buffer too.
        std::thread::sleep(Duration::from_millis(20));
    }
}
