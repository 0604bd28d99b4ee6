//! An open device: its map, its memory and its operations in flight.

mod bundles;
mod heap;
mod images;
mod memory;
pub(crate) mod queues;
pub(crate) mod table;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use device::{Device, Error, Kernel, Result, Window};
use events::{DeviceView, Inspect, Origin};
use map::{Block, DeviceAddr, HostAddr, HostRange, Map, Model, Plan, Site};
use sys::biased::{BiasedGuard, BiasedLock};
use sys::lock;

use self::bundles::Bundles;
pub(crate) use self::bundles::Bundling;
use self::heap::Heap;
pub(crate) use self::memory::Memories;
use self::queues::{Queues, Signals};
use self::table::Table;
use crate::transfer::{Executors, Owner};

pub(crate) struct DeviceState {
    pub number: usize,
    backend_name: &'static str,
    backend: Box<dyn Device>,
    shares_host_memory: bool,
    pub window: Window,
    /// `FERRY_DEVICE_MEMORY`, or the device's own size.
    capacity: u64,
    locked: BiasedLock<LockedState>,
    pub signals: Signals,
    /// Held while images are loaded. Taken before `locked`.
    refreshing: Mutex<()>,
    pub executors: Executors,
    /// There if the device's constructs must take turns.
    turn: Option<Mutex<()>>,
    links: Mutex<Vec<HostRange>>,
    /// Blocks that the heap has given up, each with the thread that is to release it once the state is unlocked.
    surplus: Mutex<Vec<(usize, Block)>>,
    has_surplus: AtomicBool,
    is_abandoned: AtomicBool,
    is_exiting: AtomicBool,
}

/// Everything that a construct decides with. The only copies that are made under its lock are small ones through
/// a [`Window`].
#[derive(Default)]
pub(crate) struct LockedState {
    pub map: Map,
    pub heap: Heap,
    pub bundles: Bundles,
    pub table: Table,
    pub queues: Queues,
    /// Whether a thread waits for an operation to close.
    pub has_sleepers: bool,
    kernels: BTreeMap<HostAddr, Option<Kernel>>,
    /// What `omp_target_alloc` and `acc_malloc` have handed out, with the lengths that were asked for.
    pub allocations: BTreeMap<DeviceAddr, (usize, Block)>,
}

pub(crate) type StateGuard<'a> = BiasedGuard<'a, LockedState>;

/// A directive or routine on a device.
#[derive(Clone, Copy)]
pub(crate) struct Directive {
    pub device: &'static DeviceState,
    pub model: Model,
    pub site: Site,
    /// The number of its OpenACC queue.
    pub queue: Option<i32>,
}

impl Directive {
    #[inline(always)]
    pub fn origin(self) -> Origin {
        Origin { device: self.device, model: self.model, site: self.site, queue: self.queue }
    }
}

