//! Which of the host's pages trap, and the system calls that make them.
//!
//! A page is *armed* while its next access must be seen. Changes gather until `flush`, since most are undone before the
//! program runs again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::IntoRawFd;

use map::{HostAddr, HostRange};
use rangemap::RangeSet;
use sys::{PAGE, raw};

use crate::ranges::{pages, parts, span, whole_pages};
use crate::shadow::Masks;

pub const ALL_MEMORY: Range<usize> = 0..usize::MAX - PAGE;
/// The bytes below and above a thread pointer that hold thread-local data, which the kernel and signal handlers use.
const AROUND_THREAD_POINTER: (usize, usize) = (2 * PAGE, PAGE);

/// Threads are known by their thread pointers.
#[derive(Default)]
pub struct Protection {
    /// `/proc/self/mem`, through which protected pages can be read.
    pub memory: libc::c_int,
    pub is_on: bool,
    /// There if some of the program has hooks.
    pub masks: Option<Masks>,
    /// The read-only parts of the loaded objects. They cannot go stale, and must keep their own protection.
    pub constants: RangeSet<usize>,
    /// Counts the changes.
    pub generation: u64,
    /// The system has refused one.
    pub has_failed: bool,
    armed: RangeSet<usize>,
    /// Armed pages that are open, because they have masks for the hooks.
    hooked: BTreeSet<usize>,
    protected: RangeSet<usize>,
    unflushed: RangeSet<usize>,
    /// Memory that the runtime or the kernel is using.
    exempt: Vec<Range<usize>>,
    /// The threads that are inside the runtime, each with the parts of its stack that the runtime uses.
    inside: BTreeMap<usize, Vec<Range<usize>>>,
    thread_data: RangeSet<usize>,
}

/// # Safety
/// The pages hold the program's data.
pub unsafe fn open(start: usize, len: usize) -> bool {
    // SAFETY: the caller's promise. The data may be that of a file which is open only for reading.
    unsafe { raw::protect(start, len, false) || raw::set_protection(start, len, libc::PROT_READ) }
}

/// The descriptor gets a high number, because some programs expect particular low ones to be free.
pub fn open_own_memory() -> libc::c_int {
    let Ok(low) = std::fs::File::open("/proc/thread-self/mem").map(IntoRawFd::into_raw_fd) else { return -1 };
    // SAFETY: both descriptors are ours.
    unsafe {
        let high = libc::fcntl(low, libc::F_DUPFD_CLOEXEC, 200);
        if high >= 0 && libc::close(low) == 0 { high } else { low }
    }
}

impl Protection {
    /// For the memory of an area.
    pub fn read(&self, range: HostRange) -> Option<Vec<u8>> {
        if self.is_on && !self.protected.overlaps(&span(range)) {
            // SAFETY: an area's memory was there at its start, and the area goes when that is freed or unmapped.
            return Some(unsafe { std::slice::from_raw_parts(range.start.as_ptr(), range.len) }.to_vec());
        }
        let mut bytes = vec![0; range.len];
        raw::read_memory(self.memory, range.start.0, &mut bytes).then_some(bytes)
    }

    /// For any address.
    pub fn word_at(&self, address: usize) -> Option<usize> {
        let mut word = [0; _];
        raw::read_memory(self.memory, address, &mut word).then(|| usize::from_ne_bytes(word))
    }

    pub fn is_readable(&self, address: usize) -> bool {
        raw::read_memory(self.memory, address, &mut [0])
    }

    pub fn armed_in(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        parts(&self.armed, range)
    }

    pub fn is_armed(&self, page: usize) -> bool {
        self.armed.contains(&page)
    }

    pub fn is_protected(&self, page: usize) -> bool {
        self.protected.contains(&page)
    }

    /// The parts of `range` whose accesses cannot be seen.
    pub fn blind_in(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        if self.is_on { parts(&self.thread_data, range) } else { vec![range.clone()] }
    }

    pub fn arm(&mut self, range: &Range<usize>) {
        let range = whole_pages(range);
        for new in self.armed.gaps(&range).filter(|_| self.is_on).collect::<Vec<_>>() {
            self.masks.iter_mut().for_each(|masks| pages(&new).for_each(|page| masks.clear(page, true)));
            self.armed.insert(new.clone());
            self.unflushed.insert(new);
        }
    }

    pub fn disarm(&mut self, range: &Range<usize>) {
        for old in self.armed_in(&whole_pages(range)) {
            self.masks.iter_mut().for_each(|masks| pages(&old).for_each(|page| masks.clear(page, false)));
            self.hooked.extract_if(old.clone(), |_| true).for_each(drop);
            self.armed.remove(old.clone());
            self.unflushed.insert(old);
        }
    }

