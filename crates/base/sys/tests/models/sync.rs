//! `sys::sync` with loom's locks, for this crate's models and those of others.
#![allow(dead_code, unused_imports, reason = "each uses a part")]

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

pub use heavy_fence as light_fence;
pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
pub use loom::sync::{Condvar, Mutex, MutexGuard};
pub use loom::thread::yield_now as nap;

pub const LOOKS_BEFORE_SLEEP: u32 = 1;
pub const STREAK_TO_OWN: u32 = 2;

pub fn this_thread() -> usize {
    loom::thread_local!(static PLACE: Box<u64> = Box::new(0));
    PLACE.with(|place| std::ptr::from_ref(&**place) as usize)
}

pub fn has_heavy_fence() -> bool {
    true
}

pub fn heavy_fence() {
    loom::sync::atomic::fence(loom::sync::atomic::Ordering::SeqCst);
}

pub fn linger<'a, T>(mutex: &'a Mutex<T>, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    drop(guard);
    lock(mutex)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap()
}

/// In a model, time either stands still or is always up. loom's threads share one of the system's, and so this.
struct Clock {
    now: Cell<Instant>,
    is_up: Cell<bool>,
    /// Where threads have waited with a limit.
    awaited: RefCell<Vec<*const Condvar>>,
    threads: Cell<usize>,
}

std::thread_local! {
    static CLOCK: Clock =
        Clock { now: Instant::now().into(), is_up: false.into(), awaited: RefCell::default(), threads: 0.into() };
}

/// Runs `act` under every schedule with up to `preemptions`, twice. First no timed wait ends by itself, so a lost wake-up
/// shows as a deadlock. Then any may end at any moment. Afterwards the threads that it has started must end for lack of work.
/// What they wait on must have been leaked.
pub fn model_with_time(preemptions: usize, act: fn()) {
    for is_up in [false, true] {
        let mut builder = loom::model::Builder::new();
        (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
        builder.check(move || {
            CLOCK.with(|clock| (clock.is_up.set(is_up), clock.awaited.take()));
            if is_up {
                spawn(act).unwrap()
            } else {
                act()
            }
            CLOCK.with(|clock| clock.is_up.set(true));
            while CLOCK.with(|clock| clock.threads.get()) > 0 {
                for condvar in CLOCK.with(|clock| clock.awaited.borrow().clone()) {
                    // SAFETY: it has been leaked.
                    unsafe { &*condvar }.notify_all();
                }
                nap();
            }
        });
    }
}

pub fn spawn(body: impl FnOnce() + 'static) -> std::io::Result<()> {
    CLOCK.with(|clock| clock.threads.update(|count| count + 1));
    loom::thread::spawn(move || {
        body();
        CLOCK.with(|clock| clock.threads.update(|count| count - 1));
    });
    Ok(())
}

pub fn now() -> Instant {
    CLOCK.with(|clock| clock.now.replace(clock.now.get() + Duration::from_secs(clock.is_up.get().into())))
}

pub fn wait_at_most<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>, _: Duration) -> (MutexGuard<'a, T>, bool) {
    CLOCK.with(|clock| {
        let mut awaited = clock.awaited.borrow_mut();
        if !awaited.contains(&std::ptr::from_ref(condvar)) {
            awaited.push(condvar);
        }
    });
    (wait(condvar, guard), CLOCK.with(|clock| clock.is_up.get()))
}

pub fn yield_until(_limit: Duration, _happened: impl Fn() -> bool) {}
