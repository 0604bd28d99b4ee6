//! loom models of the order of a device's work, and of the biased lock. They compile the crate's own source files
//! against loom's locks.

/// loom's threads share one of the system's, and its own macro takes no `const` block.
macro_rules! thread_local {
    ($(#[$meta:meta])* static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}

#[path = "../../src/backlog.rs"]
mod backlog;
#[path = "../../src/biased.rs"]
mod biased;
#[expect(dead_code, unused_imports, reason = "the models leave out the vendor's streams")]
#[path = "../../src/order/mod.rs"]
mod order;
mod surroundings;

use map::{Block, DeviceAddr};
use order::{Access, Queue, Use};
use surroundings::stream::Progress;
use surroundings::sync::lock;
use surroundings::*;

const BLOCK: Block = Block { base: DeviceAddr(256), len: 64 };

fn model(preemptions: usize, act: fn(&'static Target)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || act(Box::leak(Box::default())));
}

fn access(kind: Use) -> Access {
    Access::device(kind, BLOCK.base, BLOCK.len as usize)
}

/// Does an operation on [`BLOCK`], on a queue or else at once. Its mark is its place in the order of decisions.
fn operate(target: &'static Target, queue: Option<i32>, kind: Use, released: &[Block]) -> u32 {
    let queue = queue.map(|number| Queue::new(target, number).unwrap());
    let mut state = target.state();
    state.decided += 1;
    let (mark, ticket) = (state.decided, state.table.open(sync::this_thread()));
    state.table.add(ticket, access(kind));
    match &queue {
        Some(queue) => {
            let work = || {
                queue.stream.submit(mark);
                Ok(Progress::Queued)
            };
            queue.submit(state, ticket, released, Some(work)).unwrap();
        }
        None => drop(order::perform(target, state, ticket, || {
            order::wait_all(target).unwrap();
            lock(&target.done).push(mark);
        })),
    }
    mark
}

#[test]
fn operations_on_the_same_bytes_take_effect_in_the_order_of_the_map() {
    fn race(target: &'static Target, queues: [Option<i32>; 2]) {
        let other = loom::thread::spawn(move || operate(target, queues[0], Use::MapWrite, &[]));
        operate(target, queues[1], Use::MapWrite, &[]);
        other.join().unwrap();
        // The last one is waited for first, so it must bring the other along.
        order::wait(target, queues[1]).unwrap();
        order::wait_all(target).unwrap();
        assert_eq!(*lock(&target.done), [1, 2]);
        assert!(!target.order.is_busy());
    }
    model(3, |target| race(target, [None, None]));
    model(3, |target| race(target, [None, Some(1)]));
    model(3, |target| race(target, [Some(0), Some(1)]));
    model(3, |target| race(target, [Some(1), Some(1)]));
}

#[test]
fn a_block_is_free_only_after_another_queues_kernel_on_it() {
    model(3, |target| {
        let queue = Queue::new(target, 0).unwrap();
        let launch = || {
            queue.stream.submit(0);
            Ok(())
        };
        queue.submit_kernel(&[access(Use::Kernel)], launch).unwrap();
        let other = loom::thread::spawn(move || order::wait(target, Some(1)).unwrap());
        operate(target, Some(1), Use::MapWrite, &[BLOCK]);
        order::wait(target, Some(1)).unwrap();
        other.join().unwrap();
        assert_eq!(*lock(&target.done), [0, 1, RELEASED]);
    });
}

#[test]
fn two_threads_each_wait_for_their_own_work_on_one_queue() {
    model(3, |target| {
        let act = move || {
            let mark = operate(target, Some(0), Use::CopyRead, &[]);
            order::wait(target, Some(0)).unwrap();
            assert!(lock(&target.done).contains(&mark));
        };
        let other = loom::thread::spawn(act);
        act();
        other.join().unwrap();
    });
}

fn submit(target: &'static Target, backlog: &'static backlog::Backlog, mark: u32) {
    let work = move |port: &mut port::Port| {
        port.started.push(mark);
        Ok(())
    };
    backlog.submit(target, Box::new(work));
}

#[test]
fn a_backlog_has_done_its_work_in_order_by_the_time_that_a_wait_returns() {
    model(3, |target| {
        let backlog = Box::leak(Box::default());
        (1..=2).for_each(|mark| submit(target, backlog, mark));
        backlog.wait(target).unwrap();
        assert_eq!(*lock(&target.done), [1, 2]);
        assert!(backlog.is_idle());
    });
}

#[test]
fn two_threads_each_wait_for_their_own_work_in_one_backlog() {
    model(2, |target| {
        let backlog = &*Box::leak(Box::default());
        let act = move |mark| {
            submit(target, backlog, mark);
            backlog.wait(target).unwrap();
            assert!(lock(&target.done).contains(&mark));
        };
        let other = loom::thread::spawn(move || act(1));
        act(2);
        other.join().unwrap();
    });
}

#[test]
fn backlogs_that_follow_each_other_keep_their_order_and_do_not_deadlock() {
    model(2, |target| {
        let [first, second] = [(); 2].map(|()| &*Box::leak(Box::default()));
        submit(target, first, 1);
        second.follow(target, first);
        submit(target, second, 2);
        first.follow(target, second);
        first.wait(target).unwrap();
        assert_eq!(*lock(&target.done), [1, 2]);
    });
}

#[test]
fn a_biased_lock_lets_one_thread_in_while_its_owner_loses_it() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let counter = loom::sync::Arc::new(biased::BiasedLock::new(loom::cell::Cell::new(0)));
        let add = |count: &loom::cell::Cell<u32>| count.set(count.get() + 1);
        add(&counter.lock());
        let [waiting, trying] = [counter.clone(), counter.clone()];
        let waiting = loom::thread::spawn(move || add(&waiting.lock()));
        let trying = loom::thread::spawn(move || trying.try_lock().map(|count| add(&count)).is_some());
        add(&counter.lock());
        waiting.join().unwrap();
        let tried = trying.join().unwrap();
        assert_eq!(counter.lock().get(), 3 + u32::from(tried));
    });
}

#[test]
fn the_owner_of_a_biased_lock_cannot_take_it_twice() {
    loom::model(|| {
        let lock = biased::BiasedLock::new(());
        for _ in 0..3 {
            let _held = lock.lock();
            assert!(lock.try_lock().is_none());
        }
    });
}
