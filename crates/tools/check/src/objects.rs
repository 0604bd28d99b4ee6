//! Prepares each of the program's objects, once it has been loaded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use map::HostAddr;
use sys::loaded::{self, Object};

use crate::checker::CHECKER;
use crate::checker::host::{Code, allocations, library_calls};
use crate::hooks::{self, string_routines};
use crate::ranges::span;

/// It takes the loader's lock, so the checker must not be locked. `has_device` says that the runtime has made its own
/// changes to the imports, which these must come after.
pub fn prepare_new(has_device: bool) {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let state = 2 * loaded::history().0 + u64::from(has_device);
    if SEEN.fetch_max(state, Relaxed) >= state {
        return;
    }
    let objects = loaded::objects();
    let is_own = |object: &Object| object.extent().contains(HostAddr::of(&SEEN));
    let code_of = |object: &Object| match object {
        _ if is_own(object) || object.is_named("ld-") => Code::Own,
        _ if hooks::has_hooks(object) => Code::Hooked,
        _ => Code::Other,
    };
    let objects: Vec<(&Object, Code)> = objects.iter().map(|object| (object, code_of(object))).collect();
    let constants = objects.iter().flat_map(|(object, _)| {
        let read_only = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_W == 0);
        read_only.chain(object.segments(libc::PT_GNU_RELRO)).map(|(range, _)| span(range))
    });
    CHECKER.with(|checker| {
        checker.protection.constants = constants.filter(|range| !range.is_empty()).collect();
        checker.code =
            objects.iter().map(|&(object, code)| (span(object.extent()), code)).filter(|it| !it.0.is_empty()).collect();
        if objects.iter().any(|&(_, code)| code == Code::Hooked) {
            checker.start_hooks();
        }
    });
    // Mathematical functions take no arrays, and some take arguments that a stub would not keep.
    let is_library = |function: HostAddr| {
        let holder = objects.iter().find(|(object, _)| object.extent().contains(function));
        holder.is_some_and(|&(object, code)| {
            code == Code::Other && !object.is_named("libm.") && !object.is_named("libmvec")
        })
    };
    for &(object, code) in &objects {
        // The C library and the drivers free only what is their own.
        if code != Code::Own && !["libc.so", "libcuda", "linux-vdso"].iter().any(|name| object.is_named(name)) {
            allocations::intercept_in(object);
        }
        if code == Code::Hooked {
            string_routines::intercept_in(object);
            let is_wrapped = |function| is_library(function) || ::device::mpi::is_stub(function);
            if has_device && !library_calls::intercept_in(object, is_wrapped) {
                CHECKER.with(|checker| {
                    checker.log.blind("the program calls too many library functions to follow them all")
                });
            }
        }
    }
}
