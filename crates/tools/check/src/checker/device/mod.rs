//! Sees a device's accesses to suspect bytes.
//!
//! Before a kernel runs, each page that may have changed is examined. One with flags gets a mask, where the device can
//! look at every access: ptx, and a twin whose code has hooks. On any other twin it is single-stepped, within the budget.

mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use events::{DeviceView, Frame, Inspect, Offsets, Origin, Sight, Touch, Verdict};
use map::{DeviceAddr, HostAddr};
use rangemap::RangeSet;
use sys::{Access, PAGE};

pub use self::trace::Trace;
use crate::checker::host::Code;
use crate::checker::{Checker, Suspect};
use crate::model::Side::Device;
use crate::model::flag::{AWAITS_READ, AWAITS_WRITE, OUTSIDE, SUSPECT, TRACED, UNWRITTEN, WRITTEN};
use crate::model::history::SHORTEST_UNWRITTEN;
use crate::ranges::{common, insert, pages, span_of, whole_pages};
use crate::shadow::{Masks, Outcome, Shadow};

/// With more on the device than this, a region is too large to slow down by running it on one thread.
const MOST_BYTES_FOR_ONE_THREAD: usize = 4 << 20;
/// A program shows most of its mistakes in its first iterations.
const EARLY_LAUNCHES: u64 = 64;
/// Where it takes steps, the rest of a block's first and last page is watched for this many kernels.
const RED_ZONE_LAUNCHES: u64 = 3;
/// An area with no more suspect pages than this has them all watched, and closely.
const FEW_PAGES: usize = 16;
/// A sample has at most this many pages, and one in as many.
const SAMPLE_PAGES: usize = 64;
/// A sample always has this many pages from either end, where most mistakes lie.
const END_PAGES: usize = 2;

/// The shadows of the devices that report every access to a watched page.
static SHADOWS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];

pub struct DeviceWatch {
    pub view: &'static dyn DeviceView,
    inspector: Option<&'static dyn Inspect>,
    masks: Option<Masks>,
    /// The pages to examine before the next kernel.
    due: RangeSet<usize>,
    /// The pages that trap or have a mask, with the steps that each has had since it was examined.
    watched: BTreeMap<usize, u32>,
    /// Those among them that are among an area's few.
    few: BTreeSet<usize>,
    running: usize,
    pub trace: Option<Trace>,
}

/// Whether the masks settle an access, so that the checker need not be locked.
pub fn is_plain(origin: Origin, touch: &Touch) -> bool {
    let start = SHADOWS.get(origin.device.number()).map_or(0, |start| start.load(Acquire));
    start != 0
        && touch.accesses.iter().all(|access| {
            // SAFETY: it is the start of a device's masks, which stay.
            let (shadow, Range { start, end }) = (unsafe { Shadow::at(start) }, span_of(access));
            let is_fine = |writes| {
                shadow.access(start, end.min(touch.page.0 as usize + PAGE) - start, writes, access.is_atomic)
                    == Outcome::Fine
            };
            (!access.reads || is_fine(false)) & (!access.writes || is_fine(true))
        })
}

unsafe extern "C" fn filter(page: u64, bytes: *const u8, offset: usize, writes: bool) -> Offsets {
    let starts = SHADOWS.iter().map(|start| start.load(Acquire)).filter(|&start| start != 0);
    // SAFETY: each is the start of a device's masks, which stay, and the device has a whole page at `bytes`.
    let mut found = starts
        .filter_map(|start| unsafe { Shadow::at(start).quiet_around(page as usize, &*bytes.cast(), offset, writes) });
    found.next().map_or(Offsets(0, 0), |quiet| Offsets(quiet.start, quiet.end))
}

