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
use std::cell::Cell;

/// A member's own state in its current construct. Constructs of one team do not nest.
#[derive(Default)]
pub(crate) struct Progress {
    pub cursor: slots::Cursor,
    pub slot: Cell<Option<Link<Slot>>>,
    pub plan: Cell<LoopPlan>,
    /// Of a static schedule.
    pub next_part: Cell<u64>,
    /// The iterations whose `ordered` regions are this member's to run.
    pub ordered: Cell<Option<(u64, u64)>>,
    pub batches: batches::Batches,
    pub doacross: Cell<Option<Link<Doacross>>>,
}
