//! What happens to the open devices as images come and go, and as the process forks and ends.

use std::sync::atomic::Ordering;

use device::{Error, OrStop, Result, images};
use events::{Boundary, Event};
use map::Site;
use sys::diagnostics::is_failing;

use super::{PROCESS, are_gpus, look_again, open_devices, setup};
use crate::state::DeviceState;
use crate::transfer::Owner;
use crate::{order, workers};

pub fn image_registered() -> Result<()> {
    look_again();
    let required = images::requirements();
    match open_devices().find(|device| required.shared_memory() && !device.shares_host_memory()) {
        Some(device) => {
            Err(Error::new(format_args!("a library requires {required}, but {device} is in use without it")))
        }
        None => Ok(()),
    }
}

/// The image's object is about to go, so the devices that run it drop it now.
pub fn image_unregistered() -> Result<()> {
    let mut devices = open_devices().filter(|_| !is_failing() && are_gpus());
    devices.try_for_each(|device| order::wait_all(device).and_then(|()| device.refresh_images()))
}

/// The child starts without devices. It can open its own, unless it would miss its parent's data there.
pub fn after_fork_in_child() {
    PROCESS.has_lost_data.fetch_or(open_devices().any(DeviceState::may_hold_data), Ordering::Relaxed);
    open_devices().for_each(DeviceState::abandon);
    PROCESS.devices.reset();
    workers::WORKERS.reset();
}

/// The devices' objects were constructed when a device was opened, so this is their place among the host's destructors.
/// It also comes before a driver's own exit handler.
pub(super) extern "C" fn destroy_objects() {
    sched::process::finish_tasks_before_exit();
    let _boundary = Boundary::enter();
    for device in open_devices().filter(|_| !is_failing()) {
        if device.backend().was_reset() {
            device.begin_exit();
            continue;
        }
        let destroy = |()| device.backend().destroy_objects(&mut *device.executors.take(device)?.stream);
        order::wait_all(device).and_then(destroy).and_then(|()| device.refresh_images()).or_stop(Site::default());
    }
}

/// The last of the devices' exit handlers. A driver's may come next.
pub(super) extern "C" fn begin_exit() {
    open_devices().for_each(DeviceState::begin_exit);
}

/// Runs after the program's destructors, which may still use the devices.
pub fn at_exit() {
    for device in open_devices().filter(|_| !is_failing()) {
        order::wait_all(device).and_then(|()| device.audit()).or_stop(Site::default());
    }
    // A tool may have something to say about a run that used no device.
    setup().into_iter().for_each(|setup| (setup.start_tools)());
    events::emit(|| Event::Exit);
    open_devices().for_each(|device| device.backend().close());
}
