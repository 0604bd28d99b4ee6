//! Which OpenMP kernels may run together.
//!
//! GCC's device code keeps a launch's numbers of threads and of teams in global variables, since libgomp runs one kernel
//! at a time. Kernels that store the same values there do each other no harm. Any others must take turns.
//!
//! All that a launch needs to know is in one word. The race to avoid is a waiter that goes to sleep just after the last
//! kernel has left. So a waiter marks the very word that refused it, and holds the lock from then until it sleeps. The
//! last to leave either changes the word first, and the marking fails, or sees the mark and takes the lock.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
#[cfg(not(all(loom, test)))]
use std::sync::{Condvar, Mutex, atomic::AtomicU64};

#[cfg(all(loom, test))]
use loom::sync::{Condvar, Mutex, atomic::AtomicU64};

/// What a kernel stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub threads: u8,
    pub teams: u32,
}

impl Shape {
    /// It has no `teams` construct.
    pub const NO_TEAMS: u32 = 0;
    /// Only the kernel knows their number.
    pub const UNKNOWN_TEAMS: u32 = u32::MAX;

    #[inline]
    fn joined_by(self, other: Self) -> Option<Self> {
        let teams = match (self.teams, other.teams) {
            (Self::NO_TEAMS, teams) | (teams, Self::NO_TEAMS) => teams,
            (own, others) if own == others && own != Self::UNKNOWN_TEAMS => own,
            _ => return None,
        };
        (self.threads == other.threads).then_some(Self { teams, ..self })
    }
}

/// The word's lowest bits count the running kernels. Above this mark lies the shape of all since nothing ran.
const HAS_WAITERS: u64 = 1 << 23;
const RUNNING: u64 = HAS_WAITERS - 1;

/// The word once a kernel of this shape has joined, without the mark.
#[inline]
fn admit(word: u64, shape: Shape) -> Option<u64> {
    let (running, theirs) = (word & RUNNING, Shape { threads: (word >> 24) as u8, teams: (word >> 32) as u32 });
    let Shape { threads, teams } = if running == 0 { shape } else { theirs.joined_by(shape)? };
    Some(u64::from(teams) << 32 | u64::from(threads) << 24 | (running + 1))
}

#[derive(Default)]
pub struct Turns {
    word: AtomicU64,
    waiters: Mutex<usize>,
    has_emptied: Condvar,
}

impl Turns {
    /// Waits until a kernel of this shape may start.
    #[inline]
    pub fn enter(&self, shape: Shape) {
        // A newcomer does not pass those who wait, or a steady stream of one shape would starve the others.
        let admit_newcomer = |word| admit(word, shape).filter(|_| word & HAS_WAITERS == 0);
        if self.word.fetch_update(AcqRel, Acquire, admit_newcomer).is_err() {
            self.wait_to_enter(shape);
        }
    }

    #[cold]
    fn wait_to_enter(&self, shape: Shape) {
        let mut waiters = self.waiters.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_its_turn = *waiters == 0;
        loop {
            let (mark, mut is_admitted) = (if *waiters > 0 { HAS_WAITERS } else { 0 }, false);
            let _ = self.word.fetch_update(AcqRel, Acquire, |word| {
                let admitted = admit(word, shape).filter(|_| is_its_turn || word & RUNNING == 0);
                is_admitted = admitted.is_some();
                Some(admitted.map_or(word | HAS_WAITERS, |word| word | mark))
            });
            if is_admitted {
                return;
            }
            *waiters += 1;
            waiters = self.has_emptied.wait(waiters).unwrap_or_else(PoisonError::into_inner);
            (*waiters, is_its_turn) = (*waiters - 1, true);
        }
    }

    /// The kernel has ended.
    #[inline]
    pub fn leave(&self) {
        if self.word.fetch_sub(1, AcqRel) & (HAS_WAITERS | RUNNING) == HAS_WAITERS | 1 {
            drop(self.waiters.lock());
            self.has_emptied.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_run_together_only_if_they_store_the_same_values() {
        let admitted = |shapes: &[(u8, u32)]| {
            let join = |word: &mut u64, &(threads, teams)| admit(*word, Shape { threads, teams }).map(|it| *word = it);
            shapes.iter().scan(0, join).count()
        };
        let (none, unknown) = (Shape::NO_TEAMS, Shape::UNKNOWN_TEAMS);
        assert_eq!(admitted(&[(8, none), (8, 4), (8, none), (8, 4), (8, 5)]), 4);
        assert_eq!(admitted(&[(8, 4), (2, 4)]), 1);
        assert_eq!(admitted(&[(8, unknown), (8, none), (8, unknown)]), 2);
    }
}

#[cfg(all(loom, test))]
mod loom_model {
    use super::*;
    use loom::sync::Arc;

    #[test]
    fn every_kernel_gets_its_turn_and_keeps_its_number_of_teams() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let shared = Arc::new((Turns::default(), Mutex::new(0)));
            let kernels = [1, 1, 2].map(|teams| {
                let shared = shared.clone();
                loom::thread::spawn(move || {
                    let (turns, device_variable) = &*shared;
                    turns.enter(Shape { threads: 8, teams });
                    *device_variable.lock().unwrap() = teams;
                    assert_eq!(*device_variable.lock().unwrap(), teams);
                    turns.leave();
                })
            });
            kernels.into_iter().for_each(|kernel| kernel.join().unwrap());
        });
    }
}
