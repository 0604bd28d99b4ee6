//! Follows the host addresses that the program has named in a construct.

use std::alloc::{self, Layout};
use std::cell::OnceCell;
use std::ffi::c_void;

use map::{HostAddr, HostRange};

use crate::{Error, Result};

#[inline]
pub fn read(from: HostAddr, into: &mut [u8]) {
    // SAFETY: the program has named these bytes in the construct that is running. They are not ours, so not `into`.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), into.len()) }
}

/// A copy of bytes of a loaded object.
pub fn bytes(range: HostRange) -> Vec<u8> {
    // SAFETY: the object stays loaded. It is not `memcpy`, because AddressSanitizer would object to its own red zones.
    (0..range.len).map(|offset| unsafe { range.start.plus(offset).as_ptr::<u8>().read_volatile() }).collect()
}

/// The same for a table of addresses or sizes.
pub fn words(range: HostRange) -> Vec<HostAddr> {
    bytes(range).as_chunks().0.iter().map(|&word| HostAddr(usize::from_ne_bytes(word))).collect()
}

#[inline]
pub fn write(to: HostAddr, bytes: &[u8]) {
    // SAFETY: as in `read`, for bytes that the construct asks to have written.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), bytes.len()) }
}

#[inline]
pub fn copy(to: HostAddr, from: HostRange) {
    // SAFETY: the program has named each range that is not the runtime's own.
    unsafe { std::ptr::copy(from.start.as_ptr::<u8>(), to.as_ptr(), from.len) }
}

pub(crate) fn fill(to: HostRange, byte: u8) {
    // SAFETY: the program has passed the range to a filling routine.
    unsafe { to.start.as_ptr::<u8>().write_bytes(byte, to.len) }
}

/// A thread's first call allocates.
#[inline]
pub fn own_stack() -> HostRange {
    thread_local! {
        static STACK: OnceCell<HostRange> = const { OnceCell::new() };
    }
    // SAFETY: the attributes are initialised before use and destroyed after.
    let ask = || unsafe {
        let (mut attributes, mut start, mut len) = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
            libc::pthread_attr_destroy(&mut attributes);
        }
        // Without a limit, the main thread's is said to reach down to the heap.
        HostAddr::of(start).plus(len.saturating_sub(64 << 30)).span(len.min(64 << 30))
    };
    STACK.with(|stack| *stack.get_or_init(ask))
}

/// Calls the host's version of a region.
#[inline]
pub fn call(function: HostAddr, arguments: HostAddr) {
    let _outside = crate::events::Boundary::leave();
    // SAFETY: the address is that of an outlined region, which GCC gives this type, with the arguments that it expects.
    unsafe {
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void)>(function.as_ptr())(arguments.as_ptr())
    }
}

/// Zeroed host memory with a chosen alignment, which host code gets to see by address.
pub(crate) struct Buffer {
    start: HostAddr,
    layout: Layout,
}

impl Buffer {
    pub fn new(len: usize, align: usize) -> Result<Self> {
        let no_room = || Error::new(format_args!("the host has no room for a temporary copy of {len} bytes"));
        let layout = Layout::from_size_align(len.max(1), align).map_err(|_| no_room())?;
        // SAFETY: the layout's size is not zero.
        let start = HostAddr::of(unsafe { alloc::alloc_zeroed(layout) });
        if start.is_null() { Err(no_room()) } else { Ok(Self { start, layout }) }
    }

    pub fn start(&self) -> HostAddr {
        self.start
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
