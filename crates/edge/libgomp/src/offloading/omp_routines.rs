//! OpenMP's device routines.

use std::ffi::{CStr, c_char, c_int, c_void};

use device::Result;
use map::{DeviceAddr, Site};
use offload::devices;
use offload::omp::memory::{self, Location, Rectangle};
use offload::omp::{Order, numbers};
use sched::target::{Dependences, INVALID_DEVICE};

use super::{Pointer, c_text, host, return_to_fortran};
use crate::host::{narrow, slice};

fn status(is_done: bool) -> c_int {
    if is_done { 0 } else { libc::EINVAL }
}

unsafe fn location(pointer: Pointer, offset: usize, device: c_int) -> Location {
    Location::new(device, host(pointer).plus(offset).0)
}

/// The order of an asynchronous routine.
///
/// # Safety
/// `objects` leads to `count` depend objects, and they and the result stay for the length of `routine`.
unsafe fn deferred<T>(count: c_int, objects: *const [usize; 2], routine: impl FnOnce(Order) -> T) -> T {
    let count = if objects.is_null() { 0 } else { count.max(0) as usize };
    let pointers: Vec<*const c_void> = (0..count).map(|index| objects.wrapping_add(index).cast()).collect();
    // SAFETY: the caller's promise.
    routine(Order { nowait: true, dependences: unsafe { Dependences::from_objects(&pointers) } })
}

type Extents = *const usize;

/// One side of a rectangular copy as it is passed: the array, its offsets, its dimensions and its device.
type RawRectangle = (Pointer, Extents, Extents, c_int);

/// # Safety
/// Unless both arrays are null, `volume` and each side's offsets and dimensions have `rank` items.
unsafe fn copy_rectangle(
    sides: [RawRectangle; 2],
    element: usize,
    rank: c_int,
    volume: Extents,
    order: Order,
    site: Site,
) -> Result<c_int> {
    let rank = match (sides[0].0.is_null(), sides[1].0.is_null(), usize::try_from(rank)) {
        // The question of how many dimensions there may be.
        (true, true, _) => return Ok(c_int::MAX),
        (false, false, Ok(rank @ 1..)) => rank,
        _ => return Ok(libc::EINVAL),
    };
    // SAFETY: the caller's promise.
    let extents = |extents| unsafe { slice(extents, rank) };
    let [to, from] = sides.map(|(array, offsets, dimensions, device)| Rectangle {
        location: location(array, 0, device),
        offsets: extents(offsets),
        dimensions: extents(dimensions),
    });
    memory::copy_rectangle(to, from, element, extents(volume), order, site).map(status)
}

entry_points! { "OMP_4.0":
    fn omp_get_num_devices | omp_get_num_devices_() -> c_int { numbers::count() }
    fn omp_get_default_device | omp_get_default_device_() -> c_int { numbers::default_device() }
    fn omp_set_default_device(number: c_int) { numbers::set_default_device(number) }
    fn omp_set_default_device_(number: &c_int) { numbers::set_default_device(*number) }
    fn omp_set_default_device_8_(number: &i64) { numbers::set_default_device(narrow(*number)) }
    fn omp_is_initial_device | omp_is_initial_device_() -> c_int { devices::inside().is_none().into() }
}

entry_points! { "OMP_4.5":
    fn omp_get_initial_device | omp_get_initial_device_() -> c_int { numbers::count() }
}

entry_points! { "OMP_5.0.2":
    fn omp_get_device_num | omp_get_device_num_() -> c_int { numbers::current() }
}

