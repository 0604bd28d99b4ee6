//! What the runtime does, for those who watch: the log, the checker and the profiler.

use std::sync::OnceLock;

use map::{DeviceAddr, HostAddr, HostRange, Model, Note, Site, Step};

use crate::Target;
use crate::backend::{Touch, Verdict};
use crate::error::Failure;

/// The construct that an event belongs to.
#[derive(Clone, Copy)]
pub struct Origin {
    pub target: &'static Target,
    pub model: Model,
    pub site: Site,
    /// The OpenACC queue that the work is on.
    pub queue: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// The map has changed. The steps are taken later, perhaps much later if the work is queued.
    Decided {
        origin: Origin,
        notes: &'a [Note],
        steps: &'a [Step],
    },
    /// The device is idle on this lane in both phases.
    Step {
        origin: Origin,
        step: Step,
        payload: Payload,
        /// What is sent, if that is not what the host has now.
        written: &'a [u8],
        phase: Phase,
    },
    /// The data of an entry that has left is no longer needed.
    Released {
        origin: Origin,
        host: HostRange,
        device: DeviceAddr,
    },
    /// A routine that takes device addresses writes to some, or reads from them. `host` is null within the device.
    Copied {
        origin: Origin,
        device: DeviceAddr,
        host: HostAddr,
        len: usize,
        direction: Direction,
        /// As for `Step`.
        written: &'a [u8],
        phase: Phase,
    },
    /// The program has been told this address of mapped data, and may use it where the runtime does not see.
    Exposed {
        target: &'static Target,
        device: DeviceAddr,
    },
    Allocated {
        origin: Origin,
        device: DeviceAddr,
        len: usize,
    },
    Freed {
        origin: Origin,
        device: DeviceAddr,
    },
    /// MPI has been given this address of the twin's, and may write there at any time from now on.
    Lent {
        device: DeviceAddr,
    },
    /// A launch has been left to a queue or another thread.
    Queued {
        origin: Origin,
    },
    /// `arguments` is the block that the region gets, if it had to be sent. It ends in `private_len` bytes of
    /// `firstprivate` copies.
    Launch {
        origin: Origin,
        function: HostAddr,
        arguments: Option<(DeviceAddr, &'a [u8])>,
        private_len: usize,
        phase: Phase,
    },
    Reverse {
        origin: Origin,
        function: HostAddr,
        phase: Phase,
    },
    /// The program has called an entry point. `Entered` follows.
    Called {
        site: Site,
        routine: &'static str,
    },
    /// The thread's innermost call is over.
    Returned,
    /// A thread has called the runtime, or come back to it from the program's code.
    Entered,
    /// The reverse.
    Left,
    /// A `nowait` construct has been created, and will write to this host memory.
    Deferred {
        origin: Origin,
        sections: &'a [HostRange],
    },
    /// That construct is about to run.
    Resumed {
        origin: Origin,
    },
    /// A queue's copy has been made, but OpenACC gives the program this memory back only with a wait.
    Unawaited {
        origin: Origin,
        host: HostRange,
        is_download: bool,
    },
    /// The program has made the queue `waiter`, or else the host, wait for `queue`, or else for all queues.
    Waited {
        target: &'static Target,
        queue: Option<i32>,
        waiter: Option<i32>,
    },
    /// The process is about to end on this error.
    Failed(&'a Failure),
    /// The process is ending. The devices are still there.
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
    /// A copy or fill on the device.
    Within,
}

/// What a step moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    Data,
    Firstprivate,
    /// A translated pointer or descriptor.
    Pointer,
}

impl Payload {
    pub fn of(step: Step, notes: &[Note]) -> Self {
        match step {
            _ if notes.contains(&Note::Private(step.host())) => Self::Firstprivate,
            Step::Write { .. } => Self::Pointer,
            _ => Self::Data,
        }
    }
}

pub trait Listener: Send + Sync {
    fn event(&self, event: Event);
    /// Whether this is the checker, which wants guarded blocks, and queued work run at its directive.
    fn is_checking(&self) -> bool {
        false
    }
    fn touch(&self, _origin: Origin, _touch: Touch) -> Verdict {
        Verdict::Fault
    }
}

static LISTENERS: OnceLock<Vec<Box<dyn Listener>>> = OnceLock::new();

/// Takes effect once, and must come before the first device is opened.
pub fn listen(listeners: impl FnOnce() -> Vec<Box<dyn Listener>>) {
    LISTENERS.get_or_init(listeners);
}

#[inline]
fn listeners() -> &'static [Box<dyn Listener>] {
    LISTENERS.get().map_or(&[], Vec::as_slice)
}

#[inline]
pub fn is_observed() -> bool {
    !listeners().is_empty()
}

pub fn is_checking() -> bool {
    listeners().iter().any(|listener| listener.is_checking())
}

pub(crate) fn touch(origin: Origin, touch: Touch) -> Verdict {
    listeners()
        .iter()
        .find(|listener| listener.is_checking())
        .map_or(Verdict::Fault, |checker| checker.touch(origin, touch))
}

/// Marks a stretch of the runtime's own work, or of the program's inside that, until it is dropped.
pub struct Boundary {
    /// What to say at its end.
    later: &'static [Event<'static>],
    /// From ThreadSanitizer, which cannot see the runtime's locks.
    was_hidden: bool,
}

impl Boundary {
    /// For an entry point.
    #[inline]
    pub fn call(site: Site, routine: &'static str) -> Self {
        Self::cross(true, || [Event::Called { site, routine }, Event::Entered], &[Event::Left, Event::Returned])
    }

    #[inline]
    pub fn enter() -> Self {
        Self::cross(true, || [Event::Entered], &[Event::Left])
    }

    #[inline]
    pub(crate) fn leave() -> Self {
        Self::cross(false, || [Event::Left], &[Event::Entered])
    }

    #[inline]
    fn cross<const N: usize>(
        is_entry: bool,
        now: impl FnOnce() -> [Event<'static>; N],
        later: &'static [Event],
    ) -> Self {
        let was_hidden = sys::sanitizer::set_hidden(is_entry);
        if !is_observed() {
            return Self { later: &[], was_hidden };
        }
        announce(&now());
        Self { later, was_hidden }
    }
}

impl Drop for Boundary {
    #[inline]
    fn drop(&mut self) {
        if !self.later.is_empty() {
            announce(self.later);
        }
        sys::sanitizer::set_hidden(self.was_hidden);
    }
}

#[cold]
fn announce(events: &[Event]) {
    events.iter().for_each(|&event| listeners().iter().for_each(|listener| listener.event(event)));
}

#[inline]
pub fn emit<'a>(event: impl FnOnce() -> Event<'a>) {
    if is_observed() {
        announce(&[event()]);
    }
}