impl DeviceWatch {
    pub fn new(view: &'static dyn DeviceView, has_hooks: bool) -> Self {
        let inspector = view.inspector();
        let masks = inspector.and_then(|inspector| match inspector.sight() {
            Sight::EveryAccess => {
                let masks = crate::checker::new_masks()?;
                SHADOWS.get(view.number())?.store(masks.start(), Release);
                inspector.set_filter(filter);
                Some(masks)
            }
            // SAFETY: the device has set this memory aside for it.
            Sight::Pages => has_hooks.then(|| inspector.start_hooks()).flatten().map(|it| unsafe { Masks::new(it) }),
        });
        let (due, watched, few, running, trace) = Default::default();
        Self { view, inspector, masks, due, watched, few, running, trace }
    }

    pub fn has_masks(&self) -> bool {
        self.masks.is_some()
    }

    pub fn has_hooks(&self) -> bool {
        self.masks.is_some() && self.inspector.is_some_and(|inspector| inspector.sight() == Sight::Pages)
    }

    fn trap(&self, page: usize, is_on: bool) {
        self.inspector.filter(|_| !self.has_hooks()).inspect(|it| it.watch(DeviceAddr(page as u64), PAGE, is_on));
    }

    /// False if there is no room for the mask.
    fn watch(&mut self, page: usize, mask: &[u8; PAGE]) -> bool {
        let has_room = self.masks.as_mut().is_none_or(|masks| masks.set(page, mask));
        // A device with masks stops watching a page by itself, once that has no flags.
        if has_room && (self.watched.insert(page, 0).is_none() || self.masks.is_some()) {
            self.trap(page, true);
        }
        has_room
    }

    /// These bytes have been written, so the pages that hold them may need watching no more.
    pub fn recheck(&mut self, range: &Range<usize>) {
        self.due.extend(self.watched.range(whole_pages(range)).map(|(&page, _)| page..page + PAGE));
    }

    pub fn unwatch(&mut self, range: &Range<usize>) {
        for (page, _) in self.watched.extract_if(whole_pages(range), |_, _| true).collect::<Vec<_>>() {
            self.masks.iter_mut().for_each(|masks| masks.clear(page, false));
            self.few.remove(&page);
            self.trap(page, false);
        }
    }
}

impl Checker {
    pub fn device(&mut self, number: usize) -> &mut DeviceWatch {
        self.devices.get_mut(&number).expect("a device is noted at its first event")
    }

    pub fn mark_due(&mut self, device: usize, range: &Range<usize>) {
        insert(&mut self.device(device).due, whole_pages(range));
    }

    fn examine_device(&self, device: usize, page: usize) -> Option<Suspect> {
        let (mut suspect, watch) = (self.examine(Some(device), page), &self.devices[&device]);
        // The members of a struct that are mapped one by one share their pages.
        let ids = self.areas.find(Some(device), &(page..page + PAGE));
        let area = &self.areas[*ids.first()?];
        let own = RangeSet::from_iter(
            ids.iter().map(|&id| common(&self.areas[id].place.range(Device), &(page..page + PAGE))),
        );
        let used: usize = own.iter().map(Range::len).sum();
        let is_new = self.launches < area.mapped_after + RED_ZONE_LAUNCHES;
        // A sweep or two show whether a kernel goes past the data, and what it reads and writes.
        let most_steps = Suspect::STEPS_IN_A_SWEEP + 16 + 2 * used as u32;
        let red_zone = (area.account.0, !area.account.1 - 1);
        if area.is_guarded
            && used < PAGE
            && (watch.has_masks() || area.is_exact || is_new && self.budget.is_young(red_zone))
        {
            let new = || Suspect { account: red_zone, is_close: true, most_steps, ..Suspect::for_area(area) };
            let mask = &mut suspect.get_or_insert_with(new).mask;
            own.gaps(&(page..page + PAGE)).for_each(|gap| mask[gap.start - page..gap.end - page].fill(OUTSIDE));
        }
        if let Some(trace) = watch.trace.as_ref().filter(|trace| trace.pages.contains(&page)) {
            let traced = || Suspect {
                most_steps,
                is_close: area.is_small(),
                is_exact: area.is_exact,
                ..Suspect::for_work(trace.site)
            };
            let suspect = suspect.get_or_insert_with(traced);
            suspect.mask.iter_mut().for_each(|flags| *flags |= TRACED);
            let unordered = self.order.unordered(trace.timeline, Some(device), page..page + PAGE);
            unordered.for_each(|earlier| suspect.await_work(page, &earlier));
        }
        suspect
    }

