//! NVIDIA's driver API.
//!
//! The contract of every entry point is NVIDIA's: each pointer is null or valid for what the call does with it.
//! Handles are numbers that are never reused, so a stale one is an error, not undefined behaviour. Where a call has a
//! `_v2` form with wider sizes, only that form exists.
#![allow(non_snake_case)]

mod context;
mod copy;
mod device;
mod inspect;
mod launch;
mod memory;
mod module;
mod stream;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Result, require};

thread_local! {
    /// This thread runs a stream's host function, which must not call the driver.
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

fn ready() -> Result {
    require(!IN_CALLBACK.get(), Error::NotPermitted)?;
    require(!device::has_shut_down(), Error::Deinitialized)?;
    require(device::count() > 0, Error::NotInitialized)
}

fn code(result: Result) -> c_int {
    result.map_or_else(|error| error as c_int, |()| 0)
}

/// Defines entry points, each under one or more names, with a body that gives a `Result` once `$check` has passed.
macro_rules! entries {
    (after $check:expr; $($(#[$note:meta])* fn $($name:ident)|+ ($($parameters:tt)*) $body:block)+) => {
        $($crate::driver::entries!(@names $check, [$($name)+], ($($parameters)*), $body);)+
    };
    (@names $check:expr, [$($name:ident)+], $parameters:tt, $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> std::ffi::c_int {
            $crate::driver::code($check.and_then(|()| $body))
        }
    )+};
    ($($entries:tt)+) => {
        $crate::driver::entries!(after $crate::driver::ready(); $($entries)+);
    };
}
use entries;

/// Where the caller wants a result.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Refuses a null pointer before `value` does its work.
    fn set_with(self, value: impl FnOnce() -> Result<T>) -> Result {
        require(!self.0.is_null(), Error::InvalidValue)?;
        self.set_if_wanted(value()?);
        Ok(())
    }

    fn set(self, value: T) -> Result {
        self.set_with(|| Ok(value))
    }

    fn set_if_wanted(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: an `Out` only ever comes from a caller, who vouches for it.
            unsafe { self.0.write_unaligned(value) };
        }
    }
}

/// A C string from the caller.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Result<&CStr> {
        require(!self.0.is_null(), Error::InvalidValue)?;
        // SAFETY: a `Text` only ever comes from a caller, who vouches for it.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// Writes as much of `text` as fits, with a final zero, and returns the bytes written.
///
/// # Safety
/// `buffer` is null or has room for `capacity` bytes.
unsafe fn write_text(buffer: *mut u8, capacity: usize, text: &str) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: `length + 1` bytes fit.
    unsafe {
        buffer.copy_from(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
    length + 1
}

type Handle = usize;

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

/// The live objects of one kind.
struct Handles<T>(Mutex<BTreeMap<Handle, T>>);

impl<T: Clone> Handles<T> {
    const fn new() -> Handles<T> {
        Handles(Mutex::new(BTreeMap::new()))
    }

    fn add(&self, object: T) -> Handle {
        let handle = new_handle();
        self.put(handle, object);
        handle
    }

    fn put(&self, handle: Handle, object: T) {
        self.0.lock().unwrap().insert(handle, object);
    }

    fn get(&self, handle: Handle) -> Result<T> {
        self.0.lock().unwrap().get(&handle).cloned().ok_or(Error::InvalidHandle)
    }

    fn remove(&self, handle: Handle) -> Result<T> {
        self.0.lock().unwrap().remove(&handle).ok_or(Error::InvalidHandle)
    }

    fn remove_where(&self, is_gone: impl Fn(&T) -> bool) {
        self.0.lock().unwrap().retain(|_, object| !is_gone(object));
    }

    fn select<R>(&self, choose: impl Fn(Handle, &T) -> Option<R>) -> Vec<R> {
        self.0.lock().unwrap().iter().filter_map(|(&handle, object)| choose(handle, object)).collect()
    }
}
