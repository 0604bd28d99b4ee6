//! Start-up, error texts, and what the devices say about themselves.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Out, entries, write_text};
use crate::error::{self, Error, Result, require};
use crate::limits::{self, COMPUTE_CAPABILITY, MAX_BLOCK, MAX_DEVICES, MAX_GRID};

/// Zero before `cuInit`, and in the child of a process that has called it.
static COUNT: AtomicUsize = AtomicUsize::new(0);

static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);

pub fn has_shut_down() -> bool {
    HAS_SHUT_DOWN.load(Relaxed)
}

pub fn count() -> usize {
    COUNT.load(Relaxed)
}

pub fn device(ordinal: c_int) -> Result<usize> {
    usize::try_from(ordinal).ok().filter(|&ordinal| ordinal < count()).ok_or(Error::InvalidDevice)
}

fn wanted_devices() -> usize {
    let text = std::env::var_os("FERRY_DEVICES").unwrap_or_default();
    let text = text.to_string_lossy();
    match text.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
        "" => 1,
        number => number.parse().ok().filter(|&count| count <= MAX_DEVICES).unwrap_or_else(|| {
            eprintln!(
                "ferry: warning: FERRY_DEVICES={text:?} is not a number up to {MAX_DEVICES}; ptx offers 1 device"
            );
            1
        }),
    }
}

fn initialise() -> Result {
    static DEVICES: OnceLock<usize> = OnceLock::new();
    // As with NVIDIA's driver, the threads that serve a context do not survive a fork.
    extern "C" fn in_child() {
        COUNT.store(0, Relaxed);
    }
    // NVIDIA's driver too is gone before the destructors of objects that are older than `cuInit`.
    extern "C" fn at_exit(_: *mut c_void) {
        HAS_SHUT_DOWN.store(true, Relaxed);
    }
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, library: *mut c_void) -> c_int;
    }
    let devices = *DEVICES.get_or_init(|| {
        COUNT.store(wanted_devices(), Relaxed);
        // SAFETY: the handlers only store to atomics, and the library is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
            // `atexit` would tie it to this library, which may be finalised before one whose constructor called `cuInit`.
            __cxa_atexit(at_exit, null_mut(), null_mut());
        }
        count()
    });
    require(devices > 0, Error::NoDevice)?;
    super::ready()
}

/// By `CUdevice_attribute`'s numbers.
fn attribute(attribute: c_int) -> Result<u32> {
    Ok(match attribute {
        1 => limits::THREADS_PER_BLOCK,
        axis @ 2..=4 => MAX_BLOCK[axis as usize - 2],
        axis @ 5..=7 => MAX_GRID[axis as usize - 5],
        8 | 81 | 97 => limits::DYNAMIC_SHARED_MEMORY, // for a block, a multiprocessor, and a block that opts in
        9 => 64 << 10,                                // constant memory
        10 => limits::WARP_SIZE as u32,
        11 => i32::MAX as u32, // the widest pitch
        12 | 82 => limits::REGISTERS_PER_MULTIPROCESSOR,
        13 => 1_000_000, // the clock, in kHz
        16 => limits::multiprocessors(),
        39 => limits::THREADS_PER_MULTIPROCESSOR,
        40 => 2, // copy engines
        75 => COMPUTE_CAPABILITY / 10,
        76 => COMPUTE_CAPABILITY % 10,
        106 => limits::BLOCKS_PER_MULTIPROCESSOR,
        // Overlapping copies, mapped host memory, concurrent kernels, unified addressing, managed memory and
        // concurrent access to it, registered memory at its host address, registering, and registering read-only.
        15 | 19 | 31 | 41 | 83 | 89 | 91 | 99 | 113 => 1,
        88 => crate::host::is_open_to_devices().into(),
        // Everything else is absent.
        _ if (1..=140).contains(&attribute) => 0,
        _ => return Err(Error::InvalidValue),
    })
}

fn give_text(text: Option<&'static std::ffi::CStr>, out: Out<*const c_char>) -> Result {
    out.set(text.map_or(std::ptr::null(), |text| text.as_ptr()))?;
    require(text.is_some(), Error::InvalidValue)
}

entries! {
    after Ok(());

    fn cuInit(flags: c_uint) {
        require(flags == 0, Error::InvalidValue)?;
        initialise()
    }

    fn cuDriverGetVersion(version: Out<c_int>) {
        version.set(limits::DRIVER_VERSION)
    }

    fn cuGetErrorName(code: c_int, name: Out<*const c_char>) {
        give_text(error::describe(code).map(|(name, _)| name), name)
    }

    fn cuGetErrorString(code: c_int, text: Out<*const c_char>) {
        give_text(crate::context::explain(code), text)
    }
}

entries! {
    fn cuDeviceGetCount(devices: Out<c_int>) {
        devices.set(count() as c_int)
    }

    fn cuDeviceGet(handle: Out<c_int>, ordinal: c_int) {
        handle.set(device(ordinal)? as c_int)
    }

    fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, ordinal: c_int) {
        device(ordinal)?;
        value.set(attribute(which)? as c_int)
    }

    fn cuDeviceGetName(name: *mut u8, capacity: c_int, ordinal: c_int) {
        device(ordinal)?;
        // SAFETY: the caller's buffer has this capacity.
        require(unsafe { write_text(name, capacity.max(0) as usize, "ferry ptx") } > 0, Error::InvalidValue)
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, ordinal: c_int) {
        let mut bytes = *b"ferry ptx device";
        bytes[15] = device(ordinal)? as u8;
        uuid.set(bytes)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<u64>, ordinal: c_int) {
        device(ordinal)?;
        bytes.set(limits::DEVICE_MEMORY)
    }

    fn cuDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) {
        device(ordinal).and(device(peer))?;
        can.set(0)
    }
}
