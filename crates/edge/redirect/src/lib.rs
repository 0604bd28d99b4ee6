//! An `LD_AUDIT` library that turns any request for a libgomp into the `libgomp.so.1` beside it, and under
//! `FERRY_DEVICE=ptx` any request for NVIDIA's driver into `ptx/libcuda.so.1`.
//!
//! It links no libc. An audit library gets its own copy of each dependency, found without the program's search path,
//! and that copy need not fit the program's loader.
#![cfg_attr(not(test), no_std)]
#![no_builtins]

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

const OWN_NAME: &[u8] = b"libferry-redirect.so";
const PATH_MAX: usize = 4096;

static LIBGOMP: Path = Path::empty();
static LIBCUDA: Path = Path::empty();

/// A C string that is written once, before the program has threads.
struct Path([AtomicU8; PATH_MAX]);

impl Path {
    const fn empty() -> Path {
        Path([const { AtomicU8::new(0) }; PATH_MAX])
    }

    fn set(&self, folder: &[u8], name: &[u8]) {
        if folder.len() + name.len() < PATH_MAX {
            self.0.iter().zip(folder.iter().chain(name)).for_each(|(slot, &byte)| slot.store(byte, Relaxed));
        }
    }

    fn or(&self, otherwise: *const c_char) -> *const c_char {
        if self.0[0].load(Relaxed) == 0 { otherwise } else { self.0.as_ptr().cast() }
    }
}

/// # Safety
/// `text` is a C string that outlives the result.
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: every byte up to the terminator is readable.
    unsafe {
        while *text.add(len) != 0 {
            len += 1;
        }
        core::slice::from_raw_parts(text.cast(), len)
    }
}

/// `strip_prefix` without its call to `memcmp`.
fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

fn equal(text: &[u8], other: &[u8]) -> bool {
    after(text, other).is_some_and(<[u8]>::is_empty)
}

/// A path's folder, with its last slash, and its file name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let name_start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at_checked(name_start).unwrap_or((&[], path))
}

#[used]
#[unsafe(link_section = ".init_array")]
static READ_ENVIRONMENT: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = read_environment;

unsafe extern "C" fn read_environment(_: c_int, _: *const *const c_char, environment: *const *const c_char) {
    let variable = |name: &[u8]| {
        // SAFETY: glibc passes constructors the environment: C strings, up to a null pointer.
        let entries = (0..).map(|index| unsafe { *environment.add(index) });
        // SAFETY: as above.
        entries.take_while(|entry| !entry.is_null()).find_map(|entry| after(unsafe { bytes(entry) }, name))
    };
    let libraries = variable(b"LD_AUDIT=").unwrap_or_default().split(|&byte| byte == b':');
    if let Some((folder, _)) = libraries.map(split).find(|(_, name)| equal(name, OWN_NAME)) {
        LIBGOMP.set(folder, b"libgomp.so.1");
        if variable(b"FERRY_DEVICE=").is_some_and(|device| equal(device, b"ptx")) {
            LIBCUDA.set(folder, b"ptx/libcuda.so.1");
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(_: c_uint) -> c_uint {
    1
}

/// The loader asks first about the name as requested, then about each place where it looks.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(request: *const c_char, _: *mut usize, _: c_uint) -> *const c_char {
    // SAFETY: the loader passes a C string.
    let (folder, name) = split(unsafe { bytes(request) });
    let starts = |prefix| after(name, prefix).is_some();
    // A wheel's renamed copy waits until it has a folder: once ferry is loaded, redirecting such a bare name trips an
    // assertion in the loader. The soname is safe, because the loader then finds ferry without asking.
    let is_copy = starts(b"libgomp.so") || (starts(b"libgomp-") && !starts(b"libgomp-plugin-"));
    if equal(name, b"libgomp.so.1") || (is_copy && !folder.is_empty()) {
        LIBGOMP.or(request)
    } else if equal(name, b"libcuda.so.1") || (starts(b"libcuda.so") && !folder.is_empty()) {
        LIBCUDA.or(request)
    } else {
        request
    }
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere, so that an optimised build with a way to panic fails to link.
        safe fn ferry_redirect_must_not_panic() -> !;
    }
    ferry_redirect_must_not_panic()
}
