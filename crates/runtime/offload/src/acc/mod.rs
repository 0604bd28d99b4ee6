//! OpenACC's constructs and routines.

mod constructs;
pub mod device;
pub mod profiling;
pub mod queues;
pub mod routines;

pub use constructs::{Compute, DataConstruct, Placement, compute, data_begin, data_end, declare, move_data};
pub use queues::{Async, Waits};
