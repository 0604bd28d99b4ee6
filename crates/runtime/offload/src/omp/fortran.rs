//! Whether a construct may come from gfortran, whose calls leave out things that the runtime needs to know.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use sys::loaded;

/// Whether libgfortran is in the process, as a library or linked into the executable.
pub(super) fn is_present() -> bool {
    static IS_FOUND: AtomicBool = AtomicBool::new(false);
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    let ((loads, _), seen) = (loaded::history(), LOADS_SEEN.load(Acquire));
    if loads != seen {
        let objects = loaded::objects();
        let is_loaded = objects.iter().any(|object| object.is_named("libgfortran"));
        // libgfortran reads this variable at start-up, so a stripped executable has its name too.
        IS_FOUND.fetch_or(is_loaded || seen == 0 && objects[0].has_constant(b"GFORTRAN_STDIN_UNIT\0"), Release);
        LOADS_SEEN.store(loads, Release);
    }
    IS_FOUND.load(Acquire)
}
