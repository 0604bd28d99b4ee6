//! Watches the device's accesses.

use map::DeviceAddr;
use offload::backend::{Touch, Verdict};
use offload::error::Frame;
use offload::events::Origin;
use sys::{Access, PAGE};

use crate::area::{Area, Page, Side};
use crate::budget::Stopwatch;
use crate::checker::Checker;

/// With more on the device than this, a region is too large to slow down by running it on one thread.
const MOST_BYTES_FOR_ONE_THREAD: usize = 4 << 20;

impl Checker {
    fn live_areas(&self, origin: Origin) -> Vec<usize> {
        let is_live = |area: &Area| area.remains.is_none() && std::ptr::eq(area.target, origin.target);
        (0..self.areas.len()).filter(|&index| is_live(&self.areas[index])).collect()
    }

    pub fn apply_on_device(&self, index: usize) {
        let area = &self.areas[index];
        for (start, len, is_watched) in area.runs(Side::Device, 0..area.pages[Side::Device as usize].len()) {
            self.watch_on_device(area, start, len, is_watched);
        }
    }

    /// A page at either end may hold other areas too.
    fn watch_on_device(&self, area: &Area, start: usize, len: usize, is_watched: bool) {
        let Some(inspector) = area.target.device().inspector() else { return };
        inspector.watch(DeviceAddr(start as u64), len, is_watched);
        for end in [start, start + len - PAGE].into_iter().filter(|_| !is_watched) {
            let watches = |other: &Area| {
                let offsets =
                    other.offsets(Side::Device, end, PAGE).filter(|_| std::ptr::eq(other.target, area.target));
                offsets.is_some_and(|offsets| {
                    other.pages[Side::Device as usize][other.pages_of(Side::Device, &offsets).start].is_watched
                })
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
            self.lapse_or_revive(index);
            let (area, memory) = (&mut self.areas[index], self.host.memory);
            bytes += area.len;
            if area.is_lapsed {
                continue;
            }
            let count = area.pages[Side::Device as usize].len();
            let mut is_due = vec![area.is_small(); count];
            (is_due[0], is_due[count - 1]) = (true, true);
            for page in 0..area.pages[Side::Host as usize].len() {
                let state = area.page(Side::Host, page);
                // The host can write to an open page unseen.
                if std::mem::take(&mut state.is_touched) || !state.is_watched {
                    is_due[area.pages_of(Side::Device, &area.offsets_of(Side::Host, page))].fill(true);
                }
            }
            if area.host.is_none() && area.launches == 0 {
                is_due.fill(true);
            }
            area.opened = [0; 2];
            let due: Vec<usize> =
                (0..count).filter(|&page| is_due[page] && (!area.is_thinned || area.is_in_sample(page))).collect();
            let has_changed = due
                .into_iter()
                .fold(false, |changed, page| area.judge(Side::Device, page, memory, &self.budget) | changed);
            has_stale |= area.pages[Side::Device as usize].iter().any(|page| page.is_watched);
            if has_changed {
                self.apply_on_device(index);
            }
        }
        let is_cheap =
            bytes <= MOST_BYTES_FOR_ONE_THREAD && self.budget.allows_stepping() && self.log.is_early_launch();
        let inspector = origin.target.device().inspector();
        inspector.inspect(|it| it.prefer_one_thread(has_stale && (is_cheap || self.budget.is_unlimited)));
    }

    /// Finds the host's pages that hold what the device has changed. Those of a large area are compared when first used.
    pub fn after_device_has_run(&mut self, origin: Origin) {
        for index in self.live_areas(origin) {
            let area = &mut self.areas[index];
            (area.launches, area.last_launch) = (area.launches + 1, Some(origin.site));
            if area.is_lapsed {
                continue;
            }
            let mut has_changed = false;
            for page in 0..area.pages[Side::Host as usize].len() {
                if area.is_small() || area.offsets_of(Side::Host, page).len() < PAGE {
                    has_changed |= area.judge(Side::Host, page, self.host.memory, &self.budget);
                } else {
                    let state = area.page(Side::Host, page);
                    has_changed |= !state.is_watched;
                    *state = Page { is_watched: true, is_unjudged: true, steps: 0, ..*state };
                }
            }
            if has_changed {
                let range = area.host_range();
                self.protect_host(range);
            }
        }
    }

    /// A large area is thinned when the budget is spent. Any lapses when that is not enough, and starts afresh, knowing
    /// of no difference, when the budget has recovered.
    fn lapse_or_revive(&mut self, index: usize) {
        let area = &mut self.areas[index];
        if area.is_lapsed && self.budget.allows_stepping() {
            area.is_lapsed = false;
            [Side::Host, Side::Device].into_iter().for_each(|side| area.note(side, 0..area.len, self.host.memory));
        } else if !area.is_lapsed && self.budget.is_overdrawn() {
            area.is_lapsed = true;
            area.pages.iter_mut().for_each(|pages| pages.fill(Page { is_given_up: true, ..Page::default() }));
            self.log.summary.unwatched_mappings += 1;
            let range = area.host_range();
            self.protect_host(range);
            self.apply_on_device(index);
        } else if !area.is_thinned && !area.is_small() && self.budget.is_spent() {
            area.is_thinned = true;
            for page in 0..area.pages[Side::Device as usize].len() {
                if !area.is_in_sample(page) {
                    *area.page(Side::Device, page) = Page::default();
                    self.log.summary.sampled_pages += 1;
                }
            }
            self.apply_on_device(index);
        }
    }

    pub fn touch_on_device(&mut self, origin: Origin, touch: Touch) -> Verdict {
        let start = Stopwatch::start();
        let verdict = self.judge_touch(origin, touch);
        self.budget.charge_step(start);
        verdict
    }

    fn judge_touch(&mut self, origin: Origin, touch: Touch) -> Verdict {
        let (address, memory) = (touch.page.0 as usize, self.host.memory);
        let page_in =
            |area: &Area| Some(area.pages_of(Side::Device, &area.offsets(Side::Device, address, PAGE)?).start);
        let live = self.live_areas(origin);
        let here: Vec<(usize, usize)> =
            live.iter().filter_map(|&index| Some((index, page_in(&self.areas[index])?))).collect();
        let Some(&(first, _)) = here.first() else { return Verdict::Fault };

        // The lines of a device image end at the region's own function.
        let mut stack = || {
            let mut frames = (touch.stack)();
            frames.extend(frames.iter().all(|it| matches!(it, Frame::Line(..))).then_some(Frame::Code(origin.site)));
            frames
        };
        let mut has_found = false;
        for access in touch.accesses.iter().filter(|access| access.len > 0) {
            if let Some(addr) = self.beside_data(origin, access, address).filter(|_| self.areas[first].is_guarded) {
                self.report_out_of_bounds(origin, addr, Some(access), stack());
                has_found = true;
            }
            for &(index, _) in &here {
                let area = &self.areas[index];
                let read = area.read_by(Side::Device, access).filter(|_| !area.is_lapsed);
                let check = if touch.is_piece { Area::check_piece } else { Area::check_read };
                if let Some((problem, offset)) = read.and_then(|offsets| check(area, Side::Device, offsets, memory)) {
                    self.report_read(index, Side::Device, problem, offset, stack());
                    has_found = true;
                }
            }
            for &index in live.iter().filter(|_| access.writes) {
                let area = &mut self.areas[index];
                if let Some(offsets) = area.offsets(Side::Device, access.addr as usize, access.len as usize) {
                    area.note_written(Side::Device, offsets, memory);
                }
            }
        }

        let (mut is_watched, mut opened) = (false, 1);
        for &(index, page) in &here {
            let area = &mut self.areas[index];
            if !area.page(Side::Device, page).is_watched {
                continue;
            }
            if !touch.is_alone {
                // Writes are being missed, so nothing here can be called stale. The other two reasons still hold.
                area.note_written(Side::Device, area.offsets_of(Side::Device, page), memory);
            }
            let is_long = touch.accesses.iter().any(|access| access.len as usize >= PAGE);
            if has_found || is_long || !area.may_step(Side::Device, page, &self.budget) {
                self.log.summary.sampled_pages += u64::from(!has_found && !is_long);
                area.give_up(Side::Device, page, memory);
                let skipped = area.skip_after(Side::Device, page, memory, &self.budget);
                self.log.summary.sampled_pages += skipped as u64;
                opened += skipped;
            }
            is_watched |= area.page(Side::Device, page).is_watched;
        }
        if !is_watched {
            self.watch_on_device(&self.areas[first], address, opened * PAGE, false);
        }
        if is_watched { Verdict::Step } else { Verdict::Open }
    }

    /// Where an access to this page goes outside every block. One that may mean only a part of its bytes can overhang.
    fn beside_data(&self, origin: Origin, access: &Access, page: usize) -> Option<DeviceAddr> {
        let ends = [access.addr, access.addr + access.len - 1].map(DeviceAddr);
        let is_outside = |&end: &DeviceAddr| {
            self.blocks.nearest(origin.target.number(), end).is_some_and(|block| block.distance(end) > 0)
        };
        let is_meant = access.is_exact || access.reads && access.len <= 16 && ends.iter().all(is_outside);
        ends.into_iter().find(is_outside).filter(|_| is_meant && (access.addr as usize).wrapping_sub(page) < PAGE)
    }
}
