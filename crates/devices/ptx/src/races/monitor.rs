//! Reads a warp's log: follows its clock, and compares each access with the earlier ones to the same word.

use std::sync::{Arc, MutexGuard};

use rustc_hash::FxHashSet;
use sys::arch::float::with_widest_vectors;

use super::history::{History, Record};
use super::order::{Knowledge, Place, WarpOrder};
use super::shadow::{Extent, Page, State};
use super::trace::{Event, Form, Kind, Trace};
use super::windows::Windows;
use super::{Detector, Hazard, HazardKey, Problem, unset};
use crate::counters::SimdFlag;
use crate::exec::members;
use crate::limits::{BARRIERS, WARP_SIZE};
use crate::memory::{LOCAL_WINDOW, PAGE, SHARED_WINDOW, WINDOW_SIZE};

const MOST_EXTENTS: usize = 128;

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

#[inline(always)]
pub(super) fn is_local(address: u64) -> bool {
    address.wrapping_sub(LOCAL_WINDOW) < WINDOW_SIZE
}

pub(super) fn is_shared(address: u64) -> bool {
    address.wrapping_sub(SHARED_WINDOW) < WINDOW_SIZE
}

/// How many of the addresses, from the first on, are those of neighbouring words.
#[inline(always)]
fn dense_start(addresses: &[u64], size_log2: u32) -> usize {
    let gap = |(at, &address): (usize, &u64)| address ^ addresses[0].wrapping_add((at as u64) << size_log2);
    match addresses.iter().enumerate().next_back().map(gap) {
        Some(0) if addresses.iter().enumerate().fold(0, |any, it| any | gap(it)) == 0 => addresses.len(),
        _ => addresses.iter().enumerate().take_while(|&it| gap(it) == 0).count(),
    }
}

/// For one of a block's time slices.
pub struct Monitor<'a> {
    pub(super) detector: &'a Detector,
    block: &'a mut BlockState,
    warp: usize,
    /// The warp's time, or `None` once that no longer fits.
    now: Option<Record>,
    /// The block's, while it reads a log.
    lock: Option<MutexGuard<'a, ()>>,
    /// The allocations that it has used lately, which keeps the windows' pages alive.
    extents: Vec<Arc<Extent>>,
    windows: Box<Windows>,
    /// The shadow's, from before the windows were opened.
    changes: u64,
    told: FxHashSet<HazardKey>,
}

