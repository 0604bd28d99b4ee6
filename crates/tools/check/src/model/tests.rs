//! Random programs, judged by the models and by oracles that see every access.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Side::{self, Device, Host};
use super::budget::Budget;
use super::history::{Copies, History, Problem};
use super::order::{Order, Owner, Use};

struct Words([Vec<u8>; 2]);

impl Copies for Words {
    fn read(&self, side: Side, offsets: Range<usize>) -> Option<Vec<u8>> {
        self.0[side as usize].get(offsets).map(Vec::from)
    }
}

/// The data lies across two chunks. As with a real source, the history hears only of writes to flagged bytes.
#[test]
fn a_read_is_reported_exactly_if_one_memory_would_give_another_value() {
    const WORDS: usize = 6;
    let mut reports = 0;
    for seed in 0..3000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (mut history, mut copies) = (History::new(4096 - 24, 8 * WORDS), Words([vec![0; 8 * WORDS], Vec::new()]));
        copies.0[1] = copies.0[0].clone();
        history.equal(0..8 * WORDS, &copies);
        // A word whose newest value has been overwritten by a transfer may have the same one by chance.
        let (mut newest, mut is_lost) = ([0u8; WORDS], [false; WORDS]);
        for _ in 0..60 {
            let (side, word) = (if random.bool() { Host } else { Device }, random.usize(..WORDS));
            let (bytes, at) = (8 * word..8 * word + 8, 8 * word);
            match random.u8(..8) {
                0..3 => {
                    if !history.flags(side, bytes.clone(), &copies).is_empty() {
                        history.written(side, bytes, |_| true, &copies);
                    }
                    (newest[word], is_lost[word]) = (random.u8(..3), false);
                    copies.0[side as usize][at] = newest[word];
                }
                3 => {
                    let stale = history.flags(Host, bytes.clone(), &copies);
                    copies.0[1][at] = copies.0[0][at];
                    history.equal(bytes, &copies);
                    stale.iter().for_each(|flags| history.lose(flags));
                    is_lost[word] |= !stale.is_empty();
                }
                4 => {
                    copies.0[0][at] = copies.0[1][at];
                    history.equal(bytes, &copies);
                    (newest[word], is_lost[word]) = (copies.0[1][at], false);
                }
                _ => {
                    let found = history.check_read(side, bytes, false, &copies).map(|(problem, _)| problem);
                    let problem = if is_lost[word] { Problem::Lost } else { Problem::Stale };
                    assert_eq!(found, (copies.0[side as usize][at] != newest[word]).then_some(problem), "seed {seed}");
                    reports += u32::from(found.is_some());
                }
            }
        }
    }
    assert!(reports > 10_000);
}

#[test]
fn a_dropped_result_stays_stale_until_it_is_overwritten() {
    let (mut history, mut copies) = (History::new(0x1000, 16), Words([vec![1; 16], vec![1; 16]]));
    history.equal(0..16, &copies);
    copies.0[1][8] = 2;
    assert_eq!(history.drop_device(&copies).len(), 1);
    copies.0[1].clear();
    assert_eq!(history.check_read(Host, 0..8, false, &copies), None);
    assert_eq!(history.check_read(Host, 8..16, false, &copies), Some((Problem::Lost, 8)));
    history.written(Host, 8..16, |_| true, &copies);
    assert_eq!(history.check_read(Host, 8..16, false, &copies), None);
}

#[test]
fn padding_is_no_mistake_to_copy_but_one_to_read() {
    let mut history = History::new(0x1000, 256);
    let mut copies = Words([vec![0; 256], history.poison(&(0..256))]);
    history.begin_unwritten(&copies);
    [0..12, 16..128].into_iter().for_each(|written| copies.0[1][written].fill(7));
    assert_eq!(history.check_read(Device, 0..16, false, &copies), None);
    assert_eq!(history.check_read(Device, 12..16, true, &copies), None);
    assert_eq!(history.check_read(Device, 12..16, false, &copies), Some((Problem::Unwritten, 12)));
    assert_eq!(history.check_read(Device, 0..256, false, &copies), Some((Problem::Unwritten, 128)));
}

/// The oracle keeps the set of all work that each queue, each task and the host come after.
#[test]
fn work_conflicts_exactly_if_no_chain_of_waits_orders_it() {
    let mut conflicts = 0;
    for seed in 0..2000 {
        let (random, mut order) = (&mut fastrand::Rng::with_seed(seed), Order::default());
        let (mut queues, mut host) = ([(); 3].map(|()| BTreeSet::new()), BTreeSet::new());
        let mut tasks: Vec<((usize, bool), BTreeSet<usize>)> = Vec::new();
        let mut work: Vec<(usize, bool)> = Vec::new();
        for _ in 0..30 {
            let [one, other] = [(); 2].map(|()| random.usize(..3));
            let is_other = |_, owner| owner == Owner::Queue { device: 0, queue: other as i32 };
            let (timeline, before) = match random.u8(..10) {
                0 => {
                    order.host_waits(is_other);
                    host.extend(&queues[other]);
                    continue;
                }
                1 => {
                    order.host_waits(|_, owner| owner == Owner::Tasks { thread: 1 });
                    tasks.drain(..).for_each(|(_, before)| host.extend(before));
                    continue;
                }
                2 | 3 => {
                    let waiter = order.queue(0, one as i32);
                    order.waits(waiter, is_other);
                    queues[one] = &queues[one] | &queues[other];
                    continue;
                }
                4..7 => (order.queue(0, one as i32), &mut queues[one]),
                _ => {
                    let own = (one, one == 0 || other == 0);
                    let follows =
                        |(address, writes): (usize, bool)| (writes || own.1) && (address * one == 0 || address == one);
                    let before = tasks.iter().filter(|it| follows(it.0)).flat_map(|it| it.1.clone()).collect();
                    tasks.push((own, before));
                    (order.begin_task(1, &[own]), &mut tasks.last_mut().unwrap().1)
                }
            };
            let (byte, writes) = (random.usize(..4), random.bool());
            let kind = if writes { Use::Write } else { Use::Read };
            let is_conflict = |(number, earlier): (usize, &(usize, bool))| {
                earlier.0 == byte && (earlier.1 || writes) && !before.contains(&number) && !host.contains(&number)
            };
            let is_found = order.unordered(Some(timeline), None, byte..byte + 1).any(|it| it.conflicts_with(kind));
            assert_eq!(is_found, work.iter().enumerate().any(is_conflict), "seed {seed}");
            conflicts += u32::from(is_found);
            order.record(timeline, None, byte..byte + 1, kind, ());
            before.insert(work.len());
            work.push((byte, writes));
        }
    }
    assert!(conflicts > 5000);
}

#[test]
fn costly_data_leaves_credit_for_other_data() {
    let mut budget = Budget::default();
    let first = budget.allowance((2, 0));
    while budget.allowance((1, 0)) > 0 {
        budget.charge((1, 0), 1);
    }
    assert!(budget.allowance((2, 0)) >= first / 2);
    budget.earn_for_launch(1 << 30);
    assert!(budget.allowance((1, 0)) > 0);
}
