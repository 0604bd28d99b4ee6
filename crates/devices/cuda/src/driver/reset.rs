//! Tells whether the program has destroyed a context that ferry uses, as `cudaDeviceReset` does.
//!
//! A primary context keeps its handle, and comes to life again at the next CUDA call. So ferry leaves a small allocation
//! in it, and asks the driver whether that is still the same one.

use std::sync::Mutex;

use device::Error;
use map::DeviceAddr;
use sys::lock;

use super::{Driver, Status};

static ALL: Mutex<Vec<Marker>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Marker {
    addr: DeviceAddr,
    id: u64,
}

fn buffer_id(driver: &Driver, addr: DeviceAddr) -> (Status, u64) {
    const BUFFER_ID: i32 = 7;
    let mut id = 0u64;
    // SAFETY: this attribute is a 64-bit number.
    (unsafe { (driver.cuPointerGetAttribute)((&raw mut id).cast(), BUFFER_ID, addr.0) }, id)
}

impl Marker {
    /// In the current context. `None` if the driver has no room, or does not number its allocations.
    pub fn new(driver: &Driver) -> Option<Self> {
        let mut addr = DeviceAddr::NULL;
        // SAFETY: `addr` outlives the call.
        (unsafe { (driver.cuMemAlloc_v2)(&mut addr.0, 1) } == Status::OK).then_some(())?;
        let (Status::OK, id) = buffer_id(driver, addr) else { return None };
        Some(*lock(&ALL).push_mut(Self { addr, id }))
    }

    pub fn is_gone(self, driver: &Driver) -> bool {
        match buffer_id(driver, self.addr) {
            (Status::OK, id) => id != self.id,
            (status, _) => {
                matches!(status, Status::INVALID_VALUE | Status::INVALID_CONTEXT | Status::CONTEXT_DESTROYED)
            }
        }
    }
}

/// The error for a call that was refused a context, a handle or an address, if a reset is why.
pub fn explain(driver: &Driver, status: Status) -> Option<Error> {
    let is_refusal = matches!(
        status,
        Status::INVALID_VALUE | Status::INVALID_CONTEXT | Status::INVALID_HANDLE | Status::CONTEXT_DESTROYED
    );
    (is_refusal && lock(&ALL).iter().any(|marker| marker.is_gone(driver))).then(|| {
        Error::new("the program has reset the GPU, which destroyed the data and code that it had there").help(
            "call cudaDeviceReset, or destroy the context, only after the last use of OpenMP's or OpenACC's device",
        )
    })
}
