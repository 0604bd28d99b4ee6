//! Finds the Fortran array descriptor of a pointer that is being attached. Its bounds go to the device with it.

use crate::{Clause, HostAddr, HostRange, Memory};

/// gfortran's descriptor has five words, then three for each dimension: stride, lower bound and upper bound.
const HEAD_BYTES: usize = 40;
const DIMENSION_BYTES: usize = 24;
const HIGHEST_RANK: usize = 15;

/// The descriptor of the pointer at `at`, which lies in the mapped data `holder`.
#[inline]
pub(crate) fn of_pointer(
    at: HostAddr,
    clauses: &[Clause],
    holder: HostRange,
    memory: &impl Memory,
) -> Option<HostRange> {
    let named = clauses.iter().find_map(|clause| match *clause {
        Clause::Descriptor { section, .. } if section.contains(at) => Some(section),
        _ => None,
    });
    let room = holder.end().offset_from(at);
    named.filter(|&section| holder.covers(section)).or_else(|| recognise(at, room, memory))
}

/// For an `attach` clause, `acc_attach` and the components of a mapped derived type, GCC passes only the pointer's address.
/// A descriptor's fields are redundant enough to tell it from other data: its offset follows from its bounds.
#[inline]
fn recognise(at: HostAddr, room: usize, memory: &impl Memory) -> Option<HostRange> {
    if room < HEAD_BYTES + DIMENSION_BYTES {
        return None;
    }
    let word = |offset: usize| memory.read_host_pointer(at.plus(offset)).0;
    let [version @ .., rank, kind, _, _] = word(24).to_le_bytes();
    let (rank, len) = (usize::from(rank), HEAD_BYTES + usize::from(rank) * DIMENSION_BYTES);
    if u32::from_le_bytes(version) > 1 || !(1..=HIGHEST_RANK).contains(&rank) || !(1..32).contains(&kind) || len > room
    {
        return None;
    }
    let (offset, element_bytes, span) = (word(8), word(16), word(32));
    let dimensions = (HEAD_BYTES..len).step_by(DIMENSION_BYTES);
    let first =
        dimensions.fold(offset, |sum, dimension| sum.wrapping_add(word(dimension).wrapping_mul(word(dimension + 8))));
    (first == 0 && word(HEAD_BYTES) != 0 && (1..=span).contains(&element_bytes)).then(|| at.span(len))
}
