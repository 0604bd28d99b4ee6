//! Decides which of the host's pages are protected, and protects them.

use map::{HostAddr, HostRange};
use sys::host_memory::own_stack;
use sys::{PAGE, raw};

use crate::area::{Area, Side};
use crate::checker::{Checker, Pending, open_own_memory};

pub const ALL_MEMORY: HostRange = HostRange { start: HostAddr::NULL, len: usize::MAX };
/// The bytes below and above a thread pointer that hold thread-local data, which the kernel and signal handlers use.
const AROUND_THREAD_POINTER: (usize, usize) = (2 * PAGE, PAGE);

impl Checker {
    pub fn stop_watching_host(&mut self) {
        self.exempt(ALL_MEMORY);
        self.host.is_watched = false;
    }

    /// The child of a `fork` has new devices, and none of its parent's other threads.
    pub fn restart_in_child(&mut self) {
        self.remove_pending(|_| true);
        self.drop_areas(|_| true);
        (self.blocks, self.host.exempt, self.host.inside) = Default::default();
        self.log.summary = Default::default();
        (self.host.memory, self.host.process) = (open_own_memory(), std::process::id());
    }

    /// The memory that must not be protected, even if it is watched.
    pub fn always_open(&self) -> impl Iterator<Item = HostRange> {
        let (below, above) = AROUND_THREAD_POINTER;
        let threads = self.host.threads.iter().map(move |&pointer| HostAddr(pointer - below).span(below + above));
        self.host.exempt.iter().copied().chain(threads).chain(self.host.inside.iter().map(|&(_, frames)| frames))
    }

    /// The parts of `pages` that an area or pending work has watched.
    pub fn watched_in(&self, pages: HostRange) -> impl Iterator<Item = HostRange> {
        let runs = self.areas.iter().flat_map(move |area| {
            area.runs(Side::Host, area.pages_in(Side::Host, pages.start.0, pages.len).unwrap_or_default())
        });
        let pending = self.host.pending.iter().map(move |pending| pending.host.whole_pages().intersection(pages));
        let watched = runs.filter_map(|(start, len, is_watched)| is_watched.then_some(HostAddr(start).span(len)));
        watched.chain(pending).filter(|range| !range.is_empty())
    }

    /// Protects the watched pages of `range`, and makes the others writable. So `range` must be mapped data.
    pub fn protect_host(&self, range: HostRange) {
        let pages = range.whole_pages();
        if !self.host.is_watched || range.is_empty() {
            return;
        }
        let mut is_protected = vec![false; pages.len / PAGE];
        let mut set = |range: HostRange, value| {
            let range = range.whole_pages().intersection(pages);
            if !range.is_empty() {
                is_protected[range.start.offset_from(pages.start) / PAGE..][..range.len / PAGE].fill(value);
            }
        };
        self.watched_in(pages).for_each(|range| set(range, true));
        self.always_open().for_each(|range| set(range, false));
        self.host.generation.set(self.host.generation.get() + 1);
        let mut start = pages.start;
        for run in is_protected.chunk_by(|left, right| left == right) {
            // SAFETY: `traps` has installed the handlers.
            unsafe { raw::protect(start.0, run.len() * PAGE, run[0]) };
            start = start.plus(run.len() * PAGE);
        }
    }

    /// Updates only the watched pages, so `range` may be any memory.
    fn reprotect(&self, range: HostRange) {
        self.watched_in(range.whole_pages()).for_each(|part| self.protect_host(part));
    }

    pub fn exempt(&mut self, range: HostRange) {
        self.host.exempt.push(range);
        self.reprotect(range);
    }

    /// Pages that stopped being watched during the exemption are open already.
    pub fn end_exemption(&mut self, range: HostRange) {
        if let Some(index) = self.host.exempt.iter().position(|&exempt| exempt == range) {
            self.host.exempt.swap_remove(index);
        }
        self.reprotect(range);
    }

    pub fn unwatch_host_pages(&mut self, range: HostRange) {
        let pages = range.whole_pages();
        let watched: Vec<HostRange> = self.watched_in(pages).collect();
        for area in self.areas.iter_mut().filter(|_| !watched.is_empty()) {
            for page in area.pages_in(Side::Host, pages.start.0, pages.len).unwrap_or_default() {
                if area.page(Side::Host, page).is_watched {
                    area.unwatch(Side::Host, page);
                }
            }
        }
        watched.into_iter().for_each(|range| self.protect_host(range));
    }

    pub fn drop_areas(&mut self, mut is_dropped: impl FnMut(&Area) -> bool) {
        let dropped: Vec<HostRange> =
            self.areas.extract_if(.., |area| is_dropped(area)).map(|area| area.host_range()).collect();
        dropped.into_iter().for_each(|range| self.protect_host(range));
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

    /// `waiter` (`None`: the host) has waited for `queue` (`None`: all queues).
    pub fn waited(&mut self, device: usize, queue: Option<i32>, waiter: Option<i32>) {
        let is_awaited = |pending: &Pending| {
            pending.device == device && pending.awaited_by.iter().any(|&it| queue.is_none_or(|queue| queue == it))
        };
        let Some(waiter) = waiter else { return self.remove_pending(is_awaited) };
        for pending in self.host.pending.iter_mut().filter(|it| is_awaited(it) && !it.awaited_by.contains(&waiter)) {
            pending.awaited_by.push(waiter);
        }
    }

    /// Opens the stack below the caller. The runtime's frames may share a page with watched data, and stepping is slow.
    pub fn enter_runtime(&mut self) {
        const CALLER_FRAME_BYTES: usize = 2 * PAGE;
        let (stack, here) = (own_stack(), HostAddr::of(&raw const self));
        self.host.note_thread();
        let dead = HostRange::between(stack.start, here).intersection(stack);
        self.drop_areas(|area| area.last_bytes.is_some() && area.host_range().overlaps(dead));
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
        self.host.inside.iter().any(|&(thread, _)| thread == raw::thread_pointer())
    }
}
