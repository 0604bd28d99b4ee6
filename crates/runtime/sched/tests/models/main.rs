//! loom models of the protocols in `sync`. They compile the crate's own source files against loom's atomics.

mod platform;
#[allow(dead_code, reason = "the models leave out what involves only one thread")]
#[path = "../../src/sync/mod.rs"]
mod sync;

use loom::cell::Cell;
use loom::thread;
use platform::{AtomicBool, AtomicU32, fence};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use sync::graph::{Edge, Vertex};
use sync::mutex;
use sync::parker::{Parker, Reason, Sleepers};
use sync::queue::{Phase, Queue};
use sync::span::Span;
use sync::tally::{CHILD, SUBTREE, Tally};
use sync::tree::Tree;

/// Runs `act` on `threads` threads under every schedule with up to `preemptions`, then gives `check` their results.
/// loom's threads are coroutines, so what they share need not be `Sync`.
fn model<S: 'static, R: 'static>(
    (threads, preemptions): (usize, usize),
    set_up: fn() -> S,
    act: fn(&S, usize) -> R,
    check: fn(&S, Vec<R>),
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        platform::boot();
        let shared = Rc::new(set_up());
        let start = |(number, shared): (usize, Rc<S>)| thread::spawn(move || act(&shared, number));
        let others: Vec<_> = (1..threads).map(|number| (number, shared.clone())).map(start).collect();
        let first = act(&shared, 0);
        check(&shared, [first].into_iter().chain(others.into_iter().map(|other| other.join().unwrap())).collect());
    });
}

/// Where a team sleeps.
#[derive(Default)]
struct Beds {
    parkers: [Parker; 3],
    sleepers: Sleepers,
}

impl Beds {
    fn wait(&self, number: usize, reason: Reason, mut done: impl FnMut() -> bool) {
        let mut is_done = done();
        while !is_done {
            self.parkers[number].park(reason, &self.sleepers, || {
                is_done = done();
                is_done
            });
            is_done = is_done || done();
        }
    }

    fn wake(&self, numbers: std::ops::Range<usize>, reason: Reason) {
        if self.sleepers.any() {
            for parker in &self.parkers[numbers.start..numbers.end.min(3)] {
                parker.wake_if(&self.sleepers, |sleeps_for| sleeps_for == reason);
            }
        }
    }
}

#[test]
fn a_sleeper_is_woken_and_then_no_longer_counted() {
    model(
        (3, 3),
        <(Beds, [AtomicBool; 2])>::default,
        |(beds, events), number| match number {
            0 => beds.wait(0, Reason::IDLE, || events.iter().all(|event| event.load(Acquire))),
            _ => {
                events[number - 1].store(true, Release);
                fence(SeqCst);
                beds.wake(0..1, Reason::IDLE);
            }
        },
        |(beds, _), _| assert!(!beds.sleepers.any()),
    );
}

type Barrier = (Tree, Beds, [[Cell<bool>; 3]; 2]);

/// Each party writes before each episode, and must see what all have written after it.
fn meet((tree, beds, written): &Barrier, number: usize, parties: usize) {
    for (episode, written) in (1..).zip(written) {
        written[number].set(true);
        let stop = tree.arrive(number as u32, episode);
        if !stop.completed {
            beds.wait(number, Reason::barrier(stop.level), || stop.is_released());
        }
        tree.release(number as u32, &stop, |level, below| {
            fence(SeqCst);
            beds.wake(below, Reason::barrier(level));
        });
        assert!(written[..parties].iter().all(Cell::get));
    }
}

#[test]
fn a_flat_barrier_holds_everyone_and_can_be_used_again() {
    let set_up = || (Tree::barrier(2, 1), Beds::default(), Default::default());
    model((2, 3), set_up, |barrier, number| meet(barrier, number, 2), |_, _| {});
}

#[test]
fn a_barrier_of_two_levels_holds_everyone_and_can_be_used_again() {
    let set_up = || (Tree::barrier(3, 1), Beds::default(), Default::default());
    model((3, 2), set_up, |barrier, number| meet(barrier, number, 3), |_, _| {});
}

#[test]
fn one_arrival_completes_a_join_and_sees_what_all_did() {
    model(
        (3, 4),
        || (Tree::join(3, 1), <[Cell<bool>; 3]>::default()),
        |(tree, written), number| {
            written[number].set(true);
            let completed = tree.arrive(number as u32, 1).completed;
            assert!(!tree.is_complete(1) || written.iter().all(Cell::get));
            completed
        },
        |(tree, _), completed| assert!(tree.is_complete(1) && completed.iter().filter(|&&last| last).count() == 1),
    );
}

