//! The map of one device: which host data is there, where, and who holds it. It serves OpenMP and OpenACC at once.
//!
//! The map only decides. Each construct yields a [`Plan`] of copies and releases for the caller to carry out, and a
//! construct that fails leaves the map as it was.
#![forbid(unsafe_code)]

mod attach;
mod audit;
mod clause;
mod descriptor;
mod enter;
mod entries;
mod error;
mod exit;
mod index;
mod permanent;
mod plan;
mod pointers;
mod region;
mod tally;
mod temporaries;
mod update;

use std::collections::BTreeMap;

pub use audit::AuditError;
pub use clause::{Align, Clause, Construct, Model, Motion};
pub use enter::Addresses;
pub use entries::{Entry, EntryOrigin};
pub use error::{MapError, Neighbour, Shortfall};
pub use permanent::{Storage, Variable};
pub use plan::{Allocation, Block, Lifetime, Memory, Note, Plan, Request, Step};
pub use region::RegionId;
pub use sys::{DeviceAddr, HostAddr, HostRange, Site};
pub use tally::Tally;

use entries::Entries;

/// The size of a pointer, on the host and on every device.
pub const POINTER_BYTES: usize = 8;

#[derive(Default)]
pub struct Map {
    entries: Entries,
    regions: region::Regions,
    /// By the host address of the pointer itself.
    attachments: BTreeMap<HostAddr, attach::Attachment>,
    /// `declare target link` variables by their start, mapped or not.
    links: BTreeMap<HostAddr, Variable>,
    /// The blocks of evicted temporaries, until a construct succeeds and its plan releases them.
    evicted: Vec<Block>,
    /// Numbers the constructs from 1, so that an entry can tell which one made it and which last counted it.
    serial: u64,
    auditor: Option<audit::Auditor>,
}

impl Map {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.ids().map(|id| &self.entries[id])
    }

    /// The entry that holds the byte at `addr`.
    #[inline]
    pub fn entry_at(&self, addr: HostAddr) -> Option<&Entry> {
        self.entries.at(addr).map(|id| &self.entries[id])
    }

    /// The last entry that shares a byte with `section`.
    #[inline]
    pub fn entry_overlapping(&self, section: HostRange) -> Option<&Entry> {
        self.entries.overlapping(section).map(|id| &self.entries[id])
    }

    /// The entry whose device copy holds the byte at `addr`.
    #[inline]
    pub fn entry_at_device(&mut self, addr: DeviceAddr) -> Option<&Entry> {
        self.entries.overlapping_device(addr, 1).map(|id| &self.entries[id])
    }

    /// An entry whose device copy shares a byte with the `len` bytes at `addr`.
    pub fn entry_overlapping_device(&mut self, addr: DeviceAddr, len: u64) -> Option<&Entry> {
        self.entries.overlapping_device(addr, len).map(|id| &self.entries[id])
    }

    /// The counts that keep the byte at `addr` on the device.
    pub fn tally_at(&self, addr: HostAddr) -> Option<Tally> {
        self.entries.at(addr).map(|id| self.entries.tally(id))
    }

    #[inline]
    pub fn is_link(&self, addr: HostAddr) -> bool {
        self.link_at(addr).is_some()
    }

    /// As `omp_target_is_present` sees it: a `link` variable is present even while it is not mapped.
    #[inline]
    pub fn is_present(&self, addr: HostAddr) -> bool {
        self.entries.at(addr).is_some() || self.link_at(addr).is_some()
    }

    #[inline]
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
