//! A pointer and a number of thread-local storage, reached through a TLS descriptor. Initial-exec storage would make a late
//! `dlopen` fail, and `thread_local!` calls into the loader at every use.

use std::arch::{asm, global_asm};
use std::sync::atomic::{AtomicIsize, Ordering};

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".globl ferry_tls; .hidden ferry_tls; .type ferry_tls,@object; .size ferry_tls,16; .balign 8",
    "ferry_tls: .zero 16",
    ".popsection",
);

/// The slot's distance from the thread pointer, once it is known to be the same for all threads.
static SHARED_OFFSET: AtomicIsize = AtomicIsize::new(0);

#[cold]
fn slot_offset() -> isize {
    let (offset, descriptor): (isize, *const isize);
    // SAFETY: the ABI's sequence for a TLS descriptor. Some loaders clobber more than it allows, hence `clobber_abi`.
    unsafe {
        asm!("lea rax, [rip + ferry_tls@TLSDESC]", "mov r12, rax", "call [rax + ferry_tls@TLSCALL]",
             out("rax") offset, out("r12") descriptor, clobber_abi("C"));
    }
    // SAFETY: in an executable the linker has replaced the descriptor by the offset; anywhere else it is two words.
    // The second is the offset itself if the slot lies in static storage, and otherwise a pointer to the loader's data.
    if descriptor as isize == offset || unsafe { *descriptor.add(1) } == offset {
        SHARED_OFFSET.store(offset, Ordering::Relaxed);
    }
    offset
}

#[inline(always)]
fn read_slot(offset: isize) -> *const () {
    let value;
    // SAFETY: the callers pass the offset of this thread's slot.
    unsafe { asm!("mov {}, fs:[{}]", lateout(reg) value, in(reg) offset, options(nostack, readonly, preserves_flags)) };
    value
}

/// This thread's slot if that takes no call, and null otherwise.
#[inline(always)]
pub fn thread_slot_if_quick() -> *const () {
    match SHARED_OFFSET.load(Ordering::Relaxed) {
        0 => std::ptr::null(),
        offset => read_slot(offset),
    }
}

pub fn thread_slot() -> *const () {
    read_slot(slot_offset())
}

pub fn set_thread_slot(value: *const ()) {
    // SAFETY: the offset is that of this thread's slot.
    unsafe { asm!("mov fs:[{}], {}", in(reg) slot_offset(), in(reg) value, options(nostack, preserves_flags)) };
}

/// The number, if reading it takes no call. It starts as 0.
#[inline(always)]
pub fn quick_number() -> Option<u32> {
    let offset = Some(SHARED_OFFSET.load(Ordering::Relaxed)).filter(|&offset| offset != 0)?;
    Some(read_slot(offset + size_of::<usize>() as isize).addr() as u32)
}

/// Does nothing where `quick_number` gives none. That is settled once the thread has set its slot.
#[inline(always)]
pub fn set_quick_number(number: u32) {
    let offset = SHARED_OFFSET.load(Ordering::Relaxed);
    if offset != 0 {
        // SAFETY: the number lies after the slot.
        unsafe { asm!("mov fs:[{} + 8], {:e}", in(reg) offset, in(reg) number, options(nostack, preserves_flags)) };
    }
}
