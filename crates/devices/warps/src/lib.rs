//! Fills the warps of GCC's OpenMP kernels.
//!
//! Without `simd`, GCC runs an OpenMP thread on one lane of a warp. Where a combined loop leaves the numbers of teams and
//! threads to the runtime, OpenMP also allows a team of one thread for each iteration. This crate adds a kernel that runs
//! such teams, one to a CUDA thread. It only appends to the image, so the original kernel is still there.

#![forbid(unsafe_code)]

mod atomics;
mod flow;
mod frame;
mod image;
mod ir;
mod kernel;
mod lane;
mod obstacle;
mod reduction;
mod schedule;
mod simplify;
mod teams;

use std::borrow::Cow;

pub use obstacle::Obstacle;

/// Part of the key of a cached image. Raise it when the same image is rewritten differently.
pub const REVISION: u32 = 1;
/// What follows a kernel's name in that of its filled form, whose one parameter is the kernel's first.
pub const SUFFIX: &str = "$filled";
/// A filled kernel takes blocks with 32 threads along x and warps along y, up to this many threads.
pub const MOST_BLOCK_THREADS: u32 = 256;
/// The most threads in its grid.
pub const MOST_THREADS: u32 = 1 << 22;

pub struct Filled<'a> {
    pub units: Vec<Cow<'a, [u8]>>,
    /// Every OpenMP kernel, with what keeps it from being filled.
    pub kernels: Vec<(String, Option<Obstacle>)>,
}

/// `units` are the PTX texts that are linked together.
pub fn fill<'a>(units: &[&'a [u8]]) -> Filled<'a> {
    let texts: Vec<Cow<str>> = units.iter().map(|unit| String::from_utf8_lossy(unit)).collect();
    let image = image::Image::index(&texts);
    let mut additions = lane::Additions::new(&image);
    let kernels =
        image.kernels().map(|(name, code)| (name.to_owned(), kernel::fill(name, code, &mut additions).err())).collect();
    let append = |(&unit, addition): (&&'a [u8], String)| {
        if addition.is_empty() {
            return Cow::Borrowed(unit);
        }
        let (text, zeros) = unit.split_at(unit.iter().position(|&byte| byte == 0).unwrap_or(unit.len()));
        Cow::Owned([text, b"\n", addition.as_bytes(), zeros].concat())
    };
    Filled { units: units.iter().zip(additions.into_texts()).map(append).collect(), kernels }
}
