//! One mapping or device allocation: where its copies lie, their history, and the directives that have touched it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use events::{DeviceView, Origin};
use map::{DeviceAddr, HostAddr, HostRange, Model, Site};
use smallvec::SmallVec;
use sys::{Access, PAGE};

use crate::frames::LiveFrame;
use crate::model::Side::{self, Device, Host};
use crate::model::budget::Account;
use crate::model::history::{Copies, Flags, History, Problem};
use crate::protection::Protection;
use crate::ranges::span_of;

/// Up to this size, every access to a suspect page is worth stepping.
const LARGEST_SMALL: usize = 256 << 10;
const WIDEST_LOAD: usize = 64;

pub type AreaId = u64;

#[derive(Clone, Copy)]
pub struct Place {
    pub on: &'static dyn DeviceView,
    pub device: DeviceAddr,
    /// `None` for memory that the program allocated on the device.
    pub host: Option<HostAddr>,
    pub len: usize,
    /// Data that has been unmapped is remembered while the host may yet read a stale value.
    pub is_mapped: bool,
}

#[derive(Clone, Default)]
pub struct Story {
    pub last_transfer: Option<Site>,
    pub last_copy_out: Option<Site>,
    /// An exit that asked for a copy to the host, which a count prevented.
    pub undone_exit: Option<Site>,
    /// An exit that removed it while a data region held it.
    pub deleted_at: Option<Site>,
    pub loss: Option<Loss>,
    /// The offsets of its pointers that have another value on the device.
    pub attached: BTreeSet<usize>,
}

/// How the device's newer values came to be lost.
#[derive(Clone, Copy)]
pub enum Loss {
    /// They were not copied back from the data that this directive mapped.
    Dropped(Site),
    Overwritten(Site),
}

pub struct Area {
    pub place: Place,
    pub history: History,
    pub story: Story,
    pub model: Model,
    pub mapped_at: Site,
    /// How many kernels had run by then.
    pub mapped_after: u64,
    pub account: Account,
    /// It is watched whatever that costs.
    pub is_exact: bool,
    pub is_declared: bool,
    /// No other data shares its device pages, so an access to the rest of them is out of bounds.
    pub is_guarded: bool,
    /// MPI writes to it unseen, so a byte that has its old value on the device may yet be new.
    pub is_mpi_buffer: bool,
    /// For unmapped data on a stack.
    pub frame: Option<LiveFrame>,
    /// The stale bytes of an upload that is under way.
    pub arriving: Vec<Flags>,
}

pub struct View<'a>(Place, &'a Protection);

impl Copies for View<'_> {
    fn read(&self, side: Side, offsets: Range<usize>) -> Option<Vec<u8>> {
        let Place { on, device, host, is_mapped, .. } = self.0;
        match side {
            Host => self.1.read(host?.plus(offsets.start).span(offsets.len())),
            Device => {
                let (inspector, mut bytes) = (on.inspector().filter(|_| is_mapped)?, vec![0; offsets.len()]);
                inspector.peek(device.plus(offsets.start), &mut bytes).then_some(bytes)
            }
        }
    }
}

impl Place {
    pub fn view(self, protection: &Protection) -> View<'_> {
        View(self, protection)
    }

    pub fn host_range(self) -> HostRange {
        self.host.map(|host| host.span(self.len)).unwrap_or_default()
    }

    /// Empty if that side has no copy.
    pub fn range(self, side: Side) -> Range<usize> {
        let start = if side == Host { self.host } else { self.is_mapped.then(|| self.device.untranslated()) };
        start.map_or(0..0, |start| start.0..start.0 + self.len)
    }

    /// The offsets of its bytes among `addresses`.
    pub fn offsets(self, side: Side, addresses: &Range<usize>) -> Range<usize> {
        let own = self.range(side);
        let [start, end] = [addresses.start, addresses.end].map(|it| it.clamp(own.start, own.end) - own.start);
        start..end
    }

    pub fn addresses(self, side: Side, offsets: &Range<usize>) -> Range<usize> {
        let own = self.range(side);
        (own.start + offsets.start).min(own.end)..(own.start + offsets.end).min(own.end)
    }
}

