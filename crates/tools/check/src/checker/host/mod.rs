//! Sees the host's accesses to suspect bytes.
//!
//! After a kernel has run, the pages of all mapped data are armed, and each is examined at its first use. One without
//! flags is opened. One with flags gets a mask if the code has hooks, and is otherwise single-stepped, within the budget.

pub mod allocations;
pub mod library_calls;
mod system_calls;
pub mod traps;

use std::collections::BTreeMap;
use std::ops::Range;

use events::Frame;
use map::HostAddr;
use rangemap::RangeSet;
use sys::{Access, PAGE, raw};

use crate::area::AreaId;
use crate::checker::{Checker, Suspect};
use crate::model::Side::{Device, Host};
use crate::model::flag::WRITTEN;
use crate::model::order::Use;
use crate::protection::ALL_MEMORY;
use crate::ranges::{common, insert, pages, parts, span, span_of, whole_pages};

/// A page that the host has used is examined right after this many kernels, which costs less than a trap.
const HOT_LAUNCHES: u8 = 16;
const MOST_PAGES_AHEAD: usize = 64;
/// The library's own frames may lie on an armed page of the stack. They are stepped this often.
const STEPS_OF_OWN_CODE: u32 = 64;

#[derive(Default)]
pub struct HostWatch {
    /// The pages of mapped data that have been used, or open, since the last kernel.
    touched: RangeSet<usize>,
    hot: BTreeMap<usize, u8>,
    /// Bytes that have been transferred since the program last ran.
    synced: RangeSet<usize>,
    /// Those of them that no kernel has run since.
    current: RangeSet<usize>,
    /// Since the last kernel, by page.
    steps: BTreeMap<usize, u32>,
    has_device_written: bool,
    /// Where a sweep over an array would trap next, and how many pages were opened for it last time.
    sweeps: [(usize, usize); 8],
    /// For each thread, the address and generation of its last fault on a page that was not protected.
    retried: BTreeMap<usize, (usize, u64)>,
    /// The last page that was stepped, and by which thread.
    last_step: (usize, usize),
}

/// Whose instruction has trapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Hooked,
    /// This library's or the loader's. They read uninitialised stack, where mapped data may have been.
    Own,
    Other,
}

pub enum Resume {
    /// Run it alone with the page open, then protect the page again.
    Step,
    /// Run it again, because the page is open now.
    Retry,
    /// The checker did not cause the fault, so the program gets the signal.
    Deliver,
}

impl Checker {
    fn examine_host(&self, page: usize) -> Option<Suspect> {
        let mut suspect = self.examine(None, page);
        for earlier in self.order.unordered(None, None, page..page + PAGE) {
            suspect.get_or_insert_with(|| Suspect::for_work(earlier.what.site)).await_work(page, &earlier);
        }
        suspect
    }

    /// Arms each page of `range` if it has flags now.
    pub fn refresh_host(&mut self, range: &Range<usize>) {
        for page in pages(range) {
            match self.examine_host(page) {
                Some(_) if !self.protection.blind_in(&(page..page + PAGE)).is_empty() => {
                    self.give_up_host(page..page + PAGE)
                }
                Some(_) => self.protection.arm(&(page..page + PAGE)),
                None => self.open_host(page..page + PAGE),
            }
        }
    }

    fn open_host(&mut self, range: Range<usize>) {
        self.protection.disarm(&range);
        insert(&mut self.host.touched, range);
    }

    /// Opens pages that may have flags, and so forgets what was stale there.
    pub fn give_up_host(&mut self, range: Range<usize>) {
        self.forget(None, &range);
        self.order.forget(None, range.clone());
        self.log.summary.sampled_pages += (range.len() / PAGE) as u64;
        self.open_host(range);
    }

    /// For pages that are about to be open for longer than an exemption lasts.
    pub fn give_up_suspect_host(&mut self, range: &Range<usize>) {
        self.unhook(range);
        for page in self.protection.armed_in(&whole_pages(range)).iter().flat_map(pages) {
            match self.examine_host(page) {
                Some(_) => self.give_up_host(page..page + PAGE),
                None => self.open_host(page..page + PAGE),
            }
        }
    }

