//! Locks and fences. The loom models compile the protocols that use them against a version of their own.

use std::sync::PoisonError;
pub use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::atomic::{Ordering, compiler_fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::raw::membarrier;
pub use crate::raw::thread_pointer as this_thread;

/// A thread that takes a biased lock this often in a row gets to own it. That saves far more than its loss will cost.
pub(crate) const STREAK_TO_OWN: u32 = 8192;
/// How often a thread lingers for something that is mostly about to happen, before it pays for sleeping.
pub const LOOKS_BEFORE_SLEEP: u32 = 10;

/// A panic aborts the process, so no lock is ever poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Also returns whether the time ran out.
pub fn wait_at_most<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>, limit: Duration) -> (MutexGuard<'a, T>, bool) {
    let (guard, result) = condvar.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner);
    (guard, result.timed_out())
}

pub fn now() -> Instant {
    Instant::now()
}

/// Offers the core to others until `happened`, or for `limit`. The thread that is to bring it about may need this core.
pub fn yield_until(limit: Duration, happened: impl Fn() -> bool) {
    let start = Instant::now();
    while !happened() && start.elapsed() < limit {
        std::thread::yield_now();
    }
}

/// Leaves a lock alone for long enough that several jobs gather, so that two threads seldom meet at it.
pub fn linger<'a, T>(mutex: &'a Mutex<T>, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    drop(guard);
    yield_until(Duration::from_micros(4), || false);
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

static HAS_HEAVY_FENCE: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_heavy_fence() -> bool {
    HAS_HEAVY_FENCE.load(Ordering::Relaxed)
}

/// Lets biased locks have an owner, if the kernel can fence other threads. It calls the loader, so hold no lock.
pub fn enable_biased_locks() {
    // SAFETY: from glibc 2.32 on this is a byte, which is written only while the process has one thread.
    let flag = unsafe { crate::library::global_symbol(c"__libc_single_threaded").cast::<u8>().as_ref() };
    // Registering is quick while the process has one thread. Later it takes milliseconds, and is left to the first fence.
    let is_offered = match flag {
        Some(1..) => membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0,
        _ => membarrier(libc::MEMBARRIER_CMD_QUERY).max(0) as i32 & libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED != 0,
    };
    HAS_HEAVY_FENCE.store(is_offered, Ordering::Relaxed);
}

/// Makes every thread of the process pass a fence.
#[cold]
pub(crate) fn heavy_fence() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    if let negated @ ..0 = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        crate::diagnostics::fatal(format_args!(
            "a second thread cannot use the device: membarrier was allowed at first use, and now fails ({})",
            std::io::Error::from_raw_os_error(-negated as i32)
        ));
    }
}
