//! The instructions with which a warp's lanes exchange values.

use super::members;
use super::registers::Registers;
use crate::code::{Op, SINK, Shuffle, Vote};
use crate::limits::WARP_SIZE;

/// The lane that `lane` reads from, if that is in range. `bounds` packs the segment's mask and the clamp.
fn source_lane(mode: Shuffle, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
    let (operand, clamp, segment) = (operand as usize & 31, bounds as usize & 31, (bounds as usize >> 8) & 31);
    let first = lane & segment;
    let limit = first | (clamp & !segment);
    match mode {
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= limit),
        Shuffle::Down => Some(lane + operand).filter(|&source| source <= limit),
        Shuffle::Butterfly => Some(lane ^ operand).filter(|&source| source <= limit),
        Shuffle::Index => Some(first | (operand & !segment)).filter(|&source| source <= limit),
    }
}

#[inline(never)]
pub fn shuffle(registers: &mut Registers, op: &Op, mode: Shuffle) {
    const WHOLE_WARP: u64 = 31;
    let [value, operand, bounds] = op.sources;
    if op.detail == SINK {
        let is_broadcast = matches!(mode, Shuffle::Index) && registers.uniform(bounds) == Some(WHOLE_WARP);
        let broadcast = || {
            registers.uniform(operand).filter(|_| is_broadcast).map(|lane| registers.lane(value, lane as usize & 31))
        };
        if let Some(value) = registers.uniform(value).or_else(broadcast) {
            return registers.set(op.destination, value);
        }
    }
    if let (SINK, Shuffle::Down | Shuffle::Butterfly, u32::MAX) = (op.detail, mode, registers.active)
        && let [Some(distance), Some(WHOLE_WARP)] = [operand, bounds].map(|source| registers.uniform(source))
    {
        // A step of a reduction.
        let values = registers.spread(value);
        let moved = |lane| values[source_lane(mode, lane, distance, WHOLE_WARP).unwrap_or(lane) % WARP_SIZE];
        return registers.set_alike(op.destination, &std::array::from_fn(moved));
    }
    let [values, operands, bounds] = op.sources.map(|source| registers.spread(source));
    let (mut results, mut in_range) = ([0; WARP_SIZE], [0; WARP_SIZE]);
    for lane in members(registers.active) {
        let source = source_lane(mode, lane, operands[lane], bounds[lane]);
        (results[lane], in_range[lane]) = (values[source.unwrap_or(lane)], source.is_some().into());
    }
    registers.set_alike(op.destination, &results);
    if op.detail != SINK {
        registers.set_alike(op.detail, &in_range);
    }
}

#[inline(never)]
pub fn vote(registers: &mut Registers, op: &Op, mode: Vote) {
    let holding = registers.holding(op.sources[0]);
    let results = registers.spread(op.sources[1]).map(|members| {
        let voters = members as u32 & registers.active;
        let true_votes = holding & voters;
        u64::from(match mode {
            Vote::All => (true_votes == voters).into(),
            Vote::Any => (true_votes != 0).into(),
            Vote::Uniform => (true_votes == 0 || true_votes == voters).into(),
            Vote::Ballot => true_votes,
        })
    });
    registers.set_alike(op.destination, &results);
}
