//! OpenACC's constructs and routines.

mod announce;
mod constructs;
pub mod queues;
pub mod routines;
pub mod selection;

pub use constructs::{Compute, Placement, compute, data_begin, data_end, declare, move_data};
pub use queues::{Async, Waits};
