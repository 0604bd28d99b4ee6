//! Reads a warp's log: follows its clock, and compares each access with the earlier ones to the same word.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use rustc_hash::FxHashSet;

use super::history::{History, Record};
use super::order::{Knowledge, Place, WarpOrder};
use super::shadow::{Extent, Page, State};
use super::trace::{Event, Form, Kind, Trace};
use super::{Detector, Hazard, HazardKey, Problem, unset};
use crate::counters::SimdFlag;
use crate::exec::members;
use crate::limits::{BARRIERS, WARP_SIZE};
use crate::memory::{LOCAL_WINDOW, PAGE, SHARED_WINDOW, WINDOW_SIZE};

const MOST_EXTENTS: usize = 128;
const HINTS: usize = 512;
/// Mapped blocks lie at least this far apart.
const HINT_SHIFT: u32 = 16;

#[derive(Clone, Default)]
pub(super) struct WarpState {
    order: WarpOrder,
    /// Otherwise its lanes do one thread's work.
    has_own_lanes: bool,
    /// The site of the program's call that it is in, if that is to a traced routine of the C library.
    caller: Option<u16>,
    /// The site at which it last loaded an unset value to copy it.
    pub(super) copied_unset: Option<u16>,
}

/// What lasts from one of a block's time slices to the next.
pub struct BlockState {
    index: u64,
    warps: Vec<WarpState>,
    barriers: [Knowledge; BARRIERS],
    /// A warp that has exited counts as having arrived at every barrier.
    exited: Knowledge,
    shared: Option<Arc<Extent>>,
}

impl BlockState {
    pub fn new(detector: &Detector, index: u64, warps: usize) -> BlockState {
        let warp = WarpState { has_own_lanes: detector.layout.simd_flags.is_none(), ..WarpState::default() };
        let (barriers, exited, shared) = Default::default();
        BlockState { index, warps: vec![warp; warps], barriers, exited, shared }
    }

    /// `None` is the exit.
    pub fn arrive(&mut self, warp: usize, barrier: Option<usize>) {
        let order = &mut self.warps[warp].order;
        order.tick(warp);
        barrier.map_or(&mut self.exited, |barrier| &mut self.barriers[barrier]).join(&order.known);
    }

    pub fn release(&mut self, barrier: usize, waiting: u32) {
        let mut known = std::mem::take(&mut self.barriers[barrier]);
        known.join(&self.exited);
        members(waiting).for_each(|warp| self.warps[warp].order.known.join(&known));
    }
}

/// The allocations that a slice has used lately.
struct Recent {
    extents: Vec<Arc<Extent>>,
    /// By a hash of an address, the index of the one that last had such an address.
    hints: [u8; HINTS],
}

impl Recent {
    #[inline(always)]
    fn hinted(&self, address: u64) -> Option<&Extent> {
        let extent = self.extents.get(usize::from(self.hints[(address >> HINT_SHIFT) as usize % HINTS]))?;
        extent.contains(address).then_some(extent)
    }

    /// `None` for memory that cannot race, or that GCC's code has for itself.
    #[inline(always)]
    fn find(&mut self, address: u64, reader: &mut Reader) -> Option<&Extent> {
        if self.hinted(address).is_some() { self.hinted(address) } else { self.search(address, reader) }
    }

    #[inline(never)]
    fn search(&mut self, address: u64, reader: &mut Reader) -> Option<&Extent> {
        let (Detector { layout, shadow, .. }, is_shared) = (reader.detector, is_shared(address));
        if is_local(address) || is_shared && layout.internal.iter().any(|range| range.contains(&address)) {
            return None;
        }
        let index = self.extents.iter().rposition(|extent| extent.contains(address)).unwrap_or_else(|| {
            let new = || Arc::new(Extent::new(SHARED_WINDOW..SHARED_WINDOW + layout.shared_size, false));
            let extent =
                if is_shared { reader.block.shared.get_or_insert_with(new).clone() } else { shadow.extent(address) };
            self.extents.truncate(if self.extents.len() == MOST_EXTENTS { 0 } else { MOST_EXTENTS });
            self.extents.push(extent);
            self.extents.len() - 1
        });
        // A hint would lead past the test for GCC's own variables.
        if !is_shared {
            self.hints[(address >> HINT_SHIFT) as usize % HINTS] = index as u8;
        }
        Some(&*self.extents[index]).filter(|extent| extent.contains(address))
    }
}

