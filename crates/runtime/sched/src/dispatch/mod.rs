//! The state of worksharing constructs, apart from the threads that run them.

mod batches;
mod doacross;
mod iterations;
mod plan;
mod slots;

pub(crate) use doacross::Doacross;
pub use iterations::Iterations;
pub(crate) use iterations::Shares;
pub use plan::{Loop, Order, Schedule};
pub(crate) use plan::{LoopPlan, Method};
pub(crate) use slots::{Extras, Slot, Slots};

use crate::link::Link;
use crate::sync::baton::Station;
use std::cell::Cell;

/// A member's own state in its current construct. Constructs of one team do not nest.
#[derive(Default)]
pub(crate) struct Progress {
    pub cursor: slots::Cursor,
    pub slot: Cell<Option<Link<Slot>>>,
    pub plan: Cell<LoopPlan>,
    /// Of a static schedule.
    pub next_part: Cell<u64>,
    /// That of the chunk whose `ordered` regions are this member's to run.
    pub ordered: Cell<Option<Turn>>,
    /// Of an ordered loop with a guided schedule: the number of some chunk, and where it starts.
    pub guided: Cell<(u64, u64)>,
    pub batches: batches::Batches,
    pub doacross: Cell<Option<Link<Doacross>>>,
}

/// A chunk's place in an `ordered` loop. Chunks take the stations in turn, and since a member holds one chunk at a time,
/// no two wait at the same.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// Where the chunk waits and on which lap, unless it is the first or has its turn.
    pub own: Option<(Link<Station>, u64)>,
    pub next: Option<(Link<Station>, u64)>,
    /// No later chunk may come to its station.
    pub may_be_last_there: bool,
}

impl Progress {
    /// How many chunks come before the one at `start`. Each one's `end` follows from its own start.
    pub fn count_guided_chunks(&self, start: u64, end: impl Fn(u64) -> u64) -> u64 {
        while self.guided.get().1 < start {
            self.guided.update(|(number, start)| (number + 1, end(start)));
        }
        self.guided.get().0
    }
}
