//! Page-locked host memory, which device code can use too.
//!
//! Where the card allows it, the pages are ferry's own and only registered with the driver. Those that the driver
//! allocates are unmapped when the program resets the device, and the host would then fault on them.

use std::alloc::Layout;
use std::ffi::c_uint;

use device::Result;
use map::HostAddr;
use sys::PAGE;

use crate::driver::{Driver, Status, attribute, call};

const PORTABLE_AND_MAPPED: c_uint = 1 | 2;

pub struct Pinned {
    pub start: HostAddr,
    /// There if the pages are ferry's.
    layout: Option<Layout>,
}

impl Pinned {
    /// The card's context is current.
    pub fn new(driver: &Driver, card: i32, len: usize) -> Result<Self> {
        if let Some(own) = Self::register(driver, card, len) {
            return Ok(own);
        }
        let mut pointer = std::ptr::null_mut();
        // SAFETY: `pointer` outlives the call.
        unsafe { call!(driver, cuMemHostAlloc(&mut pointer, len, PORTABLE_AND_MAPPED)) }?;
        Ok(Self { start: HostAddr::of(pointer), layout: None })
    }

    fn register(driver: &Driver, card: i32, len: usize) -> Option<Self> {
        (driver.attribute(card, attribute::HOST_POINTER_FOR_REGISTERED_MEMORY) != 0).then_some(())?;
        let layout = Layout::from_size_align(len.max(1), PAGE).ok()?.pad_to_align();
        // SAFETY: the layout is not empty, and the pages are freed only if the driver has not taken them.
        unsafe {
            let start = std::ptr::NonNull::new(std::alloc::alloc(layout))?.as_ptr();
            if (driver.cuMemHostRegister_v2)(start.cast(), layout.size(), PORTABLE_AND_MAPPED) != Status::OK {
                std::alloc::dealloc(start, layout);
                return None;
            }
            Some(Self { start: HostAddr::of(start), layout: Some(layout) })
        }
    }

    /// # Safety
    /// Nothing uses the memory any more, and the context in which it was made is current.
    pub unsafe fn release(self, driver: &Driver) {
        let start = self.start.as_ptr();
        // SAFETY: the caller's promise. Pages that the driver still holds are not freed.
        unsafe {
            match self.layout {
                None => _ = (driver.cuMemFreeHost)(start),
                Some(layout) if (driver.cuMemHostUnregister)(start) == Status::OK => {
                    std::alloc::dealloc(start.cast(), layout)
                }
                Some(_) => {}
            }
        }
    }
}
