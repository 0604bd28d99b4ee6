//! What is on one device, as the events have told it.

use std::collections::BTreeMap;

use events::{DeviceView, Direction, MARGIN, Origin, Transfer};
use map::{DeviceAddr, EntryOrigin, HostAddr, HostRange, Note, Site};

/// The high half of each four bytes of a margin. They are a NaN as a float or a double, and an entry's number follows.
const MARGIN_MARK: u32 = 0x7ffb_0000;

/// How many entries may lie between a pointer and its section.
const NEAR_ENTRIES: usize = 16;

pub fn may_be_address(word: u64) -> bool {
    (1 << 16..1 << 47).contains(&word)
}

pub struct Entry {
    pub host: HostRange,
    pub device: DeviceAddr,
    pub origin: EntryOrigin,
    pub mapped_at: Site,
    /// Whether the device has ever had the host's values.
    pub was_sent: bool,
    /// Once the program has its device address: what the device held when that was last known.
    pub mirror: Option<Vec<u8>>,
    /// The parts of its margins that are no other entry's.
    pub margins: Vec<(DeviceAddr, usize)>,
    number: u16,
}

impl Entry {
    pub fn to_device(&self, addr: HostAddr) -> DeviceAddr {
        self.device.plus(addr.offset_from(self.host.start))
    }

    pub fn margin_pattern(&self, (start, len): (DeviceAddr, usize)) -> Vec<u8> {
        let word = (MARGIN_MARK | u32::from(self.number)).to_ne_bytes();
        (0..len).map(|at| word[(start.0 as usize + at) % word.len()]).collect()
    }
}

#[derive(Default)]
pub struct Entries {
    by_host: BTreeMap<HostAddr, Entry>,
    /// The length of each entry or allocation, and an entry's start on the host.
    by_device: BTreeMap<DeviceAddr, (usize, Option<HostAddr>)>,
    /// The program may have put a device address in its data.
    pub has_given_addresses: bool,
    created: u16,
}

impl Entries {
    pub fn follow(&mut self, origin: Origin, notes: &[Note]) {
        let mut created = Vec::new();
        for note in notes {
            match *note {
                Note::Created { host, device, origin: kind } if !host.is_empty() => {
                    self.created = self.created.wrapping_add(1);
                    let (was_sent, mapped_at, number) = (kind == EntryOrigin::Image, origin.site, self.created);
                    let entry = Entry {
                        host,
                        device,
                        origin: kind,
                        mapped_at,
                        was_sent,
                        mirror: None,
                        margins: Vec::new(),
                        number,
                    };
                    self.by_host.insert(host.start, entry);
                    self.by_device.entry(device).or_insert((host.len, Some(host.start)));
                    created.extend((kind == EntryOrigin::Clause).then_some(host.start));
                }
                Note::Removed { host, device } => {
                    self.by_host.remove(&host.start);
                    if self.by_device.get(&device).is_some_and(|&(_, own)| own == Some(host.start)) {
                        self.by_device.remove(&device);
                    }
                }
                _ => {}
            }
        }
        created.into_iter().for_each(|start| _ = self.fill_margins(origin.device, start));
    }

    /// The members of a struct that are mapped one by one lie in one block.
    fn fill_margins(&mut self, view: &dyn DeviceView, start: HostAddr) -> Option<()> {
        let entry = self.by_host.get_mut(&start)?;
        let (first, end) = (entry.device, entry.device.plus(entry.host.len));
        let before = self
            .by_device
            .range(..first)
            .next_back()
            .map(|(start, &(len, _))| first.0.saturating_sub(start.0 + len as u64));
        let after = self.by_device.range(end..).next().map(|(start, _)| start.0 - end.0);
        let [before, after] = [before, after].map(|room| room.map_or(MARGIN, |room| MARGIN.min(room as usize / 2)));
        entry.margins = [(first.minus(before), before), (end, after)].into_iter().filter(|&(_, len)| len > 0).collect();
        entry.margins.iter().all(|&margin| view.write(margin.0, &entry.margin_pattern(margin))).then_some(())
    }

    pub fn transferred(&mut self, view: &dyn DeviceView, transfer: &Transfer) {
        let is_upload = transfer.direction == Direction::ToDevice && !transfer.is_by_address;
        if let Some(entry) = self.holding_mut(transfer.host.start).filter(|_| is_upload) {
            entry.was_sent |= transfer.payload == events::Payload::Data;
            let part = transfer.host.intersection(entry.host);
            let (at, device) = (part.start.offset_from(entry.host.start), entry.to_device(part.start));
            entry.mirror.iter_mut().for_each(|mirror| _ = view.read(device, &mut mirror[at..at + part.len]));
        }
    }

    /// `None` frees it.
    pub fn allocated(&mut self, device: DeviceAddr, len: Option<usize>) {
        self.has_given_addresses = true;
        match len {
            Some(len) => self.by_device.insert(device, (len, None)),
            None => self.by_device.remove(&device),
        };
    }

    pub fn exposed(&mut self, view: &dyn DeviceView, device: DeviceAddr) {
        self.has_given_addresses = true;
        if let Some(entry) =
            self.to_host(device).and_then(|host| self.holding_mut(host)).filter(|it| it.mirror.is_none())
        {
            view.read(entry.device, entry.mirror.insert(vec![0; entry.host.len]));
        }
    }

    pub fn holding(&self, addr: HostAddr) -> Option<&Entry> {
        self.by_host.range(..=addr).next_back().map(|(_, entry)| entry).filter(|entry| entry.host.contains(addr))
    }

    pub fn holding_mut(&mut self, addr: HostAddr) -> Option<&mut Entry> {
        self.by_host.range_mut(..=addr).next_back().map(|(_, entry)| entry).filter(|entry| entry.host.contains(addr))
    }

    pub fn overlapping(&self, range: HostRange) -> impl Iterator<Item = &Entry> {
        self.by_host
            .range(..range.end())
            .rev()
            .map(|(_, entry)| entry)
            .take_while(move |entry| entry.host.overlaps(range))
    }

    fn block_at(&self, addr: DeviceAddr) -> Option<(usize, Option<HostAddr>)> {
        let (&start, &(len, host)) = self.by_device.range(..=addr).next_back()?;
        Some((addr.offset_from(start), host)).filter(|&(offset, _)| offset <= len)
    }

    pub fn is_device_address(&self, addr: DeviceAddr) -> bool {
        self.block_at(addr).is_some()
    }

    pub fn to_host(&self, addr: DeviceAddr) -> Option<HostAddr> {
        self.block_at(addr).and_then(|(offset, host)| Some(host?.plus(offset)))
    }

    /// The entry that two values of a pointer lead to. A pointer to a section may lie before it.
    pub fn pointed_to(&self, host: u64, device: u64) -> Option<&Entry> {
        let addr = Some(HostAddr(host as usize)).filter(|&addr| may_be_address(addr.0 as u64))?;
        let start = self.holding(addr).map_or(addr, |entry| entry.host.start);
        let mut near = self.by_host.range(start..).map(|(_, entry)| entry).take(NEAR_ENTRIES);
        near.find(|entry| entry.device.0.wrapping_sub(entry.host.start.0 as u64) == device.wrapping_sub(host))
    }

    /// The entry whose margin a value has come from, as far as arithmetic has kept a NaN's payload.
    pub fn source_of(&self, high_bits: u32) -> Option<&Entry> {
        let is_marked = high_bits & 0x7fff_0000 == MARGIN_MARK;
        self.by_host.values().find(|entry| is_marked && entry.number == high_bits as u16)
    }
}
