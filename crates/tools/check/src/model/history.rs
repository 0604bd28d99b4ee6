//! Which bytes of some data are stale or unwritten, on the host and on one device.
//!
//! The history keeps a *base*: what each side held when they last agreed. A byte is stale on one side if only the other
//! has moved away from its base. So the values show every write that changes something, whoever made it. The only
//! accesses that a source must report are those to bytes that are flagged: a read is a mistake, and a write mends the
//! byte even if it leaves its value alone.
//!
//! A newer value may also be *lost*, when the device's copy is dropped or overwritten. The older one then stays stale,
//! wherever it is sent. Fresh device memory holds a poison pattern, and is unwritten wherever that remains.

use std::borrow::Cow;
use std::ops::Range;

use super::Side::{self, Device, Host};
use super::flag::{STALE, UNWRITTEN};

/// Bases are kept in chunks that match the host's pages, so that each can be shared or left out.
const CHUNK: usize = 4096;
const WORD: usize = 8;
/// Any fewer bytes could match the poison by chance.
pub const SHORTEST_UNWRITTEN: usize = 4;
/// A read of fewer unwritten bytes among written ones may be a copy of a struct with its padding.
const LONGEST_PADDING: usize = 64;

/// The two copies as they are now.
pub trait Copies {
    /// `None` if that side has no copy.
    fn read(&self, side: Side, offsets: Range<usize>) -> Option<Vec<u8>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Stale,
    Lost,
    Unwritten,
}

#[derive(Clone, Default)]
enum Base {
    #[default]
    Zeros,
    Poison,
    /// For the device only.
    AsHost,
    Bytes(Vec<u8>),
}

#[derive(Clone, Default)]
struct Chunk {
    bases: [Base; 2],
    /// For each byte, a bit for each side on which it is stale whatever the other holds. Empty if there is none.
    lost: Vec<u8>,
}

pub struct History {
    /// The data's address on the host, or else on the device. The poison depends on it, so unwritten bytes are known
    /// again when they are sent to and fro, but not once the program has copied them elsewhere.
    address: usize,
    len: usize,
    chunks: Vec<Chunk>,
    pub may_hold_poison: [bool; 2],
}

/// Flags for the bytes from an offset on.
pub type Flags = (usize, Vec<u8>);

