//! One construct's dealings with one device: ask the map, then act on its plan, now or on a queue.

mod change;
mod data_regions;
mod host_version;
mod routines;

use std::sync::Arc;

use device::{Kernel, Result};
use events::{Cause, Event, openacc};
use map::{Addresses, Clause, Construct, Lifetime, MapError, Model, RegionId, Site};
use sys::biased::BiasedGuard;

pub use self::data_regions::DeviceAddresses;
pub(crate) use self::data_regions::RegionStack;
pub(crate) use self::routines::{ask_about, expose};
use crate::clauses::Clauses;
use crate::clauses::snapshot::Snapshot;
use crate::order::{self, Queue};
use crate::state::table::Use;
use crate::state::{DeviceState, Directive, StateGuard, Turn};
use crate::transfer::{Executor, KernelCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataConstruct {
    Enter,
    Exit,
    Update,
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
    pub directive: Directive,
    queue: Option<Queue>,
    stage: Stage,
    /// Taken when the first synchronous work needs it.
    executor: Option<BiasedGuard<'static, Executor>>,
    pub snapshot: Option<Arc<Snapshot>>,
    /// Set if OpenACC's tools are to hear of its blocks.
    pub announced_as: Option<openacc::Construct>,
    _turn: Option<Turn>,
}

impl Session {
    /// Work is done before the call that asks for it returns.
    #[inline(always)]
    pub fn now(device: &'static DeviceState, model: Model, site: Site) -> Result<Self> {
        Self::new(Directive { device, model, site, queue: None })
    }

    /// With a queue, the map changes at once and the work joins the queue.
    #[inline(always)]
    pub fn new(directive: Directive) -> Result<Self> {
        let _turn = directive.device.take_turn();
        directive.device.refresh_images()?;
        Ok(Self {
            directive,
            queue: directive.queue.map(|number| Queue::new(directive.device, number)).transpose()?,
            stage: Stage::Data,
            executor: None,
            snapshot: None,
            announced_as: None,
            _turn,
        })
    }

    #[inline]
    fn construct<'a>(&self, clauses: &'a [Clause]) -> Construct<'a> {
        Construct { model: self.directive.model, site: self.directive.site, clauses }
    }

    /// Starts a region. There is none to end where the device shares the host's memory.
    #[inline]
    fn begin(
        &mut self,
        state: StateGuard<'static>,
        clauses: &[Clause],
        lifetime: Lifetime,
        addresses: &mut Addresses,
    ) -> Result<Option<RegionId>> {
        if clauses.is_empty() || self.directive.device.shares_host_memory() {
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
    pub fn move_data(&mut self, construct: DataConstruct, clauses: &[Clause]) -> Result<()> {
        match construct {
            DataConstruct::Enter => self.enter(clauses, &mut Addresses::new()),
            DataConstruct::Exit => self.exit(clauses),
            DataConstruct::Update => self.update(clauses),
        }
    }

    #[inline]
    pub fn enter(&mut self, clauses: &[Clause], addresses: &mut Addresses) -> Result<()> {
        if self.directive.device.shares_host_memory() {
            return Ok(());
        }
        let construct = self.construct(clauses);
        self.change(clauses, |map, memory, plan| map.enter(construct, memory, plan, addresses))
    }

    #[inline]
    pub fn exit(&mut self, clauses: &[Clause]) -> Result<()> {
        if self.directive.device.shares_host_memory() {
            return Ok(());
        }
        let construct = self.construct(clauses);
        self.change(clauses, |map, memory, plan| map.exit(construct, memory, plan))
    }

    #[inline]
    pub fn update(&mut self, clauses: &[Clause]) -> Result<()> {
        let construct = self.construct(clauses);
        self.stage = Stage::Update;
        let outcome = self.change(clauses, |map, memory, plan| map.update(construct, memory, plan));
        match outcome.as_ref().map_err(|error| &error.failure().cause) {
            // Only the images' own variables have a second copy there, and everything else is present.
            Err(Cause::Map(MapError::NotPresent(_))) if self.directive.device.shares_host_memory() => Ok(()),
            _ => outcome,
        }
    }

    /// Maps a kernel's clauses and fills in its arguments. `None` if the device has no code for it.
    #[inline]
    pub fn prepare(&mut self, clauses: &Clauses, call: &mut KernelCall) -> Result<Option<(Kernel, Option<RegionId>)>> {
        let device = self.directive.device;
        let mut state = device.lock();
        let Some(kernel) = device.kernel(&mut state, call.function)? else { return Ok(None) };
        let mut addresses = Addresses::new();
        self.stage = Stage::BeforeKernel;
        let held = self.begin(state, &clauses.items, Lifetime::Kernel, &mut addresses)?;
        self.stage = Stage::AfterKernel;
        if held.is_some() {
            call.arguments.translate(clauses, &addresses);
        }
        Ok(Some((kernel, held)))
    }

    #[inline]
    pub fn launch(&mut self, kernel: Kernel, clauses: &Clauses, call: &mut KernelCall) -> Result<()> {
        match events::needs(events::Needs::HOST_VERSIONS) {
            true => self.launch_beside_host_version(kernel, clauses, call),
            false => self.launch_alone(kernel, clauses, call),
        }
    }

    #[inline]
    fn launch_alone(&mut self, kernel: Kernel, clauses: &Clauses, call: &mut KernelCall) -> Result<()> {
        let (directive, origin) = (self.directive, self.directive.origin());
        if let Some(queue) = &self.queue {
            events::emit(|| Event::Queued { origin });
            queue.stream.launch(directive.device, kernel, call, origin, directive)?;
            queue.add_kernel(|state| {
                state.table.add_kernel(queue.id, change::named_entries(&state.map, &clauses.items, Use::Kernel))
            });
            return Ok(());
        }
        self.on_executor(|executor| executor.launch(directive.device, kernel, call, origin, &directive))
    }

    /// Does synchronous work. As on CUDA's default stream, that comes after everything that is queued.
    #[inline(always)]
    fn on_executor(&mut self, work: impl FnOnce(&mut Executor) -> Result<()>) -> Result<()> {
        let device = self.directive.device;
        order::wait_all(device)?;
        let executor = match &mut self.executor {
            Some(executor) => executor,
            none => none.insert(device.executors.take(device)?),
        };
        work(executor)?;
        executor.finish(device)
    }
}

impl Drop for Session {
    #[inline]
    fn drop(&mut self) {
        self.directive.device.release_surplus();
    }
}
