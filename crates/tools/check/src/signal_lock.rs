//! A spin lock that signal handlers can take. A handler that has interrupted the holder is refused.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sys::raw;

pub struct SignalLock<T> {
    /// The holder's thread pointer, or 0.
    holder: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for SignalLock<T> {}

pub struct Guard<T: 'static>(&'static SignalLock<T>);

impl<T> SignalLock<T> {
    pub const fn new() -> Self {
        Self { holder: AtomicUsize::new(0), value: UnsafeCell::new(None) }
    }

    pub const fn holding(value: T) -> Self {
        Self { holder: AtomicUsize::new(0), value: UnsafeCell::new(Some(value)) }
    }

    /// `None` if this thread holds it already.
    pub fn lock(&'static self) -> Option<Guard<T>> {
        let me = raw::thread_pointer();
        loop {
            match self.holder.compare_exchange(0, me, Acquire, Relaxed) {
                Ok(_) => return Some(Guard(self)),
                Err(holder) if holder == me => return None,
                Err(_) => raw::yield_now(),
            }
        }
    }

    /// `None` if any thread holds it.
    pub fn try_lock(&'static self) -> Option<Guard<T>> {
        self.holder.compare_exchange(0, raw::thread_pointer(), Acquire, Relaxed).ok().map(|_| Guard(self))
    }

    pub fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == raw::thread_pointer()
    }

    pub fn fill(&'static self, value: T) {
        if let Some(mut guard) = self.lock() {
            *guard.slot() = Some(value);
        }
    }

    /// `None` also before `fill`.
    pub fn with<R>(&'static self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.lock()?.slot().as_mut().map(work)
    }
}

impl<T> Guard<T> {
    pub fn slot(&mut self) -> &mut Option<T> {
        // SAFETY: there is one guard at a time.
        unsafe { &mut *self.0.value.get() }
    }

    /// # Safety
    /// This thread has kept the lock by forgetting a guard, and not yet reclaimed it.
    pub unsafe fn reclaim(lock: &'static SignalLock<T>) -> Self {
        Self(lock)
    }
}

impl<T> Drop for Guard<T> {
    fn drop(&mut self) {
        self.0.holder.store(0, Release);
    }
}
