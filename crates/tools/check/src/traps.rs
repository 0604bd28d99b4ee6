//! The host's handlers for protected pages. The program's own handlers for these signals are kept, and get what is not ours.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use map::{HostAddr, HostRange};
use sys::signals::Registers;
use sys::{PAGE, raw};

use crate::gate::Pass;
use crate::{CHECKER, system_calls};

const SPARE_STACK_BYTES: usize = 512 << 10;

// One instruction is stepped at a time, by the thread that holds the gate. These are that thread's.
static OPEN: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];
static HAS_PARKED_PASS: AtomicBool = AtomicBool::new(false);
/// The last fault that no watching explained, which may only have lost a race with the page's being opened.
static UNEXPLAINED: AtomicUsize = AtomicUsize::new(0);

/// The loader and this library, which read the unwritten parts of their own frames, where mapped data may have lain.
static OWN_CODE: OnceLock<Vec<HostRange>> = OnceLock::new();

pub fn install(memory: c_int) -> Result<(), String> {
    let page = raw::map(PAGE);
    // SAFETY: the page is ours, and nothing uses it.
    if !(unsafe { raw::protect(page, PAGE, true) } && raw::read_memory(memory, page, &mut [0])) {
        return Err("this system does not let a process read its protected pages through /proc".into());
    }
    let objects = offload::loaded::objects();
    if objects.iter().any(|object| object.is_named("libasan") || object.is_named("libtsan")) {
        return Err("the program has a sanitizer, which needs the same signals".into());
    }
    let own = objects.iter().filter(|it| it.is_named("ld-") || it.extent().contains(HostAddr::of(&OWN_CODE)));
    OWN_CODE.get_or_init(|| own.map(|object| object.extent()).collect());
    sys::warm_up();
    // SAFETY: `spare_stack` gives memory that is never freed, and the handlers only use the gate.
    unsafe {
        let mut current: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut current);
        if current.ss_flags & libc::SS_DISABLE != 0 {
            libc::sigaltstack(&spare_stack(), std::ptr::null_mut());
        }
        libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child));
    }
    system_calls::intercept([(libc::SIGSEGV, on_fault), (libc::SIGTRAP, on_step)])
}

/// A handler cannot run on the thread's own stack, which may be protected.
pub fn spare_stack() -> libc::stack_t {
    libc::stack_t { ss_sp: HostAddr(raw::map(SPARE_STACK_BYTES)).as_ptr(), ss_flags: 0, ss_size: SPARE_STACK_BYTES }
}

static HAS_PASS_FOR_FORK: AtomicBool = AtomicBool::new(false);

extern "C" fn before_fork() {
    // The child must not inherit a gate that another thread holds, and the kernel writes to its thread's own pages.
    CHECKER.with(|checker| checker.pin(HostAddr::NULL.span(usize::MAX)));
    CHECKER.enter().map(Pass::park).inspect(|()| HAS_PASS_FOR_FORK.store(true, Relaxed));
}

fn after_fork(work: impl FnOnce(&mut crate::Checker)) {
    if HAS_PASS_FOR_FORK.swap(false, Relaxed) {
        // SAFETY: parked in `before_fork`.
        unsafe { Pass::take_up(&CHECKER) }.slot().as_mut().map(work);
    }
}

extern "C" fn after_fork_in_parent() {
    after_fork(|checker| checker.unpin(HostAddr::NULL.span(usize::MAX)));
}

extern "C" fn after_fork_in_child() {
    after_fork(crate::Checker::restart_in_child);
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are the kernel's arguments to a handler.
    let (mut registers, address, code) = unsafe { (Registers::of(context), (*info).si_addr().addr(), (*info).si_code) };
    if code != sys::PROTECTED || address == registers.instruction() || !explain_fault(address, &mut registers) {
        // SAFETY: as above.
        unsafe { system_calls::pass_to_program(signal, info, context) };
    }
}

fn explain_fault(address: usize, registers: &mut Registers) -> bool {
    let page = address & !(PAGE - 1);
    // Inside the gate, this is the checker's own access, or a second page for the instruction that is being stepped.
    let Some(mut pass) = CHECKER.enter() else { return step(page, registers) };
    let Some(checker) = pass.slot() else { return false };
    let start = crate::budget::Stopwatch::start();
    let mut accesses = sys::accesses(registers, address);
    if OWN_CODE.get().into_iter().flatten().any(|code| code.contains(HostAddr(registers.instruction()))) {
        accesses.iter_mut().for_each(|access| access.reads = false);
    }
    let stays = checker.touch_on_host(HostAddr(page).span(PAGE), &accesses, registers.stack());
    checker.budget.charge_step(start);
    let key = address
        ^ registers.instruction().rotate_left(16)
        ^ raw::thread_pointer()
        ^ checker.host.protections.get().rotate_right(16);
    if UNEXPLAINED.swap(if stays.is_none() { key } else { 0 }, Relaxed) == key && stays.is_none() {
        UNEXPLAINED.store(0, Relaxed);
        return false;
    }
    if stays == Some(true) && step(page, registers) {
        HAS_PARKED_PASS.store(true, Relaxed);
        pass.park();
    }
    true
}

fn step(page: usize, registers: &mut Registers) -> bool {
    // A page that faults although it was opened is not one of ours. One for which there is no room stays open.
    if OPEN.iter().any(|slot| slot.load(Relaxed) == page) {
        return false;
    }
    OPEN.iter().find(|slot| slot.load(Relaxed) == 0).inspect(|slot| slot.store(page, Relaxed));
    registers.set_stepping(true);
    // SAFETY: opens the page.
    unsafe { raw::protect(page, PAGE, false) }
}

extern "C" fn on_step(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are the kernel's arguments to a handler. The pages are ours to protect, and the pass was parked here.
    unsafe {
        if (*info).si_code != libc::TRAP_TRACE {
            return system_calls::pass_to_program(signal, info, context);
        }
        Registers::of(context).set_stepping(false);
        if CHECKER.is_held_here() {
            OPEN.iter()
                .map(|slot| slot.swap(0, Relaxed))
                .filter(|&page| page != 0)
                .for_each(|page| _ = raw::protect(page, PAGE, true));
            if HAS_PARKED_PASS.swap(false, Relaxed) {
                drop(Pass::take_up(&CHECKER));
            }
        }
    }
}
