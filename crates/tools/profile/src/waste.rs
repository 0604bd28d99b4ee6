//! Finds transfers that change nothing, by remembering a hash of what each section's last transfer moved.
//!
//! Equal bytes on the host do not make a transfer needless: it may undo what a kernel did. So where a kernel has run
//! since, the device's copy is hashed too, unless that would mean waiting for a queue. Hashing is done without the recorder's lock.

use std::collections::BTreeMap;

use events::DeviceView;
use map::{DeviceAddr, HostAddr, HostRange};
use report::profile::WasteKind;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::recorder::{Device, Recorder, WasteKey};

/// A scalar is sent and fetched to reset and read it, and costs next to nothing.
pub const LARGEST_SCALAR: usize = 16;
/// When a device has more sections than this to remember, it forgets them all.
const MOST_SECTIONS: usize = 1 << 17;
/// The device's bytes pass through a buffer that stays in the cache.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct SectionTransfer {
    pub on: &'static dyn DeviceView,
    pub row: u32,
    pub host: HostRange,
    pub device: DeviceAddr,
    pub is_upload: bool,
    pub is_behind_kernel: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    /// With the device's `epoch` at the transfer.
    Mapped(u64),
    /// It left the device as it had been transferred.
    LeftIntact,
}

/// A section's last transfer.
#[derive(Clone, Copy)]
struct Last {
    transfer: SectionTransfer,
    content: Content,
    presence: Presence,
}

/// The host's bytes at a transfer.
#[derive(Clone, Copy)]
pub struct Content {
    hash: u64,
    /// Whether sending them has been counted as waste, which it must not be twice.
    is_counted: bool,
}

#[derive(Default)]
pub struct History {
    /// They do not overlap.
    sections: BTreeMap<HostAddr, Last>,
    epoch: u64,
}

impl History {
    /// Something may have read or staged any of the device's memory.
    #[inline]
    pub fn disturb(&mut self) {
        self.epoch += 1;
    }

    fn take_last_overlapping(&mut self, host: HostRange) -> Option<Last> {
        let (&start, _) =
            self.sections.range(..host.end()).next_back().filter(|it| it.1.transfer.host.overlaps(host))?;
        self.sections.remove(&start)
    }

    fn remember(&mut self, last: Last) {
        while self.take_last_overlapping(last.transfer.host).is_some() {}
        if self.sections.len() >= MOST_SECTIONS {
            self.sections.clear();
        }
        self.sections.insert(last.transfer.host.start, last);
    }
}

impl Last {
    /// Whether nothing can have used the device's copy since.
    fn is_undisturbed(&self, device: &mut Device) -> bool {
        self.presence == Presence::Mapped(device.history.epoch) && !device.memory.is_exposed(self.transfer.device)
    }

    /// Whether it is waste if nothing uses it.
    fn awaits_use(&self) -> bool {
        self.transfer.is_upload && !self.content.is_counted
    }

    fn is_still_on_device(&self) -> bool {
        let SectionTransfer { on, host, device, .. } = self.transfer;
        let (mut hash, mut buffer) = (Xxh3Default::new(), vec![0; host.len.min(PIECE_BYTES)]);
        let is_read = (0..host.len).step_by(PIECE_BYTES).all(|done| {
            let piece = &mut buffer[..(host.len - done).min(PIECE_BYTES)];
            on.read(device.plus(done), piece).then(|| hash.update(piece)).is_some()
        });
        is_read && hash.digest() == self.content.hash
    }
}

impl SectionTransfer {
    /// `staged` has the bytes, if they were taken from the host earlier.
    fn hash(&self, staged: &[u8]) -> u64 {
        if !staged.is_empty() {
            return xxh3_64(staged);
        }
        // SAFETY: the program has named this section in a construct that has not completed.
        xxh3_64(unsafe { std::slice::from_raw_parts(self.host.start.as_ptr(), self.host.len) })
    }

    fn report(&self, recorder: &Recorder, kind: WasteKind, other_row: u32, was_unmapped: bool) {
        recorder.waste(WasteKey { kind, row: self.row, other_row, was_unmapped, data: Some(self.host) }, self.host.len);
    }

    /// Returns the host's content, if the section has been transferred before. A new one is left alone until
    /// the transfer has shown it to be readable.
    pub fn judge_before(&self, recorder: &Recorder, staged: &[u8]) -> Option<Content> {
        let mut state = recorder.state();
        let device = state.device(self.on);
        let last = *device.history.sections.get(&self.host.start).filter(|last| last.transfer.host == self.host)?;
        let (is_undisturbed, was_unmapped) = (last.is_undisturbed(device), last.presence == Presence::LeftIntact);
        drop(state);
        let is_same_copy = !was_unmapped && last.transfer.device == self.device;
        if !self.is_upload {
            return is_same_copy.then(|| Content { hash: self.hash(staged), is_counted: false });
        }
        let hash = self.hash(staged);
        let is_needless = hash == last.content.hash
            && (was_unmapped
                || is_same_copy && (is_undisturbed || !self.is_behind_kernel && last.is_still_on_device()));
        if is_needless {
            let kind = if last.transfer.is_upload { WasteKind::SentAgain } else { WasteKind::RoundTrip };
            self.report(recorder, kind, last.transfer.row, was_unmapped);
        } else if is_same_copy && is_undisturbed && last.awaits_use() {
            last.transfer.report(recorder, WasteKind::Overwritten, self.row, false);
        }
        Some(Content { hash, is_counted: is_needless })
    }

    /// `before` is what `judge_before` returned.
    pub fn judge_after(&self, recorder: &Recorder, staged: &[u8], before: Option<Content>) {
        let content =
            before.filter(|_| self.is_upload).unwrap_or_else(|| Content { hash: self.hash(staged), is_counted: false });
        let mut state = recorder.state();
        let history = &mut state.device(self.on).history;
        let other_row = history.sections.get(&self.host.start).map_or(self.row, |last| last.transfer.row);
        history.remember(Last { transfer: *self, content, presence: Presence::Mapped(history.epoch) });
        drop(state);
        if !self.is_upload && before.is_some_and(|before| before.hash == content.hash) {
            self.report(recorder, WasteKind::FetchedUnchanged, other_row, false);
        }
    }
}

/// `host` is leaving the device at `row`, and its copy at `start` is still there to read.
pub fn judge_release(recorder: &Recorder, on: &dyn DeviceView, row: u32, host: HostRange, start: DeviceAddr) {
    let mut state = recorder.state();
    let device = state.device(on);
    let is_in_block =
        |last: &Last| last.transfer.device == start.plus(last.transfer.host.start.offset_from(host.start));
    let leaving = device.history.sections.extract_if(host.start..host.end(), |_, last| is_in_block(last));
    let leaving: Vec<Last> =
        leaving.map(|(_, last)| last).filter(|last| last.presence != Presence::LeftIntact).collect();
    let leaving: Vec<_> = leaving.into_iter().map(|last| (last, last.is_undisturbed(device))).collect();
    drop(state);
    for (last, is_undisturbed) in leaving {
        if is_undisturbed && last.awaits_use() {
            last.transfer.report(recorder, WasteKind::Overwritten, row, true);
        } else if is_undisturbed || last.is_still_on_device() {
            recorder.state().device(on).history.remember(Last { presence: Presence::LeftIntact, ..last });
        }
    }
}
