//! An open device with its map, its memory and its lanes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use map::{
    Align, Allocation, Block, DeviceAddr, HostAddr, HostRange, Lifetime, Map, Memory, Model, Place, Plan, Request, Site,
};

use crate::backend::{Device, ImageChange, Kernel, MemoryUse};
use crate::biased::{BiasedGuard, BiasedLock};
use crate::bundles::{Bundles, Bundling};
use crate::events::{self, Event, Origin};
use crate::heap::{Heap, Source};
use crate::order::{self, Access, Order, Queues, Table, Use};
use crate::port::Ports;
use crate::snapshot::Snapshot;
use crate::window::Window;
use crate::{Error, Result, host_memory, lock};

pub struct Target {
    number: usize,
    backend: &'static str,
    device: Box<dyn Device>,
    shares_host_memory: bool,
    pub(crate) window: Window,
    /// `FERRY_DEVICE_MEMORY`, or the device's own size.
    capacity: u64,
    state: BiasedLock<State>,
    pub(crate) order: Order,
    /// Held while images are loaded. Taken before `state`.
    refreshing: Mutex<()>,
    pub(crate) ports: Ports,
    /// There if the device's constructs must take turns.
    turn: Option<Mutex<()>>,
    links: Mutex<Vec<HostRange>>,
    /// Blocks that the heap has given up, each with the thread that is to release it once the state is unlocked.
    surplus: Mutex<Vec<(usize, Block)>>,
    has_surplus: AtomicBool,
    abandoned: AtomicBool,
    is_exiting: AtomicBool,
}

/// Everything that a construct decides with, under one lock. Only the twin's small copies are made under it.
pub(crate) struct State {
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

pub(crate) type StateGuard<'a> = BiasedGuard<'a, State>;

impl Target {
    pub(crate) fn new(number: usize, backend: &'static str, device: Box<dyn Device>) -> Result<Self> {
        let capacity = configured_capacity().map_or_else(|| device.memory_use().map(|memory| memory.total), Ok)?;
        let is_audited = sys::env::setting("FERRY_AUDIT", sys::env::parse_bool).unwrap_or(false);
        let state = State {
            map: if is_audited { Map::audited() } else { Map::default() },
            heap: Heap::new(device.traits().layout, capacity),
            bundles: Bundles::default(),
            table: Table::default(),
            queues: Queues::default(),
            has_sleepers: false,
            kernels: BTreeMap::new(),
            allocations: BTreeMap::new(),
        };
        Ok(Self {
            number,
            backend,
            shares_host_memory: device.traits().shares_host_memory,
            window: device.window(),
            turn: device.traits().is_exclusive.then(Mutex::default),
            device,
            capacity,
            state: BiasedLock::new(state),
            order: Order::default(),
            refreshing: Mutex::new(()),
            ports: Ports::default(),
            links: Mutex::default(),
            surplus: Mutex::default(),
            has_surplus: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            is_exiting: AtomicBool::new(false),
        })
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn backend(&self) -> &'static str {
        self.backend
    }

    #[inline]
    pub fn device(&self) -> &dyn Device {
        &*self.device
    }

    #[inline]
    pub fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    #[inline]
    pub(crate) fn state(&self) -> StateGuard<'_> {
        self.state.lock()
    }

    /// `None` if there is no need to wait, which includes a host function that a kernel of this thread has called.
    #[inline]
    pub(crate) fn take_turn(&'static self) -> Option<Turn> {
        self.turn.as_ref().filter(|_| !HAS_TURN.replace(true)).map(|turn| Turn { _held: lock(turn) })
    }

    /// Asks the map a question, with the images' variables up to date.
    #[inline]
    pub fn with_map<T>(&'static self, question: impl FnOnce(&mut Map) -> T) -> Result<T> {
        self.refresh_images()?;
        Ok(question(&mut self.state().map))
    }

    /// The same for a question that the program asks about `host`. To the program a mapping and its copy are one step,
    /// so the answer waits for another thread that is in the middle of that.
    #[inline]
    pub(crate) fn ask_about<T>(&'static self, host: HostRange, question: impl FnOnce(&Map) -> T) -> Result<T> {
        self.refresh_images()?;
        let state = self.state();
        let answer = question(&state.map);
        if state.table.has_open() {
            self.wait_until_settled(state, host);
        }
        Ok(answer)
    }

    #[cold]
    fn wait_until_settled(&'static self, mut state: StateGuard<'static>, host: HostRange) {
        let ticket = state.table.open(crate::sync::this_thread());
        let access = match state.map.entry_overlapping(host) {
            Some(entry) => Access::device(Use::Present, entry.device, entry.host.len),
            None => Access::host(Use::HostRead, host),
        };
        state.table.add(ticket, access);
        order::perform(self, state, ticket, || {});
    }

    /// The device's address for `addr`, or null, to be told to the program.
    #[inline]
    pub(crate) fn expose(&'static self, addr: HostAddr) -> Result<DeviceAddr> {
        let translate = |map: &Map| map.entry_at(addr).map_or(DeviceAddr::NULL, |entry| entry.to_device(addr));
        let device = self.ask_about(addr.span(1), translate)?;
        events::emit(|| Event::Exposed { target: self, device });
        Ok(device)
    }

