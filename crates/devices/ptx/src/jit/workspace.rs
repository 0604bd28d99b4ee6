//! The memory that compiled code works in, and the cache with which it checks accesses.
//!
//! A frame has a word for each register of its function, for values that enter and leave compiled code, and then an
//! array for each register whose lanes vary. A call from compiled code takes the next frame.

use std::ops::Range;
use std::sync::Mutex;

use memmap2::{MmapMut, MmapOptions};

use crate::counters::{Counts, MAX_COUNTERS};
use crate::exec::Lanes;
use crate::races::trace::{LOG_WORDS, SPARE_WORDS};

/// Not a multiple of the page size, so that frames do not compete for the same cache sets.
pub const FRAME_BYTES: usize = (256 << 10) + 704;
/// How deep compiled code may call before the interpreter takes its frames over.
pub const MAX_DEPTH: usize = 32;
/// For all of a module's versions together.
pub const MAX_SITES: u32 = 1 << 20;

/// Device addresses whose bytes lie together on the host.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub size: u64,
    pub bytes: *mut u8,
}

/// Finds the span around an address, for reading and for writing, as the two flags say. `None` leaves the access to the interpreter.
pub type Resolver<'a> = &'a mut dyn FnMut(u64, bool, bool) -> Option<Span>;

/// A check in compiled code, for one or more accesses around an address.
pub struct Site {
    /// Its entry in the cache.
    pub index: u32,
    pub bytes_below: u64,
    pub bytes_from: u64,
    pub align: u64,
    pub reads: bool,
    pub writes: bool,
}

/// A site may use `count` aligned addresses from `first` on. All zeros allow none.
#[repr(C)]
#[derive(Default)]
pub struct CacheEntry {
    pub first: u64,
    pub count: u64,
    /// What turns a device address into the host's.
    pub to_host: u64,
}

/// What compiled code knows of the warp. All zeros are a valid one.
#[repr(C)]
pub struct State {
    /// What is left of the turn. Each backward branch takes some.
    pub fuel: i64,
    pub lane_count: u64,
    pub active: u64,
    /// A call needs a frame below this address.
    pub frame_limit: u64,
    pub local_rows: u64,
    pub local_top: u64,
    pub block_size: [u64; 3],
    pub block: [u64; 3],
    pub grid_size: [u64; 3],
    pub warp: u64,
    pub stack_floor: u64,
    /// The address of the warp's `SimdFlag`.
    pub simd_flag: u64,
    /// The length of the race detector's log.
    pub log_bytes: usize,
    /// For `refill`: the site whose check has failed, and the first and the last lane's address.
    pub missed_site: *const Site,
    pub missed_addresses: [u64; 2],
    /// Whether it has found a span.
    pub is_refilled: u32,
    /// A `*mut Services`, while compiled code runs.
    services: usize,
    /// `%laneid`, and `%tid` for each axis, of each active lane. Where the shape is affine only the first is set.
    pub lane: Lanes,
    pub thread: [Lanes; 3],
}

pub const CACHE_OFFSET: usize = size_of::<State>().next_multiple_of(64);
pub const COUNTS_OFFSET: usize = CACHE_OFFSET + MAX_SITES as usize * size_of::<CacheEntry>();
pub const LOG_OFFSET: usize = COUNTS_OFFSET + MAX_COUNTERS * size_of::<Counts>();
const FRAMES_OFFSET: usize = LOG_OFFSET + (LOG_WORDS + SPARE_WORDS) * size_of::<u64>();

/// What the functions that compiled code calls work with.
struct Services<'a, 'b> {
    resolve: Resolver<'b>,
    filled: &'a mut Vec<u32>,
}

/// Compiled code calls this when an address is outside its site's entry.
///
/// # Safety
/// `state` is that of a workspace inside [`Workspace::run`], and names a site whose index is below `MAX_SITES`.
pub unsafe extern "C" fn refill(state: *mut State) {
    // SAFETY: the caller's promise.
    let (site, [address, last]) = unsafe { (&*(*state).missed_site, (*state).missed_addresses) };
    // SAFETY: `run` has set the pointer, and the cache follows the state.
    let (services, entry) = unsafe {
        let cache = state.byte_add(CACHE_OFFSET).cast::<CacheEntry>();
        (&mut *((*state).services as *mut Services), &mut *cache.add(site.index as usize))
    };
    let found = (services.resolve)(address, site.reads, site.writes).and_then(|span| {
        let first = (span.start + site.bytes_below).next_multiple_of(site.align);
        let room = (span.start + span.size).checked_sub(first + site.bytes_from)?;
        let allows = |address: u64| address.wrapping_sub(first) <= room && address.is_multiple_of(site.align);
        let to_host = (span.bytes as u64).wrapping_sub(span.start);
        (allows(address) && allows(last)).then_some(CacheEntry { first, count: room / site.align + 1, to_host })
    });
    // SAFETY: compiled code is waiting for this call.
    unsafe { (*state).is_refilled = found.is_some().into() };
    if let Some(found) = found
        && std::mem::replace(entry, found).count == 0
    {
        services.filled.push(site.index);
    }
}

