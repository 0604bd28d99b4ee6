//! What offloading needs from the scheduler, and the scheduler from offloading.

use crate::icv::{self, UNLIMITED};
use crate::thread::Thread;
use crate::{cancel, settings, task, team};
use std::sync::OnceLock;

pub use crate::task::{Completion, Dependences, LastTask};

/// `omp_initial_device`, `omp_invalid_device` and `omp_default_device`.
pub const INITIAL_DEVICE: i32 = -1;
pub const INVALID_DEVICE: i32 = -4;
pub const DEFAULT_DEVICE: i32 = -5;

/// `OMP_TARGET_OFFLOAD`
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum OffloadPolicy {
    #[default]
    Default,
    Mandatory,
    Disabled,
}

pub fn offload_policy() -> OffloadPolicy {
    settings::get().offload_policy()
}

/// The current task's ICV; none if neither the program nor the environment has set it.
#[inline]
pub fn default_device() -> Option<i32> {
    let icvs = icv::get();
    icvs.has_default_device.then_some(icvs.default_device)
}

pub fn set_default_device(number: i32) {
    icv::update(|icvs| (icvs.default_device, icvs.has_default_device) = (number, true));
}

/// Makes this process take a device's settings, and leave complaints about them to the host. It must come before
/// any other call.
pub fn become_device(number: u32) {
    settings::become_device(number);
}

/// What the environment says for one device. The counts are 0 where it says nothing.
#[derive(Clone, Copy, Debug)]
pub struct DeviceIcvs {
    pub num_teams: i32,
    pub teams_thread_limit: i32,
    pub default_device: Option<i32>,
}

pub fn device_icvs(number: u32) -> DeviceIcvs {
    settings::get().device_icvs(number)
}

/// Runs a target region as a new initial task, outside any team, and waits for its tasks.
#[inline]
pub fn run_region(thread_limit: Option<u32>, body: impl FnOnce()) {
    let mut icvs = settings::get().initial_icvs();
    if let Some(limit @ 1..) = thread_limit {
        icvs.thread_limit = limit.min(UNLIMITED);
    }
    team::run_initial(icvs, body);
}

/// Waits for the tasks that an undeferred construct with these dependences must follow.
#[inline]
pub fn wait_for(dependences: Dependences) {
    if !dependences.is_empty() {
        task::wait_for(dependences);
    }
}

/// Whether a `nowait` construct could tell that it was run at once: inside a parallel region or an explicit task, or
/// beside children that have yet to complete.
#[inline]
pub fn may_defer() -> bool {
    team::level() > 0 || task::is_explicit() || task::has_children()
}

/// Whether the current team or task group has been cancelled.
#[inline]
pub fn is_cancelled() -> bool {
    cancel::discards_tasks(Thread::current())
}

/// Creates a deferred target task. Whichever thread meets its dependences calls `start`, which should only queue the
/// work. The task counts for every kind of wait until its `Completion` is finished.
pub fn spawn_async(dependences: Dependences, start: Box<dyn FnOnce(Completion) + Send>) {
    task::spawn_async(dependences, start);
}

pub struct DeviceHooks {
    pub num_devices: fn() -> i32,
    pub default_device: fn() -> i32,
    /// Gets a number below `num_devices`, and returns 0 on success.
    pub pause: fn(device: i32, hard: bool) -> i32,
    /// Returns null when the default device has no managed memory.
    pub allocate_managed: fn(size: usize) -> *mut u8,
    pub free_managed: fn(*mut u8),
    /// Whole pages that a GPU's driver has locked, or null.
    pub allocate_pinned: fn(size: usize) -> *mut u8,
    /// False for pages that did not come from there.
    pub free_pinned: fn(*mut u8) -> bool,
}

static HOOKS: OnceLock<&DeviceHooks> = OnceLock::new();

/// Only the first call counts.
pub fn set_device_hooks(hooks: &'static DeviceHooks) {
    HOOKS.get_or_init(|| hooks);
}

pub(crate) fn hooks() -> &'static DeviceHooks {
    static NO_DEVICES: DeviceHooks = DeviceHooks {
        num_devices: || 0,
        default_device: || {
            default_device().unwrap_or(if offload_policy() == OffloadPolicy::Mandatory { INVALID_DEVICE } else { 0 })
        },
        pause: |_, _| -1,
        allocate_managed: |_| std::ptr::null_mut(),
        free_managed: |_| {},
        allocate_pinned: |_| std::ptr::null_mut(),
        free_pinned: |_| false,
    };
    HOOKS.get().unwrap_or(&&NO_DEVICES)
}
