//! `ferry compare`, inside the program: runs each region on the device and then on the host, and compares what they wrote.
//!
//! The host then takes the device's values. So the next region starts from equal inputs, rounding cannot add up, and one
//! mistake makes one finding. The device's data is never changed, and downloads are made as usual.

mod code;
mod data;
mod entries;
mod findings;
mod region;
mod values;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Mutex;

use events::{Event, Needs, Origin, Region, Tool};
use map::{HostAddr, Site};
use report::findings::ToolName;
use report::log::Log;
use rustc_hash::FxHashMap;
use sys::fork::Lazy;
use sys::lock;

use self::code::Code;
use self::data::Item;
use self::entries::Entries;
use self::region::Types;
use self::values::Tolerance;

/// The file that findings are added to. Setting it switches the tool on.
const FILE_VARIABLE: &str = "FERRY_COMPARE";

struct State {
    log: Log,
    tolerance: Tolerance,
    /// By the device's number.
    devices: FxHashMap<usize, Entries>,
    code: Code,
    types: Types,
    /// How often each region has run, by its function: the compiler may have copied the call.
    runs: FxHashMap<HostAddr, u64>,
    /// Each region with the names that it has had a finding about.
    reported: BTreeSet<(Site, String)>,
    /// What the region that is on the device names.
    running: Option<(Origin, Vec<Item>)>,
}

struct Shared {
    /// Held while a region runs, since another's results would be taken for its own. It comes before the state's lock.
    turn: Mutex<()>,
    state: Mutex<State>,
}

static SHARED: Lazy<Shared> = Lazy::new();

fn shared() -> &'static Shared {
    SHARED.get_or_init(|| {
        let (devices, code, types, runs, reported, running) = Default::default();
        let (log, tolerance) = (Log::new(FILE_VARIABLE, ToolName::Compare), Tolerance::from_environment());
        Shared {
            turn: Mutex::new(()),
            state: Mutex::new(State { log, tolerance, devices, code, types, runs, reported, running }),
        }
    })
}

pub fn is_wanted() -> bool {
    std::env::var_os(FILE_VARIABLE).is_some_and(|path| !path.is_empty())
}

/// Subscribes, if the environment asks for it.
pub fn start(is_in_parallel: fn() -> bool) {
    if is_wanted() {
        // The program may change its folder and its environment.
        shared();
        report::live::is_served();
        let policies = Needs::HOST_VERSIONS | Needs::MARGINS | Needs::LOCKSTEP | Needs::ANY_DEVICE;
        events::subscribe(Box::leak(Box::new(Listener { is_in_parallel })), Needs::WORK | policies);
    }
}

pub fn after_fork_in_child() {
    SHARED.reset();
}

struct Listener {
    is_in_parallel: fn() -> bool,
}

impl Tool for Listener {
    fn event(&self, event: Event) {
        let state = || lock(&shared().state);
        let on = |number: usize, change: &dyn Fn(&mut Entries)| change(state().devices.entry(number).or_default());
        match event {
            Event::Decided { origin, notes, .. } => on(origin.device.number(), &|it| it.follow(origin, notes)),
            Event::Transfer { origin, transfer, phase: events::Phase::After } => {
                on(origin.device.number(), &|it| it.transferred(origin.device, &transfer))
            }
            Event::Allocated { origin, device, len } => {
                on(origin.device.number(), &|it| it.allocated(device, Some(len)))
            }
            Event::Freed { origin, device } => on(origin.device.number(), &|it| it.allocated(device, None)),
            Event::Exposed { on: view, device } => on(view.number(), &|it| it.exposed(view, device)),
            Event::Caveat(text) => state().log.caveat(text),
            Event::Failed(failure) => state().report_failure(failure),
            Event::Exit => state().log.finish(),
            _ => {}
        }
    }

    fn run_region(&self, origin: Origin, region: &mut Region) -> bool {
        thread_local! {
            /// A reverse offload may start a region of its own.
            static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
        }
        if IS_INSIDE.replace(true) {
            return false;
        }
        // SAFETY: it is the host's version of a region that is about to run.
        let scan = || unsafe { Code::scan(region.function) };
        let known = lock(&shared().state).code.known(region.function);
        let reach = known.unwrap_or_else(scan);
        let turn = lock(&shared().turn);
        region::run(&shared().state, origin, region, reach, (self.is_in_parallel)());
        drop(turn);
        IS_INSIDE.set(false);
        true
    }
}
