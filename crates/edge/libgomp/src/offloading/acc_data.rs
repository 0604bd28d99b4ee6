//! OpenACC's data routines, in C and Fortran.

use std::ffi::c_int;

use device::{Result, Route};
use map::{DeviceAddr, HostRange, Motion, Site};
use offload::acc::{Async, routines};

use super::{Pointer, host};
use crate::host::slice;

/// The start of gfortran's array descriptor. Each dimension's stride and bounds follow it.
#[repr(C)]
struct Descriptor {
    base: Pointer,
    offset: isize,
    element_bytes: usize,
    version: c_int,
    rank: u8,
    span: isize,
    dimensions: [[isize; 3]; 0],
}

/// The bytes of a contiguous array or scalar.
///
/// # Safety
/// `descriptor` is one of gfortran's.
unsafe fn array(descriptor: *const Descriptor) -> HostRange {
    // SAFETY: the caller's promise.
    let (head, dimensions) = unsafe {
        (&*descriptor, slice((&raw const (*descriptor).dimensions).cast::<[isize; 3]>(), (*descriptor).rank.into()))
    };
    let extents = dimensions.iter().map(|[_, lower, upper]| (upper - lower + 1).max(0) as usize);
    host(head.base).span(extents.fold(head.element_bytes, usize::wrapping_mul))
}

/// Exports a routine on a range of host memory for C, and for Fortran with two sizes of length and with an array.
/// `$queue` is there for the routines that take an `async` argument.
macro_rules! range_routines {
    ($($name:ident $(($queue:ident))? in $c_version:literal, $fortran_version:literal => $routine:expr;)+) => {$(
        mod $name {
            use super::*;

            fallible_entry_point!($c_version, stringify!($name), fn c(site, start: Pointer, len: usize $(, $queue: c_int)?) -> usize {
                $routine(host(start).span(len), queue(None $(.or(Some($queue)))?), site)?
            });
            fallible_entry_point!($fortran_version, concat!(stringify!($name), "_32_h_"), fn short(site, start: Pointer, len: &i32 $(, $queue: &c_int)?) -> usize {
                $routine(host(start).span(*len as usize), queue(None $(.or(Some(*$queue)))?), site)?
            });
            fallible_entry_point!($fortran_version, concat!(stringify!($name), "_64_h_"), fn long(site, start: Pointer, len: &i64 $(, $queue: &c_int)?) -> usize {
                $routine(host(start).span(*len as usize), queue(None $(.or(Some(*$queue)))?), site)?
            });
            fallible_entry_point!($fortran_version, concat!(stringify!($name), "_array_h_"), fn whole(site, descriptor: *const Descriptor $(, $queue: &c_int)?) -> usize {
                $routine(array(descriptor), queue(None $(.or(Some(*$queue)))?), site)?
            });
        }
    )+};
}

fn queue(argument: Option<c_int>) -> Async {
    argument.map_or(Async::SYNC, Async)
}

// These return a whole register, which a caller that expects less, or nothing, ignores.

#[inline]
unsafe fn enter(motion: Motion) -> impl Fn(HostRange, Async, Site) -> Result<usize> {
    move |range, queue, site| routines::enter(range, motion, queue, site).map(|addr| addr.0 as usize)
}

#[inline]
unsafe fn exit(motion: Motion) -> impl Fn(HostRange, Async, Site) -> Result<usize> {
    move |range, queue, site| routines::exit(range, motion, queue, site).map(|()| 0)
}

unsafe fn update(direction: Motion) -> impl Fn(HostRange, Async, Site) -> Result<usize> {
    move |range, queue, site| routines::update(range, direction, queue, site).map(|()| 0)
}

#[inline]
fn is_present(range: HostRange, _: Async, _: Site) -> Result<usize> {
    routines::is_present(range).map(usize::from)
}

const FINALIZE: Motion = Motion { delete: true, ..Motion::NONE };
const COPY_AND_FINALIZE: Motion = Motion { delete: true, ..Motion::FROM };

