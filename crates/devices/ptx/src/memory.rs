//! The address space that all devices and the host share, and the regions that are live in it.
//!
//! Device memory has addresses at which the host maps nothing, so a device pointer faults on the host as it does with
//! a real card. Addresses are handed out in rising order with gaps, so that overruns and stale pointers hit nothing.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::error::{Error, Result, require};
use crate::host;
use crate::inspect::{self, Offsets, WATCH_CHANGES};
use crate::limits::{DEVICE_MEMORY, MAX_DEVICES};
use crate::syntax::Space;

pub const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000..0x3f00_0000_0000;
pub const SHARED_WINDOW: u64 = 0x3f01_0000_0000;
pub const LOCAL_WINDOW: u64 = 0x3f02_0000_0000;
pub const WINDOW_SIZE: u64 = 1 << 32;
pub const CODE_START: u64 = 0x3f10_0000_0000;

/// The alignment that `cuMemAlloc` promises, and the least distance between two regions.
const GAP: u64 = 256;
/// The distance between two regions that a checker can watch.
const GUARD: u64 = 64 << 10;
/// How far to look for a page that is watched, in either direction.
const UNWATCHED_RUN: usize = 64;
pub const PAGE: u64 = 4096;
/// The widest single access.
const WORD: usize = 8;
/// What memory holds until it is written: a NaN as a float or a double, an integer far from zero, and no address.
pub const FRESH: u64 = 0xfffa_dead_fffa_dead;
/// Fresh memory up to this size is filled at once. More is mapped, so that only what is touched takes the host's.
const FILLED_BYTES: u64 = 256 << 10;

pub fn addresses_of(device: usize) -> Range<u64> {
    const SHARE: u64 = (DEVICE_ADDRESSES.end - DEVICE_ADDRESSES.start) / MAX_DEVICES as u64;
    let start = DEVICE_ADDRESSES.start + device as u64 * SHARE;
    start..start + SHARE
}

/// What turns an address in this space into a generic one.
pub fn window(space: Space) -> u64 {
    match space {
        Space::Global | Space::Const => 0,
        Space::Shared => SHARED_WINDOW,
        Space::Local => LOCAL_WINDOW,
    }
}

/// Host memory whose last word can be read whole.
pub struct Storage {
    start: NonNull<u8>,
    source: Source,
}

enum Source {
    Heap(Layout),
    Mmap(usize),
    Borrowed,
}

// SAFETY: it is plain memory, and device code reaches it through atomic accesses only.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    fn zeroed(size: u64) -> Result<Storage> {
        Self::on_heap(size, alloc::alloc_zeroed)
    }

    fn on_heap(size: u64, allocate: unsafe fn(Layout) -> *mut u8) -> Result<Storage> {
        let layout = Layout::array::<u64>(size as usize / WORD + 1).or(Err(Error::OutOfMemory))?;
        // SAFETY: the layout is not empty.
        let start = unsafe { allocate(layout) };
        Ok(Storage { start: NonNull::new(start).ok_or(Error::OutOfMemory)?, source: Source::Heap(layout) })
    }

    pub fn fresh(size: u64) -> Result<Storage> {
        // A checker writes all of it anyway.
        if size > FILLED_BYTES * if inspect::is_on() { 8 } else { 1 } {
            return Storage::fresh_pages(size + WORD as u64);
        }
        let storage = Storage::on_heap(size, alloc::alloc)?;
        // SAFETY: these are the words that have just been allocated.
        unsafe { std::slice::from_raw_parts_mut(storage.as_ptr().cast(), size as usize / WORD + 1) }
            .fill(MaybeUninit::new(FRESH));
        Ok(storage)
    }

    fn fresh_pages(size: u64) -> Result<Storage> {
        let size = size.next_multiple_of(PAGE);
        let storage = Storage::pages(size)?;
        let Some((file, piece)) = pattern_file(size) else {
            // SAFETY: the mapping has these words.
            unsafe { std::slice::from_raw_parts_mut(storage.as_ptr().cast(), size as usize / WORD) }.fill(FRESH);
            return Ok(storage);
        };
        for offset in (0..size as usize).step_by(piece) {
            let (start, length) = (storage.as_ptr().wrapping_add(offset).cast(), piece.min(size as usize - offset));
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_FIXED);
            // SAFETY: this replaces pages of the storage, which nothing else knows yet.
            let mapped = unsafe { libc::mmap(start, length, access, flags, file.as_raw_fd(), 0) };
            require(mapped == start, Error::OutOfMemory)?;
        }
        Ok(storage)
    }

    fn pages(size: u64) -> Result<Storage> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches nothing that exists.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or(Error::OutOfMemory)?;
        Ok(Storage { start, source: Source::Mmap(size as usize) })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

