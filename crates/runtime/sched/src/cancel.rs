//! Cancellation. It is off unless `OMP_CANCELLATION` turns it on.

use crate::task::Task;
use crate::team::Team;
use crate::thread::Thread;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use sys::sanitizer;

/// A copy of the setting, for the path of every task.
static ENABLED: AtomicBool = AtomicBool::new(false);

pub(crate) fn configure(enabled: bool) {
    ENABLED.store(enabled, Relaxed);
}

#[inline]
pub(crate) fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

#[derive(Clone, Copy)]
pub enum Construct {
    Parallel,
    /// A loop or sections.
    Worksharing,
    Taskgroup,
}

pub(crate) fn applies_to(team: &Team, task: &Task) -> bool {
    team.is_cancelled() || task.is_group_cancelled()
}

/// Whether the tasks that the thread creates now are to be dropped.
#[inline]
pub(crate) fn discards_tasks(thread: &Thread) -> bool {
    is_enabled() && applies_to(&thread.member.get().team, &thread.task.get())
}

/// A cancellation point.
pub fn is_requested(construct: Construct) -> bool {
    let thread = Thread::current();
    let member = thread.member.get();
    let is_requested = is_enabled()
        && match construct {
            Construct::Parallel => member.team.is_cancelled(),
            // A construct that can be cancelled ends with a barrier, so the phase tells it from later ones.
            Construct::Worksharing => member.team.signals.cancelled_phase.load(Relaxed) == member.local.phase.get().0,
            Construct::Taskgroup => discards_tasks(thread),
        };
    if is_requested {
        sanitizer::acquire(&member.team.signals);
    }
    is_requested
}

/// Returns whether the caller must leave the construct.
pub fn request(construct: Construct) -> bool {
    let thread = Thread::current();
    let member = thread.member.get();
    if !is_enabled() {
        return false;
    }
    sanitizer::release(&member.team.signals);
    match construct {
        Construct::Parallel => {
            member.team.signals.cancelled.swap(true, SeqCst);
            member.team.wake(|_| true);
        }
        // There is nobody else to tell.
        Construct::Worksharing if member.team.size() == 1 => {}
        Construct::Worksharing => member.team.signals.cancelled_phase.store(member.local.phase.get().0, Relaxed),
        Construct::Taskgroup => thread.task.get().cancel_group(),
    }
    true
}
