//! A loaded kernel.

use std::ffi::CString;

use device::Result;
use map::DeviceAddr;

use crate::context::Context;
use crate::driver::{Handle, call};
use crate::filling::FilledKernel;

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
    pub filled: Option<FilledKernel>,
    /// Why it would have no filled form, if a profile is to say so.
    pub obstacle: Option<String>,
}

/// What the driver says of a function. The fields are [`LoadedKernel`]'s.
pub struct Resources {
    pub registers: u32,
    pub most_threads: u32,
    pub occupancy: (u32, u32),
}

impl Resources {
    /// `block_limit` bounds the block size of `occupancy`, unless it is 0.
    pub fn of(context: &Context, function: Handle, block_limit: u32) -> Result<Self> {
        const MOST_THREADS: i32 = 0;
        const REGISTERS: i32 = 4;
        let (driver, limit, [mut most_threads, mut registers, mut grid, mut block]) =
            (context.driver, block_limit as i32, [0; 4]);
        // SAFETY: the function is loaded, and the results outlive the calls.
        unsafe {
            call!(driver, cuFuncGetAttribute(&mut most_threads, MOST_THREADS, function))?;
            call!(driver, cuFuncGetAttribute(&mut registers, REGISTERS, function))?;
            call!(
                driver,
                cuOccupancyMaxPotentialBlockSize(&mut grid, &mut block, function, std::ptr::null_mut(), 0, limit)
            )?;
        }
        let [most_threads, registers, grid, block] =
            [most_threads, registers, grid, block].map(|number| number.max(1) as u32);
        Ok(Self { registers, most_threads, occupancy: (grid, block) })
    }
}
