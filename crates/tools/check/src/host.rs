//! Checks the host's accesses to watched pages.

use events::Frame;
use map::{HostAddr, HostRange};
use sys::{Access, PAGE, raw};

use crate::area::Side;
use crate::checker::{Checker, Pending};

const STEPS_NEAR_PENDING: u32 = 20_000;

/// What to do with the instruction that faulted.
pub enum Resume {
    /// Run it alone with the page open, then protect the page again.
    Step,
    /// Run it again, because the page is open now.
    Retry,
    /// The checker did not cause the fault, so the program gets the signal.
    Deliver,
}

impl Checker {
    pub fn on_host_fault(&mut self, address: usize, accesses: &[Access], stack_pointer: usize) -> Resume {
        let page = HostAddr(address & !(PAGE - 1)).span(PAGE);
        if self.watched_in(page).next().is_none() {
            // Another thread may have opened the page since the fault. If the same fault comes again, and no protection
            // has changed in between, that is not the cause.
            let fault = (address, self.host.generation.get());
            let is_repeat = self.host.retried.insert(raw::thread_pointer(), fault) == Some(fault);
            return if is_repeat { Resume::Deliver } else { Resume::Retry };
        }
        // A function that maps its data makes calls, so it keeps none in the red zone.
        self.forget_returned_frames(HostAddr(stack_pointer).minus(4 * PAGE).span(4 * PAGE));
        let has_found = accesses.iter().fold(false, |found, access| self.check_host_access(access) | found);

        let is_long = accesses.iter().any(|access| access.len as usize >= PAGE);
        let skipped = self.sample_host_page(page, has_found, is_long);
        self.sample_pending(page);
        // Another thread may have exempted the page while this one waited, and a step would protect it again.
        let is_watched =
            self.watched_in(page).next().is_some() && !self.always_open().any(|range| range.overlaps(page));
        if !is_watched || skipped > 0 {
            self.protect_host(page.start.span((1 + skipped) * PAGE));
        }
        if is_watched { Resume::Step } else { Resume::Retry }
    }

    /// Decides whether each area goes on watching `page`. Returns how many of the following pages are skipped.
    fn sample_host_page(&mut self, page: HostRange, has_found: bool, is_long: bool) -> usize {
        // While a page is open for one thread's step, another thread can write to it unseen.
        let (last_page, last_thread) =
            std::mem::replace(&mut self.host.last_step, (page.start.0, raw::thread_pointer()));
        let is_alone = !(self.is_in_parallel)()
            && (last_page != page.start.0 || last_thread == raw::thread_pointer() || self.is_inside_runtime());
        let (mut is_watched, mut most_skipped) = (false, 0);
        for area in &mut self.areas {
            let Some(index) = area.page_at(Side::Host, page.start.0) else { continue };
            area.page(Side::Host, index).is_dirty = true;
            if area.page(Side::Host, index).needs_compare || is_long {
                area.compare(Side::Host, index, &self.budget);
            }
            if area.page(Side::Host, index).is_watched
                && (has_found || !is_alone || !area.may_step(Side::Host, index, &self.budget))
            {
                self.log.summary.sampled_pages += u64::from(!has_found);
                area.unwatch(Side::Host, index);
            }
            is_watched |= area.page(Side::Host, index).is_watched;
            if !is_watched && !has_found {
                let skipped = area.skip_after(Side::Host, index, &self.budget);
                self.log.summary.sampled_pages += skipped as u64;
                most_skipped = most_skipped.max(skipped);
            }
        }
        most_skipped
    }

    /// Stops watching the pending memory in `page` once that has cost too many steps.
    fn sample_pending(&mut self, page: HostRange) {
        if self.host.pending.iter().any(|pending| pending.host.overlaps(page)) {
            self.host.pending_steps += 1;
            let has_had_enough = self.host.pending_steps > STEPS_NEAR_PENDING && !self.budget.is_unlimited;
            if has_had_enough || !self.budget.allows_stepping() {
                self.host.pending_steps = 0;
                self.log.summary.sampled_pages += 1;
                self.remove_pending(|pending| pending.host.overlaps(page));
            }
        }
    }

    /// `dead` lies below the stack pointer. Later calls reuse it, so it no longer holds the data that was mapped there.
    fn forget_returned_frames(&mut self, dead: HostRange) {
        self.drop_areas(|area| area.last_bytes.is_some() && area.host_range().overlaps(dead));
        for area in &mut self.areas {
            if let Some(offsets) = area.offsets(Side::Host, dead.start.0, dead.len) {
                area.note_written(Side::Host, offsets);
            }
        }
    }

    /// Reports an access by the program, or by one of its system calls, if it is a mistake. Returns whether it was.
    pub fn check_host_access(&mut self, access: &Access) -> bool {
        let range = HostAddr(access.addr as usize).span(access.len as usize);
        let is_programs = !self.is_inside_runtime();
        let stack = || sys::source::stack().into_iter().map(Frame::Code).collect();
        let is_early = |pending: &Pending| {
            pending.host.contains(range.start) && (access.writes || access.reads && pending.is_download)
        };
        if let Some(pending) =
            self.host.pending.iter().find(|it| is_programs && access.len > 0 && is_early(it)).cloned()
        {
            self.remove_pending(|other| other.host.overlaps(pending.host));
            self.report_missing_wait(pending, access, stack());
            return true;
        }
        let mut has_found = false;
        for index in 0..self.areas.len() {
            let area = &self.areas[index];
            let Some(offsets) = area.offsets(Side::Host, range.start.0, range.len).filter(|_| !area.is_suspended)
            else {
                continue;
            };
            // Only a page that has been protected all along is known not to have been overwritten.
            let is_watched =
                area.pages[Side::Host as usize][area.pages_of(Side::Host, &offsets)].iter().any(|page| page.is_watched);
            let read = area.read_by(Side::Host, access).filter(|_| is_programs && is_watched);
            if let Some((problem, offset)) = read.and_then(|offsets| area.check_read(Side::Host, offsets)) {
                self.report_read(index, Side::Host, problem, offset, stack());
                has_found = true;
            }
            if access.writes {
                let area = &mut self.areas[index];
                area.pages_of(Side::Host, &offsets).for_each(|page| area.page(Side::Host, page).is_dirty = true);
                area.note_written(Side::Host, offsets);
            }
        }
        has_found
    }
}
