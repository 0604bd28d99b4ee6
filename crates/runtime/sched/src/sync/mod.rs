//! The protocols between threads. They know nothing of OpenMP and use only `crate::platform`, so that
//! `tests/models` can compile them against loom.

pub mod baton;
pub mod board;
pub mod graph;
pub mod hierarchy;
pub mod members;
pub mod mutex;
pub mod offer;
pub mod parker;
pub mod queue;
pub mod span;
pub mod tally;
pub mod tree;
