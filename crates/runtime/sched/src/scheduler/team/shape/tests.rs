//! One thread plays all members of random teams, which reaches sizes and machines that the loom models cannot.

use crate::sync::hierarchy::{Child, Hierarchy, Location};
use crate::sync::members::{MemberSet, RADIX};
use crate::sync::tree::{LARGEST_RADIX, Stop, Ticket, Tree};
use fastrand::Rng;
use std::collections::BTreeSet;

/// Members lie on a machine's cores in order, from any core on and with any stride.
fn teams() -> impl Iterator<Item = (Rng, Vec<Location>)> {
    (0..300).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let (cache, caches, nodes) = (random.u32(1..30), random.u32(1..5), random.u32(1..3));
        let (first, stride, cores) = (random.u32(..100), random.u32(1..4), 2 * nodes * caches * cache);
        let locate = |core: u32| [core / cache / caches / nodes, core / cache / caches, core / cache];
        let locations = (0..random.u32(2..300)).map(|member| locate((first + stride * member) % cores)).collect();
        (random, locations)
    })
}

fn shuffled(random: &mut Rng, members: std::ops::Range<u32>) -> Vec<u32> {
    let mut members = Vec::from_iter(members);
    random.shuffle(&mut members);
    members
}

fn members_of(hierarchy: &Hierarchy, child: Child) -> Vec<u32> {
    match child {
        Child::Member(member) => vec![member],
        Child::Group(group) => {
            hierarchy.group(group).children.iter().flat_map(|&child| members_of(hierarchy, child)).collect()
        }
    }
}

#[test]
fn a_group_lies_within_one_domain_or_holds_whole_ones() {
    for (_, locations) in teams().filter(|(_, locations)| locations.len() > RADIX) {
        let hierarchy = Hierarchy::new(&locations, RADIX);
        for (group, depth) in (0..=hierarchy.root()).flat_map(|group| (1..=3).map(move |depth| (group, depth))) {
            let members = members_of(&hierarchy, Child::Group(group));
            let domains: BTreeSet<_> = members.iter().map(|&member| &locations[member as usize][..depth]).collect();
            let in_domains = locations.iter().filter(|location| domains.contains(&location[..depth])).count();
            assert!(domains.len() == 1 || in_domains == members.len(), "{locations:?}");
        }
    }
}

#[test]
fn an_order_reaches_each_worker_once() {
    for (_, locations) in teams() {
        let (hierarchy, size) = (Hierarchy::new(&locations, RADIX), locations.len() as u32);
        let (mut reached, mut pending) = (Vec::new(), vec![0]);
        while let Some(member) = pending.pop() {
            reached.push(member);
            pending.extend(hierarchy.followers(member));
        }
        reached.sort_unstable();
        assert!(reached.into_iter().eq(0..size));
    }
}

#[test]
fn a_set_gives_its_members_from_the_nearest_domain_outwards() {
    for (mut random, locations) in teams().filter(|(_, locations)| locations.len() > RADIX) {
        let (hierarchy, size) = (Hierarchy::new(&locations, RADIX), locations.len() as u32);
        let (set, mut model) = (MemberSet::new(&hierarchy), BTreeSet::new());
        for _ in 0..100 {
            let (member, start) = (random.u32(..size), random.u32(..size));
            match model.insert(member) {
                true => assert_eq!(set.insert(&hierarchy, member), model.len() == 1),
                false => model.take(&member).into_iter().for_each(|member| set.remove(&hierarchy, member)),
            }
            let mut found = Vec::new();
            set.find_near(&hierarchy, start, |member| {
                found.push(member);
                None::<()>
            });
            let own = locations[start as usize];
            let distance =
                |&member: &u32| (1..=3).filter(|&depth| locations[member as usize][..depth] != own[..depth]).count();
            assert!(found.is_sorted_by_key(distance) && hierarchy.neighbours(start).is_sorted_by_key(distance));
            found.sort_unstable();
            assert!(found.iter().eq(&model));
        }
    }
}

#[test]
fn a_barrier_releases_everyone_and_only_after_the_last_arrival() {
    for ((mut random, locations), radix) in teams().zip([RADIX, LARGEST_RADIX].into_iter().cycle()) {
        let (tree, size) = (Tree::barrier(&locations, radix), locations.len() as u32);
        for episode in 1..=3 {
            let (mut waiting, woken) = (Vec::<(u32, Stop)>::new(), std::cell::Cell::new(0));
            for party in shuffled(&mut random, 0..size) {
                assert!(waiting.iter().all(|(_, stop)| !stop.is_released()));
                let (_, stop) = waiting.push_mut((party, tree.arrive(party, episode)));
                if !stop.completed {
                    stop.leave_note(party);
                }
            }
            while let Some(index) = waiting.iter().position(|(_, stop)| stop.is_released()) {
                let (party, stop) = waiting.swap_remove(index);
                tree.release(party, &stop, |_| woken.update(|count| count + 1));
            }
            assert_eq!((waiting.len(), woken.get()), (0, size - 1));
        }
    }
}

#[test]
fn the_last_worker_completes_a_join_and_the_first_member_wins_a_claim() {
    for (mut random, locations) in teams() {
        let (tree, size) = (Tree::join(&locations, RADIX), locations.len() as u32);
        for episode in 1..=3 {
            for (arrived, worker) in (2..).zip(shuffled(&mut random, 1..size)) {
                assert_eq!([tree.arrive(worker, episode).completed, tree.is_complete(episode)], [arrived == size; 2]);
            }
            for (index, member) in shuffled(&mut random, 0..size).into_iter().enumerate() {
                assert_eq!(tree.claim(member, Ticket::start(episode).next(), || false), index == 0);
            }
        }
    }
}