    /// Whether a part of the page belongs to no block.
    fn has_red_zone(&self, device: usize, page: usize) -> bool {
        let areas = self.areas.find(Some(device), &(page..page + PAGE)).into_iter().map(|id| &self.areas[id]);
        areas.filter(|area| area.is_guarded).any(|area| area.place.offsets(Device, &(page..page + PAGE)).len() < PAGE)
    }

    /// Stops watching a page that has no stale or unwritten bytes.
    fn open_device(&mut self, device: usize, page: usize) {
        self.log.summary.sampled_pages += u64::from(self.has_red_zone(device, page));
        self.device(device).unwatch(&(page..page + PAGE));
    }

    /// Stops watching a page that may have flags, and so forgets what was stale there.
    fn give_up_device(&mut self, device: usize, page: usize, suspect: &Suspect) {
        self.log.summary.sampled_pages += u64::from(suspect.area.is_some() || self.has_red_zone(device, page));
        self.forget(Some(device), &(page..page + PAGE));
        let watch = self.device(device);
        watch.unwatch(&(page..page + PAGE));
        watch.trace.iter_mut().for_each(|trace| trace.lose(page));
    }

    /// Watches the suspect pages of one area, or as many of them as the budget allows.
    fn watch_pages(&mut self, device: usize, mut suspects: Vec<(usize, Suspect)>) {
        let (count, has_masks) = (suspects.len(), self.devices[&device].has_masks());
        for (index, (page, suspect)) in suspects.iter_mut().enumerate() {
            suspect.is_close |= count <= FEW_PAGES && suspect.area.is_some();
            let affordable = self.budget.allowance(suspect.account) as usize / Suspect::STEPS_IN_A_SWEEP as usize;
            let affordable = affordable.min(SAMPLE_PAGES + count / SAMPLE_PAGES);
            let is_end = index < END_PAGES || index + END_PAGES >= count;
            let is_in_sample = affordable > 0 && (is_end || index.is_multiple_of(count.div_ceil(affordable)));
            // Small data that stays mapped always has its first access checked.
            let is_lasting =
                suspect.is_close && suspect.area.is_some_and(|id| self.areas[id].mapped_after < self.launches);
            if (has_masks || suspect.is_exact || is_in_sample || is_lasting)
                && self.device(device).watch(*page, &suspect.mask)
            {
                self.device(device).few.extend(suspect.is_close.then_some(*page));
            } else {
                self.give_up_device(device, *page, suspect);
            }
        }
        if let Some((_, suspect)) = suspects.first().filter(|_| !has_masks) {
            self.budget.charge(suspect.account, 1);
        }
    }