range_routines! {
    acc_copyin in "OACC_2.0", "OACC_2.0" => enter(Motion::TO);
    acc_present_or_copyin in "OACC_2.0", "OACC_2.0" => enter(Motion::TO);
    acc_copyin_async(id) in "OACC_2.5", "OACC_2.5" => enter(Motion::TO);
    acc_create in "OACC_2.0", "OACC_2.0" => enter(Motion::NONE);
    acc_present_or_create in "OACC_2.0", "OACC_2.0" => enter(Motion::NONE);
    acc_create_async(id) in "OACC_2.5", "OACC_2.5" => enter(Motion::NONE);
    acc_copyout in "OACC_2.0", "OACC_2.0" => exit(Motion::FROM);
    acc_copyout_async(id) in "OACC_2.5", "OACC_2.5" => exit(Motion::FROM);
    acc_copyout_finalize in "OACC_2.5", "OACC_2.5" => exit(COPY_AND_FINALIZE);
    acc_copyout_finalize_async(id) in "OACC_2.5", "OACC_2.6.1" => exit(COPY_AND_FINALIZE);
    acc_delete in "OACC_2.0", "OACC_2.0" => exit(Motion::NONE);
    acc_delete_async(id) in "OACC_2.5", "OACC_2.5" => exit(Motion::NONE);
    acc_delete_finalize in "OACC_2.5", "OACC_2.5" => exit(FINALIZE);
    acc_delete_finalize_async(id) in "OACC_2.5", "OACC_2.6.1" => exit(FINALIZE);
    acc_update_device in "OACC_2.0", "OACC_2.0" => update(Motion::TO);
    acc_update_device_async(id) in "OACC_2.5", "OACC_2.5" => update(Motion::TO);
    acc_update_self in "OACC_2.0", "OACC_2.0" => update(Motion::FROM);
    acc_update_self_async(id) in "OACC_2.5", "OACC_2.5" => update(Motion::FROM);
    acc_is_present in "OACC_2.0", "OACC_2.0" => is_present;
}

/// Exports a routine, and its `_async` form, which takes a queue after the other arguments.
macro_rules! with_async_form {
    ($($name:ident, $queued:ident in $version:literal, $queued_version:literal => |$($arg:ident: $type:ty),+| $routine:ident($($first:expr),+);)+) => {$(
        fallible_entry_points! { $version:
            fn $name(site $(, $arg: $type)+) { routines::$routine($($first,)+ Async::SYNC, site)? }
        }
        fallible_entry_points! { $queued_version:
            fn $queued(site $(, $arg: $type)+, id: c_int) { routines::$routine($($first,)+ Async(id), site)? }
        }
    )+};
}

with_async_form! {
    acc_memcpy_to_device, acc_memcpy_to_device_async in "OACC_2.0", "OACC_2.5" =>
        |to: Pointer, from: Pointer, len: usize| copy(Route::ToDevice { to: DeviceAddr::of(to), from: host(from) }, len);
    acc_memcpy_from_device, acc_memcpy_from_device_async in "OACC_2.0", "OACC_2.5" =>
        |to: Pointer, from: Pointer, len: usize| copy(Route::ToHost { to: host(to), from: DeviceAddr::of(from) }, len);
    acc_memcpy_device, acc_memcpy_device_async in "OACC_2.6.1", "OACC_2.6.1" =>
        |to: Pointer, from: Pointer, len: usize| copy(Route::Within { to: DeviceAddr::of(to), from: DeviceAddr::of(from) }, len);
    acc_attach, acc_attach_async in "OACC_2.6", "OACC_2.6" => |at: Pointer| attach(host(at));
    acc_detach, acc_detach_async in "OACC_2.6", "OACC_2.6" => |at: Pointer| detach(host(at), false);
    acc_detach_finalize, acc_detach_finalize_async in "OACC_2.6", "OACC_2.6" => |at: Pointer| detach(host(at), true);
}

fallible_entry_points! { "OACC_2.0":
    fn acc_malloc(site, len: usize) -> Pointer { routines::allocate(len, site)?.as_ptr() }
    fn acc_free(site, pointer: Pointer) { routines::free(DeviceAddr::of(pointer), site)? }
    fn acc_deviceptr(site, pointer: Pointer) -> Pointer { routines::device_address(host(pointer))?.as_ptr() }
    fn acc_hostptr(site, pointer: Pointer) -> Pointer { routines::host_address(DeviceAddr::of(pointer))?.as_ptr() }
    fn acc_map_data(site, start: Pointer, on_device: Pointer, len: usize) {
        routines::map_data(host(start).span(len), DeviceAddr::of(on_device), site)?
    }
    fn acc_unmap_data(site, start: Pointer) { routines::unmap_data(host(start), site)? }
}

fallible_entry_points! { "OACC_2.0.1":
    fn acc_pcopyin(site, start: Pointer, len: usize) -> usize { enter(Motion::TO)(host(start).span(len), Async::SYNC, site)? }
    fn acc_pcreate(site, start: Pointer, len: usize) -> usize { enter(Motion::NONE)(host(start).span(len), Async::SYNC, site)? }
}
