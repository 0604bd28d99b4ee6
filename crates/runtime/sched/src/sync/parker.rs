//! Putting one thread of a team to sleep, and waking it.
//!
//! A wake-up is lost if the sleeper misses the event and the waker misses the sleeper. So the sleeper announces
//! itself, fences, and looks for the event once more; the waker publishes the event, fences, and looks for sleepers.
//! One of the two fences comes first, and the thread behind the other sees what was written before it.

use crate::platform::{AtomicU32, fence, futex_wait, futex_wake_one};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

/// Why a thread sleeps, so that a waker can leave alone those that its event does not concern.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Reason(u32);

const AWAKE: u32 = 0;
const KIND_BITS: u32 = 3;

impl Reason {
    /// A worker that is not in the running team. It is left out of `Sleepers`, since only mail concerns it.
    pub const RESTING: Self = Self(1);
    /// Waits for tasks of its own, and may run only their like.
    pub const CHILDREN: Self = Self(2);
    /// Waits for the team, and may run any task.
    pub const IDLE: Self = Self(3);

    /// Like `IDLE`, at a node on this level of the barrier.
    pub fn barrier(level: usize) -> Self {
        Self(Self::IDLE.0 | (level as u32 + 1) << KIND_BITS)
    }

    /// Waits until it is this iteration's turn. Distant iterations may share a reason.
    pub fn turn(iteration: u64) -> Self {
        Self(4 | (iteration as u32) << KIND_BITS)
    }

    pub fn runs_any_task(self) -> bool {
        self.0 & ((1 << KIND_BITS) - 1) == Self::IDLE.0
    }
}

/// How many of a team sleep. While none does, this line is only read, and waking costs one load.
#[derive(Default)]
pub struct Sleepers(AtomicU32);

impl Sleepers {
    #[inline]
    pub fn any(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}

#[derive(Default)]
pub struct Parker(AtomicU32);

impl Parker {
    /// Sleeps until woken, unless `happened` says that there is no need.
    pub fn park(&self, reason: Reason, sleepers: &Sleepers, happened: impl FnOnce() -> bool) {
        if reason != Reason::RESTING {
            sleepers.0.fetch_add(1, Relaxed);
        }
        self.0.swap(reason.0, AcqRel);
        fence(SeqCst);
        if happened() {
            self.claim(reason, sleepers);
        }
        while self.0.load(Acquire) != AWAKE {
            futex_wait(&self.0, reason.0, None);
        }
    }

    /// Whoever ends a sleep takes it off the count, so that wakers need not wait for the sleeper to get a core.
    fn claim(&self, reason: Reason, sleepers: &Sleepers) -> bool {
        let won = self.0.compare_exchange(reason.0, AWAKE, AcqRel, Relaxed).is_ok();
        if won && reason != Reason::RESTING {
            sleepers.0.fetch_sub(1, Relaxed);
        }
        won
    }

    /// Wakes the thread if it sleeps for a reason that is `concerned`, and says whether it did. The caller has fenced.
    #[inline]
    pub fn wake_if(&self, sleepers: &Sleepers, concerned: impl FnOnce(Reason) -> bool) -> bool {
        let state = self.0.load(Relaxed);
        state != AWAKE && concerned(Reason(state)) && self.wake_from(Reason(state), sleepers)
    }

    #[cold]
    fn wake_from(&self, reason: Reason, sleepers: &Sleepers) -> bool {
        let won = self.claim(reason, sleepers);
        if won {
            futex_wake_one(&self.0);
        }
        won
    }
}