    /// For a listener that wants to see the device's bytes. It takes a lane of its own.
    pub fn read(&self, from: DeviceAddr, into: &mut [u8]) -> Result<()> {
        self.ports.take(self)?.lane().read(from, into)
    }

    /// Whether `addr` lies in a `declare target link` variable. For the checker, which must not wait for the map.
    pub fn is_link(&self, addr: HostAddr) -> bool {
        lock(&self.links).iter().any(|link| link.contains(addr))
    }

    /// The same for a listener, which may be called while images are being loaded.
    pub fn inspect_map<T>(&self, question: impl FnOnce(&mut Map) -> T) -> T {
        question(&mut self.state().map)
    }

    #[inline]
    pub(crate) fn refresh_images(&'static self) -> Result<()> {
        if self.device.images_changed() { self.load_images() } else { Ok(()) }
    }

    #[cold]
    fn load_images(&'static self) -> Result<()> {
        let _refreshing = lock(&self.refreshing);
        if !self.device.images_changed() || self.has_ended() {
            return Ok(());
        }
        let origin = Origin { target: self, model: Model::OpenMp, site: Site::default(), queue: None };
        let mut port = self.ports.take(self)?;
        self.device.refresh_images(port.lane(), &mut |change| {
            let mut plan = new_plan();
            if let ImageChange::Loaded(variables) = &change {
                lock(&self.links)
                    .extend(variables.iter().filter(|it| !matches!(it.place, Place::At(_))).map(|it| it.host));
            }
            let mut state = self.state();
            match change {
                ImageChange::Loaded(variables) => variables.into_iter().for_each(|it| state.map.declare(it, &mut plan)),
                ImageChange::Unloaded(ranges) => ranges.into_iter().for_each(|it| state.map.undeclare(it, &mut plan)),
            }
            state.kernels.clear();
            self.release_all(&mut state, &plan.released);
            drop(state);
            events::emit(|| Event::Decided { origin, notes: plan.notes.as_deref().unwrap_or(&[]), steps: &[] });
        })
    }

    /// The device's version of the region at `function`, if it has one.
    #[inline]
    pub(crate) fn kernel(&self, state: &mut State, function: HostAddr) -> Result<Option<Kernel>> {
        if self.has_ended() {
            crate::ended::warn();
            return Ok(None);
        }
        if let Some(&known) = state.kernels.get(&function) {
            return Ok(known);
        }
        let kernel = self.device.kernel(function)?;
        state.kernels.insert(function, kernel);
        Ok(kernel)
    }

    /// Memory that no entry owns. `None` when the device is full.
    pub(crate) fn allocate(&self, state: &mut State, len: usize, align: usize) -> Result<Option<Allocation>> {
        self.device.make_current()?;
        let request =
            Request { host: HostAddr::NULL.span(len), align: Align(align.ilog2() as u8), lifetime: Lifetime::Open };
        if len > isize::MAX as usize { Ok(None) } else { state.heap.allocate(request, self) }
    }

    #[inline]
    pub(crate) fn release_all(&self, state: &mut State, blocks: &[Block]) {
        blocks.iter().for_each(|&block| self.release_block(&mut state.heap, &mut state.bundles, block));
    }

    #[inline]
    pub(crate) fn release_block(&self, heap: &mut Heap, bundles: &mut Bundles, block: Block) {
        if let Some(freed) = bundles.release(block) {
            heap.release(freed.block, self);
        }
    }

    /// How many bytes there are from `addr` on, if it lies in memory that the program has allocated.
    pub(crate) fn room_at(&self, addr: DeviceAddr) -> Option<usize> {
        let state = self.state();
        let (&start, &(len, _)) = state.allocations.range(..=addr).next_back()?;
        len.checked_sub(addr.offset_from(start)).filter(|&room| room > 0)
    }

    /// Gives this thread's surplus back to the device. A GPU's driver first waits for every kernel, so the state must
    /// not be locked.
    #[inline]
    pub(crate) fn release_surplus(&self) {
        if self.has_surplus.load(Ordering::Relaxed) {
            self.release_surplus_of(Some(crate::sync::this_thread()));
        }
    }

    #[cold]
    fn release_surplus_of(&self, thread: Option<usize>) {
        let mut surplus = lock(&self.surplus);
        let blocks: Vec<_> = surplus.extract_if(.., |(owner, _)| thread.is_none_or(|it| it == *owner)).collect();
        self.has_surplus.store(!surplus.is_empty(), Ordering::Relaxed);
        drop(surplus);
        blocks.into_iter().filter(|_| !self.has_ended()).for_each(|(_, block)| self.device.release(block));
    }

    pub(crate) fn trim(&self) {
        self.state().heap.trim(self);
        self.release_surplus_of(None);
        self.device.trim();
    }

