//! One thread's queue of ready tasks: the owner works at the back, and thieves take from the front.
//!
//! A spin lock guards it. That costs the owner one atomic update, as the fence of a Chase-Lev deque would, and lets a
//! thief do two things that the lock-free deque cannot: look at a task before taking it, which OpenMP's scheduling
//! constraint needs, and take half the queue at once.
//!
//! The lock also stands in for the fences of `parker`: a thread looks into each queue, under its lock, after it has
//! announced its sleep. So it finds the task, or the pusher locks later and sees the announcement.

use crate::platform::{AtomicBool, AtomicUsize, Patience, UnsafeCell, Unwatched};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The stretch between two barriers. A thread that has yet to notice the end of one must not take work from the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Phase(pub u64);

pub struct Contents<T> {
    pub phase: Phase,
    pub items: VecDeque<T>,
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self { phase: Phase::default(), items: VecDeque::new() }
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
        self.finish(access)
    }

    /// Gives up if the queue is in use, so that thieves do not line up at one victim.
    pub fn try_with<R>(&self, access: impl FnOnce(&mut Contents<T>) -> Option<R>) -> Option<R> {
        if self.try_lock() { self.finish(access) } else { None }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.locked.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn lock_contended(&self) {
        let mut patience = Patience::new();
        while self.locked.load(Relaxed) || !self.try_lock() {
            patience.pause_or_nap();
        }
    }

    #[inline]
    fn finish<R>(&self, access: impl FnOnce(&mut Contents<T>) -> R) -> R {
        let _unwatched = Unwatched::begin();
        let result = self.contents.with_mut(|contents| {
            // SAFETY: the caller has taken the lock.
            let contents = unsafe { &mut *contents };
            let result = access(contents);
            self.len.store(contents.items.len(), Relaxed);
            result
        });
        self.locked.store(false, Release);
        result
    }

    #[inline]
    pub fn push(&self, phase: Phase, item: T) {
        self.with(|contents| {
            contents.phase = phase;
            contents.items.push_back(item);
        });
    }

    /// Takes the newest item, if it is `allowed`.
    #[inline]
    pub fn pop_if(&self, allowed: impl FnOnce(&T) -> bool) -> Option<T> {
        self.with(|contents| contents.items.pop_back_if(|item| allowed(item)))
    }

    /// Takes the older half of the items, up to `limit`: returns one, and moves the rest to `thief`.
    pub fn steal_half(&self, phase: Phase, limit: usize, thief: &Self) -> Option<T> {
        // Only the second lock is tried, so two threads that rob each other cannot deadlock.
        thief.with(|own| {
            self.try_with(|victim| {
                let count = if victim.phase == phase { victim.items.len().div_ceil(2).min(limit) } else { 0 };
                let mut loot = victim.items.drain(..count);
                let first = loot.next()?;
                own.phase = phase;
                own.items.extend(loot.rev());
                Some(first)
            })
        })
    }

    /// Empties the queue in the child of a `fork`, where a thread that has vanished may have been changing it.
    pub fn forget(&self) {
        self.finish(|contents| std::mem::forget(std::mem::take(contents)));
    }
}
