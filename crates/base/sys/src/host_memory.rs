//! Reads and writes host memory through addresses taken from map clauses, routines' arguments and loaded objects.
//!
//! Each `unsafe` function needs its ranges to be readable or writable, and not borrowed elsewhere.
#![expect(clippy::missing_safety_doc, reason = "it stands once, above")]

use std::cell::OnceCell;

use crate::{HostAddr, HostRange};

#[inline]
pub unsafe fn read(from: HostAddr, into: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), into.len()) }
}

#[inline]
pub unsafe fn read_pointer(at: HostAddr) -> HostAddr {
    // SAFETY: the caller's promise.
    HostAddr(unsafe { at.as_ptr::<usize>().read_unaligned() })
}

/// For a loaded object's bytes. It is not `memcpy`, because AddressSanitizer would object to its own red zones.
pub unsafe fn bytes(range: HostRange) -> Vec<u8> {
    // SAFETY: the caller's promise.
    (0..range.len).map(|offset| unsafe { range.start.plus(offset).as_ptr::<u8>().read_volatile() }).collect()
}

/// The same for a table of addresses or sizes.
pub unsafe fn words(range: HostRange) -> Vec<HostAddr> {
    // SAFETY: the caller's promise.
    unsafe { bytes(range) }.as_chunks().0.iter().map(|&word| HostAddr(usize::from_ne_bytes(word))).collect()
}

#[inline]
pub unsafe fn write(to: HostAddr, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), bytes.len()) }
}

/// The ranges may overlap.
#[inline]
pub unsafe fn copy(to: HostAddr, from: HostRange) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(from.start.as_ptr::<u8>(), to.as_ptr(), from.len) }
}

pub unsafe fn fill(to: HostRange, byte: u8) {
    // SAFETY: the caller's promise.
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
