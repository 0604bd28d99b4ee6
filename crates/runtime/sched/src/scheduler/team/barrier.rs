//! The team barrier.
//!
//! A member arrives only when all tasks that descend from its implicit task have completed. So when all have arrived
//! no task is left, and no counter of the team's tasks is needed.

use crate::scheduler::thread::Thread;
use crate::spin;
use crate::sync::parker::Reason;
use sys::sanitizer;

/// Waits for the team and its tasks. Returns true if the region has been cancelled, and then does not wait for others.
#[inline]
pub fn barrier() -> bool {
    let thread = Thread::current();
    let member = thread.member.get();
    let (team, next_phase) = (member.team, member.local.phase.get().after_barrier());
    thread.finish_implicit_task();
    if team.is_broken() {
        return team.is_cancelled();
    }
    let episode = next_phase.barriers();
    if team.size() > 1 {
        let tree = &team.shape().barrier;
        // Two keys in turn, or a slow thread would seem to follow what a fast one does after the barrier.
        let key = std::ptr::from_ref(tree).cast::<u64>().wrapping_add(episode as usize % 2);
        sanitizer::release(key);
        let stop = tree.arrive(member.number, episode);
        if !stop.completed {
            spin::hold_off(1);
            thread.help_team_until(Reason::barrier(stop.level), || stop.is_released() || team.is_cancelled());
            if team.is_cancelled() && !stop.is_released() {
                return true;
            }
        }
        tree.release(member.number, &stop, |level, below| {
            let members = &team.members()[below.start..below.end.min(team.members().len())];
            team.wake_among(members, |reason| reason == Reason::barrier(level));
        });
        sanitizer::acquire(key);
    }
    member.local.phase.set(next_phase);
    false
}

#[cfg(test)]
mod tests {
    use crate::sync::tree::{Stop, Tree};

    /// One thread plays all parties, so this reaches team sizes that the loom models and the machine cannot.
    #[test]
    fn a_tree_of_any_size_releases_everyone_and_only_after_the_last_arrival() {
        for (parties, radix_bits) in (2..=300).flat_map(|parties| [(parties, 2), (parties, 4)]) {
            let tree = Tree::barrier(parties, radix_bits);
            for episode in 1..=3 {
                let mut waiting = Vec::new();
                for party in (0..parties).map(|turn| (turn * 307 + episode) % parties) {
                    assert!(waiting.iter().all(|(_, stop): &(_, Stop)| !stop.is_released()));
                    waiting.push((party, tree.arrive(party, episode)));
                }
                while let Some(index) = waiting.iter().position(|(_, stop)| stop.is_released()) {
                    let (party, stop) = waiting.swap_remove(index);
                    tree.release(party, &stop, |_, below| assert!(below.contains(&(party as usize))));
                }
                assert!(waiting.is_empty(), "{parties} parties");
            }
        }
    }
}
