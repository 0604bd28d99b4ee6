//! One construct's dealings with one device: ask the map, then act on its plan, now or on a queue.

use std::sync::Arc;

use map::{
    Addresses, Block, Clause, Construct, DeviceAddr, Lifetime, Map, MapError, Model, Motion, Note, Plan, RegionId,
    Site, Step,
};
use smallvec::SmallVec;

use crate::arguments::LARGEST_SCALAR;
use crate::backend::{Kernel, Rows};
use crate::biased::BiasedGuard;
use crate::bundles::Bundling;
use crate::copies::{self, Copy};
use crate::events::{self, Direction, Event, Origin};
use crate::gcc::Clauses;
use crate::order::{self, Access, Queue, Table, Ticket, Use};
use crate::port::{self, Port, Region};
use crate::snapshot::Snapshot;
use crate::sync::this_thread;
use crate::target::{Memories, State, StateGuard, Turn, new_plan};
use crate::{Error, Result, Target, host_memory};

/// OpenACC's profiling interface, while a tool uses it.
struct Tool {
    tell: Box<dyn Fn(MemoryChange)>,
    /// What it has yet to hear of.
    allocated: Vec<(DeviceAddr, usize)>,
}

impl Tool {
    #[cold]
    fn release(&self, target: &Target, mut state: StateGuard, blocks: &[Block]) {
        let freed: Vec<_> = blocks.iter().filter_map(|&block| state.bundles.release(block)).collect();
        freed.iter().for_each(|freed| state.heap.release(freed.block, target));
        drop(state);
        freed.iter().for_each(|freed| (self.tell)(MemoryChange::Released(freed.addr)));
    }
}

pub(crate) enum MemoryChange {
    Allocated(DeviceAddr, usize),
    Released(DeviceAddr),
}

/// What a change to the map is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Data,
    Update,
    BeforeKernel,
    AfterKernel,
}

pub(crate) struct Session {
    pub origin: Origin,
    queue: Option<Queue>,
    stage: Stage,
    /// Taken when the first synchronous work needs it.
    port: Option<BiasedGuard<'static, Port>>,
    /// The entries that a queued kernel holds.
    named: SmallVec<[Access; 8]>,
    pub snapshot: Option<Arc<Snapshot>>,
    tool: Option<Box<Tool>>,
    _turn: Option<Turn>,
}

impl Session {
    /// Work is done before the call that asks for it returns.
    #[inline(always)]
    pub fn now(target: &'static Target, model: Model, site: Site) -> Result<Self> {
        let _turn = target.take_turn();
        target.refresh_images()?;
        Ok(Self {
            origin: Origin { target, model, site, queue: None },
            queue: None,
            stage: Stage::Data,
            port: None,
            named: SmallVec::new(),
            snapshot: None,
            tool: None,
            _turn,
        })
    }

    /// The map changes at once, and the work joins OpenACC's queue `id`.
    pub fn queued(target: &'static Target, id: i32, site: Site) -> Result<Self> {
        let mut session = Self::now(target, Model::OpenAcc, site)?;
        (session.origin.queue, session.queue) = (Some(id), Some(Queue::new(target, id)?));
        Ok(session)
    }

    pub fn set_tool(&mut self, tell: impl Fn(MemoryChange) + 'static) {
        self.tool = Some(Box::new(Tool { tell: Box::new(tell), allocated: Vec::new() }));
    }