/// A file of `FRESH` and its length, to be mapped side by side over `size` bytes. The process's limits may forbid one.
fn pattern_file(size: u64) -> Option<(File, usize)> {
    const MOST_MAPPINGS: u64 = 256;
    let length = (size / MOST_MAPPINGS).max(FILLED_BYTES).min(size).next_multiple_of(PAGE);
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the name is a string, and the new descriptor has no other owner.
    let mut file = unsafe {
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        File::from_raw_fd(Some(libc::memfd_create(c"ptx-fresh".as_ptr(), libc::MFD_CLOEXEC)).filter(|&it| it >= 0)?)
    };
    (length <= limit.rlim_cur).then_some(())?;
    file.write_all(&FRESH.to_ne_bytes().repeat(length as usize / WORD)).ok()?;
    Some((file, length as usize))
}

impl Drop for Storage {
    fn drop(&mut self) {
        match self.source {
            // SAFETY: `zeroed` allocated it with this layout.
            Source::Heap(layout) => unsafe { alloc::dealloc(self.as_ptr(), layout) },
            // SAFETY: `pages` mapped exactly this.
            Source::Mmap(size) => _ = unsafe { libc::munmap(self.as_ptr().cast(), size) },
            Source::Borrowed => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From `cuMemAlloc`.
    Device,
    /// The same, for a checker.
    Watchable,
    Variable,
    Constant,
    /// From `malloc` in device code, and closed to the driver's calls.
    Heap,
    Managed,
    /// From `cuMemHostAlloc`.
    Pinned,
    Registered {
        writable: bool,
    },
}

impl Kind {
    pub fn is_host(self) -> bool {
        matches!(self, Kind::Pinned | Kind::Registered { .. })
    }

    pub fn is_at_host_address(self) -> bool {
        self.is_host() || self == Kind::Managed
    }

    pub fn device_may_write(self) -> bool {
        !matches!(self, Kind::Constant | Kind::Registered { writable: false })
    }
}

/// The context that a region belongs to, and its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub context: usize,
    pub device: usize,
}

pub struct Region {
    pub start: u64,
    pub size: u64,
    pub kind: Kind,
    pub owner: Owner,
    /// Never that of another region, even one that was at the same address.
    pub id: u64,
    storage: Storage,
    /// For each page, if the region can be watched.
    watched: Box<[AtomicBool]>,
}

impl Region {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    /// Where the host keeps the byte at this address.
    pub fn pointer(&self, address: u64) -> *mut u8 {
        self.storage.as_ptr().wrapping_add(address.wrapping_sub(self.start) as usize)
    }

    /// False if these are not pages that can be watched.
    pub fn watch(&self, first_page: u64, size: u64, is_on: bool) -> bool {
        let first = ((first_page - self.start) / PAGE) as usize;
        let Some(pages) = self.watched.get(first..first + size.div_ceil(PAGE) as usize) else { return false };
        pages.iter().for_each(|page| page.store(is_on, Ordering::Relaxed));
        WATCH_CHANGES.fetch_add(is_on.into(), Ordering::Release);
        true
    }

