//! What the child of a `fork` keeps. It has one thread, so it must inherit no lock that another was holding.
//!
//! | what | in the child |
//! |---|---|
//! | the host runtime | keeps its settings, and starts workers of its own |
//! | registered images, OpenACC's callbacks and choice of device, pinned blocks | kept whole (`sys::fork::Inherited`) |
//! | open devices, and the threads of `nowait` and `async` | left to the parent. The child can open its own, unless the parent had data on one |
//! | the checker and the comparison | start afresh, and log to the same file |
//! | the profiler | starts a journal of its own |

/// The locks are taken outermost first.
extern "C" fn prepare() {
    sched::process::before_fork();
    sys::fork::prepare();
    check::before_fork();
}

extern "C" fn in_parent() {
    check::after_fork_in_parent();
    sys::fork::resume();
    sched::process::after_fork_in_parent();
}

extern "C" fn in_child() {
    check::after_fork_in_child();
    sys::fork::resume();
    offload::devices::after_fork_in_child();
    compare::after_fork_in_child();
    profile::after_fork_in_child();
    sched::process::after_fork_in_child();
}

pub fn install_handlers() {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}
