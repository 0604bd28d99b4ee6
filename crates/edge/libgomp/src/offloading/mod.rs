//! Entry points of offloading and OpenACC.
#![expect(unsafe_op_in_unsafe_fn, reason = "all of it has one safety argument, which the crate's own comment gives")]

/// Like `entry_points!`, for those that can fail. A body knows where it was called from by the name before its
/// parameters, and may use `?`: an error stops the program and names that place.
macro_rules! fallible_entry_points {
    ($version:literal: $($(#[$meta:meta])* fn $name:ident($site:ident $(, $arg:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block)+) => {$(
        fallible_entry_point!($version, stringify!($name), $(#[$meta])* fn $name($site $(, $arg: $type)*) $(-> $result)? $body);
    )+};
}

/// One of them, under a symbol of its own.
macro_rules! fallible_entry_point {
    ($version:literal, $symbol:expr, $(#[$meta:meta])* fn $name:ident($site:ident $(, $arg:ident: $type:ty)*) $(-> $result:ty)? $body:block) => {
        $(#[$meta])*
        #[allow(clippy::needless_question_mark, clippy::unit_arg)]
        unsafe extern "C" fn $name(caller: sys::arch::Caller $(, $arg: $type)*) $(-> $result)? {
            let $site = map::Site(caller.return_address());
            let _inside = events::Boundary::call($site, $symbol);
            let body = || -> device::Result<_> { Ok($body) };
            device::OrStop::or_stop(body(), $site)
        }
        export_with_caller!($version: $symbol => $name);
    };
}

mod acc_constructs;
mod acc_data;
mod acc_devices;
mod gcc5;
mod interop;
mod lifecycle;
mod omp_constructs;
mod omp_routines;
mod plugin_callbacks;

use std::ffi::{CStr, c_char, c_void};

use device::Result;
use device::region::Arrays;
use map::HostAddr;
use offload::clauses::{ClauseContext, Clauses};

use crate::host::slice;

type Pointer = *mut c_void;

/// # Safety
/// These are GCC's three arrays of `len` items, which stay for as long as the result is used.
#[inline]
unsafe fn arrays<'a>(len: usize, addresses: *const usize, sizes: *const usize, kinds: *const u16) -> Arrays<'a> {
    // SAFETY: the caller's promise.
    unsafe { Arrays { addresses: slice(addresses, len), sizes: slice(sizes, len), kinds: slice(kinds, len) } }
}

/// Decodes the clauses into this frame, where they stay: the list is too large to pass around.
///
/// # Safety
/// As for [`Clauses::decode`].
#[inline]
unsafe fn with_clauses<T>(
    arrays: Arrays,
    context: ClauseContext,
    construct: impl FnOnce(&mut Clauses) -> Result<T>,
) -> Result<T> {
    let mut clauses = Clauses::new();
    // SAFETY: the caller's promise.
    unsafe { clauses.decode(arrays, context) }?;
    construct(&mut clauses)
}

/// GCC expects a data region's `use_device` addresses in its array, in the place of the host's.
///
/// # Safety
/// `addresses` is the array of the region that gave these answers, and is no longer borrowed.
unsafe fn answer(addresses: *const usize, answers: offload::DeviceAddresses) {
    // SAFETY: the caller's promise.
    answers.into_iter().for_each(|(slot, addr)| unsafe { addresses.add(slot).cast_mut().write(addr.0 as usize) });
}

fn host(pointer: *const c_void) -> HostAddr {
    HostAddr::of(pointer)
}

fn c_text(text: Option<&'static CStr>) -> *const c_char {
    text.map_or(std::ptr::null(), CStr::as_ptr)
}

/// Returns text as a Fortran `character(:), pointer` function does.
///
/// # Safety
/// `start` and `len` are the function's hidden arguments, and `text` is null or a string.
unsafe fn return_to_fortran(start: *mut *const c_char, len: *mut usize, text: *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { (*start, *len) = (text, if text.is_null() { 0 } else { libc::strlen(text) }) };
}
