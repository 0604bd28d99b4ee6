//! A device whose driver has shut down, because the process is exiting.
//!
//! A driver's exit handler runs before the destructors of objects that are older than the program's first use of it.
//! As with libgomp, such a destructor's regions run on the host and its transfers do nothing.

use std::sync::Once;

use device::{Error, Host, Launch, Result, Stream, Transfer};
use map::{DeviceAddr, HostRange};

pub(crate) struct EndedStream;

#[cold]
pub(crate) fn warn() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        sys::diagnostics::warn(
            "a destructor or exit handler uses a device that has shut down: regions run on the host, and no data comes back",
        )
    });
}

impl Transfer for EndedStream {
    unsafe fn upload(&mut self, _: DeviceAddr, _: HostRange) -> Result<()> {
        Ok(())
    }

    unsafe fn download(&mut self, _: HostRange, _: DeviceAddr) -> Result<()> {
        warn();
        Ok(())
    }

    fn write(&mut self, _: DeviceAddr, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Stream for EndedStream {
    fn copy(&mut self, _: DeviceAddr, _: DeviceAddr, _: usize) -> Result<()> {
        Ok(())
    }

    fn fill(&mut self, _: DeviceAddr, _: u8, _: usize) -> Result<()> {
        Ok(())
    }

    fn launch(&mut self, _: Launch, _: &dyn Host) -> Result<()> {
        Err(Error::new("the program is exiting, and the device has shut down before this region could start"))
    }
}