fn may_be_pointer(word: u64) -> bool {
    (1 << 40..1 << 47).contains(&word) && word.is_multiple_of(8)
}

impl Area {
    pub fn new(origin: Origin, place: Place, account: Account, mapped_after: u64) -> Self {
        let (is_exact, is_declared, is_guarded, is_mpi_buffer, frame, arriving) = Default::default();
        let history = History::new(place.host.unwrap_or(place.device.untranslated()).0, place.len);
        let (story, model, mapped_at) = (Story::default(), origin.model, origin.site);
        Self {
            place,
            history,
            story,
            model,
            mapped_at,
            mapped_after,
            account,
            is_exact,
            is_declared,
            is_guarded,
            is_mpi_buffer,
            frame,
            arriving,
        }
    }

    pub fn is_small(&self) -> bool {
        self.place.len <= LARGEST_SMALL
    }

    pub fn poison(&mut self, protection: &Protection) {
        let Some(inspector) = self.place.on.inspector() else { return };
        for piece in self.history.pieces(0..self.place.len) {
            inspector.poke(self.place.device.plus(piece.start), &self.history.poison(&piece));
        }
        self.history.begin_unwritten(&self.place.view(protection));
    }

    /// A declared variable's base is the device's initial value, except for pointers, which differ between sides.
    pub fn note_initial_value(&mut self, protection: &Protection) {
        let (view, len) = (self.place.view(protection), self.place.len);
        self.history.equal(0..len, &view);
        let is_address = |word: &[u8; 8]| (1 << 22..1 << 47).contains(&u64::from_ne_bytes(*word));
        for start in (0..len).step_by(PAGE) {
            let [host, device] =
                [Host, Device].map(|side| view.read(side, start..len.min(start + PAGE)).unwrap_or_default());
            for (index, (host, device)) in host.as_chunks().0.iter().zip(device.as_chunks().0).enumerate() {
                if host != device && is_address(host) && is_address(device) {
                    self.history.rebase(Host, start + 8 * index..start + 8 * index + 8, &view);
                }
            }
        }
    }

    /// Adds its flags to those of a page. Returns whether it had any.
    pub fn add_flags(
        &self,
        side: Side,
        page: usize,
        mask: &mut Option<Box<[u8; PAGE]>>,
        protection: &Protection,
    ) -> bool {
        let (offsets, start) = (self.place.offsets(side, &(page..page + PAGE)), self.place.range(side).start);
        let pieces = self.history.flags(side, offsets, &self.place.view(protection));
        for (offset, flags) in &pieces {
            let mask = &mut mask.get_or_insert_with(|| Box::new([0; PAGE]))[start + offset - page..];
            mask.iter_mut().zip(flags).for_each(|(known, flag)| *known |= flag);
        }
        !pieces.is_empty()
    }

    /// What is wrong with a read, and at which offset.
    pub fn check_read(
        &self,
        side: Side,
        access: &Access,
        is_piece: bool,
        protection: &Protection,
    ) -> Option<(Problem, usize)> {
        let (addresses, view) = (span_of(access), self.place.view(protection));
        // A vector load that starts before the data is a string routine's over-read.
        let is_meant =
            addresses.start >= self.place.range(side).start || addresses.len() > WIDEST_LOAD || access.is_exact;
        let offsets =
            Some(self.place.offsets(side, &addresses)).filter(|it| access.reads && is_meant && !it.is_empty())?;
        // The rest of a wider read is other data, so this part may be padding.
        let is_piece = is_piece || offsets.len() < addresses.len();
        self.history.check_read(side, offsets, is_piece, &view).filter(|&(problem, offset)| match (side, problem) {
            (Device, Problem::Stale | Problem::Lost) => !self.is_mpi_buffer,
            (Host, Problem::Stale) => !self.holds_device_pointer(offset, &view),
            _ => true,
        })
    }

    /// A read among these addresses has been reported. More would only repeat it.
    pub fn dismiss(&mut self, side: Side, problem: Problem, addresses: &Range<usize>, protection: &Protection) {
        self.history.may_hold_poison[side as usize] &= problem != Problem::Unwritten;
        self.history.forget(side, self.place.offsets(side, addresses), &self.place.view(protection));
    }

