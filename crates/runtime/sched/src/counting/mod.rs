//! Stands in for `machine`: a simulated one with a core for every thread, which counts what the threads share.
//!
//! The threads take turns, and one runs at a time. A turn ends when its thread pauses, or misses its cache on an atomic.
//! So all advance at the same pace, as on a large machine, and every run is the same.

mod atomics;
mod lines;

pub use atomics::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
pub use lines::Counts;
pub use std::sync::atomic::fence;

use lines::{Access, Lines};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Duration;
use sys::arch::TICKS_PER_MICROSECOND;

/// A round, in which each thread has a turn, stands for the transfer of one line.
const ROUNDS_PER_MICROSECOND: u64 = 20;
/// Long enough for the workers to get back to their mailboxes, or to sleep.
const SETTLING: Duration = Duration::from_micros(3);

#[derive(Default)]
struct Core {
    turn: Arc<Condvar>,
    /// The round in which it runs again.
    sleeps_until: u64,
    sleeps_on: usize,
}

#[derive(Default)]
struct Machine {
    cores: Vec<Core>,
    running: usize,
    round: u64,
    lines: Lines,
}

static MACHINE: LazyLock<Mutex<Machine>> =
    LazyLock::new(|| Mutex::new(Machine { cores: vec![Core::default()], round: 1, ..Machine::default() }));

thread_local! {
    static CORE: Cell<usize> = const { Cell::new(0) };
}

type Held = MutexGuard<'static, Machine>;

fn machine() -> Held {
    sys::lock(&MACHINE)
}

fn await_turn(mut machine: Held) -> Held {
    let turn = machine.cores[CORE.get()].turn.clone();
    while machine.running != CORE.get() {
        machine = sys::sync::wait(&turn, machine);
    }
    machine
}

fn end_turn(mut machine: Held) -> Held {
    let mut first = machine.running + 1;
    machine.running = loop {
        if let Some(next) = (first..machine.cores.len()).find(|&core| machine.cores[core].sleeps_until <= machine.round)
        {
            break next;
        }
        let earliest = machine.cores.iter().map(|core| core.sleeps_until).min().filter(|&round| round != u64::MAX);
        (first, machine.round) = (0, earliest.expect("every thread sleeps for ever").max(machine.round + 1));
    };
    let next = machine.cores[machine.running].turn.clone();
    drop(machine);
    next.notify_one();
    await_turn(self::machine())
}

fn touch<T>(atomic: &T, access: Access) {
    let (mut machine, address) = (machine(), std::ptr::from_ref(atomic).addr());
    if machine.lines.would_miss(address, CORE.get(), access) {
        machine = end_turn(machine);
    }
    machine.lines.touch(address, CORE.get(), access);
}

fn block(word: usize, limit: Option<Duration>) {
    let mut machine = machine();
    let end = limit.map_or(u64::MAX, |limit| machine.round + limit.as_micros() as u64 * ROUNDS_PER_MICROSECOND);
    let core = &mut machine.cores[CORE.get()];
    (core.sleeps_until, core.sleeps_on) = (end, word);
    end_turn(machine).cores[CORE.get()].sleeps_on = 0;
}

/// What the threads share while `work` runs on the first of them.
pub fn count(work: impl FnOnce()) -> Counts {
    sleep(SETTLING);
    machine().lines.restart();
    work();
    sleep(SETTLING);
    machine().lines.counts()
}

pub fn ticks() -> u64 {
    machine().round * TICKS_PER_MICROSECOND / ROUNDS_PER_MICROSECOND
}

pub fn pause(_times: u32) {
    yield_now();
}

pub fn yield_now() {
    drop(end_turn(machine()));
}

pub fn sleep(time: Duration) {
    block(0, Some(time));
}

pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    if word.load(std::sync::atomic::Ordering::Relaxed) == expected {
        block(std::ptr::from_ref(word).addr(), limit);
    }
}

pub fn futex_wake_one(word: &AtomicU32) {
    if let Some(core) = machine().cores.iter_mut().find(|core| core.sleeps_on == std::ptr::from_ref(word).addr()) {
        (core.sleeps_until, core.sleeps_on) = (0, 0);
    }
}

pub fn preemptions() -> i64 {
    0
}

pub fn usable_cores() -> usize {
    1 << 16
}

/// A start counts as a hand-off through a line of the new thread's. The thread must not end.
pub fn start_thread(
    name: &CStr,
    stack: Option<usize>,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<libc::pthread_t> {
    let handed: &'static _ = Box::leak(Box::new(crossbeam_utils::CachePadded::new(0u8)));
    touch(handed, Access::Write);
    let core = {
        let mut machine = machine();
        machine.cores.push(Core::default());
        machine.cores.len() - 1
    };
    sys::thread::start(name, stack, move || {
        CORE.set(core);
        drop(await_turn(machine()));
        touch(handed, Access::Read);
        body();
    })
}