#[inline(always)]
pub(super) fn is_local(address: u64) -> bool {
    address.wrapping_sub(LOCAL_WINDOW) < WINDOW_SIZE
}

pub(super) fn is_shared(address: u64) -> bool {
    address.wrapping_sub(SHARED_WINDOW) < WINDOW_SIZE
}

/// For one of a block's time slices.
pub struct Monitor<'a> {
    recent: Recent,
    reader: Reader<'a>,
}

pub(super) struct Reader<'a> {
    pub detector: &'a Detector,
    block: &'a mut BlockState,
    warp: usize,
    /// The warp's time, or `None` once that no longer fits.
    now: Option<Record>,
    /// The block's, while it reads a log.
    lock: Option<MutexGuard<'a, ()>>,
    told: FxHashSet<HazardKey>,
}

impl<'a> Monitor<'a> {
    pub fn new(detector: &'a Detector, block: &'a mut BlockState) -> Monitor<'a> {
        let reader = Reader { detector, block, warp: 0, now: None, lock: None, told: FxHashSet::default() };
        Monitor { recent: Recent { extents: Vec::new(), hints: [0; HINTS] }, reader }
    }

    pub fn block(&mut self) -> &mut BlockState {
        self.reader.block
    }

    /// The log is empty, and this warp's from now on.
    pub fn begin_turn(&mut self, warp: usize) {
        self.reader.warp = warp;
    }

    /// Carries out an atomic operation, which says whether it has changed anything.
    pub fn update(&mut self, address: u64, operation: impl FnOnce() -> bool) {
        let (place, releases) = (self.reader.place(address), &self.reader.detector.releases);
        releases.update(place, &mut self.reader.state().order, operation);
    }

    pub fn read(&mut self, mut log: &[u64]) {
        if log.is_empty() {
            return;
        }
        let reader = &mut self.reader;
        reader.lock = Some(reader.detector.shadow.lock_block(reader.block.index));
        reader.read_clock();
        loop {
            log = self.read_plain(log);
            let Some(&head) = log.first() else { break };
            let (trace, lanes) = (Trace(head as u32), (head >> 32) as u32);
            let entry;
            (entry, log) = log.split_at(trace.form().words());
            let count = lanes.count_ones() as usize;
            match trace.form() {
                Form::Uniform => self.entry(trace, lanes, |_| entry[1], &entry[2..]),
                Form::Affine => {
                    let (first, stride, values) = (entry[1], entry[2], &entry[3..][..count]);
                    if !self.read_row(trace, lanes, first, stride, values) {
                        self.entry(trace, lanes, |at| first.wrapping_add(stride.wrapping_mul(at as u64)), values);
                    }
                }
                Form::Scattered => self.entry(trace, lanes, |at| entry[1 + at], &entry[1 + WARP_SIZE..][..count]),
            }
        }
        self.reader.lock = None;
    }

    /// The quick way for an OpenMP thread's accesses. Returns the log from the first entry that needs the other.
    #[inline(never)]
    fn read_plain<'b>(&mut self, mut log: &'b [u64]) -> &'b [u64] {
        let Monitor { recent, reader } = self;
        let Some(now) = reader.now.filter(|_| !reader.state().has_own_lanes) else { return log };
        let (before, block, actor) = (log.len(), reader.block.index, reader.detector.times.actor());
        while let [head, address, value, ref rest @ ..] = *log {
            let (trace, size_log2) = (Trace(head as u32), Trace(head as u32).size_log2());
            let mut new = Record(now.0 | head & u64::from(Trace::SITE_AND_KIND));
            if trace.has(Trace::FORM | Trace::IN_LIBRARY) || !(new.is_read() || new.is_write()) || unset::is_in(value) {
                break;
            }
            let Some(extent) = recent.hinted(address) else { break };
            let (offset, owned) = (address - extent.start, State::new(block, size_log2));
            let page = extent.page(offset, owned);
            let (state, word) = (page.state(), (offset % PAGE) as usize >> size_log2);
            if state.size_log2() == size_log2 && !state.has_atomics() {
                new.0 |= if new.is_write() { hash(value, size_log2) } else { 0 };
                if !add_quickly(&page.first_records(size_log2)[word], new, state == owned, actor) {
                    reader.add(extent, page, size_log2, offset, new);
                }
            } else {
                reader.access(extent, offset, size_log2, new, value);
            }
            log = rest;
        }
        reader.state().order.has_used_time |= log.len() != before;
        log
    }

    /// The quick way for lanes whose words lie on one page. False if it does not apply.
    #[inline(never)]
    fn read_row(&mut self, trace: Trace, lanes: u32, first: u64, stride: u64, values: &[u64]) -> bool {
        let Monitor { recent, reader } = self;
        let Some(now) = reader.now.filter(|_| reader.state().has_own_lanes) else { return false };
        let (common, size_log2) = (Record(now.0 | u64::from(trace.0 & Trace::SITE_AND_KIND)), trace.size_log2());
        if trace.has(Trace::IN_LIBRARY) || !(common.is_read() || common.is_write()) || unset::is_among(values) {
            return false;
        }
        if is_local(first) {
            return true;
        }
        let Some(extent) = recent.hinted(first) else { return false };
        let (offset, owned) = (first - extent.start, State::new(reader.block.index, size_log2));
        let last = offset.wrapping_add(stride.wrapping_mul(values.len() as u64 - 1));
        let page = extent.page(offset, owned);
        let state = page.state();
        if last / PAGE != offset / PAGE || last >= extent.size || state.size_log2() != size_log2 || state.has_atomics() {
            return false;
        }
        let (cells, actor, mut offset) = (page.first_records(size_log2), reader.detector.times.actor(), offset);
        let mut is_owned = state == owned;
        for (lane, &value) in members(lanes).zip(values) {
            let hash = if common.is_write() { hash(value, size_log2) } else { 0 };
            let new = Record(common.0 | (lane as u64) << Record::LANE_SHIFT | hash);
            if !add_quickly(&cells[(offset % PAGE) as usize >> size_log2], new, is_owned, actor) {
                reader.add(extent, page, size_log2, offset, new);
                is_owned = page.state() == owned;
            }
            offset = offset.wrapping_add(stride);
        }
        reader.state().order.has_used_time = true;
        true
    }

    /// `address` is asked for each of the values, of which there is one for each lane, or one for all.
    #[inline(always)]
    fn entry(&mut self, mut trace: Trace, lanes: u32, address: impl Fn(usize) -> u64, values: &[u64]) {
        let Monitor { recent, reader } = self;
        let Some(kind) = trace.kind() else {
            return (0..values.len()).for_each(|at| reader.event(trace, address(at)));
        };
        if trace.has(Trace::IN_LIBRARY) {
            let Some(caller) = reader.state().caller else { return };
            trace = Trace(trace.0 & !(Record::SITE as u32) | u32::from(caller));
        }
        if unset::is_among(values) {
            for (at, (lane, &value)) in members(lanes).zip(values).enumerate() {
                let is_heap = recent.find(address(at), reader).is_some_and(|extent| extent.is_heap);
                unset::check(reader, trace, lane, (address(at), is_heap), value);
            }
        }
        let simd_flags = reader.detector.layout.simd_flags.as_ref();
        if kind == Kind::Write && simd_flags.is_some_and(|flags| flags.contains(&address(0))) {
            return reader.meet(values[0] as u32 == SimdFlag::IN_LOOP);
        }
        let Some(now) = reader.now else { return };
        let (mut common, has_own_lanes) = (now.0 | u64::from(trace.0 & Trace::SITE_AND_KIND), reader.state().has_own_lanes);
        let is_by_several = has_own_lanes && values.len() == 1 && !lanes.is_power_of_two();
        // Two lanes that store show what any number would.
        let count = if is_by_several && kind == Kind::Write { 2 } else { values.len() };
        common |= if is_by_several && kind != Kind::Write { Record::SEVERAL } else { 0 };
        for (at, lane) in members(lanes).enumerate().take(count) {
            let at = at.min(values.len() - 1);
            let Some(extent) = recent.find(address(at), reader) else { continue };
            let new = Record(common | if has_own_lanes { (lane as u64) << Record::LANE_SHIFT } else { 0 });
            reader.access(extent, address(at) - extent.start, trace.size_log2(), new, values[at]);
            reader.state().order.has_used_time = true;
        }
    }
}