    /// Whether the device's word at `offset` points to device memory. Copying such a word to the host would be useless.
    fn holds_device_pointer(&self, offset: usize, view: &View) -> bool {
        let start = offset.saturating_sub(self.place.device.plus(offset).0 as usize % 8);
        let word = view.read(Device, start..self.place.len.min(start + 8)).and_then(|bytes| bytes.try_into().ok());
        let is_readable = |addr| self.place.on.inspector().is_some_and(|it| it.peek(DeviceAddr(addr), &mut [0]));
        word.map(u64::from_ne_bytes).is_some_and(|word| may_be_pointer(word) && is_readable(word))
    }

    /// Takes the device's own pointers out of what will be lost with its copy. An object that the device has constructed,
    /// such as a container, is not meant to come back at all: it is small, was never transferred, and holds such pointers.
    pub fn forget_device_pointers(&mut self, protection: &Protection) {
        const LARGEST_OBJECT: usize = 1024;
        const LOWEST_HEAP: u64 = 1 << 44;
        let (view, len) = (self.place.view(protection), self.place.len);
        let is_foreign = |word: &[u8; 8]| {
            let word = u64::from_ne_bytes(*word);
            may_be_pointer(word) && word >= LOWEST_HEAP && !protection.is_readable(word as usize)
        };
        for piece in self.history.pieces(0..len) {
            let Some(bytes) = view.read(Device, piece.clone()) else { continue };
            for (index, _) in bytes.as_chunks().0.iter().enumerate().filter(|(_, word)| is_foreign(word)) {
                let is_object = len < LARGEST_OBJECT && self.story.last_transfer.is_none();
                let word = piece.start + 8 * index..piece.start + 8 * index + 8;
                self.history.forget(Host, if is_object { 0..len } else { word }, &view);
            }
        }
    }
}

/// Areas overlap on the host, so each is listed by its size's logarithm and its start.
#[derive(Default)]
pub struct Areas {
    all: BTreeMap<AreaId, Area>,
    indexes: [BTreeMap<u32, BTreeSet<(usize, AreaId)>>; 2],
    last_id: AreaId,
}

impl Areas {
    pub fn add(&mut self, area: Area) -> AreaId {
        self.last_id += 1;
        for side in [Host, Device] {
            let range = area.place.range(side);
            if let Some(class) = range.len().checked_ilog2() {
                self.indexes[side as usize].entry(class).or_default().insert((range.start, self.last_id));
            }
        }
        self.all.insert(self.last_id, area);
        self.last_id
    }

    pub fn remove(&mut self, id: AreaId) -> Option<Area> {
        let area = self.all.remove(&id)?;
        for (index, range) in self.indexes.iter_mut().zip([Host, Device].map(|side| area.place.range(side))) {
            index.retain(|_, starts| !(starts.remove(&(range.start, id)) && starts.is_empty()));
        }
        Some(area)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Area> {
        self.all.values()
    }

    /// Those with bytes among `addresses` on a device, or else on the host.
    pub fn find(&self, device: Option<usize>, addresses: &Range<usize>) -> SmallVec<[AreaId; 4]> {
        let side = if device.is_some() { Device } else { Host };
        let classes = self.indexes[side as usize].iter().filter(|_| !addresses.is_empty());
        let near = classes.flat_map(|(class, starts)| {
            starts.range((addresses.start.saturating_sub(2 << class), 0)..(addresses.end, 0))
        });
        let is_it = |id: &AreaId| {
            let place = self[*id].place;
            place.range(side).end > addresses.start && device.is_none_or(|device| device == place.on.number())
        };
        near.map(|&(_, id)| id).filter(is_it).collect()
    }
}

impl std::ops::Index<AreaId> for Areas {
    type Output = Area;

    fn index(&self, id: AreaId) -> &Area {
        &self.all[&id]
    }
}

impl std::ops::IndexMut<AreaId> for Areas {
    fn index_mut(&mut self, id: AreaId) -> &mut Area {
        self.all.get_mut(&id).expect("an id is used only while its area exists")
    }
}
