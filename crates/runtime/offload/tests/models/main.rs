//! loom models of the order of a device's work. They compile the crate's own source files against loom's locks.

// Those files ask for `sys::sync`.
extern crate self as sys;

/// loom's threads share one of the system's, and its own macro takes no `const` block.
macro_rules! thread_local {
    ($(#[$meta:meta])* static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}

#[expect(dead_code, unused_imports, reason = "the models leave out the vendor's streams")]
#[path = "../../src/order/mod.rs"]
mod order;
mod state;
#[path = "../../../../base/sys/tests/models/sync.rs"]
mod sync;
mod transfer;

mod workers {
    pub struct Workers;

    impl Workers {
        pub fn run(&self, job: impl FnOnce() + 'static) {
            loom::thread::spawn(job);
        }
    }

    pub fn get() -> Workers {
        Workers
    }
}

use map::{Block, DeviceAddr};
use order::Queue;
use state::table::{Access, Use};
use state::{DeviceState, RELEASED};
use sync::lock;
use transfer::{Executor, Progress, backlog};

const BLOCK: Block = Block { base: DeviceAddr(256), len: 64 };

fn model(preemptions: usize, act: fn(&'static DeviceState)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || act(Box::leak(Box::default())));
}

fn access(kind: Use) -> Access {
    Access::device(kind, BLOCK.base, BLOCK.len as usize)
}

/// Does an operation on [`BLOCK`], on a queue or else at once. Its mark is its place in the order of decisions.
fn operate(device: &'static DeviceState, queue: Option<i32>, kind: Use, released: &[Block]) -> u32 {
    let queue = queue.map(|number| Queue::new(device, number).unwrap());
    let mut state = device.lock();
    state.decided += 1;
    let (mark, ticket) = (state.decided, state.table.open(sync::this_thread()));
    state.table.add(ticket, [access(kind)]);
    match &queue {
        Some(queue) => {
            let work = || {
                queue.stream.submit(mark);
                Ok(Progress::Queued)
            };
            queue.submit(state, ticket, released, Some(work)).unwrap();
        }
        None => drop(order::perform(device, state, ticket, || {
            order::wait_all(device).unwrap();
            lock(&device.done).push(mark);
        })),
    }
    mark
}

#[test]
fn operations_on_the_same_bytes_take_effect_in_the_order_of_the_map() {
    fn race(device: &'static DeviceState, queues: [Option<i32>; 2]) {
        let other = loom::thread::spawn(move || operate(device, queues[0], Use::MapWrite, &[]));
        operate(device, queues[1], Use::MapWrite, &[]);
        other.join().unwrap();
        // The last one is waited for first, so it must bring the other along.
        order::wait(device, queues[1]).unwrap();
        order::wait_all(device).unwrap();
        assert_eq!(*lock(&device.done), [1, 2]);
        assert!(!device.signals.is_busy());
    }
    model(3, |device| race(device, [None, None]));
    model(3, |device| race(device, [None, Some(1)]));
    model(3, |device| race(device, [Some(0), Some(1)]));
    model(3, |device| race(device, [Some(1), Some(1)]));
}

#[test]
fn a_block_is_free_only_after_another_queues_kernel_on_it() {
    model(3, |device| {
        let queue = Queue::new(device, 0).unwrap();
        queue.stream.submit(0);
        queue.add_kernel(|state| state.table.add_kernel(queue.id, [access(Use::Kernel)]));
        let other = loom::thread::spawn(move || order::wait(device, Some(1)).unwrap());
        operate(device, Some(1), Use::MapWrite, &[BLOCK]);
        order::wait(device, Some(1)).unwrap();
        other.join().unwrap();
        assert_eq!(*lock(&device.done), [0, 1, RELEASED]);
    });
}

#[test]
fn two_threads_each_wait_for_their_own_work_on_one_queue() {
    model(3, |device| {
        let act = move || {
            let mark = operate(device, Some(0), Use::CopyRead, &[]);
            order::wait(device, Some(0)).unwrap();
            assert!(lock(&device.done).contains(&mark));
        };
        let other = loom::thread::spawn(act);
        act();
        other.join().unwrap();
    });
}

fn submit(device: &'static DeviceState, backlog: &'static backlog::Backlog, mark: u32) {
    let work = move |executor: &mut Executor| {
        executor.started.push(mark);
        Ok(())
    };
    backlog.submit(device, Box::new(work));
}

#[test]
fn a_backlog_has_done_its_work_in_order_by_the_time_that_a_wait_returns() {
    model(3, |device| {
        let backlog = Box::leak(Box::default());
        (1..=2).for_each(|mark| submit(device, backlog, mark));
        backlog.wait(device).unwrap();
        assert_eq!(*lock(&device.done), [1, 2]);
        assert!(backlog.is_idle());
    });
}

#[test]
fn two_threads_each_wait_for_their_own_work_in_one_backlog() {
    model(2, |device| {
        let backlog = &*Box::leak(Box::default());
        let act = move |mark| {
            submit(device, backlog, mark);
            backlog.wait(device).unwrap();
            assert!(lock(&device.done).contains(&mark));
        };
        let other = loom::thread::spawn(move || act(1));
        act(2);
        other.join().unwrap();
    });
}

#[test]
fn backlogs_that_follow_each_other_keep_their_order_and_do_not_deadlock() {
    model(2, |device| {
        let [first, second] = [(); 2].map(|()| &*Box::leak(Box::default()));
        submit(device, first, 1);
        second.follow(device, first);
        submit(device, second, 2);
        first.follow(device, second);
        first.wait(device).unwrap();
        assert_eq!(*lock(&device.done), [1, 2]);
    });
}
