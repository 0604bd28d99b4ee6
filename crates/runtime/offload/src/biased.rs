//! A lock that costs its first thread no atomic instruction, until a second thread wants it.
//!
//! Most programs drive a device from one thread, and a plain mutex is then a quarter of a small construct's time.
//! The owner raises a flag and then checks that it still owns the lock. A second thread ends the ownership, for good,
//! and then checks the flag. Each needs a fence in between, and the second thread has the kernel run both.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{self, AtomicBool, AtomicUsize, Mutex, MutexGuard};

const UNUSED: usize = 0;
const SHARED: usize = 1;

/// Alone in its cache lines, since other threads read what lies around it.
#[repr(align(128))]
pub struct BiasedLock<T> {
    /// A thread, or one of the two constants. It changes only under `shared`.
    owner: AtomicUsize,
    is_owner_inside: AtomicBool,
    shared: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and there is one at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

pub struct BiasedGuard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// `None` for the owner.
    shared: Option<MutexGuard<'a, ()>>,
    value: PhantomData<&'a mut T>,
}

impl<T> BiasedLock<T> {
    pub fn new(value: T) -> Self {
        let owner = AtomicUsize::new(if sync::has_heavy_fence() { UNUSED } else { SHARED });
        Self { owner, is_owner_inside: AtomicBool::new(false), shared: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> BiasedGuard<'_, T> {
        if self.enter_as_owner() { self.guard(None) } else { self.lock_shared() }
    }

    /// It may fail while another thread only tries to take the lock.
    #[inline]
    pub fn try_lock(&self) -> Option<BiasedGuard<'_, T>> {
        if self.enter_as_owner() { Some(self.guard(None)) } else { self.try_lock_shared() }
    }

    #[inline]
    fn guard<'a>(&'a self, shared: Option<MutexGuard<'a, ()>>) -> BiasedGuard<'a, T> {
        BiasedGuard { lock: self, shared, value: PhantomData }
    }

    #[inline]
    fn enter_as_owner(&self) -> bool {
        let thread = sync::this_thread();
        if self.owner.load(Relaxed) != thread || self.is_owner_inside.load(Relaxed) {
            return false;
        }
        self.is_owner_inside.store(true, Relaxed);
        sync::light_fence();
        let is_owner = self.owner.load(Relaxed) == thread;
        if !is_owner {
            self.is_owner_inside.store(false, Release);
        }
        is_owner
    }

    #[inline(never)]
    fn lock_shared(&self) -> BiasedGuard<'_, T> {
        let shared = sync::lock(&self.shared);
        if self.become_owner() {
            return self.guard(None);
        }
        while self.is_owner_inside.load(Acquire) {
            sync::nap();
        }
        self.guard(Some(shared))
    }

    #[inline(never)]
    fn try_lock_shared(&self) -> Option<BiasedGuard<'_, T>> {
        let shared = self.shared.try_lock().ok()?;
        if self.become_owner() {
            return Some(self.guard(None));
        }
        (!self.is_owner_inside.load(Acquire)).then(|| self.guard(Some(shared)))
    }

    /// Enters as the owner if the lock is unused. Any other thread's ownership ends here.
    #[inline]
    fn become_owner(&self) -> bool {
        let (owner, thread) = (self.owner.load(Relaxed), sync::this_thread());
        if owner == UNUSED {
            self.owner.store(thread, Relaxed);
            self.is_owner_inside.store(true, Relaxed);
        } else if owner != SHARED && owner != thread {
            self.owner.store(SHARED, Relaxed);
            sync::heavy_fence();
        }
        owner == UNUSED
    }
}

impl<T: Default> Default for BiasedLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.shared.is_none() {
            self.lock.is_owner_inside.store(false, Release);
        }
    }
}
