//! Loops and sections. GCC has an entry point for each combination of schedule, order and type of loop variable.

use super::directives::parallel;
use super::{Bool, Data, slice};
use sched::Outlined;
use sched::task::Reductions;
use sched::team::{self, Parallel};
use sched::workshare::Order::{self, Any, Monotonic, Ordered};
use sched::workshare::Schedule::{self, Dynamic, Guided, Runtime, Static};
use sched::workshare::{self, Iterations, Loop, Needs};
use std::ffi::c_uint;
use sys::arch::Arguments;

/// Where a chunk's bound goes, as the bits of a `long` or an `unsigned long long`.
type Bound = *mut u64;

/// Serves every schedule, since the loop's start has recorded it.
#[inline]
unsafe extern "C" fn next(first: Bound, end: Bound) -> bool {
    // SAFETY: GCC passes two variables.
    workshare::next_chunk().map(|chunk| unsafe { (*first, *end) = chunk }).is_some()
}

/// A signed chunk size; less than 1 stands for the default.
fn positive(chunk: i64) -> u64 {
    chunk.max(0) as u64
}

/// The schedule argument of the `GOMP_5.0` entry points. Its top bit, for `monotonic`, is taken as set: these serve
/// conditional `lastprivate`, which needs that.
fn schedule(kind: i64, chunk: u64) -> Schedule {
    match kind & 0x7fff_ffff {
        1 => Static(chunk),
        2 => Dynamic(chunk),
        3 => Guided(chunk),
        _ => Runtime,
    }
}

/// # Safety
/// `reductions` is GCC's descriptor or null. `scratch` is null or holds a size, which is replaced by the memory.
unsafe fn begin_with(construct: Loop, doacross: Option<&[u64]>, reductions: *mut usize, scratch: *mut Data) {
    // SAFETY: the caller's promise.
    let (reductions, scratch) = unsafe { (Reductions::from_gcc(reductions), scratch.as_mut()) };
    let memory =
        construct.begin_with(&Needs { scratch: scratch.as_ref().map(|size| size.addr()), reductions, doacross });
    if let Some(scratch) = scratch {
        *scratch = memory;
    }
}

/// # Safety
/// As for `begin_with`, and `counts` has `depth` items.
unsafe fn begin_doacross(
    depth: c_uint,
    counts: *const u64,
    schedule: Schedule,
    reductions: *mut usize,
    scratch: *mut Data,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let counts = slice(counts, depth as usize);
        let iterations = Iterations::up_to(counts.first().copied().unwrap_or(0));
        begin_with(Loop { iterations, schedule, order: Monotonic }, Some(counts), reductions, scratch);
    }
}

/// A row stands for four symbols: `GOMP_loop` and `GOMP_loop_ull`, each with its version, then the row's name, and then
/// `_start` or `_next`. A schedule with a parameter takes a chunk size.
macro_rules! loops {
    ($($name:ident in $signed:literal, $unsigned:literal => $schedule:ident $(($chunk:ident))?, $order:ident;)+) => {$(
        #[expect(unsafe_op_in_unsafe_fn, reason = "as in `entry_points!`")]
        mod $name {
            use super::*;

            unsafe extern "C" fn signed(start: i64, end: i64, step: i64, $($chunk: i64,)? first: Bound, last: Bound) -> bool {
                let iterations = Iterations::signed(start, end, step);
                Loop { iterations, schedule: $schedule$((positive($chunk)))?, order: $order }.begin();
                next(first, last)
            }
            unsafe extern "C" fn unsigned(up: Bool, start: u64, end: u64, step: u64, $($chunk: u64,)? first: Bound, last: Bound) -> bool {
                let iterations = Iterations::unsigned(up.get(), start, end, step);
                Loop { iterations, schedule: $schedule$(($chunk))?, order: $order }.begin();
                next(first, last)
            }
            unsafe extern "C" fn later(first: Bound, last: Bound) -> bool {
                next(first, last)
            }
            export!(signed as concat!("GOMP_loop", stringify!($name), "_start@@", $signed));
            export!(unsigned as concat!("GOMP_loop_ull", stringify!($name), "_start@@", $unsigned));
            export!(later as concat!("GOMP_loop", stringify!($name), "_next@@", $signed));
            export!(later as concat!("GOMP_loop_ull", stringify!($name), "_next@@", $unsigned));
        }
    )+};
}

