//! A [flag](crate::model::flag) for each byte of the pages that have any, in a form that every access can afford to look up.
//!
//! Two levels of tables lead from an address to its page's *mask*. They hold numbers of pages and no pointers, so the
//! twin can use them at another address. The checker writes the masks, and accesses only clear and set single flags.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use map::{HostAddr, HostRange};
use sys::PAGE;

use crate::model::flag::*;
use crate::model::history::may_be_poison;

const TOP_ENTRIES: usize = 1 << 17;
const TABLE_ENTRIES: usize = 1 << 18;
/// After the top table come a count of the masks that accesses have changed, and the addresses of their pages.
const LOG_AT: usize = 4 * TOP_ENTRIES;

/// A table's entry for a page whose flags have yet to be worked out.
const UNKNOWN: u32 = 1;
const IS_LOGGED: u32 = 1 << 30;
/// No flag in the mask concerns an access any more.
const IS_QUIET: u32 = 1 << 31;
const NUMBER: u32 = IS_LOGGED - 1;

#[inline(always)]
const fn concerns(writes: bool) -> u8 {
    SUSPECT | OUTSIDE | AWAITS_WRITE | if writes { AWAITS_READ | NOT_WRITTEN } else { NOT_READ }
}

#[inline(always)]
const fn in_each_byte(flags: u8) -> u128 {
    u128::MAX / 0xff * flags as u128
}

/// # Safety
/// The flags lie in a mask. One that changes meanwhile does no harm.
#[inline(always)]
unsafe fn load<const LEN: usize>(at: usize) -> u128 {
    let mut word = 0u128;
    // SAFETY: the caller's promise, and no access has more than 16 bytes.
    unsafe { (at as *const u8).copy_to_nonoverlapping((&raw mut word).cast(), LEN) };
    word
}

/// If `LEN` flags have any of `cleared`, replaces those but `kept` by `set`. Returns the bits that any of them had,
/// and that all had.
#[inline(always)]
fn update<const LEN: usize>(flags: &[AtomicU8], cleared: u8, kept: u8, set: u8) -> (u8, u8) {
    let at = flags[..LEN].as_ptr();
    // SAFETY: the slice has them.
    let old = unsafe { load::<LEN>(at as usize) } as u64;
    let (mut any, mut all, mut bits) = (old, old, 8 * LEN);
    while bits > 8 {
        bits /= 2;
        (any, all) = (any | any >> bits, all & all >> bits);
    }
    if any as u8 & cleared != 0 {
        let new = old & !in_each_byte(cleared & !kept) as u64 | in_each_byte(set) as u64;
        // SAFETY: as above. Only an access to the same bytes of the program's can race with this one.
        unsafe { at.cast_mut().cast::<u8>().copy_from_nonoverlapping((&raw const new).cast(), LEN) };
    }
    (any as u8, all as u8)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fine,
    Unknown,
    Suspect,
}

/// The start of memory that was all zeros, and that only this module uses.
#[derive(Clone, Copy)]
pub struct Shadow(usize);

impl Shadow {
    /// # Safety
    /// `start` is that of some [`Masks`], which stay.
    #[inline(always)]
    pub unsafe fn at(start: usize) -> Self {
        Self(start)
    }