#[test]
fn each_single_has_one_winner() {
    model(
        (3, 3),
        || Tree::barrier(3, 1),
        |tree, _| [0, 1].map(|number| u32::from(tree.claim(number))),
        |_, won| assert_eq!([0, 1].map(|number| won.iter().map(|won| won[number]).sum::<u32>()), [1, 1]),
    );
}

#[test]
fn a_lock_admits_one_at_a_time() {
    model(
        (2, 5),
        <(AtomicU32, Cell<u32>)>::default,
        |(word, count), _| {
            for _ in 0..2 {
                mutex::lock(word);
                count.set(count.get() + 1);
                mutex::unlock(word);
            }
        },
        |(word, count), _| assert_eq!((count.get(), word.load(Relaxed)), (4, mutex::FREE)),
    );
}

#[test]
fn each_queued_task_is_taken_once() {
    model(
        (2, 4),
        <[Queue<u32>; 2]>::default,
        |queues, number| {
            let (own, other) = (&queues[number], &queues[1 - number]);
            (1..=3).filter(|_| number == 0).for_each(|task| own.push(Phase::new(1, 0), task));
            [other.steal_half(Phase::new(1, 0), 2, own), own.pop_if(|_| true)]
        },
        |queues, taken| {
            let left = queues.iter().flat_map(|queue| queue.with(|contents| contents.items.clone()));
            let mut all: Vec<_> = taken.into_iter().flatten().flatten().chain(left).collect();
            all.sort_unstable();
            assert_eq!(all, [1, 2, 3]);
        },
    );
}

#[test]
fn a_thief_from_an_earlier_phase_gets_nothing() {
    model(
        (2, 3),
        <[Queue<u32>; 2]>::default,
        |[victim, thief], number| match number {
            0 => victim.push(Phase::new(2, 0), 7),
            _ => assert_eq!(victim.steal_half(Phase::new(1, 0), 2, thief), None),
        },
        |[victim, _], _| assert_eq!(victim.len(), 1),
    );
}

#[test]
fn a_push_needs_no_fence_to_wake_a_thread_that_searched_before_it_slept() {
    model(
        (2, 5),
        <(Queue<u32>, Beds)>::default,
        |(queue, beds), number| match number {
            0 => beds.wait(0, Reason::IDLE, || queue.pop_if(|_| true).is_some()),
            _ => {
                queue.push(Phase::new(1, 0), 7);
                beds.wake(0..1, Reason::IDLE);
            }
        },
        |(queue, _), _| assert_eq!(queue.len(), 0),
    );
}

#[test]
fn one_of_a_parent_and_its_children_is_the_last_and_sees_what_all_did() {
    let set_up = || {
        let tally = Tally::default();
        tally.add(3 * (CHILD + SUBTREE));
        (tally, <[Cell<bool>; 3]>::default())
    };
    model(
        (3, 4),
        set_up,
        |(tally, ended), number| {
            ended[number].set(true);
            let is_last = match number {
                0 => {
                    tally.subtract_locally(CHILD + SUBTREE);
                    tally.is_settled() || tally.hand_over()
                }
                1 => tally.subtract_remotely(CHILD + SUBTREE),
                _ => tally.subtract_remotely(CHILD) || tally.subtract_remotely(SUBTREE),
            };
            assert!(!is_last || ended.iter().all(Cell::get));
            is_last
        },
        |_, last| assert_eq!(last.iter().filter(|&&is_last| is_last).count(), 1),
    );
}

#[test]
fn a_successor_starts_once_and_after_all_its_predecessors() {
    model(
        (3, 4),
        || ([0, 1, 2].map(Vertex::new), <[Edge<usize>; 2]>::default(), <[Cell<bool>; 2]>::default()),
        |(vertices, edges, ran), number| {
            let mut starts = 0;
            if number == 0 {
                // SAFETY: the model's state outlives its threads.
                starts += u32::from(unsafe { vertices[0].follow(vertices[1..].iter().zip(edges), || {}) });
            } else {
                ran[number - 1].set(true);
                vertices[number].complete(|_| {}, |_| starts += 1);
            }
            assert!(starts == 0 || ran.iter().all(Cell::get));
            starts
        },
        |_, starts| assert_eq!(starts.iter().sum::<u32>(), 1),
    );
}

#[test]
fn each_chunk_of_a_span_goes_to_one_thread() {
    let set_up = || {
        let span = Span::default();
        span.fill(10..14);
        span
    };
    model(
        (3, 3),
        set_up,
        |span, number| match number {
            0 => std::iter::from_fn(|| span.take()).collect::<Vec<_>>(),
            _ => span.steal().into_iter().flatten().collect(),
        },
        |_, chunks| {
            let mut all = chunks.concat();
            all.sort_unstable();
            assert_eq!(all, [10, 11, 12, 13]);
        },
    );
}
