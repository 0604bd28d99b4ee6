//! Threads, teams and tasks.
//!
//! Every thread that calls in has a `Thread`, which names its current `Task` and its current `Member` of a `Team`.
//! Outside any parallel region that is a team of one, so no construct has a case for "no team".

pub mod affinity;
mod affinity_format;
pub mod process;
mod surveys;
pub mod task;
pub mod team;
pub mod thread;
