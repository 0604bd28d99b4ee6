//! Putting one thread of a team to sleep, and waking it.
//!
//! A wake-up is lost if the sleeper misses the event and the waker misses the sleeper. So the sleeper announces
//! itself, fences, and looks for the event once more; the waker publishes the event, fences, and looks for sleepers.
//! One of the two fences comes first, and the thread behind the other sees what was written before it.
//!
//! A thread that has announced itself may go on spinning for a while. Waking it then takes no system call.

use crate::platform::{AtomicU32, fence, futex_wait, futex_wake_one};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

/// Which tasks a waiting thread would run.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Wants {
    Nothing = 1,
    AnyTask = 2,
    Descendants = 3,
}

/// Where a thread that is called should look for tasks.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Errand {
    QueueOf(u32),
    Anywhere,
}

const AWAKE: u32 = 0;
const WANTS: u32 = 3;
const ASLEEP: u32 = 4;
/// The rest of the word holds the errand.
const CALLED: u32 = 8;

#[derive(Default)]
pub struct Parker(AtomicU32);

impl Parker {
    /// Sleeps until woken or for at most `limit`, unless `happened` says that there is no need. For a thread that runs no tasks.
    pub fn park(&self, limit: Option<Duration>, happened: impl FnOnce() -> bool) {
        self.announce(Wants::Nothing);
        if !happened() {
            self.sleep(limit);
        }
        self.withdraw();
    }

    pub fn announce(&self, wants: Wants) {
        self.0.swap(wants as u32, AcqRel);
        fence(SeqCst);
    }

    /// Whether the thread has announced itself, and nobody has woken it since.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.0.load(Acquire) & WANTS != 0
    }

    /// Returns when the thread has been woken, or after at most `limit`.
    pub fn sleep(&self, limit: Option<Duration>) {
        let mark = |state| (state & WANTS != 0).then_some(state | ASLEEP);
        while let Ok(state) = self.0.fetch_update(AcqRel, Acquire, mark) {
            futex_wait(&self.0, state | ASLEEP, limit);
            if limit.is_some() {
                return;
            }
        }
    }

    /// Ends the wait, and returns the errand if the thread was called.
    pub fn withdraw(&self) -> Option<Errand> {
        let state = self.0.swap(AWAKE, AcqRel);
        (state & CALLED != 0).then(|| (state / (2 * CALLED)).checked_sub(1).map_or(Errand::Anywhere, Errand::QueueOf))
    }

    /// The caller has fenced.
    #[inline]
    pub fn wake(&self) {
        if self.0.load(Relaxed) & WANTS != 0 {
            self.rouse(None, AWAKE);
        }
    }

    /// Sends the thread on an errand if it waits for such tasks, and says whether it did. The caller has fenced.
    pub fn call(&self, wants: Wants, errand: Errand) -> bool {
        let code = if let Errand::QueueOf(owner) = errand { owner + 1 } else { 0 };
        self.rouse(Some(wants), CALLED | (code * 2 * CALLED))
    }

    #[cold]
    fn rouse(&self, wants: Option<Wants>, new: u32) -> bool {
        let is_concerned = |state: u32| wants.map_or(state & WANTS != 0, |wants| state & WANTS == wants as u32);
        let before = self.0.fetch_update(AcqRel, Relaxed, |state| is_concerned(state).then_some(new));
        if before.is_ok_and(|state| state & ASLEEP != 0) {
            futex_wake_one(&self.0);
        }
        before.is_ok()
    }
}
