//! What the members of a team share during one worksharing construct.
//!
//! All members meet the same constructs in the same order with the same bounds, so the n-th construct simply uses the
//! n-th slot, and a slot needs no setting up: zero is its starting state. Slots come in a chain of blocks, which lets
//! a member run any distance ahead through `nowait` constructs. The last member to leave a block recycles it.

use super::doacross::Doacross;
use crate::heap::Zeroed;
use crate::link::Link;
use crate::machine::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use crate::sync::baton::Station;
use crate::sync::hierarchy::Hierarchy;
use crate::sync::members::{MemberSet, RADIX};
use crate::sync::queue::Queue;
use crate::sync::span::Span;
use crossbeam_utils::CachePadded;
use std::cell::{Cell, UnsafeCell};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, OnceLock};
use sys::sanitizer::Unwatched;

const SLOTS_PER_BLOCK: usize = 8;

type StationLine = CachePadded<[Station; RADIX]>;

/// What few constructs need, made by the first member to arrive.
pub(crate) struct Extras {
    pub scratch: Option<Zeroed>,
    /// The private copies of task reductions.
    pub reductions: Option<Arc<Vec<Zeroed>>>,
    pub doacross: Option<Doacross>,
}

/// The parts of a loop that members have drawn and not yet run.
pub(crate) struct Spans {
    /// One for each member.
    pub each: Box<[CachePadded<Span>]>,
    /// The members whose spans may hold something.
    pub holders: MemberSet,
}

#[derive(Default)]
pub(crate) struct Slot {
    /// The next part or iteration to hand out.
    pub next: CachePadded<AtomicU64>,
    extras: UnsafeCell<OnceLock<Box<Extras>>>,
    /// These are all empty after a loop, and kept for the next.
    spans: UnsafeCell<OnceLock<Box<Spans>>>,
    stations: UnsafeCell<OnceLock<Box<[StationLine]>>>,
}

impl Slot {
    pub fn extras(&self, make: impl FnOnce() -> Extras) -> &Extras {
        let _unwatched = Unwatched::begin();
        // SAFETY: it is replaced only when no member is at the slot.
        unsafe { &*self.extras.get() }.get_or_init(|| Box::new(make()))
    }

    pub fn spans(&self, hierarchy: &Hierarchy) -> &Spans {
        let _unwatched = Unwatched::begin();
        let each = hierarchy.seats().iter().map(|_| CachePadded::default());
        // SAFETY: likewise.
        unsafe { &*self.spans.get() }
            .get_or_init(|| Box::new(Spans { each: each.collect(), holders: MemberSet::new(hierarchy) }))
    }

    /// There is one for each member. It lasts until the team changes shape.
    #[inline]
    pub fn station(&self, number: u32, team_size: u32) -> Link<Station> {
        let _unwatched = Unwatched::begin();
        let lines = || (0..(team_size as usize).div_ceil(RADIX)).map(|_| CachePadded::default()).collect();
        // SAFETY: likewise, and that is after the loop's end.
        unsafe {
            Link::new(NonNull::from(
                &(*self.stations.get()).get_or_init(lines)[number as usize / RADIX][number as usize % RADIX],
            ))
        }
    }
}

#[derive(Default)]
struct Block {
    slots: [Slot; SLOTS_PER_BLOCK],
    next: AtomicPtr<Block>,
    departures: AtomicU32,
}

impl Block {
    /// No member may be at any of its slots. Lines that are still clean are only read.
    fn clean(&self) {
        for slot in &self.slots {
            if slot.next.load(Relaxed) != 0 {
                slot.next.store(0, Relaxed);
            }
            // SAFETY: nobody else is using the slot.
            let extras = unsafe { &mut *slot.extras.get() };
            if extras.get().is_some() {
                let _unwatched = Unwatched::begin();
                extras.take();
            }
        }
        if !self.next.load(Relaxed).is_null() {
            self.next.store(ptr::null_mut(), Relaxed);
            self.departures.store(0, Relaxed);
        }
    }
}