/// Counts are never negative, so both types of loop variable look alike here.
macro_rules! doacross_loops {
    ($version:literal: $($name:ident | $unsigned:ident => $schedule:ident $(($chunk:ident))?;)+) => { entry_points! { $version: $(
        fn $name | $unsigned(depth: c_uint, counts: *const u64, $($chunk: u64,)? first: Bound, last: Bound) -> bool {
            begin_doacross(depth, counts, $schedule$(($chunk))?, std::ptr::null_mut(), std::ptr::null_mut());
            next(first, last)
        }
    )+ } };
}

/// `run(flags)` is the whole region; `begin` leaves the body and the end to GCC's code.
macro_rules! parallel_loops {
    ($version:literal: $($name:ident => $schedule:ident $(($chunk:ident))?, $order:ident, $how:ident $(($flags:ident))?;)+) => {
        entry_points! { $version: $(
            fn $name(
                function: Outlined, data: Data, threads: c_uint, start: i64, end: i64, step: i64,
                $($chunk: i64,)? $($flags: c_uint)?
            ) {
                let iterations = Iterations::signed(start, end, step);
                let first_loop = Some(Loop { iterations, schedule: $schedule$((positive($chunk)))?, order: $order });
                Parallel { first_loop, ..parallel(function, data, threads, 0 $(| $flags)?) }.$how();
            }
        )+ }
    };
}

loops! {
    _static in "GOMP_1.0", "GOMP_2.0" => Static(chunk), Monotonic;
    _dynamic in "GOMP_1.0", "GOMP_2.0" => Dynamic(chunk), Monotonic;
    _guided in "GOMP_1.0", "GOMP_2.0" => Guided(chunk), Monotonic;
    _runtime in "GOMP_1.0", "GOMP_2.0" => Runtime, Monotonic;
    _ordered_static in "GOMP_1.0", "GOMP_2.0" => Static(chunk), Ordered;
    _ordered_dynamic in "GOMP_1.0", "GOMP_2.0" => Dynamic(chunk), Ordered;
    _ordered_guided in "GOMP_1.0", "GOMP_2.0" => Guided(chunk), Ordered;
    _ordered_runtime in "GOMP_1.0", "GOMP_2.0" => Runtime, Ordered;
    _nonmonotonic_dynamic in "GOMP_4.5", "GOMP_4.5" => Dynamic(chunk), Any;
    _nonmonotonic_guided in "GOMP_4.5", "GOMP_4.5" => Guided(chunk), Any;
    _nonmonotonic_runtime in "GOMP_5.0", "GOMP_5.0" => Runtime, Any;
    _maybe_nonmonotonic_runtime in "GOMP_5.0", "GOMP_5.0" => Runtime, Any;
}

doacross_loops! { "GOMP_4.5":
    GOMP_loop_doacross_static_start | GOMP_loop_ull_doacross_static_start => Static(chunk);
    GOMP_loop_doacross_dynamic_start | GOMP_loop_ull_doacross_dynamic_start => Dynamic(chunk);
    GOMP_loop_doacross_guided_start | GOMP_loop_ull_doacross_guided_start => Guided(chunk);
    GOMP_loop_doacross_runtime_start | GOMP_loop_ull_doacross_runtime_start => Runtime;
}

parallel_loops! { "GOMP_1.0":
    GOMP_parallel_loop_static_start => Static(chunk), Monotonic, begin;
    GOMP_parallel_loop_dynamic_start => Dynamic(chunk), Monotonic, begin;
    GOMP_parallel_loop_guided_start => Guided(chunk), Monotonic, begin;
    GOMP_parallel_loop_runtime_start => Runtime, Monotonic, begin;
}
parallel_loops! { "GOMP_4.0":
    GOMP_parallel_loop_static => Static(chunk), Monotonic, run(flags);
    GOMP_parallel_loop_dynamic => Dynamic(chunk), Monotonic, run(flags);
    GOMP_parallel_loop_guided => Guided(chunk), Monotonic, run(flags);
    GOMP_parallel_loop_runtime => Runtime, Monotonic, run(flags);
}
parallel_loops! { "GOMP_4.5":
    GOMP_parallel_loop_nonmonotonic_dynamic => Dynamic(chunk), Any, run(flags);
    GOMP_parallel_loop_nonmonotonic_guided => Guided(chunk), Any, run(flags);
}
parallel_loops! { "GOMP_5.0":
    GOMP_parallel_loop_nonmonotonic_runtime => Runtime, Any, run(flags);
    GOMP_parallel_loop_maybe_nonmonotonic_runtime => Runtime, Any, run(flags);
}

