//! OpenMP's device constructs and routines.

mod constructs;
mod deferred;
pub mod interop;
mod locals;
pub mod memory;
pub mod numbers;

pub use constructs::{DataConstruct, Order, Target, data_begin, data_end, move_data, target};
