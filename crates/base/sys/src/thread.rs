//! Starting threads in somebody else's process.

use std::ffi::{CStr, CString, c_void};
use std::{io, ptr};

/// Enough for a region's code, and no larger than a usual default.
pub const USUAL_STACK: usize = 8 << 20;

/// Starts a detached thread that takes none of the program's signals.
pub fn spawn(name: &CStr, stack: usize, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let id = with_signals_blocked(|| start(name, Some(stack), body))?;
    // SAFETY: the thread is joinable, and nobody else knows of it.
    unsafe { libc::pthread_detach(id) };
    Ok(())
}

/// A thread that `start` makes inherits the mask, so it has no moment without it. Faults stay open: the kernel sends
/// them to the thread that caused them, and kills the process if that thread blocks them.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: the sets are initialised before use, and only this thread's mask changes.
    unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}

/// The kernel's number for the calling thread. glibc has `gettid` only from 2.30.
pub fn id() -> libc::pid_t {
    rustix::thread::gettid().as_raw_pid()
}

/// Starts a joinable thread. Not through `std`, whose threads abort the process when C code calls `pthread_exit`.
pub fn start<F: FnOnce() + Send + 'static>(name: &CStr, stack: Option<usize>, body: F) -> io::Result<libc::pthread_t> {
    extern "C" fn enter<F: FnOnce()>(packet: *mut c_void) -> *mut c_void {
        // SAFETY: `start` made this box for this thread.
        let (name, body) = *unsafe { Box::from_raw(packet.cast::<(CString, F)>()) };
        // SAFETY: the name is a C string, and the kernel truncates it.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
        drop(name);
        body();
        ptr::null_mut()
    }
    let packet = Box::into_raw(Box::new((name.to_owned(), body)));
    let mut id = 0;
    // SAFETY: the attributes are initialised before use, and the packet belongs to the thread only if it starts.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let mut error = stack.map_or(0, |size| libc::pthread_attr_setstacksize(&mut attributes, size));
        if error == 0 {
            error = libc::pthread_create(&mut id, &attributes, enter::<F>, packet.cast());
        }
        libc::pthread_attr_destroy(&mut attributes);
        if error != 0 {
            drop(Box::from_raw(packet));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(id)
}
