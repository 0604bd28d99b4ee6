//! The twin: a device that is a second process of the same program, with an address space of its own.
//!
//! The host starts the program's executable again, and this library's constructor takes that process over before the
//! program's own code runs. The two share one memory file, mapped at different addresses. It holds a mailbox for each
//! stream, and the mapped data. `host` is the back end, and `device` is what runs in the twin.

mod channel;
mod device;
mod elf;
mod host;
// Built apart, and named here for rustfmt.
#[cfg(false)]
mod no_constructors;
mod protocol;

pub use device::{Runtime, call_host, take_over_if_twin};
pub use host::{PROVIDER, keep_constructed_values};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn fflush_unlocked(stream: *mut libc::FILE) -> libc::c_int;
}

/// Writes out what the C library has buffered for standard output.
#[inline]
fn flush_output() {
    // SAFETY: `stdout` is the C library's stream. A closed one has nothing pending.
    unsafe {
        if __fpending(stdout) > 0 {
            libc::fflush(stdout);
        }
    }
}
