//! `nowait` constructs for a tool that needs `LOCKSTEP`. They run at their directives, so that a run repeats, and the
//! tool hears what the program has said about their order.

use device::Result;
use events::{Event, Needs};
use sched::target::{self as tasks, Dependences};

use super::{Order, fortran};

/// Whether a construct is for [`run`]. Among the host's tasks it stays a real one, since it may have to wait for them.
#[inline]
pub(super) fn takes(order: &Order) -> bool {
    order.nowait && events::needs(Needs::LOCKSTEP) && !tasks::is_among_tasks()
}

#[cold]
pub(super) fn run(
    dependences: Dependences,
    may_map_temporaries: bool,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !tasks::is_cancelled() {
        let dependences = &Vec::from_iter(dependences.addresses());
        events::announce(&[Event::TaskBegan { dependences, may_map_temporaries }]);
        work()?;
        events::announce(&[Event::TaskEnded]);
    }
    Ok(())
}

/// gfortran drops a combined construct's `depend` clauses, so a synchronous one may have waited for any task.
#[inline]
pub(super) fn assume_dependences() {
    if events::needs(Needs::LOCKSTEP) && fortran::is_present() {
        tasks::announce_wait();
    }
}
