//! A lock in one 32-bit word, which is all the room that `omp_lock_t` has.
//!
//! It is unfair on purpose: waiters back off, so that a busy lock and its data stay in one core's cache.
//!
//! Unlocking takes no atomic update, only a load and a store. The price is a race: a waiter may mark the word between
//! the two, and the store then wipes the mark. Nearly always the kernel sees the changed word and refuses to put that
//! waiter to sleep. If the holder was preempted between its two instructions, the waiter does fall asleep unnoticed,
//! so every sleep has a time limit.

use crate::platform::{AtomicU32, SpinWait, futex_wait, futex_wake_one};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

pub const FREE: u32 = 0;
const HELD: u32 = 1;
const HELD_WITH_SLEEPERS: u32 = 2;

const FIRST_SLEEP: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(128);

#[inline]
pub fn try_lock(word: &AtomicU32) -> bool {
    word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

#[inline]
pub fn lock(word: &AtomicU32) {
    if !try_lock(word) {
        lock_contended(word);
    }
}

#[cold]
fn lock_contended(word: &AtomicU32) {
    let mut spin_wait = SpinWait::new();
    while spin_wait.back_off() {
        if word.load(Relaxed) == FREE && try_lock(word) {
            return;
        }
    }
    // A thread that has slept cannot know whether it was the last, so it keeps the mark.
    let mut limit = FIRST_SLEEP;
    while word.swap(HELD_WITH_SLEEPERS, Acquire) != FREE {
        futex_wait(word, HELD_WITH_SLEEPERS, Some(limit));
        limit = LONGEST_SLEEP.min(limit * 2);
    }
}

#[inline]
pub fn unlock(word: &AtomicU32) {
    if word.load(Relaxed) == HELD {
        word.store(FREE, Release);
    } else {
        word.swap(FREE, Release);
        futex_wake_one(word);
    }
}
