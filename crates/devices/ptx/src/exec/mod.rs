//! Runs a kernel: blocks on all cores, a block's warps in turn, and a warp's lanes together.

mod access;
mod block;
mod builtins;
mod collective;
mod grid;
mod printf;
mod registers;
mod step;
mod warp;

use crate::error::Error;
use crate::inspect::Line;

pub use grid::Launch;
pub use registers::{LaneKernel, Lanes, Registers};

/// Why a kernel stopped.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    /// What happened. On its way out it gains lines that say where.
    pub text: String,
    /// What was read, written or called, or 0.
    pub address: u64,
    /// The calls that have a source line, innermost first.
    pub lines: Vec<Line>,
    lane: Option<usize>,
}

type Step<T = ()> = Result<T, Box<Fault>>;

#[cold]
fn fault<T>(error: Error, lane: Option<usize>, text: impl Into<String>) -> Step<T> {
    fault_at(0, error, lane, text)
}

#[cold]
fn fault_at<T>(address: u64, error: Error, lane: Option<usize>, text: impl Into<String>) -> Step<T> {
    Err(Box::new(Fault { error, text: text.into(), address, lines: Vec::new(), lane }))
}

/// The numbers of a mask's set bits, rising.
#[inline(always)]
pub fn members(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let next = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        next
    })
}

/// The coordinates of the `index`th thread of a block, or block of a grid.
fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u64; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [index % x, index / x % y, index / (x * y)]
}
