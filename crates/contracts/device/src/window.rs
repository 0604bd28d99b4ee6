//! Device memory that the host can reach with plain loads and stores, as it can the twin's.

use map::{DeviceAddr, HostAddr, HostRange};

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
}