    /// Opens an armed page, and leaves it to the hooks. False if there are none.
    pub fn hook(&mut self, page: usize, mask: &[u8; PAGE]) -> bool {
        let is_set = self.masks.as_mut().is_some_and(|masks| masks.set(page, mask));
        if is_set {
            self.hooked.insert(page);
            self.unflushed.insert(page..page + PAGE);
        }
        is_set
    }

    pub fn hooked_in(&self, range: &Range<usize>) -> Vec<usize> {
        self.hooked.range(whole_pages(range)).copied().collect()
    }

    /// The reverse of `hook`. Returns the page's flags if the hooks have changed them.
    pub fn unhook(&mut self, page: usize) -> Option<Vec<u8>> {
        let masks = self.masks.as_mut().filter(|_| self.hooked.remove(&page))?;
        let flags = masks.changed(page);
        masks.clear(page, true);
        masks.take_log();
        self.unflushed.insert(page..page + PAGE);
        flags
    }

    pub fn flush(&mut self) {
        for range in std::mem::take(&mut self.unflushed) {
            let mut wanted = RangeSet::from_iter(self.armed_in(&range).into_iter().filter(|_| self.is_on));
            let hooked = self.hooked.range(range.clone()).map(|&page| page..page + PAGE);
            let in_use = self.exempt.iter().chain(self.inside.values().flatten()).cloned();
            let closed_to_us = [&self.thread_data, &self.constants].into_iter().flat_map(|set| parts(set, &range));
            hooked
                .chain(in_use)
                .chain(closed_to_us)
                .filter(|it| !it.is_empty())
                .for_each(|it| wanted.remove(whole_pages(&it)));
            wanted.gaps(&range).for_each(|gap| self.open_now(&gap));
            for new in wanted.iter().flat_map(|part| self.protected.gaps(part)).collect::<Vec<_>>() {
                self.generation += 1;
                // SAFETY: `traps` has installed the handlers.
                self.has_failed |= !unsafe { raw::protect(new.start, new.len(), true) };
                self.protected.insert(new);
            }
        }
    }

    fn open_now(&mut self, range: &Range<usize>) {
        for part in parts(&self.protected, range) {
            self.generation += 1;
            // SAFETY: only such pages are protected.
            self.has_failed |= !unsafe { open(part.start, part.len()) };
            self.protected.remove(part);
        }
    }

    pub fn exempt(&mut self, range: Range<usize>) {
        self.open_now(&whole_pages(&range));
        self.exempt.push(range);
    }

    pub fn end_exemption(&mut self, range: Range<usize>) {
        self.exempt.iter().position(|exempt| *exempt == range).map(|index| self.exempt.swap_remove(index));
        self.reconsider(&range);
    }

    fn reconsider(&mut self, range: &Range<usize>) {
        self.armed_in(&whole_pages(range)).into_iter().for_each(|part| self.unflushed.insert(part));
    }

    pub fn turn_off(&mut self) {
        self.disarm(&ALL_MEMORY);
        self.open_now(&ALL_MEMORY);
        self.is_on = false;
    }

    pub fn note_thread(&mut self) {
        let (pointer, (below, above)) = (raw::thread_pointer(), AROUND_THREAD_POINTER);
        if !self.thread_data.contains(&(pointer - below)) || !self.thread_data.contains(&pointer) {
            let data = whole_pages(&(pointer - below..pointer + above));
            self.open_now(&data);
            self.thread_data.insert(data);
        }
    }

    /// Opens the stack below the caller. The runtime's frames may share a page with armed data, and stepping is slow.
    pub fn enter_runtime(&mut self, stack: HostRange, here: HostAddr) {
        const CALLER_FRAME_BYTES: usize = 2 * PAGE;
        let frames = span(HostRange::between(stack.start, here.plus(CALLER_FRAME_BYTES)).intersection(stack));
        self.note_thread();
        self.open_now(&whole_pages(&frames));
        self.inside.entry(raw::thread_pointer()).or_default().push(frames);
    }

    pub fn leave_runtime(&mut self) {
        self.inside.get_mut(&raw::thread_pointer()).and_then(Vec::pop).inspect(|frames| self.reconsider(frames));
    }

    pub fn is_inside_runtime(&self) -> bool {
        self.inside.get(&raw::thread_pointer()).is_some_and(|frames| !frames.is_empty())
    }

    /// The child of a `fork` has none of its parent's other threads.
    pub fn restart_in_child(&mut self) {
        self.disarm(&ALL_MEMORY);
        (self.exempt, self.inside, self.memory) = (Vec::new(), BTreeMap::new(), open_own_memory());
    }
}