#[inline(always)]
fn hash(value: u64, size_log2: u32) -> u64 {
    Record::hash(value & u64::MAX >> (64 - (8 << size_log2)))
}

/// Does what [`History::after`] would, where the first record tells that.
#[inline(always)]
fn add_quickly(first: &AtomicU64, new: Record, is_owned: bool, actor: u64) -> bool {
    const LANES: u64 = Record::LANE | Record::SEVERAL;
    let old = Record(first.load(Relaxed));
    let replacement = if old.0 == 0 {
        new
    } else if new.is_read() && old.is_read() && old.0 & Record::CROWDED != 0 {
        return true;
    } else if old.agrees(new, Record::TIME) {
        let (is_one_lane, is_alone) = (old.agrees(new, LANES), old.0 & Record::MORE == 0);
        match (old.is_write(), new.is_write()) {
            (false, false) if is_one_lane || old.0 & Record::SEVERAL != 0 => return true,
            (false, false) => Record(old.0 | Record::SEVERAL),
            (true, false) => return is_one_lane && is_alone,
            (true, true) if is_one_lane && old.agrees(new, Record::HASH) => return true,
            (_, true) if is_one_lane && is_alone && new.0 & Record::SEVERAL == 0 => new,
            (_, true) => return false,
        }
    } else if old.agrees(new, actor) && old.0 & Record::MORE == 0 && (new.is_write() || old.is_read()) {
        new
    } else {
        return false;
    };
    if is_owned {
        first.store(replacement.0, Relaxed);
    }
    is_owned
}

