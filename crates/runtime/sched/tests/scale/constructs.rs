//! The constructs that are counted. Each is one parallel region, with its fork and its join.

use ferry_sched::task::{self, Arguments, Division, NewTask, Taskloop};
use ferry_sched::team::{self, Parallel, barrier};
use ferry_sched::workshare::{self, Iterations, Loop, Order, Schedule};
use ferry_sched::{Body, process, sleep};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Which of the lines, the writers and the hand-offs must grow with the team, by the construct's definition.
pub type Serial = [bool; 3];

pub struct Construct {
    pub name: &'static str,
    pub serial: Serial,
    /// What each member runs.
    body: fn(),
    /// How often the body must have called `did`, for a team's size.
    deeds: fn(u32) -> u32,
}

const fn parallel(name: &'static str, body: fn(), deeds: fn(u32) -> u32) -> Construct {
    Construct { name, serial: [false; 3], body, deeds }
}

/// The first also starts the threads.
pub const ALL: &[Construct] = &[
    parallel("first_region", did, |size| size),
    parallel("parallel", did, |size| size),
    parallel("barrier", meet, |size| size),
    parallel("single", single, |_| 1),
    parallel("copyprivate", copyprivate, |size| size),
    parallel("task_wake_up", wake_up, |_| 1),
    parallel("task_each", task_each, |size| size),
    parallel("task_tree", task_tree, |size| size),
    parallel("taskloop", taskloop, |size| size),
    Construct { serial: [false, false, true], ..parallel("for_ordered", ordered, |size| size) },
    Construct { serial: [false, true, true], ..parallel("for_dynamic", dynamic, |size| 32 * size) },
    Construct { serial: [false, true, true], ..parallel("critical", critical, |size| size) },
];

/// Not one of the counted atomics.
static DEEDS: AtomicU32 = AtomicU32::new(0);

fn did() {
    DEEDS.fetch_add(1, Relaxed);
}

/// Long enough for each of a team's tasks to find a thread of its own.
fn work() {
    sleep(Duration::from_micros(30));
    did();
}

impl Construct {
    pub fn run(&self, threads: u32) {
        extern "C" fn call(construct: *mut c_void) {
            // SAFETY: it is the construct, which outlives the region.
            (unsafe { &*construct.cast::<Construct>() }.body)();
        }
        // SAFETY: as above.
        let body = unsafe { Body::new(call, std::ptr::from_ref(self).cast_mut().cast()) };
        Parallel { body, threads, bind: None, first_loop: None }.run();
        assert_eq!(DEEDS.swap(0, Relaxed), (self.deeds)(threads), "{}", self.name);
    }
}

fn meet() {
    did();
    barrier();
    assert_eq!(DEEDS.load(Relaxed), team::size());
}

fn single() {
    if workshare::claim_single() {
        did();
    }
    barrier();
}

fn copyprivate() {
    let value = std::ptr::from_ref(&DEEDS).cast_mut().cast();
    match workshare::claim_single_or_receive() {
        None => workshare::publish_single(value),
        Some(received) => assert_eq!(received, value),
    }
    did();
    barrier();
}

/// Room for a taskloop's bounds, then what to run, and with which number.
#[repr(C)]
struct Call([u64; 2], fn(u32), u32);

fn new_task(call: &Call) -> NewTask {
    extern "C" fn run(call: *mut c_void) {
        // SAFETY: it is the task's copy of the call.
        let Call(_, function, number) = unsafe { call.cast::<Call>().read() };
        function(number);
    }
    // SAFETY: a call is plain bytes.
    let (body, arguments) = unsafe {
        (Body::new(run, std::ptr::from_ref(call).cast_mut().cast()), Arguments::new(size_of::<Call>(), 8, None))
    };
    NewTask { body, arguments, may_defer: true, is_final: false, priority: 0 }
}

fn spawn(function: fn(u32), number: u32) {
    new_task(&Call([0; 2], function, number)).spawn();
}

/// The others have long been idle when one task comes, and its creator does not run it.
fn wake_up() {
    if team::thread_number() == 0 {
        sleep(Duration::from_micros(10));
        spawn(|_| did(), 0);
        sleep(Duration::from_micros(10));
        assert_eq!(DEEDS.load(Relaxed), 1, "nobody came for the task");
    }
}

fn task_each() {
    spawn(|_| work(), 0);
    task::wait_for_children();
}

fn task_tree() {
    fn divide(leaves: u32) {
        if leaves == 1 {
            return work();
        }
        spawn(divide, leaves / 2);
        divide(leaves - leaves / 2);
        task::wait_for_children();
    }
    if team::thread_number() == 0 {
        divide(team::size());
    }
}

fn taskloop() {
    if team::thread_number() == 0 {
        let (call, iterations) = (Call([0; 2], |_| work(), 0), Iterations::up_to(team::size().into()));
        Taskloop { task: new_task(&call), iterations, division: Division::Tasks(0), waits: true, reductions: None }
            .run();
    }
}

fn share(count: u32, schedule: Schedule, order: Order, iteration: fn(u64)) {
    Loop { iterations: Iterations::up_to(count.into()), schedule, order }.begin();
    std::iter::from_fn(workshare::next_chunk).flat_map(|(start, end)| start..end).for_each(iteration);
    workshare::end_loop();
}

fn ordered() {
    share(team::size(), Schedule::Static(1), Order::Ordered, |index| {
        workshare::begin_ordered();
        assert_eq!(u64::from(DEEDS.fetch_add(1, Relaxed)), index);
    });
}

fn dynamic() {
    share(32 * team::size(), Schedule::Dynamic(1), Order::Any, |_| did());
}

fn critical() {
    process::CRITICAL.set();
    did();
    process::CRITICAL.unset();
}
