//! Watches the host's accesses.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::IntoRawFd;

use map::{HostAddr, HostRange, Site};
use offload::error::Frame;
use offload::events::Origin;
use offload::host_memory::own_stack;
use offload::lock;
use sys::{Access, PAGE, raw};

use crate::area::Side;
use crate::checker::Checker;
use crate::frees::CONSTANTS;
use crate::traps;

/// Around a thread pointer lie the thread's variables, which the kernel and the signal handlers use.
const AROUND_THREAD_POINTER: (usize, usize) = (2 * PAGE, PAGE);
const STEPS_NEAR_PENDING: u32 = 20_000;

/// Host memory that asynchronous work may use until the program waits for it.
#[derive(Clone, Debug)]
pub struct Pending {
    pub host: HostRange,
    pub is_download: bool,
    pub site: Site,
    /// `None` for a `nowait` construct.
    pub queue: Option<i32>,
    device: usize,
    /// Its own queue, and those that have been made to wait for it.
    awaited_by: Vec<i32>,
}

impl Pending {
    pub fn new(origin: Origin, host: HostRange, is_download: bool) -> Self {
        let Origin { target, site, queue, .. } = origin;
        Self { host, is_download, site, queue, device: target.number(), awaited_by: queue.into_iter().collect() }
    }
}

pub struct Host {
    /// `/proc/self/mem`.
    pub memory: libc::c_int,
    pub process: u32,
    is_watched: bool,
    pending: Vec<Pending>,
    /// Steps on pages that only a pending copy keeps protected.
    pending_steps: u32,
    /// Memory that the runtime or the kernel is using, which must be open meanwhile.
    pinned: Vec<HostRange>,
    /// The threads that are inside the runtime, each with its stack.
    inside: Vec<(usize, HostRange)>,
    thread_pointers: Vec<usize>,
    /// How often protections have been changed.
    pub protections: Cell<usize>,
    /// The last page that was stepped, and by which thread.
    last_step: (usize, usize),
}

pub fn whole_pages(range: HostRange) -> HostRange {
    HostRange::between(
        HostAddr(range.start.0 & !(PAGE - 1)),
        HostAddr(range.end().0.saturating_add(PAGE - 1) & !(PAGE - 1)),
    )
}

impl Host {
    pub fn new() -> Self {
        let (pending, pinned, inside, thread_pointers, pending_steps, last_step) = Default::default();
        Self {
            memory: open_own_memory(),
            process: std::process::id(),
            is_watched: false,
            pending,
            pending_steps,
            pinned,
            inside,
            thread_pointers,
            last_step,
            protections: Cell::new(0),
        }
    }

    /// Constants cannot go stale, and their pages must keep their own protection.
    pub fn is_constant(&self, range: HostRange) -> bool {
        lock(&CONSTANTS).iter().any(|constants| constants.overlaps(range))
    }

    pub fn note_thread(&mut self) {
        if !self.thread_pointers.contains(&raw::thread_pointer()) {
            self.thread_pointers.push(raw::thread_pointer());
        }
    }

    /// What must be open, whoever wants it protected.
    fn exempt(&self) -> impl Iterator<Item = HostRange> {
        let (below, above) = AROUND_THREAD_POINTER;
        let threads = self.thread_pointers.iter().map(move |&pointer| HostAddr(pointer - below).span(below + above));
        self.pinned.iter().copied().chain(threads).chain(self.inside.iter().map(|&(_, frames)| frames))
    }

    fn is_inside_runtime(&self) -> bool {
        self.inside.iter().any(|&(thread, _)| thread == raw::thread_pointer())
    }
}

/// A high number keeps it out of the way of programs that count on theirs.
fn open_own_memory() -> libc::c_int {
    let Ok(low) = File::open("/proc/thread-self/mem").map(IntoRawFd::into_raw_fd) else { return -1 };
    // SAFETY: both descriptors are ours.
    unsafe {
        let high = libc::fcntl(low, libc::F_DUPFD_CLOEXEC, 200);
        if high >= 0 && libc::close(low) == 0 { high } else { low }
    }
}

impl Checker {
    pub fn start_watching_host(&mut self) {
        self.host.note_thread();
        match traps::install(self.host.memory) {
            Ok(()) => self.host.is_watched = true,
            Err(why) => self.log.summary.limits.push(format!("the host's reads went unwatched, because {why}")),
        }
    }

    pub fn stop_watching_host(&mut self) {
        self.pin(HostAddr::NULL.span(usize::MAX));
        self.host.is_watched = false;
    }

    /// The child of a `fork` has new devices, and none of its parent's other threads.
    pub fn restart_in_child(&mut self) {
        self.remove_pending(|_| true);
        self.drop_areas(|_| true);
        (self.blocks, self.host.pinned, self.host.inside) = Default::default();
        self.log.summary = Default::default();
        (self.host.memory, self.host.process) = (open_own_memory(), std::process::id());
    }