fallible_entry_points! { "OMP_4.5":
    fn omp_target_alloc(site, len: usize, device: c_int) -> usize {
        memory::allocate(len, device, site)?
    }
    fn omp_target_free(site, pointer: Pointer, device: c_int) {
        memory::free(location(pointer, 0, device), site)?
    }
    fn omp_target_is_present(site, pointer: Pointer, device: c_int) -> c_int {
        memory::is_present(host(pointer), device)?.into()
    }
    fn omp_target_memcpy(
        site, to: Pointer, from: Pointer, len: usize, to_offset: usize, from_offset: usize, to_device: c_int,
        from_device: c_int,
    ) -> c_int {
        status(memory::copy(location(to, to_offset, to_device), location(from, from_offset, from_device), len, Order::NOW, site)?)
    }
    fn omp_target_memcpy_rect(
        site, to: Pointer, from: Pointer, element: usize, rank: c_int, volume: Extents, to_offsets: Extents,
        from_offsets: Extents, to_dimensions: Extents, from_dimensions: Extents, to_device: c_int, from_device: c_int,
    ) -> c_int {
        let sides = [(to, to_offsets, to_dimensions, to_device), (from, from_offsets, from_dimensions, from_device)];
        copy_rectangle(sides, element, rank, volume, Order::NOW, site)?
    }
    fn omp_target_associate_ptr(site, pointer: Pointer, on_device: Pointer, len: usize, offset: usize, device: c_int) -> c_int {
        status(memory::associate(host(pointer).span(len), DeviceAddr::of(on_device).plus(offset), device, site)?)
    }
    fn omp_target_disassociate_ptr(site, pointer: Pointer, device: c_int) -> c_int {
        status(memory::disassociate(host(pointer), device, site)?)
    }
}

fallible_entry_points! { "OMP_5.1.1":
    fn omp_get_mapped_ptr(site, pointer: Pointer, device: c_int) -> Pointer {
        memory::mapped_address(host(pointer), device)?.as_ptr()
    }
    fn omp_target_is_accessible(site, pointer: Pointer, len: usize, device: c_int) -> c_int {
        memory::is_accessible(host(pointer).span(len), device)?.into()
    }
    fn omp_target_memcpy_async(
        site, to: Pointer, from: Pointer, len: usize, to_offset: usize, from_offset: usize, to_device: c_int,
        from_device: c_int, count: c_int, objects: *const [usize; 2],
    ) -> c_int {
        let (to, from) = (location(to, to_offset, to_device), location(from, from_offset, from_device));
        status(deferred(count, objects, |order| memory::copy(to, from, len, order, site))?)
    }
    fn omp_target_memcpy_rect_async(
        site, to: Pointer, from: Pointer, element: usize, rank: c_int, volume: Extents, to_offsets: Extents,
        from_offsets: Extents, to_dimensions: Extents, from_dimensions: Extents, to_device: c_int, from_device: c_int,
        count: c_int, objects: *const [usize; 2],
    ) -> c_int {
        let sides = [(to, to_offsets, to_dimensions, to_device), (from, from_offsets, from_dimensions, from_device)];
        deferred(count, objects, |order| copy_rectangle(sides, element, rank, volume, order, site))?
    }
}

fallible_entry_points! { "GOMP_6.0.1":
    fn omp_target_memset(site, pointer: Pointer, value: c_int, len: usize, device: c_int) -> Pointer {
        memory::fill(location(pointer, 0, device), value as u8, len, Order::NOW, site)?;
        pointer
    }
    fn omp_target_memset_async(
        site, pointer: Pointer, value: c_int, len: usize, device: c_int, count: c_int, objects: *const [usize; 2],
    ) -> Pointer {
        deferred(count, objects, |order| memory::fill(location(pointer, 0, device), value as u8, len, order, site))?;
        pointer
    }
}

fallible_entry_points! { "GOMP_6.0":
    fn omp_get_uid_from_device(site, device: c_int) -> *const c_char {
        c_text(numbers::uid(device)?)
    }
    fn omp_get_uid_from_device_(site, start: *mut *const c_char, len: *mut usize, device: c_int) {
        return_to_fortran(start, len, c_text(numbers::uid(device)?))
    }
    fn omp_get_uid_from_device_8_(site, start: *mut *const c_char, len: *mut usize, device: i64) {
        return_to_fortran(start, len, c_text(numbers::uid(narrow(device))?))
    }
    fn omp_get_device_from_uid(site, uid: *const c_char) -> c_int {
        if uid.is_null() { INVALID_DEVICE } else { numbers::with_uid(CStr::from_ptr(uid).to_bytes())? }
    }
    fn omp_get_device_from_uid_(site, uid: *const u8, len: usize) -> c_int {
        numbers::with_uid(slice(uid, len).trim_ascii_end())?
    }
}
