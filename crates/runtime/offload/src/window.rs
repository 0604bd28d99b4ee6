//! Device memory that the host can reach with plain loads and stores, as it can the twin's.

use map::{DeviceAddr, HostAddr, HostRange, Plan, Step};

use crate::{host_memory, stray};

/// Copying this much takes about as long as dropping the map's lock, taking a lane, and locking the map again.
const MOST_QUICK_BYTES: usize = 4096;

/// The device's memory from `base` on, as it appears at `host`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub base: DeviceAddr,
    pub host: HostRange,
}

impl Window {
    #[inline]
    pub fn on(&self, addr: DeviceAddr, len: usize) -> Option<HostAddr> {
        let offset = addr.offset_from(self.base);
        (offset < self.host.len && len <= self.host.len - offset).then(|| self.host.start.plus(offset))
    }

    /// Takes the plan's steps here and now, unless one is large or lies outside.
    #[inline]
    pub(crate) fn take_quick_steps(&self, plan: &Plan) -> bool {
        let place = |step: &Step| self.on(step.device(), step.host().len);
        if !plan.steps.iter().all(|step| step.host().len <= MOST_QUICK_BYTES && place(step).is_some()) {
            return false;
        }
        for (step, inside) in plan.steps.iter().filter_map(|step| Some((*step, place(step)?))) {
            stray::transferring(step.host(), || match step {
                Step::ToDevice { host, .. } => host_memory::copy(inside, host),
                Step::ToHost { host, .. } => host_memory::copy(host.start, inside.span(host.len)),
                Step::Write { host, bytes_at, .. } => host_memory::write(inside, plan.bytes(bytes_at, host.len)),
            });
        }
        true
    }
}
