//! The checker's state, the lock around it, and what the host's side and the devices' have in common.

pub mod device;
mod findings;
mod follow;
pub mod host;
mod ordering;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use events::{Hazard, Origin};
use map::{HostAddr, Model, Site};
use rangemap::RangeMap;
use report::findings::ToolName;
use report::log::Log;
use sys::{PAGE, raw};

use self::device::DeviceWatch;
use self::findings::{Case, Draft, Seen};
use self::host::{Code, HostWatch};
use self::ordering::{Ordering, Work};
use crate::area::{Area, AreaId, Areas};
use crate::blocks::Blocks;
use crate::hooks::{self, Listener};
use crate::model::Side::{self, Device, Host};
use crate::model::budget::{Account, Budget};
use crate::model::flag::{AWAITS_READ, AWAITS_WRITE, STALE};
use crate::model::order::{Earlier, Order, Space, Use};
use crate::protection::{Protection, open_own_memory};
use crate::ranges::common;
use crate::shadow::Masks;
use crate::signal_lock::SignalLock;
use crate::watch::Watch;

const LOG_VARIABLE: &str = "FERRY_CHECK";

/// Signal handlers take this lock at any access or system call, while their thread may hold any of libc's locks.
/// So code under it must not call `malloc`, `dladdr` or `dlsym`, or use a thread-local variable with a destructor.
pub static CHECKER: SignalLock<Checker> = SignalLock::new();

pub struct Checker {
    pub areas: Areas,
    /// The areas that are no longer mapped, oldest first. Some have gone.
    pub unmapped: BTreeMap<AreaId, usize>,
    pub blocks: Blocks,
    pub order: Order<Work>,
    pub ordering: Ordering,
    pub budget: Budget,
    pub protection: Protection,
    pub host: HostWatch,
    /// Those that have been used, by number.
    pub devices: BTreeMap<usize, DeviceWatch>,
    pub code: RangeMap<usize, Code>,
    pub watch: Watch,
    pub log: Log,
    pub seen: BTreeSet<Seen>,
    /// `FERRY_CHECK_STOP`.
    pub stops_at_error: bool,
    /// Those of kernels that have ended, until their launching threads report them.
    pub hazards: Vec<(Origin, Hazard)>,
    /// What the command has been asked about.
    pub diagnosed: BTreeSet<Case>,
    /// Findings that a thread of the device has made. The launching thread names their data.
    pub undelivered: Vec<Draft>,
    pub launches: u64,
    pub last_launch: Option<Site>,
    pub last_model: Model,
    pub process: u32,
    /// Whether a kernel has run beside other threads of the program.
    pub is_threaded: bool,
    /// Whether the calling thread has teammates.
    pub is_in_parallel: fn() -> bool,
}

/// A page that has flags, and who pays for watching it.
pub struct Suspect {
    pub mask: Box<[u8; PAGE]>,
    /// An area that has stale or unwritten bytes there.
    pub area: Option<AreaId>,
    pub account: Account,
    pub is_exact: bool,
    /// It is worth many steps, because there is little to watch.
    pub is_close: bool,
    /// How many that is.
    pub most_steps: u32,
}

impl Suspect {
    /// Enough to read and write every `int` of a page several times, among the accesses to other data that lies there.
    const STEPS_IF_CLOSE: u32 = 15_000;
    pub const STEPS_IN_A_SWEEP: u32 = 6;

    pub fn for_area(area: &Area) -> Self {
        Self {
            account: area.account,
            is_exact: area.is_exact,
            is_close: area.is_small(),
            ..Self::for_work(area.mapped_at)
        }
    }

    pub fn for_work(site: Site) -> Self {
        Self {
            mask: Box::new([0; PAGE]),
            area: None,
            account: (site.0, usize::MAX),
            is_exact: false,
            is_close: true,
            most_steps: Self::STEPS_IF_CLOSE,
        }
    }

    pub fn await_work(&mut self, page: usize, earlier: &Earlier<Work>) {
        let Range { start, end } = common(&earlier.range, &(page..page + PAGE));
        let flag = match earlier.kind {
            Use::Write | Use::Atomic => AWAITS_WRITE,
            Use::Read => AWAITS_READ,
            Use::Unknown => 0,
        };
        self.mask[start - page..end - page].iter_mut().for_each(|flags| *flags |= flag);
    }

    pub fn has_stale(&self) -> bool {
        self.mask.iter().fold(0, |all, flags| all | flags) & STALE != 0
    }

    /// Whether the page can have another step after this many.
    pub fn may_step(&self, steps: u32, budget: &mut Budget) -> bool {
        let most = if self.is_close { self.most_steps } else { Self::STEPS_IN_A_SWEEP };
        budget.charge(self.account, u64::from(!self.is_exact));
        self.is_exact || steps < most && budget.allowance(self.account) > 0
    }
}

