//! System calls that do not pass through the C library. They leave `errno` alone, and no filter of ferry's stops them.

use std::arch::asm;

/// Returns the result, or the negated error number.
///
/// # Safety
/// That of the system call.
pub unsafe fn call(number: libc::c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise, and the kernel's calling convention.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// Makes pages inaccessible, or readable and if possible writable.
///
/// # Safety
/// Whoever uses a protected page has a handler that opens it.
pub unsafe fn protect(start: usize, len: usize, is_protected: bool) -> bool {
    // SAFETY: the caller's promise.
    let set =
        |protection: libc::c_int| unsafe { call(libc::SYS_mprotect, [start, len, protection as usize, 0, 0, 0]) } == 0;
    if is_protected { set(libc::PROT_NONE) } else { set(libc::PROT_READ | libc::PROT_WRITE) || set(libc::PROT_READ) }
}

/// Fresh pages, which take up memory only once they are used. 0 if there is no room.
pub fn map(len: usize) -> usize {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: a new mapping, wherever the kernel likes.
    unsafe { call(libc::SYS_mmap, [0, len, protection as usize, flags as usize, usize::MAX, 0]) }.max(0) as usize
}

/// Reads a process's memory through its `/proc/PID/mem`, which ignores protection and fails where nothing is mapped.
pub fn read_memory(file: libc::c_int, addr: usize, into: &mut [u8]) -> bool {
    // SAFETY: writes only to `into`.
    into.chunks_mut(1 << 30).enumerate().all(|(index, piece)| unsafe {
        call(libc::SYS_pread64, [file as usize, piece.as_mut_ptr() as usize, piece.len(), addr + (index << 30), 0, 0])
            == piece.len() as isize
    })
}

pub fn thread_time() -> std::time::Duration {
    let mut time = [0u64; 2];
    // SAFETY: writes only to `time`, which has the layout of a `timespec`.
    unsafe {
        call(libc::SYS_clock_gettime, [libc::CLOCK_THREAD_CPUTIME_ID as usize, time.as_mut_ptr() as usize, 0, 0, 0, 0])
    };
    std::time::Duration::new(time[0], time[1] as u32)
}

pub fn yield_now() {
    // SAFETY: has no arguments.
    unsafe { call(libc::SYS_sched_yield, [0; 6]) };
}

/// Tells threads apart without touching any memory that could be protected. A thread's static TLS lies just below.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the first word of a thread's control block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
