//! Keeps the program's system calls working, though the kernel answers `EFAULT` for a protected page.
//!
//! A seccomp filter turns the C library's system calls into SIGSYS, and the handler makes the call itself with the pages
//! open. It also emulates `sigaction` and `sigprocmask`, so the program cannot block or take the checker's signals.

#![expect(non_upper_case_globals, reason = "the system calls have the kernel's names")]

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use map::{HostAddr, HostRange};
use sys::signals::{self, Handler, Registers};
use sys::{Access, PAGE, raw};

use crate::checker::CHECKER;
use crate::filter;
use crate::protection::ALL_MEMORY;

const SPARE_STACK_BYTES: usize = 512 << 10;
const OUR_SIGNALS: [c_int; 3] = [SIGSEGV, SIGTRAP, SIGSYS];
const OUR_MASK: u64 = 1 << (SIGSEGV - 1) | 1 << (SIGTRAP - 1) | 1 << (SIGSYS - 1);

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
type Action = [usize; 4];

/// The program's own action for each of the checker's signals.
static PROGRAMS: [[AtomicUsize; 4]; 3] = [const { [const { AtomicUsize::new(0) }; 4] }; 3];

fn programs_action(signal: c_int) -> Option<&'static [AtomicUsize; 4]> {
    OUR_SIGNALS.iter().position(|&ours| ours == signal).map(|index| &PROGRAMS[index])
}

/// A handler cannot run on the thread's own stack, which may be protected.
pub fn spare_stack() -> libc::stack_t {
    libc::stack_t { ss_sp: HostAddr(raw::map(SPARE_STACK_BYTES)).as_ptr(), ss_flags: 0, ss_size: SPARE_STACK_BYTES }
}

pub fn intercept(handlers: [(c_int, Handler); 2]) -> Result<(), String> {
    let status = std::fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|task| Some(String::from_utf8_lossy(&std::fs::read(task.path().join("status")).ok()?).into()));
    let blocked = |status: String| {
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?.trim(), 16).ok()
    };
    if status.filter_map(blocked).any(|mask| mask & OUR_MASK != 0) {
        return Err("a thread that was there before ferry was loaded blocks signals".into());
    }
    let objects = offload::loaded::objects();
    let library =
        objects.iter().find(|object| object.is_named("libc.so")).ok_or("the C library was not found")?.extent();
    for (signal, handler) in handlers.into_iter().chain([(SIGSYS, on_system_call as Handler)]) {
        let previous = signals::handle(signal, handler);
        let words = [previous.sa_sigaction, previous.sa_flags as usize].into_iter();
        words.zip(programs_action(signal).into_iter().flatten()).for_each(|(word, slot)| slot.store(word, Relaxed));
    }
    let mut filter = filter::for_calls_from(library);
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the filter outlives the call. Children keep it, so they must not have their C library at the same address.
    let is_installed = unsafe {
        personality((personality(0xffff_ffff) & !ADDR_NO_RANDOMIZE) as _);
        let is_random =
            std::fs::read("/proc/sys/kernel/randomize_va_space").map_or(true, |setting| !setting.starts_with(b"0"));
        is_random
            && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0
    };
    if is_installed {
        Ok(())
    } else {
        Err("this system allows no seccomp filter, or has no address randomisation".into())
    }
}

/// # Safety
/// The arguments are those of a running handler for one of our signals.
pub unsafe fn pass_to_program(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let [handler, flags, ..] =
        programs_action(signal).map(|action| action.each_ref().map(|word| word.load(Relaxed))).unwrap_or_default();
    // SAFETY: the caller's promise, and the program's word for its handler's type.
    unsafe {
        if matches!(handler, SIG_DFL | SIG_IGN) {
            CHECKER.with(|checker| checker.log.write_summary());
            raw::call(SYS_rt_sigaction, [signal as usize, [0usize; 4].as_ptr().expose_provenance(), 0, 8, 0, 0]);
            raise(signal);
        } else {
            let action = sigaction { sa_sigaction: handler, sa_flags: flags as c_int, ..std::mem::zeroed() };
            signals::pass_on(&action, signal, info, context);
        }
    }
}

extern "C" fn on_system_call(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    const FROM_FILTER: c_int = 1;
    // SAFETY: these are the kernel's arguments to a handler, and the call is one that the program was about to make.
    unsafe {
        if (*info).si_code != FROM_FILTER {
            return pass_to_program(signal, info, context);
        }
        // Every new thread comes here first to set its signal mask. Mask and stack are set from the context on return.
        let state = context.cast::<ucontext_t>();
        if (*state).uc_stack.ss_size == 0 {
            (*state).uc_stack = spare_stack();
            CHECKER.with(|checker| checker.host.note_thread());
        }
        let (number, arguments) = Registers::of(context).system_call();
        let result = match number {
            SYS_rt_sigprocmask => set_mask(&mut *(&raw mut (*state).uc_sigmask).cast(), arguments),
            SYS_rt_sigaction => set_action(arguments),
            // It uses no memory, and must not wait for the checker's lock, whose holder may be the thread to wake.
            SYS_futex if arguments[1] as c_int == FUTEX_WAKE | FUTEX_PRIVATE_FLAG => raw::call(number, arguments),
            _ => call_with_pages_open(number, arguments),
        };
        Registers::of(context).set_result(result);
    }
}