    #[inline]
    fn construct<'a>(&self, clauses: &'a [Clause]) -> Construct<'a> {
        Construct { model: self.origin.model, site: self.origin.site, clauses }
    }

    /// Starts a region. There is none to end where the device shares the host's memory.
    #[inline]
    pub fn begin(
        &mut self,
        clauses: &[Clause],
        lifetime: Lifetime,
        addresses: &mut Addresses,
    ) -> Result<Option<RegionId>> {
        self.begin_locked(self.origin.target.state(), clauses, lifetime, addresses)
    }

    #[inline]
    fn begin_locked(
        &mut self,
        state: StateGuard<'static>,
        clauses: &[Clause],
        lifetime: Lifetime,
        addresses: &mut Addresses,
    ) -> Result<Option<RegionId>> {
        if clauses.is_empty() || self.origin.target.shares_host_memory() {
            return Ok(None);
        }
        let construct = self.construct(clauses);
        self.change_locked(state, clauses, |map, memory, plan| {
            map.begin_region(construct, lifetime, memory, plan, addresses)
        })
        .map(Some)
    }

    #[inline]
    pub fn end(&mut self, mut region: Option<RegionId>) -> Result<()> {
        if region.is_none() {
            return Ok(());
        }
        self.change(&[], |map, memory, plan| {
            region.take().map_or(Ok(()), |region| map.end_region(region, memory, plan))
        })
    }

    #[inline]
    pub fn enter(&mut self, clauses: &[Clause], addresses: &mut Addresses) -> Result<()> {
        if self.origin.target.shares_host_memory() {
            return Ok(());
        }
        let construct = self.construct(clauses);
        self.change(clauses, |map, memory, plan| map.enter(construct, memory, plan, addresses))
    }

    #[inline]
    pub fn exit(&mut self, clauses: &[Clause]) -> Result<()> {
        if self.origin.target.shares_host_memory() {
            return Ok(());
        }
        let construct = self.construct(clauses);
        self.change(clauses, |map, memory, plan| map.exit(construct, memory, plan))
    }

    #[inline]
    pub fn update(&mut self, clauses: &[Clause]) -> Result<()> {
        let construct = self.construct(clauses);
        self.stage = Stage::Update;
        match self.change(clauses, |map, memory, plan| map.update(construct, memory, plan)) {
            // Only the images' own variables have a second copy there, and everything else is present.
            Err(error) if self.origin.target.shares_host_memory() && error.is_absence() => Ok(()),
            outcome => outcome,
        }
    }

    /// Maps the clauses of the region at `region.function` and fills in its arguments. `None` if the device has no
    /// code for it.
    #[inline]
    pub fn prepare(&mut self, clauses: &Clauses, region: &mut Region) -> Result<Option<(Kernel, Option<RegionId>)>> {
        let target = self.origin.target;
        let mut state = target.state();
        let Some(kernel) = target.kernel(&mut state, region.function)? else { return Ok(None) };
        let mut addresses = Addresses::new();
        self.stage = Stage::BeforeKernel;
        let held = self.begin_locked(state, &clauses.items, Lifetime::Kernel, &mut addresses)?;
        self.stage = Stage::AfterKernel;
        if held.is_some() {
            region.arguments.translate(clauses, &addresses);
        }
        Ok(Some((kernel, held)))
    }

    #[inline]
    pub fn launch(&mut self, kernel: Kernel, region: &mut Region) -> Result<()> {
        let origin = self.origin;
        if let Some(queue) = &self.queue {
            events::emit(|| Event::Queued { origin });
            return queue.submit_kernel(&self.named, || queue.stream.launch(kernel, region, origin));
        }
        self.on_port(|port| port.launch(kernel, region, origin))
    }

    pub fn copy(&mut self, copy: Copy) -> Result<()> {
        let (origin, rows) = (self.origin, Rows::from(copy));
        let Some(queue) = &self.queue else { return self.copy_rows(rows) };
        rows.check(origin.target)?;
        let (state, ticket) = self.open(&rows.accesses());
        queue.submit(state, ticket, &[], Some(|| queue.stream.copy(copy, origin)))?;
        if copy.direction != Direction::Within {
            let is_download = copy.direction == Direction::ToHost;
            events::emit(|| Event::Unawaited { origin, host: copy.host(), is_download });
        }
        Ok(())
    }

    /// Not for a queue.
    pub fn copy_rows(&mut self, rows: Rows) -> Result<()> {
        let origin = self.origin;
        rows.check(origin.target)?;
        let (state, ticket) = self.open(&rows.accesses());
        order::perform(origin.target, state, ticket, || self.on_port(|port| rows.start(port.lane(), origin))).1
    }

    /// Not for a queue.
    pub fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        let origin = self.origin;
        copies::check_room(origin.target, to, len)?;
        let (state, ticket) = self.open(&[Access::device(Use::CopyWrite, to, len)]);
        let fill = |port: &mut Port| copies::fill(port.lane(), origin, to, byte, len);
        order::perform(origin.target, state, ticket, || self.on_port(fill)).1
    }

    fn open(&self, accesses: &[Access]) -> (StateGuard<'static>, Ticket) {
        let mut state = self.origin.target.state();
        let ticket = state.table.open(this_thread());
        accesses.iter().for_each(|&access| state.table.add(ticket, access));
        (state, ticket)
    }

    /// Does synchronous work. As on CUDA's default stream, that comes after everything that is queued.
    #[inline(always)]
    fn on_port(&mut self, work: impl FnOnce(&mut Port) -> Result<()>) -> Result<()> {
        let target = self.origin.target;
        order::wait_all(target)?;
        let port = match &mut self.port {
            Some(port) => port,
            none => none.insert(target.ports.take(target)?),
        };
        work(port)?;
        port.finish(target)
    }

    /// Lets `decide` change the map, and acts on its plan. `clauses` are what the construct relies on being there.
    #[inline]
    pub fn change<T>(
        &mut self,
        clauses: &[Clause],
        decide: impl FnMut(&mut Map, &mut Memories, &mut Plan) -> std::result::Result<T, MapError>,
    ) -> Result<T> {
        self.change_locked(self.origin.target.state(), clauses, decide)
    }

    #[inline]
    fn change_locked<T>(
        &mut self,
        mut state: StateGuard<'static>,
        clauses: &[Clause],
        mut decide: impl FnMut(&mut Map, &mut Memories, &mut Plan) -> std::result::Result<T, MapError>,
    ) -> Result<T> {
        let target = self.origin.target;
        let mut plan = new_plan();
        let mut may_wait = true;
        let value = loop {
            let State { map, heap, bundles, .. } = &mut *state;
            let mut bundling = self.tool.as_ref().map(|_| Bundling::new(map, clauses));
            let snapshot = self.snapshot.as_deref();
            let mut memories = Memories { heap, target, bundles, bundling: bundling.as_mut(), snapshot, failure: None };
            let error = match decide(map, &mut memories, &mut plan) {
                Ok(value) => {
                    if let (Some(tool), Some(bundling)) = (&mut self.tool, bundling) {
                        tool.allocated = bundling.made;
                    }
                    break value;
                }
                Err(error) => memories.failure.ok_or(error),
            };
            drop(state);
            match error {
                // Queued work may be about to release what is needed.
                Err(MapError::OutOfMemory(_)) if may_wait && target.order.is_busy() => order::wait_all(target)?,
                Err(MapError::OutOfMemory(len)) => return Err(target.out_of_memory(len)),
                Err(error) => return Err(Error::of_map(error, target)),
                Ok(failure) => return Err(failure),
            }
            (state, may_wait) = (target.state(), false);
        };
        state.map.audit_recent().map_err(|error| target.audit_failed(error))?;
        if plan.notes.is_some() && self.stage == Stage::BeforeKernel && self.origin.model == Model::OpenAcc {
            note_private_values(clauses, &mut plan);
        }
        match self.queue {
            Some(_) => self.enqueue(state, clauses, &plan),
            None => self.carry_out(state, clauses, &plan),
        }
        .map(|()| value)
    }

    /// Enters a plan in the table, with the data that `clauses` have found present if another may be filling that.
    #[inline(always)]
    fn open_plan(&self, state: &mut State, clauses: &[Clause], plan: &Plan) -> Ticket {
        let State { map, table, .. } = state;
        let may_be_held_up = table.may_hold_up(self.queue.as_ref().map(|queue| queue.id));
        let ticket = table.open(this_thread());
        if may_be_held_up {
            named_entries(map, clauses, Use::Present).for_each(|access| table.add(ticket, access));
        }
        add_steps(table, ticket, plan, self.stage == Stage::Update);
        ticket
    }

    #[inline]
    fn enqueue(&mut self, mut state: StateGuard<'static>, clauses: &[Clause], plan: &Plan) -> Result<()> {
        if self.stage == Stage::BeforeKernel {
            named_entries(&state.map, clauses, Use::Kernel).for_each(|access| self.named.push(access));
        }
        let Some(queue) = &self.queue else { return Ok(()) };
        let has_work = !plan.steps.is_empty() || plan.notes.is_some() || self.tool.is_some();
        if !has_work && plan.released.is_empty() && !state.table.may_hold_up(Some(queue.id)) {
            return Ok(());
        }
        let ticket = self.open_plan(&mut state, clauses, plan);
        let work = || {
            self.tell_tool();
            self.report(plan);
            let take_steps = || queue.stream.take_steps(plan, self.origin);
            if plan.notes.is_some() && events::is_checking() {
                self.report_unawaited(plan, take_steps)
            } else {
                take_steps()
            }
        };
        queue.submit(state, ticket, &plan.released, has_work.then_some(work))
    }

    /// Tells the checker which of the host's bytes `take_steps` uses. GCC passes `firstprivate` as `copyin`, and the
    /// scalars of a `kernels` construct as `copy`, so a kernel's uploads do not count, nor a scalar that it leaves alone.
    #[cold]
    fn report_unawaited<T>(&self, plan: &Plan, take_steps: impl FnOnce() -> Result<T>) -> Result<T> {
        let scalar = |step: &Step| {
            (self.stage == Stage::AfterKernel && step.host().len <= LARGEST_SCALAR)
                .then(|| host_memory::bytes(step.host()))
        };
        let steps =
            plan.steps.iter().filter(|step| !matches!(step, Step::Write { .. }) && self.stage != Stage::BeforeKernel);
        let steps: Vec<_> = steps.map(|step| (step, scalar(step))).collect();
        let outcome = take_steps()?;
        for (step, _) in steps.into_iter().filter(|(step, before)| before.is_none() || *before != scalar(step)) {
            let is_download = matches!(step, Step::ToHost { .. });
            events::emit(|| Event::Unawaited { origin: self.origin, host: step.host(), is_download });
        }
        Ok(outcome)
    }

    #[inline]
    fn carry_out(&mut self, mut state: StateGuard<'static>, clauses: &[Clause], plan: &Plan) -> Result<()> {
        let (origin, target) = (self.origin, self.origin.target);
        let is_alone = !state.table.has_open() && !target.order.is_busy();
        if is_alone && plan.notes.is_none() && self.tool.is_none() && target.window.take_quick_steps(plan) {
            target.release_all(&mut state, &plan.released);
            return Ok(());
        }
        let ticket = self.open_plan(&mut state, clauses, plan);
        let (mut state, outcome) = order::perform(target, state, ticket, || {
            self.tell_tool();
            self.report(plan);
            let outcome = match (plan.steps.is_empty(), plan.released.is_empty()) {
                (false, _) => self.on_port(|port| port.start(plan, origin)),
                (true, false) => order::wait_all(target),
                (true, true) => Ok(()),
            };
            port::report_released(plan, origin);
            outcome
        });
        match &self.tool {
            None => target.release_all(&mut state, &plan.released),
            Some(tool) => tool.release(target, state, &plan.released),
        }
        outcome
    }

    #[inline]
    fn tell_tool(&self) {
        if let Some(tool) = &self.tool {
            tool.allocated.iter().for_each(|&(addr, len)| (tool.tell)(MemoryChange::Allocated(addr, len)));
        }
    }

    #[inline]
    fn report(&self, plan: &Plan) {
        if let Some(notes) = &plan.notes {
            events::emit(|| Event::Decided { origin: self.origin, notes, steps: &plan.steps });
        }
    }

    /// `omp_target_alloc` and `acc_malloc`. `None` when the device is full.
    pub fn allocate(&mut self, len: usize) -> Result<Option<DeviceAddr>> {
        let (origin, target) = (self.origin, self.origin.target);
        // Programs count on the alignment that `cudaMalloc` gives, but a small block can hold no type that needs it.
        let align = 1 << len.clamp(16, 256).ilog2();
        let attempt = || -> Result<_> {
            let mut state = target.state();
            let allocation = target.allocate(&mut state, len, align)?;
            Ok(allocation.inspect(|allocation| _ = state.allocations.insert(allocation.addr, (len, allocation.block))))
        };
        let allocation = match attempt()? {
            None => order::wait_all(target).and_then(|()| attempt())?,
            allocation => allocation,
        };
        let addr = allocation.map(|allocation| allocation.addr);
        Ok(addr.inspect(|&device| events::emit(|| Event::Allocated { origin, device, len })))
    }

    /// `omp_target_free` and `acc_free`.
    pub fn free(&mut self, device: DeviceAddr) -> Result<()> {
        let (origin, target) = (self.origin, self.origin.target);
        order::wait_all(target)?;
        let Some((_, block)) = target.state().allocations.remove(&device) else {
            return Err(Error::new(format_args!(
                "{device} is not memory that was allocated on {target} and is still to be freed"
            )));
        };
        events::emit(|| Event::Freed { origin, device });
        target.release_all(&mut target.state(), &[block]);
        Ok(())
    }
}