    /// An area has come to lie here. Its first and last page mostly hold other data too.
    pub fn begin_watching_host(&mut self, range: &Range<usize>) {
        self.host.hot.extend(
            pages(range)
                .take(1)
                .chain(pages(&(range.end.saturating_sub(1)..range.end)))
                .map(|page| (page, HOT_LAUNCHES)),
        );
        insert(&mut self.host.touched, whole_pages(range));
    }

    /// An area or queued work no longer needs these pages, though others may.
    pub fn stop_watching_host(&mut self, range: &Range<usize>) {
        let range = whole_pages(range);
        let mut needed = RangeSet::new();
        let areas = self.areas.find(None, &range).into_iter().map(|id| self.areas[id].place.range(Host));
        let queued = self.order.unordered(None, None, range.clone()).map(|earlier| earlier.range);
        areas.chain(queued).for_each(|other| needed.insert(whole_pages(&other)));
        for gap in needed.gaps(&range) {
            self.protection.disarm(&gap);
            self.host.touched.remove(gap);
        }
    }

    /// A transfer has left these bytes of `id` equal on both sides.
    pub fn note_transferred(&mut self, id: AreaId, range: &Range<usize>, may_be_suspect: bool) {
        let inner = range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE;
        let is_alone = self.areas.find(None, &inner)[..] == [id]
            && self.order.unordered(None, None, inner.clone()).next().is_none();
        if is_alone && !may_be_suspect {
            [range.start..inner.start, inner.end..range.end].iter().for_each(|end| self.refresh_host(end));
            self.open_host(inner);
            [&mut self.host.synced, &mut self.host.current].into_iter().for_each(|set| insert(set, range.clone()));
        } else {
            self.refresh_host(range);
        }
    }

    /// The parts of `range` that a kernel may have changed since they were transferred.
    pub fn unsynced(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        self.host.current.gaps(range).collect()
    }

    pub fn note_host_written(&mut self, range: &Range<usize>) {
        if !self.areas.find(None, range).is_empty() {
            insert(&mut self.host.touched, whole_pages(range));
        }
    }

    pub fn note_device_written(&mut self) {
        (self.host.has_device_written, self.host.current) = (true, RangeSet::new());
    }

    /// Finds what the host has changed on the pages that it has used.
    pub fn find_host_changes(&mut self) {
        let ranges = self.host.touched.iter().flat_map(|range| self.host.synced.gaps(range));
        for range in ranges.collect::<Vec<_>>() {
            for id in self.areas.find(None, &range) {
                let area = &self.areas[id];
                let (place, view) = (area.place, area.place.view(&self.protection));
                let pieces = area.history.pieces(place.offsets(Host, &range)).filter(|_| place.is_mapped);
                let changed = pieces.filter(|piece| area.history.has_news(Device, piece.clone(), &view));
                for piece in changed.collect::<Vec<_>>() {
                    self.mark_due(place.on.number(), &place.addresses(Device, &piece));
                }
            }
        }
    }

    /// To be called before the program's code runs again.
    pub fn settle_host(&mut self) {
        if std::mem::take(&mut self.host.has_device_written) {
            // Other threads may have been writing while the kernel ran.
            if self.is_threaded {
                self.find_host_changes();
            }
            self.host.steps.clear();
            self.host.hot.retain(|_, left| std::mem::replace(left, left.saturating_sub(1)) > 0);
            let mut touched = std::mem::take(&mut self.host.touched);
            let blind = touched.iter().flat_map(|range| self.protection.blind_in(range));
            let hot = self.host.hot.keys().filter(|page| touched.contains(page)).map(|&page| page..page + PAGE);
            for range in RangeSet::from_iter(blind.chain(hot)) {
                touched.remove(range.clone());
                if !self.areas.find(None, &range).is_empty() {
                    self.refresh_host(&range);
                    self.host.touched.insert(range);
                }
            }
            for range in touched {
                for id in self.areas.find(None, &range).into_iter().filter(|&id| self.areas[id].place.is_mapped) {
                    self.protection.arm(&common(&range, &whole_pages(&self.areas[id].place.range(Host))));
                }
            }
        }
        (self.host.synced, self.host.current) = Default::default();
        self.flush_host();
    }

