//! An `LD_AUDIT` library that keeps the twin's loader from running the constructors and destructors of the program's
//! libraries. The host has run them, and a second run would open their files again and repeat their output.
//!
//! `build.rs` builds this file alone. It links no libc, because an audit library would get a copy of its own.
#![no_std]
#![no_builtins]

use core::ffi::{c_char, c_long, c_uint};

/// How the sonames begin of the libraries that device code needs to be set up: ferry, and the compiler's runtimes.
const RUNTIMES: &[&[u8]] = &[
    b"ld-linux",
    b"libc.so",
    b"libm.so",
    b"libmvec.so",
    b"libdl.so",
    b"librt.so",
    b"libpthread.so",
    b"libatomic",
    b"libgcc_s",
    b"libgfortran",
    b"libgomp",
    b"libquadmath",
    b"libstdc++",
    b"libasan",
    b"liblsan",
    b"libtsan",
    b"libubsan",
];

const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_INIT: usize = 12;
const DT_FINI: usize = 13;
const DT_SONAME: usize = 14;
const DT_INIT_ARRAYSZ: usize = 27;
const DT_FINI_ARRAYSZ: usize = 28;

/// An entry of a dynamic section.
#[repr(C)]
struct Entry {
    tag: usize,
    value: usize,
}

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *mut Entry,
}

impl LinkMap {
    fn entries(&mut self) -> &mut [Entry] {
        // SAFETY: the section ends with a null entry, and the loader does not use it during `la_objopen`.
        unsafe {
            let len = (0..usize::MAX).take_while(|&index| (*self.dynamic.add(index)).tag != DT_NULL).count();
            core::slice::from_raw_parts_mut(self.dynamic, len)
        }
    }

    fn soname(&mut self) -> Option<*const u8> {
        let (bias, entries) = (self.bias, self.entries());
        let value = |tag| entries.iter().find(|entry| entry.tag == tag).map(|entry| entry.value);
        let strings = value(DT_STRTAB)?;
        // The loader has added the bias, unless the section is read-only.
        let strings = if strings < bias { strings + bias } else { strings };
        Some((strings + value(DT_SONAME)?) as *const u8)
    }

    fn is_runtime(&mut self) -> bool {
        let Some(name) = self.soname() else { return false };
        // SAFETY: the name is a C string, and its terminator differs from every byte of a prefix.
        let starts =
            |prefix: &[u8]| prefix.iter().enumerate().all(|(index, &byte)| unsafe { *name.add(index) } == byte);
        RUNTIMES.iter().copied().any(starts)
    }
}

extern "C" fn nothing() {}

#[unsafe(no_mangle)]
extern "C" fn la_version(_: c_uint) -> c_uint {
    1
}

/// Called when an object has been mapped, and before relocation makes its dynamic section read-only.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(object: &mut LinkMap, _namespace: c_long, _cookie: *mut usize) -> c_uint {
    if !object.dynamic.is_null() && !object.is_runtime() {
        let bias = object.bias;
        for entry in object.entries() {
            match entry.tag {
                DT_INIT | DT_FINI => entry.value = (nothing as extern "C" fn() as usize).wrapping_sub(bias),
                DT_INIT_ARRAYSZ | DT_FINI_ARRAYSZ => entry.value = 0,
                _ => {}
            }
        }
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere, so that a build with a way to panic fails to link.
        safe fn ferry_audit_must_not_panic() -> !;
    }
    ferry_audit_must_not_panic()
}