/// One thread's state, cache, counters, log and frames. Only the pages that are used take memory.
pub struct Workspace {
    memory: MmapMut,
    /// The cache entries that are not empty.
    filled: Vec<u32>,
}

static SPARE: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());

impl Workspace {
    /// One that an earlier launch has given back, or a new one.
    pub fn take() -> Option<Workspace> {
        let size = FRAMES_OFFSET + (MAX_DEPTH + 1) * FRAME_BYTES;
        let spare = SPARE.lock().unwrap().pop();
        spare.or_else(|| Some(Workspace { memory: MmapOptions::new().len(size).map_anon().ok()?, filled: Vec::new() }))
    }

    pub fn give_back(self) {
        SPARE.lock().unwrap().push(self);
    }

    /// Empties the cache entries for spans within these addresses.
    pub fn forget(&mut self, addresses: Range<u64>) {
        let cache = self.memory[CACHE_OFFSET..].as_mut_ptr().cast::<CacheEntry>();
        self.filled.retain(|&index| {
            // SAFETY: `refill` has written this entry.
            let entry = unsafe { &mut *cache.add(index as usize) };
            if addresses.contains(&entry.first) {
                *entry = CacheEntry::default();
            }
            entry.count != 0
        });
    }

    pub fn state(&mut self) -> &mut State {
        // SAFETY: the mapping starts with room for a state, for which any bytes will do.
        unsafe { &mut *self.memory.as_mut_ptr().cast() }
    }

    pub fn counts(&mut self) -> &mut [Counts] {
        // SAFETY: this part of the mapping is aligned to a word, and any bytes will do.
        unsafe { std::slice::from_raw_parts_mut(self.memory[COUNTS_OFFSET..].as_mut_ptr().cast(), MAX_COUNTERS) }
    }

    fn log(&mut self) -> &mut [u64] {
        // SAFETY: as for the counters.
        unsafe {
            std::slice::from_raw_parts_mut(self.memory[LOG_OFFSET..].as_mut_ptr().cast(), LOG_WORDS + SPARE_WORDS)
        }
    }

    /// Room for an entry at the log's end, and whether the log is full with it.
    pub fn append(&mut self, words: usize) -> (&mut [u64], bool) {
        let start = self.state().log_bytes / size_of::<u64>();
        self.state().log_bytes += words * size_of::<u64>();
        (&mut self.log()[start..][..words], start + words >= LOG_WORDS)
    }

    pub fn take_log(&mut self) -> &[u64] {
        let words = std::mem::take(&mut self.state().log_bytes) / size_of::<u64>();
        &self.log()[..words]
    }

    pub fn frame(&mut self, depth: usize) -> &mut [u64] {
        let bytes = &mut self.memory[FRAMES_OFFSET + depth * FRAME_BYTES..][..FRAME_BYTES];
        // SAFETY: the offsets are multiples of a word.
        unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), FRAME_BYTES / size_of::<u64>()) }
    }

    /// Runs compiled code in the first frame, and lets it nest `depth` calls.
    ///
    /// # Safety
    /// As for [`super::Version::run`].
    pub(super) unsafe fn run(&mut self, code: *const u8, depth: usize, resolve: Resolver) -> usize {
        let mut services = Services { resolve, filled: &mut self.filled };
        let state = self.memory.as_mut_ptr().cast::<State>();
        // SAFETY: the frames lie in the mapping, and all versions have this signature.
        unsafe {
            let frame = state.byte_add(FRAMES_OFFSET).cast::<u8>();
            (*state).frame_limit = (frame as usize + depth.min(MAX_DEPTH) * FRAME_BYTES) as u64;
            (*state).services = &raw mut services as usize;
            std::mem::transmute::<*const u8, unsafe extern "C" fn(*mut State, *mut u8) -> usize>(code)(state, frame)
        }
    }
}
