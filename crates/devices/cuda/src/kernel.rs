//! A loaded kernel.

use std::ffi::CString;

use map::DeviceAddr;

use crate::driver::Handle;

/// A kernel, with what its launches need to know. It is never freed, so that a launch can hold it without a lock.
pub struct LoadedKernel {
    pub function: Handle,
    pub name: CString,
    /// OpenACC's, where the compiler has fixed them.
    pub dimensions: [u32; 3],
    pub registers: u32,
    pub most_threads: u32,
    /// The least grid that fills the card, and its block size.
    pub occupancy: (u32, u32),
    /// Where the ICVs are, if device code may change them.
    pub changing_icvs: Option<DeviceAddr>,
}
