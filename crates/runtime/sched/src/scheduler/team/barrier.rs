//! The team barrier.
//!
//! A member arrives only when all tasks that descend from its implicit task have completed. So when all have arrived
//! no task is left, and no counter of the team's tasks is needed.

use crate::scheduler::thread::Thread;
use crate::spin;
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
            thread.help_team_until(|| stop.is_released() || team.is_cancelled(), || stop.leave_note(member.number));
            if team.is_cancelled() && !stop.is_released() {
                return true;
            }
        }
        tree.release(member.number, &stop, |sleeper| team.wake(sleeper));
        sanitizer::acquire(key);
    }
    member.local.phase.set(next_phase);
    false
}