fn poison_word(index: usize) -> [u8; WORD] {
    // As a float or a double it is huge, and as a pointer invalid, so that a result which uses it is plainly wrong.
    // No byte is a small number or a letter, which a member before some padding might be set to.
    ((index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 5 & 0x003f_3f3f_003f_3f3f | 0x7e80_8080_7e80_8080)
        .to_ne_bytes()
}

/// False only for a group of bytes that has been written.
#[inline(always)]
pub fn may_be_poison(group: [u8; SHORTEST_UNWRITTEN]) -> bool {
    u32::from_ne_bytes(group) & 0xffc0_c0c0 == 0x7e80_8080
}

#[inline(always)]
fn bit(side: Side) -> u8 {
    1 << side as u8
}

impl History {
    pub fn new(address: usize, len: usize) -> Self {
        let chunks = vec![Chunk::default(); (address % CHUNK + len).div_ceil(CHUNK)];
        Self { address, len, chunks, may_hold_poison: [false; 2] }
    }

    /// Splits `offsets` at the chunks' ends.
    pub fn pieces(&self, offsets: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (address, mut start) = (self.address, offsets.start);
        std::iter::from_fn(move || {
            let end = (start + CHUNK - (address + start) % CHUNK).min(offsets.end);
            Some(std::mem::replace(&mut start, end)..end).filter(|piece| !piece.is_empty())
        })
    }

    /// The index of a piece's chunk, all of that chunk's offsets, and the piece's place in it.
    fn locate(&self, piece: &Range<usize>) -> (usize, Range<usize>, Range<usize>) {
        let skip = self.address % CHUNK;
        let index = (skip + piece.start) / CHUNK;
        let whole = (index * CHUNK).saturating_sub(skip)..((index + 1) * CHUNK - skip).min(self.len);
        (index, whole.clone(), piece.start - whole.start..piece.end - whole.start)
    }

    fn widened(&self, offsets: &Range<usize>, align: usize) -> Range<usize> {
        let [start, end] = [offsets.start, offsets.end].map(|offset| self.address + offset);
        offsets.start.saturating_sub(start % align)..(end.next_multiple_of(align) - self.address).min(self.len)
    }

    pub fn poison(&self, offsets: &Range<usize>) -> Vec<u8> {
        let (start, end) = (self.address + offsets.start, self.address + offsets.end);
        let mut bytes = (start / WORD..end.div_ceil(WORD)).map(poison_word).collect::<Vec<_>>().into_flattened();
        bytes.drain(..start % WORD);
        bytes.truncate(offsets.len());
        bytes
    }

    fn base(&self, side: Side, piece: &Range<usize>) -> Cow<'_, [u8]> {
        let (index, _, within) = self.locate(piece);
        match &self.chunks[index].bases[side as usize] {
            Base::Zeros => Cow::Borrowed(&[0; CHUNK][within]),
            Base::Poison => self.poison(piece).into(),
            Base::AsHost => self.base(Host, piece),
            Base::Bytes(bytes) => Cow::Borrowed(&bytes[within]),
        }
    }

    /// Lets `change` alter the two bases and the lost bits of a piece.
    fn edit(&mut self, piece: &Range<usize>, change: impl FnOnce([&mut [u8]; 2], &mut [u8])) {
        let (index, whole, within) = self.locate(piece);
        let [mut host, mut device] = [Host, Device].map(|side| self.base(side, &whole).into_owned());
        let chunk = &mut self.chunks[index];
        chunk.lost.resize(whole.len(), 0);
        change([&mut host[within.clone()], &mut device[within.clone()]], &mut chunk.lost[within]);
        if chunk.lost.iter().fold(0, |all, bits| all | bits) == 0 {
            chunk.lost = Vec::new();
        }
        let device = if device == host { Base::AsHost } else { Base::Bytes(device) };
        chunk.bases = [Self::stored(host), device];
    }

    fn stored(bytes: Vec<u8>) -> Base {
        if bytes == [0; CHUNK][..bytes.len()] { Base::Zeros } else { Base::Bytes(bytes) }
    }

    /// The device's copy has just been filled with the poison.
    pub fn begin_unwritten(&mut self, copies: &impl Copies) {
        self.may_hold_poison[Device as usize] = true;
        for (index, piece) in self.pieces(0..self.len).enumerate() {
            self.chunks[index].bases = [copies.read(Host, piece).map_or(Base::Zeros, Self::stored), Base::Poison];
        }
    }

    /// What `side` holds now is no change of its own: it is a pointer that has another value on the other side.
    pub fn rebase(&mut self, side: Side, offsets: Range<usize>, copies: &impl Copies) {
        for piece in self.pieces(offsets) {
            let Some(now) = copies.read(side, piece.clone()) else { return };
            self.edit(&piece, |bases, _| bases[side as usize].copy_from_slice(&now));
        }
    }

    /// A transfer has made the copies equal.
    pub fn equal(&mut self, offsets: Range<usize>, copies: &impl Copies) {
        for piece in self.pieces(offsets) {
            let Some(now) = copies.read(Device, piece.clone()) else { return };
            match self.locate(&piece) {
                (index, whole, _) if whole == piece => {
                    self.chunks[index] = Chunk { bases: [Self::stored(now), Base::AsHost], lost: Vec::new() }
                }
                _ => self.edit(&piece, |bases, lost| {
                    bases.into_iter().for_each(|base| base.copy_from_slice(&now));
                    lost.fill(0);
                }),
            }
        }
    }

    /// The bytes that `flags` call stale have an older value than one which no copy holds any more.
    pub fn lose(&mut self, (start, flags): &Flags) {
        for piece in self.pieces(*start..start + flags.len()) {
            let flags = &flags[piece.start - start..];
            self.edit(&piece, |_, lost| {
                lost.iter_mut().zip(flags).for_each(|(bits, flag)| *bits |= (flag & STALE) * (bit(Host) | bit(Device)));
            });
        }
    }

    /// The device's copy is about to go. Returns the pieces that stay suspect on the host.
    pub fn drop_device(&mut self, copies: &impl Copies) -> Vec<Range<usize>> {
        let mut suspect = Vec::new();
        for (index, piece) in self.pieces(0..self.len).enumerate() {
            let flags = self.flags(Host, piece.clone(), copies).pop();
            let Chunk { bases: [host, _], .. } = std::mem::take(&mut self.chunks[index]);
            if let Some((_, mut lost)) = flags {
                lost.iter_mut().for_each(|flag| *flag = (*flag & STALE) * bit(Host));
                self.chunks[index] = Chunk { bases: [host, Base::AsHost], lost };
                suspect.push(piece);
            }
        }
        suspect
    }

    /// Takes in what an earlier drop of the same data has left stale, where the host has not changed that since.
    pub fn inherit(&mut self, earlier: Self) {
        self.may_hold_poison[Host as usize] |= earlier.may_hold_poison[Host as usize];
        for (index, piece) in self.pieces(0..self.len).enumerate() {
            let old = &earlier.chunks[index];
            if self.chunks[index].lost.is_empty() {
                self.chunks[index] = old.clone();
            } else if !old.lost.is_empty() && old.lost != self.chunks[index].lost {
                let base = earlier.base(Host, &piece);
                self.edit(&piece, |[own, _], lost| {
                    (0..piece.len()).for_each(|at| lost[at] |= old.lost[at] * u8::from(own[at] == base[at]));
                });
            }
        }
    }

    /// `side` has written these bytes, or those of them that `is_written` picks by their offset.
    pub fn written(
        &mut self,
        side: Side,
        offsets: Range<usize>,
        is_written: impl Fn(usize) -> bool,
        copies: &impl Copies,
    ) {
        for piece in self.pieces(offsets) {
            let Some(other) = self.news(side, &piece, copies) else { continue };
            self.edit(&piece, |mut bases, lost| {
                for at in (0..piece.len()).filter(|at| is_written(piece.start + at)) {
                    // From a common base, the other side is stale exactly if the values differ.
                    if std::mem::take(&mut lost[at]) != 0 || other[at] != bases[side.other() as usize][at] {
                        bases.iter_mut().for_each(|base| base[at] = other[at]);
                    }
                }
            });
        }
    }

    /// `side` may have written any of these bytes unseen, so none of them counts as stale there.
    pub fn forget(&mut self, side: Side, offsets: Range<usize>, copies: &impl Copies) {
        for piece in self.pieces(offsets) {
            let Some(other) = self.news(side, &piece, copies) else { continue };
            self.edit(&piece, |bases, lost| {
                bases[side.other() as usize].copy_from_slice(&other);
                lost.iter_mut().for_each(|bits| *bits &= !bit(side));
            });
        }
    }

    /// What the other side holds, unless that shows that nothing in `piece` can be stale on `side`.
    fn news(&self, side: Side, piece: &Range<usize>, copies: &impl Copies) -> Option<Vec<u8>> {
        let base = self.base(side.other(), piece);
        let has_lost = !self.chunks[self.locate(piece).0].lost.is_empty();
        match copies.read(side.other(), piece.clone()) {
            Some(now) => (has_lost || now != *base).then_some(now),
            None => has_lost.then(|| base.into_owned()),
        }
    }

    /// Whether anything here could be stale on `side`. It is quicker than [`Self::flags`].
    pub fn has_news(&self, side: Side, offsets: Range<usize>, copies: &impl Copies) -> bool {
        self.pieces(offsets).any(|piece| self.news(side, &piece, copies).is_some())
    }

    /// The flags of each piece that has stale or unwritten bytes on `side`.
    pub fn flags(&self, side: Side, offsets: Range<usize>, copies: &impl Copies) -> Vec<Flags> {
        let of_piece = |piece: Range<usize>| {
            let words = self.widened(&piece, WORD);
            let mut flags = self.flags_of_words(side, &words, copies)?;
            flags.truncate(piece.end - words.start);
            flags.drain(..piece.start - words.start);
            (flags.iter().fold(0, |all, flag| all | flag) != 0).then_some((piece.start, flags))
        };
        self.pieces(offsets).filter_map(of_piece).collect()
    }

    fn flags_of_words(&self, side: Side, piece: &Range<usize>, copies: &impl Copies) -> Option<Vec<u8>> {
        let (other, may_hold_poison) = (self.news(side, piece, copies), self.may_hold_poison[side as usize]);
        let own = (other.is_some() || may_hold_poison).then(|| copies.read(side, piece.clone()))??;
        let (len, start) = (own.len(), self.address + piece.start);
        let mut flags = vec![0; len];
        if let Some(other) = other {
            let (index, _, within) = self.locate(piece);
            let lost = self.chunks[index].lost.get(within).unwrap_or(&[0; CHUNK]);
            let bases = [side, side.other()].map(|side| self.base(side, piece));
            let [own, own_base, other, other_base, lost] =
                [&*own, &bases[0], &other, &bases[1], lost].map(|it| &it[..len]);
            let mut have_both_changed = false;
            for at in 0..len {
                let is_news = (other[at] != other_base[at]) & (other[at] != own[at]) | (lost[at] & bit(side) != 0);
                flags[at] = u8::from(is_news & (own[at] == own_base[at])) * STALE;
                have_both_changed |= is_news & (own[at] != own_base[at]);
            }
            // Then this side has been written unseen, and the word's other bytes may have kept their values by chance.
            for at in (0..len).take_while(|_| have_both_changed).filter(|&at| own[at] != own_base[at]) {
                if other[at] != other_base[at] || lost[at] & bit(side) != 0 {
                    let in_word = (start + at) % WORD;
                    flags[at.saturating_sub(in_word)..(at + WORD - in_word).min(len)].fill(0);
                }
            }
        }
        if may_hold_poison {
            let (poison, skip) = (self.poison(piece), (start.wrapping_neg() % SHORTEST_UNWRITTEN).min(len));
            let [own, poison] = [&own, &poison].map(|bytes| bytes[skip..].as_chunks::<SHORTEST_UNWRITTEN>().0);
            for ((flags, own), poison) in flags[skip..].as_chunks_mut().0.iter_mut().zip(own).zip(poison) {
                let unwritten = u32::from(own == poison) * u32::from_ne_bytes([UNWRITTEN; SHORTEST_UNWRITTEN]);
                *flags = (u32::from_ne_bytes(*flags) | unwritten).to_ne_bytes();
            }
        }
        Some(flags)
    }

    /// What is wrong with reading these bytes, and at which offset. `is_piece` says that the read is part of a longer copy.
    pub fn check_read(
        &self,
        side: Side,
        offsets: Range<usize>,
        is_piece: bool,
        copies: &impl Copies,
    ) -> Option<(Problem, usize)> {
        let is_copy = is_piece || offsets.len() > LONGEST_PADDING;
        let around = if is_copy { self.widened(&offsets, LONGEST_PADDING) } else { offsets.clone() };
        let shortest = if is_copy { self.len.min(LONGEST_PADDING) } else { offsets.len() };
        let (mut run, mut unwritten) = (0..0, None);
        for (start, flags) in self.pieces(around).flat_map(|piece| self.flags(side, piece, copies)) {
            for (offset, flag) in (start..).zip(flags) {
                if flag & STALE != 0 && offsets.contains(&offset) {
                    let (index, _, within) = self.locate(&(offset..offset + 1));
                    let is_lost = self.chunks[index].lost.get(within.start).is_some_and(|bits| bits & bit(side) != 0);
                    return Some((if is_lost { Problem::Lost } else { Problem::Stale }, offset));
                } else if flag & UNWRITTEN != 0 {
                    run = if run.end == offset { run.start } else { offset }..offset + 1;
                    let is_read = run.start < offsets.end && offsets.start < run.end;
                    unwritten = unwritten.or((run.len() >= shortest && is_read).then(|| run.start.max(offsets.start)));
                }
            }
        }
        unwritten.map(|offset| (Problem::Unwritten, offset))
    }
}
