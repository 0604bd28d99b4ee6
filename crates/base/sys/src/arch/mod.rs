//! All that is particular to x86-64: its instructions, its registers and Linux's numbers for its system calls.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_pointer_width = "64")))]
compile_error!("ferry runs on 64-bit x86 Linux only");

pub(crate) mod decode;
mod export;
pub mod float;
pub mod jumps;
pub mod raw;
pub mod references;
mod registers;
pub mod seccomp;
pub mod tls;

use std::arch::{asm, x86_64};
use std::sync::atomic::{Ordering, compiler_fence};

pub use export::{Arguments, Caller, STUB_BYTES};
pub use registers::Registers;

pub const NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = libc::EM_X86_64;
/// The relocations that give an imported function's address: `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub const IMPORT_RELOCATIONS: [u32; 2] = [6, 7];
pub const PAGE: usize = 4096;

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
