//! Access to host memory from device code, and to device memory from the host.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use crate::memory::PAGE;

fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|text| text.trim() == "1")
}

/// Whether the user has asked for device memory that the host can use, to get past a runtime that wrongly does so.
pub fn may_use_device_memory() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| is_set("FERRY_PTX_HOST_ACCESS"));
    *IS_SET
}

/// Whether device code can use all of the host's memory, as on a card with unified shared memory.
pub fn is_open_to_devices() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| is_set("FERRY_PTX_SHARED_MEMORY"));
    *IS_SET
}

/// A thread that `start` makes takes none of the program's signals, as a driver's threads do not. Faults stay open.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are initialised before use, and only this thread's mask changes.
    unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}

/// Touches the pages as pinning would.
fn populate(start: usize, size: usize, advice: c_int) -> bool {
    let first = start - start % PAGE as usize;
    // SAFETY: populating changes no memory's contents, and the kernel checks the range.
    unsafe { libc::madvise(first as *mut c_void, start - first + size, advice) == 0 }
}

pub fn has_pages(start: usize, size: usize, writable: bool) -> bool {
    // Kernels before 5.14 cannot tell.
    static CAN_TELL: LazyLock<bool> =
        LazyLock::new(|| populate(&raw const CAN_TELL as usize, 1, libc::MADV_POPULATE_READ));
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    size > 0 && start.checked_add(size).is_some() && (!*CAN_TELL || populate(start, size, advice))
}
