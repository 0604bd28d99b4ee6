//! Tasks that something outside the team completes: those with a `detach` clause, and deferred device work.

use super::complete::Completer;
use super::{Dependences, Flags, NewTask, Runnable, Task};
use crate::link::Link;
use crate::scheduler::process::{self, FULFILLED, with_globals};
use crate::scheduler::thread::Thread;
use crate::spin;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use sys::diagnostics::{fatal, warn};
use sys::{deadlock, sanitizer};

/// The right to complete one task.
#[must_use]
pub struct Completion {
    task: Link<Task>,
    completer: Completer,
}

// SAFETY: a completer that is made for a visitor touches only what is meant to be shared.
unsafe impl Send for Completion {}

impl Completion {
    fn new(task: Link<Task>, completer: Completer) -> Self {
        completer.member.team.visitors.fetch_add(1, Relaxed);
        Self { task, completer: completer.for_visitor() }
    }

    /// Any thread may call this.
    pub fn finish(self) {
        // The count keeps the team alive for the wake-ups that follow the task's completion.
        let team = self.completer.member.team;
        if self.task.end_half() {
            // SAFETY: of the body and the event, only the last to end gets here.
            unsafe { self.completer.complete(self.task) };
        }
        team.visitors.fetch_sub(1, Release);
    }
}

pub(crate) struct Event {
    completion: Completion,
    /// The task's creator is in `await_event`.
    is_awaited: bool,
}

/// Returns the task and its event's handle.
pub(super) fn instantiate(new: &NewTask, thread: &Thread, publish: &mut dyn FnMut(usize)) -> (Runnable, usize) {
    let handle = with_globals(|globals| {
        globals.last_event += 1;
        globals.last_event
    });
    publish(handle);
    let task = new.instantiate(thread);
    task.flags.set(task.flags.get() | Flags::DETACHED | Flags::MUST_RUN);
    let event = Event { completion: Completion::new(task.0, Completer::of(thread)), is_awaited: false };
    with_globals(|globals| globals.events.insert(handle, event));
    process::finish_tasks_at_exit();
    (task, handle)
}

pub fn fulfill_event(handle: usize) {
    sanitizer::release(&FULFILLED);
    let Some(Event { completion, is_awaited }) = with_globals(|globals| globals.events.remove(&handle)) else {
        fatal(format_args!("omp_fulfill_event: event {handle:#x} was already fulfilled, or never existed"))
    };
    completion.finish();
    if is_awaited {
        FULFILLED.fetch_add(1, Release);
        sys::futex::PRIVATE.wake_all(&FULFILLED);
    }
}

/// Holds up the creator of an undeferred task until the task's event, as libgomp does and its programs rely on.
/// OpenMP lets the creator go on and fulfil the event itself, so the wait ends when no other thread can run.
pub(super) fn await_event(handle: usize) {
    const SUSPICIOUS: Duration = Duration::from_secs(30);
    let is_pending =
        || with_globals(|globals| globals.events.get_mut(&handle).map(|event| event.is_awaited = true).is_some());
    let (mut since, mut nap) = (Some(Instant::now()), Duration::from_micros(100));
    loop {
        // Read first, so that an event which comes after the look at it ends the sleep.
        let fulfilled = FULFILLED.load(Acquire);
        if !is_pending() || deadlock::other_threads_are_blocked(&FULFILLED) {
            break;
        }
        if since.take_if(|since| since.elapsed() > SUSPICIOUS).is_some() {
            warn(
                "an undeferred task with `detach` has held up its creator for 30 s, and its event is still not \
                 fulfilled. If the creator is to fulfil it, let the task be deferred",
            );
        }
        spin::while_asleep(|| _ = sys::futex::PRIVATE.wait(&FULFILLED, fulfilled, Some(nap)));
        nap = (2 * nap).min(Duration::from_millis(50));
    }
    // The last thread to block may have fulfilled it first.
    if !is_pending() {
        sanitizer::acquire(&FULFILLED);
    }
}

type Start = Box<dyn FnOnce(Completion) + Send>;

/// Creates a deferred target task. Whichever thread meets its dependences calls `start`, which should only queue the
/// work. The task counts for every kind of wait until its `Completion` is finished.
pub fn spawn_async(dependences: Dependences, start: Start) {
    extern "C" fn never_called(_: *mut c_void) {}
    process::finish_tasks_at_exit();
    let thread = Thread::current();
    let task = NewTask::internal(never_called, &ManuallyDrop::new(start)).instantiate(thread);
    task.flags.set(task.flags.get() | Flags::ASYNCHRONOUS);
    // It has no body to wait for.
    task.halves.store(1, Relaxed);
    if let Some(task) = thread.count_and_order(task, dependences) {
        self::start(Completer::of(thread), task);
    }
    // The children of a final task are included tasks.
    let parent = thread.task.get();
    if parent.has(Flags::FINAL) {
        super::wait_for_children();
    }
}

pub(super) fn start(completer: Completer, task: Runnable) {
    sanitizer::acquire(&*task);
    if let Some(node) = task.node.get() {
        node.acquire_predecessors();
    }
    // SAFETY: `spawn_async` moved the closure into the arguments, and a task becomes ready once.
    let start = unsafe { task.data().cast::<Start>().read() };
    start(Completion::new(task.0, completer));
}