impl Reader<'_> {
    #[inline(always)]
    pub(super) fn state(&mut self) -> &mut WarpState {
        &mut self.block.warps[self.warp]
    }

    fn place(&self, address: u64) -> Place {
        (address & !3, if is_shared(address) { self.block.index } else { 0 })
    }

    fn read_clock(&mut self) {
        let (times, warp) = (self.detector.times, self.warp);
        let clock = self.state().order.known.near[warp];
        self.now = (clock < times.clock_limit).then(|| times.record(self.block.index, warp, clock));
        if self.now.is_none() {
            self.tell(Problem::ClockOverflow, [0; 2], [Record::default(); 2]);
        }
    }

    /// What the lanes have done so far happens before what any of them does next.
    fn meet(&mut self, has_own_lanes: bool) {
        let warp = self.warp;
        self.state().order.tick(warp);
        self.state().has_own_lanes = has_own_lanes;
        self.read_clock();
    }

    fn event(&mut self, trace: Trace, address: u64) {
        let (block, warp, place, detector) = (self.block.index, self.warp, self.place(address), self.detector);
        let has_own_lanes = self.state().has_own_lanes;
        match trace.event() {
            Some(Event::LanesMeet) => self.meet(has_own_lanes),
            Some(Event::LanesCombine) if detector.layout.simd_flags.is_some() => self.meet(false),
            Some(Event::Fence) => {
                self.state().order.fence(block, warp);
                self.read_clock();
            }
            Some(Event::Observe) => detector.releases.observe(place, &mut self.state().order),
            Some(Event::Release) => detector.releases.release(place, &self.state().order),
            Some(Event::Call) => self.state().caller = Some(trace.site()),
            Some(Event::Return) => self.state().caller = None,
            Some(Event::LanesCombine) | None => {}
        }
    }

    /// An access of any size, to a page in any state.
    #[inline(always)]
    fn access(&mut self, extent: &Extent, offset: u64, size_log2: u32, new: Record, value: u64) {
        let page = extent.page(offset, State::new(self.block.index, size_log2));
        let is_atomic = !new.is_read() && !new.is_write();
        if page.state().size_log2() > size_log2 || is_atomic && !page.state().has_atomics() {
            self.prepare(page, size_log2, is_atomic);
        }
        let word_log2 = page.state().size_log2();
        // An access that is not aligned ends the kernel.
        for at in (0..1 << size_log2).step_by(1 << word_log2).filter(|_| offset.is_multiple_of(1 << size_log2)) {
            let new = Record(new.0 | if new.is_write() { hash(value >> (8 * at), word_log2) } else { 0 });
            let first = &page.first_records(word_log2)[((offset + at) % PAGE) as usize >> word_log2];
            let (state, owned) = (page.state(), State::new(self.block.index, word_log2));
            if state.has_atomics() || !add_quickly(first, new, state == owned, self.detector.times.actor()) {
                self.add(extent, page, word_log2, offset + at, new);
            }
        }
    }

    #[cold]
    fn prepare(&mut self, page: &Page, size_log2: u32, is_atomic: bool) {
        let _lock = self.right_to_change(page);
        if page.state().size_log2() > size_log2 {
            page.split_words(size_log2, self.detector.times);
        }
        if is_atomic {
            page.note_atomics();
        }
    }

    #[inline(always)]
    fn right_to_change<'b>(&mut self, page: &'b Page) -> Option<MutexGuard<'b, ()>> {
        match page.state().owner() {
            Some(owner) if owner == self.block.index => return None,
            Some(owner) => {
                self.lock = None;
                self.detector.shadow.share(page, owner);
                self.lock = Some(self.detector.shadow.lock_block(self.block.index));
            }
            None => {}
        }
        Some(page.lock.lock().unwrap())
    }

    /// Adds an access to the word of this size at `offset`.
    #[inline(never)]
    fn add(&mut self, extent: &Extent, page: &Page, size_log2: u32, offset: u64, new: Record) {
        let word = (offset % PAGE) as usize >> size_log2;
        // Data that many blocks use mostly has a history that stays as it is.
        if page.state().owner().is_none() && self.compare(extent, offset, &page.history(size_log2, word), new).is_none() {
            return;
        }
        let _lock = self.right_to_change(page);
        // Another block may have split the words meanwhile.
        let finer = size_log2 - page.state().size_log2();
        for word in word << finer..(word + 1) << finer {
            if let Some(next) = self.compare(extent, offset, &page.history(size_log2 - finer, word), new) {
                page.set_history(size_log2 - finer, word, &next, self.detector.times);
            }
        }
    }

    /// Tells of the access's races. Returns the history with it, unless that stands for it already.
    #[inline(always)]
    fn compare(&mut self, extent: &Extent, offset: u64, history: &History, new: Record) -> Option<History> {
        let (times, mut rivals) = (self.detector.times, History::default());
        let (block, known) = (self.block.index, &self.block.warps[self.warp].order.known);
        let precedes = |old: Record| {
            let clocks = if times.block(old) == block { Some(&known.near) } else { known.far.block(times.block(old)) };
            clocks.is_some_and(|clocks| times.clock(old) < clocks[times.warp(old)])
        };
        let next = history.after(new, times, precedes, |old| rivals.push(old));
        if !rivals.records().is_empty() {
            self.tell_of_races(extent, offset, rivals.records(), new);
        }
        next
    }

    #[cold]
    fn tell_of_races(&mut self, extent: &Extent, offset: u64, rivals: &[Record], new: Record) {
        let address = extent.start + offset;
        for &old in rivals {
            // An atomic read is a plain load in PTX.
            if new.is_read() && !old.is_write() {
                self.event(Trace::of(Event::Observe), address);
            }
            let problem = if new.stores_the_same_as(old) { Problem::SameValue } else { Problem::Race };
            self.tell(problem, [address, if extent.is_heap { 0 } else { extent.start }], [old, new]);
        }
    }

    pub(super) fn tell_of_unset(&mut self, site: u16, lane: usize, address: u64) {
        let who = self.detector.times.record(self.block.index, self.warp, 0);
        let read = Record(who.0 | Record::READ | (lane as u64) << Record::LANE_SHIFT | u64::from(site));
        self.tell(Problem::Unset, [address, 0], [read; 2]);
    }

    /// Hazards in different allocations are told apart.
    fn tell(&mut self, problem: Problem, [address, allocation]: [u64; 2], records: [Record; 2]) {
        let accesses = records.map(|record| self.detector.times.accessor(record));
        let [first, second] = accesses;
        let scope = [first.block != second.block, (first.block, first.warp) != (second.block, second.warp)];
        let key = (problem, accesses.map(|access| (access.site, access.kind)), scope, allocation);
        if self.told.insert(key) {
            self.detector.add(key, Hazard { problem, address, accesses });
        }
    }
}