impl Drop for Session {
    #[inline]
    fn drop(&mut self) {
        self.origin.target.release_surplus();
    }
}

/// The whole of each entry that `clauses` name.
#[inline]
fn named_entries(map: &Map, clauses: &[Clause], kind: Use) -> impl Iterator<Item = Access> {
    let entries = clauses.iter().filter_map(|clause| map.entry_overlapping(clause.section()?.or_first_byte()));
    entries.map(move |entry| Access::device(kind, entry.device, entry.host.len))
}

/// `is_copy` says that the program has asked for the steps themselves, and not only for data to be present.
#[inline(always)]
pub(crate) fn add_steps(table: &mut Table, ticket: Ticket, plan: &Plan, is_copy: bool) {
    let (read, write) = if is_copy { (Use::CopyRead, Use::CopyWrite) } else { (Use::MapRead, Use::MapWrite) };
    for step in &plan.steps {
        let (on_host, on_device) = match step {
            Step::ToDevice { .. } => (Some(Use::HostRead), write),
            Step::ToHost { .. } => (Some(Use::HostWrite), read),
            Step::Write { .. } => (None, write),
        };
        on_host.into_iter().for_each(|kind| table.add(ticket, Access::host(kind, step.host())));
        table.add(ticket, Access::device(on_device, step.device(), step.host().len));
    }
    for block in &plan.released {
        table.add(ticket, Access::device(Use::MapWrite, block.base, block.len as usize));
    }
}

/// Nothing tells OpenACC's `firstprivate` from `copyin`, so a scalar that a kernel only copies in counts as one.
#[cold]
fn note_private_values(clauses: &[Clause], plan: &mut Plan) {
    for clause in clauses {
        if let Clause::Data { section, motion: Motion::TO, .. } = *clause
            && section.len <= LARGEST_SCALAR
        {
            plan.note(|| Note::Private(section));
        }
    }
}