/// # Safety
/// The arguments are those of `rt_sigprocmask`.
unsafe fn set_mask(mask: &mut u64, [how, new, old, ..]: [usize; 6]) -> isize {
    let before = *mask;
    // SAFETY: the caller's promise.
    unsafe {
        *mask = !OUR_MASK
            & match (HostAddr(new).as_ptr::<u64>().as_ref(), how as c_int) {
                (None, _) => before,
                (Some(new), SIG_BLOCK) => before | new,
                (Some(new), SIG_UNBLOCK) => before & !new,
                (Some(new), SIG_SETMASK) => *new,
                _ => return -EINVAL as isize,
            };
        HostAddr(old).as_ptr::<u64>().as_mut().into_iter().for_each(|old| *old = before);
    }
    0
}

/// # Safety
/// The arguments are those of `rt_sigaction`.
unsafe fn set_action([signal, new, old, ..]: [usize; 6]) -> isize {
    // SAFETY: the caller's promise.
    let (new, old) =
        unsafe { (HostAddr(new).as_ptr::<Action>().as_ref().copied(), HostAddr(old).as_ptr::<Action>().as_mut()) };
    let mut before = Action::default();
    let mut result = 0;
    if let Some(action) = programs_action(signal as c_int) {
        before = action.each_ref().map(|word| word.load(Relaxed));
        // The child of `posix_spawn` shares this memory, and resets every handler before it starts the new program.
        let is_spawned = new.is_some_and(|[handler, _, _, mask]| {
            handler == SIG_DFL && mask == 0 && std::process::id() != own_process()
        });
        let words = new.filter(|_| !is_spawned).into_iter().flatten();
        words.zip(action).for_each(|(word, slot)| slot.store(word, Relaxed));
    } else {
        let new = new.map(|[handler, flags, restorer, mask]| {
            [handler, flags | SA_ONSTACK as usize, restorer, mask & !OUR_MASK as usize]
        });
        let new = new.as_ref().map_or(0, |new| new.as_ptr().expose_provenance());
        // SAFETY: both records outlive the call.
        result = unsafe { raw::call(SYS_rt_sigaction, [signal, new, (&raw mut before).expose_provenance(), 8, 0, 0]) };
    }
    old.filter(|_| result == 0).into_iter().for_each(|old| *old = before);
    result
}

fn own_process() -> u32 {
    CHECKER.with(|checker| checker.host.process).unwrap_or_else(std::process::id)
}

/// # Safety
/// That of the system call.
unsafe fn call_with_pages_open(number: c_long, mut arguments: [usize; 6]) -> isize {
    let [first, second, third, ..] = arguments;
    let buffer = HostAddr(second).span(third);
    let reads = matches!(number, SYS_write | SYS_pwrite64 | SYS_sendto);
    let writes = matches!(number, SYS_read | SYS_pread64 | SYS_recvfrom);
    // Open a page's worth at each argument that may be a pointer. Calls that follow nested pointers open all memory.
    let mut used: Vec<HostRange> =
        arguments.iter().filter(|&&word| word >= PAGE).map(|&word| HostAddr(word).span(PAGE)).collect();
    match number {
        _ if reads || writes => used = vec![buffer, HostAddr(arguments[4]).span(256), HostAddr(arguments[5]).span(8)],
        SYS_futex => used = vec![HostAddr(first).span(4), HostAddr(arguments[3]).span(16)],
        SYS_getdents64 => used.push(buffer),
        SYS_getrandom | SYS_getcwd => used.push(HostAddr(first).span(second)),
        SYS_readv
        | SYS_writev
        | SYS_preadv
        | SYS_pwritev
        | SYS_preadv2
        | SYS_pwritev2
        | SYS_sendmsg
        | SYS_recvmsg
        | SYS_sendmmsg
        | SYS_recvmmsg
        | SYS_ioctl
        | SYS_process_vm_readv
        | SYS_process_vm_writev
        | SYS_vmsplice
        | SYS_io_submit
        | SYS_io_uring_enter
        | SYS_pselect6
        | SYS_mlock => used = vec![ALL_MEMORY],
        _ => {}
    }
    let mask;
    if number == SYS_rt_sigsuspend && first != 0 {
        // SAFETY: the caller's promise.
        mask = unsafe { *HostAddr(first).as_ptr::<u64>() } & !OUR_MASK;
        arguments[0] = (&raw const mask).expose_provenance();
    }
    let access = |len: usize| Access { addr: second as u64, len: len as u64, reads, writes, is_exact: false };
    let is_exempt = CHECKER.with(|checker| match number {
        SYS_munmap | SYS_mremap => checker.freeing(HostAddr(first).span(second), offload::source::stack),
        // If it succeeds it does not return, and its caller may be a child that shares this memory.
        SYS_execve | SYS_execveat => {
            checker.remove_pending(|_| true);
            checker.unwatch_host_pages(ALL_MEMORY);
        }
        _ => {
            if reads {
                checker.check_host_access(&access(third));
            }
            used.iter().for_each(|&range| checker.exempt(range));
        }
    });
    // SAFETY: the caller's promise.
    let result = unsafe { raw::call(number, arguments) };
    if is_exempt.is_some() && !matches!(number, SYS_munmap | SYS_mremap | SYS_execve | SYS_execveat) {
        CHECKER.with(|checker| {
            if writes && result > 0 {
                checker.check_host_access(&access(result as usize));
            }
            if number == SYS_futex {
                // Other threads have been running with the page open.
                checker.unwatch_host_pages(used[0]);
            }
            used.iter().for_each(|&range| checker.end_exemption(range));
        });
    }
    result
}
