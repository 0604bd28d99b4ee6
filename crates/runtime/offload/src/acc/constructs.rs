//! OpenACC's compute and data constructs.

use std::ffi::CStr;

use device::region::Arrays;
use device::{DeviceType, Geometry, Result};
use events::Needs;
use events::openacc::{Action, Construct, Kind, Step};
use map::{Clause, HostAddr, Site};

use super::announce;
use super::queues::{self, Async};
use super::selection::{self, Selection};
use crate::clauses::arguments::{self, Arguments};
use crate::clauses::{ClauseContext, Clauses, kind};
use crate::construct::{DataConstruct, DeviceAddresses, RegionStack, Session};
use crate::errors;
use crate::state::DeviceState;
use crate::transfer::{KernelCall, Owner};

thread_local! {
    static DATA_REGIONS: RegionStack = const { RegionStack::new() };
}

pub(super) fn is_in_data_region() -> bool {
    !DATA_REGIONS.with(RegionStack::is_empty)
}

/// What every construct has.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    /// `if(false)` or `self`.
    pub is_on_host: bool,
    pub queue: Async,
    pub waits: &'a [Async],
    pub site: Site,
}

impl Placement<'_> {
    #[inline]
    fn resolve(&self) -> Result<(Selection, Option<&'static DeviceState>)> {
        let selection = selection::current()?;
        Ok((selection, if self.is_on_host { None } else { selection.device()? }))
    }

    #[inline(always)]
    fn session(&self, device: &'static DeviceState, announced: &mut Option<Construct>) -> Result<Session> {
        announced.iter_mut().for_each(|construct| construct.queue = Some(self.queue.0));
        queues::wait_clause(self.waits, self.queue)?;
        let mut session = self.queue.session(device, self.site)?;
        session.announced_as = *announced;
        Ok(session)
    }
}

pub struct Compute<'a> {
    pub function: HostAddr,
    pub clauses: &'a mut Clauses,
    /// Gangs, workers and vector length, or 0.
    pub dimensions: [u32; 3],
}

/// # Safety
/// `function` is the host's version of the region that takes these clauses.
#[inline]
pub unsafe fn compute(compute: Compute, placement: Placement) -> Result<()> {
    let Compute { function, clauses, dimensions } = compute;
    let (selection, device) = placement.resolve()?;
    let mut call = KernelCall { function, geometry: Geometry::OpenAcc(dimensions), arguments: Arguments::new() };
    announce::step(&mut selection.announce(Kind::Parallel), Step::Compute, false, |announced| {
        let Some(device) = device else {
            call.arguments.capture(clauses);
            announced.iter_mut().for_each(|construct| construct.device_type = DeviceType::HOST.0);
            return call.run_on_host();
        };
        let mut session = placement.session(device, announced)?;
        if !events::needs(Needs::MAPPED_SCALARS) && !device.shares_host_memory() {
            arguments::make_scalars_private(&mut clauses.items, &device.lock().map);
        }
        call.arguments.capture(clauses);
        let (kernel, held) = announce::step(announced, Step::EnterData, true, |_| {
            session.prepare(clauses, &mut call)?.ok_or_else(|| errors::no_image(device))
        })?;
        let describe = || device.backend().describe_launch(kernel, dimensions);
        if sched::settings::get().is_debugging() {
            show_launch(describe());
        }
        let launch = |phase| {
            let (name, dimensions) = describe();
            Action::Launch(name, dimensions, phase)
        };
        announce::around(announced, launch, true, |_| {
            session
                .launch(kernel, clauses, &mut call)
                .map_err(|error| errors::in_region(error, placement.site, &clauses.items))
        })?;
        announce::step(announced, Step::ExitData, true, |_| session.end(held))
    })
}

/// For `GOMP_DEBUG`.
#[cold]
fn show_launch((name, [gangs, workers, vectors]): (Option<&CStr>, [u32; 3])) {
    let name = name.map_or("without a name".into(), CStr::to_string_lossy);
    eprintln!("ferry: kernel {name}: launch gangs={gangs}, workers={workers}, vectors={vectors}");
}

pub fn data_begin(clauses: &Clauses, placement: Placement) -> Result<DeviceAddresses> {
    let (selection, device) = placement.resolve()?;
    let is_host_data = clauses.items.iter().any(|clause| matches!(clause, Clause::UseDevice { .. }));
    let kind = if is_host_data { Kind::HostData } else { Kind::Data };
    announce::step(&mut selection.announce(kind), Step::EnterData, false, |announced| {
        let mut session = device.map(|device| Async::SYNC.session(device, placement.site)).transpose()?;
        session.iter_mut().for_each(|session| session.announced_as = *announced);
        DATA_REGIONS.with(|regions| regions.begin(session.as_mut(), clauses))
    })
}

pub fn data_end() -> Result<()> {
    announce::step(&mut selection::current()?.announce(Kind::Data), Step::ExitData, false, |announced| {
        DATA_REGIONS.with(|regions| regions.end(|session, _| session.announced_as = *announced))
    })
}

impl DataConstruct {
    pub fn context(self) -> ClauseContext {
        match self {
            Self::Enter => ClauseContext::AccEnter,
            Self::Exit => ClauseContext::AccExit,
            Self::Update => ClauseContext::AccUpdate,
        }
    }

    /// Before GCC 11 one entry point served `enter data` and `exit data`, and only the clauses tell them apart.
    pub fn of_old_kinds(kinds: &[u16]) -> Self {
        use kind::*;
        let is_exit = |&kind: &u16| {
            matches!(kind as u8, FROM | DELETE | RELEASE | DETACH | FORCE_DETACH) || kind as u8 == FORCE_ALLOC | FROM
        };
        if kinds.iter().any(is_exit) { Self::Exit } else { Self::Enter }
    }
}

#[inline]
pub fn move_data(construct: DataConstruct, clauses: &Clauses, placement: Placement) -> Result<()> {
    let (selection, device) = placement.resolve()?;
    let (kind, step) = match construct {
        DataConstruct::Enter => (Kind::EnterData, Step::EnterData),
        DataConstruct::Exit => (Kind::ExitData, Step::ExitData),
        DataConstruct::Update => (Kind::Update, Step::Update),
    };
    announce::step(&mut selection.announce(kind), step, false, |announced| {
        device.map_or(Ok(()), |device| placement.session(device, announced)?.move_data(construct, &clauses.items))
    })
}

/// A `declare` directive inside a function. GCC calls this on entry, and again with the opposite kinds on return.
///
/// # Safety
/// As for [`Clauses::decode`].
pub unsafe fn declare(arrays: Arrays, placement: Placement) -> Result<()> {
    for index in 0..arrays.kinds.len() {
        let construct = match arrays.kinds[index] as u8 {
            kind::POINTER | kind::DESCRIPTOR | kind::DEVICE_POINTER => continue,
            kind::PRESENT => DataConstruct::Update,
            _ => DataConstruct::of_old_kinds(&arrays.kinds[index..=index]),
        };
        let item = index..=index;
        let one = Arrays {
            addresses: &arrays.addresses[item.clone()],
            sizes: &arrays.sizes[item.clone()],
            kinds: &arrays.kinds[item],
        };
        let mut clauses = Clauses::new();
        // SAFETY: the caller's promise.
        unsafe { clauses.decode(one, construct.context()) }?;
        if let (DataConstruct::Update, Some(Clause::Data { motion, .. })) = (construct, clauses.items.first_mut()) {
            // An update that moves nothing only checks that the data is there.
            motion.from = false;
        }
        move_data(construct, &clauses, placement)?;
    }
    Ok(())
}
