//! What the host runtime knows about devices.

use std::sync::OnceLock;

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

/// What the environment says for one device. The counts are 0 where it says nothing.
#[derive(Clone, Copy, Debug)]
pub struct DeviceIcvs {
    pub num_teams: i32,
    pub teams_thread_limit: i32,
    pub default_device: Option<i32>,
    pub stack_size: usize,
}

/// What the scheduler needs of offloading.
pub struct DeviceHooks {
    pub num_devices: fn() -> i32,
    pub default_device: fn() -> i32,
    /// False if there is no such device.
    pub pause: fn(device: i32) -> bool,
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
        default_device: || 0,
        pause: |_| false,
        allocate_managed: |_| std::ptr::null_mut(),
        free_managed: |_| {},
        allocate_pinned: |_| std::ptr::null_mut(),
        free_pinned: |_| false,
    };
    HOOKS.get().unwrap_or(&&NO_DEVICES)
}
