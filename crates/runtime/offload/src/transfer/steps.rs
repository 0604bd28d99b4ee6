//! The copies of a plan.

use device::{Result, Transfer, Window, stray};
use events::{Direction, Origin, Payload};
use map::{Plan, Step};
use sys::host_memory;

use super::Observer;

/// Copying this much takes about as long as dropping the map's lock, taking a stream, and locking the map again.
const MOST_QUICK_BYTES: usize = 4096;

/// `staged` has the bytes of the uploads, if they were taken from the host earlier.
#[inline(always)]
pub(crate) fn take_steps<T: Transfer + ?Sized>(
    plan: &Plan,
    mut staged: Option<&[u8]>,
    origin: Origin,
    stream: &mut T,
    observer: &mut Observer,
) -> Result<()> {
    for &step in &plan.steps {
        let (host, device) = (step.host(), step.device());
        let (direction, bytes) = match step {
            Step::Write { bytes_at, .. } => (Direction::ToDevice, Some(plan.bytes(bytes_at, host.len))),
            Step::ToDevice { .. } => (Direction::ToDevice, staged.as_mut().and_then(|rest| rest.split_off(..host.len))),
            Step::ToHost { .. } => (Direction::ToHost, None),
        };
        let start = move |stream: &mut T| match bytes {
            Some(bytes) => stream.write(device, bytes),
            // SAFETY: the program has named this section in a construct that has not completed.
            None if direction == Direction::ToHost => unsafe { stream.download(host, device) },
            // SAFETY: as above.
            None => unsafe { stream.upload(device, host) },
        };
        match &plan.notes {
            None => start(stream)?,
            Some(notes) => {
                let (payload, staged) = (Payload::of(step, notes), bytes.unwrap_or_default());
                let transfer = events::Transfer { payload, staged, ..events::Transfer::new(direction, host, device) };
                observer.transfer(stream, origin, transfer, start)?;
            }
        }
    }
    Ok(())
}

/// A copy of all that a plan uploads.
pub(super) fn stage(plan: &Plan) -> Vec<u8> {
    let mut bytes = Vec::new();
    for host in plan.steps.iter().filter(|step| matches!(step, Step::ToDevice { .. })).map(Step::host) {
        let start = bytes.len();
        bytes.resize(start + host.len, 0);
        // SAFETY: the program has named this section in a construct that has not completed.
        stray::transferring(host, || unsafe { host_memory::read(host.start, &mut bytes[start..]) });
    }
    bytes
}

/// Takes the plan's steps with plain loads and stores, unless one is large or lies outside the window.
#[inline]
pub(crate) fn take_steps_in_window(plan: &Plan, window: &Window) -> bool {
    let locate = |step: &Step| window.on(step.device(), step.host().len);
    if !plan.steps.iter().all(|step| step.host().len <= MOST_QUICK_BYTES && locate(step).is_some()) {
        return false;
    }
    for (step, inside) in plan.steps.iter().filter_map(|step| Some((*step, locate(step)?))) {
        // SAFETY: the program has named the section, and the window holds its copy.
        unsafe {
            match step {
                Step::ToDevice { host, .. } => stray::transferring(host, || host_memory::copy(inside, host)),
                Step::ToHost { host, .. } => stray::deliver(host, host, inside),
                Step::Write { host, bytes_at, .. } => host_memory::write(inside, plan.bytes(bytes_at, host.len)),
            }
        }
    }
    true
}
