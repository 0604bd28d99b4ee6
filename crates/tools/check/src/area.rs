//! One watched mapping or device allocation, and which of its bytes are stale or unwritten.
//!
//! An area keeps a baseline: a copy of what each side held at the last transfer. A byte that differs from its baseline
//! on one side only is stale on the other. When one side is seen to write a byte, the other side's baseline is updated,
//! so the byte stops being stale even if the write left its value the same. Fresh device memory is filled with a poison
//! pattern, and counts as unwritten wherever that pattern remains.

use std::ops::Range;

use events::{DeviceView, Origin};
use map::{DeviceAddr, HostAddr, HostRange, Site};
use sys::{PAGE, raw};

/// Up to this size, an area is compared whole around every launch. A larger one is compared a page at a time, as used.
const LARGEST_SMALL: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host = 0,
    Device = 1,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Host { Self::Device } else { Self::Host }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    pub is_watched: bool,
    /// Watched without having been compared, because a kernel may have changed its other copy.
    pub needs_compare: bool,
    /// The host may have written to it since the last launch.
    pub is_dirty: bool,
    /// From now on it is watched only for stale bytes, not for unwritten ones or for overruns.
    pub was_unwatched: bool,
    pub steps: u32,
}

pub struct Area {
    pub on: &'static dyn DeviceView,
    pub device: DeviceAddr,
    /// `None` for memory that the program allocated on the device.
    pub host: Option<HostAddr>,
    pub len: usize,
    /// The host's `/proc/self/mem`.
    host_memory: libc::c_int,
    pub mapped_at: Site,
    pub last_transfer: Option<Site>,
    pub last_copy_out: Option<Site>,
    /// An exit that asked for a copy to the host, which a count prevented.
    pub undone_exit: Option<Site>,
    pub last_launch: Option<Site>,
    pub is_declared: bool,
    pub is_poisoned: bool,
    /// No other data shares its device pages, so an access to the rest of them is out of bounds.
    pub is_guarded: bool,
    /// MPI writes to it unseen, so a byte that has its old value on the device may yet be new.
    pub is_mpi_buffer: bool,
    pub launches: u32,
    /// The budget ran out, so it is not watched and its baseline is out of date.
    pub is_suspended: bool,
    /// The budget ran low, so only a sample of its pages is watched on the device.
    pub is_sampled: bool,
    /// How many pages have been opened on each side since the last launch.
    pub opened: [usize; 2],
    /// The device's last bytes, once the data has been unmapped. The host may yet read a stale value.
    pub last_bytes: Option<Vec<u8>>,
    baseline: [Vec<u8>; 2],
    pub pages: [Vec<Page>; 2],
}

/// What both sides hold now in a part of an area.
pub struct View {
    pub range: Range<usize>,
    now: [Vec<u8>; 2],
}

/// The pattern depends on the address, so that unwritten bytes which a program copies elsewhere do not match it there.
fn poison_word(index: u64) -> [u8; 8] {
    // As a float or a double it is huge, and as a pointer invalid, so that a result which uses it is plainly wrong.
    (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 5 & 0x007f_ffff_007f_ffff | 0x7e00_0000_7e00_0000).to_ne_bytes()
}

fn pattern(start: DeviceAddr, len: usize) -> Vec<u8> {
    let skip = start.0 as usize % 8;
    let words: Vec<[u8; 8]> = (start.0 / 8..).take((skip + len).div_ceil(8)).map(poison_word).collect();
    let mut bytes = words.into_flattened();
    bytes.drain(..skip);
    bytes.truncate(len);
    bytes
}

fn may_be_pointer(word: u64) -> bool {
    (1 << 40..1 << 47).contains(&word) && word.is_multiple_of(8)
}

