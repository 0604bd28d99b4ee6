//! Keeps a history for each word that a launch has used.
//!
//! A page's words are as large as the smallest access to it so far. Its histories' first records lie in one array, their
//! second ones in another, and so on, each made when first needed. So most data takes one record a word.
//!
//! The first block to use a page owns it, and changes it with no lock but its own, which it holds while it reads its log.
//! Another block takes that lock to make the page shared, and from then on all changes are under the page's lock.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustc_hash::FxHashMap;

use super::history::{History, MOST_RECORDS, Record, Times};
use crate::memory::{self, PAGE};

/// Host memory that is in no region is shadowed in pieces of this size.
const HOST_EXTENT: u64 = 1 << 20;
const BLOCK_LOCKS: usize = 64;
const WORD_SIZES: usize = 4;

type Cells = OnceLock<Box<[AtomicU64]>>;

/// A page's owner, whether it has had atomic operations, and the logarithm of its words' size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(pub u64);

impl State {
    const SIZE: u64 = 3;
    const HAS_ATOMICS: u64 = 4;
    const OWNER_SHIFT: u32 = 3;
    const SHARED: u64 = u64::MAX >> Self::OWNER_SHIFT;

    #[inline(always)]
    pub fn new(owner: u64, size_log2: u32) -> State {
        State(owner << Self::OWNER_SHIFT | u64::from(size_log2))
    }

    #[inline(always)]
    pub fn size_log2(self) -> u32 {
        (self.0 & Self::SIZE) as u32
    }

    #[inline(always)]
    pub fn has_atomics(self) -> bool {
        self.0 & Self::HAS_ATOMICS != 0
    }

    #[inline(always)]
    pub fn owner(self) -> Option<u64> {
        Some(self.0 >> Self::OWNER_SHIFT).filter(|&owner| owner != Self::SHARED)
    }
}

pub struct Page {
    state: AtomicU64,
    /// For each size of word. Those for larger words than the present ones are out of date, but may still be read.
    first: [Cells; WORD_SIZES],
    later: OnceLock<Box<[[Cells; MOST_RECORDS - 1]; WORD_SIZES]>>,
    bytes: u32,
    pub lock: Mutex<()>,
}

impl Page {
    #[inline(always)]
    pub fn state(&self) -> State {
        State(self.state.load(Acquire))
    }

    /// The arrays of first and of second records.
    pub fn first_two(&self, size_log2: u32) -> (&[AtomicU64], Option<&[AtomicU64]>) {
        (
            self.cells(size_log2, 0),
            self.later.get().and_then(|later| later[size_log2 as usize][0].get()).map(|it| &**it),
        )
    }

    #[inline(always)]
    fn cells(&self, size_log2: u32, level: usize) -> &[AtomicU64] {
        let cells = match level {
            0 => &self.first[size_log2 as usize],
            _ => &self.later.get_or_init(Box::default)[size_log2 as usize][level - 1],
        };
        cells.get_or_init(|| (0..self.bytes.div_ceil(1 << size_log2)).map(|_| AtomicU64::new(0)).collect())
    }

    /// Without the right to change the page, this may mix two states of the history. Each record is still a real access.
    #[inline(always)]
    pub fn history(&self, size_log2: u32, word: usize) -> History {
        let mut history = History::default();
        for level in 0..MOST_RECORDS {
            let record = Record(self.cells(size_log2, level)[word].load(Relaxed));
            if record.0 != 0 {
                history.push(record);
            }
            if record.0 & Record::MORE == 0 {
                break;
            }
        }
        history
    }

    /// This and the next two are for the owner, or whoever has the lock of a shared page.
    #[inline(always)]
    pub fn set_history(&self, size_log2: u32, word: usize, history: &History, times: Times) {
        let (mut more, crowded) = (0, if history.is_crowded(times) { Record::CROWDED } else { 0 });
        for (level, record) in history.records().iter().enumerate().rev() {
            let flags = std::mem::replace(&mut more, Record::MORE) | if level == 0 { crowded } else { 0 };
            self.cells(size_log2, level)[word].store(record.0 | flags, Relaxed);
        }
    }

    pub fn note_atomics(&self) {
        self.state.store(self.state().0 | State::HAS_ATOMICS, Release);
    }

    #[cold]
    pub fn split_words(&self, size_log2: u32, times: Times) {
        let (state, old) = (self.state(), self.state().size_log2());
        for word in 0..self.cells(size_log2, 0).len() {
            self.set_history(size_log2, word, &self.history(old, word >> (old - size_log2)), times);
        }
        self.state.store(state.0 & !State::SIZE | u64::from(size_log2), Release);
    }
}

/// The pages of one allocation.
pub struct Extent {
    pub start: u64,
    pub size: u64,
    pub is_heap: bool,
    pages: Box<[OnceLock<Box<Page>>]>,
}

impl Extent {
    pub fn new(Range { start, end }: Range<u64>, is_heap: bool) -> Extent {
        // Libraries read the whole word that holds an object's last bytes.
        let (start, end) = (start & !7, end.next_multiple_of(8));
        let pages = (0..(end - start).div_ceil(PAGE)).map(|_| OnceLock::new()).collect();
        Extent { start, size: end - start, is_heap, pages }
    }

    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    /// A new page gets this state.
    #[inline(always)]
    pub fn page(&self, offset: u64, state: State) -> &Page {
        self.pages[(offset / PAGE) as usize].get_or_init(|| {
            let (bytes, (first, later, lock)) =
                ((self.size - offset / PAGE * PAGE).min(PAGE) as u32, Default::default());
            let page = Page { state: state.0.into(), first, later, bytes, lock };
            page.cells(state.size_log2(), 0);
            Box::new(page)
        })
    }
}

pub struct Shadow {
    extents: Mutex<FxHashMap<u64, Arc<Extent>>>,
    block_locks: [Mutex<()>; BLOCK_LOCKS],
    /// Counts the changes to pages' states.
    changes: AtomicU64,
}

impl Default for Shadow {
    fn default() -> Shadow {
        Shadow { extents: Mutex::default(), block_locks: [const { Mutex::new(()) }; BLOCK_LOCKS], changes: 0.into() }
    }
}

impl Shadow {
    pub fn extent(&self, address: u64) -> Arc<Extent> {
        let region = memory::find(address);
        let start = region.as_ref().map_or(address / HOST_EXTENT * HOST_EXTENT, |region| region.start);
        let new = || match &region {
            Some(region) => Extent::new(start..region.end(), region.kind == memory::Kind::Heap),
            None => Extent::new(start..start.saturating_add(HOST_EXTENT) & !7, false),
        };
        self.extents.lock().unwrap().entry(start).or_insert_with(|| Arc::new(new())).clone()
    }

    pub fn forget(&self, start: u64) {
        self.extents.lock().unwrap().remove(&start);
    }

    pub fn lock_block(&self, block: u64) -> MutexGuard<'_, ()> {
        self.block_locks[block as usize % BLOCK_LOCKS].lock().unwrap()
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    pub fn count_change(&self) {
        self.changes.fetch_add(1, Release);
    }

    /// The caller must have no block's lock.
    pub fn share(&self, page: &Page, owner: u64) {
        let _owner_waits = self.lock_block(owner);
        if page.state().owner().is_some() {
            page.state.store(page.state().0 | State::SHARED << State::OWNER_SHIFT, Release);
            self.count_change();
        }
    }
}
