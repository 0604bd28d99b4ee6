//! OpenACC's compute and data constructs.

use std::ffi::CStr;

use map::{Addresses, Clause, HostAddr, Model, Site};

use super::device::{self, Selection};
use super::profiling::{self, Construct, EventKind, Span};
use super::queues::{self, Async};
use crate::arguments::{self, Arguments};
use crate::backend::Geometry;
use crate::data_regions::RegionStack;
use crate::gcc::{Arrays, Clauses, Context, kind};
use crate::port::Region;
use crate::{Error, Result, Target, events};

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
    fn resolve(&self) -> Result<(Selection, Option<&'static Target>)> {
        let selection = device::current()?;
        Ok((selection, if self.is_on_host { None } else { selection.target()? }))
    }
}

pub struct Compute<'a> {
    pub function: HostAddr,
    pub clauses: &'a mut Clauses,
    /// Gangs, workers and vector length, or 0.
    pub dimensions: [u32; 3],
}

#[inline]
pub fn compute(compute: Compute, placement: Placement) -> Result<()> {
    let Compute { function, clauses, dimensions } = compute;
    let (selection, target) = placement.resolve()?;
    let mut region = Region { function, geometry: Geometry::OpenAcc(dimensions), arguments: Arguments::new() };
    profiling::around(&mut Span::new(selection, Construct::Parallel), EventKind::COMPUTE, false, |span| {
        let Some(target) = target else {
            region.arguments.capture(clauses);
            span.iter_mut().for_each(Span::move_to_host);
            return region.arguments.call_on_host(function);
        };
        span.iter_mut().for_each(|span| span.move_to_device(placement.queue));
        queues::wait_clause(placement.waits, placement.queue)?;
        let mut session = placement.queue.session(target, placement.site)?;
        span.iter().for_each(|span| span.watch(&mut session));
        // OpenACC's tools expect each item in the construct's block, and the checker looks for results that are dropped.
        if span.is_none() && !events::is_checking() && !target.shares_host_memory() {
            target.inspect_map(|map| arguments::make_scalars_private(&mut clauses.items, map));
        }
        region.arguments.capture(clauses);
        let (kernel, held) = profiling::around(span, EventKind::ENTER_DATA, true, |_| {
            session.prepare(clauses, &mut region)?.ok_or_else(|| Error::no_image(target))
        })?;
        if sched::settings::get().is_debugging() {
            show_launch(target.device().describe_launch(kernel, dimensions));
        }
        span.iter_mut().for_each(|span| span.launch = Some(target.device().describe_launch(kernel, dimensions)));
        profiling::around(span, EventKind::LAUNCH, true, |_| {
            session.launch(kernel, &mut region).map_err(|error| error.in_region(placement.site, &clauses.items))
        })?;
        profiling::around(span, EventKind::EXIT_DATA, true, |_| session.end(held))
    })
}

#[cold]
fn show_launch((name, [gangs, workers, vectors]): (Option<&CStr>, [u32; 3])) {
    let name = name.map_or("without a name".into(), CStr::to_string_lossy);
    eprintln!("ferry: kernel {name}: launch gangs={gangs}, workers={workers}, vectors={vectors}");
}

/// `slots` is GCC's array of addresses, which gets the answers to `use_device`.
pub fn data_begin(clauses: &Clauses, slots: HostAddr, placement: Placement) -> Result<()> {
    let (selection, target) = placement.resolve()?;
    let is_host_data = clauses.items.iter().any(|clause| matches!(clause, Clause::UseDevice { .. }));
    let construct = if is_host_data { Construct::HostData } else { Construct::Data };
    profiling::around(&mut Span::new(selection, construct), EventKind::ENTER_DATA, false, |span| {
        let mut session = target.map(|target| Async::SYNC.session(target, placement.site)).transpose()?;
        span.iter().zip(&mut session).for_each(|(span, session)| span.watch(session));
        DATA_REGIONS.with(|regions| regions.begin(session.as_mut(), clauses, slots))
    })
}

pub fn data_end() -> Result<()> {
    profiling::around(&mut Span::new(device::current()?, Construct::Data), EventKind::EXIT_DATA, false, |span| {
        DATA_REGIONS
            .with(|regions| regions.end(Model::OpenAcc, |session, _| span.iter().for_each(|span| span.watch(session))))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataConstruct {
    Enter,
    Exit,
    Update,
}

impl DataConstruct {
    pub fn context(self) -> Context {
        match self {
            Self::Enter => Context::AccEnter,
            Self::Exit => Context::AccExit,
            Self::Update => Context::AccUpdate,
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
pub fn move_data(construct: DataConstruct, clauses: &[Clause], placement: Placement) -> Result<()> {
    let (selection, target) = placement.resolve()?;
    let (parent, event) = match construct {
        DataConstruct::Enter => (Construct::EnterData, EventKind::ENTER_DATA),
        DataConstruct::Exit => (Construct::ExitData, EventKind::EXIT_DATA),
        DataConstruct::Update => (Construct::Update, EventKind::UPDATE),
    };
    profiling::around(&mut Span::new(selection, parent), event, false, |span| {
        let Some(target) = target else { return Ok(()) };
        span.iter_mut().for_each(|span| span.move_to_device(placement.queue));
        queues::wait_clause(placement.waits, placement.queue)?;
        let mut session = placement.queue.session(target, placement.site)?;
        span.iter().for_each(|span| span.watch(&mut session));
        match construct {
            DataConstruct::Enter => session.enter(clauses, &mut Addresses::new()),
            DataConstruct::Exit => session.exit(clauses),
            DataConstruct::Update => session.update(clauses),
        }
    })
}

/// A `declare` directive inside a function. GCC calls this on entry, and again with the opposite kinds on return.
pub fn declare(arrays: Arrays, placement: Placement) -> Result<()> {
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
        clauses.decode(one, construct.context())?;
        if let (DataConstruct::Update, Some(Clause::Data { motion, .. })) = (construct, clauses.items.first_mut()) {
            // An update that moves nothing only checks that the data is there.
            motion.from = false;
        }
        move_data(construct, &clauses.items, placement)?;
    }
    Ok(())
}
