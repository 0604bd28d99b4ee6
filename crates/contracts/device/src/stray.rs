//! Turns two kinds of crash on the host into errors: following a device address, and mapping memory that is not there.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use events::Cause;
use map::{HostAddr, HostRange};
use sys::signals;

use crate::Error;

const MOST_DEVICES: usize = 64;

/// The start and length of each device's addresses.
static ZONES: [[AtomicUsize; 2]; MOST_DEVICES] = [const { [const { AtomicUsize::new(0) }; 2] }; MOST_DEVICES];
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
static DEVICE_NAME: OnceLock<&str> = OnceLock::new();

thread_local! {
    static IN_TRANSFER: Cell<HostRange> = const { Cell::new(HostRange { start: HostAddr::NULL, len: 0 }) };
}

/// It takes over SIGSEGV, so it is for the devices that serve development, and not for a GPU.
pub fn watch_for_device_addresses(number: usize, name: &'static str, zone: HostRange) {
    DEVICE_NAME.get_or_init(|| name);
    ZONES[number][0].store(zone.start.0, Relaxed);
    ZONES[number][1].store(zone.len, Relaxed);
    PREVIOUS.get_or_init(|| signals::handle(libc::SIGSEGV, on_fault));
}

/// The number of the device that `addr` belongs to.
pub fn owner(addr: HostAddr) -> Option<usize> {
    ZONES.iter().position(|[start, len]| HostAddr(start.load(Relaxed)).span(len.load(Relaxed)).contains(addr))
}

/// Runs `copy`, which reads or writes the program's `section`.
#[inline]
pub fn transferring(section: HostRange, copy: impl FnOnce()) {
    IN_TRANSFER.with(|current| {
        current.set(section);
        copy();
        current.set(HostRange::default());
    });
}

/// Copies a download's `bytes` to `part` of the program's `section`, unless they are few and there already. GCC copies
/// back what a kernel only reads, and a Fortran dummy argument may be a constant in read-only memory.
///
/// # Safety
/// `part` is the program's to write, and there are as many `bytes`, elsewhere.
#[inline]
pub unsafe fn deliver(section: HostRange, part: HostRange, bytes: HostAddr) {
    const MOST_COMPARED: usize = 64 << 10;
    // SAFETY: the caller's promise. Memory that is not there faults, and is reported.
    transferring(section, || unsafe {
        if part.len > MOST_COMPARED || libc::memcmp(part.start.as_ptr(), bytes.as_ptr(), part.len) != 0 {
            sys::host_memory::copy(part.start, bytes.span(part.len));
        }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: this is the kernel's argument to a handler.
    let (addr, is_fault) = unsafe { (HostAddr::of((*info).si_addr()), (*info).si_code > 0) };
    let section = IN_TRANSFER.get();
    // Reporting allocates, which is safe enough here: the thread was following the program's pointer, not in `malloc`.
    let error = match owner(addr) {
        Some(number) if is_fault => Error::new(format_args!(
            "the host used {addr}, which is an address of device {number} ({})",
            DEVICE_NAME.get().unwrap_or(&"")
        ))
        .caused_by(Cause::DeviceAddressOnHost(addr.untranslated()))
        .help(
            "use it only in device code, or copy the data with `update`, omp_target_memcpy or acc_memcpy_from_device",
        ),
        _ if is_fault && section.contains(addr) => Error::new(format_args!(
            "cannot copy the section of {section}: the host has no such memory at {addr}"
        ))
        .caused_by(Cause::NoHostMemory(section))
        .help("check the section's length, and that its memory is allocated and, for a copy to the host, writable"),
        _ => {
            if let Some(previous) = PREVIOUS.get() {
                // SAFETY: the arguments are this handler's own.
                unsafe { signals::pass_on(previous, signal, info, context) };
            }
            return;
        }
    };
    error.with_stack(sys::source::stack()).stop()
}
