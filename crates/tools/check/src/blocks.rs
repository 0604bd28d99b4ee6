//! Records the device's blocks, live and released, so that a fault's address can be explained.

use std::collections::{BTreeMap, VecDeque};

use map::{DeviceAddr, EntryOrigin, HostRange, Model, Site};

use crate::frames::LiveFrame;

/// Released blocks are remembered until there are this many.
const MOST_RELEASED: usize = 10_000;

/// The map's entry for a block. `None` for memory that the program allocated.
pub type Entry = Option<(HostRange, EntryOrigin)>;

#[derive(Clone, Copy, Debug)]
pub struct BlockInfo {
    pub device: DeviceAddr,
    pub len: usize,
    pub entry: Entry,
    pub mapped_at: Site,
    pub released_at: Option<Site>,
    pub model: Model,
    /// For data on a stack that no region holds.
    pub frame: Option<LiveFrame>,
    /// A finding has told how it came to be left mapped.
    pub is_reported: bool,
}

impl BlockInfo {
    pub fn host(&self) -> HostRange {
        self.entry.map(|(host, _)| host).unwrap_or_default()
    }

    /// 0 for an address inside.
    pub fn distance(&self, addr: DeviceAddr) -> u64 {
        self.device.0.saturating_sub(addr.0).max((addr.0 + 1).saturating_sub(self.device.0 + self.len as u64))
    }
}

/// By device number and address.
#[derive(Default)]
pub struct Blocks {
    all: BTreeMap<(usize, DeviceAddr), BlockInfo>,
    released: VecDeque<(usize, DeviceAddr)>,
    /// The counted entries that the map has now, by their start on the host and their device.
    by_host: BTreeMap<(usize, usize), DeviceAddr>,
}

impl Blocks {
    pub fn add(&mut self, device: usize, block: BlockInfo) {
        let covered = (device, block.device)..(device, block.device.plus(block.len));
        self.all.extract_if(covered, |_, old| old.released_at.is_some()).for_each(drop);
        self.all.insert((device, block.device), block);
        if let Some((host, EntryOrigin::Clause)) = block.entry {
            self.by_host.insert((host.start.0, device), block.device);
        }
    }

    /// The map has dropped the entry, though queued work may still use its block.
    pub fn unmap(&mut self, device: usize, host: HostRange) {
        self.by_host.remove(&(host.start.0, device));
    }

    /// False if the entry lay in memory that the program had allocated, which stays.
    pub fn release(&mut self, device: usize, addr: DeviceAddr, host: Option<HostRange>, site: Site) -> bool {
        let is_it = |block: &&mut BlockInfo| block.entry.map(|(host, _)| host) == host;
        let Some(block) = self.all.get_mut(&(device, addr)).filter(is_it) else { return false };
        block.released_at = Some(site);
        self.released.push_back((device, addr));
        if self.released.len() > MOST_RELEASED
            && let Some(oldest) =
                self.released.pop_front().filter(|key| self.all.get(key).is_some_and(|it| it.released_at.is_some()))
        {
            self.all.remove(&oldest);
        }
        true
    }

    pub fn nearest(&self, device: usize, addr: DeviceAddr) -> Option<&BlockInfo> {
        let before = self.all.range((device, DeviceAddr::NULL)..=(device, addr)).next_back();
        let after = self.all.range((device, addr)..(device + 1, DeviceAddr::NULL)).next();
        before.into_iter().chain(after).map(|(_, block)| block).min_by_key(|block| block.distance(addr))
    }

    /// The block of any device that holds `addr`, with the device's number.
    pub fn holding(&self, addr: DeviceAddr) -> Option<(usize, &BlockInfo)> {
        let devices = self.all.last_key_value().map_or(0, |((device, _), _)| device + 1);
        (0..devices)
            .find_map(|device| Some((device, self.nearest(device, addr).filter(|block| block.distance(addr) == 0)?)))
    }

    /// A mapped entry that has bytes in `host`.
    pub fn mapped_in(&mut self, host: HostRange) -> Option<&mut BlockInfo> {
        let before = self.by_host.range(..(host.start.0, 0)).next_back();
        let mut keys = before.into_iter().chain(self.by_host.range((host.start.0, 0)..(host.end().0, 0)));
        let overlaps = |key: &(usize, DeviceAddr)| self.all.get(key).is_some_and(|block| block.host().overlaps(host));
        let key = keys.find_map(|(&(_, device), &addr)| Some((device, addr)).filter(overlaps))?;
        self.all.get_mut(&key)
    }

    /// What the program has mapped or allocated, and not given back.
    pub fn live(&self) -> impl Iterator<Item = &BlockInfo> {
        let mapped = self.by_host.iter().filter_map(|(&(_, device), &addr)| self.all.get(&(device, addr)));
        mapped.chain(self.all.values().filter(|block| block.entry.is_none() && block.released_at.is_none()))
    }
}
