//! A combining tree: the counters behind barriers and joins (Yew, Tzeng and Lawrie, 1987).
//!
//! A few parties share each node. The last to arrive at a node carries on upwards and the others wait there, so no
//! line is written or watched by more than a few threads, and arriving never waits: a thread may run tasks afterwards
//! without holding anybody up. Those at the root watch its count directly, which makes a small team's barrier a single
//! transfer of one line. Each of them then releases the nodes that it passed.
//!
//! Counts only grow, so one episode needs no reset before the next.

use crate::platform::AtomicU32;
use crossbeam_utils::CachePadded;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

#[derive(Default)]
struct Node {
    count: AtomicU32,
    claims: AtomicU32,
}

#[derive(Clone, Copy)]
struct Level {
    first_node: usize,
    /// How many arrive at this level, at all its nodes together.
    arrivals: u32,
}

#[derive(Default)]
pub struct Tree {
    root: CachePadded<Node>,
    root_arrivals: u32,
    /// The levels below the root, lowest first.
    levels: Vec<Level>,
    nodes: Vec<CachePadded<Node>>,
    radix_bits: u32,
    /// What a release adds to a node: 1, or 0 if nobody waits below the root.
    release: u32,
}

/// Where a party's climb ended.
pub struct Stop<'a> {
    count: &'a AtomicU32,
    target: u32,
    pub level: usize,
    /// This was the last arrival of the episode.
    pub completed: bool,
}

impl Stop<'_> {
    #[inline]
    pub fn is_released(&self) -> bool {
        self.count.load(Acquire).wrapping_sub(self.target) as i32 >= 0
    }
}

impl Tree {
    /// A tree in which all parties wait, and `release` must be called.
    pub fn barrier(parties: u32, radix_bits: u32) -> Self {
        Self { release: 1, ..Self::join(parties, radix_bits) }
    }

    /// A tree in which parties only arrive, and somebody else watches `is_complete`.
    pub fn join(parties: u32, radix_bits: u32) -> Self {
        let mut tree = Self { root_arrivals: parties, radix_bits, ..Self::default() };
        while tree.root_arrivals > 1 << radix_bits {
            tree.levels.push(Level { first_node: tree.nodes.len(), arrivals: tree.root_arrivals });
            tree.root_arrivals = tree.root_arrivals.div_ceil(1 << radix_bits);
            tree.nodes.extend((0..tree.root_arrivals).map(|_| CachePadded::default()));
        }
        tree
    }

    /// The node above `party` on `level`, and how many arrive there.
    fn node(&self, party: u32, level: usize) -> (&AtomicU32, u32) {
        let Level { first_node, arrivals } = self.levels[level];
        let index = party >> (self.radix_bits * (level as u32 + 1));
        let width = (arrivals - (index << self.radix_bits)).min(1 << self.radix_bits);
        (&self.nodes[first_node + index as usize].count, width)
    }

    /// Episodes count from 1.
    #[inline]
    pub fn arrive(&self, party: u32, episode: u32) -> Stop<'_> {
        for level in 0..self.levels.len() {
            let (count, width) = self.node(party, level);
            let target = episode.wrapping_mul(width + self.release);
            if count.fetch_add(1, AcqRel).wrapping_add(1 + self.release) != target {
                return Stop { count, target, level, completed: false };
            }
        }
        let stop = self.root_stop(episode);
        Stop { completed: stop.count.fetch_add(1, AcqRel).wrapping_add(1) == stop.target, ..stop }
    }

    #[inline]
    fn root_stop(&self, episode: u32) -> Stop<'_> {
        let target = episode.wrapping_mul(self.root_arrivals);
        Stop { count: &self.root.count, target, level: self.levels.len(), completed: false }
    }

    #[inline]
    pub fn is_complete(&self, episode: u32) -> bool {
        self.root_stop(episode).is_released()
    }

    /// Releases the nodes below `stop`. After each update of a node that ends a wait, including the caller's own
    /// arrival if it was the last, calls `wake` with the node's level and the parties below it.
    #[inline]
    pub fn release(&self, party: u32, stop: &Stop, wake: impl Fn(usize, Range<usize>)) {
        if stop.completed {
            wake(stop.level, 0..usize::MAX);
        }
        for level in (0..stop.level).rev() {
            self.node(party, level).0.fetch_add(1, AcqRel);
            let span = 1usize << (self.radix_bits * (level as u32 + 1));
            let first = party as usize / span * span;
            wake(level, first..first + span);
        }
    }

    /// Of all parties that make their claim number `number` (from 0), exactly one gets it. The counter shares the
    /// root's line, because a claim tends to come right after one barrier and before the next.
    #[inline]
    pub fn claim(&self, number: u32) -> bool {
        let claims = &self.root.claims;
        claims.load(Relaxed) == number
            && claims.compare_exchange(number, number.wrapping_add(1), Relaxed, Relaxed).is_ok()
    }

    /// Whether an episode or a claim has reached the root.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.root.count.load(Relaxed) | self.root.claims.load(Relaxed) != 0
    }

    /// Starts again from episode 1. No party may be using the tree.
    pub fn reset(&self) {
        for node in self.nodes.iter().chain([&self.root]) {
            node.count.store(0, Relaxed);
            node.claims.store(0, Relaxed);
        }
    }
}
