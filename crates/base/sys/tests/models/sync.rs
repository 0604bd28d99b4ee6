//! `sys::sync` with loom's locks, for this crate's models and `offload`'s.
#![allow(dead_code, unused_imports, reason = "each uses a part")]

pub use heavy_fence as light_fence;
pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
pub use loom::sync::{Condvar, Mutex, MutexGuard};
pub use loom::thread::yield_now as nap;

pub const LOOKS_BEFORE_SLEEP: u32 = 1;
pub const STREAK_TO_OWN: u32 = 2;

pub fn this_thread() -> usize {
    loom::thread_local!(static PLACE: Box<u64> = Box::new(0));
    PLACE.with(|place| std::ptr::from_ref(&**place) as usize)
}

pub fn has_heavy_fence() -> bool {
    true
}

pub fn heavy_fence() {
    loom::sync::atomic::fence(loom::sync::atomic::Ordering::SeqCst);
}

pub fn linger<'a, T>(mutex: &'a Mutex<T>, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    drop(guard);
    lock(mutex)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap()
}