    pub fn flush_host(&mut self) {
        std::mem::take(&mut self.order.freed).iter().for_each(|range| self.stop_watching_host(range));
        self.protection.flush();
        if std::mem::take(&mut self.protection.has_failed) && self.protection.is_on {
            self.protection.turn_off();
            self.log.blind(
                "the host's reads went unwatched once the system refused to protect a page: raise vm.max_map_count",
            );
            let ranges: Vec<_> = self.areas.iter().map(|area| area.place.range(Host)).collect();
            ranges.into_iter().for_each(|range| self.give_up_host(whole_pages(&range)));
        }
        library_calls::set_has_open_pages(
            self.protection.masks.is_some() && !self.protection.hooked_in(&ALL_MEMORY).is_empty(),
        );
    }

    /// Tells the history of the writes that the hooks have seen on these pages, which trap again.
    pub fn unhook(&mut self, range: &Range<usize>) {
        for page in self.protection.hooked_in(range) {
            if let Some(flags) = self.protection.unhook(page) {
                self.written(None, &(page..page + PAGE), |address| flags[address - page] & WRITTEN != 0);
            }
        }
    }

    /// Opens a page for code that has hooks.
    pub fn hook_host(&mut self, page: usize) {
        self.open_from(page, |checker, page, suspect| checker.protection.hook(page, &suspect.mask));
    }

    /// Opens `page`, and some of those after it if an array is being swept. `keep` may take on one that has flags.
    fn open_from(&mut self, page: usize, keep: impl Fn(&mut Self, usize, &Suspect) -> bool) {
        let sweeps = &mut self.host.sweeps;
        let index = sweeps.iter().position(|&(next, _)| next == page);
        let ahead = index.map_or(1, |index| MOST_PAGES_AHEAD.min(2 * sweeps[index].1));
        let mut end = page;
        while end < page + ahead * PAGE
            && self.protection.is_armed(end)
            && self.protection.hooked_in(&(end..end + 1)).is_empty()
        {
            match self.examine_host(end) {
                None => self.open_host(end..end + PAGE),
                Some(suspect) if keep(self, end, &suspect) => self.host.touched.insert(end..end + PAGE),
                Some(suspect) if end == page || self.budget.allowance(suspect.account) == 0 && !suspect.is_exact => {
                    self.give_up_host(end..end + PAGE)
                }
                Some(_) => break,
            }
            end += PAGE;
        }
        self.host.hot.extend(index.is_none().then_some((page, HOT_LAUNCHES)));
        let index = index.unwrap_or(self.host.sweeps.len() - 1);
        self.host.sweeps[index] = (end, ahead);
        self.host.sweeps[..=index].rotate_right(1);
        self.flush_host();
    }

    pub fn on_host_fault(&mut self, address: usize, accesses: &[Access], code: Code, stack_pointer: usize) -> Resume {
        let page = address / PAGE * PAGE;
        if !self.protection.is_protected(page) {
            // Another thread may have opened the page since the fault. If the same fault comes again, and no protection
            // has changed in between, that is not the cause.
            let fault = (address, self.protection.generation);
            let is_repeat = self.host.retried.insert(raw::thread_pointer(), fault) == Some(fault);
            return if is_repeat { Resume::Deliver } else { Resume::Retry };
        }
        // A function that maps its data makes calls, so it keeps none in the red zone.
        self.forget_returned_frames(&(stack_pointer.saturating_sub(4 * PAGE)..stack_pointer));
        self.host.touched.insert(page..page + PAGE);
        let is_programs = code != Code::Own && !self.protection.is_inside_runtime();
        accesses.iter().filter(|_| is_programs).for_each(|access| self.check_host_access(access));
        let steps = *self.host.steps.entry(page).and_modify(|steps| *steps += 1).or_insert(1);
        // While a page is open for one thread's step, another thread can write to it unseen.
        let (last_page, last_thread) = std::mem::replace(&mut self.host.last_step, (page, raw::thread_pointer()));
        let is_alone = !(self.is_in_parallel)() && (last_page != page || last_thread == raw::thread_pointer());
        let is_long = accesses.iter().any(|access| access.len as usize >= PAGE);
        let suspect = self.examine_host(page);
        let has_hooks = self.protection.masks.is_some();
        if has_hooks && (code == Code::Hooked || code == Code::Own && steps.is_multiple_of(STEPS_OF_OWN_CODE)) {
            self.hook_host(page);
        } else if is_long {
            // The instruction has been checked as a whole, and stepping would take it a byte at a time.
            self.give_up_suspect_host(&(page..page + PAGE));
            self.flush_host();
        } else if !suspect.is_some_and(|suspect| is_alone && suspect.may_step(steps, &mut self.budget)) {
            self.open_from(page, |_, _, _| false);
        } else {
            self.flush_host();
        }
        if self.protection.is_protected(page) { Resume::Step } else { Resume::Retry }
    }

