//! Locks, `critical` and `atomic`.

use sched::lock::{ATOMIC, CRITICAL, Lock, NestLock, Nestable, ThreadNestLock};
use std::ffi::c_int;

entry_points! { "GOMP_1.0":
    fn GOMP_critical_start() {
        CRITICAL.set();
    }
    fn GOMP_critical_end() {
        CRITICAL.unset();
    }
    /// GCC gives each name a zeroed pointer-sized variable, which is room enough for the lock itself.
    fn GOMP_critical_name_start(lock: &Lock) {
        lock.set();
    }
    fn GOMP_critical_name_end(lock: &Lock) {
        lock.unset();
    }
    fn GOMP_atomic_start() {
        ATOMIC.set();
    }
    fn GOMP_atomic_end() {
        ATOMIC.unset();
    }
}

/// Exports the five routines of one kind of lock under each suffix.
macro_rules! lock_routines {
    (mod $module:ident: $kind:literal in $variable:ty, [$($suffix:literal),+]) => {
        mod $module {
            use super::*;

            unsafe extern "C" fn init(variable: *mut $variable) {
                // SAFETY: the program passes a variable of this type, whatever it holds.
                unsafe { variable.write(Default::default()) };
            }
            unsafe extern "C" fn destroy(variable: *mut $variable) {
                // SAFETY: the program has initialised it, and does not use it again.
                unsafe { variable.drop_in_place() };
            }
            extern "C" fn set(variable: &$variable) {
                variable.set();
            }
            extern "C" fn unset(variable: &$variable) {
                variable.unset();
            }
            extern "C" fn test(variable: &$variable) -> c_int {
                variable.try_set() as c_int
            }
            export!(init as $(concat!("omp_init_", $kind, $suffix)),+);
            export!(destroy as $(concat!("omp_destroy_", $kind, $suffix)),+);
            export!(set as $(concat!("omp_set_", $kind, $suffix)),+);
            export!(unset as $(concat!("omp_unset_", $kind, $suffix)),+);
            export!(test as $(concat!("omp_test_", $kind, $suffix)),+);
        }
    };
}

lock_routines!(mod simple: "lock" in Lock, ["@@OMP_3.0", "_@@OMP_3.0", "@OMP_1.0", "_@OMP_1.0"]);
lock_routines!(mod nestable: "nest_lock" in NestLock, ["@@OMP_3.0"]);
// Fortran's variable has only eight bytes, so it holds a pointer.
lock_routines!(mod nestable_in_fortran: "nest_lock" in Box<NestLock>, ["_@@OMP_3.0"]);
lock_routines!(mod nestable_by_thread: "nest_lock" in ThreadNestLock, ["@OMP_1.0", "_@OMP_1.0"]);