    #[inline(always)]
    fn item<T>(self, offset: usize) -> &'static T {
        // SAFETY: callers pass the offset of an atomic number, or of an array of them, in pages that were handed out.
        unsafe { &*((self.0 + offset) as *const T) }
    }

    #[inline(always)]
    fn top(self, address: usize) -> &'static AtomicU32 {
        self.item(4 * (address / PAGE / TABLE_ENTRIES % TOP_ENTRIES))
    }

    #[inline(always)]
    fn entry(self, address: usize) -> Option<&'static AtomicU32> {
        let table = self.top(address).load(Relaxed) as usize;
        (table != 0).then(|| self.item(table * PAGE + 4 * (address / PAGE % TABLE_ENTRIES)))
    }

    fn mask(self, entry: u32) -> Option<&'static [AtomicU8; PAGE]> {
        (entry > UNKNOWN).then(|| self.item((entry & NUMBER) as usize * PAGE))
    }

    /// A quick look, which may say no where [`Self::access`] finds nothing.
    #[inline(always)]
    pub fn is_plain<const LEN: usize>(self, address: usize, writes: bool) -> bool {
        let entry = if let Some(entry) = self.entry(address) { entry.load(Relaxed) } else { 0 };
        if address % PAGE > PAGE - LEN || entry == UNKNOWN {
            return false;
        } else if entry.cast_signed() <= 0 {
            return true;
        }
        // SAFETY: the entry names a mask, and the bytes lie in it.
        let flags = unsafe { load::<LEN>(self.0 + (entry & NUMBER) as usize * PAGE + address % PAGE) };
        flags & in_each_byte(concerns(writes)) == 0
    }

    fn log(self, entry: &AtomicU32, page: usize) {
        if entry.load(Relaxed) & IS_LOGGED == 0 && entry.fetch_or(IS_LOGGED, Relaxed) & IS_LOGGED == 0 {
            let index = self.item::<AtomicUsize>(LOG_AT).fetch_add(1, Relaxed);
            self.item::<AtomicUsize>(LOG_AT + 8 * (1 + index)).store(page, Release);
        }
    }

    /// The offsets around `offset` at which such accesses need not be noted, for a device that can skip them. They go
    /// beyond the page if it has no flags left. `None` if it has no mask.
    ///
    /// Writes to unwritten bytes need no note, since `bytes`, which the page holds, shows them.
    pub fn quiet_around(self, page: usize, bytes: &[u8; PAGE], offset: usize, writes: bool) -> Option<Range<usize>> {
        const BLOCK: usize = 64;
        const WORD: usize = 8;
        let entry = self.entry(page)?;
        let mask = self.mask(entry.load(Acquire))?;
        let (concerns, any) = (concerns(writes) & if writes { !UNWRITTEN } else { !0 }, Cell::new(0));
        let flags_of = |at: usize| {
            // SAFETY: as in `load`.
            let flags = unsafe { mask[at..at + BLOCK].as_ptr().cast::<[u8; BLOCK]>().read() };
            flags.iter().fold(0, |all, flag| all | flag)
        };
        let is_quiet_block = |&at: &usize| {
            let mut flags = flags_of(at);
            if flags & concerns & UNWRITTEN != 0 {
                for at in (at..at + BLOCK).step_by(4).filter(|&at| !may_be_poison(bytes.as_chunks().0[at / 4])) {
                    update::<4>(&mask[at..], UNWRITTEN, 0, 0);
                }
                self.log(entry, page);
                flags = flags_of(at);
            }
            any.update(|any| any | flags);
            flags & concerns == 0
        };
        let is_quiet = |at: &usize| mask[*at].load(Relaxed) & concerns == 0;
        let own = offset / BLOCK * BLOCK;
        let blocks = if is_quiet_block(&own) {
            let start = (0..own).step_by(BLOCK).rev().take_while(is_quiet_block).last().unwrap_or(own);
            start..(own + BLOCK..PAGE).step_by(BLOCK).find(|at| !is_quiet_block(at)).unwrap_or(PAGE)
        } else {
            offset..offset
        };
        let start = (blocks.start.saturating_sub(BLOCK)..blocks.start)
            .rev()
            .take_while(is_quiet)
            .last()
            .unwrap_or(blocks.start);
        let end = (blocks.end..PAGE.min(blocks.end + BLOCK)).take_while(is_quiet).count() + blocks.end;
        Some(match mask.get(end) {
            None if start == 0 && blocks.len() == PAGE && any.get() & !WRITTEN == 0 => 0..usize::MAX,
            // The device checks only where a load starts, which is at a multiple of its size.
            Some(next) if next.load(Relaxed) & OUTSIDE == 0 && !writes => start..end / WORD * WORD,
            _ => start..end,
        })
    }

    /// Notes an access within one page, and says whether the checker must hear of it.
    #[inline]
    pub fn access(self, address: usize, len: usize, writes: bool, is_atomic: bool) -> Outcome {
        let Some(entry) = self.entry(address) else { return Outcome::Fine };
        let number = entry.load(Acquire);
        let Some(mask) = self.mask(number) else { return if number == 0 { Outcome::Fine } else { Outcome::Unknown } };
        let flags = &mask[address % PAGE..][..len];
        let (cleared, set) = if writes { (SUSPECT | NOT_WRITTEN, WRITTEN) } else { (NOT_READ, 0) };
        let kept = if is_atomic { NOT_WRITTEN } else { 0 };
        let (any, all) = match len {
            4 => update::<4>(flags, cleared, kept, set),
            8 => update::<8>(flags, cleared, kept, set),
            _ => flags
                .chunks(1)
                .map(|flag| update::<1>(flag, cleared, kept, set))
                .fold((0, !0), |(any, all), it| (any | it.0, all & it.1)),
        };
        if any & cleared != 0 {
            self.log(entry, address / PAGE * PAGE);
            // A sweep may just have cleared the last flag.
            // SAFETY: as in `load`.
            let all = || unsafe { &*std::ptr::from_ref(mask).cast::<[u8; PAGE]>() }.iter().fold(0, |all, it| all | it);
            if (address + len).is_multiple_of(PAGE) && all() & !WRITTEN == 0 {
                _ = entry.compare_exchange(number | IS_LOGGED, number | IS_LOGGED | IS_QUIET, Relaxed, Relaxed);
            }
        }
        // Whether a long read has more unwritten bytes than padding would explain is for the checker to say.
        let unwritten = if len > 16 { any } else { all } & UNWRITTEN;
        let found = if writes { any & AWAITS_READ } else { any & STALE | unwritten } | any & (OUTSIDE | AWAITS_WRITE);
        if found == 0 { Outcome::Fine } else { Outcome::Suspect }
    }
}

