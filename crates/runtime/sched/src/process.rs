//! The runtime's life in a process: loading, threads that come and go, `fork`, pausing and exit.

use crate::sync::mutex;
use crate::team::{self, Team};
use crate::thread::Thread;
use crate::{cancel, lock, settings, spin, target};
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::{Once, OnceLock};
use sys::cpus;
use sys::diagnostics::is_failing;
use sys::sanitizer::{self, Unwatched};

/// For the library's constructor. Notes the environment and the affinity mask as the program was given them; starts
/// no thread and binds none.
pub fn load() {
    cpus::at_start();
    sanitizer::detect();
    if let Some(verbose) = settings::get().display_at_start() {
        settings::display(verbose);
    }
    // Before anything can be half initialised at a fork.
    watch_forks();
}

fn watch_forks() {
    static WATCHING: Once = Once::new();
    // SAFETY: the handlers stay loaded, since the library is never unloaded.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) });
}

/// Runs at the first call of each thread that the runtime did not start.
pub(crate) fn adopt_thread() -> &'static Thread {
    static EXIT_KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    watch_forks();
    // Not under the lock: `dlsym` waits for any library that is being loaded, whose constructor may call in.
    sanitizer::detect();
    let _unwatched = Unwatched::begin();
    let key = with_process_lock(|| {
        *EXIT_KEY.get_or_init(|| {
            configure();
            let mut key = 0;
            // SAFETY: the destructor stays loaded. Without a key, threads merely leak their state.
            (unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) } == 0).then_some(key)
        })
    });
    let thread = Thread::install(Team::create().leader());
    team::begin_initial(thread);
    if let Some(key) = key {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(key, std::ptr::from_ref(thread).cast()) };
    }
    thread
}

fn configure() {
    // Worked out here, where no `fork` can find it half done.
    settings::get().initial_icvs();
    spin::configure(settings::get().spin_count(), cpus::usable_cores());
    cancel::configure(settings::get().cancellation());
}

/// Waits for the tasks that a thread has left behind outside any region. Returns false if it is inside one.
fn finish_outermost_tasks(thread: &Thread) -> bool {
    let member = thread.member.get();
    let is_outermost = member.team.is_outermost() && thread.task.get() == member.implicit_task();
    if is_outermost && !is_failing() {
        thread.finish_implicit_task();
    }
    is_outermost
}

unsafe extern "C" fn thread_ends(_: *mut c_void) {
    // A thread that exits inside a region leaves teammates that still use its teams.
    if let Some(thread) = Thread::existing().filter(|thread| finish_outermost_tasks(thread)) {
        let team = thread.member.get().team;
        // SAFETY: the thread is in no construct, and a later destructor that calls in gets new state.
        unsafe {
            thread.uninstall();
            Team::destroy(team);
        }
    }
}

/// Waits for the exiting thread's tasks. An exit handler that takes away what they need calls it first.
pub extern "C" fn finish_tasks_before_exit() {
    Thread::existing().map(finish_outermost_tasks);
}

/// Makes `exit` wait for the exiting thread's tasks.
pub(crate) fn finish_tasks_at_exit() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler stays loaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(finish_tasks_before_exit) });
}

extern "C" fn before_fork() {
    mutex::lock(&lock::ATOMIC.0.0);
    mutex::lock(&PROCESS_LOCK);
}

extern "C" fn after_fork() {
    mutex::unlock(&PROCESS_LOCK);
    mutex::unlock(&lock::ATOMIC.0.0);
}

/// Only the forking thread exists in the child. Its teams are leaked rather than freed, since the threads that have
/// vanished may have been in the middle of changing them.
extern "C" fn in_child() {
    after_fork();
    spin::forget_threads();
    if let Some(thread) = Thread::existing() {
        thread.teams.forget();
        team::abandon_enclosing(thread);
    }
}

/// `omp_pause_resource` for one device, or for all of them. Returns whether it worked.
pub fn pause(device: Option<i32>, hard: bool) -> bool {
    let hooks = target::hooks();
    let host = (hooks.num_devices)();
    match device.map(|number| if number == target::DEFAULT_DEVICE { (hooks.default_device)() } else { number }) {
        None => pause_host() && (0..host).all(|number| (hooks.pause)(number, hard) == 0),
        Some(number) if number == host || number == target::INITIAL_DEVICE => pause_host(),
        Some(number) => (0..host).contains(&number) && (hooks.pause)(number, hard) == 0,
    }
}

/// Ends the calling thread's workers.
fn pause_host() -> bool {
    let thread = Thread::current();
    let is_outside = thread.member.get().team.region().level == 0;
    if is_outside {
        thread.teams.clear();
    }
    is_outside
}

static PROCESS_LOCK: AtomicU32 = AtomicU32::new(mutex::FREE);

fn with_process_lock<R>(action: impl FnOnce() -> R) -> R {
    mutex::lock(&PROCESS_LOCK);
    let result = action();
    mutex::unlock(&PROCESS_LOCK);
    result
}

/// Process-wide state that is seldom used. All of it shares one lock, which `fork` holds, so a child finds it whole.
pub(crate) struct Global<T>(UnsafeCell<T>);

// SAFETY: the process lock guards the value.
unsafe impl<T: Send> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `access` must not use another `Global`.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        let _unwatched = Unwatched::begin();
        // SAFETY: the lock is held.
        with_process_lock(|| access(unsafe { &mut *self.0.get() }))
    }
}
