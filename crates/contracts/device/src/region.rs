//! A region as GCC compiles it for the host, which the twin runs too.

use std::ffi::c_void;

use map::HostAddr;

/// A construct's items: where each is, its size, and its map kind.
#[derive(Clone, Copy)]
pub struct Arrays<'a> {
    pub addresses: &'a [usize],
    pub sizes: &'a [usize],
    pub kinds: &'a [u16],
}

/// # Safety
/// `function` is an outlined region, and `arguments` the block that it expects.
#[inline]
pub unsafe fn call(function: HostAddr, arguments: HostAddr) {
    let _outside = events::Boundary::leave();
    // SAFETY: the caller's promise. GCC gives every region this type.
    unsafe {
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void)>(function.as_ptr())(arguments.as_ptr())
    }
}
