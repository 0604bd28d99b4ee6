//! Keeps the program's system calls working, though the kernel answers `EFAULT` for a protected page.
//!
//! A seccomp filter turns the C library's system calls into SIGSYS, and the handler makes the call itself with the pages
//! open. It also emulates `sigaction` and `sigprocmask`, so the program cannot block or take the checker's signals.

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use map::HostAddr;
use sys::arch::seccomp::{self, Buffers, Call};
use sys::raw::Action;
use sys::signals::{self, Handler, Registers};
use sys::{Access, PAGE, raw};

use crate::checker::{CHECKER, Checker};
use crate::protection::ALL_MEMORY;

const SPARE_STACK_BYTES: usize = 512 << 10;
/// The first three serve to watch pages, and the rest to report a crash.
const OUR_SIGNALS: [c_int; 7] = [SIGSEGV, SIGTRAP, SIGSYS, SIGBUS, SIGFPE, SIGILL, SIGABRT];
const OUR_MASK: u64 = 1 << (SIGSEGV - 1) | 1 << (SIGTRAP - 1) | 1 << (SIGSYS - 1);

/// The program's own action for each of the checker's signals.
static PROGRAMS: [[AtomicUsize; 4]; 7] = [const { [const { AtomicUsize::new(0) }; 4] }; 7];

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
    let objects = sys::loaded::objects();
    let library =
        objects.iter().find(|object| object.is_named("libc.so")).ok_or("the C library was not found")?.extent();
    let of_crashes = OUR_SIGNALS[3..].iter().map(|&signal| (signal, on_crash as Handler));
    for (signal, handler) in handlers.into_iter().chain([(SIGSYS, on_system_call as Handler)]).chain(of_crashes) {
        let previous = signals::handle(signal, handler);
        let words = [previous.sa_sigaction, previous.sa_flags as usize].into_iter();
        words.zip(programs_action(signal).into_iter().flatten()).for_each(|(word, slot)| slot.store(word, Relaxed));
    }
    // SAFETY: the handler is there. Children keep the filter, so they must not have their C library at the same address.
    let is_installed = unsafe {
        personality((personality(0xffff_ffff) & !ADDR_NO_RANDOMIZE) as _);
        let is_random =
            std::fs::read("/proc/sys/kernel/randomize_va_space").map_or(true, |setting| !setting.starts_with(b"0"));
        is_random && seccomp::trap_calls_from(library.start.0..library.end().0)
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
        let is_fault = (*info).si_code > 0;
        if handler == SIG_IGN && !is_fault {
        } else if matches!(handler, SIG_DFL | SIG_IGN) {
            let (address, stack_pointer) = (is_fault.then(|| (*info).si_addr().addr()), Registers::of(context).stack());
            if is_fault || (*info).si_pid() == getpid() {
                CHECKER.with(|checker| checker.report_crash(signal, address, stack_pointer));
            }
            raw::set_action(signal, Some(&Action::default()), &mut Action::default());
            raise(signal);
        } else {
            let action = sigaction { sa_sigaction: handler, sa_flags: flags as c_int, ..std::mem::zeroed() };
            signals::pass_on(&action, signal, info, context);
        }
    }
}

extern "C" fn on_crash(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are the kernel's arguments to a handler.
    unsafe { pass_to_program(signal, info, context) }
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
            CHECKER.with(|checker| checker.protection.note_thread());
        }
        let (number, arguments) = Registers::of(context).system_call();
        let result = match Call::of(number) {
            Call::SetMask => set_mask(&mut *(&raw mut (*state).uc_sigmask).cast(), arguments),
            Call::SetAction => set_action(arguments),
            // It uses no memory, and must not wait for the checker's lock, whose holder may be the thread to wake.
            Call::Futex if arguments[1] as c_int == FUTEX_WAKE | FUTEX_PRIVATE_FLAG => raw::call(number, arguments),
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
        // SAFETY: it is the program's own action.
        result = unsafe { raw::set_action(signal as c_int, new.as_ref(), &mut before) };
    }
    old.filter(|_| result == 0).into_iter().for_each(|old| *old = before);
    result
}

fn own_process() -> u32 {
    CHECKER.with(|checker| checker.process).unwrap_or_else(std::process::id)
}

