//! A lock that signal handlers can take, and that knows when its holder has interrupted itself.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sys::raw;

pub struct Gate<T> {
    /// The thread that is inside, or 0.
    holder: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Gate<T> {}

/// Proof that this thread has entered the gate, and is not inside it further up its stack.
pub struct Pass<T: 'static>(&'static Gate<T>);

impl<T> Gate<T> {
    pub const fn new() -> Self {
        Self { holder: AtomicUsize::new(0), value: UnsafeCell::new(None) }
    }

    /// `None` if this thread is inside already.
    pub fn enter(&'static self) -> Option<Pass<T>> {
        let me = raw::thread_pointer();
        loop {
            match self.holder.compare_exchange(0, me, Acquire, Relaxed) {
                Ok(_) => return Some(Pass(self)),
                Err(holder) if holder == me => return None,
                Err(_) => raw::yield_now(),
            }
        }
    }

    pub fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == raw::thread_pointer()
    }

    pub fn fill(&'static self, value: T) {
        if let Some(mut pass) = self.enter() {
            *pass.slot() = Some(value);
        }
    }

    /// `None` also before the gate is filled.
    pub fn with<R>(&'static self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.enter()?.slot().as_mut().map(work)
    }
}

impl<T> Pass<T> {
    pub fn slot(&mut self) -> &mut Option<T> {
        // SAFETY: there is one pass at a time.
        unsafe { &mut *self.0.value.get() }
    }

    /// Keeps the gate shut beyond the end of a signal handler.
    pub fn park(self) {
        std::mem::forget(self);
    }

    /// # Safety
    /// This thread has parked a pass, and not yet taken it up again.
    pub unsafe fn take_up(gate: &'static Gate<T>) -> Self {
        Self(gate)
    }
}

impl<T> Drop for Pass<T> {
    fn drop(&mut self) {
        self.0.holder.store(0, Release);
    }
}
