//! Signal handlers, and the registers of the code that they interrupt.

use std::ffi::{c_int, c_void};

pub use crate::arch::Registers;

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Installs `handler`, and returns what was there.
pub fn handle(signal: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: all zeros is an empty action, and both records outlive the call.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        // SA_SIGINFO for the address and the registers, SA_ONSTACK to survive an overflowed stack where one can,
        // and SA_NODEFER because a handler may itself touch a page that is being watched.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

/// Gives a signal that is not ours to whoever had it before.
///
/// # Safety
/// The arguments are those of a running handler, and `previous` came from [`handle`].
pub unsafe fn pass_on(previous: &libc::sigaction, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the flags say which of the two types the previous handler has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault happens again once we return. A signal that somebody sent must be sent again.
                libc::sigaction(signal, previous, std::ptr::null_mut());
                if (*info).si_code <= 0 {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