/// Loops that may need reductions or scratch memory. Without bounds to fill in, GCC's code divides the loop itself.
macro_rules! general_loops {
    ($order:expr => $signed:ident, $unsigned:ident) => {
        entry_points! { "GOMP_5.0":
            fn $signed(
                start: i64, end: i64, step: i64, kind: i64, chunk: i64,
                first: Bound, last: Bound, reductions: *mut usize, scratch: *mut Data,
            ) -> bool {
                let (iterations, schedule) = (Iterations::signed(start, end, step), schedule(kind, positive(chunk)));
                begin_with(Loop { iterations, schedule, order: $order }, None, reductions, scratch);
                first.is_null() || next(first, last)
            }
            fn $unsigned(
                up: Bool, start: u64, end: u64, step: u64, kind: i64, chunk: u64,
                first: Bound, last: Bound, reductions: *mut usize, scratch: *mut Data,
            ) -> bool {
                let (iterations, schedule) = (Iterations::unsigned(up.get(), start, end, step), schedule(kind, chunk));
                begin_with(Loop { iterations, schedule, order: $order }, None, reductions, scratch);
                first.is_null() || next(first, last)
            }
        }
    };
}
general_loops!(Order::Monotonic => GOMP_loop_start, GOMP_loop_ull_start);
general_loops!(Order::Ordered => GOMP_loop_ordered_start, GOMP_loop_ull_ordered_start);

/// Sections count from 1, and 0 means that none is left.
fn next_section() -> c_uint {
    workshare::next_chunk().map_or(0, |(section, _)| section as c_uint)
}

fn end_and_wait() -> bool {
    workshare::end_loop();
    team::barrier()
}

entry_points! { "GOMP_1.0":
    fn GOMP_loop_end | GOMP_sections_end() {
        end_and_wait();
    }
    fn GOMP_loop_end_nowait | GOMP_sections_end_nowait() {
        workshare::end_loop();
    }
    fn GOMP_ordered_start() {
        workshare::begin_ordered();
    }
    /// A thread keeps its turn until it asks for another chunk.
    fn GOMP_ordered_end() {}
    fn GOMP_sections_start(count: c_uint) -> c_uint {
        Loop::of_sections(count).begin();
        next_section()
    }
    fn GOMP_sections_next() -> c_uint {
        next_section()
    }
    fn GOMP_parallel_sections_start(function: Outlined, data: Data, threads: c_uint, count: c_uint) {
        Parallel { first_loop: Some(Loop::of_sections(count)), ..parallel(function, data, threads, 0) }.begin();
    }
}

entry_points! { "GOMP_4.0":
    fn GOMP_loop_end_cancel | GOMP_sections_end_cancel() -> bool {
        end_and_wait()
    }
    fn GOMP_parallel_sections(function: Outlined, data: Data, threads: c_uint, count: c_uint, flags: c_uint) {
        Parallel { first_loop: Some(Loop::of_sections(count)), ..parallel(function, data, threads, flags) }.run();
    }
}

entry_points! { "GOMP_4.5":
    fn GOMP_doacross_post | GOMP_doacross_ull_post(indices: *const u64) {
        workshare::doacross_post(|depth| *indices.add(depth));
    }
}

unsafe extern "C" fn doacross_wait(indices: Arguments) {
    // SAFETY: GCC passes one index for each loop of the nest.
    workshare::doacross_wait(|depth| unsafe { indices.get(depth) });
}
export_variadic!("GOMP_4.5": "GOMP_doacross_wait" => doacross_wait);
export_variadic!("GOMP_4.5": "GOMP_doacross_ull_wait" => doacross_wait);

entry_points! { "GOMP_5.0":
    fn GOMP_loop_doacross_start | GOMP_loop_ull_doacross_start(
        depth: c_uint, counts: *const u64, kind: i64, chunk: u64,
        first: Bound, last: Bound, reductions: *mut usize, scratch: *mut Data,
    ) -> bool {
        begin_doacross(depth, counts, schedule(kind, chunk), reductions, scratch);
        first.is_null() || next(first, last)
    }
    fn GOMP_sections2_start(count: c_uint, reductions: *mut usize, scratch: *mut Data) -> c_uint {
        begin_with(Loop::of_sections(count), None, reductions, scratch);
        next_section()
    }
}
