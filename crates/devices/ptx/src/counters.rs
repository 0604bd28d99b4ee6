//! Counts what each line of a kernel does, in the terms of NVIDIA's profilers.
//!
//! The decoder adds `Count` operations to a module only if counting has begun, so it costs nothing otherwise.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use crate::code::{Code, Kind, Operand, Origin};
use crate::inspect::Line;
use crate::limits::WARP_SIZE;
use crate::memory::{LOCAL_WINDOW, SHARED_WINDOW, WINDOW_SIZE};

pub const SECTOR: u64 = 32;
/// The addresses that are not global memory.
pub const WINDOWS: std::ops::Range<u64> = SHARED_WINDOW..LOCAL_WINDOW + WINDOW_SIZE;
const _: () = assert!(SHARED_WINDOW + WINDOW_SIZE == LOCAL_WINDOW);
/// For one module. Any further `Count` operations share the last, which is given no line.
pub const MAX_COUNTERS: usize = 1 << 19;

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
    /// The same, once for each lane that has work of its own: see [`SimdFlag`].
    pub lane_instructions: u64,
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
        self.lane_instructions += other.lane_instructions;
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.ideal_sectors += other.ideal_sectors;
    }
}

impl Counts {
    pub fn add_instructions(&mut self, count: u32, lanes: u32) {
        self.warp_instructions += u64::from(count);
        self.lane_instructions += u64::from(count) * u64::from(lanes);
    }

    /// `addresses` are those of the active lanes, or just one if all have the same.
    pub fn add_request(&mut self, size: u32, addresses: &[u64]) {
        let mut room = [0; WARP_SIZE];
        let global = addresses.iter().filter(|address| !WINDOWS.contains(address));
        let count = global.zip(&mut room).map(|(address, slot)| *slot = *address).count();
        let global = &mut room[..count];
        global.sort_unstable();
        self.global_requests += u64::from(count > 0);
        // An access is aligned to its size, so it lies in one sector.
        self.global_sectors += global.chunk_by(|a, b| a / SECTOR == b / SECTOR).count() as u64;
        self.ideal_sectors += (global.chunk_by(|a, b| a == b).count() as u64 * u64::from(size)).div_ceil(SECTOR);
    }
}

/// The word in which GCC's OpenMP code notes that a warp is in a `simd` loop. Elsewhere all its lanes do one lane's work.
#[derive(Clone, Copy)]
pub struct SimdFlag(&'static AtomicU32);

impl SimdFlag {
    pub const IN_LOOP: u32 = u32::MAX;
    /// For any other code.
    pub const ALWAYS: SimdFlag = {
        static WORD: AtomicU32 = AtomicU32::new(SimdFlag::IN_LOOP);
        SimdFlag(&WORD)
    };

    /// # Safety
    /// The word is aligned, and outlives the flag.
    pub unsafe fn at(word: *mut u8) -> SimdFlag {
        // SAFETY: the caller's promise.
        SimdFlag(unsafe { AtomicU32::from_ptr(word.cast()) })
    }

    pub fn address(self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn working_lanes(self, active: u32) -> u32 {
        if self.0.load(Relaxed) == Self::IN_LOOP { active } else { 1 }
    }
}

/// A module's counts. Each thread gathers its own in an array, by the numbers that this gives the operations.
#[derive(Default)]
pub struct Tally(Mutex<Lines>);

#[derive(Default)]
struct Lines {
    numbers: BTreeMap<Option<Line>, usize>,
    /// For each counter, the number of its line.
    of_counters: Vec<usize>,
    /// For each kernel's item, by the lines' numbers.
    counts: FxHashMap<usize, Vec<Counts>>,
}

impl Tally {
    /// Numbers a new function's `Count` operations. Neighbours on one line share a counter.
    pub fn number(&self, code: &mut Code, line_of: impl Fn(Origin) -> Option<Line>) {
        let Lines { numbers, of_counters, .. } = &mut *self.0.lock().unwrap();
        for (op, &origin) in code.ops.iter_mut().zip(&code.origins).filter(|(op, _)| matches!(op.kind, Kind::Count(_)))
        {
            let (next, has_room) = (numbers.len(), of_counters.len() < MAX_COUNTERS - 1);
            let line = *numbers.entry(line_of(origin).filter(|_| has_room)).or_insert(next);
            if of_counters.last() != Some(&line) {
                of_counters.push(line);
            }
            op.sources[1] = Operand::constant(of_counters.len() as u64 - 1);
        }
    }

    /// Leaves the thread's counters at zero.
    pub fn absorb(&self, kernel: usize, counters: &mut [Counts]) {
        let Lines { numbers, of_counters, counts } = &mut *self.0.lock().unwrap();
        let counts = counts.entry(kernel).or_default();
        counts.resize(numbers.len(), Counts::default());
        of_counters.iter().zip(counters).for_each(|(&line, counter)| counts[line] += std::mem::take(counter));
    }

    /// The lines that a kernel has run since the last call.
    pub fn take(&self, kernel: usize) -> Vec<(Option<Line>, Counts)> {
        let mut lines = self.0.lock().unwrap();
        let counts = lines.counts.remove(&kernel).unwrap_or_default();
        let has_run = |number: usize| counts.get(number).filter(|counts| counts.warp_instructions > 0);
        lines.numbers.iter().filter_map(|(line, &number)| has_run(number).map(|&it| (line.clone(), it))).collect()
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