    /// A hook has met a flag.
    pub fn on_hook_report(&mut self, access: &Access) {
        let page = access.addr as usize / PAGE * PAGE;
        self.unhook(&(page..page + PAGE));
        self.check_host_access(access);
        self.hook_host(page);
    }

    /// `dead` lies below the stack pointer. Later calls reuse it, so it no longer holds the data that was mapped there.
    pub fn forget_returned_frames(&mut self, dead: &Range<usize>) {
        for id in self.areas.find(None, dead) {
            if !self.areas[id].place.is_mapped {
                self.remove_area(id);
            }
        }
        self.forget(None, dead);
        let unawaited = self.order.unordered(None, None, dead.clone()).find(|it| it.what.frame.is_some());
        if let Some(earlier) = unawaited {
            self.report_dead_frame(&earlier);
            self.order.forget(None, earlier.range);
        }
    }

    /// Reports an access by the program, or by one of its system calls, if it is a mistake.
    pub fn check_host_access(&mut self, access: &Access) {
        let range = span_of(access);
        // A vector load may take in more than the program means.
        let meant = if access.is_exact { range.clone() } else { range.start..range.end.min(range.start + 1) };
        let kind = if access.writes { Use::Write } else { Use::Read };
        let stack = || sys::source::stack().into_iter().map(Frame::Code).collect();
        let early = self.order.unordered(None, None, meant.clone()).find(|it| it.conflicts_with(kind));
        if let Some(earlier) = early.filter(|_| !meant.is_empty() && (access.reads || access.writes)) {
            match earlier.what.frame.filter(|frame| frame.has_returned(&self.protection)) {
                Some(_) => self.report_dead_frame(&earlier),
                None => self.report_early_access(&earlier, access, stack()),
            }
            return self.order.forget(None, earlier.range);
        }
        // Only a page that has been armed all along is known not to have been overwritten.
        for part in self.protection.armed_in(&range) {
            let piece = Access { addr: part.start as u64, len: part.len() as u64, ..*access };
            for id in self.areas.find(None, &part) {
                let area = &self.areas[id];
                let Some(found) = area.check_read(Host, &piece, part != range, &self.protection) else { continue };
                if area.frame.is_some_and(|frame| frame.has_returned(&self.protection)) {
                    self.remove_area(id);
                } else {
                    self.report_read(id, Host, found, stack());
                    self.areas[id].dismiss(Host, found.0, &whole_pages(&part), &self.protection);
                }
            }
            if access.writes {
                if access.is_exact {
                    self.written(None, &part, |_| true)
                } else {
                    self.forget(None, &part)
                }
                self.host.touched.insert(whole_pages(&part));
            }
        }
    }

    pub fn enter_runtime(&mut self) {
        let (stack, here) = (sys::host_memory::own_stack(), HostAddr(sys::arch::stack_pointer()));
        self.protection.enter_runtime(stack, here);
        let dead = common(&span(stack), &(0..here.0));
        if !parts(&self.host.touched, &dead).is_empty() || !self.protection.armed_in(&dead).is_empty() {
            self.forget_returned_frames(&dead);
        }
    }
}
