//! A lock that costs the thread which owns it no atomic instruction.
//!
//! Most programs drive a device from one thread at a time, and a plain mutex is then a quarter of a small construct's
//! time. The owner raises its flag and then checks that it still owns the lock. Another thread ends the ownership and
//! then checks the flag. Each needs a fence in between, and the other thread has the kernel run both.
//!
//! The first thread owns the lock, and so does any that later takes it many times in a row. A former owner may raise
//! and lower its flag at any time, having read an old value, so no two threads ever share a flag.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{self, AtomicBool, AtomicUsize, Mutex, MutexGuard, STREAK_TO_OWN};

/// How many threads can ever own one lock. Threads' identities are multiples of this.
const FLAGS: usize = 8;
const NO_OWNER: usize = 0;

/// Alone in its cache lines, since other threads read what lies around it.
#[repr(align(128))]
pub struct BiasedLock<T> {
    /// A thread plus the index of its flag. It changes only under `shared`.
    owner: AtomicUsize,
    is_inside: [AtomicBool; FLAGS],
    shared: Mutex<History>,
    /// The guard of `shared`, while a thread is inside that is not the owner. It is kept here so that a [`BiasedGuard`]
    /// fits in two registers.
    held: UnsafeCell<Option<MutexGuard<'static, History>>>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct History {
    /// The thread that each flag belongs to, or 0.
    threads: [usize; FLAGS],
    last_owners_flag: usize,
    last_thread: usize,
    streak: u32,
}

// SAFETY: only a guard reaches `value` and `held`, and there is one at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: `held` is empty while the lock is not borrowed.
unsafe impl<T: Send> Send for BiasedLock<T> {}

pub struct BiasedGuard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// The owner's.
    flag: Option<&'a AtomicBool>,
    value: PhantomData<MutexGuard<'a, T>>,
}

impl<T> BiasedLock<T> {
    pub fn new(value: T) -> Self {
        let is_inside = std::array::from_fn(|_| AtomicBool::new(false));
        let (shared, held) = Default::default();
        Self { owner: AtomicUsize::new(NO_OWNER), is_inside, shared, held, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> BiasedGuard<'_, T> {
        self.guard(self.enter_as_owner().or_else(|| self.lock_shared()))
    }

    /// It may fail while another thread only tries to take the lock.
    #[inline]
    pub fn try_lock(&self) -> Option<BiasedGuard<'_, T>> {
        self.enter_as_owner().map(Some).or_else(|| self.try_lock_shared()).map(|flag| self.guard(flag))
    }

    #[inline]
    fn guard<'a>(&'a self, flag: Option<&'a AtomicBool>) -> BiasedGuard<'a, T> {
        BiasedGuard { lock: self, flag, value: PhantomData }
    }

    #[inline]
    fn enter_as_owner(&self) -> Option<&AtomicBool> {
        let owner = self.owner.load(Relaxed);
        let flag = self.is_inside.get(owner ^ sync::this_thread()).filter(|flag| !flag.load(Relaxed))?;
        flag.store(true, Relaxed);
        sync::light_fence();
        if self.owner.load(Relaxed) != owner {
            flag.store(false, Release);
            return None;
        }
        Some(flag)
    }

    #[inline(never)]
    fn lock_shared(&self) -> Option<&AtomicBool> {
        let history = sync::lock(&self.shared);
        while self.is_last_owner_inside(&history) {
            sync::nap();
        }
        self.hold(history)
    }

    #[inline(never)]
    fn try_lock_shared(&self) -> Option<Option<&AtomicBool>> {
        let history = self.shared.try_lock().ok()?;
        (!self.is_last_owner_inside(&history)).then(|| self.hold(history))
    }

    /// Ends another thread's ownership first.
    #[inline]
    fn is_last_owner_inside(&self, history: &History) -> bool {
        let owner = self.owner.load(Relaxed);
        if owner != NO_OWNER && owner ^ sync::this_thread() >= FLAGS {
            self.owner.store(NO_OWNER, Relaxed);
            sync::heavy_fence();
        }
        self.is_inside[history.last_owners_flag].load(Acquire)
    }

    /// Nobody is inside. This thread enters, as the owner if it has earned that.
    #[inline]
    fn hold<'a>(&'a self, mut history: MutexGuard<'a, History>) -> Option<&'a AtomicBool> {
        let thread = sync::this_thread();
        let last_thread = std::mem::replace(&mut history.last_thread, thread);
        history.streak = if last_thread == thread { history.streak.wrapping_add(1) } else { 1 };
        if (last_thread == 0 || history.streak == STREAK_TO_OWN)
            && sync::has_heavy_fence()
            && let Some(index) = history.threads.iter().position(|&known| known == thread || known == 0)
        {
            (history.threads[index], history.last_owners_flag, history.streak) = (thread, index, 0);
            self.owner.store(thread + index, Relaxed);
            self.is_inside[index].store(true, Relaxed);
            return Some(&self.is_inside[index]);
        }
        // SAFETY: this thread is inside, and takes the guard out again before it leaves.
        unsafe { *self.held.get() = Some(std::mem::transmute::<MutexGuard<History>, MutexGuard<History>>(history)) };
        None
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
        match self.flag {
            Some(flag) => flag.store(false, Release),
            // SAFETY: this guard holds the lock until the one that it takes out is dropped.
            None => drop(unsafe { (*self.lock.held.get()).take() }),
        }
    }
}
