//! `ferry check`, inside the program: listens to the runtime, watches the program's own accesses, and logs findings.
//!
//! The two copies of some data may differ; the mistake is to read the older one. The checker keeps what each side held
//! at the last transfer (`area`), watches the pages that have stale or unwritten bytes (`pages`, `protection`), and
//! checks each access to those (`host`, `device`). Watching has a time budget. When the checker stops watching a page
//! it forgets what was stale there, so a spent budget can hide a mistake but not invent one.

mod allocator;
mod area;
mod blocks;
mod budget;
mod checker;
mod device;
mod findings;
mod follow;
mod frees;
mod host;
mod log;
mod pages;
mod protection;
mod signal_lock;
mod system_calls;
mod traps;

use std::time::Duration;

use events::{Event, Needs, Origin, Tool, Touch, Verdict};

pub use allocator::{Allocator, is_wanted};
use checker::{CHECKER, Checker};
pub use traps::{after_fork_in_child, after_fork_in_parent, before_fork};

/// How long a `nowait` construct is held back, so that a host which does not wait for its results gets there first.
const HEAD_START: Duration = Duration::from_millis(20);

/// Subscribes, if the environment asks for it.
pub fn start(is_in_parallel: fn() -> bool) {
    if !is_wanted() {
        return;
    }
    // Its first call takes the loader's lock, so that must not happen in a signal handler.
    sys::loaded::holder_of(map::HostAddr::NULL);
    let mut checker = Checker::new(is_in_parallel);
    checker.host.note_thread();
    match traps::install(checker.host.memory) {
        Ok(()) => checker.host.is_watched = true,
        Err(why) => checker.log.summary.limits.push(format!("the host's reads went unwatched, because {why}")),
    }
    CHECKER.fill(checker);
    // A result that a kernel leaves in a scalar can be missed only if the scalar is mapped.
    let policies = Needs::GUARD_PAGES | Needs::LOCKSTEP | Needs::MAPPED_SCALARS | Needs::ANY_DEVICE;
    events::subscribe(&Hooks, Needs::WORK | policies);
}

struct Hooks;

impl Tool for Hooks {
    fn event(&self, event: Event) {
        match event {
            // Outside the checker's lock: these take the loader's lock and the allocator's.
            Event::Decided { .. } => frees::intercept_in_new_objects(),
            Event::Entered => _ = sys::host_memory::own_stack(),
            Event::Resumed { origin } if CHECKER.with(|checker| checker.awaits(origin)) == Some(true) => {
                std::thread::sleep(HEAD_START)
            }
            Event::Called { .. } | Event::Returned | Event::Timed { .. } | Event::OpenAcc(_) => return,
            _ => {}
        }
        if CHECKER.with(|checker| checker.event(event)).is_some_and(|flow| flow.is_break()) {
            sys::diagnostics::exit_quietly(1);
        }
    }

    fn touch(&self, origin: Origin, touch: &mut Touch) -> Option<Verdict> {
        Some(CHECKER.with(|checker| checker.on_device_fault(origin, touch)).unwrap_or(Verdict::Step))
    }
}