impl Area {
    pub fn new(origin: Origin, device: DeviceAddr, host: Option<HostAddr>, len: usize, memory: libc::c_int) -> Self {
        let pages = |start: usize| vec![Page::default(); (start % PAGE + len).div_ceil(PAGE)];
        Self {
            on: origin.device,
            device,
            host,
            len,
            host_memory: memory,
            mapped_at: origin.site,
            last_transfer: None,
            last_copy_out: None,
            undone_exit: None,
            last_launch: None,
            is_declared: false,
            is_poisoned: false,
            is_guarded: false,
            is_mpi_buffer: false,
            launches: 0,
            is_suspended: false,
            is_sampled: false,
            opened: [0; 2],
            last_bytes: None,
            baseline: [(); 2].map(|()| vec![0; host.map_or(0, |_| len)]),
            pages: [host.map_or_else(Vec::new, |host| pages(host.0)), pages(device.0 as usize)],
        }
    }

    pub fn is_small(&self) -> bool {
        self.len <= LARGEST_SMALL
    }

    pub fn host_range(&self) -> HostRange {
        self.host.map(|host| host.span(self.len)).unwrap_or_default()
    }

    pub fn start(&self, side: Side) -> usize {
        if side == Side::Host { self.host_range().start.0 } else { self.device.0 as usize }
    }

    /// The offsets of this area's bytes among the `len` at `addr`, if there are any.
    pub fn offsets(&self, side: Side, addr: usize, len: usize) -> Option<Range<usize>> {
        let is_there = if side == Side::Host { self.host.is_some() } else { self.last_bytes.is_none() };
        let start = self.start(side);
        Some(addr.saturating_sub(start)..addr.saturating_add(len).saturating_sub(start).min(self.len))
            .filter(|range| is_there && !range.is_empty())
    }

    pub fn pages_of(&self, side: Side, offsets: &Range<usize>) -> Range<usize> {
        let skip = self.start(side) % PAGE;
        (skip + offsets.start) / PAGE..(skip + offsets.end).div_ceil(PAGE)
    }

    /// The indices of this area's pages among the `len` bytes at `addr`, if there are any.
    pub fn pages_in(&self, side: Side, addr: usize, len: usize) -> Option<Range<usize>> {
        Some(self.pages_of(side, &self.offsets(side, addr, len)?))
    }

    pub fn page_at(&self, side: Side, page_start: usize) -> Option<usize> {
        Some(self.pages_in(side, page_start, PAGE)?.start)
    }

    pub fn page_start(&self, side: Side, page: usize) -> usize {
        (self.start(side) & !(PAGE - 1)) + page * PAGE
    }

    pub fn offsets_of(&self, side: Side, page: usize) -> Range<usize> {
        let skip = self.start(side) % PAGE;
        (page * PAGE).saturating_sub(skip)..((page + 1) * PAGE - skip).min(self.len)
    }

    pub fn page(&mut self, side: Side, page: usize) -> &mut Page {
        &mut self.pages[side as usize][page]
    }

    pub fn poison(&mut self) {
        const PIECE: usize = 16 << 10;
        self.is_poisoned = true;
        for (inspector, done) in self.on.inspector().into_iter().cycle().zip((0..self.len).step_by(PIECE)) {
            inspector.poke(self.device.plus(done), &pattern(self.device.plus(done), (self.len - done).min(PIECE)));
        }
    }

    fn read(&self, side: Side, offset: usize, into: &mut [u8]) -> bool {
        match (side, &self.last_bytes) {
            (Side::Host, _) => self.host.is_none_or(|host| raw::read_memory(self.host_memory, host.0 + offset, into)),
            (Side::Device, None) => self.on.inspector().is_some_and(|it| it.peek(self.device.plus(offset), into)),
            (Side::Device, Some(last_bytes)) => {
                into.copy_from_slice(&last_bytes[offset..][..into.len()]);
                true
            }
        }
    }

    /// `None` if the host no longer has the memory.
    pub fn view(&self, range: Range<usize>) -> Option<View> {
        let read = |side| {
            Some(vec![0; range.len()]).and_then(|mut bytes| self.read(side, range.start, &mut bytes).then_some(bytes))
        };
        Some(View { now: [read(Side::Host)?, read(Side::Device)?], range })
    }

    /// Makes what `side` holds now its baseline.
    pub fn note(&mut self, side: Side, range: Range<usize>) {
        let mut baseline = std::mem::take(&mut self.baseline[side as usize]);
        baseline.get_mut(range.clone()).map(|baseline| self.read(side, range.start, baseline));
        self.baseline[side as usize] = baseline;
    }

