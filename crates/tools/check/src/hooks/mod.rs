//! What code that was built with `ferry flags --check` calls before each access, on the host and in the twin.

pub mod string_routines;

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sys::loaded::{self, Object};
use sys::{Access, PAGE, imports};

use crate::shadow::{Outcome, Shadow};

/// The start of this process's shadow, or 0 when nothing is being checked.
static SHADOW: AtomicUsize = AtomicUsize::new(0);
static LISTENER: OnceLock<Listener> = OnceLock::new();

pub struct Listener {
    /// Gives a page its mask. False if that cannot be done now.
    pub examine: fn(page: usize) -> bool,
    pub report: fn(Access),
}

/// # Safety
/// `shadow` is the start of some [`Masks`](crate::shadow::Masks), which stay.
pub unsafe fn install(shadow: usize, listener: Listener) {
    LISTENER.get_or_init(|| listener);
    SHADOW.store(shadow, Release);
}

/// For a twin, whose masks are all worked out before a region starts.
///
/// # Safety
/// As for [`install`].
pub unsafe fn install_in_twin(shadow: usize, report: fn(Access)) {
    // SAFETY: the caller's promise.
    unsafe { install(shadow, Listener { examine: |_| false, report }) };
    loaded::objects().iter().filter(|object| has_hooks(object)).for_each(string_routines::intercept_in);
}

pub fn shadow() -> Option<Shadow> {
    // SAFETY: the promise made to `install`.
    Some(SHADOW.load(Acquire)).filter(|&start| start != 0).map(|start| unsafe { Shadow::at(start) })
}

#[inline(always)]
pub fn access<const LEN: usize>(address: usize, writes: bool) {
    let start = SHADOW.load(Relaxed);
    // SAFETY: the promise made to `install`.
    if start != 0 && !unsafe { Shadow::at(start) }.is_plain::<LEN>(address, writes) {
        access_range(address, LEN, writes);
    }
}

#[inline(never)]
pub extern "C" fn access_range(address: usize, len: usize, writes: bool) {
    note(address, len, writes, false)
}

pub fn atomic_write(address: usize, len: usize) {
    note(address, len, true, true)
}

#[inline(always)]
fn note(address: usize, len: usize, writes: bool, is_atomic: bool) {
    let (Some(shadow), Some(listener)) = (shadow(), LISTENER.get()) else { return };
    let (mut start, end) = (address, address.saturating_add(len));
    while start < end {
        let (piece, page) = ((PAGE - start % PAGE).min(end - start), start / PAGE * PAGE);
        match shadow.access(start, piece, writes, is_atomic) {
            Outcome::Unknown if (listener.examine)(page) => continue,
            Outcome::Suspect => {
                let (addr, len) = (start as u64, piece as u64);
                (listener.report)(Access { addr, len, reads: !writes, writes, is_exact: true, is_atomic })
            }
            _ => {}
        }
        start += piece;
    }
}

pub fn has_hooks(object: &Object) -> bool {
    let mut has_hooks = false;
    // SAFETY: nothing is replaced.
    unsafe {
        imports::replace(object, |name| {
            has_hooks |= name == c"__tsan_init";
            None
        })
    };
    has_hooks
}