impl<'a> Monitor<'a> {
    pub fn new(detector: &'a Detector, block: &'a mut BlockState) -> Monitor<'a> {
        let (now, lock, extents, told) = Default::default();
        Monitor { detector, block, warp: 0, now, lock, extents, windows: Box::new(Windows::new()), changes: 0, told }
    }

    pub fn block(&mut self) -> &mut BlockState {
        self.block
    }

    /// The log is empty, and this warp's from now on.
    pub fn begin_turn(&mut self, warp: usize) {
        self.warp = warp;
    }

    /// Carries out an atomic operation, which says whether it has changed anything.
    pub fn update(&mut self, address: u64, operation: impl FnOnce() -> bool) {
        let (place, releases) = (self.place(address), &self.detector.releases);
        releases.update(place, &mut self.state().order, operation);
    }

    pub fn read(&mut self, log: &[u64]) {
        if !log.is_empty() {
            with_widest_vectors(
                #[inline(always)]
                || self.read_all(log),
            );
        }
    }

    #[inline(always)]
    fn read_all(&mut self, mut log: &[u64]) {
        self.lock();
        self.read_clock();
        loop {
            log = if self.state().has_own_lanes { self.read_plain::<true>(log) } else { self.read_plain::<false>(log) };
            let Some(&head) = log.first() else { break };
            let (trace, lanes) = (Trace(head as u32), (head >> 32) as u32);
            let entry;
            (entry, log) = log.split_at(trace.form().words());
            let count = lanes.count_ones() as usize;
            match trace.form() {
                Form::Uniform => self.entry(trace, lanes, &entry[1..2], &entry[2..]),
                Form::Affine => {
                    let (first, stride, values) = (entry[1], entry[2], &entry[3..][..count]);
                    if !unset::is_among(values)
                        && (is_local(first) || self.read_row(trace, lanes, first, stride, values))
                    {
                        continue;
                    }
                    let addresses: [u64; WARP_SIZE] =
                        std::array::from_fn(|at| first.wrapping_add(stride.wrapping_mul(at as u64)));
                    self.entry(trace, lanes, &addresses[..count], values);
                }
                Form::Scattered => self.entry(trace, lanes, &entry[1..][..count], &entry[1 + WARP_SIZE..][..count]),
            }
        }
        self.lock = None;
    }

    fn lock(&mut self) {
        self.lock = Some(self.detector.shadow.lock_block(self.block.index));
        let changes = self.detector.shadow.changes();
        if std::mem::replace(&mut self.changes, changes) != changes {
            self.windows.close_all();
        }
    }

    /// The quick way for accesses that all lanes make alike. Returns the log from the first entry that needs the other.
    #[inline(never)]
    fn read_plain<'b, const HAS_OWN_LANES: bool>(&mut self, mut log: &'b [u64]) -> &'b [u64] {
        let Some(now) = self.now else { return log };
        let (before, actor, windows) = (log.len(), self.detector.times.actor(), &*self.windows);
        while let [head, address, value, ref rest @ ..] = *log {
            let (trace, size_log2) = (Trace(head as u32), Trace(head as u32).size_log2());
            let mut new = Record(now.0 | head & u64::from(Trace::SITE_AND_KIND));
            if trace.has(Trace::FORM | Trace::IN_LIBRARY) || unset::is_in(value) {
                break;
            }
            if HAS_OWN_LANES {
                let lanes = (head >> 32) as u32;
                new.0 |= u64::from(lanes.trailing_zeros() % 32) << Record::LANE_SHIFT;
                new.0 |= if lanes.is_power_of_two() { 0 } else { Record::SEVERAL };
            }
            let Some(window) = windows.at(address) else { break };
            let is_exact = u32::from(window.size_log2) == size_log2;
            let is_added = match (new.is_read(), new.is_write() && new.0 & Record::SEVERAL == 0) {
                (true, _) if is_exact => window.add(address, new, actor),
                (_, true) if is_exact => window.add(address, Record(new.0 | Record::hash(value, size_log2)), actor),
                // Frames have variables of both sizes.
                (true, _) | (_, true) if (window.size_log2, size_log2) == (2, 3) => [0, 4].into_iter().all(|at| {
                    let hash = if new.is_write() { Record::hash(value >> (8 * at), 2) } else { 0 };
                    window.add(address + at, Record(new.0 | hash), actor)
                }),
                _ => false,
            };
            if !is_added {
                break;
            }
            log = rest;
        }
        self.state().order.has_used_time |= log.len() != before;
        log
    }

    /// The quick way for a whole warp's reads of neighbouring words. False if it takes the other.
    #[inline(always)]
    fn read_row(&mut self, trace: Trace, lanes: u32, first: u64, stride: u64, values: &[u64]) -> bool {
        let is_plain = lanes == u32::MAX && !trace.has(Trace::IN_LIBRARY) && self.state().has_own_lanes;
        let (Some(now), Some(window), Some(Kind::Read), true) =
            (self.now, self.windows.at(first), trace.kind(), is_plain)
        else {
            return false;
        };
        let (new, actor) = (Record(now.0 | u64::from(trace.0 & Trace::SITE_AND_KIND)), self.detector.times.actor());
        let is_dense = stride == 1 << trace.size_log2() && window.words_from(first) >= WARP_SIZE;
        if !is_dense || u32::from(window.size_log2) != trace.size_log2() {
            return false;
        }
        let is_added = window.add_row(first, new, &values[..WARP_SIZE], actor);
        self.state().order.has_used_time = true;
        is_added
    }

    /// There is an address and a value for each lane, or one for all.
    #[inline(always)]
    fn entry(&mut self, mut trace: Trace, lanes: u32, addresses: &[u64], values: &[u64]) {
        let Some(kind) = trace.kind() else {
            return addresses.iter().for_each(|&address| self.event(trace, address));
        };
        if trace.has(Trace::IN_LIBRARY) {
            let Some(caller) = self.state().caller else { return };
            trace = Trace(trace.0 & !(Record::SITE as u32) | u32::from(caller));
        }
        if unset::is_among(values) {
            for (lane, (&address, &value)) in members(lanes).zip(addresses.iter().zip(values)) {
                let is_heap = self.extent(address).is_some_and(|index| self.extents[index].is_heap);
                unset::check(self, trace, lane, (address, is_heap), value);
            }
        }
        let simd_flags = self.detector.layout.simd_flags.as_ref();
        if kind == Kind::Write && simd_flags.is_some_and(|flags| flags.contains(&addresses[0])) {
            return self.meet(values[0] as u32 == SimdFlag::IN_LOOP);
        }
        let Some(now) = self.now.filter(|_| !addresses.iter().all(|&address| is_local(address))) else { return };
        let (common, size_log2) = (now.0 | u64::from(trace.0 & Trace::SITE_AND_KIND), trace.size_log2());
        let of_lane = |lane: usize| Record(common | (lane as u64) << Record::LANE_SHIFT);
        self.state().order.has_used_time = true;
        if !self.state().has_own_lanes {
            return addresses
                .iter()
                .zip(values)
                .for_each(|(&address, &value)| self.access(address, size_log2, Record(common), value));
        }
        if let ([address], [value]) = (addresses, values) {
            // Two lanes show what any number would.
            return members(lanes).take(2).for_each(|lane| self.access(*address, size_log2, of_lane(lane), *value));
        }
        let (mut at, mut rest, actor) = (0, lanes, self.detector.times.actor());
        while rest != 0 {
            let (lane, address) = (rest.trailing_zeros() as usize, addresses[at]);
            let window =
                self.windows.at(address).filter(|it| u32::from(it.size_log2) == size_log2 && kind != Kind::Atomic);
            let (mut count, mut is_added) = (1, false);
            if let Some(window) = window {
                let most = ((rest >> lane).trailing_ones() as usize).min(window.words_from(address)).max(1);
                count = dense_start(&addresses[at..at + most], size_log2);
                is_added = count > 3 && window.add_row(address, of_lane(lane), &values[at..at + count], actor);
            }
            for index in 0..if is_added { 0 } else { count } {
                self.access(addresses[at + index], size_log2, of_lane(lane + index), values[at + index]);
            }
            (at, rest) = (at + count, rest & u32::MAX.unbounded_shl((lane + count) as u32));
        }
    }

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

    /// Its index. `None` for memory that cannot race, or that GCC's code has for itself.
    fn extent(&mut self, address: u64) -> Option<usize> {
        let (Detector { layout, shadow, .. }, is_shared) = (self.detector, is_shared(address));
        if is_local(address) || is_shared && layout.internal.iter().any(|range| range.contains(&address)) {
            return None;
        }
        self.extents.iter().rposition(|extent| extent.contains(address)).or_else(|| {
            let new = || Arc::new(Extent::new(SHARED_WINDOW..SHARED_WINDOW + layout.shared_size, false));
            let extent =
                if is_shared { self.block.shared.get_or_insert_with(new).clone() } else { shadow.extent(address) };
            if self.extents.len() == MOST_EXTENTS {
                self.windows.close_all();
                self.extents.clear();
            }
            extent.contains(address).then(|| self.extents.push(extent)).map(|()| self.extents.len() - 1)
        })
    }

    /// One lane's access, of any size and kind. Its record has no hash yet.
    #[inline(always)]
    fn access(&mut self, address: u64, size_log2: u32, new: Record, value: u64) {
        let window = self.windows.at(address).filter(|it| u32::from(it.size_log2) == size_log2);
        let hashed = Record(new.0 | if new.is_write() { Record::hash(value, size_log2) } else { 0 });
        if !window
            .is_some_and(|it| (new.is_read() || new.is_write()) && it.add(address, hashed, self.detector.times.actor()))
        {
            self.access_slowly(address, size_log2, new, value);
        }
    }

    #[inline(never)]
    fn access_slowly(&mut self, address: u64, size_log2: u32, new: Record, value: u64) {
        // An access that is not aligned ends the kernel.
        let Some(index) = self.extent(address).filter(|_| address.is_multiple_of(1 << size_log2)) else { return };
        // SAFETY: nothing here changes the list that keeps it.
        let extent = unsafe { &*Arc::as_ptr(&self.extents[index]) };
        let offset = address - extent.start;
        let page = extent.page(offset, State::new(self.block.index, size_log2));
        let is_atomic = !new.is_read() && !new.is_write();
        if page.state().size_log2() > size_log2 || is_atomic && !page.state().has_atomics() {
            self.prepare(page, size_log2, is_atomic);
        }
        let word_log2 = page.state().size_log2();
        for at in (0..1 << size_log2).step_by(1 << word_log2) {
            let new = Record(new.0 | if new.is_write() { Record::hash(value >> (8 * at), word_log2) } else { 0 });
            self.add(extent, page, word_log2, offset + at, new);
        }
        // A window on shared memory would lead past the test for GCC's own variables.
        if !is_shared(address) {
            // SAFETY: `extent`, `lock` and `prepare` close the windows.
            unsafe { self.windows.open(extent, address, self.block.index, size_log2) };
        }
    }

    #[cold]
    fn prepare(&mut self, page: &Page, size_log2: u32, is_atomic: bool) {
        let _lock = self.right_to_change(page);
        self.windows.close_all();
        if page.state().size_log2() > size_log2 {
            page.split_words(size_log2, self.detector.times);
        }
        if is_atomic {
            page.note_atomics();
        }
        if page.state().owner().is_none() {
            self.detector.shadow.count_change();
        }
    }

    #[inline(always)]
    fn right_to_change<'b>(&mut self, page: &'b Page) -> Option<MutexGuard<'b, ()>> {
        match page.state().owner() {
            Some(owner) if owner == self.block.index => return None,
            Some(owner) => {
                self.lock = None;
                self.detector.shadow.share(page, owner);
                self.lock();
            }
            None => {}
        }
        Some(page.lock.lock().unwrap())
    }

    /// Adds an access to the word of this size at `offset`.
    #[inline(always)]
    fn add(&mut self, extent: &Extent, page: &Page, size_log2: u32, offset: u64, new: Record) {
        let word = (offset % PAGE) as usize >> size_log2;
        // Data that many blocks use mostly has a history that stays as it is.
        if page.state().owner().is_none() && self.compare(extent, offset, &page.history(size_log2, word), new).is_none()
        {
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
