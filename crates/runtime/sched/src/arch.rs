//! All that is particular to x86-64.

use std::arch::{asm, global_asm, x86_64};
use std::sync::atomic::{AtomicIsize, Ordering, compiler_fence};

// One pointer of thread-local storage, reached through a TLS descriptor. Initial-exec storage would make a late
// `dlopen` fail, and `thread_local!` calls into the loader at every use.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".globl ferry_tls; .hidden ferry_tls; .type ferry_tls,@object; .size ferry_tls,8; .balign 8",
    "ferry_tls: .zero 8",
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
    // SAFETY: in an executable the linker has replaced the descriptor by the offset; anywhere else it is two words,
    // and glibc keeps the offset in the second when the slot lies in static storage.
    if descriptor as isize == offset || unsafe { *descriptor.add(1) } == offset {
        SHARED_OFFSET.store(offset, Ordering::Relaxed);
    }
    offset
}

#[inline(always)]
fn read_slot(offset: isize) -> *const () {
    let value;
    // SAFETY: the callers pass the offset of this thread's slot, or 0, where the ABI keeps the thread pointer.
    unsafe { asm!("mov {}, fs:[{}]", lateout(reg) value, in(reg) offset, options(nostack, readonly, preserves_flags)) };
    value
}

/// Differs between live threads, and is above the first page.
#[inline(always)]
pub fn thread_pointer() -> usize {
    read_slot(0) as usize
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

/// The stack grows downwards.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The rate of `ticks`, to within a factor of two on any processor. Only heuristics use it.
pub const TICKS_PER_MICROSECOND: u64 = 2600;

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: reading the time-stamp counter has no precondition.
    unsafe { x86_64::_rdtsc() }
}

#[inline]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe { x86_64::_mm_prefetch::<{ x86_64::_MM_HINT_T0 }>(address.cast()) };
}

/// Starts to fetch a cache line that this thread is about to write.
#[inline]
pub fn prefetch_for_write<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and processors without this one ignore it.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

/// A full fence, given that an atomic read-modify-write came just before: here that is one already.
#[inline]
pub fn fence_after_update() {
    compiler_fence(Ordering::SeqCst);
}
