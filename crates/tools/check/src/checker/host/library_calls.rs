//! Sees code that has hooks call a library that has none.
//!
//! A page that was opened for the hooks is armed again if the call is given its data, directly or through a descriptor.
//! The library's accesses are then stepped. So I/O, string routines, intrinsics, BLAS and MPI need no list of routines.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use map::HostAddr;
use sys::arch::{STUB_BYTES, stack_arguments};
use sys::imports;
use sys::loaded::Object;

use crate::checker::{CHECKER, Checker};
use crate::model::Side::Host;

const STUBS: usize = 4096;
/// Enough for BLAS.
const STACK_ARGUMENTS: usize = 12;

static TARGETS: [AtomicUsize; STUBS] = [const { AtomicUsize::new(0) }; STUBS];
static HAS_OPEN_PAGES: AtomicBool = AtomicBool::new(false);

sys::intercepting_stubs!(ferry_library_stubs, STUBS, on_call);

pub fn set_has_open_pages(has_any: bool) {
    HAS_OPEN_PAGES.store(has_any, Relaxed);
}

extern "C" fn on_call(arguments: &mut [usize; 6], stub: usize) -> usize {
    if HAS_OPEN_PAGES.load(Relaxed) {
        // SAFETY: these are a stub's arguments, and its callers' frames take more words than this.
        let on_stack: [usize; STACK_ARGUMENTS] = unsafe { stack_arguments(arguments) };
        CHECKER.with(|checker| checker.before_library_call(*arguments, on_stack));
    }
    TARGETS[stub].load(Acquire)
}

impl Checker {
    fn before_library_call(&mut self, in_registers: [usize; 6], on_stack: [usize; STACK_ARGUMENTS]) {
        let may_hold_pointer = |word: &&usize| (1 << 16..1 << 47).contains(*word) && word.is_multiple_of(8);
        let described = in_registers.iter().filter(may_hold_pointer).filter_map(|&word| self.protection.word_at(word));
        for word in described.chain(in_registers).chain(on_stack).collect::<Vec<_>>() {
            let byte = word..word.saturating_add(1);
            let areas = self.areas.find(None, &byte).into_iter().map(|id| self.areas[id].place.range(Host));
            let queued = self.order.unordered(None, None, byte).map(|earlier| earlier.range);
            areas.chain(queued).collect::<Vec<_>>().iter().for_each(|range| self.unhook(range));
        }
        self.flush_host();
    }
}

/// `is_library` says whether a function needs this. Returns false if there are too many.
pub fn intercept_in(object: &Object, is_library: impl Fn(HostAddr) -> bool) -> bool {
    let mut has_room = true;
    let stub_for = |target: HostAddr| {
        let takes = |slot: &AtomicUsize| {
            slot.compare_exchange(0, target.0, Release, Acquire).is_ok() || slot.load(Acquire) == target.0
        };
        let stub = Some(target).filter(|&target| is_library(target)).map(|_| TARGETS.iter().position(takes))?;
        has_room &= stub.is_some();
        Some(HostAddr::of(&raw const ferry_library_stubs).plus(stub? * STUB_BYTES))
    };
    // SAFETY: a stub passes all arguments on to the function that it stands for.
    unsafe { imports::wrap_calls(object, stub_for) };
    has_room
}
