//! The protocols between threads. They know nothing of OpenMP and use only `crate::platform`, so that
//! `tests/models` can compile them against loom.

pub mod graph;
pub mod mutex;
pub mod parker;
pub mod queue;
pub mod span;
pub mod tally;
pub mod tree;

/// Gives a value two cache lines of its own, because processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
