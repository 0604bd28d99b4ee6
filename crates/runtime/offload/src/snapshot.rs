//! What a deferred construct reads at its directive: `firstprivate` values, pointers and Fortran's descriptors.
//!
//! gfortran maps a dummy array together with a hidden pointer or descriptor in the routine's frame. The array lives
//! until the program waits for the construct, but the frame does not, and the next call puts another pointer there.

use map::{Clause, HostAddr, HostRange, Origin, POINTER_BYTES};

use crate::host_memory::{self, Buffer};
use crate::{Result, Target};

const ALIGN: usize = 16;

pub(crate) struct Snapshot {
    /// Each piece, and where its copy is.
    pieces: Vec<(HostRange, HostAddr)>,
    _buffer: Buffer,
}

/// The bytes that the runtime itself reads for a clause.
fn bytes_read(clause: &Clause) -> Option<HostRange> {
    match *clause {
        Clause::Private { section, .. } => Some(section),
        Clause::Data { .. } | Clause::IfPresent { .. } | Clause::UseDevice { .. } => None,
        _ => clause.section(),
    }
}

impl Snapshot {
    /// Also takes the data in `scalars`. `None` if that leaves nothing to take.
    #[inline]
    pub fn take(clauses: &[Clause], scalars: &[HostRange]) -> Result<Option<Self>> {
        let is_needed = !scalars.is_empty() || clauses.iter().any(|clause| bytes_read(clause).is_some());
        is_needed.then(|| Self::copy(clauses, scalars)).transpose()
    }

    fn copy(clauses: &[Clause], scalars: &[HostRange]) -> Result<Self> {
        let mut pieces: Vec<(HostRange, HostAddr)> = Vec::new();
        let mut len = 0;
        for piece in clauses.iter().filter_map(bytes_read).chain(scalars.iter().copied()) {
            // A descriptor's pointers follow it.
            if pieces.last().is_none_or(|(last, _)| !last.covers(piece)) {
                pieces.push((piece, HostAddr(len)));
                len += piece.len.next_multiple_of(ALIGN);
            }
        }
        let buffer = Buffer::new(len, ALIGN)?;
        for (piece, copy) in &mut pieces {
            *copy = buffer.start().plus(copy.0);
            host_memory::copy(*copy, *piece);
        }
        Ok(Self { pieces, _buffer: buffer })
    }

    /// Where to read `range` as it was at the directive.
    pub fn locate(&self, range: HostRange) -> HostAddr {
        locate(&self.pieces, range)
    }

    /// Makes a `target` construct use the copies of its `firstprivate` values, and map those of its scalars, and of the pointers
    /// and descriptors that are not part of the program's own data. Two constructs that were given different arrays by one
    /// routine then cannot meet in one entry.
    pub fn stand_in(&self, clauses: &mut [Clause], scalars: &[HostRange], device: Option<&Target>) {
        let is_hidden = |&&(piece, _): &&(HostRange, HostAddr)| {
            let is_mapped = |target: &Target| {
                target.is_link(piece.start)
                    || target
                        .inspect_map(|map| map.entry_overlapping(piece).is_some_and(|it| it.origin != Origin::Compiler))
            };
            scalars.contains(&piece) || !is_in_named_data(clauses, piece) && !device.is_some_and(is_mapped)
        };
        let hidden: Vec<_> = self.pieces.iter().filter(is_hidden).copied().collect();
        for clause in clauses {
            match clause {
                Clause::Private { section, .. } => section.start = self.locate(*section),
                Clause::Descriptor { section, .. } | Clause::Data { section, .. } => {
                    section.start = locate(&hidden, *section)
                }
                Clause::Pointer { at, bias, .. } | Clause::AlwaysPointer { at, bias } => {
                    // A reference may lead to a descriptor that has moved.
                    let (copy, mut value) = (self.locate(at.span(POINTER_BYTES)), [0; POINTER_BYTES]);
                    host_memory::read(copy, &mut value);
                    let target = HostAddr(usize::from_ne_bytes(value)).plus(*bias);
                    host_memory::write(copy, &locate(&hidden, target.span(1)).minus(*bias).0.to_ne_bytes());
                    *at = locate(&hidden, at.span(POINTER_BYTES));
                }
                _ => {}
            }
        }
    }
}

fn locate(pieces: &[(HostRange, HostAddr)], range: HostRange) -> HostAddr {
    let piece = pieces.iter().find(|(piece, _)| piece.covers(range));
    piece.map_or(range.start, |(piece, copy)| copy.plus(range.start.offset_from(piece.start)))
}

/// Whether the region can reach `piece` by its place in other data, so that it must keep that place.
fn is_in_named_data(clauses: &[Clause], piece: HostRange) -> bool {
    let overlaps = |clause: &Clause| clause.section().is_some_and(|section| section.or_first_byte().overlaps(piece));
    clauses.iter().enumerate().any(|(index, clause)| match *clause {
        Clause::Struct { members, .. } => clauses[index + 1..].iter().take(members).any(overlaps),
        Clause::Private { section, .. } => section.overlaps(piece),
        Clause::Descriptor { .. } | Clause::Pointer { .. } | Clause::AlwaysPointer { .. } => false,
        _ => overlaps(clause),
    })
}