    pub fn before_device_runs(&mut self, origin: Origin) {
        let device = origin.device.number();
        self.find_host_changes();
        let watch = self.device(device);
        watch.running += 1;
        if watch.running > 1 {
            // Nothing would tell whose an access is.
            watch.trace.iter_mut().for_each(Trace::abandon);
        }
        let is_blind = watch.has_hooks() && self.code.get(&origin.site.0) != Some(&Code::Hooked);
        let mut group: (_, Vec<(usize, Suspect)>) = (None, Vec::new());
        for page in std::mem::take(&mut self.device(device).due).iter().flat_map(pages) {
            let Some(suspect) = self.examine_device(device, page) else {
                self.open_device(device, page);
                continue;
            };
            if self.devices[&device].has_masks() || group.0.replace(suspect.account) != Some(suspect.account) {
                self.watch_pages(device, std::mem::take(&mut group.1));
            }
            group.1.push((page, suspect));
        }
        self.watch_pages(device, group.1);
        if is_blind {
            self.log.blind("some regions have no hooks, so their reads went unwatched: build all of the program with `ferry flags --check`");
            for page in self.devices[&device].watched.keys().copied().collect::<Vec<_>>() {
                self.forget(Some(device), &(page..page + PAGE));
            }
        }
        let watch = &self.devices[&device];
        let is_cheap = || {
            let mapped = self.areas.iter().map(|area| area.place.range(Device).len());
            self.launches <= EARLY_LAUNCHES && mapped.sum::<usize>() <= MOST_BYTES_FOR_ONE_THREAD
        };
        let needs_steps = !watch.has_masks() && !watch.watched.is_empty();
        let is_exact = || self.areas.iter().any(|area| area.is_exact);
        watch
            .inspector
            .inspect(|it| it.prefer_one_thread(needs_steps && (is_cheap() || self.watch.is_any() && is_exact())));
    }

    pub fn after_device_has_run(&mut self, origin: Origin) {
        let device = origin.device.number();
        let watch = self.device(device);
        watch.running = watch.running.saturating_sub(1);
        for page in watch.masks.as_mut().map(Masks::take_log).unwrap_or_default() {
            self.collect_accesses(device, page);
            self.spoil_poison_beside_writes(device, page);
            self.mark_due(device, &(page..page + PAGE));
        }
        self.note_device_written();
    }

    /// A byte may have been set to the value that the poison had there. Then an unwritten one beside it is changed.
    fn spoil_poison_beside_writes(&self, device: usize, page: usize) -> Option<()> {
        let watch = &self.devices[&device];
        let flags = watch.masks.as_ref()?.changed(page)?;
        let groups = flags.as_chunks::<SHORTEST_UNWRITTEN>().0.iter().zip((0..).step_by(SHORTEST_UNWRITTEN));
        let partly_written = groups.filter(|(group, _)| group.iter().fold(0, |any, it| any | it) & WRITTEN != 0);
        let spare =
            partly_written.filter_map(|(group, at)| Some(at + group.iter().position(|it| it & UNWRITTEN != 0)?));
        let spare = Some(spare.collect::<Vec<_>>()).filter(|spare| !spare.is_empty())?;
        let now = self.examine(Some(device), page)?.mask;
        for at in spare.into_iter().filter(|&at| now[at] & UNWRITTEN != 0) {
            watch.inspector?.poke(DeviceAddr((page + at) as u64), &[0xc0]);
        }
        Some(())
    }

    /// Takes note of what the masks have seen on a page.
    fn collect_accesses(&mut self, device: usize, page: usize) {
        let watch = self.device(device);
        let Some(flags) = watch.masks.as_ref().and_then(|masks| masks.changed(page)) else { return };
        watch.trace.iter_mut().for_each(|trace| trace.note_flags(page, &flags));
        self.written(Some(device), &(page..page + PAGE), |address| flags[address - page] & WRITTEN != 0);
    }