    /// The parts of `pages` that something wants protected, whether or not they may be.
    fn wanted(&self, pages: HostRange) -> impl Iterator<Item = HostRange> {
        let of_areas =
            self.areas.iter().filter_map(move |area| Some((area, area.offsets(Side::Host, pages.start.0, pages.len)?)));
        let runs = of_areas.flat_map(|(area, offsets)| area.runs(Side::Host, area.pages_of(Side::Host, &offsets)));
        let pending = self.host.pending.iter().map(move |pending| whole_pages(pending.host).intersection(pages));
        runs.filter(|run| run.2)
            .map(|(start, len, _)| HostAddr(start).span(len))
            .chain(pending)
            .filter(|range| !range.is_empty())
    }

    /// Brings the protection of the pages of `range` in line with what is wanted and allowed. They must be mapped data.
    pub fn protect_host(&self, range: HostRange) {
        let pages = whole_pages(range);
        if !self.host.is_watched || range.is_empty() {
            return;
        }
        let mut is_protected = vec![false; pages.len / PAGE];
        let mut set = |range: HostRange, value| {
            let range = whole_pages(range).intersection(pages);
            if !range.is_empty() {
                is_protected[range.start.offset_from(pages.start) / PAGE..][..range.len / PAGE].fill(value);
            }
        };
        self.wanted(pages).for_each(|range| set(range, true));
        self.host.exempt().for_each(|range| set(range, false));
        self.host.protections.set(self.host.protections.get() + 1);
        let mut start = pages.start;
        for run in is_protected.chunk_by(|left, right| left == right) {
            // SAFETY: `traps` has installed the handlers.
            unsafe { raw::protect(start.0, run.len() * PAGE, run[0]) };
            start = start.plus(run.len() * PAGE);
        }
    }

    /// The same for any range, of which only what is wanted is touched.
    fn reprotect(&self, range: HostRange) {
        self.wanted(whole_pages(range)).for_each(|part| self.protect_host(part));
    }

    pub fn pin(&mut self, range: HostRange) {
        self.host.pinned.push(range);
        self.reprotect(range);
    }

    /// A transfer has changed what is wanted inside its range, but that was open anyway.
    pub fn unpin(&mut self, range: HostRange) {
        if let Some(index) = self.host.pinned.iter().position(|&pinned| pinned == range) {
            self.host.pinned.swap_remove(index);
        }
        self.reprotect(range);
    }

    pub fn give_up_host_pages(&mut self, range: HostRange) {
        let pages = whole_pages(range);
        let wanted: Vec<HostRange> = self.wanted(pages).collect();
        for area in self.areas.iter_mut().filter(|_| !wanted.is_empty()) {
            for page in area
                .offsets(Side::Host, pages.start.0, pages.len)
                .map_or(0..0, |offsets| area.pages_of(Side::Host, &offsets))
            {
                if area.page(Side::Host, page).is_watched {
                    area.give_up(Side::Host, page, self.host.memory);
                }
            }
        }
        wanted.into_iter().for_each(|range| self.protect_host(range));
    }

    pub fn add_pending(&mut self, pending: Pending) {
        const MOST_PENDING: usize = 256;
        if self.host.pending.len() < MOST_PENDING
            && !self.host.is_constant(pending.host)
            && self.budget.allows_stepping()
        {
            let host = pending.host;
            self.host.pending.push(pending);
            self.protect_host(host);
        }
    }

    pub fn remove_pending(&mut self, mut is_removed: impl FnMut(&Pending) -> bool) {
        let removed: Vec<Pending> = self.host.pending.extract_if(.., |pending| is_removed(pending)).collect();
        removed.into_iter().for_each(|pending| self.protect_host(pending.host));
    }

    /// The queue `waiter`, or else the host, has waited for `queue`, or else for all queues.
    pub fn waited(&mut self, device: usize, queue: Option<i32>, waiter: Option<i32>) {
        let is_awaited = |pending: &Pending| {
            pending.device == device && pending.awaited_by.iter().any(|&it| queue.is_none_or(|queue| queue == it))
        };
        let Some(waiter) = waiter else { return self.remove_pending(is_awaited) };
        for pending in self.host.pending.iter_mut().filter(|it| is_awaited(it) && !it.awaited_by.contains(&waiter)) {
            pending.awaited_by.push(waiter);
        }
    }

    /// The runtime's frames lie below the caller's, perhaps in a watched page, and stepping through them would be slow.
    pub fn enter_runtime(&mut self) {
        const CALLER_FRAME_BYTES: usize = 2 * PAGE;
        let (stack, here) = (own_stack(), HostAddr::of(&raw const self));
        self.host.note_thread();
        let dead = HostRange::between(stack.start, here).intersection(stack);
        self.drop_areas(|area| area.remains.is_some() && area.host_range().overlaps(dead));
        let frames = HostRange::between(stack.start, here.plus(CALLER_FRAME_BYTES)).intersection(stack);
        self.host.inside.push((raw::thread_pointer(), frames));
        self.reprotect(frames);
    }

