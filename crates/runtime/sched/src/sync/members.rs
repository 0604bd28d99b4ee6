//! A set of a team's members, in which adding, removing and finding the nearest take a few steps on each level of the
//! hierarchy. It is a scalable non-zero indicator (Ellen, Lev, Luchangco and Moir, 2007) that can also be searched.
//!
//! Each group has a word with a count for each child. Only the thread that finds the word empty goes on upwards, and the
//! others wait until it marks the word as reported. So a member can be found from when `insert` returns until `remove`
//! begins. A search may also name one that is just coming or going.

use super::hierarchy::{Child, Hierarchy, Seat};
use crate::platform::{AtomicU64, SpinWait};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The most children that a group may have.
pub const RADIX: usize = 4;
const COUNT_BITS: u32 = 15;
const REPORTED: u64 = 1 << 63;

fn unit(index: u32) -> u64 {
    1 << (COUNT_BITS * index)
}

fn counts(word: u64, index: u32) -> bool {
    word & (unit(index + 1) - unit(index)) != 0
}

/// Each method takes the hierarchy that the set was made for.
pub struct MemberSet {
    root: CachePadded<AtomicU64>,
    below: Box<[CachePadded<AtomicU64>]>,
}

impl MemberSet {
    pub fn new(hierarchy: &Hierarchy) -> Self {
        Self { root: CachePadded::default(), below: (0..hierarchy.root()).map(|_| CachePadded::default()).collect() }
    }

    fn word(&self, group: u32) -> &AtomicU64 {
        self.below.get(group as usize).unwrap_or(&self.root)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.root.load(Relaxed) == 0
    }

    /// Returns whether the set was empty. A member may be added twice, and must then be removed twice.
    pub fn insert(&self, hierarchy: &Hierarchy, member: u32) -> bool {
        self.insert_at(hierarchy, hierarchy.seat(member))
    }

    fn insert_at(&self, hierarchy: &Hierarchy, seat: Seat) -> bool {
        let word = self.word(seat.group);
        let mut seen = word.fetch_add(unit(seat.index), AcqRel);
        let Some(above) = hierarchy.group(seat.group).above else { return seen == 0 };
        if seen == 0 {
            let was_empty = self.insert_at(hierarchy, above);
            word.fetch_add(REPORTED, AcqRel);
            return was_empty;
        }
        let mut spin_wait = SpinWait::new();
        while seen & REPORTED == 0 {
            spin_wait.pause_or_nap();
            seen = word.load(Acquire);
        }
        false
    }

    pub fn remove(&self, hierarchy: &Hierarchy, member: u32) {
        for seat in hierarchy.path(member) {
            let rest = |word: u64| Some(word - unit(seat.index)).filter(|&rest| rest != REPORTED).unwrap_or(0);
            let (Ok(before) | Err(before)) =
                self.word(seat.group).fetch_update(AcqRel, Relaxed, |word| Some(rest(word)));
            if rest(before) != 0 {
                return;
            }
        }
    }

    /// Tries the members from `start` outwards, until `take` gives something.
    pub fn find_near<T>(&self, hierarchy: &Hierarchy, start: u32, mut take: impl FnMut(u32) -> Option<T>) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let own = hierarchy.seat(start);
        if counts(self.word(own.group).load(Acquire), own.index)
            && let Some(found) = take(start)
        {
            return Some(found);
        }
        hierarchy
            .path(start)
            .find_map(|seat| self.find_among(hierarchy, seat.group, hierarchy.siblings(seat), start, &mut take))
    }

    fn find_among<T>(
        &self,
        hierarchy: &Hierarchy,
        group: u32,
        children: impl Iterator<Item = (u32, Child)>,
        way: u32,
        take: &mut impl FnMut(u32) -> Option<T>,
    ) -> Option<T> {
        let word = self.word(group).load(Acquire);
        children.filter(|&(index, _)| counts(word, index)).find_map(|(_, child)| match child {
            Child::Member(member) => take(member),
            Child::Group(group) => self.find_below(hierarchy, group, way, take),
        })
    }

    /// The digits of `way` say which child comes first on each level, so that seekers do not all go for the same member.
    fn find_below<T>(
        &self,
        hierarchy: &Hierarchy,
        group: u32,
        way: u32,
        take: &mut impl FnMut(u32) -> Option<T>,
    ) -> Option<T> {
        let children = &hierarchy.group(group).children;
        let seat = Seat { group, index: way % children.len() as u32 };
        let all = [(seat.index, children[seat.index as usize])].into_iter().chain(hierarchy.siblings(seat));
        self.find_among(hierarchy, group, all, way / children.len() as u32, take)
    }

    /// In the child of a `fork`, where those in the set have vanished.
    pub fn forget(&self) {
        self.below.iter().chain([&self.root]).for_each(|word| word.store(0, Relaxed));
    }
}
