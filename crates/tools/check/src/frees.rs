//! Sees the program free memory, by putting functions of ours in each object's table of imports.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use map::HostAddr;
use sys::imports;
use sys::loaded::{self, Object};

use crate::checker::CHECKER;

fn freeing(block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: the program is about to free this block, so it is one of its allocator's.
        let len = unsafe { libc::malloc_usable_size(block) };
        CHECKER.with(|checker| checker.freeing(HostAddr::of(block).span(len), sys::source::stack));
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    freeing(block);
    // SAFETY: the program's own call.
    unsafe { libc::free(block) }
}

/// A block that moves has been freed. Its bytes are copied first, which must not count as the program's reading them.
unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the program's own call, and its own block.
    unsafe {
        let old = HostAddr::of(block).span(if block.is_null() { 0 } else { libc::malloc_usable_size(block) });
        CHECKER.with(|checker| checker.unwatch_host_pages(old));
        let moved = libc::realloc(block, len);
        if moved != block && !moved.is_null() {
            CHECKER.with(|checker| checker.freeing(old, sys::source::stack));
        }
        moved
    }
}

pub fn intercept_in_new_objects() {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let (loads, _) = loaded::history();
    if LOADS.swap(loads, Relaxed) == loads {
        return;
    }
    let objects = loaded::objects();
    let constants = objects.iter().flat_map(|object| {
        let read_only = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_W == 0);
        read_only.chain(object.segments(libc::PT_GNU_RELRO)).map(|(range, _)| range)
    });
    CHECKER.with(|checker| checker.host.constants = constants.collect());
    let own = HostAddr(free as unsafe extern "C" fn(_) as usize);
    // The C library and the drivers free only what is their own.
    let is_skipped = |object: &Object| {
        object.extent().contains(own)
            || ["libc.so", "ld-", "libcuda", "linux-vdso"].iter().any(|name| object.is_named(name))
    };
    objects.iter().filter(|object| !is_skipped(object)).for_each(intercept_in);
}

fn intercept_in(object: &Object) {
    // SAFETY: each substitute has the type of the function that it is named after.
    unsafe {
        imports::replace(object, |name| match name.to_bytes() {
            b"free" => Some(HostAddr(free as unsafe extern "C" fn(_) as usize)),
            b"realloc" => Some(HostAddr(realloc as unsafe extern "C" fn(_, _) -> _ as usize)),
            _ => None,
        })
    };
}
