//! Decides which of the device's pages are watched, and checks the accesses to them.

use events::{Frame, Origin, Touch, Verdict};
use map::DeviceAddr;
use sys::{Access, PAGE};

use crate::area::{Area, Page, Side};
use crate::budget::Stopwatch;
use crate::checker::Checker;

/// With more on the device than this, a region is too large to slow down by running it on one thread.
const MOST_BYTES_FOR_ONE_THREAD: usize = 4 << 20;

impl Checker {
    fn live_areas(&self, origin: Origin) -> Vec<usize> {
        let is_live = |area: &Area| area.last_bytes.is_none() && area.on.number() == origin.device.number();
        (0..self.areas.len()).filter(|&index| is_live(&self.areas[index])).collect()
    }

    pub fn apply_on_device(&self, index: usize) {
        let area = &self.areas[index];
        for (start, len, is_watched) in area.runs(Side::Device, 0..area.pages[Side::Device as usize].len()) {
            self.watch_on_device(area, start, len, is_watched);
        }
    }

    /// The first and last page may hold other areas, and stay watched if one of those needs it.
    fn watch_on_device(&self, area: &Area, start: usize, len: usize, is_watched: bool) {
        let Some(inspector) = area.on.inspector() else { return };
        inspector.watch(DeviceAddr(start as u64), len, is_watched);
        for end in [start, start + len - PAGE].into_iter().filter(|_| !is_watched) {
            let watches = |other: &Area| {
                let page = other.page_at(Side::Device, end).filter(|_| other.on.number() == area.on.number());
                page.is_some_and(|page| other.pages[Side::Device as usize][page].is_watched)
            };
            if self.areas.iter().any(watches) {
                inspector.watch(DeviceAddr(end as u64), PAGE, true);
            }
        }
    }

    /// Finds the device's pages that hold what the host has since changed, or what nobody has written.
    pub fn before_device_runs(&mut self, origin: Origin) {
        let (mut bytes, mut has_stale) = (0, false);
        for index in self.live_areas(origin) {
            self.adapt_to_budget(index);
            let area = &mut self.areas[index];
            bytes += area.len;
            if area.is_suspended {
                continue;
            }
            let count = area.pages[Side::Device as usize].len();
            let mut is_due = vec![area.is_small(); count];
            (is_due[0], is_due[count - 1]) = (true, true);
            for page in 0..area.pages[Side::Host as usize].len() {
                let state = area.page(Side::Host, page);
                // The host can write to an open page unseen.
                if std::mem::take(&mut state.is_dirty) || !state.is_watched {
                    is_due[area.pages_of(Side::Device, &area.offsets_of(Side::Host, page))].fill(true);
                }
            }
            if area.host.is_none() && area.launches == 0 {
                is_due.fill(true);
            }
            area.opened = [0; 2];
            let due: Vec<usize> =
                (0..count).filter(|&page| is_due[page] && (!area.is_sampled || area.is_in_sample(page))).collect();
            let has_changed =
                due.into_iter().fold(false, |changed, page| area.compare(Side::Device, page, &self.budget) | changed);
            has_stale |= area.pages[Side::Device as usize].iter().any(|page| page.is_watched);
            if has_changed {
                self.apply_on_device(index);
            }
        }
        let is_cheap =
            bytes <= MOST_BYTES_FOR_ONE_THREAD && self.budget.allows_stepping() && self.log.is_early_launch();
        let inspector = origin.device.inspector();
        inspector.inspect(|it| it.prefer_one_thread(has_stale && (is_cheap || self.budget.is_unlimited)));
    }

    /// Finds the host's pages that hold what the device has changed. A large area's are compared on first use.
    pub fn after_device_has_run(&mut self, origin: Origin) {
        for index in self.live_areas(origin) {
            let area = &mut self.areas[index];
            (area.launches, area.last_launch) = (area.launches + 1, Some(origin.site));
            if area.is_suspended {
                continue;
            }
            let mut has_changed = false;
            for page in 0..area.pages[Side::Host as usize].len() {
                if area.is_small() || area.offsets_of(Side::Host, page).len() < PAGE {
                    has_changed |= area.compare(Side::Host, page, &self.budget);
                } else {
                    let state = area.page(Side::Host, page);
                    has_changed |= !state.is_watched;
                    *state = Page { is_watched: true, needs_compare: true, steps: 0, ..*state };
                }
            }
            if has_changed {
                let range = area.host_range();
                self.protect_host(range);
            }
        }
    }