/// A team's slots. Blocks live as long as the team.
#[derive(Default)]
pub(crate) struct Slots {
    /// Where each region starts; made when first needed, since most teams never need one.
    first: AtomicPtr<Block>,
    is_used: AtomicBool,
    all: Queue<Link<Block>>,
    spare: Queue<Link<Block>>,
}

impl Slots {
    /// The block that `link` points to, after adding one if there was none.
    fn follow(&self, link: &AtomicPtr<Block>) -> Link<Block> {
        loop {
            if let Some(block) = NonNull::new(link.load(Acquire)) {
                // SAFETY: blocks live as long as the team.
                return unsafe { Link::new(block) };
            }
            let block = self
                .spare
                .with(|spare| spare.items.pop_back())
                .unwrap_or_else(|| self.all.with(|all| *all.items.push_back_mut(Link::leak(Box::default()))));
            if link.compare_exchange(ptr::null_mut(), block.as_ptr(), AcqRel, Relaxed).is_err() {
                self.spare.with(|spare| spare.items.push_back(block));
            }
        }
    }

    /// # Safety
    /// The team is between regions.
    #[inline]
    pub unsafe fn reset(&self) {
        if self.is_used.load(Relaxed) {
            self.reset_used();
        }
    }

    fn reset_used(&self) {
        self.is_used.store(false, Relaxed);
        let first = self.follow(&self.first);
        if first.next.load(Relaxed).is_null() {
            return first.clean();
        }
        // After a cancellation, members may have stopped anywhere in the chain.
        self.all.with(|all| {
            all.items.iter().for_each(|block| block.clean());
            self.spare.with(|spare| {
                spare.items.clear();
                spare.items.extend(all.items.iter().filter(|&&block| block != first));
            });
        });
    }

    /// Drops what was made for the team's former shape.
    ///
    /// # Safety
    /// The team is between regions.
    pub unsafe fn reshape(&self) {
        self.all.with(|all| {
            for slot in all.items.iter().flat_map(|block| &block.slots) {
                // SAFETY: no member is at any slot.
                unsafe {
                    (*slot.spans.get()).take();
                    (*slot.stations.get()).take();
                }
            }
        });
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: the team is going, and each block is listed once.
        self.all.with(|all| all.items.drain(..).for_each(|block| unsafe { block.free() }));
    }
}

/// One member's position among the slots.
#[derive(Default)]
pub(crate) struct Cursor {
    block: Cell<Option<Link<Block>>>,
    next_index: Cell<usize>,
}

impl Cursor {
    #[inline]
    pub fn rewind(&self) {
        self.block.set(None);
    }

    /// The next construct's slot. It stays valid until the next call or the end of the region.
    #[inline]
    pub fn advance(&self, slots: &Slots, team_size: u32) -> Link<Slot> {
        let block = match self.block.get() {
            Some(block) if self.next_index.get() < SLOTS_PER_BLOCK => block,
            _ => self.next_block(slots, team_size),
        };
        let slot = &block.slots[self.next_index.replace(self.next_index.get() + 1)];
        // SAFETY: blocks live as long as the team.
        unsafe { Link::new(NonNull::from(slot)) }
    }

    fn next_block(&self, slots: &Slots, team_size: u32) -> Link<Block> {
        let next = match self.block.get() {
            None => {
                if !slots.is_used.load(Relaxed) {
                    slots.is_used.store(true, Relaxed);
                }
                slots.follow(&slots.first)
            }
            Some(block) => {
                let next = slots.follow(&block.next);
                if block.as_ptr() != slots.first.load(Relaxed) && block.departures.fetch_add(1, AcqRel) + 1 == team_size
                {
                    block.clean();
                    slots.spare.with(|spare| spare.items.push_back(block));
                }
                next
            }
        };
        self.block.set(Some(next));
        self.next_index.set(0);
        next
    }
}
