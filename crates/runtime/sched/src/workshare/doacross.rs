//! Loop nests with `ordered(n)`, whose iterations wait for single earlier ones.
//!
//! An iteration is known by its position in the whole nest. Iterations that one thread is sure to run in order share
//! a word, which holds how far they have come.

use super::loops::Method;
use super::{Plan, Shares};
use crate::memory::Zeroed;
use sys::sanitizer;

use crate::thread::Thread;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Words get a line each unless there are more than this.
const MOST_PADDED_WORDS: u64 = 1 << 14;

pub(super) struct Doacross {
    inner_counts: Box<[u64]>,
    /// Outer iterations in the same part, or in parts that are a multiple of `words` apart, share a word.
    shares: Shares,
    words: u64,
    spacing: usize,
    memory: Zeroed,
}

impl Doacross {
    pub fn new(counts: &[u64], plan: &Plan, team_size: u32) -> Self {
        let shares =
            if plan.method == Method::Guided { Shares::of_size(plan.iterations.count(), 1) } else { plan.shares };
        let words = if plan.method == Method::RoundRobin { team_size.into() } else { shares.parts().max(1) };
        let spacing = if words > MOST_PADDED_WORDS { size_of::<AtomicU64>() } else { 64 };
        let memory = Zeroed::new((words as usize).saturating_mul(spacing), 64);
        Self { inner_counts: counts.iter().skip(1).copied().collect(), shares, words, spacing, memory }
    }

    /// The word for an iteration, and the value that says that it has been posted.
    fn locate(&self, index: impl Fn(usize) -> u64) -> (&AtomicU64, u64) {
        let outer = index(0);
        // A nest too large for this to count would never end anyway.
        let position = (1..).zip(&self.inner_counts).fold(outer, |position, (depth, &count)| {
            position.saturating_mul(count.max(1)).saturating_add(index(depth))
        });
        let offset = (self.shares.part_of(outer) % self.words) as usize * self.spacing;
        // SAFETY: the offset is that of one of the words, which start as zeros.
        (unsafe { AtomicU64::from_ptr(self.memory.as_ptr().add(offset).cast()) }, position.saturating_add(1))
    }
}

/// `depend(source)`. `index(depth)` gives the iteration's number, from 0, in each loop of the nest.
pub fn doacross_post(index: impl Fn(usize) -> u64) {
    if let Some(doacross) = Thread::current().member.get().local.progress.doacross.get() {
        let (word, posted) = doacross.locate(index);
        sanitizer::release(word);
        word.store(posted, Release);
    }
}

/// `depend(sink: ...)`. Posting wakes nobody, since a fence there would stall every iteration of the pipeline.
pub fn doacross_wait(index: impl Fn(usize) -> u64) {
    let member = Thread::current().member.get();
    if let Some(doacross) = member.local.progress.doacross.get() {
        let (word, posted) = doacross.locate(index);
        let mut patience = member.patience();
        while word.load(Acquire) < posted && !member.team.is_broken() {
            patience.pause_or_nap();
        }
        sanitizer::acquire(word);
    }
}