    pub fn on_device_touch(&mut self, origin: Origin, touch: &mut Touch) -> Verdict {
        let (device, page) = (origin.device.number(), touch.page.0 as usize);
        if self.areas.find(Some(device), &(page..page + PAGE)).is_empty() {
            return Verdict::Fault;
        }
        self.collect_accesses(device, page);
        let has_found = self.check_device_accesses(origin, touch);
        self.mark_due(device, &(page..page + PAGE));
        if has_found || !touch.is_alone {
            // Other threads may write unseen, so only unwritten bytes and overruns are still found here.
            let had_stale = self.examine(Some(device), page).is_some_and(|suspect| suspect.has_stale());
            self.log.summary.sampled_pages += u64::from(had_stale && !has_found);
            self.forget(Some(device), &(page..page + PAGE));
        }
        if let Some(masks) = &self.devices[&device].masks {
            // A library without hooks may have written some of the bytes.
            let now = self.examine(Some(device), page).filter(|_| !has_found);
            let is_awaiting = self.devices[&device].trace.as_ref().is_some_and(|trace| trace.conflict.is_none());
            let told = if has_found { OUTSIDE } else { 0 } | if is_awaiting { 0 } else { AWAITS_READ | AWAITS_WRITE };
            let muted = |offset: usize| SUSPECT & !now.as_ref().map_or(0, |now| now.mask[offset]) | told;
            masks.mute(page, muted);
            return Verdict::Step;
        }
        let watch = self.device(device);
        watch.trace.iter_mut().for_each(|trace| trace.note_accesses(page, touch));
        let Some(steps) = watch.watched.get_mut(&page).map(|steps| std::mem::replace(steps, *steps + 1) + 1) else {
            watch.trap(page, false);
            return Verdict::Open;
        };
        let (is_few, is_long) = (watch.few.contains(&page), touch.accesses.iter().any(|it| it.len as usize >= PAGE));
        match self.examine_device(device, page).filter(|_| !has_found && !is_long) {
            Some(suspect) => {
                let suspect = Suspect { is_close: is_few, ..suspect };
                if suspect.may_step(steps, &mut self.budget) {
                    return Verdict::Step;
                }
                self.give_up_device(device, page, &suspect);
            }
            None => {
                self.forget(Some(device), &(page..page + PAGE));
                self.open_device(device, page);
            }
        }
        Verdict::Open
    }

    /// Reports the accesses that are mistakes, and returns whether any was.
    fn check_device_accesses(&mut self, origin: Origin, touch: &mut Touch) -> bool {
        let (device, page) = (origin.device.number(), touch.page.0 as usize);
        let is_guarded =
            self.areas.find(Some(device), &(page..page + PAGE)).iter().all(|&id| self.areas[id].is_guarded);
        // A stack from a device image ends at the region's function, so the directive's address is added.
        let mut stack = || {
            let mut frames = (touch.stack)();
            frames.extend(frames.iter().all(|it| matches!(it, Frame::Line(..))).then_some(Frame::Code(origin.site)));
            frames
        };
        let mut has_found = false;
        for access in touch.accesses.iter().filter(|access| access.len > 0) {
            if self.is_first_conflict(device, access) {
                self.device(device).trace.iter_mut().for_each(|trace| trace.conflict = Some(stack()));
            }
            if let Some(addr) = self.beside_data(device, access, page).filter(|_| is_guarded) {
                self.report_out_of_bounds(origin, addr, access, stack());
                has_found = true;
            }
            for id in self.areas.find(Some(device), &span_of(access)) {
                if let Some(found) = self.areas[id].check_read(Device, access, touch.is_piece, &self.protection) {
                    self.report_read(id, Device, found, stack());
                    has_found = true;
                }
            }
            match (access.writes, access.is_exact) {
                (true, true) => self.written(Some(device), &span_of(access), |_| true),
                (true, false) => self.forget(Some(device), &span_of(access)),
                (false, _) => {}
            }
        }
        has_found
    }

    /// An address of `access` that is outside every block. An inexact one, such as a vector load, may overhang.
    fn beside_data(&self, device: usize, access: &Access, page: usize) -> Option<DeviceAddr> {
        let ends = [access.addr, access.addr + access.len - 1].map(DeviceAddr);
        let is_outside =
            |&end: &DeviceAddr| self.blocks.nearest(device, end).is_some_and(|block| block.distance(end) > 0);
        let is_meant = access.is_exact || access.reads && access.len <= 16 && ends.iter().all(is_outside);
        ends.into_iter()
            .find(is_outside)
            .filter(|_| is_meant && HostAddr(page).span(PAGE).contains(HostAddr(access.addr as usize)))
    }
}
