//! Reads and changes the current task's internal control variables.

use crate::scheduler::team;
use crate::scheduler::thread::Thread;
pub use crate::settings::{Icvs, RuntimeSchedule, SUPPORTED_ACTIVE_LEVELS, ScheduleKind};

impl Icvs {
    /// `omp_get_nested`
    pub fn allows_nesting(&self) -> bool {
        u32::from(self.max_active_levels) > team::active_level().max(1)
    }

    /// `omp_set_nested`
    pub fn allow_nesting(&mut self, allow: bool) {
        self.max_active_levels = if allow { SUPPORTED_ACTIVE_LEVELS } else { self.max_active_levels.min(1) };
    }
}

/// Those of the current task.
#[inline]
pub fn get() -> Icvs {
    Thread::current().task.get().icvs.get()
}

#[inline]
pub fn update(change: impl FnOnce(&mut Icvs)) {
    let task = Thread::current().task.get();
    let mut icvs = task.icvs.get();
    change(&mut icvs);
    task.icvs.set(icvs);
}
