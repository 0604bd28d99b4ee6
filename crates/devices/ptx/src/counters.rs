//! Counts what each line of a kernel does, in the terms of NVIDIA's profilers.
//!
//! The decoder adds `Count` operations to a module only if counting has begun, so it costs nothing otherwise.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use crate::code::{Counter, Op};
use crate::inspect::Line;
use crate::limits::WARP_SIZE;
use crate::memory::{LOCAL_WINDOW, SHARED_WINDOW, WINDOW_SIZE};

const SECTOR: u64 = 32;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub fn begin() {
    IS_ON.store(true, Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// PTX instructions, once for each warp that runs one, whatever its guard.
    pub warp_instructions: u64,
    /// The same, once for each active lane.
    pub thread_instructions: u64,
    /// Loads, stores and atomic operations of which at least one lane goes to global memory.
    pub global_requests: u64,
    /// The different 32-byte sectors of each request.
    pub global_sectors: u64,
    /// The fewest sectors that could have held each request's different bytes.
    pub ideal_sectors: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.warp_instructions += other.warp_instructions;
        self.thread_instructions += other.thread_instructions;
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.ideal_sectors += other.ideal_sectors;
    }
}

/// Counts for each function of a module, by its item, and each of its operations.
#[derive(Default)]
pub struct Tally(FxHashMap<(u32, u32), Counts>);

impl Tally {
    /// `addresses` are those of the `lanes` active lanes, or just one if all have the same.
    pub fn count(&mut self, place: (u32, u32), op: &Op, counter: Counter, lanes: u32, addresses: &[u64]) {
        let (counts, amount) = (self.0.entry(place).or_default(), u64::from(op.detail));
        if counter == Counter::Instructions {
            counts.warp_instructions += amount;
            counts.thread_instructions += amount * u64::from(lanes);
            return;
        }
        let is_global =
            |address: &&u64| [SHARED_WINDOW, LOCAL_WINDOW].iter().all(|it| address.wrapping_sub(*it) >= WINDOW_SIZE);
        let mut room = [0; WARP_SIZE];
        let count = addresses.iter().filter(is_global).zip(&mut room).map(|(address, slot)| *slot = *address).count();
        let global = &mut room[..count];
        global.sort_unstable();
        counts.global_requests += u64::from(count > 0);
        // An access is aligned to its size, so it lies in one sector.
        counts.global_sectors += global.chunk_by(|a, b| a / SECTOR == b / SECTOR).count() as u64;
        counts.ideal_sectors += (global.chunk_by(|a, b| a == b).count() as u64 * amount).div_ceil(SECTOR);
    }

    pub fn absorb(&mut self, other: Tally) {
        other.into_counts().for_each(|(place, counts)| *self.0.entry(place).or_default() += counts);
    }

    pub fn into_counts(self) -> impl Iterator<Item = ((u32, u32), Counts)> {
        self.0.into_iter()
    }
}

/// Takes each line's counts. Code without debug information has an empty file and line 0.
#[repr(C)]
pub struct CountSink {
    take: unsafe extern "C" fn(context: *mut c_void, file: *const u8, file_len: usize, line: u32, counts: &Counts),
    context: *mut c_void,
}

impl CountSink {
    /// # Safety
    /// The sink is the profiler's, from a call that has not returned.
    pub unsafe fn give(&self, line: Option<&Line>, counts: &Counts) {
        let (file, number) = line.map_or(("", 0), |line| (&line.file, line.number));
        // SAFETY: the caller's promise.
        unsafe { (self.take)(self.context, file.as_ptr(), file.len(), number, counts) }
    }
}