    /// The addresses around this one at which such accesses need no report. If it needs one, all addresses, and `true`.
    pub fn quiet_around(&self, address: u64, reads: bool, writes: bool) -> (Range<u64>, bool) {
        let (all, is_watched) = self.alike_around(address);
        let page = address - (address - self.start) % PAGE;
        let Some(filter) = inspect::FILTER.get().filter(|_| is_watched) else {
            return (all, is_watched);
        };
        let mut quiet = 0..usize::MAX;
        for writes in [reads.then_some(false), writes.then_some(true)].into_iter().flatten() {
            // SAFETY: the storage of a region that can be watched has whole pages.
            let Offsets(start, end) = unsafe { filter(page, self.pointer(page), (address - page) as usize, writes) };
            quiet = quiet.start.max(start)..quiet.end.min(end);
        }
        if quiet.end > PAGE as usize {
            self.watch(page, PAGE, false);
            return self.alike_around(address);
        }
        let quiet = page + quiet.start as u64..self.end().min(page + quiet.end as u64);
        if quiet.contains(&address) { (quiet, false) } else { (all, true) }
    }

    /// The addresses around this one that are watched, or not, as it is.
    fn alike_around(&self, address: u64) -> (Range<u64>, bool) {
        let page = ((address - self.start) / PAGE) as usize;
        let is_open = |page: &&AtomicBool| !page.load(Ordering::Relaxed);
        if self.watched.get(page).is_none_or(|page| !is_open(&page)) {
            return (self.start..self.end(), page < self.watched.len());
        }
        let below = self.watched[..page].iter().rev().take(UNWATCHED_RUN).take_while(is_open).count();
        let above = self.watched[page + 1..].iter().take(UNWATCHED_RUN).take_while(is_open).count();
        let [start, end] = [page - below, page + 1 + above].map(|page| self.start + page as u64 * PAGE);
        (start..end.min(self.end()), false)
    }
}

struct AddressSpace {
    regions: BTreeMap<u64, Arc<Region>>,
    /// For each half of each device's addresses. What can be watched lies in the upper, away from stacks and `malloc`.
    next: [[u64; 2]; MAX_DEVICES],
    used: [u64; MAX_DEVICES],
}

static SPACE: RwLock<AddressSpace> =
    RwLock::new(AddressSpace { regions: BTreeMap::new(), next: [[0; 2]; MAX_DEVICES], used: [0; MAX_DEVICES] });

/// A checker's signal handler takes the lock too. It may interrupt a reader, so no writer may queue ahead of it.
fn spin_if_inspected<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    inspect::is_on().then(|| {
        loop {
            match attempt() {
                Some(guard) => break guard,
                None => std::thread::yield_now(),
            }
        }
    })
}

fn space() -> RwLockReadGuard<'static, AddressSpace> {
    spin_if_inspected(|| SPACE.try_read().ok()).unwrap_or_else(|| SPACE.read().unwrap())
}

fn space_mut() -> RwLockWriteGuard<'static, AddressSpace> {
    spin_if_inspected(|| SPACE.try_write().ok()).unwrap_or_else(|| SPACE.write().unwrap())
}

impl AddressSpace {
    fn overlapping(&self, start: u64, end: u64) -> Option<&Arc<Region>> {
        self.regions.range(..end).next_back().map(|(_, region)| region).filter(|region| region.end() > start)
    }

    fn free_address(&mut self, device: usize, is_watchable: bool, size: u64, align: u64) -> Result<u64> {
        let (all, half, gap) =
            (addresses_of(device), usize::from(is_watchable), if is_watchable { GUARD } else { GAP });
        let room = (all.end - all.start) / 2;
        let own = all.start + half as u64 * room..all.start + (half as u64 + 1) * room;
        let (mut next, mut has_wrapped) = (self.next[device][half].max(own.start), false);
        loop {
            let start = (next + gap).next_multiple_of(align.max(gap));
            next = match self.overlapping(start - gap, start + size + gap) {
                _ if start + size > own.end => {
                    require(!std::mem::replace(&mut has_wrapped, true), Error::OutOfMemory)?;
                    own.start
                }
                Some(region) => region.end(),
                None => {
                    self.next[device][half] = start + size;
                    return Ok(start);
                }
            };
        }
    }

    fn insert(&mut self, region: Region) -> Arc<Region> {
        if !region.kind.is_at_host_address() {
            self.used[region.owner.device] += region.size;
        }
        let region = Arc::new(region);
        self.regions.insert(region.start, region.clone());
        region
    }

