//! The accesses to one word that a later one may yet race with.
//!
//! An access replaces those of its kind that it follows, and a write those of any kind. Of accesses of one kind that nothing
//! orders, two are kept, from different blocks if there are such. Whatever barriers order after both, they order after the
//! rest, so this loses nothing. Locks can order an access after just those two, and its race with a third is then missed.

use super::Accessor;
use super::trace::{Kind, Trace};

/// Two of each kind.
pub const MOST_RECORDS: usize = 6;

/// An access. From the lowest bits up: its site, its kind, its lane, a hash of what it stores, and its time. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(pub u64);

impl Record {
    pub const SITE: u64 = 0xffff;
    pub const KIND: u64 = 3 << Trace::KIND_SHIFT;
    pub const READ: u64 = (Kind::Read as u64) << Trace::KIND_SHIFT;
    pub const WRITE: u64 = (Kind::Write as u64) << Trace::KIND_SHIFT;
    pub const LANE_SHIFT: u32 = 18;
    pub const LANE: u64 = 31 << Self::LANE_SHIFT;
    /// More lanes have made such an access at this time.
    pub const SEVERAL: u64 = 1 << 23;
    const HASH_SHIFT: u32 = 24;
    pub const HASH: u64 = 63 << Self::HASH_SHIFT;
    /// On a first record that is a read, and so has no hash: all the history is reads by two blocks.
    pub const CROWDED: u64 = 1 << Self::HASH_SHIFT;
    /// Another record follows.
    pub const MORE: u64 = 1 << 30;
    const TIME_SHIFT: u32 = 31;
    pub const TIME: u64 = u64::MAX << Self::TIME_SHIFT;

    /// Neighbouring integers differ in it, and so do floats that differ only in their exponents.
    #[inline(always)]
    pub fn hash(value: u64, size_log2: u32) -> u64 {
        let value = value & u64::MAX >> (64 - (8 << size_log2));
        u64::from(((value ^ value >> 32) as u32).wrapping_mul(0x9e37_79b9) >> 26) << Self::HASH_SHIFT
    }

    #[inline(always)]
    pub fn agrees(self, other: Record, bits: u64) -> bool {
        (self.0 ^ other.0) & bits == 0
    }

    #[inline(always)]
    pub fn is_write(self) -> bool {
        self.0 & Self::KIND == Self::WRITE
    }

    #[inline(always)]
    pub fn is_read(self) -> bool {
        self.0 & Self::KIND == Self::READ
    }

    #[inline(always)]
    fn conflicts_with(self, other: Record) -> bool {
        self.is_write() || !self.agrees(other, Self::KIND)
    }

    pub fn stores_the_same_as(self, other: Record) -> bool {
        self.is_write() && self.agrees(other, Self::KIND | Self::HASH)
    }
}

/// How a launch divides a record's time between the block, the warp and the warp's clock.
#[derive(Clone, Copy)]
pub struct Times {
    warp_shift: u32,
    block_shift: u32,
    /// The first reading of a clock that does not fit.
    pub clock_limit: u32,
}

impl Times {
    pub fn new(blocks: u64, warps: u32) -> Times {
        // At least one bit each, so that no shift is by 64.
        let [block_bits, warp_bits] = [blocks, warps.into()].map(|count| count.max(2).next_power_of_two().ilog2());
        let clock_bits = (64 - Record::TIME_SHIFT).checked_sub(block_bits + warp_bits);
        let warp_shift = Record::TIME_SHIFT + clock_bits.unwrap_or(0);
        Times { warp_shift, block_shift: warp_shift + warp_bits, clock_limit: clock_bits.map_or(0, |bits| 1 << bits) }
    }

    pub fn record(self, block: u64, warp: usize, clock: u32) -> Record {
        Record(block << self.block_shift | (warp as u64) << self.warp_shift | u64::from(clock) << Record::TIME_SHIFT)
    }

    /// The bits that say whose a record is.
    #[inline(always)]
    pub fn actor(self) -> u64 {
        u64::MAX << self.warp_shift
    }

    #[inline(always)]
    pub fn block(self, record: Record) -> u64 {
        record.0 >> self.block_shift
    }

    #[inline(always)]
    pub fn warp(self, record: Record) -> usize {
        ((record.0 & !(u64::MAX << self.block_shift)) >> self.warp_shift) as usize % 32
    }

    #[inline(always)]
    pub fn clock(self, record: Record) -> u32 {
        ((record.0 & !self.actor()) >> Record::TIME_SHIFT) as u32
    }

    pub fn accessor(self, record: Record) -> Accessor {
        let lane = (record.0 & Record::SEVERAL == 0).then_some(((record.0 & Record::LANE) >> Record::LANE_SHIFT) as u8);
        let kind = Trace(record.0 as u32).kind().unwrap_or(Kind::Read);
        Accessor { site: record.0 as u16, kind, block: self.block(record), warp: self.warp(record) as u32, lane }
    }
}

/// The newest first. Its records have no flags for the history as a whole.
#[derive(Clone, Copy, Default)]
pub struct History {
    records: [Record; MOST_RECORDS + 1],
    len: usize,
}

impl History {
    #[inline(always)]
    pub fn push(&mut self, record: Record) {
        let flags = Record::MORE | if record.is_read() { Record::CROWDED } else { 0 };
        self.records[self.len] = Record(record.0 & !flags);
        self.len += 1;
    }

    #[inline(always)]
    pub fn records(&self) -> &[Record] {
        &self.records[..self.len]
    }

    #[inline(always)]
    pub fn is_crowded(&self, times: Times) -> bool {
        matches!(*self.records(), [a, b] if a.is_read() && b.is_read() && times.block(a) != times.block(b))
    }

    /// Calls `race` with each record that `new` races with. `None` if the history stands for `new` as it is.
    #[inline(always)]
    pub fn after(
        &self,
        new: Record,
        times: Times,
        precedes: impl Fn(Record) -> bool,
        mut race: impl FnMut(Record),
    ) -> Option<History> {
        let (mut next, mut is_covered) = (History { len: 1, ..History::default() }, false);
        let (mut rival, mut merged) = (None, new);
        for &old in self.records() {
            let is_alike = old.agrees(new, Record::KIND);
            if old.agrees(new, Record::TIME) {
                let is_one_lane = old.agrees(new, Record::LANE) && (old.0 | new.0) & Record::SEVERAL == 0;
                if !is_one_lane && old.conflicts_with(new) {
                    race(old);
                }
                if is_alike && !is_one_lane {
                    merged.0 |= Record::SEVERAL;
                }
                if is_alike || is_one_lane && new.is_write() {
                    is_covered |= is_alike && old.agrees(merged, Record::SEVERAL | Record::HASH);
                    continue;
                }
                is_covered |= is_one_lane && old.is_write();
            } else if precedes(old) {
                if is_alike || new.is_write() {
                    continue;
                }
            } else {
                if old.conflicts_with(new) {
                    race(old);
                }
                if is_alike && let Some(first) = rival.replace(old) {
                    is_covered |= times.block(first) != times.block(old);
                    continue;
                }
            }
            next.records[next.len] = old;
            next.len += 1;
        }
        next.records[0] = merged;
        (!is_covered).then_some(next)
    }
}
