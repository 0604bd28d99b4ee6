//! What the map needs from its owner, and what it tells its owner to do.

use smallvec::SmallVec;

use crate::{Align, DeviceAddr, EntryOrigin, HostAddr, HostRange, POINTER_BYTES, Tally};

/// A piece of device memory, as its allocator wants it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub base: DeviceAddr,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Most likely until the kernel that is being launched ends.
    Kernel,
    Open,
}

/// Asks for room for a copy of `host`, at an address that equals the host's modulo `align`.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub host: HostRange,
    pub align: Align,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub block: Block,
    pub addr: DeviceAddr,
}

/// The map's view of the two memories.
pub trait Memory {
    fn allocate(&mut self, request: Request) -> Option<Allocation>;
    /// Takes back a block of a construct that failed.
    fn release(&mut self, block: Block);
    /// Reads a pointer or a descriptor that a clause names.
    fn read_host(&self, from: HostAddr, into: &mut [u8]);
    /// Whether each item needs a block of its own, so that a checker sees an access run from one into the next.
    fn keeps_items_apart(&self) -> bool {
        false
    }

    fn read_host_pointer(&self, at: HostAddr) -> HostAddr {
        let mut bytes = [0; POINTER_BYTES];
        self.read_host(at, &mut bytes);
        HostAddr(usize::from_ne_bytes(bytes))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    ToDevice {
        host: HostRange,
        device: DeviceAddr,
    },
    ToHost {
        host: HostRange,
        device: DeviceAddr,
    },
    /// Sends a translated pointer or descriptor. The plan has the bytes, since the host's may be gone by then.
    Write {
        host: HostRange,
        device: DeviceAddr,
        bytes_at: usize,
    },
}

impl Step {
    pub fn host(&self) -> HostRange {
        let (Self::ToDevice { host, .. } | Self::ToHost { host, .. } | Self::Write { host, .. }) = *self;
        host
    }

    pub fn device(&self) -> DeviceAddr {
        let (Self::ToDevice { device, .. } | Self::ToHost { device, .. } | Self::Write { device, .. }) = *self;
        device
    }
}

/// A decision, for those who watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    Created {
        host: HostRange,
        device: DeviceAddr,
        origin: EntryOrigin,
    },
    Counted {
        host: HostRange,
        tally: Tally,
    },
    Removed {
        host: HostRange,
        device: DeviceAddr,
    },
    /// An `update` or `use_device` named absent data, and was allowed to.
    Absent(HostRange),
    /// An exit or detach found nothing to undo.
    NothingToUndo(HostRange),
    /// A dynamic exit asked for a copy, and did not get it because the data is still held.
    NotCopiedOut(HostRange),
    /// The step that moves this section carries a `firstprivate` value.
    Private(HostRange),
}

/// Steps to take in order, and then blocks to release.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: SmallVec<[Step; 8]>,
    pub released: SmallVec<[Block; 8]>,
    /// Filled only if it is `Some`. Copies are then kept apart too, one for each section.
    pub notes: Option<Vec<Note>>,
    bytes: SmallVec<[u8; 64]>,
}

impl Plan {
    #[inline]
    pub fn new() -> Self {
        Self { steps: SmallVec::new(), released: SmallVec::new(), notes: None, bytes: SmallVec::new() }
    }

    /// The bytes of a [`Step::Write`].
    pub fn bytes(&self, bytes_at: usize, len: usize) -> &[u8] {
        &self.bytes[bytes_at..][..len]
    }

    pub fn clear(&mut self) {
        self.steps.clear();
        self.released.clear();
        self.bytes.clear();
        if let Some(notes) = &mut self.notes {
            notes.clear();
        }
    }

    #[inline]
    pub fn note(&mut self, note: impl FnOnce() -> Note) {
        if let Some(notes) = &mut self.notes {
            notes.push(note());
        }
    }

    /// Adds a copy, as part of the one before if it continues that on both sides.
    #[inline(always)]
    pub fn push(&mut self, step: Step) {
        if step.host().is_empty() {
            return;
        }
        match (self.steps.last_mut(), step) {
            (Some(Step::ToDevice { host, device }), Step::ToDevice { host: next, device: next_device })
            | (Some(Step::ToHost { host, device }), Step::ToHost { host: next, device: next_device })
                if host.end() == next.start && device.plus(host.len) == next_device && self.notes.is_none() =>
            {
                host.len += next.len;
            }
            _ => self.steps.push(step),
        }
    }

    pub(crate) fn write(&mut self, host: HostAddr, device: DeviceAddr, bytes: &[u8]) {
        self.steps.push(Step::Write { host: host.span(bytes.len()), device, bytes_at: self.bytes.len() });
        self.bytes.extend_from_slice(bytes);
    }

    pub(crate) fn write_pointer(&mut self, host: HostAddr, device: DeviceAddr, value: DeviceAddr) {
        self.write(host, device, &value.0.to_ne_bytes());
    }
}
