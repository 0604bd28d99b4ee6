//! The entries, and their indexes by host and by device address.

use std::cell::Cell;
use std::ops;

use crate::index::Index;
use crate::tally::Change;
use crate::{Block, DeviceAddr, HostAddr, HostRange, Note, Plan, Site, Tally};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId(u32);

/// How an entry came to be. The last three are permanent: no count removes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EntryOrigin {
    #[default]
    Clause,
    /// A pointer or descriptor that the compiler maps beside the program's data.
    Compiler,
    /// A `declare target` variable.
    Image,
    /// `omp_target_associate_ptr`.
    Associated,
    /// `acc_map_data`.
    MapData,
}

impl EntryOrigin {
    #[inline]
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Clause | Self::Compiler)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub host: HostRange,
    pub device: DeviceAddr,
    pub origin: EntryOrigin,
    /// Where it was mapped.
    pub site: Site,
    /// Meaningful in the entry that `counted_at` names.
    pub(crate) tally: Tally,
    /// The entry itself, or the first member of a struct whose members share one count.
    pub(crate) counted_at: EntryId,
    /// Of length 0 when the memory is not the map's to release.
    pub(crate) block: Block,
    /// Links the entries that share `block` in a ring.
    pub(crate) next_in_block: EntryId,
    /// The construct that made the entry, which tells it from others that had its slot. 0 in a vacant slot.
    pub(crate) born: u64,
    /// The last construct that changed `tally`.
    pub(crate) counted: u64,
    /// A hash of the translated descriptor or pointer that was last sent here.
    pub(crate) sent: u64,
    /// In an entry of the compiler's: the host's pointer at its start, when a clause last named it.
    pub(crate) pointer: HostAddr,
    pub(crate) ever_attached: bool,
}

impl Entry {
    pub(crate) fn new(host: HostRange, device: DeviceAddr, origin: EntryOrigin, site: Site, born: u64) -> Self {
        Self { host, device, origin, site, born, ..Self::default() }
    }

    /// Also for an address outside the entry, such as the base of an array of which it is a section.
    #[inline]
    pub fn to_device(&self, addr: HostAddr) -> DeviceAddr {
        self.device.plus(addr.offset_from(self.host.start))
    }

    #[inline]
    pub fn to_host(&self, addr: DeviceAddr) -> HostAddr {
        self.host.start.plus(addr.offset_from(self.device))
    }

    fn overlaps_device(&self, addr: DeviceAddr, len: u64) -> bool {
        self.device.0 < addr.0.saturating_add(len) && addr < self.device.plus(self.host.len)
    }
}

#[derive(Default)]
struct DeviceIndex {
    index: Index,
    /// Entries on device memory that another entry has too, which a program can arrange by hand.
    aliases: Vec<EntryId>,
}

/// The start of each section that was lately found, and its entry then. A call site asks for the same sections each time.
struct Recent([Cell<(HostAddr, EntryId)>; 64]);

impl Default for Recent {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Cell::default()))
    }
}

impl Recent {
    #[inline]
    fn slot(&self, start: HostAddr) -> &Cell<(HostAddr, EntryId)> {
        &self.0[start.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58]
    }
}

#[derive(Default)]
pub(crate) struct Entries {
    slots: Vec<Entry>,
    vacant: Vec<EntryId>,
    by_host: Index,
    recent: Recent,
    /// No entry reaches past this. Most lookups that fail are for a pointer on the stack, which mostly lies higher.
    ceiling: HostAddr,
    /// Built at the first question from the device's side, which most programs never ask, and kept up from then on.
    by_device: Option<DeviceIndex>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = EntryId> {
        (0..self.slots.len() as u32).map(EntryId).filter(|&id| self.is_live(id))
    }

    #[inline]
    pub fn is_live(&self, id: EntryId) -> bool {
        self[id].born != 0
    }

    #[inline]
    pub fn at(&self, addr: HostAddr) -> Option<EntryId> {
        self.overlapping(addr.span(1))
    }

    /// The last entry that shares a byte with `section`, which must not be empty.
    #[inline(always)]
    pub fn overlapping(&self, section: HostRange) -> Option<EntryId> {
        if section.start < self.ceiling { self.search(section) } else { None }
    }

    /// [`Entries::overlapping`], for a clause's section. Entries do not overlap, so one that still covers it is the answer.
    #[inline(always)]
    pub fn overlapping_again(&self, section: HostRange) -> Option<EntryId> {
        let slot = self.recent.slot(section.start);
        let (start, id) = slot.get();
        let covers = |entry: &Entry| entry.born != 0 && entry.host.covers(section);
        if start == section.start && self.slots.get(id.0 as usize).is_some_and(covers) {
            return Some(id);
        }
        self.overlapping(section).inspect(|&id| slot.set((section.start, id)))
    }

    #[inline]
    fn search(&self, section: HostRange) -> Option<EntryId> {
        let id = EntryId(self.by_host.floor(section.end().0 as u64 - 1)?);
        (self[id].host.end() > section.start).then_some(id)
    }

    /// Every entry that shares a byte with `section`, last first.
    #[inline]
    pub fn all_overlapping(&self, mut section: HostRange) -> impl Iterator<Item = EntryId> {
        std::iter::from_fn(move || {
            let id = if section.is_empty() { None } else { self.overlapping(section) }?;
            section = HostRange::between(section.start, self[id].host.start);
            Some(id)
        })
    }