impl Checker {
    /// The buffers that a system call reads or fills.
    fn buffers(&self, call: Call, [_, second, third, ..]: [usize; 6]) -> Vec<Range<usize>> {
        const MOST_VECTORS: usize = 1024;
        let word = |address: usize, offset| self.protection.word_at(address.saturating_add(offset));
        let vectors = |list: usize, count: usize| {
            let vector = |index: usize| Some(range(word(list, 16 * index)?, word(list, 16 * index + 8)?));
            (0..count.min(MOST_VECTORS)).map_while(vector).collect()
        };
        let in_message = [std::mem::offset_of!(msghdr, msg_iov), std::mem::offset_of!(msghdr, msg_iovlen)];
        match (call, in_message) {
            (Call::Send(Buffers::One) | Call::Receive(Buffers::One), _) => vec![range(second, third)],
            (Call::Send(Buffers::Vector) | Call::Receive(Buffers::Vector), _) => vectors(second, third),
            (Call::Send(Buffers::Message) | Call::Receive(Buffers::Message), offsets) => {
                let [list, count] = offsets.map(|offset| word(second, offset).unwrap_or(0));
                vectors(list, count)
            }
            _ => Vec::new(),
        }
    }

    /// Checks the first `len` bytes of the buffers.
    fn check_buffers(&mut self, buffers: &[Range<usize>], mut len: usize, writes: bool) {
        for buffer in buffers.iter().filter(|_| !self.protection.is_inside_runtime()).collect::<Vec<_>>() {
            let used = buffer.len().min(len);
            len -= used;
            self.unhook(buffer);
            let (addr, len) = (buffer.start as u64, used as u64);
            self.check_host_access(&Access { addr, len, reads: !writes, writes, is_exact: true, is_atomic: false });
        }
    }
}

fn range(start: usize, len: usize) -> Range<usize> {
    start.min(ALL_MEMORY.end)..start.saturating_add(len).min(ALL_MEMORY.end)
}

/// # Safety
/// That of the system call.
unsafe fn call_with_pages_open(number: c_long, mut arguments: [usize; 6]) -> isize {
    let ([first, second, third, fourth, fifth, sixth], call) = (arguments, Call::of(number));
    // Open a page's worth at each argument that may be a pointer. Calls that follow nested pointers open all memory.
    let mut used: Vec<_> = arguments.iter().filter(|&&word| word >= PAGE).map(|&word| range(word, PAGE)).collect();
    match call {
        Call::Send(Buffers::One) | Call::Receive(Buffers::One) => used = vec![range(fifth, 256), range(sixth, 8)],
        Call::Send(Buffers::Vector) | Call::Receive(Buffers::Vector) => {
            used = vec![range(second, third.saturating_mul(16))]
        }
        Call::Futex => used = vec![range(first, 4), range(fourth, 16)],
        Call::ListDirectory => used.push(range(second, third)),
        Call::Fill => used.push(range(first, second)),
        Call::Indirect | Call::Send(_) | Call::Receive(_) => used = vec![ALL_MEMORY],
        _ => {}
    }
    let mask;
    if call == Call::Suspend && first != 0 {
        // SAFETY: the caller's promise.
        mask = unsafe { *HostAddr(first).as_ptr::<u64>() } & !OUR_MASK;
        arguments[0] = (&raw const mask).expose_provenance();
    }
    let buffers = CHECKER.with(|checker| {
        let buffers = checker.buffers(call, arguments);
        match call {
            Call::Unmap => checker.freeing(&range(first, second)),
            // If it succeeds it does not return, and its caller may be a child that shares this memory.
            Call::Execute => checker.give_up_suspect_host(&ALL_MEMORY),
            _ => {
                checker.check_buffers(&buffers, if matches!(call, Call::Send(_)) { usize::MAX } else { 0 }, false);
                used.iter().chain(&buffers).for_each(|range| checker.protection.exempt(range.clone()));
            }
        }
        checker.flush_host();
        buffers
    });
    // SAFETY: the caller's promise.
    let result = unsafe { raw::call(number, arguments) };
    if let Some(buffers) = buffers.filter(|_| !matches!(call, Call::Unmap | Call::Execute)) {
        CHECKER.with(|checker| {
            if matches!(call, Call::Receive(_)) && result > 0 {
                checker.check_buffers(&buffers, result as usize, true);
            }
            if call == Call::Futex {
                // Other threads have been running with the page open.
                checker.give_up_suspect_host(&used[0]);
            }
            used.into_iter().chain(buffers).for_each(|range| checker.protection.end_exemption(range));
            checker.flush_host();
        });
    }
    result
}
