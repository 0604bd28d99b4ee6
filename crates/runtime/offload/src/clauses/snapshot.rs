//! What a deferred construct reads at its directive: `firstprivate` values, pointers and Fortran's descriptors.
//!
//! gfortran maps a dummy array together with a hidden pointer or descriptor in the routine's frame. The array lives
//! until the program waits for the construct, but the frame does not, and the next call puts another pointer there.

use device::Result;
use map::{Clause, HostAddr, HostRange, POINTER_BYTES};
use sys::host_memory;

use crate::buffer::Buffer;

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
            // SAFETY: a clause names the piece, and the buffer has room for it.
            unsafe { host_memory::copy(*copy, *piece) };
        }
        Ok(Self { pieces, _buffer: buffer })
    }

    /// Where to read `range` as it was at the directive.
    pub fn locate(&self, range: HostRange) -> HostAddr {
        locate(&self.pieces, range)
    }

    /// Points a kernel's clauses at the copies: all `firstprivate` values and `scalars`, and those pointers and descriptors
    /// that are not part of the program's own data. Otherwise two constructs that one routine starts on different
    /// arrays would share the entry of its descriptor.
    pub fn stand_in(&self, clauses: &mut [Clause], scalars: &[HostRange], is_mapped: impl Fn(HostRange) -> bool) {
        let is_hidden = |&&(piece, _): &&(HostRange, HostAddr)| {
            scalars.contains(&piece) || !is_in_named_data(clauses, piece) && !is_mapped(piece)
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
                    let copy = self.locate(at.span(POINTER_BYTES));
                    // SAFETY: the snapshot has a copy of every pointer.
                    unsafe {
                        let pointee = host_memory::read_pointer(copy).plus(*bias);
                        host_memory::write(copy, &locate(&hidden, pointee.span(1)).minus(*bias).0.to_ne_bytes());
                    }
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
