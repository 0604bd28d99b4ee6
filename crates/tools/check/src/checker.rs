//! The checker's state, and the lock around it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::IntoRawFd;

use events::Origin;
use map::{HostRange, Site};

use crate::area::Area;
use crate::blocks::Blocks;
use crate::budget::Budget;
use crate::log::Log;
use crate::signal_lock::SignalLock;

/// Signal handlers take this lock at any access or system call, while their thread may hold any of libc's locks.
/// So code under it must not call `malloc`, `dladdr` or `dlsym`, or use a thread-local variable with a destructor.
pub static CHECKER: SignalLock<Checker> = SignalLock::new();

pub struct Checker {
    pub areas: Vec<Area>,
    pub blocks: Blocks,
    pub host: HostState,
    pub budget: Budget,
    pub log: Log,
    /// Those that have been used, by number.
    pub devices: std::collections::BTreeMap<usize, &'static dyn events::DeviceView>,
    pub held_back: usize,
    /// Whether the calling thread has teammates.
    pub is_in_parallel: fn() -> bool,
}

impl Checker {
    pub fn new(is_in_parallel: fn() -> bool) -> Self {
        let host = HostState { memory: open_own_memory(), process: std::process::id(), ..HostState::default() };
        Self {
            areas: Vec::new(),
            blocks: Blocks::default(),
            host,
            budget: Budget::new(),
            log: Log::new(),
            devices: Default::default(),
            held_back: 0,
            is_in_parallel,
        }
    }
}

/// Host memory that asynchronous work may use until the program waits for it.
#[derive(Clone, Debug)]
pub struct Pending {
    pub host: HostRange,
    pub is_download: bool,
    pub site: Site,
    /// `None` for a `nowait` construct.
    pub queue: Option<i32>,
    pub device: usize,
    /// Its own queue, and those that have been made to wait for it.
    pub awaited_by: Vec<i32>,
}

impl Pending {
    pub fn is_for_deferred(&self, origin: Origin) -> bool {
        self.queue.is_none() && self.site == origin.site
    }

    pub fn new(origin: Origin, host: HostRange, is_download: bool) -> Self {
        let Origin { device, site, queue, .. } = origin;
        Self { host, is_download, site, queue, device: device.number(), awaited_by: queue.into_iter().collect() }
    }
}

/// Threads are known by their thread pointers.
#[derive(Default)]
pub struct HostState {
    /// `/proc/self/mem`, through which protected pages can be read.
    pub memory: libc::c_int,
    pub process: u32,
    pub is_watched: bool,
    /// The read-only parts of the loaded objects. They cannot go stale, and must keep their own protection.
    pub constants: Vec<HostRange>,
    pub pending: Vec<Pending>,
    /// Steps on pages that hold pending memory.
    pub pending_steps: u32,
    /// Memory that must not be protected while the runtime or the kernel is using it.
    pub exempt: Vec<HostRange>,
    /// The threads that are inside the runtime, each with the part of its stack that the runtime uses.
    pub inside: Vec<(usize, HostRange)>,
    pub threads: BTreeSet<usize>,
    /// Counts the changes to page protections.
    pub generation: Cell<u64>,
    /// For each thread, the address and generation of its last fault on a page that was not watched.
    pub retried: BTreeMap<usize, (usize, u64)>,
    /// The last page that was stepped, and by which thread.
    pub last_step: (usize, usize),
}

impl HostState {
    pub fn is_constant(&self, range: HostRange) -> bool {
        self.constants.iter().any(|constants| constants.overlaps(range))
    }

    pub fn note_thread(&mut self) {
        self.threads.insert(sys::raw::thread_pointer());
    }
}

/// The descriptor gets a high number, because some programs expect particular low ones to be free.
pub fn open_own_memory() -> libc::c_int {
    let Ok(low) = std::fs::File::open("/proc/thread-self/mem").map(IntoRawFd::into_raw_fd) else { return -1 };
    // SAFETY: both descriptors are ours.
    unsafe {
        let high = libc::fcntl(low, libc::F_DUPFD_CLOEXEC, 200);
        if high >= 0 && libc::close(low) == 0 { high } else { low }
    }
}
