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
mod events;
mod findings;
mod frees;
mod host;
mod log;
mod pages;
mod protection;
mod signal_lock;
mod system_calls;
mod traps;

use offload::backend::{Touch, Verdict};
use offload::events::{Event, Listener, Origin};

pub use allocator::{Allocator, is_wanted};
use checker::{CHECKER, Checker};

pub fn listener(is_in_parallel: fn() -> bool) -> Option<Box<dyn Listener>> {
    is_wanted().then(|| {
        // Its first call takes the loader's lock, so that must not happen in a signal handler.
        offload::loaded::holder_of(map::HostAddr::NULL);
        let mut checker = Checker::new(is_in_parallel);
        checker.host.note_thread();
        match traps::install(checker.host.memory) {
            Ok(()) => checker.host.is_watched = true,
            Err(why) => checker.log.summary.limits.push(format!("the host's reads went unwatched, because {why}")),
        }
        CHECKER.fill(checker);
        Box::new(Hooks) as _
    })
}

struct Hooks;

impl Listener for Hooks {
    fn event(&self, event: Event) {
        match event {
            // Outside the checker's lock: these take the loader's lock and the allocator's.
            Event::Decided { .. } => frees::intercept_in_new_objects(),
            Event::Entered => _ = offload::host_memory::own_stack(),
            Event::Called { .. } | Event::Returned => return,
            _ => {}
        }
        if CHECKER.with(|checker| checker.event(event)).is_some_and(|flow| flow.is_break()) {
            sys::diagnostics::exit_quietly(1);
        }
    }

    fn is_checking(&self) -> bool {
        true
    }

    fn touch(&self, origin: Origin, touch: Touch) -> Verdict {
        CHECKER.with(|checker| checker.on_device_fault(origin, touch)).unwrap_or(Verdict::Step)
    }
}
