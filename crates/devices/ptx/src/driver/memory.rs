//! Allocating, registering and asking about memory.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use super::context::{by_handle, usable};
use super::{Out, entries};
use crate::error::{Error, Result, require};
use crate::host;
use crate::limits::DEVICE_MEMORY;
use crate::memory::{self, Kind, Region};

/// Portable, mapped and write-combined.
const ALLOC_FLAGS: c_uint = 0b111;
/// Portable, mapped and read-only.
const REGISTER_FLAGS: c_uint = 0b1011;
const READ_ONLY: c_uint = 0b1000;

/// The region at an address, as far as the driver's calls know it.
pub fn known(address: u64) -> Option<Arc<Region>> {
    memory::find(address).filter(|region| region.kind != Kind::Heap)
}

fn allocate(address: Out<u64>, kind: Kind, size: u64) -> Result {
    let context = usable()?;
    require(size > 0, Error::InvalidValue)?;
    address.set_with(|| Ok(memory::allocate(context.owner, kind, size, 1)?.start))
}

/// Releasing memory waits for all of its context's work.
fn release(address: u64, fits: impl Fn(Kind) -> bool, otherwise: Error) -> Result {
    usable()?;
    let region = known(address).filter(|region| region.start == address && fits(region.kind)).ok_or(otherwise)?;
    by_handle(region.owner.context)?.synchronize()?;
    require(memory::release(&region), otherwise)
}

entries! {
    fn cuMemAlloc_v2(address: Out<u64>, size: u64) {
        allocate(address, Kind::Device, size)
    }

    fn cuMemAllocManaged(address: Out<u64>, size: u64, attach: c_uint) {
        require(matches!(attach, 1 | 2), Error::InvalidValue)?;
        allocate(address, Kind::Managed, size)
    }

    fn cuMemAllocHost_v2(address: Out<u64>, size: u64) {
        allocate(address, Kind::Pinned, size)
    }

    fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: c_uint) {
        require(flags & !ALLOC_FLAGS == 0, Error::InvalidValue)?;
        allocate(address, Kind::Pinned, size)
    }

    fn cuMemFree_v2(address: u64) {
        if address == 0 {
            return usable().map(drop);
        }
        release(address, |kind| matches!(kind, Kind::Device | Kind::Watchable | Kind::Managed), Error::InvalidValue)
    }

    fn cuMemFreeHost(address: u64) {
        release(address, |kind| kind == Kind::Pinned, Error::InvalidValue)
    }

    fn cuMemHostRegister_v2(start: *mut u8, size: usize, flags: c_uint) {
        let (context, writable) = (usable()?, flags & READ_ONLY == 0);
        require(flags & !REGISTER_FLAGS == 0 && host::has_pages(start as usize, size, writable), Error::InvalidValue)?;
        let start = NonNull::new(start).ok_or(Error::InvalidValue)?;
        // SAFETY: the caller keeps registered memory mapped.
        unsafe { memory::register(context.owner, start, size as u64, writable) }
    }

    fn cuMemHostUnregister(address: u64) {
        release(address, |kind| matches!(kind, Kind::Registered { .. }), Error::NotRegistered)
    }

    fn cuMemHostGetDevicePointer_v2(device_address: Out<u64>, address: u64, flags: c_uint) {
        usable()?;
        require(flags == 0 && known(address).is_some_and(|region| region.kind.is_host()), Error::InvalidValue)?;
        device_address.set(address)
    }

    fn cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64) {
        usable()?;
        let region = known(address).ok_or(Error::NotFound)?;
        start.set_if_wanted(region.start);
        size.set_if_wanted(region.size);
        Ok(())
    }

    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        free.set_if_wanted(memory::free_bytes(usable()?.owner.device));
        total.set_if_wanted(DEVICE_MEMORY);
        Ok(())
    }

    /// By `CUpointer_attribute`'s numbers.
    fn cuPointerGetAttribute(value: *mut c_void, attribute: c_int, address: u64) {
        let region = known(address).ok_or(Error::InvalidValue)?;
        let (narrow, wide) = (Out::<u32>(value.cast()), Out::<u64>(value.cast()));
        match attribute {
            1 => wide.set(region.owner.context as u64),
            2 => narrow.set(if region.kind.is_host() { 1 } else { 2 }),
            3 => wide.set(address),
            4 if region.kind.is_at_host_address() => wide.set(address),
            7 => wide.set(region.id),
            8 => narrow.set((region.kind == Kind::Managed).into()),
            9 => narrow.set(region.owner.device as u32),
            11 => wide.set(region.start),
            12 => wide.set(region.size),
            _ => Err(Error::InvalidValue),
        }
    }
}
