//! The host's SIGSEGV and SIGTRAP handlers. Signals that the checker did not cause go to the program's own handlers.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use sys::signals::Registers;
use sys::{PAGE, raw};

use super::system_calls::{self, spare_stack};
use super::{Code, Resume, allocations};
use crate::checker::{CHECKER, Checker};
use crate::protection::{self, ALL_MEMORY};
use crate::signal_lock::Guard;

// One instruction is stepped at a time, by the thread that holds the lock. Only that thread uses these.
static OPEN: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];
static IS_LOCKED_FOR_STEP: AtomicBool = AtomicBool::new(false);

pub fn install(memory: c_int) -> Result<(), String> {
    let page = raw::map(PAGE);
    // SAFETY: the page is ours, and nothing uses it.
    if !(unsafe { raw::protect(page, PAGE, true) } && raw::read_memory(memory, page, &mut [0])) {
        return Err("this system does not let a process read its protected pages through /proc".into());
    }
    let objects = sys::loaded::objects();
    if objects.iter().any(|object| object.is_named("libasan") || object.is_named("libtsan")) {
        return Err("the program has a sanitizer, which needs the same signals".into());
    }
    sys::warm_up();
    // SAFETY: `spare_stack` gives memory that is never freed.
    unsafe {
        let mut current: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut current);
        if current.ss_flags & libc::SS_DISABLE != 0 {
            libc::sigaltstack(&spare_stack(), std::ptr::null_mut());
        }
    }
    system_calls::intercept([(libc::SIGSEGV, on_fault), (libc::SIGTRAP, on_step)])
}

static IS_LOCKED_FOR_FORK: AtomicBool = AtomicBool::new(false);

pub fn before_fork() {
    // The child must not inherit a lock that another thread holds. All pages open, because the kernel writes to some.
    CHECKER.with(|checker| checker.protection.exempt(ALL_MEMORY));
    allocations::locks().for_each(|lock| std::mem::forget(lock.lock()));
    CHECKER.lock().map(std::mem::forget).inspect(|()| IS_LOCKED_FOR_FORK.store(true, Relaxed));
}

fn after_fork(work: impl FnOnce(&mut Checker)) {
    // SAFETY: leaked in `before_fork`.
    allocations::locks().for_each(|lock| drop(unsafe { Guard::reclaim(lock) }));
    if IS_LOCKED_FOR_FORK.swap(false, Relaxed) {
        // SAFETY: leaked in `before_fork`.
        unsafe { Guard::reclaim(&CHECKER) }.slot().as_mut().map(work);
    }
}

pub fn after_fork_in_parent() {
    after_fork(|checker| {
        checker.protection.end_exemption(ALL_MEMORY);
        checker.flush_host();
    });
}

pub fn after_fork_in_child() {
    after_fork(Checker::restart_in_child);
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are the kernel's arguments to a handler.
    let (mut registers, address, code) = unsafe { (Registers::of(context), (*info).si_addr().addr(), (*info).si_code) };
    if code != sys::PROTECTED || address == registers.instruction() || !handle_fault(address, &mut registers) {
        // SAFETY: as above.
        unsafe { system_calls::pass_to_program(signal, info, context) };
    }
}

/// False if the checker did not cause the fault.
fn handle_fault(address: usize, registers: &mut Registers) -> bool {
    let page = address & !(PAGE - 1);
    // If this thread holds the lock, this is the checker's own access, or the stepped instruction's second page.
    let Some(mut guard) = CHECKER.lock() else { return step(page, registers) };
    let Some(checker) = guard.slot() else { return false };
    let code = checker.code.get(&registers.instruction()).copied().unwrap_or(Code::Other);
    let resume = checker.on_host_fault(address, &sys::accesses(registers, address), code, registers.stack());
    if matches!(resume, Resume::Step) && step(page, registers) {
        IS_LOCKED_FOR_STEP.store(true, Relaxed);
        std::mem::forget(guard);
    }
    !matches!(resume, Resume::Deliver)
}

fn step(page: usize, registers: &mut Registers) -> bool {
    // A page that faults although it was opened is not one of ours. If all slots are taken, the page stays open.
    if OPEN.iter().any(|slot| slot.load(Relaxed) == page) {
        return false;
    }
    OPEN.iter().find(|slot| slot.load(Relaxed) == 0).inspect(|slot| slot.store(page, Relaxed));
    registers.set_stepping(true);
    // SAFETY: opens the page.
    unsafe { protection::open(page, PAGE) }
}

extern "C" fn on_step(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are the kernel's arguments. The pages are watched ones, and `handle_fault` has leaked the guard.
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
            if IS_LOCKED_FOR_STEP.swap(false, Relaxed) {
                drop(Guard::reclaim(&CHECKER));
            }
        }
    }
}
