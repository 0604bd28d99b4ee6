//! The shape of a launch.

use device::{Error, Result};

use crate::context::Context;
use crate::kernel::LoadedKernel;

pub const WARP: u32 = 32;
const DEFAULT_THREADS: u32 = 8;
/// A card hides its memory's latency behind many warps. On a core, each only adds the cost of starting it.
const TEAMS_PER_CORE: u32 = 1;
const GANGS_PER_CORE: u32 = 4;
/// Only iterations that different threads run can be seen to race. An odd number of teams splits a loop at odd places.
const LEAST_FOR_RACES: u32 = 7;
/// A vector longer than a warp needs one of a block's 16 barriers for each worker, and the block needs one itself.
const MOST_WORKERS_WITH_LONG_VECTORS: u32 = 15;

fn on_cores(context: &Context, per_core: u32) -> u32 {
    let blocks = per_core * context.multiprocessors;
    if events::needs(events::Needs::RACES) { blocks.max(LEAST_FOR_RACES) | 1 } else { blocks }
}

/// An OpenMP thread is a warp, and a team a block. No more blocks are started than the card holds at once: each block
/// needs stacks, and GCC's code runs further teams in turn.
#[inline]
pub fn teams(context: &Context, kernel: &LoadedKernel, teams: u32, threads: u32) -> (u32, u32) {
    let threads = if threads == 0 { DEFAULT_THREADS } else { threads }.min(kernel.most_threads / WARP).clamp(1, WARP);
    if teams == 1 {
        return (1, threads);
    }
    let resident =
        (context.registers_per_multiprocessor / (kernel.registers * WARP * threads)).max(1) * context.multiprocessors;
    let usual = if context.is_emulated { on_cores(context, TEAMS_PER_CORE) } else { resident };
    (if teams == 0 { usual } else { teams.min(resident) }, threads)
}

/// The blocks of a filled kernel, and their warps: as many as the card holds at once.
pub fn filled(context: &Context, (grid, block): (u32, u32)) -> (u32, u32) {
    // A core runs one warp after another, each through the whole array. Two still combine their reductions as on a card.
    let (blocks, block) =
        if context.is_emulated { (on_cores(context, TEAMS_PER_CORE), 2 * WARP) } else { (grid, block) };
    let block = block.clamp(WARP, warps::MOST_BLOCK_THREADS);
    (blocks.min(warps::MOST_THREADS / block), block / WARP)
}

/// OpenACC's gangs, workers and vector length. What the compiler has fixed comes first, then the construct's wishes.
#[inline]
pub fn gangs(context: &Context, kernel: &LoadedKernel, asked: [u32; 3]) -> Result<[u32; 3]> {
    let defaults = device::settings::default_dimensions();
    let given = |axis: usize| [kernel.dimensions[axis], asked[axis]].into_iter().find(|&size| size > 0);
    let default = |axis: usize| Some(defaults[axis]).filter(|&size| size > 0);
    let (grid, block) = kernel.occupancy;
    let vector = given(2).unwrap_or(WARP);
    let most_workers = if vector > WARP { MOST_WORKERS_WITH_LONG_VECTORS } else { u32::MAX };
    let workers = given(1).or(default(1)).unwrap_or((block / vector).clamp(1, most_workers));
    // Twice as many warps as fill the card, which evens out gangs that take different times.
    let usual = if context.is_emulated { on_cores(context, GANGS_PER_CORE) } else { 2 * grid * (block / WARP) };
    let gangs = given(0).or(default(0)).unwrap_or(usual.max(1));
    if workers.saturating_mul(vector) > kernel.most_threads || workers > most_workers {
        return Err(too_large(kernel, workers, vector, most_workers));
    }
    Ok([gangs, workers, vector])
}

#[cold]
fn too_large(kernel: &LoadedKernel, workers: u32, vector: u32, most_workers: u32) -> Error {
    let name = kernel.name.to_string_lossy();
    Error::new(format_args!("the GPU cannot launch {name} with num_workers({workers}) and vector_length({vector})"))
        .help(format_args!(
            "with that vector length it can have at most {} workers",
            (kernel.most_threads / vector).min(most_workers)
        ))
}
