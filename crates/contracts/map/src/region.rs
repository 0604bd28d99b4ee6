//! What each open region holds, so that its end can undo it and the audit can recount it.

use crate::entries::{Entries, EntryId};
use crate::{HostAddr, HostRange, Map, Model, Motion};

/// An open region. Ending the region uses it up.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct RegionId(usize);

/// An entry as it was when a region met it. It may since have left, and its bytes may have been mapped again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    pub id: EntryId,
    born: u64,
}

impl Held {
    #[inline]
    pub fn new(entries: &Entries, id: EntryId) -> Self {
        Self { id, born: entries[id].born }
    }

    #[inline]
    pub fn is_still_there(self, entries: &Entries) -> bool {
        entries[self.id].born == self.born
    }
}

/// One clause's claim on an entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub entry: Held,
    /// The part of the clause's section that lies in the entry.
    pub section: HostRange,
    pub motion: Motion,
    /// Of a region's holds on one count, only the first has raised it.
    pub counts: bool,
}

#[derive(Default)]
pub(crate) struct Region {
    pub model: Model,
    pub holds: Vec<Hold>,
    pub attached: Vec<(Held, HostAddr)>,
}

impl Map {
    /// The sections that an open region holds.
    pub fn held_by(&self, id: &RegionId) -> impl Iterator<Item = HostRange> {
        self.regions.slots[id.0].holds.iter().map(|hold| hold.section)
    }
}

/// Closed regions stay, empty, for their vectors to be used again.
#[derive(Default)]
pub(crate) struct Regions {
    slots: Vec<Region>,
    closed: Vec<usize>,
}

impl Regions {
    /// The region is taken out of its slot, to be filled and then put back or closed.
    #[inline]
    pub fn open(&mut self, model: Model) -> (RegionId, Region) {
        let slot = self.closed.pop().unwrap_or_else(|| {
            self.slots.push(Region::default());
            self.slots.len() - 1
        });
        (RegionId(slot), Region { model, ..std::mem::take(&mut self.slots[slot]) })
    }

    #[inline]
    pub fn get(&mut self, id: &RegionId) -> &mut Region {
        &mut self.slots[id.0]
    }

    /// `region` is the one that was taken out of this slot.
    #[inline]
    pub fn close(&mut self, id: RegionId, mut region: Region) {
        region.holds.clear();
        region.attached.clear();
        self.slots[id.0] = region;
        self.closed.push(id.0);
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.slots.iter().flat_map(|region| &region.holds)
    }
}