    /// Updates both baselines after a transfer. The sides are equal then, so only the device's is read.
    pub fn note_equal(&mut self, range: Range<usize>) {
        self.note(Side::Device, range.clone());
        if let [Some(host), Some(device)] = self.baseline.each_mut().map(|baseline| baseline.get_mut(range.clone())) {
            host.copy_from_slice(device);
        }
    }

    /// `side` has written these bytes, or may have, so nothing there is stale on it any more.
    pub fn note_written(&mut self, side: Side, range: Range<usize>) {
        self.note(side.other(), range);
    }

    /// A declared variable's baseline is the device's initial value, except for pointers, which differ between sides.
    pub fn note_initial_value(&mut self) {
        self.note_equal(0..self.len);
        let Some(view) = self.view(0..self.len) else { return };
        let is_address = |word: &[u8; 8]| (1 << 22..1 << 47).contains(&u64::from_ne_bytes(*word));
        for (baseline, host) in self.baseline[0].as_chunks_mut().0.iter_mut().zip(view.now[0].as_chunks().0) {
            if is_address(baseline) && is_address(host) {
                *baseline = *host;
            }
        }
    }

    pub fn keep_last_bytes(&mut self) {
        let mut bytes = vec![0; self.len];
        self.read(Side::Device, 0, &mut bytes);
        self.last_bytes = Some(bytes);
    }

    /// The offset of the first byte in `view` that is stale on `side`.
    pub fn stale_byte(&self, side: Side, view: &View) -> Option<usize> {
        let [own, other] = [side, side.other()]
            .map(|side| (&view.now[side as usize], self.baseline[side as usize].get(view.range.clone())));
        let ((own, Some(own_base)), (other, Some(other_base))) = (own, other) else { return None };
        if other == other_base || self.is_mpi_buffer && side == Side::Device {
            return None;
        }
        let is_stale = |&at: &usize| other[at] != other_base[at] && own[at] == own_base[at] && own[at] != other[at];
        let mut stale = (0..own.len()).filter(is_stale).map(|at| view.range.start + at);
        stale.find(|&offset| side == Side::Device || !self.holds_device_pointer(offset))
    }

    /// Whether the device's word at `offset` points to device memory. Copying such a word to the host would be useless.
    fn holds_device_pointer(&self, offset: usize) -> bool {
        let (mut word, start) = ([0; 8], offset.wrapping_sub(self.device.plus(offset).0 as usize % 8));
        let is_readable = |addr| self.on.inspector().is_some_and(|it| it.peek(DeviceAddr(addr), &mut [0]));
        start < self.len.saturating_sub(7) && self.read(Side::Device, start, &mut word) && {
            let pointer = u64::from_ne_bytes(word);
            may_be_pointer(pointer) && is_readable(pointer)
        }
    }

    /// Whether the device has constructed an object here, such as a container, that is not meant to be copied back: it
    /// is small, was never transferred, and holds pointers that are not valid on the host.
    pub fn is_devices_own_object(&self) -> bool {
        const OBJECT_BYTES: Range<usize> = 8..1024;
        const LOWEST_HEAP: u64 = 1 << 44;
        let is_foreign = |word: &[u8; 8]| {
            let word = u64::from_ne_bytes(*word);
            may_be_pointer(word) && word >= LOWEST_HEAP && !raw::read_memory(self.host_memory, word as usize, &mut [0])
        };
        let has_foreign = |view: View| view.now[Side::Device as usize].as_chunks().0.iter().any(is_foreign);
        OBJECT_BYTES.contains(&self.len)
            && self.last_transfer.is_none()
            && self.view(0..self.len).is_some_and(has_foreign)
    }

    /// Whether `view` has an aligned run of `run` bytes that the device never wrote. Shorter runs may be padding.
    pub fn has_unwritten(&self, side: Side, view: &View, run: usize) -> bool {
        if !self.is_poisoned || side == Side::Host && self.last_copy_out.is_none() {
            return false;
        }
        let pattern = pattern(self.device.plus(view.range.start), view.range.len());
        view.now[side as usize]
            .chunks_exact(run)
            .zip(pattern.chunks_exact(run))
            .any(|(bytes, pattern)| bytes == pattern)
    }
}
