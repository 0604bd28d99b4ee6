//! One thread's queue of ready tasks: the owner works at the back, and thieves take from the front.
//!
//! A spin lock guards it. That costs the owner one atomic update, as the fence of a Chase-Lev deque would, and lets a
//! thief do two things that the lock-free deque cannot: look at a task before taking it, which OpenMP's scheduling
//! constraint needs, and take half the queue at once.

use crate::platform::{AtomicBool, AtomicUsize, SpinWait, UnsafeCell, Unwatched};
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The stretch between two barriers. A thread that has yet to notice the end of one must not take work from the next.
/// It is one word, with the region's serial number in the high half and the barriers passed in the low half.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Phase(NonZeroU64);

impl Phase {
    /// Set in every phase, so that zero can stand for none.
    const MARK: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

    #[inline]
    pub fn new(region: u32, barriers: u32) -> Self {
        Self(Self::MARK | (u64::from(region) << u32::BITS | u64::from(barriers)))
    }

    #[inline]
    pub fn barriers(self) -> u32 {
        self.bits() as u32
    }

    #[inline]
    pub fn after_barrier(self) -> Self {
        Self::new((self.bits() >> u32::BITS) as u32, self.barriers().wrapping_add(1))
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.0.get()
    }
}

pub struct Contents<T> {
    pub phase: Phase,
    pub items: VecDeque<T>,
    /// It is on the team's board.
    pub is_listed: bool,
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self { phase: Phase::new(0, 0), items: VecDeque::new(), is_listed: false }
    }
}

pub struct Queue<T> {
    locked: AtomicBool,
    len: AtomicUsize,
    contents: UnsafeCell<Contents<T>>,
}

// SAFETY: the lock guards the contents.
unsafe impl<T: Send> Sync for Queue<T> {}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { locked: AtomicBool::new(false), len: AtomicUsize::new(0), contents: UnsafeCell::default() }
    }
}

impl<T> Queue<T> {
    /// A recent length, read without the lock.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline]
    pub fn with<R>(&self, access: impl FnOnce(&mut Contents<T>) -> R) -> R {
        if !self.try_lock() {
            self.lock_contended();
        }
        // SAFETY: the lock has just been taken.
        unsafe { self.finish(access) }
    }

    /// Gives up if the queue is in use, so that thieves do not line up at one victim.
    pub fn try_with<R>(&self, access: impl FnOnce(&mut Contents<T>) -> Option<R>) -> Option<R> {
        // SAFETY: as in `with`.
        if self.try_lock() { unsafe { self.finish(access) } } else { None }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.locked.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn lock_contended(&self) {
        let mut spin_wait = SpinWait::new();
        while self.locked.load(Relaxed) || !self.try_lock() {
            spin_wait.pause_or_nap();
        }
    }

    /// # Safety
    /// The caller holds the lock, which this releases.
    #[inline]
    unsafe fn finish<R>(&self, access: impl FnOnce(&mut Contents<T>) -> R) -> R {
        let _unwatched = Unwatched::begin();
        let result = self.contents.with_mut(|contents| {
            // SAFETY: the caller's promise.
            let contents = unsafe { &mut *contents };
            let result = access(contents);
            self.len.store(contents.items.len(), Relaxed);
            result
        });
        self.locked.store(false, Release);
        result
    }

    /// Empties the queue in the child of a `fork`, where a thread that has vanished may have been changing it.
    ///
    /// # Safety
    /// The process has no other thread.
    pub unsafe fn forget(&self) {
        // SAFETY: the only thread may take over the lock.
        unsafe { self.finish(|contents| std::mem::forget(std::mem::take(contents))) };
    }
}
