//! Entries whose device address comes from outside: the variables of images, and memory that a program maps by hand.

use crate::entries::EntryId;
use crate::{DeviceAddr, Entry, EntryOrigin, HostAddr, HostRange, Map, MapError, Plan, Site};

/// A `declare target` variable of a loaded image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    pub host: HostRange,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Always present, here.
    At(DeviceAddr),
    /// A `link` variable that lies here whenever it is mapped.
    LinkAt(DeviceAddr),
    /// A `link` variable that device code reaches through the pointer here.
    LinkThrough(DeviceAddr),
}

impl Map {
    /// A variable that several images list is declared once. Entries in its way are of memory that has since been freed.
    pub fn declare(&mut self, variable: Variable, plan: &mut Plan) {
        if variable.host.is_empty() {
            return;
        }
        let Storage::At(device) = variable.storage else {
            self.links.entry(variable.host.start).or_insert(variable);
            return;
        };
        if self.entry_overlapping(variable.host).is_none_or(|entry| entry.origin != EntryOrigin::Image) {
            self.remove_overlapping(variable.host, plan);
            self.insert_permanent(variable.host, device, EntryOrigin::Image, Site::default(), plan);
        }
    }

    /// Forgets a variable whose image is unloaded.
    pub fn undeclare(&mut self, host: HostRange, plan: &mut Plan) {
        self.links.remove(&host.start);
        self.remove_overlapping(host, plan);
    }

    /// Maps `host` to memory that the program owns. OpenMP allows the same association to be made again.
    pub fn associate(
        &mut self,
        host: HostRange,
        device: DeviceAddr,
        origin: EntryOrigin,
        site: Site,
        plan: &mut Plan,
    ) -> Result<(), MapError> {
        if host.end().0 == usize::MAX {
            return Err(MapError::Wraps(host));
        }
        match self.entry_overlapping(host.or_first_byte()) {
            None => {
                self.insert_permanent(host.or_first_byte(), device, origin, site, plan);
                Ok(())
            }
            Some(entry)
                if origin == EntryOrigin::Associated
                    && entry.host.covers(host)
                    && entry.to_device(host.start) == device =>
            {
                Ok(())
            }
            Some(entry) => Err(MapError::AlreadyMapped { section: host, neighbour: entry.into() }),
        }
    }

    /// Undoes [`Map::associate`], whatever holds the data.
    pub fn disassociate(&mut self, addr: HostAddr, origin: EntryOrigin, plan: &mut Plan) -> Result<(), MapError> {
        let id = self.entries.at(addr).ok_or(MapError::NotPresent(addr.span(1)))?;
        let entry = &self.entries[id];
        if entry.origin != origin || entry.host.start != addr {
            return Err(MapError::NotAssociated { addr, neighbour: entry.into() });
        }
        self.remove_with_members(id, plan);
        Ok(())
    }

    /// Removes everything but the images' variables, as shutting a device down does.
    pub fn clear(&mut self, plan: &mut Plan) {
        let ids: Vec<EntryId> =
            self.entries.ids().filter(|&id| self.entries[id].origin != EntryOrigin::Image).collect();
        for id in ids {
            if self.entries.is_live(id) {
                self.remove_with_members(id, plan);
            }
        }
    }

    #[inline]
    pub(crate) fn link_at(&self, addr: HostAddr) -> Option<Variable> {
        if self.links.is_empty() {
            return None;
        }
        self.links.range(..=addr).next_back().map(|(_, &link)| link).filter(|link| link.host.contains(addr))
    }

    fn insert_permanent(
        &mut self,
        host: HostRange,
        device: DeviceAddr,
        origin: EntryOrigin,
        site: Site,
        plan: &mut Plan,
    ) {
        let born = self.next_serial();
        let id = self.entries.insert(Entry::new(host, device, origin, site, born), plan);
        self.touch(id);
    }

    fn remove_overlapping(&mut self, host: HostRange, plan: &mut Plan) {
        while let Some(id) = self.entries.overlapping(host.or_first_byte()) {
            self.remove_with_members(id, plan);
        }
    }
}
