//! The turn of an `ordered` loop, at one of its stations. Each waiter watches a station of its own, and the thread that
//! brings the turn learns from the same exchange whom to wake.

use crate::platform::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The turn goes round the stations in laps. A station holds 0 at first, and then 1 or 2 for the last lap that came by,
/// so that it need not be cleared in between. From here on, it holds the member that sleeps there.
const FIRST_SLEEPER: u32 = 3;

fn mark(lap: u64) -> u32 {
    1 + (lap % 2) as u32
}

#[derive(Default)]
pub struct Station(AtomicU32);

impl Station {
    #[inline]
    pub fn has_turn(&self, lap: u64) -> bool {
        self.0.load(Acquire) == mark(lap)
    }

    /// Asks to be woken. The member must then look again.
    pub fn leave_note(&self, lap: u64, member: u32) {
        _ = self.0.fetch_update(AcqRel, Relaxed, |held| (held != mark(lap)).then_some(FIRST_SLEEPER + member));
    }

    /// For the holder, before it passes the turn on. It must do so on the loop's last lap.
    #[inline]
    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Returns the member to wake.
    #[inline]
    pub fn bring_turn(&self, lap: u64) -> Option<u32> {
        self.0.swap(mark(lap), AcqRel).checked_sub(FIRST_SLEEPER)
    }
}
