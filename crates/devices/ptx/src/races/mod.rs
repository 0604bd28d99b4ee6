//! Finds data races in a kernel, and reads of private variables that nothing has set.
//!
//! The decoder puts a [`Trace`] beside each access of the program's own code. Interpreted or compiled, that only appends
//! to the thread's log, which a [`Monitor`] reads before the warp's turn ends. Two accesses race if neither happens before
//! the other, so what is found does not depend on who ran first.
//!
//! | module | its job |
//! |---|---|
//! | `trace` | the log's entries |
//! | `sites` | which code is traced, its lines, and what becomes of the values that it loads |
//! | `clock`, `order` | happens-before, from barriers, fences and atomic operations |
//! | `history`, `shadow`, `windows` | the earlier accesses to one word, where those are kept, and the quick ways to add one |
//! | `monitor`, `unset` | reading the log, for races and for unset variables |

mod clock;
mod history;
mod monitor;
mod order;
mod shadow;
mod sites;
pub mod trace;
mod unset;
mod windows;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use self::history::Times;
use self::order::Releases;
use self::shadow::Shadow;

pub use self::monitor::{BlockState, Monitor};
pub use self::sites::{Role, Sites, classify};
pub use self::trace::{Kind, Trace};

/// More are not told of.
const MOST_HAZARDS: usize = 1000;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub fn begin() {
    IS_ON.store(true, Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Problem {
    Race,
    /// Both accesses store the same value.
    SameValue,
    /// The first access reads a private variable that nothing has set.
    Unset,
    /// A warp has synchronised more often than its clock can count, so its later races go unseen.
    ClockOverflow,
}

/// Who made an access, and where.
#[derive(Clone, Copy, Debug)]
pub struct Accessor {
    pub site: u16,
    pub kind: Kind,
    pub block: u64,
    pub warp: u32,
    /// `None` if several lanes have made it.
    pub lane: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Hazard {
    pub problem: Problem,
    pub address: u64,
    pub accesses: [Accessor; 2],
}

/// Hazards with the same key are one to the reader.
type HazardKey = (Problem, [(u16, Kind); 2], [bool; 2], u64);

/// What a launch's code keeps for itself in shared memory, and where its threads' stacks are.
#[derive(Default)]
pub struct Layout {
    pub internal: Vec<Range<u64>>,
    /// For an OpenMP kernel, whose lanes are one thread outside `simd` loops.
    pub simd_flags: Option<Range<u64>>,
    pub stacks: Range<u64>,
    pub shared_size: u64,
}

/// What the threads of one launch have in common.
pub struct Detector {
    layout: Layout,
    times: Times,
    shadow: Shadow,
    releases: Releases,
    /// The program has values of its own that look like unset memory.
    uses_fresh_pattern: AtomicBool,
    found: Mutex<FxHashMap<HazardKey, Hazard>>,
}

impl Detector {
    pub fn new(layout: Layout, blocks: u64, warps: u32) -> Detector {
        let (shadow, releases, uses_fresh_pattern, found) = Default::default();
        Detector { layout, times: Times::new(blocks, warps), shadow, releases, uses_fresh_pattern, found }
    }

    fn add(&self, key: HazardKey, hazard: Hazard) {
        let mut found = self.found.lock().unwrap();
        if found.len() < MOST_HAZARDS {
            found.entry(key).or_insert(hazard);
        }
    }

    /// The block from `malloc` that started here has been freed.
    pub fn forget(&self, start: u64) {
        self.shadow.forget(start);
    }

    pub fn into_hazards(self) -> Vec<Hazard> {
        let mut found = Vec::from_iter(self.found.into_inner().unwrap());
        found.sort_by_key(|&(key, _)| key);
        found.into_iter().map(|(_, hazard)| hazard).collect()
    }
}
