//! Advice on a kernel, from what ptx has counted for its lines.

use report::profile::{Advice, KernelCounts, Remedy, SourceLine};

use super::recording::Row;
use crate::locations::is_own;

/// A launch with fewer instructions, or fewer needless sectors, takes less time on a GPU than starting it does.
const LEAST_INSTRUCTIONS: u64 = 10_000;
const LEAST_EXCESS_SECTORS: u64 = 500;

pub fn advice(row: &Row) -> impl Iterator<Item = Advice> {
    // The user can do nothing about the lines of GCC's libraries.
    let own: Vec<_> = row.source_lines.iter().filter(|line| line.place.file.is_none() || is_own(&line.place)).collect();
    let (all, launches) = (KernelCounts::sum(own.iter().copied()), row.counts.launches.max(1));
    let about = |remedy, is_at_fault: fn(&KernelCounts) -> bool, message: &str, help: &str| {
        let source_lines: Vec<SourceLine> = own.iter().filter(|it| is_at_fault(&it.counts)).copied().cloned().collect();
        let excess = if remedy == Remedy::Coalesce { KernelCounts::sum(&source_lines).excess_sectors() } else { 0 };
        is_at_fault(&all).then(|| Advice {
            remedy,
            message: message.into(),
            directive: None,
            help: help.into(),
            bytes: excess.saturating_mul(KernelCounts::SECTOR_BYTES),
            place: row.place.clone(),
            related: Vec::new(),
            callers: row.callers.clone(),
            waste: Vec::new(),
            source_lines,
            ranks: Vec::new(),
        })
    };
    let scattered = about(
        Remedy::Coalesce,
        is_scattered,
        "this kernel's accesses are not coalesced",
        "let neighbouring lanes use neighbouring elements: put the loop over the contiguous index innermost, \
         or keep each member of a structure in an array of its own",
    );
    let idle = about(Remedy::FillWarps, has_idle_lanes, "most of this kernel's lanes idle", how_to_fill(row));
    let scattered = scattered.filter(|_| all.excess_sectors() / launches >= LEAST_EXCESS_SECTORS);
    scattered.into_iter().chain(idle.filter(|_| all.warp_instructions / launches >= LEAST_INSTRUCTIONS))
}

/// A request that merely starts in the middle of a sector has up to a quarter more than it needs.
fn is_scattered(counts: &KernelCounts) -> bool {
    counts.excess_sectors() >= counts.ideal_sectors.div_ceil(2).max(1)
}

fn has_idle_lanes(counts: &KernelCounts) -> bool {
    counts.lane_instructions / (KernelCounts::WARP_LANES / 2) < counts.warp_instructions
}

fn how_to_fill(row: &Row) -> &'static str {
    let uses_lanes = row.source_lines.iter().any(|line| line.counts.lane_instructions > line.counts.warp_instructions);
    match (row.is_openacc, uses_lanes) {
        (true, _) => {
            "give the innermost parallel loop `loop vector` and at least 32 iterations, with `collapse` if need be, \
             and keep neighbouring iterations on the same side of each branch"
        }
        _ if row.filling.as_ref().is_some_and(|it| it.filled) => {
            "give the combined loop more iterations, with `collapse` if need be, \
             and keep neighbouring iterations on the same side of each branch"
        }
        (false, false) => {
            "GCC gives a warp's lanes only to a `simd` loop that has no `collapse`, and only from -O1 up: \
             give the innermost parallel loop a `simd` directive of its own, or remove what keeps ferry from filling the warps"
        }
        (false, true) => {
            "move more of the work into the `simd` loop, give that at least 32 iterations for each thread, \
             and keep neighbouring iterations on the same side of each branch"
        }
    }
}