/// They take addresses, and memory only as it is used.
pub fn new_masks() -> Option<Masks> {
    let reserve = |len| Some(HostAddr(raw::map(len)).span(len)).filter(|memory| !memory.start.is_null());
    // SAFETY: the memory is fresh.
    [1 << 40, 1 << 30, 1 << 26].into_iter().find_map(reserve).map(|memory| unsafe { Masks::new(memory) })
}

fn side_of(space: Space) -> Side {
    if space.is_some() { Device } else { Host }
}

impl Checker {
    pub fn new(is_in_parallel: fn() -> bool) -> Self {
        let (areas, unmapped, blocks, order, ordering, budget, host, devices, code, undelivered) = Default::default();
        let mut protection = Protection::default();
        protection.memory = open_own_memory();
        Self {
            areas,
            unmapped,
            blocks,
            order,
            ordering,
            budget,
            protection,
            host,
            devices,
            code,
            undelivered,
            is_in_parallel,
            watch: Watch::from_environment(),
            log: Log::new(LOG_VARIABLE, ToolName::Check),
            seen: BTreeSet::new(),
            stops_at_error: sys::env::setting("FERRY_CHECK_STOP", sys::env::parse_bool).unwrap_or(false),
            hazards: Vec::new(),
            diagnosed: BTreeSet::new(),
            launches: 0,
            last_launch: None,
            last_model: Model::OpenMp,
            process: std::process::id(),
            is_threaded: false,
        }
    }

    /// The child of a `fork` has new devices.
    pub fn restart_in_child(&mut self) {
        self.protection.restart_in_child();
        (self.areas, self.unmapped, self.blocks, self.order, self.ordering, self.host, self.devices) =
            Default::default();
        (self.log, self.process) = (Log::new(LOG_VARIABLE, ToolName::Check), std::process::id());
        (self.seen, self.hazards, self.diagnosed) = Default::default();
    }

    pub fn start_hooks(&mut self) {
        if self.protection.masks.is_some() || !self.protection.is_on {
            return;
        }
        let Some(masks) = new_masks() else { return self.log.blind("there is no address space for the hooks' tables") };
        let listener = Listener {
            examine: |page| CHECKER.with(|checker| checker.hook_host(page)).is_some(),
            report: |access| _ = CHECKER.with(|checker| checker.on_hook_report(&access)),
        };
        // SAFETY: the masks are never dropped.
        unsafe { hooks::install(masks.start(), listener) };
        self.protection.masks = Some(masks);
        self.log.summary.has_hooks = true;
    }

    /// The stale and unwritten bytes of a page.
    pub fn examine(&self, space: Space, page: usize) -> Option<Suspect> {
        let mut mask = None;
        let flagged = self.areas.find(space, &(page..page + PAGE)).into_iter();
        let flagged = flagged.filter(|&id| self.areas[id].add_flags(side_of(space), page, &mut mask, &self.protection));
        let id = flagged.max_by_key(|&id| (self.areas[id].is_exact, self.areas[id].is_small()))?;
        let (area, mask) = (&self.areas[id], mask?);
        // A few bytes among many are more likely a mistake than a sweep's leavings.
        let is_close =
            area.is_small() || space.is_none() && mask.iter().filter(|&&flags| flags != 0).count() <= PAGE / 2;
        Some(Suspect {
            mask,
            area: Some(id),
            account: area.account,
            is_exact: area.is_exact,
            is_close,
            most_steps: Suspect::STEPS_IF_CLOSE,
        })
    }

    /// The host or a device has written these bytes, or those of them that `is_written` picks by their address.
    pub fn written(&mut self, space: Space, addresses: &Range<usize>, is_written: impl Fn(usize) -> bool) {
        for id in self.areas.find(space, addresses) {
            let (Area { place, history, .. }, side) = (&mut self.areas[id], side_of(space));
            let (start, view) = (place.range(side).start, place.view(&self.protection));
            history.written(side, place.offsets(side, addresses), |offset| is_written(start + offset), &view);
        }
    }

    /// It may have written any of them unseen.
    pub fn forget(&mut self, space: Space, addresses: &Range<usize>) {
        for id in self.areas.find(space, addresses) {
            let (Area { place, history, .. }, side) = (&mut self.areas[id], side_of(space));
            history.forget(side, place.offsets(side, addresses), &place.view(&self.protection));
        }
    }

    pub fn remove_area(&mut self, id: AreaId) -> Option<Area> {
        self.unmapped.remove(&id);
        let area = self.areas.remove(id)?;
        self.stop_watching_host(&area.place.range(Host));
        let (device, range) = (area.place.on.number(), area.place.range(Device));
        self.device(device).unwatch(&range);
        // Declared variables share their pages.
        self.mark_due(device, &if area.is_declared { range } else { 0..0 });
        Some(area)
    }
}
