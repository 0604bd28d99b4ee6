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
use sync::baton::Station;
use sync::board::Board;
use sync::graph::{Edge, Vertex};
use sync::hierarchy::{Hierarchy, Location};
use sync::members::MemberSet;
use sync::mutex;
use sync::offer::Offer;
use sync::parker::{Errand, Parker, Wants};
use sync::queue::Queue;
use sync::span::Span;
use sync::tally::{CHILD, SUBTREE, Tally};
use sync::tree::{Ticket, Tree};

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

const ANYWHERE: [Location; 3] = [[0; 3]; 3];

/// Sleeps until `done`, as a thread that runs no tasks does.
fn wait(parker: &Parker, done: impl Fn() -> bool, leave_note: impl Fn()) {
    while !done() {
        parker.park(None, || {
            leave_note();
            fence(SeqCst);
            done()
        });
    }
}

#[test]
fn a_sleeper_is_woken() {
    model(
        (3, 2),
        <(Parker, [AtomicBool; 2])>::default,
        |(parker, events), number| match number {
            0 => wait(parker, || events.iter().all(|event| event.load(Acquire)), || {}),
            _ => {
                events[number - 1].store(true, Release);
                fence(SeqCst);
                parker.wake();
            }
        },
        |(parker, _), _| assert!(!parker.is_waiting()),
    );
}

type Barrier = (Tree, [Parker; 3], [[Cell<bool>; 3]; 2]);

/// Each party writes before each episode, and must see what all have written after it.
fn meet((tree, parkers, written): &Barrier, number: usize, parties: usize) {
    for (episode, written) in (1..).zip(written) {
        written[number].set(true);
        let stop = tree.arrive(number as u32, episode);
        if !stop.completed {
            wait(&parkers[number], || stop.is_released(), || stop.leave_note(number as u32));
        }
        tree.release(number as u32, &stop, |sleeper| parkers[sleeper as usize].wake());
        assert!(written[..parties].iter().all(Cell::get));
    }
}

#[test]
fn a_flat_barrier_holds_everyone_and_can_be_used_again() {
    let set_up = || (Tree::barrier(&ANYWHERE[..2], 2), Default::default(), Default::default());
    model((2, 3), set_up, |barrier, number| meet(barrier, number, 2), |_, _| {});
}

#[test]
fn a_barrier_of_two_levels_holds_everyone_and_can_be_used_again() {
    let set_up = || (Tree::barrier(&ANYWHERE, 2), Default::default(), Default::default());
    model((3, 2), set_up, |barrier, number| meet(barrier, number, 3), |_, _| {});
}

#[test]
fn one_arrival_completes_a_join_and_sees_what_all_did() {
    model(
        (3, 4),
        || (Tree::join(&[[0; 3]; 4], 2), <[Cell<bool>; 3]>::default()),
        |(tree, written), number| {
            written[number].set(true);
            let completed = tree.arrive(number as u32 + 1, 1).completed;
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
        || Tree::barrier(&ANYWHERE, 2),
        |tree, party| {
            let first = Ticket::start(7).next();
            [first, first.next()].map(|ticket| u32::from(tree.claim(party as u32, ticket, || false)))
        },
        |_, won| assert_eq!([0, 1].map(|number| won.iter().map(|won| won[number]).sum::<u32>()), [1, 1]),
    );
}

#[test]
fn the_turn_goes_round_in_order() {
    model(
        (2, 3),
        <([Station; 2], [Parker; 2], Cell<usize>)>::default,
        |(stations, parkers, next), number| {
            for (lap, chunk) in (0..).zip([number, number + 2]) {
                let station = &stations[number];
                if chunk > 0 {
                    wait(&parkers[number], || station.has_turn(lap), || station.leave_note(lap, number as u32));
                }
                assert_eq!(next.replace(chunk + 1), chunk);
                if let Some(sleeper) = stations[1 - number].bring_turn(lap + number as u64) {
                    fence(SeqCst);
                    parkers[sleeper as usize].wake();
                }
            }
        },
        |(_, _, next), _| assert_eq!(next.get(), 4),
    );
}

#[test]
fn each_member_on_offer_goes_to_the_leader_or_to_its_worker() {
    let set_up = || {
        let offer = Offer::default();
        offer.begin_watch();
        offer
    };
    model(
        (2, 5),
        set_up,
        |offer, number| match number {
            0 if offer.open(4) => std::iter::from_fn(|| offer.take(4)).collect(),
            0 => vec![1, 2, 3],
            _ => offer.end_watch(offer.look(), 4).into_iter().flatten().collect(),
        },
        |_, members| assert_eq!(members.concat(), [1, 2, 3]),
    );
}

/// Members 1 and 2 share a group below the root.
fn two_levels() -> (Hierarchy, MemberSet) {
    let hierarchy = Hierarchy::new(&ANYWHERE, 2);
    let set = MemberSet::new(&hierarchy);
    (hierarchy, set)
}

#[test]
fn a_member_can_be_found_for_as_long_as_it_is_in_the_set() {
    model(
        (2, 5),
        two_levels,
        |(hierarchy, set), number| {
            let member = number as u32 + 1;
            set.insert(hierarchy, member);
            assert!(set.find_near(hierarchy, 0, |found| (found == member).then_some(())).is_some());
            set.remove(hierarchy, member);
        },
        |(_, set), _| assert!(set.is_empty()),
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
        Queue::<u32>::default,
        |queue, number| {
            (1..=2).filter(|_| number == 0).for_each(|task| queue.with(|contents| contents.items.push_back(task)));
            [queue.try_with(|contents| contents.items.pop_front()), queue.with(|contents| contents.items.pop_back())]
        },
        |queue, taken| {
            let left = queue.with(|contents| contents.items.clone());
            let mut all: Vec<_> = taken.into_iter().flatten().flatten().chain(left).collect();
            all.sort_unstable();
            assert_eq!(all, [1, 2]);
        },
    );
}

/// Member 0 queues two tasks, and the last member must get both, however long it sleeps. The queue may be listed or not
/// when the second comes.
fn hand_over_tasks((board, queue, parker): &(Board, Queue<u32>, Parker), number: usize) {
    let thief = board.hierarchy.seats().len() as u32 - 1;
    let take = |_| {
        queue.with(|contents| {
            let task = contents.items.pop_front();
            board.note_taken(0, contents);
            task
        })
    };
    for task in [7, 8] {
        if number == 0 {
            queue.with(|contents| {
                contents.items.push_back(task);
                board.list(0, contents);
            });
            board.call_idle(0, Errand::QueueOf(0), |_| parker);
            continue;
        }
        let mut found = None;
        while found.is_none() {
            board.stand_by(thief, parker, Wants::AnyTask);
            found = board.search(thief, take);
            if found.is_none() {
                parker.sleep(None);
            }
            board.stand_down(thief, parker, Wants::AnyTask);
        }
        assert_eq!(found, Some(task));
    }
}

#[test]
fn a_queued_task_and_a_sleeper_find_each_other() {
    let check = |(board, ..): &(Board, _, _), _| assert!(!board.is_wanted(Wants::AnyTask));
    model((2, 3), || (Board::new(&[[0; 3]; 2]), Queue::default(), Parker::default()), hand_over_tasks, check);
    model((2, 2), || (Board::new(&[[0; 3]; 8]), Queue::default(), Parker::default()), hand_over_tasks, check);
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
