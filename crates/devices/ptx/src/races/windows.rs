//! The quick ways to add an access to a history, for the cases in which its first two records tell the outcome.
//!
//! Each does what [`History::after`](super::history::History::after) would, except that it does not repeat a race.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::history::Record;
use super::shadow::{Extent, State};
use crate::limits::WARP_SIZE;
use crate::memory::PAGE;

const WINDOWS: usize = 256;
const LANES: u64 = Record::LANE | Record::SEVERAL;

/// A page without atomic operations that is the block's own, or shared.
#[derive(Clone, Copy)]
pub struct Window {
    start: u64,
    bytes: u32,
    pub size_log2: u8,
    is_owned: bool,
    first: *const AtomicU64,
    /// Null until some word has two records.
    second: *const AtomicU64,
}

pub struct Windows {
    all: [Window; WINDOWS],
    /// A bit for each pair of them that may be open.
    open: u128,
}

#[inline(always)]
fn index(address: u64) -> u8 {
    // A product alone would give arrays at some distances the same index for all their pages.
    let page = address / PAGE;
    ((page ^ page >> 3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Windows {
    pub fn new() -> Windows {
        Windows { all: [Window::CLOSED; WINDOWS], open: 0 }
    }

    #[inline(always)]
    pub fn at(&self, address: u64) -> Option<&Window> {
        let holding = |index: u8| {
            Some(&self.all[usize::from(index)]).filter(|it| address.wrapping_sub(it.start) < it.bytes.into())
        };
        holding(index(address)).or_else(|| holding(index(address) ^ 1))
    }

    /// # Safety
    /// Until [`Windows::close_all`] the extent lives, and the window is used only under this block's lock, and while the
    /// page's state is the same or it is shared.
    pub unsafe fn open(&mut self, extent: &Extent, address: u64, block: u64, size_log2: u32) {
        let offset = (address - extent.start) / PAGE * PAGE;
        let page = extent.page(offset, State::new(block, size_log2));
        let (state, [own, other]) = (page.state(), [0, 1].map(|side| usize::from(index(address) ^ side)));
        // Two pages that a loop uses in turn may have the same index.
        self.open |= 1 << (own / 2);
        if self.all[own].bytes != 0 && self.all[own].start != extent.start + offset {
            self.all[other] = self.all[own];
        }
        let (first, second) = page.first_two(state.size_log2());
        self.all[own] = match state.owner() {
            owner if state.has_atomics() || owner.is_some_and(|owner| owner != block) => Window::CLOSED,
            owner => Window {
                start: extent.start + offset,
                bytes: (first.len() as u32) << state.size_log2(),
                size_log2: state.size_log2() as u8,
                is_owned: owner.is_some(),
                first: first.as_ptr(),
                second: second.map_or(std::ptr::null(), <[_]>::as_ptr),
            },
        };
    }

    pub fn close_all(&mut self) {
        while self.open != 0 {
            self.all[2 * self.open.trailing_zeros() as usize..][..2].fill(Window::CLOSED);
            self.open &= self.open - 1;
        }
    }
}

impl Window {
    const CLOSED: Window =
        Window { start: 0, bytes: 0, size_log2: 0, is_owned: false, first: std::ptr::null(), second: std::ptr::null() };

    /// How many words there are from this address on.
    #[inline(always)]
    pub fn words_from(&self, address: u64) -> usize {
        (u64::from(self.bytes).saturating_sub(address.wrapping_sub(self.start)) >> self.size_log2) as usize
    }

    /// False if it takes the whole history. `actor` has the bits that say whose a record is.
    #[inline(always)]
    pub fn add(&self, address: u64, new: Record, actor: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        if offset >= self.bytes.into() {
            return false;
        }
        let word = (offset >> self.size_log2) as usize;
        // SAFETY: the page has this word, and lives as long as the window is open.
        let first = unsafe { &*self.first.add(word) };
        let old = Record(first.load(Relaxed));
        // By far the most accesses: a read of what only this lane has read, if anyone has.
        if new.is_read() && self.is_owned && (old.0 == 0) | old.agrees(new, actor | Record::KIND | LANES) {
            first.store(new.0 | old.0 & Record::MORE, Relaxed);
            return true;
        }
        // SAFETY: as above.
        let second = unsafe { self.second.as_ref().map(|_| &*self.second.add(word)) };
        let (replacement, is_known) = replacement(old, new, actor);
        if is_known && replacement == old {
            return true;
        }
        let is_own = |record: Record| {
            record.agrees(new, actor)
                && (!record.agrees(new, Record::TIME) || (record.0 ^ new.0) & LANES | new.0 & Record::SEVERAL == 0)
        };
        match second {
            _ if !self.is_owned => return false,
            _ if is_known => first.store(replacement.0, Relaxed),
            Some(second) if new.is_read() && is_own(old) && old.0 & Record::MORE == 0 => {
                second.store(old.0, Relaxed);
                first.store(new.0 | Record::MORE, Relaxed);
            }
            Some(second) if new.is_write() && is_own(old) => match Record(second.load(Relaxed)) {
                older if is_own(older) && older.0 & Record::MORE == 0 => first.store(new.0, Relaxed),
                _ => return false,
            },
            _ => return false,
        }
        true
    }

    /// Adds accesses by neighbouring lanes to neighbouring words, of which `new` is the first but for its hash. False if
    /// it has left some. Adding the others again does no harm.
    #[inline(always)]
    pub fn add_row(&self, address: u64, new: Record, values: &[u64], actor: u64) -> bool {
        let count = values.len();
        assert!(count <= WARP_SIZE && count <= self.words_from(address));
        if !self.is_owned {
            return false;
        }
        // SAFETY: the page has these words, and no other thread reads a page that this block owns.
        let cells = unsafe {
            let first = self.first.add(((address - self.start) >> self.size_log2) as usize);
            std::slice::from_raw_parts_mut(first.cast_mut().cast::<u64>(), count)
        };
        let (mut new, mut left, size_log2) = (new.0, 0, u32::from(self.size_log2));
        if Record(new).is_read() {
            for cell in cells {
                let (old, difference) = (*cell, *cell ^ new);
                let again = old | if difference & LANES == 0 { 0 } else { Record::SEVERAL };
                let replacement =
                    if difference & (Record::TIME | Record::KIND) == 0 { again } else { new | old & Record::MORE };
                let is_known = (old == 0) | (difference & (actor | Record::KIND) == 0);
                (*cell, left) = (if is_known { replacement } else { old }, left | u64::from(!is_known));
                new += 1 << Record::LANE_SHIFT;
            }
        } else {
            for (cell, &value) in cells.iter_mut().zip(values) {
                let hashed = Record(new & !Record::KIND | Record::WRITE | Record::hash(value, size_log2));
                let (replacement, is_known) = replacement(Record(*cell), hashed, actor);
                (*cell, left) = (if is_known { replacement.0 } else { *cell }, left | u64::from(!is_known));
                new += 1 << Record::LANE_SHIFT;
            }
        }
        left == 0
    }
}

/// A history's first record after an access, and whether the others stay as they are. It has no branches, so that a row
/// of words takes vector instructions.
#[inline(always)]
fn replacement(old: Record, new: Record, actor: u64) -> (Record, bool) {
    let pick = |condition: bool, yes: u64, no: u64| std::hint::select_unpredictable(condition, yes, no);
    let (is_same_time, is_same_warp) = (old.agrees(new, Record::TIME), old.agrees(new, actor));
    let (is_one_lane, is_alone) = ((old.0 ^ new.0) & LANES | new.0 & Record::SEVERAL == 0, old.0 & Record::MORE == 0);
    if new.is_read() {
        let (is_crowded, is_covered) =
            (old.is_read() & (old.0 & Record::CROWDED != 0), is_same_time & is_one_lane & is_alone);
        let again = old.0 | pick(is_one_lane | is_crowded, 0, Record::SEVERAL);
        let later = new.0 | old.0 & Record::MORE;
        let record = pick(old.0 == 0, new.0, pick(is_same_time | is_crowded, again, later));
        (Record(record), (old.0 == 0) | is_crowded | is_covered | old.is_read() & is_same_warp)
    } else {
        let is_repeat = old.agrees(new, Record::TIME | Record::KIND | Record::HASH) & is_one_lane;
        let is_own = is_same_warp & is_alone & (!is_same_time | is_one_lane);
        (Record(pick(is_repeat, old.0, new.0)), (old.0 == 0) | is_repeat | is_own)
    }
}
