//! Loop nests with `ordered(n)`, whose iterations wait for single earlier ones.
//!
//! An iteration is known by its position in the whole nest. Iterations that one thread is sure to run in order share
//! a word, which holds how far they have come.

use super::{LoopPlan, Method, Shares};
use crate::heap::Zeroed;
use crate::machine::AtomicU64;

/// Words get a line each unless there are more than this.
const MOST_PADDED_WORDS: u64 = 1 << 14;

pub(crate) struct Doacross {
    inner_counts: Box<[u64]>,
    /// Outer iterations in the same part, or in parts that are a multiple of `words` apart, share a word.
    shares: Shares,
    words: u64,
    spacing: usize,
    memory: Zeroed,
}

impl Doacross {
    pub fn new(counts: &[u64], plan: &LoopPlan, team_size: u32) -> Self {
        let shares =
            if plan.method == Method::Guided { Shares::of_size(plan.iterations.count(), 1) } else { plan.shares };
        let words = if plan.method == Method::RoundRobin { team_size.into() } else { shares.parts().max(1) };
        let spacing = if words > MOST_PADDED_WORDS { size_of::<AtomicU64>() } else { 64 };
        let memory = Zeroed::new((words as usize).saturating_mul(spacing), 64);
        Self { inner_counts: counts.iter().skip(1).copied().collect(), shares, words, spacing, memory }
    }

    /// The word for an iteration, and the value that says that it has been posted.
    pub fn locate(&self, index: impl Fn(usize) -> u64) -> (&AtomicU64, u64) {
        let outer = index(0);
        // A nest too large for this to count would never end anyway.
        let position = (1..).zip(&self.inner_counts).fold(outer, |position, (depth, &count)| {
            position.saturating_mul(count.max(1)).saturating_add(index(depth))
        });
        let offset = (self.shares.part_of(outer) % self.words) as usize * self.spacing;
        // SAFETY: the offset is that of one of the words, which start as zeros.
        (unsafe { &*self.memory.as_ptr().add(offset).cast() }, position.saturating_add(1))
    }
}