/// The checker's end of a [`Shadow`].
pub struct Masks {
    pub shadow: Shadow,
    unused: Range<u32>,
    /// Masks that the log may still name come back only once it has been read, so that it cannot overflow.
    spare: [Vec<u32>; 2],
}

impl Masks {
    /// # Safety
    /// The memory is all zeros, aligned to a page, and for this use alone from now on.
    pub unsafe fn new(memory: HostRange) -> Self {
        let pages = (memory.len / PAGE).min(IS_LOGGED as usize);
        let first = (LOG_AT + 8 * (1 + pages)).div_ceil(PAGE);
        Self { shadow: Shadow(memory.start.0), unused: first as u32..pages as u32, spare: Default::default() }
    }

    pub fn start(&self) -> usize {
        self.shadow.0
    }

    fn entry(&mut self, page: usize) -> Option<&'static AtomicU32> {
        const TABLE_PAGES: usize = 4 * TABLE_ENTRIES / PAGE;
        self.shadow.entry(page).or_else(|| {
            let table = self.unused.nth(TABLE_PAGES - 1)? + 1 - TABLE_PAGES as u32;
            self.shadow.top(page).store(table, Release);
            self.shadow.entry(page)
        })
    }

    fn replace(&mut self, entry: &AtomicU32, number: u32) {
        let old = entry.swap(number, Release);
        self.spare[usize::from(old & IS_LOGGED != 0)].extend((old > UNKNOWN).then_some(old & NUMBER));
    }

    /// False if there is no room.
    pub fn set(&mut self, page: usize, flags: &[u8; PAGE]) -> bool {
        let Some(entry) = self.entry(page) else { return false };
        let Some(number) = self.spare[0].pop().or_else(|| self.unused.next()) else { return false };
        // SAFETY: no entry names this mask.
        unsafe { HostAddr(self.shadow.0 + number as usize * PAGE).as_ptr::<[u8; PAGE]>().write(*flags) };
        self.replace(entry, number);
        true
    }

    /// Takes the page's mask away. If `is_unknown`, the next access to the page asks for one.
    pub fn clear(&mut self, page: usize, is_unknown: bool) {
        if let Some(entry) = if is_unknown { self.entry(page) } else { self.shadow.entry(page) } {
            self.replace(entry, u32::from(is_unknown) * UNKNOWN);
        }
    }

    /// The page's flags, if accesses have changed them.
    pub fn changed(&self, page: usize) -> Option<Vec<u8>> {
        let entry = Some(self.shadow.entry(page)?.load(Acquire)).filter(|entry| entry & IS_LOGGED != 0)?;
        // SAFETY: as in `is_plain`.
        Some(unsafe { std::ptr::from_ref(self.shadow.mask(entry)?).cast::<[u8; PAGE]>().read() }.into())
    }

    /// Clears the flags that `muted` gives for each offset of a page that other threads may be using.
    pub fn mute(&self, page: usize, muted: impl Fn(usize) -> u8) {
        let mask = self.shadow.entry(page).and_then(|entry| self.shadow.mask(entry.load(Acquire)));
        for (offset, flag) in mask.into_iter().flatten().enumerate() {
            if flag.load(Relaxed) & muted(offset) != 0 {
                flag.fetch_and(!muted(offset), Relaxed);
            }
        }
    }

    /// The pages whose flags accesses have changed. Each must be set or cleared before it can be listed again.
    pub fn take_log(&mut self) -> Vec<usize> {
        let [spare, logged] = &mut self.spare;
        spare.append(logged);
        let count = self.shadow.item::<AtomicUsize>(LOG_AT).swap(0, Relaxed);
        (1..=count).map(|index| self.shadow.item::<AtomicUsize>(LOG_AT + 8 * index).load(Acquire)).collect()
    }
}
