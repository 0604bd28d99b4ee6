//! `target`, `target data`, `enter data`, `exit data` and `update`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use map::{Addresses, Clause, HostAddr, HostRange, Model, Site};
use sched::target::{self as tasks, Dependences, OffloadPolicy};

use super::deferred::{self, Job};
use super::locals;
use super::numbers::ConstructDevice;
use crate::arguments::Arguments;
use crate::backend::Geometry;
use crate::data_regions::RegionStack;
use crate::events::{self, Event, Origin};
use crate::gcc::{Clauses, StoredClauses};
use crate::port::Region;
use crate::session::Session;
use crate::snapshot::Snapshot;
use crate::{Error, Result};

thread_local! {
    // Tasks are tied and a thread leaves them in the reverse order of entering, so a stack per thread serves them all.
    static DATA_REGIONS: RegionStack = const { RegionStack::new() };
}

/// A construct's `nowait` and `depend` clauses.
pub struct Order {
    pub nowait: bool,
    pub dependences: Dependences,
}

impl Order {
    pub const NOW: Self = Self { nowait: false, dependences: Dependences::NONE };

    /// Waits for the dependences of an undeferred construct. False if it has been cancelled.
    #[inline]
    pub(super) fn wait(self) -> bool {
        tasks::wait_for(self.dependences);
        !tasks::is_cancelled()
    }
}

pub struct Target<'a> {
    pub device: ConstructDevice,
    pub function: HostAddr,
    pub clauses: &'a Clauses,
    pub geometry: Geometry,
    pub site: Site,
}

#[inline]
pub fn target(construct: Target, order: Order) -> Result<()> {
    let Target { device, function, clauses, geometry, site } = construct;
    let device = device.resolve()?;
    if is_deferred(device, &order)
        && let Some(scalars) = locals::scalars_to_take(&clauses.items, device)
    {
        if !scalars.iter().all(|&scalar| deferred::predecessors_leave_alone(order.dependences, scalar)) {
            tasks::wait_for(order.dependences);
        }
        return Construct::defer(device, Action::Kernel(function, geometry), clauses, &scalars, order, site);
    }
    let mut region = Region { function, geometry, arguments: Arguments::new() };
    region.arguments.capture(clauses);
    if !order.wait() {
        return Ok(());
    }
    wait_for_deferred(device, clauses);
    run(device, clauses, &mut region, None, site)
}

/// Where libgomp has no device, it too runs a `nowait` construct at once if nothing could tell.
#[inline]
fn is_deferred(device: Option<&crate::Target>, order: &Order) -> bool {
    order.nowait && (device.is_some() || tasks::may_defer())
}

#[inline]
fn wait_for_deferred(device: Option<&'static crate::Target>, clauses: &Clauses) {
    device.into_iter().for_each(|target| deferred::wait_for_users(target, |_| data(&clauses.items).collect()));
}

/// The program's own data, without the pointers and descriptors that the compiler has added.
#[inline]
fn data(clauses: &[Clause]) -> impl Iterator<Item = HostRange> {
    clauses.iter().filter_map(|clause| if let Clause::Data { section, .. } = *clause { Some(section) } else { None })
}

#[derive(Clone, Copy)]
enum Action {
    Kernel(HostAddr, Geometry),
    Data(DataConstruct),
}

/// A deferred construct. It needs nothing of its directive's frame but the program's own data.
pub(super) struct Construct {
    pub device: Option<&'static crate::Target>,
    action: Action,
    clauses: StoredClauses,
    snapshot: Option<Arc<Snapshot>>,
    is_held_back: bool,
}

