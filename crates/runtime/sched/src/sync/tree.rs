//! A combining tree: the counters behind barriers, joins and `single` (Yew, Tzeng and Lawrie, 1987).
//!
//! Each group of the hierarchy has a node. The last to arrive at a node carries on upwards and the others wait there, so
//! no line is written or watched by more than a few threads, and arriving never waits: a thread may run tasks afterwards
//! without holding anybody up. Those at the root watch its count directly, which makes a small team's barrier a single
//! transfer of one line. Each of them then releases the nodes that it passed.
//!
//! Counts only grow, so neither an episode nor a region needs a reset before the next.

use super::hierarchy::{Child, Hierarchy, Location, Seat};
use crate::platform::{AtomicU32, AtomicU64, SpinWait, fence_after_update};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub const LARGEST_RADIX: usize = 16;

#[derive(Default)]
struct Counters {
    count: AtomicU32,
    /// The last ticket that was claimed here. It shares the line, because a claim tends to come right after one barrier
    /// and before the next, and from the same few threads.
    claimed: AtomicU64,
}

#[derive(Default)]
struct Node {
    counters: CachePadded<Counters>,
    /// For each child, the party that sleeps here on its behalf, plus one. While none does, this line is only read.
    sleepers: [AtomicU32; LARGEST_RADIX],
    children: u32,
    /// What arrivals add to the count in one episode, and what a release adds.
    arrivals: u32,
    release: u32,
    above: Option<Seat>,
}

pub struct Tree {
    seats: Box<[Seat]>,
    /// The root is the last.
    nodes: Box<[Node]>,
}

/// Where a party's climb ended.
pub struct Stop<'a> {
    node: &'a Node,
    seat: Seat,
    target: u32,
    /// This was the last arrival of the episode.
    pub completed: bool,
}

impl Stop<'_> {
    #[inline]
    pub fn is_released(&self) -> bool {
        self.node.counters.count.load(Acquire).wrapping_sub(self.target) as i32 >= 0
    }

    /// Asks the releaser to wake `party`, which must then fence and look again.
    pub fn leave_note(&self, party: u32) {
        self.node.sleepers[self.seat.index as usize].store(party + 1, Release);
    }
}

impl Node {
    /// Call it right after the update that ends their wait.
    #[inline]
    fn wake_sleepers(&self, wake: &impl Fn(u32)) {
        fence_after_update();
        for note in self.sleepers[..self.children as usize].iter().filter(|note| note.load(Relaxed) != 0) {
            note.swap(0, Acquire).checked_sub(1).into_iter().for_each(wake);
        }
    }
}

impl Tree {
    /// A tree in which all parties wait, and `release` must be called.
    pub fn barrier(locations: &[Location], radix: usize) -> Self {
        Self::new(&Hierarchy::new(locations, radix), true)
    }

    /// A tree in which party 0 watches `is_complete`, and the others only arrive.
    pub fn join(locations: &[Location], radix: usize) -> Self {
        Self::new(&Hierarchy::new(locations, radix), false)
    }

    fn new(hierarchy: &Hierarchy, all_wait: bool) -> Self {
        let groups = (0..=hierarchy.root()).map(|group| hierarchy.group(group));
        let nodes = groups.map(|group| Node {
            children: group.children.len() as u32,
            arrivals: group.children.iter().filter(|&&child| all_wait || child != Child::Member(0)).count() as u32,
            release: (all_wait && group.above.is_some()).into(),
            above: group.above,
            ..Node::default()
        });
        Self { seats: hierarchy.seats().into(), nodes: nodes.collect() }
    }

    /// Episodes count from 1. A join's tree may be gone as soon as the arrival has been counted.
    #[inline]
    pub fn arrive(&self, party: u32, episode: u32) -> Stop<'_> {
        let mut seat = self.seats[party as usize];
        loop {
            let node = &self.nodes[seat.group as usize];
            let (target, release, above) =
                (episode.wrapping_mul(node.arrivals + node.release), node.release, node.above);
            let is_last = node.counters.count.fetch_add(1, AcqRel).wrapping_add(1 + release) == target;
            match above {
                Some(above) if is_last => seat = above,
                _ => return Stop { node, seat, target, completed: is_last },
            }
        }
    }

    #[inline]
    pub fn is_complete(&self, episode: u32) -> bool {
        let root = &self.nodes[self.nodes.len() - 1];
        root.counters.count.load(Acquire) == episode.wrapping_mul(root.arrivals)
    }

    /// Releases the nodes below `stop`, and calls `wake` with each party that has left a note at one that is now open.
    #[inline]
    pub fn release(&self, party: u32, stop: &Stop, wake: impl Fn(u32)) {
        if stop.completed {
            stop.node.wake_sleepers(&wake);
        }
        let first = self.seats[party as usize].group;
        if first != stop.seat.group {
            self.release_from(first, stop.seat.group, &wake);
        }
    }

    /// The highest goes first, since the most wait behind it.
    fn release_from(&self, group: u32, stop: u32, wake: &impl Fn(u32)) {
        let node = &self.nodes[group as usize];
        if let Some(above) = node.above.filter(|above| above.group != stop) {
            self.release_from(above.group, stop, wake);
        }
        node.counters.count.fetch_add(1, AcqRel);
        node.wake_sleepers(wake);
    }

    /// Of all parties that claim a ticket, exactly one gets it: the first at each node goes on to the next.
    ///
    /// A party claims the tickets of a series in order. Having lost one, it may get ahead of the winner with the next,
    /// and then waits for it, unless `is_alone` says that nobody else is left.
    #[inline]
    pub fn claim(&self, party: u32, ticket: Ticket, is_alone: impl Fn() -> bool) -> bool {
        let mut seat = Some(self.seats[party as usize]);
        while let Some(node) = seat.map(|seat| &self.nodes[seat.group as usize]) {
            let (claimed, mut spin_wait) = (&node.counters.claimed, None);
            seat = node.above;
            loop {
                let last = claimed.load(Relaxed);
                let next = Ticket(last).next_in(ticket.series());
                if (ticket.0 as u32).wrapping_sub(next) as i32 > 0 && !is_alone() {
                    spin_wait.get_or_insert_with(SpinWait::new).pause_or_nap();
                } else if (ticket.0 as u32).wrapping_sub(next) as i32 >= 0
                    && claimed.compare_exchange(last, ticket.0, Relaxed, Relaxed).is_ok()
                {
                    break;
                } else {
                    return false;
                }
            }
        }
        true
    }
}

/// A series in the high half, and a number that counts from 1 in the low half. A new series needs no reset.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(pub u64);

impl Ticket {
    /// What comes before the first ticket of a series.
    #[inline]
    pub fn start(series: u32) -> Self {
        Self(u64::from(series) << u32::BITS)
    }

    #[inline]
    pub fn next(self) -> Self {
        Self(Self::start(self.series()).0 | u64::from(self.next_in(self.series())))
    }

    #[inline]
    fn series(self) -> u32 {
        (self.0 >> u32::BITS) as u32
    }

    /// The number that is due in `series`, if this was the last ticket.
    #[inline]
    fn next_in(self, series: u32) -> u32 {
        if self.series() == series { (self.0 as u32).wrapping_add(1) } else { 1 }
    }

    /// Whether this is `other`, or later in the same series.
    pub fn has_reached(self, other: Self) -> bool {
        self.series() == other.series() && (self.0 as u32).wrapping_sub(other.0 as u32) as i32 >= 0
    }
}