    pub fn overlapping_device(&mut self, addr: DeviceAddr, len: u64) -> Option<EntryId> {
        if self.by_device.is_none() {
            let mut by_device = DeviceIndex::default();
            self.ids().for_each(|id| by_device.add(&self.slots, id));
            self.by_device = Some(by_device);
        }
        let by_device = self.by_device.as_ref()?;
        let is_alias = |id: &EntryId| self[*id].overlaps_device(addr, len);
        by_device.overlapping(&self.slots, addr, len).or_else(|| by_device.aliases.iter().copied().find(is_alias))
    }

    #[inline]
    pub fn tally(&self, id: EntryId) -> Tally {
        self[self[id].counted_at].tally
    }

    /// Whether the entry's counts have run out.
    #[inline]
    pub fn is_leaving(&self, id: EntryId) -> bool {
        self[id].origin.is_counted() && !self.tally(id).holds()
    }

    #[inline]
    pub fn count(&mut self, id: EntryId, change: Change, plan: &mut Plan) {
        let counted_at = self[id].counted_at;
        let entry = &mut self[counted_at];
        if entry.origin.is_counted() {
            entry.tally = entry.tally.after(change);
            plan.note(|| Note::Counted { host: entry.host, tally: entry.tally });
        }
    }

    /// True the first time that construct `serial` asks about this entry's count.
    #[inline]
    pub fn first_visit(&mut self, id: EntryId, serial: u64) -> bool {
        let counted_at = self[id].counted_at;
        std::mem::replace(&mut self[counted_at].counted, serial) != serial
    }

    /// Adds an entry that overlaps none on the host, alone in its block and with a count of its own.
    #[inline(always)]
    pub fn insert(&mut self, mut entry: Entry, plan: &mut Plan) -> EntryId {
        let id = self.vacant.pop().unwrap_or(EntryId(self.slots.len() as u32));
        (entry.counted_at, entry.next_in_block) = (id, id);
        plan.note(|| Note::Created { host: entry.host, device: entry.device, origin: entry.origin });
        self.ceiling = self.ceiling.max(entry.host.end());
        self.by_host.insert(entry.host.start.0 as u64, id.0);
        match self.slots.get_mut(id.0 as usize) {
            Some(slot) => *slot = entry,
            None => self.slots.push(entry),
        }
        if let Some(by_device) = &mut self.by_device {
            by_device.add(&self.slots, id);
        }
        id
    }

    /// Puts `id` in the ring of `sibling`'s block.
    pub fn share_block(&mut self, id: EntryId, sibling: EntryId) {
        self[id].next_in_block = std::mem::replace(&mut self[sibling].next_in_block, id);
    }

    /// The entries that share `id`'s block, itself first.
    pub fn in_block(&self, id: EntryId) -> impl Iterator<Item = EntryId> {
        std::iter::successors(Some(id), move |&at| Some(self[at].next_in_block).filter(|&next| next != id))
    }

    /// Removes one entry, and releases its block if no other uses that.
    #[inline(always)]
    pub fn remove(&mut self, id: EntryId, plan: &mut Plan) {
        let Entry { host, device, block, next_in_block, .. } = self[id];
        self[id].born = 0;
        self.vacant.push(id);
        self.by_host.remove(host.start.0 as u64);
        if host.end() == self.ceiling {
            self.ceiling = host.start;
        }
        if let Some(by_device) = &mut self.by_device {
            match by_device.aliases.iter().position(|&alias| alias == id) {
                Some(at) => _ = by_device.aliases.swap_remove(at),
                None => _ = by_device.index.remove(device.0),
            }
        }
        plan.note(|| Note::Removed { host, device });
        if next_in_block != id {
            let before = self.in_block(id).last().unwrap_or(id);
            self[before].next_in_block = next_in_block;
        } else if block.len > 0 {
            plan.released.push(block);
        }
    }

    /// Whether both indexes lead to this entry and to no other at its addresses.
    pub fn is_indexed(&self, id: EntryId) -> bool {
        let entry = &self[id];
        let by_device = |by_device: &DeviceIndex| {
            by_device.aliases.contains(&id) || by_device.index.floor(entry.device.0) == Some(id.0)
        };
        let alone = self.all_overlapping(entry.host).eq([id]);
        let before = entry.host.start.0.checked_sub(1).and_then(|last| self.at(HostAddr(last)));
        alone
            && before.is_none_or(|before| self[before].host.end() == entry.host.start)
            && self.by_device.as_ref().is_none_or(by_device)
    }

    /// Whether the indexes have as many keys as there are entries.
    pub fn index_sizes_agree(&self) -> bool {
        let by_device = |by_device: &DeviceIndex| by_device.index.len() + by_device.aliases.len() == self.len();
        self.by_host.len() == self.len() && self.by_device.as_ref().is_none_or(by_device)
    }
}

impl DeviceIndex {
    #[inline]
    fn overlapping(&self, slots: &[Entry], addr: DeviceAddr, len: u64) -> Option<EntryId> {
        let id = self.index.floor(addr.0.saturating_add(len.saturating_sub(1)))?;
        slots[id as usize].overlaps_device(addr, len).then_some(EntryId(id))
    }

    fn add(&mut self, slots: &[Entry], id: EntryId) {
        let entry = &slots[id.0 as usize];
        if entry.device.0 == u64::MAX || self.overlapping(slots, entry.device, entry.host.len as u64).is_some() {
            self.aliases.push(id);
        } else {
            self.index.insert(entry.device.0, id.0);
        }
    }
}

impl ops::Index<EntryId> for Entries {
    type Output = Entry;

    #[inline]
    fn index(&self, id: EntryId) -> &Entry {
        &self.slots[id.0 as usize]
    }
}

impl ops::IndexMut<EntryId> for Entries {
    #[inline]
    fn index_mut(&mut self, id: EntryId) -> &mut Entry {
        &mut self.slots[id.0 as usize]
    }
}