    pub(crate) fn memory_use(&self) -> Result<MemoryUse> {
        let (device, state) = (self.device.memory_use()?, self.state());
        let free = (device.free + state.heap.spare()).min(self.capacity.saturating_sub(state.heap.in_use()));
        Ok(MemoryUse { total: self.capacity.min(device.total), free })
    }

    #[cold]
    pub(crate) fn out_of_memory(&self, shortfall: impl Into<map::Shortfall>) -> Error {
        let map::Shortfall { len, earlier } = shortfall.into();
        let in_use = self.state().heap.in_use();
        let error = Error::new(format_args!("{self} is out of memory: there is no room for {len} bytes"))
            .note(format_args!("the program has {in_use} of its {} bytes in use", self.capacity));
        let error = match earlier {
            0 => error,
            _ => error.note(format_args!("the directive's earlier items take {earlier} bytes more")),
        };
        match configured_capacity() {
            Some(_) => error.help("unmap what is no longer needed, or raise FERRY_DEVICE_MEMORY"),
            None => error.help("unmap what is no longer needed, or work on a part of the data at a time"),
        }
    }

    pub(crate) fn destroy_objects(&'static self) -> Result<()> {
        if self.device.was_reset() {
            self.begin_exit();
            return Ok(());
        }
        order::wait_all(self)?;
        self.device.destroy_objects(self.ports.take(self)?.lane())?;
        self.refresh_images()
    }

    /// Lets the queued work finish and, under `FERRY_AUDIT`, audits the whole map.
    pub(crate) fn settle(&'static self) -> Result<()> {
        order::wait_all(self)?;
        let state = self.state();
        if state.map.is_audited() { state.map.audit().map_err(|error| self.audit_failed(error)) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn audit_failed(&self, error: map::AuditError) -> Error {
        Error::new(format_args!("the audit of {self} failed: {error}")).help("this is a bug in ferry: please report it")
    }

    pub(crate) fn begin_exit(&self) {
        self.is_exiting.store(true, Ordering::Relaxed);
    }

    /// Whether the process is exiting, and has taken the device's driver down.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.is_exiting.load(Ordering::Relaxed) && self.device.has_shut_down()
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.device.abandon();
    }

    /// For the child of a `fork`, where a thread that has vanished may hold the lock.
    pub(crate) fn may_hold_data(&self) -> bool {
        self.state.try_lock().is_none_or(|state| !state.map.is_empty() || !state.allocations.is_empty())
    }

    /// Whether this is the device of the process that forked this one.
    #[inline]
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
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

/// `FERRY_DEVICE_MEMORY`.
pub fn configured_capacity() -> Option<u64> {
    static CAPACITY: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    let parse = |text: &str| sys::env::parse_size(text, 1).filter(|&bytes| bytes > 0);
    *CAPACITY.get_or_init(|| sys::env::setting("FERRY_DEVICE_MEMORY", parse))
}

#[inline]
pub(crate) fn new_plan() -> Plan {
    let mut plan = Plan::new();
    if events::is_observed() {
        plan.notes = Some(Vec::new());
    }
    plan
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "device {} ({})", self.number, self.backend)
    }
}

impl Source for Target {
    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
        if let Some(base) = self.device.allocate(len)? {
            return Ok(Some(base));
        }
        // The device is full, which leaves no choice but to wait under the lock.
        self.release_surplus_of(None);
        self.device.trim();
        self.device.allocate(len)
    }

    fn release(&self, block: Block) {
        let mut surplus = lock(&self.surplus);
        surplus.push((crate::sync::this_thread(), block));
        self.has_surplus.store(true, Ordering::Relaxed);
    }
}

/// The two memories, as the map sees them during one construct.
pub(crate) struct Memories<'a> {
    pub heap: &'a mut Heap,
    pub target: &'a Target,
    pub bundles: &'a mut Bundles,
    pub bundling: Option<&'a mut Bundling>,
    /// What a deferred construct has read at its directive.
    pub snapshot: Option<&'a Snapshot>,
    /// Set when an allocation failed for another reason than a full device.
    pub failure: Option<Error>,
}

impl Memory for Memories<'_> {
    #[inline]
    fn allocate(&mut self, request: Request) -> Option<Allocation> {
        // A library may get this memory next, and no driver call need come before that.
        if request.lifetime == Lifetime::Open {
            self.target.device.keep_current().map_err(|error| self.failure = Some(error)).ok()?;
        }
        let mut allocate = |request| self.heap.allocate(request, self.target);
        let outcome = match &mut self.bundling {
            None => allocate(request),
            Some(bundling) => self.bundles.allocate(bundling, request, allocate),
        };
        outcome.map_err(|error| self.failure = Some(error)).ok()?
    }

    fn release(&mut self, block: Block) {
        self.target.release_block(self.heap, self.bundles, block);
    }

    fn keeps_items_apart(&self) -> bool {
        self.heap.is_guarded()
    }

    #[inline]
    fn read_host(&self, from: HostAddr, into: &mut [u8]) {
        host_memory::read(self.snapshot.map_or(from, |snapshot| snapshot.locate(from.span(into.len()))), into);
    }
}
