//! `ferry check`, inside the program: listens to the runtime, watches the program's own accesses, and logs findings.
//!
//! That the two copies of some data differ is no mistake. Reading the older one is. So the checker keeps what each side
//! held when it last knew (`area`), protects the pages that have stale or unwritten bytes (`pages`), and looks at each
//! access to those (`host` and `device`). Watching has a budget. Whatever it stops watching it also forgets, so a
//! spent budget can hide a mistake but not invent one.

mod allocator;
mod area;
mod blocks;
mod budget;
mod checker;
mod device;
mod filter;
mod findings;
mod frees;
mod gate;
mod host;
mod pages;
mod system_calls;
mod traps;

use offload::backend::{Touch, Verdict};
use offload::events::{Event, Listener, Origin};

pub use allocator::Allocator;
use checker::Checker;
use gate::Gate;

/// The file that findings are appended to. Setting it switches the checker on.
const LOG_VARIABLE: &std::ffi::CStr = c"FERRY_CHECK";

/// Any thread can come to this at any access or system call, holding any lock of the C library's. So nothing behind it
/// may take one of those: no `malloc`, `dladdr` or `dlsym`, and no thread-local variable with a destructor.
static CHECKER: Gate<Checker> = Gate::new();

/// Allocates nothing, since the allocator asks it.
pub fn is_wanted() -> bool {
    // SAFETY: the result is null or a string.
    unsafe { libc::getenv(LOG_VARIABLE.as_ptr()).as_ref() }.is_some_and(|&first| first != 0)
}

pub fn listener() -> Option<Box<dyn Listener>> {
    is_wanted().then(|| {
        // Its first call takes the loader's lock.
        offload::loaded::holder_of(map::HostAddr::NULL);
        let mut checker = Checker::new();
        checker.start_watching_host();
        CHECKER.fill(checker);
        Box::new(Hooks) as _
    })
}

struct Hooks;

impl Listener for Hooks {
    fn event(&self, event: Event) {
        match event {
            // Not behind the gate: these take the loader's lock and the allocator's.
            Event::Decided { .. } => frees::intercept_in_new_objects(),
            Event::Entered => _ = offload::host_memory::own_stack(),
            Event::Called { .. } | Event::Returned => return,
            _ => {}
        }
        if CHECKER.with(|checker| checker.event(event)) == Some(checker::Sequel::Exit) {
            sched::diagnostics::exit_quietly(1);
        }
    }

    fn is_checking(&self) -> bool {
        true
    }

    fn touch(&self, origin: Origin, touch: Touch) -> Verdict {
        CHECKER.with(|checker| checker.touch_on_device(origin, touch)).unwrap_or(Verdict::Step)
    }
}