    fn remove(&mut self, start: u64) -> Option<Arc<Region>> {
        let region = self.regions.remove(&start)?;
        if !region.kind.is_at_host_address() {
            self.used[region.owner.device] -= region.size;
        }
        Some(region)
    }
}

fn new_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

pub fn allocate(owner: Owner, kind: Kind, size: u64, align: u64) -> Result<Arc<Region>> {
    let is_watchable = inspect::is_on() && matches!(kind, Kind::Watchable | Kind::Variable | Kind::Constant);
    let at_own_address =
        kind.is_at_host_address() || (!inspect::is_on() && host::may_use_device_memory() && align <= PAGE);
    require(kind.is_at_host_address() || size <= DEVICE_MEMORY, Error::OutOfMemory)?;
    let storage = match (matches!(kind, Kind::Device | Kind::Watchable | Kind::Heap), at_own_address) {
        (true, true) => Storage::fresh_pages(size + GAP)?,
        (true, false) => Storage::fresh(size.next_multiple_of(if is_watchable { PAGE } else { 1 }))?,
        (false, true) => Storage::pages(size.saturating_add(GAP))?,
        // The checker's filter looks at whole pages.
        (false, false) if is_watchable => Storage::zeroed(size.next_multiple_of(PAGE))?,
        (false, false) => Storage::zeroed(size)?,
    };
    let watched = (0..size.div_ceil(PAGE)).take_while(|_| is_watchable).map(|_| AtomicBool::new(false)).collect();
    let mut space = space_mut();
    require(kind.is_at_host_address() || size <= DEVICE_MEMORY - space.used[owner.device], Error::OutOfMemory)?;
    let start = if at_own_address {
        storage.as_ptr() as u64
    } else {
        space.free_address(owner.device, is_watchable, size, align)?
    };
    Ok(space.insert(Region { start, size, kind, owner, id: new_id(), storage, watched }))
}

/// # Safety
/// The host's memory stays mapped, and writable if so stated, until the region is released.
pub unsafe fn register(owner: Owner, start: NonNull<u8>, size: u64, writable: bool) -> Result {
    let (address, mut space) = (start.as_ptr() as u64, space_mut());
    match space.overlapping(address, address + size).map(|region| region.kind) {
        Some(Kind::Registered { .. }) => return Err(Error::AlreadyRegistered),
        Some(_) => return Err(Error::InvalidValue),
        None => {}
    }
    let (storage, kind) = (Storage { start, source: Source::Borrowed }, Kind::Registered { writable });
    space.insert(Region { start: address, size, kind, owner, id: new_id(), storage, watched: Box::new([]) });
    Ok(())
}

/// Its storage lasts while queued or running work holds it. `false` if it was gone already.
pub fn release(region: &Region) -> bool {
    space_mut().remove(region.start).is_some()
}

pub fn release_all(owner: Owner) {
    let owned: Vec<_> = space().regions.values().filter(|region| region.owner == owner).cloned().collect();
    owned.iter().for_each(|region| _ = release(region));
}

/// The region that holds this address, or the empty one that starts there.
pub fn find(address: u64) -> Option<Arc<Region>> {
    let space = space();
    let (_, region) = space.regions.range(..=address).next_back()?;
    (region.contains(address) || region.start == address).then(|| region.clone())
}

/// How an address that lies in no region relates to the nearest one.
pub fn describe_stray(address: u64) -> String {
    let space = space();
    let below = space
        .regions
        .range(..=address)
        .next_back()
        .map(|(_, region)| (address.saturating_sub(region.end()), "past the end", region));
    let above =
        space.regions.range(address..).next().map(|(_, region)| (region.start - address, "before the start", region));
    match below.into_iter().chain(above).min_by_key(|(distance, ..)| *distance) {
        Some((distance, side, region)) if distance < GAP => {
            format!("is {distance} bytes {side} of the {} bytes at {:#x}", region.size, region.start)
        }
        _ if DEVICE_ADDRESSES.contains(&address) => "is device memory that was freed, or never allocated".to_owned(),
        _ if address < PAGE => "is a null pointer".to_owned(),
        _ => "is neither device memory nor registered host memory".to_owned(),
    }
}

pub fn free_bytes(device: usize) -> u64 {
    DEVICE_MEMORY - space().used[device]
}
