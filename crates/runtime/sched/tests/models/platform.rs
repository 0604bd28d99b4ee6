//! loom's stand-ins for the crate's `platform` module.

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};

use loom::sync::{Condvar, Mutex};
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

/// loom leaves a store unordered with an update that it races with, so a later update may read either, for ever. No
/// processor does that, and a swap is a store that loom does order.
#[derive(Default)]
pub struct AtomicU32(loom::sync::atomic::AtomicU32);

impl AtomicU32 {
    pub fn new(value: u32) -> Self {
        Self(value.into())
    }

    pub fn store(&self, value: u32, order: Ordering) {
        self.0.swap(value, order);
    }
}

impl std::ops::Deref for AtomicU32 {
    type Target = loom::sync::atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

pub fn fence_after_update() {
    fence(Ordering::SeqCst);
}

loom::lazy_static! {
    /// The threads that sleep, each with the address that it waits on.
    static ref SLEEPING: (Mutex<Vec<(usize, loom::thread::ThreadId)>>, Condvar) = Default::default();
}

/// Sets up the model's kernel, which loom would otherwise order before whichever thread uses it second.
pub fn boot() {
    let _ = &*SLEEPING;
}

/// A sleep without a limit ends only by a wake, so a lost one shows as a deadlock.
pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    if limit.is_some() {
        return loom::thread::yield_now();
    }
    let me = (std::ptr::from_ref(word).addr(), loom::thread::current().id());
    let mut sleeping = SLEEPING.0.lock().unwrap();
    if word.load(Relaxed) == expected {
        sleeping.push(me);
        while sleeping.contains(&me) {
            sleeping = SLEEPING.1.wait(sleeping).unwrap();
        }
    }
}

pub fn futex_wake_one(word: &AtomicU32) {
    let mut sleeping = SLEEPING.0.lock().unwrap();
    if let Some(index) = sleeping.iter().position(|&(address, _)| address == std::ptr::from_ref(word).addr()) {
        sleeping.remove(index);
        SLEEPING.1.notify_all();
    }
}

/// Never spins, so that every wait takes the path that sleeps.
pub struct SpinWait;

impl SpinWait {
    pub fn new() -> Self {
        Self
    }

    pub fn back_off(&mut self) -> bool {
        false
    }

    pub fn pause_or_nap(&mut self) {
        loom::thread::yield_now();
    }
}

pub struct Unwatched;

impl Unwatched {
    pub fn begin() -> Self {
        Self
    }
}
