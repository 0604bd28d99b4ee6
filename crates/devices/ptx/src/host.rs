//! Access to host memory from device code, and to device memory from the host.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::PAGE;

fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|text| text.trim() == "1")
}

/// Whether the user has asked for device memory that the host can use, to get past a runtime that wrongly does so.
pub fn may_use_device_memory() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| is_set("FERRY_PTX_HOST_ACCESS"));
    *IS_SET
}

static IS_OPEN: LazyLock<AtomicBool> = LazyLock::new(|| is_set("FERRY_PTX_SHARED_MEMORY").into());

/// Whether device code can use all of the host's memory, as on a card with unified shared memory.
pub fn is_open_to_devices() -> bool {
    IS_OPEN.load(Relaxed)
}

pub fn open_to_devices() {
    IS_OPEN.store(true, Relaxed);
}

/// Pages around an address that the host has, if it has that one. More of them save system calls, and let a warp's
/// access cross from one to the next.
pub fn pages_around(address: u64, writable: bool) -> Option<Range<u64>> {
    let page = address - address % PAGE;
    let runs = [(1, 64), (0, 64), (1, 2), (0, 2), (0, 1)].into_iter();
    runs.filter_map(|(below, from)| Some(page.checked_sub(below * PAGE)?..page.checked_add(from * PAGE)?))
        .find(|run| has_pages(run.start as usize, (run.end - run.start) as usize, writable))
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
