//! The members of a region whose workers have not been told of it. The leader takes them one at a time, and it or a
//! watcher may give all that are left to their workers instead. Each member goes exactly one of the two ways.

use crate::platform::AtomicU64;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Nobody is watching, so no offer may be made.
const UNWATCHED: u64 = 0;
/// Any other value has a count of offers, and how many members are left.
const MEMBER_BITS: u32 = 16;
pub const LARGEST_TEAM: u32 = 1 << MEMBER_BITS;

/// What a watcher has seen.
#[derive(Clone, Copy, PartialEq)]
pub struct Sight(u64);

impl Sight {
    pub fn is_watched(self) -> bool {
        self.0 != UNWATCHED
    }

    fn left(self) -> u32 {
        (self.0 % (1 << MEMBER_BITS)) as u32
    }
}

#[derive(Default)]
pub struct Offer(AtomicU64);

impl Offer {
    /// For the leader, before it appoints a watcher.
    pub fn begin_watch(&self) {
        self.0.swap(1 << MEMBER_BITS, AcqRel);
    }

    /// Offers all members but the leader. False if the watch has ended.
    #[inline]
    pub fn open(&self, team_size: u32) -> bool {
        let reopened = |word| (word != UNWATCHED).then_some(word + (1 << MEMBER_BITS) + u64::from(team_size - 1));
        self.0.fetch_update(AcqRel, Acquire, reopened).is_ok()
    }

    #[inline]
    pub fn take(&self, team_size: u32) -> Option<u32> {
        let before = self.0.fetch_update(AcqRel, Acquire, |word| (Sight(word).left() > 0).then(|| word - 1));
        before.ok().map(|word| team_size - Sight(word).left())
    }

    pub fn look(&self) -> Sight {
        Sight(self.0.load(Acquire))
    }

    /// Ends the watch if nothing has changed since `seen`. The caller must then start the members that were left.
    pub fn end_watch(&self, seen: Sight, team_size: u32) -> Option<Range<u32>> {
        self.0.compare_exchange(seen.0, UNWATCHED, AcqRel, Acquire).ok().map(|_| team_size - seen.left()..team_size)
    }
}
