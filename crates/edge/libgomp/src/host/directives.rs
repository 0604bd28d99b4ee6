//! `parallel`, `teams`, `barrier`, `single`, `scope`, `cancel` and `error`.

use super::{Bool, Data, slice};
use sched::affinity::ProcBind;
use sched::cancel::{self, Construct};
use sched::task::Reductions;
use sched::team::{self, Parallel};
use sched::{Body, Outlined, league, workshare};
use std::ffi::{CStr, c_char, c_int, c_uint};
use sys::diagnostics::{fatal, warn};

/// # Safety
/// The function and its data are those of a `parallel` construct.
#[inline]
pub(super) unsafe fn parallel(function: Outlined, data: Data, threads: c_uint, flags: c_uint) -> Parallel {
    let bind = match flags & 7 {
        2 => Some(ProcBind::Primary),
        3 => Some(ProcBind::Close),
        4 => Some(ProcBind::Spread),
        _ => None,
    };
    if threads > c_int::MAX as c_uint {
        fatal(format_args!("num_threads({}) is not a positive number", threads as c_int));
    }
    // SAFETY: the caller's promise.
    Parallel { body: unsafe { Body::new(function, data) }, threads, bind, first_loop: None }
}

fn construct(which: c_int) -> Construct {
    match which {
        2 | 4 => Construct::Worksharing,
        8 => Construct::Taskgroup,
        _ => Construct::Parallel,
    }
}

/// # Safety
/// `message` is null, or has `len` bytes, or is a C string if `len` is -1.
unsafe fn error_directive(message: *const c_char, len: usize) -> String {
    // SAFETY: the caller's promise.
    let text = unsafe {
        match len {
            _ if message.is_null() => return "error directive encountered".into(),
            usize::MAX => CStr::from_ptr(message).to_bytes(),
            _ => slice(message.cast(), len),
        }
    };
    format!("error directive encountered: {}", String::from_utf8_lossy(text))
}

entry_points! { "GOMP_1.0":
    fn GOMP_parallel_start(function: Outlined, data: Data, threads: c_uint) {
        parallel(function, data, threads, 0).begin();
    }
    fn GOMP_parallel_end() {
        team::end_parallel();
    }
    fn GOMP_barrier() {
        team::barrier();
    }
    fn GOMP_single_start() -> bool {
        workshare::claim_single()
    }
    fn GOMP_single_copy_start() -> Data {
        workshare::claim_single_or_receive().unwrap_or_default()
    }
    fn GOMP_single_copy_end(data: Data) {
        workshare::publish_single(data);
    }
}

entry_points! { "GOMP_4.0":
    fn GOMP_parallel(function: Outlined, data: Data, threads: c_uint, flags: c_uint) {
        parallel(function, data, threads, flags).run();
    }
    fn GOMP_barrier_cancel() -> bool {
        team::barrier()
    }
    fn GOMP_cancel(which: c_int, condition: Bool) -> bool {
        if condition.get() { cancel::request(construct(which)) } else { cancel::is_requested(construct(which)) }
    }
    fn GOMP_cancellation_point(which: c_int) -> bool {
        cancel::is_requested(construct(which))
    }
    fn GOMP_teams(_teams: c_uint, thread_limit: c_uint) {
        league::begin_only_team(thread_limit);
    }
}

entry_points! { "GOMP_5.0":
    /// The data starts with a pointer to the reductions.
    fn GOMP_parallel_reductions(function: Outlined, data: Data, threads: c_uint, flags: c_uint) -> c_uint {
        let reductions = Reductions::from_gcc(*data.cast()).unwrap_or_else(|| fatal("a region's reductions are missing"));
        parallel(function, data, threads, flags).run_with_reductions(reductions)
    }
    fn GOMP_teams_reg(function: Outlined, data: Data, teams: c_uint, thread_limit: c_uint, _flags: c_uint) {
        league::run(Body::new(function, data), teams, thread_limit);
    }
    fn GOMP_workshare_task_reduction_unregister(cancelled: Bool) {
        workshare::end_reductions(cancelled.get());
    }
}

entry_points! { "GOMP_5.1":
    /// Called before each team, until it returns false.
    fn GOMP_teams4(fewest: c_uint, _most: c_uint, thread_limit: c_uint, first: Bool) -> bool {
        if first.get() { league::begin_in_target(fewest, thread_limit) } else { league::advance() }
    }
    fn GOMP_scope_start(reductions: *mut usize) {
        workshare::begin_scope(Reductions::from_gcc(reductions));
    }
    fn GOMP_warning(message: *const c_char, len: usize) {
        warn(error_directive(message, len));
    }
    fn GOMP_error(message: *const c_char, len: usize) {
        fatal(error_directive(message, len));
    }
}