    pub fn leave_runtime(&mut self) {
        if let Some(index) = self.host.inside.iter().rposition(|&(thread, _)| thread == raw::thread_pointer()) {
            let (_, frames) = self.host.inside.remove(index);
            self.reprotect(frames);
        }
    }

    pub fn is_inside_runtime(&self) -> bool {
        self.host.is_inside_runtime()
    }

    /// What later calls find in `dead`, below the stack pointer, is not the data that was mapped there.
    fn forget_returned_frames(&mut self, dead: HostRange) {
        self.drop_areas(|area| area.remains.is_some() && area.host_range().overlaps(dead));
        for area in &mut self.areas {
            if let Some(offsets) = area.offsets(Side::Host, dead.start.0, dead.len) {
                area.note_written(Side::Host, offsets, self.host.memory);
            }
        }
    }

    /// The host has faulted on `page`. Returns whether it is to stay protected, or `None` if it is not being watched.
    pub fn touch_on_host(&mut self, page: HostRange, accesses: &[Access], stack_pointer: usize) -> Option<bool> {
        self.wanted(page).next()?;
        // A function that maps its data makes calls, so it keeps none in the red zone.
        self.forget_returned_frames(HostAddr(stack_pointer).minus(4 * PAGE).span(4 * PAGE));
        let has_found = accesses.iter().fold(false, |found, access| self.look_at(access) | found);

        // While a page is open for one thread's step, another's writes can slip by.
        let (last_page, last_thread) =
            std::mem::replace(&mut self.host.last_step, (page.start.0, raw::thread_pointer()));
        let is_alone = sched::team::active_level() == 0
            && (last_page != page.start.0 || last_thread == raw::thread_pointer() || self.is_inside_runtime());
        let is_long = accesses.iter().any(|access| access.len as usize >= PAGE);
        let (mut is_watched, mut opened) = (false, page);
        for area in &mut self.areas {
            let Some(index) =
                area.offsets(Side::Host, page.start.0, PAGE).map(|offsets| area.pages_of(Side::Host, &offsets).start)
            else {
                continue;
            };
            area.page(Side::Host, index).is_touched = true;
            if area.page(Side::Host, index).is_unjudged || is_long {
                area.judge(Side::Host, index, self.host.memory, &self.budget);
            }
            if area.page(Side::Host, index).is_watched
                && (has_found || !is_alone || !area.may_step(Side::Host, index, &self.budget))
            {
                self.log.summary.sampled_pages += u64::from(!has_found);
                area.give_up(Side::Host, index, self.host.memory);
            }
            is_watched |= area.page(Side::Host, index).is_watched;
            if !is_watched && !has_found {
                let skipped = area.skip_after(Side::Host, index, self.host.memory, &self.budget);
                self.log.summary.sampled_pages += skipped as u64;
                opened.len = opened.len.max((1 + skipped) * PAGE);
            }
        }
        if self.host.pending.iter().any(|pending| pending.host.overlaps(page)) {
            self.host.pending_steps += 1;
            is_watched = true;
            if self.host.pending_steps > STEPS_NEAR_PENDING && !self.budget.is_unlimited
                || !self.budget.allows_stepping()
            {
                self.host.pending_steps = 0;
                self.log.summary.sampled_pages += 1;
                self.remove_pending(|pending| pending.host.overlaps(page));
            }
        }
        // Another thread may have pinned the page while this one waited, and a step would close it again.
        is_watched &= self.wanted(page).next().is_some() && !self.host.exempt().any(|range| range.overlaps(page));
        if !is_watched || opened != page {
            self.protect_host(opened);
        }
        Some(is_watched)
    }

    /// Checks one access, the program's or the kernel's for it, and returns whether it was a mistake.
    pub fn look_at(&mut self, access: &Access) -> bool {
        let (range, memory) = (HostAddr(access.addr as usize).span(access.len as usize), self.host.memory);
        let is_programs = !self.is_inside_runtime();
        let stack = || offload::source::stack().into_iter().map(Frame::Code).collect();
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
            let Some(offsets) = area.offsets(Side::Host, range.start.0, range.len).filter(|_| !area.is_lapsed) else {
                continue;
            };
            // Only a page that has been protected all along is known not to have been overwritten.
            let is_watched =
                area.pages[Side::Host as usize][area.pages_of(Side::Host, &offsets)].iter().any(|page| page.is_watched);
            let read = area.read_by(Side::Host, access).filter(|_| is_programs && is_watched);
            if let Some((problem, offset)) = read.and_then(|offsets| area.check_read(Side::Host, offsets, memory)) {
                self.report_read(index, Side::Host, problem, offset, stack());
                has_found = true;
            }
            if access.writes {
                let area = &mut self.areas[index];
                area.pages_of(Side::Host, &offsets).for_each(|page| area.page(Side::Host, page).is_touched = true);
                area.note_written(Side::Host, offsets, memory);
            }
        }
        has_found
    }
}