    /// When the budget is spent, a large area is only sampled. When it is overdrawn, any area is suspended. When it has
    /// recovered, a suspended area starts again with a fresh baseline.
    fn adapt_to_budget(&mut self, index: usize) {
        let area = &mut self.areas[index];
        if area.is_suspended && self.budget.allows_stepping() {
            area.is_suspended = false;
            [Side::Host, Side::Device].into_iter().for_each(|side| area.note(side, 0..area.len));
        } else if !area.is_suspended && self.budget.is_overdrawn() {
            area.is_suspended = true;
            area.pages.iter_mut().for_each(|pages| pages.fill(Page { was_unwatched: true, ..Page::default() }));
            self.log.summary.unwatched_mappings += 1;
            let range = area.host_range();
            self.protect_host(range);
            self.apply_on_device(index);
        } else if !area.is_sampled && !area.is_small() && self.budget.is_spent() {
            area.is_sampled = true;
            for page in 0..area.pages[Side::Device as usize].len() {
                if !area.is_in_sample(page) {
                    *area.page(Side::Device, page) = Page::default();
                    self.log.summary.sampled_pages += 1;
                }
            }
            self.apply_on_device(index);
        }
    }

    pub fn on_device_fault(&mut self, origin: Origin, touch: &mut Touch) -> Verdict {
        let (start, live) = (Stopwatch::start(), self.live_areas(origin));
        let page_of = |&index: &usize| Some((index, self.areas[index].page_at(Side::Device, touch.page.0 as usize)?));
        let here: Vec<(usize, usize)> = live.iter().filter_map(page_of).collect();
        if here.is_empty() {
            return Verdict::Fault;
        }
        let has_found = self.check_device_accesses(origin, touch, &here);
        let verdict = self.sample_device_page(touch, &here, has_found);
        self.budget.charge_step(start);
        verdict
    }

    /// Reports the accesses that are mistakes, and returns whether any was. `here` has the areas on the faulting page.
    fn check_device_accesses(&mut self, origin: Origin, touch: &mut Touch, here: &[(usize, usize)]) -> bool {
        let (address, is_guarded) = (touch.page.0 as usize, self.areas[here[0].0].is_guarded);
        // A stack from a device image ends at the region's function, so the directive's address is added.
        let mut stack = || {
            let mut frames = (touch.stack)();
            frames.extend(frames.iter().all(|it| matches!(it, Frame::Line(..))).then_some(Frame::Code(origin.site)));
            frames
        };
        let mut has_found = false;
        for access in touch.accesses.iter().filter(|access| access.len > 0) {
            if let Some(addr) = self.beside_data(origin, access, address).filter(|_| is_guarded) {
                self.report_out_of_bounds(origin, addr, access, stack());
                has_found = true;
            }
            for &(index, _) in here {
                let area = &self.areas[index];
                let read = area.read_by(Side::Device, access).filter(|_| !area.is_suspended);
                let check = if touch.is_piece { Area::check_piece } else { Area::check_read };
                if let Some((problem, offset)) = read.and_then(|offsets| check(area, Side::Device, offsets)) {
                    self.report_read(index, Side::Device, problem, offset, stack());
                    has_found = true;
                }
            }
            for index in if access.writes { self.live_areas(origin) } else { Vec::new() } {
                let area = &mut self.areas[index];
                if let Some(offsets) = area.offsets(Side::Device, access.addr as usize, access.len as usize) {
                    area.note_written(Side::Device, offsets);
                }
            }
        }
        has_found
    }

    /// Decides whether the faulting page stays watched. `here` has each area on it, with the page's index in that area.
    fn sample_device_page(&mut self, touch: &Touch, here: &[(usize, usize)], has_found: bool) -> Verdict {
        let (mut is_watched, mut opened) = (false, 1);
        for &(index, page) in here {
            let area = &mut self.areas[index];
            if !area.page(Side::Device, page).is_watched {
                continue;
            }
            if !touch.is_alone {
                // Other threads may write unseen, so only unwritten bytes and overruns are still found here.
                area.note_written(Side::Device, area.offsets_of(Side::Device, page));
            }
            let is_long = touch.accesses.iter().any(|access| access.len as usize >= PAGE);
            if has_found || is_long || !area.may_step(Side::Device, page, &self.budget) {
                self.log.summary.sampled_pages += u64::from(!has_found && !is_long);
                area.unwatch(Side::Device, page);
                let skipped = area.skip_after(Side::Device, page, &self.budget);
                self.log.summary.sampled_pages += skipped as u64;
                opened += skipped;
            }
            is_watched |= area.page(Side::Device, page).is_watched;
        }
        if !is_watched {
            self.watch_on_device(&self.areas[here[0].0], touch.page.0 as usize, opened * PAGE, false);
        }
        if is_watched { Verdict::Step } else { Verdict::Open }
    }

    /// An address of `access` that is outside every block. An inexact one, such as a vector load, may overhang.
    fn beside_data(&self, origin: Origin, access: &Access, page: usize) -> Option<DeviceAddr> {
        let ends = [access.addr, access.addr + access.len - 1].map(DeviceAddr);
        let is_outside = |&end: &DeviceAddr| {
            self.blocks.nearest(origin.device.number(), end).is_some_and(|block| block.distance(end) > 0)
        };
        let is_meant = access.is_exact || access.reads && access.len <= 16 && ends.iter().all(is_outside);
        ends.into_iter().find(is_outside).filter(|_| is_meant && (access.addr as usize).wrapping_sub(page) < PAGE)
    }
}
