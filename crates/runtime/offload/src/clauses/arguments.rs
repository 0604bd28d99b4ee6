//! A region's argument block: one word for each clause, then the `firstprivate` copies.

use device::Result;
use map::{Clause, DeviceAddr, HostAddr, Map, Motion};
use smallvec::SmallVec;
use sys::host_memory;

use super::Clauses;
use crate::buffer::Buffer;

const WORD: usize = 8;
const INLINE_BYTES: usize = 256;

pub(crate) const LARGEST_SCALAR: usize = 16;

/// GCC passes OpenACC's `firstprivate` as `copyin`. A scalar that would be on the device for this kernel alone is the
/// same either way, so it goes in the argument block, where it needs no entry and no transfer of its own.
#[inline]
pub(crate) fn make_scalars_private(clauses: &mut [Clause], map: &Map) {
    for index in 0..clauses.len() {
        if let Clause::Data { section, align, motion: Motion::TO } = clauses[index]
            && (1..=LARGEST_SCALAR).contains(&section.len)
            && stands_alone(clauses, index)
            && map.entry_overlapping(section).is_none()
            && !map.is_link(section.start)
        {
            clauses[index] = Clause::Private { section, align };
        }
    }
}

/// Whether the region can reach this clause's data only through its own argument: no other clause names it, or
/// has a pointer to it, as there is to a dummy argument.
#[inline]
pub(crate) fn stands_alone(clauses: &[Clause], index: usize) -> bool {
    let section = clauses[index].section().unwrap_or_default();
    let reaches = |(other, clause): (usize, &Clause)| match *clause {
        Clause::Pointer { at, bias, .. } | Clause::AlwaysPointer { at, bias } | Clause::Attach { at, bias, .. } => {
            // SAFETY: a clause names the pointer.
            section.contains(at) || section.contains(unsafe { host_memory::read_pointer(at) }.plus(bias))
        }
        Clause::Struct { members, .. } => (other + 1..=other + members).contains(&index),
        _ => other != index && clause.section().is_some_and(|named| named.or_first_byte().overlaps(section)),
    };
    !clauses.iter().enumerate().any(reaches)
}

pub(crate) struct Arguments {
    bytes: SmallVec<[u8; INLINE_BYTES]>,
    /// Offsets of the words that point into the block itself, and so need its address added.
    relative: SmallVec<[usize; 8]>,
    pub align: usize,
}

impl Arguments {
    /// It starts as a full buffer of zeros, because `capture` can shorten that faster than it could fill an empty one.
    #[inline]
    pub fn new() -> Self {
        Self { bytes: SmallVec::from_const([0; INLINE_BYTES]), relative: SmallVec::new(), align: WORD }
    }

    /// Takes the `firstprivate` values, which must happen at the directive, and points every other word at the host's data.
    #[inline]
    pub fn capture(&mut self, clauses: &Clauses) {
        let slots = clauses.slot_count();
        if slots * WORD <= INLINE_BYTES {
            self.bytes.truncate(slots * WORD);
        } else {
            self.bytes.resize(slots * WORD, 0);
        }
        for slot in 0..slots {
            let word = match clauses.items[clauses.clause_of(slot)] {
                Clause::Value(value) => value as usize,
                Clause::Private { section, align } => {
                    self.align = self.align.max(align.bytes());
                    let offset = self.bytes.len().next_multiple_of(align.bytes());
                    self.bytes.resize(offset + section.len, 0);
                    // SAFETY: a clause names the section.
                    unsafe { host_memory::read(section.start, &mut self.bytes[offset..]) };
                    self.relative.push(slot * WORD);
                    offset
                }
                Clause::PrivatePointer { holder, offset } => {
                    self.point_at_private(holder, offset, slot - 1);
                    0
                }
                Clause::Struct { base, .. } => base.0,
                clause => clause.section().unwrap_or_default().start.0,
            };
            self.set(slot * WORD, word);
        }
    }

    fn point_at_private(&mut self, holder: usize, offset: usize, target: usize) {
        let at = self.get(holder * WORD).saturating_add(offset);
        let is_private = |slot: usize| self.relative.contains(&(slot * WORD));
        if is_private(holder) && is_private(target) && at.saturating_add(WORD) <= self.bytes.len() {
            self.set(at, self.get(target * WORD));
            self.relative.push(at);
        }
    }

    /// Points the words of mapped items at the device's data.
    #[inline]
    pub fn translate(&mut self, clauses: &Clauses, addresses: &[DeviceAddr]) {
        let (items, words) = (clauses.items.as_slice(), self.bytes.as_chunks_mut::<WORD>().0);
        for (slot, word) in words.iter_mut().take(clauses.slot_count()).enumerate() {
            let index = clauses.clause_of(slot);
            if !matches!(items[index], Clause::Private { .. }) {
                *word = addresses[index].0.to_ne_bytes();
            }
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.bytes.to_vec()
    }

    /// Whether the region may write to the block.
    #[inline]
    pub fn has_private_data(&self) -> bool {
        !self.relative.is_empty()
    }

    /// How much of the block, once it is placed at `base`, is `firstprivate` copies.
    pub fn private_len(&self, base: usize) -> usize {
        self.relative.first().map_or(0, |&at| self.len() - (self.get(at) - base))
    }

    /// The finished block, for a copy at `base`. Call it once.
    #[inline]
    pub fn placed_at(&mut self, base: usize) -> &[u8] {
        for index in 0..self.relative.len() {
            let at = self.relative[index];
            self.set(at, self.get(at) + base);
        }
        &self.bytes
    }

    /// Runs the host's version of the region on this block.
    pub fn with_host_block(&mut self, run: impl FnOnce(HostAddr)) -> Result<()> {
        let mut small = [0u64; 64];
        let fits = self.len() <= size_of_val(&small) && self.align == WORD;
        let large = if fits { None } else { Some(Buffer::new(self.len(), self.align)?) };
        let base = large.as_ref().map_or(HostAddr::of(small.as_mut_ptr()), Buffer::start);
        // SAFETY: `base` has room for the block.
        unsafe { host_memory::write(base, self.placed_at(base.0)) };
        run(base);
        Ok(())
    }

    #[inline]
    fn get(&self, at: usize) -> usize {
        self.bytes[at..].first_chunk().map_or(0, |&word| usize::from_ne_bytes(word))
    }

    #[inline]
    fn set(&mut self, at: usize, word: usize) {
        self.bytes[at..at + WORD].copy_from_slice(&word.to_ne_bytes());
    }
}
