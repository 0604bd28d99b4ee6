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
pub mod steps;
pub mod tls;

use std::arch::{asm, x86_64};
use std::sync::atomic::{Ordering, compiler_fence};

pub use export::{Arguments, Caller, STUB_BYTES, stack_arguments};
pub use registers::Registers;

pub const NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = libc::EM_X86_64;
/// `R_X86_64_JUMP_SLOT`, for an import that is only called.
pub const CALL_RELOCATION: u32 = 7;
/// With `R_X86_64_GLOB_DAT`, the relocations that give an imported function's address.
pub const IMPORT_RELOCATIONS: [u32; 2] = [6, CALL_RELOCATION];
pub const PAGE: usize = 4096;
/// A call leaves this much just below its caller's stack pointer.
pub const RETURN_ADDRESS_BYTES: usize = 8;
/// DWARF's numbers for the stack pointer, the other general registers, and those of them that a call keeps.
pub const STACK_REGISTER: u16 = 7;
pub const GENERAL_REGISTERS: [u16; 15] = [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15];
pub const SAVED_REGISTERS: [u16; 6] = [3, 6, 12, 13, 14, 15];
/// The compiler's flag that makes a call of every block copy which is not a few moves.
pub const CALL_FOR_BLOCK_COPIES: &str = "-mstringop-strategy=libcall";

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

/// Stores `new` if `at` holds `expected`, and returns what it held. Stable Rust has no atomic type of this size.
///
/// # Safety
/// `at` is aligned and writable.
pub unsafe fn compare_exchange_128(at: *mut u128, expected: u128, new: u128) -> u128 {
    let (mut low, mut high) = (expected as u64, (expected >> 64) as u64);
    // SAFETY: the caller's promise. The compiler keeps rbx for itself, so that is swapped in and out. The intrinsic would
    // need libatomic, unless the whole crate were built for this instruction.
    unsafe {
        asm!("xchg rsi, rbx", "lock cmpxchg16b [rdi]", "mov rbx, rsi", in("rdi") at, inout("rsi") new as u64 => _,
            in("rcx") (new >> 64) as u64, inout("rax") low, inout("rdx") high, options(nostack))
    };
    u128::from(high) << 64 | u128::from(low)
}