impl Construct {
    #[inline(always)]
    fn defer(
        device: Option<&'static crate::Target>,
        action: Action,
        clauses: &Clauses,
        scalars: &[HostRange],
        order: Order,
        site: Site,
    ) -> Result<()> {
        let snapshot = Snapshot::take(&clauses.items, scalars)?.map(Arc::new);
        let mut construct = Self { device, action, clauses: clauses.store(), snapshot, is_held_back: false };
        if let (Action::Kernel(..), Some(snapshot)) = (action, &construct.snapshot) {
            device.map_or(Ok(()), |target| target.refresh_images())?;
            snapshot.stand_in(&mut construct.clauses.items, scalars, device);
        }
        if let Some(target) = device.filter(|_| events::is_observed()) {
            construct.announce(Origin { target, model: Model::OpenMp, site, queue: None });
        }
        deferred::defer(order.dependences, site, Job::Construct(construct));
        Ok(())
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.action, Action::Kernel(..))
    }

    #[inline]
    pub fn data(&self) -> impl Iterator<Item = HostRange> {
        data(&self.clauses.items)
    }

    /// Tells the listeners. The checker hears what the first few constructs are sure to copy to the host, and those
    /// are held back for a moment, so that a host which does not wait gets there first.
    #[cold]
    fn announce(&mut self, origin: Origin) {
        const MOST_HELD_BACK: usize = 16;
        static HELD_BACK: AtomicUsize = AtomicUsize::new(0);
        if self.is_kernel() {
            events::emit(|| Event::Queued { origin });
        }
        let is_update = matches!(self.action, Action::Data(DataConstruct::Update));
        let is_absent = |section| origin.target.inspect_map(|map| map.entry_overlapping(section).is_none());
        let comes_back = |clause: &Clause| match *clause {
            Clause::Data { section, motion, .. } if motion.from && !section.is_empty() => {
                (is_update || motion.always || is_absent(section)).then_some(section)
            }
            _ => None,
        };
        let sections: Vec<_> = self.clauses.items.iter().filter_map(comes_back).collect();
        self.is_held_back =
            events::is_checking() && !sections.is_empty() && HELD_BACK.fetch_add(1, Ordering::Relaxed) < MOST_HELD_BACK;
        if self.is_held_back {
            events::emit(|| Event::Deferred { origin, sections: &sections });
        }
    }

    #[inline]
    pub fn run(&self, site: Site) -> Result<()> {
        if let Some(target) = self.device.filter(|_| self.is_held_back) {
            std::thread::sleep(Duration::from_millis(20));
            events::emit(|| Event::Resumed { origin: Origin { target, model: Model::OpenMp, site, queue: None } });
        }
        match self.action {
            Action::Data(construct) => {
                run_data(construct, self.device, &self.clauses.items, self.snapshot.clone(), site)
            }
            Action::Kernel(function, geometry) => {
                let mut clauses = Clauses::new();
                clauses.load(&self.clauses);
                let mut region = Region { function, geometry, arguments: Arguments::new() };
                region.arguments.capture(&clauses);
                run(self.device, &clauses, &mut region, self.snapshot.as_ref(), site)
            }
        }
    }
}

#[inline]
fn run(
    device: Option<&'static crate::Target>,
    clauses: &Clauses,
    region: &mut Region,
    snapshot: Option<&Arc<Snapshot>>,
    site: Site,
) -> Result<()> {
    if let Some(target) = device {
        let mut session = Session::now(target, Model::OpenMp, site)?;
        session.snapshot = snapshot.cloned();
        if let Some((kernel, held)) = session.prepare(clauses, region)? {
            session.launch(kernel, region).map_err(|error| error.in_region(site, &clauses.items))?;
            return session.end(held);
        }
        if tasks::offload_policy() == OffloadPolicy::Mandatory {
            return Err(Error::no_image(target).note("OMP_TARGET_OFFLOAD is mandatory, so the host may not stand in"));
        }
    }
    let thread_limit = match region.geometry {
        Geometry::OpenMp { thread_limit, .. } => Some(thread_limit).filter(|&limit| limit > 0),
        Geometry::OpenAcc(_) => None,
    };
    let mut outcome = Ok(());
    tasks::run_region(thread_limit, || outcome = region.arguments.call_on_host(region.function));
    outcome
}

/// `slots` is GCC's array of addresses, which gets the answers to `use_device_ptr` and `use_device_addr`.
pub fn data_begin(device: ConstructDevice, clauses: &Clauses, slots: HostAddr, site: Site) -> Result<()> {
    let device = device.resolve()?;
    wait_for_deferred(device, clauses);
    let mut session = device.map(|target| Session::now(target, Model::OpenMp, site)).transpose()?;
    DATA_REGIONS.with(|regions| regions.begin(session.as_mut(), clauses, slots))
}

pub fn data_end() -> Result<()> {
    DATA_REGIONS.with(|regions| {
        regions.end(Model::OpenMp, |session, region| {
            deferred::wait_for_users(session.origin.target, |map| map.held_by(region).collect());
        })
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataConstruct {
    Enter,
    Exit,
    Update,
}

#[inline]
pub fn move_data(
    construct: DataConstruct,
    device: ConstructDevice,
    clauses: &Clauses,
    order: Order,
    site: Site,
) -> Result<()> {
    let device = device.resolve()?;
    // Without `depend`, libgomp moves the data before it returns, and programs that never wait for it work there.
    if is_deferred(device, &order) && !order.dependences.is_empty() {
        return Construct::defer(device, Action::Data(construct), clauses, &[], order, site);
    }
    if !order.wait() {
        return Ok(());
    }
    wait_for_deferred(device, clauses);
    run_data(construct, device, &clauses.items, None, site)
}

#[inline]
fn run_data(
    construct: DataConstruct,
    device: Option<&'static crate::Target>,
    clauses: &[Clause],
    snapshot: Option<Arc<Snapshot>>,
    site: Site,
) -> Result<()> {
    let Some(target) = device else { return Ok(()) };
    let mut session = Session::now(target, Model::OpenMp, site)?;
    session.snapshot = snapshot;
    match construct {
        DataConstruct::Enter => session.enter(clauses, &mut Addresses::new()),
        DataConstruct::Exit => session.exit(clauses),
        DataConstruct::Update => session.update(clauses),
    }
}
