//! Accesses to pages that the checker or the guard of globals has closed. Whichever did decides about each, which is
//! then stepped with the page open.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use events::Verdict;
use map::HostAddr;
use sys::signals::Registers;
use sys::{Access, PAGE, raw};

use super::{globals, server};
use crate::protocol::Reply;

/// Set under `ferry check`.
static IS_IN_PARALLEL: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    /// The pages that are open for the instruction being stepped. Two accesses may each cross a boundary.
    static OPEN: Cell<[usize; 4]> = const { Cell::new([0; 4]) };
    static IS_UNREPORTED: Cell<bool> = const { Cell::new(false) };
}

pub fn report_to_checker(is_in_parallel: fn() -> bool) {
    sys::warm_up();
    IS_IN_PARALLEL.get_or_init(|| is_in_parallel);
}

#[inline]
pub fn is_checked() -> bool {
    IS_IN_PARALLEL.get().is_some()
}

/// For the runtime's own work, during which the host cannot be asked.
#[inline]
pub fn unreported<T>(work: impl FnOnce() -> T) -> T {
    if !is_checked() {
        return work();
    }
    let was_unreported = IS_UNREPORTED.replace(true);
    let result = work();
    IS_UNREPORTED.set(was_unreported);
    result
}

/// False if the signal is a real fault.
pub fn handle(signal: c_int, code: c_int, address: usize, registers: &mut Registers) -> bool {
    if (signal, code) == (libc::SIGTRAP, libc::TRAP_TRACE) {
        for page in OPEN.take().into_iter().filter(|&page| page != 0) {
            // SAFETY: this handler opens it again when it is next used.
            _ = unsafe { raw::protect(page, PAGE, true) };
        }
        registers.set_stepping(false);
        return true;
    }
    if (signal, code) != (libc::SIGSEGV, sys::PROTECTED) || address == registers.instruction() {
        return false;
    }
    let (page, mut open) = (address & !(PAGE - 1), OPEN.get());
    let verdict = match globals::on_closed_page(HostAddr(address), HostAddr(registers.instruction())) {
        Some(verdict) => verdict as u64,
        None if !is_checked() => return false,
        None if IS_UNREPORTED.get() => Verdict::Step as u64,
        None => unreported(|| report(page, address, registers)),
    };
    if verdict == Verdict::Step as u64 {
        // A gather may need more pages than there is room to remember, and then one stays open.
        open.rotate_right(1);
        open[0] = page;
        OPEN.set(open);
        registers.set_stepping(true);
        // SAFETY: opens the page.
        return unsafe { raw::protect(page, PAGE, false) };
    }
    verdict == Verdict::Open as u64
}

fn report(page: usize, address: usize, registers: &Registers) -> u64 {
    let accesses = sys::accesses(registers, address).map(|access| access.to_bytes());
    let question = Reply::Touch { page: page as u64, is_alone: IS_IN_PARALLEL.get().is_some_and(|ask| !ask()).into() };
    server::ask_host(question, accesses.as_flattened())
}

/// For an access that has yet to be made, by code that was built with the checker's hooks.
pub fn report_hooked(access: Access) {
    let question = Reply::Touch { page: access.addr & !(PAGE as u64 - 1), is_alone: 1 };
    unreported(|| server::ask_host(question, [access, Access::default()].map(Access::to_bytes).as_flattened()));
}