impl DeviceState {
    pub fn new(number: usize, backend_name: &'static str, backend: Box<dyn Device>) -> Result<Self> {
        let capacity =
            device::settings::capacity().map_or_else(|| backend.memory_use().map(|memory| memory.total), Ok)?;
        let is_audited = sys::env::setting("FERRY_AUDIT", sys::env::parse_bool).unwrap_or(false);
        let state = LockedState {
            map: if is_audited { Map::audited() } else { Map::default() },
            heap: Heap::new(backend.traits().layout, capacity),
            ..LockedState::default()
        };
        Ok(Self {
            number,
            backend_name,
            shares_host_memory: backend.traits().shares_host_memory,
            window: backend.traits().window,
            turn: backend.traits().is_exclusive.then(Mutex::default),
            backend,
            capacity,
            locked: BiasedLock::new(state),
            signals: Signals::default(),
            refreshing: Mutex::new(()),
            executors: Executors::default(),
            links: Mutex::default(),
            surplus: Mutex::default(),
            has_surplus: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
            is_exiting: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    #[inline]
    pub fn lock(&self) -> StateGuard<'_> {
        self.locked.lock()
    }

    /// `None` if there is no need to wait, which includes a host function that a kernel of this thread has called.
    #[inline]
    pub fn take_turn(&'static self) -> Option<Turn> {
        self.turn.as_ref().filter(|_| !HAS_TURN.replace(true)).map(|turn| Turn { _held: lock(turn) })
    }

    /// Asks the map a question, with the images' variables up to date.
    #[inline]
    pub fn with_map<T>(&'static self, question: impl FnOnce(&mut Map) -> T) -> Result<T> {
        self.refresh_images()?;
        Ok(question(&mut self.lock().map))
    }

    /// Under `FERRY_AUDIT`, audits the whole map.
    pub fn audit(&self) -> Result<()> {
        let state = self.lock();
        if state.map.is_audited() { state.map.audit().map_err(|error| self.audit_failed(error)) } else { Ok(()) }
    }

    #[cold]
    pub fn audit_failed(&self, error: map::AuditError) -> Error {
        Error::new(format_args!("the audit of {self} failed: {error}")).help("this is a bug in ferry: please report it")
    }

    pub fn begin_exit(&self) {
        self.is_exiting.store(true, Ordering::Relaxed);
    }

    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.backend.abandon();
    }

    /// For the child of a `fork`, where a thread that has vanished may hold the lock.
    pub fn may_hold_data(&self) -> bool {
        self.locked.try_lock().is_none_or(|state| !state.map.is_empty() || !state.allocations.is_empty())
    }

    /// Whether this is the device of the process that forked this one.
    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }
}

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Turn {
    _held: MutexGuard<'static, ()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

#[inline]
pub(crate) fn new_plan() -> Plan {
    let mut plan = Plan::new();
    if events::is_observed() {
        plan.notes = Some(Vec::new());
    }
    plan
}

impl fmt::Display for DeviceState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "device {} ({})", self.number, self.backend_name)
    }
}

impl Owner for DeviceState {
    #[inline]
    fn backend(&self) -> &dyn Device {
        &*self.backend
    }

    fn executors(&self) -> &Executors {
        &self.executors
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.is_exiting.load(Ordering::Relaxed) && self.backend.has_shut_down()
    }

    fn allocate_arguments(&self, len: usize) -> Result<Block> {
        let allocation = self.allocate(&mut self.lock(), len, 8)?;
        allocation.map(|allocation| allocation.block).ok_or_else(|| self.out_of_memory(len))
    }

    fn release_arguments(&self, blocks: &[Block]) {
        self.release_all(&mut self.lock(), blocks);
    }

    fn report_completed(&self) {
        let streams: Vec<_> = self.lock().queues.bindings.iter().map(|binding| binding.stream).collect();
        streams.iter().for_each(|stream| stream.report_completed());
    }
}

impl DeviceView for DeviceState {
    fn number(&self) -> usize {
        self.number
    }

    fn backend_name(&self) -> &'static str {
        self.backend_name
    }

    fn read(&self, from: DeviceAddr, into: &mut [u8]) -> bool {
        self.executors.take(self).and_then(|mut executor| executor.stream.read(from, into)).is_ok()
    }

    fn write(&self, to: DeviceAddr, bytes: &[u8]) -> bool {
        self.executors
            .take(self)
            .and_then(|mut it| it.stream.write(to, bytes).and_then(|()| it.stream.finish()))
            .is_ok()
    }

    fn host_view(&self, addr: DeviceAddr, len: usize) -> Option<HostAddr> {
        self.backend.host_view(addr, len)
    }

    fn can_access(&self, addr: HostAddr) -> bool {
        self.backend.can_access(addr.span(1))
    }

    fn is_link(&self, addr: HostAddr) -> bool {
        lock(&self.links).iter().any(|link| link.contains(addr))
    }

    fn inspector(&self) -> Option<&dyn Inspect> {
        self.backend.inspector()
    }

    fn take_counts(&self, kernel: u64, each: &mut dyn FnMut(events::LineCounts)) {
        self.backend.take_counts(Kernel(kernel), each);
    }

    fn filling(&self, kernel: u64) -> Option<events::Filling<'static>> {
        self.backend.filling(Kernel(kernel))
    }
}
