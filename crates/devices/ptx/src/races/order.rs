//! What each warp knows to have happened before its next access.
//!
//! A barrier orders the warps that take part. Otherwise the rule is C++'s for fences: what precedes a fence happens before
//! what follows another, if an atomic store after the first is seen by a load before the second. GCC builds its locks,
//! and atomic operations that acquire or release, from just that.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustc_hash::FxHashMap;

use super::clock::{BlockClock, Clock, join_into};

#[derive(Clone, Default)]
pub struct Knowledge {
    /// Of the own block. For a warp it includes its own time.
    pub near: BlockClock,
    pub far: Clock,
}

impl Knowledge {
    pub fn join(&mut self, other: &Knowledge) {
        join_into(&mut self.near, &other.near);
        self.far.join(&other.far);
    }
}

#[derive(Clone, Default)]
pub struct WarpOrder {
    pub known: Knowledge,
    /// What its next fence will make it know.
    pending: Clock,
    /// What it knew at its last fence.
    released: Clock,
    /// Whether an access has its present time.
    pub has_used_time: bool,
}

impl WarpOrder {
    pub fn tick(&mut self, warp: usize) {
        let time = &mut self.known.near[warp];
        *time = time.saturating_add(std::mem::take(&mut self.has_used_time).into());
    }

    pub fn fence(&mut self, block: u64, warp: usize) {
        self.tick(warp);
        let (Knowledge { near, far }, pending) = (&mut self.known, std::mem::take(&mut self.pending));
        pending.block(block).inspect(|times| join_into(near, times));
        far.join(&pending);
        if far.block(block) != Some(near) && *near != [0; 32] {
            far.join(&Clock::of_block(block, near));
        }
        self.released = far.clone();
    }
}

/// An address of a word, and its block if that is in shared memory.
pub type Place = (u64, u64);

/// For each word, what the warps that have stored to it knew at their last fence.
#[derive(Default)]
pub struct Releases {
    clocks: Mutex<FxHashMap<Place, Clock>>,
    /// Until then, atomic operations need not take the lock.
    is_used: AtomicBool,
}

impl Releases {
    pub fn observe(&self, place: Place, by: &mut WarpOrder) {
        if self.is_used.load(SeqCst) {
            self.clocks.lock().unwrap().get(&place).inspect(|clock| by.pending.join(clock));
        }
    }

    /// `store` says whether it has changed the word. One that has not, such as a failed attempt at a lock, tells nobody
    /// anything. It runs under the lock, so that whoever sees its value finds its clock.
    pub fn update(&self, place: Place, by: &mut WarpOrder, store: impl FnOnce() -> bool) {
        if by.released.is_zero() {
            store();
            return self.observe(place, by);
        }
        self.is_used.store(true, SeqCst);
        let mut clocks = self.clocks.lock().unwrap();
        clocks.get(&place).inspect(|clock| by.pending.join(clock));
        if store() {
            clocks.entry(place).or_default().join(&by.released);
        }
    }

    /// For a plain store, which is yet to happen.
    pub fn release(&self, place: Place, by: &WarpOrder) {
        if !by.released.is_zero() {
            self.is_used.store(true, SeqCst);
            self.clocks.lock().unwrap().entry(place).or_default().join(&by.released);
        }
    }
}
