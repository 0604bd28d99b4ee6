//! System calls that do not pass through the C library. They leave `errno` alone, and no filter of ferry's stops them.

use std::arch::asm;
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicI32;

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

/// # Safety
/// That of `mprotect`.
pub unsafe fn set_protection(start: usize, len: usize, protection: c_int) -> bool {
    // SAFETY: the caller's promise.
    unsafe { call(libc::SYS_mprotect, [start, len, protection as usize, 0, 0, 0]) == 0 }
}

/// Makes pages inaccessible, or readable and if possible writable.
///
/// # Safety
/// Whoever uses a protected page has a handler that opens it.
pub unsafe fn protect(start: usize, len: usize, is_protected: bool) -> bool {
    // SAFETY: the caller's promise.
    let set = |protection| unsafe { set_protection(start, len, protection) };
    if is_protected { set(libc::PROT_NONE) } else { set(libc::PROT_READ | libc::PROT_WRITE) || set(libc::PROT_READ) }
}

/// Fresh pages, which take up memory only once they are used. 0 if there is no room.
pub fn map(len: usize) -> usize {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: a new mapping, wherever the kernel likes.
    unsafe { call(libc::SYS_mmap, [0, len, protection as usize, flags as usize, usize::MAX, 0]) }.max(0) as usize
}

/// # Safety
/// Nothing uses the pages again.
pub unsafe fn unmap(start: usize, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { call(libc::SYS_munmap, [start, len, 0, 0, 0, 0]) };
}

/// Whether the process has all of these pages, whatever their protection.
pub fn is_mapped(start: usize, len: usize) -> bool {
    // SAFETY: with this flag the call only looks the pages up.
    unsafe { call(libc::SYS_msync, [start, len, libc::MS_ASYNC as usize, 0, 0, 0]) == 0 }
}

/// Reads a process's memory through its `/proc/PID/mem`, which ignores protection and fails where nothing is mapped.
pub fn read_memory(file: libc::c_int, addr: usize, into: &mut [u8]) -> bool {
    // SAFETY: writes only to `into`.
    into.chunks_mut(1 << 30).enumerate().all(|(index, piece)| unsafe {
        call(libc::SYS_pread64, [file as usize, piece.as_mut_ptr() as usize, piece.len(), addr + (index << 30), 0, 0])
            == piece.len() as isize
    })
}

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
pub type Action = [usize; 4];

/// # Safety
/// That of `sigaction`.
pub unsafe fn set_action(signal: c_int, new: Option<&Action>, old: &mut Action) -> isize {
    let new = new.map_or(0, |new| new.as_ptr().expose_provenance());
    // SAFETY: the caller's promise, and both records outlive the call.
    unsafe { call(libc::SYS_rt_sigaction, [signal as usize, new, old.as_mut_ptr().expose_provenance(), 8, 0, 0]) }
}

/// Gives the process this name, closes all its files, and has it ignore every signal but SIGCHLD.
///
/// # Safety
/// Nothing in the process uses its files or signals again.
pub unsafe fn detach_process(name: &CStr) {
    const LAST_SIGNAL: c_int = 64;
    // SAFETY: the caller's promise, and the mask and the name outlive the calls.
    unsafe {
        // Ignored rather than blocked, or real-time signals would queue up. Ignoring SIGCHLD would lose a child's status.
        for signal in 1..=LAST_SIGNAL {
            let handler = if signal == libc::SIGCHLD { libc::SIG_DFL } else { libc::SIG_IGN };
            set_action(signal, Some(&[handler, 0, 0, 0]), &mut Action::default());
        }
        call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, &0u64 as *const u64 as usize, 0, 8, 0, 0]);
        call(libc::SYS_prctl, [libc::PR_SET_NAME as usize, name.as_ptr() as usize, 0, 0, 0, 0]);
        // Linux has this call from 5.9.
        if call(libc::SYS_close_range, [0, u32::MAX as usize, 0, 0, 0, 0]) < 0 {
            (0..1 << 16).for_each(|file| _ = call(libc::SYS_close, [file, 0, 0, 0, 0, 0]));
        }
    }
}

pub fn wait_for_child(child: libc::pid_t, status: &AtomicI32) {
    // SAFETY: writes only to `status`.
    unsafe { call(libc::SYS_wait4, [child as usize, status.as_ptr() as usize, 0, 0, 0, 0]) };
}

/// A set of NUMA nodes, one to a bit.
pub type Nodes = [u64; 16];
pub const MOST_NODES: usize = 8 * size_of::<Nodes>();

/// Says on which nodes the pages are to be made. The system may refuse.
pub fn bind_to_nodes(start: usize, len: usize, policy: c_int, nodes: &Nodes) {
    // SAFETY: a policy changes no contents, and the mask has the bits that the call is told of.
    unsafe { call(libc::SYS_mbind, [start, len, policy as usize, nodes.as_ptr() as usize, MOST_NODES, 0]) };
}

pub fn allowed_nodes() -> Nodes {
    const MEMS_ALLOWED: usize = 4;
    let mut nodes: Nodes = [0; _];
    // SAFETY: writes only to `nodes`.
    unsafe { call(libc::SYS_get_mempolicy, [0, nodes.as_mut_ptr() as usize, MOST_NODES, 0, MEMS_ALLOWED, 0]) };
    nodes
}

pub fn current_node() -> usize {
    let mut node = 0u32;
    // SAFETY: writes only to `node`.
    unsafe { call(libc::SYS_getcpu, [0, &raw mut node as usize, 0, 0, 0, 0]) };
    node as usize
}

pub fn membarrier(command: c_int) -> libc::c_long {
    // SAFETY: takes only numbers.
    unsafe { call(libc::SYS_membarrier, [command as usize, 0, 0, 0, 0, 0]) as _ }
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
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the first word of a thread's control block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
