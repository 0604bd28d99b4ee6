//! Decodes GCC's three arrays into clauses. The host's entry points and a device's reverse requests both send them.

pub(crate) mod arguments;
pub(crate) mod snapshot;

use device::region::Arrays;
use device::{Error, Result};
use map::{Align, Clause, HostAddr, Motion};
use smallvec::SmallVec;
use sys::host_memory;

/// The low byte of a map kind. The high byte is the logarithm of the alignment.
pub mod kind {
    pub const ALLOC: u8 = 0;
    pub const TO: u8 = 1;
    pub const FROM: u8 = 2;
    pub const TO_FROM: u8 = 3;
    pub const POINTER: u8 = 4;
    pub const DESCRIPTOR: u8 = 5;
    pub const PRESENT: u8 = 6;
    pub const DELETE: u8 = 7;
    pub const DEVICE_POINTER: u8 = 8;
    pub const DEVICE_RESIDENT: u8 = 9;
    pub const LINK: u8 = 10;
    pub const IF_PRESENT: u8 = 11;
    pub const FIRSTPRIVATE: u8 = 12;
    pub const FIRSTPRIVATE_VALUE: u8 = 13;
    pub const USE_DEVICE: u8 = 14;
    pub const ZERO_LENGTH: u8 = 15;
    pub const USE_DEVICE_IF_PRESENT: u8 = 16;
    pub const ALWAYS_TO: u8 = 17;
    pub const ALWAYS_TO_FROM: u8 = 19;
    pub const RELEASE: u8 = 23;
    pub const STRUCT: u8 = 28;
    pub const ALWAYS_POINTER: u8 = 29;
    pub const POINTER_TO_ZERO_LENGTH: u8 = 30;
    pub const DELETE_ZERO_LENGTH: u8 = 31;
    pub const ATTACH: u8 = 80;
    pub const DETACH: u8 = 81;
    pub const ATTACH_ZERO_LENGTH: u8 = 82;
    pub const STRUCT_UNORDERED: u8 = 92;
    pub const IMPLICIT_ALLOC: u8 = 96;
    pub const IMPLICIT_TO_FROM: u8 = 99;
    pub const FORCE_ALLOC: u8 = 128;
    pub const FORCE_TO_FROM: u8 = 131;
    pub const PRESENT_TO: u8 = 133;
    pub const PRESENT_TO_FROM: u8 = 135;
    pub const ALWAYS_PRESENT_TO: u8 = 149;
    pub const ALWAYS_PRESENT_TO_FROM: u8 = 151;
    pub const FORCE_DETACH: u8 = 209;
}

/// What kind of construct the arrays belong to. A few kinds mean different things in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClauseContext {
    OpenMp,
    /// Sent by a device, whose addresses the host must not follow.
    Reverse,
    AccEnter,
    AccExit,
    AccUpdate,
}

/// Holding one shows that the host addresses in it are valid, unless a device has sent it.
#[derive(Default)]
pub struct Clauses {
    pub(crate) items: SmallVec<[Clause; 20]>,
    /// Empty unless iterators have made several clauses of one item. Then: the first clause of each of GCC's items.
    firsts: Vec<usize>,
}

/// The same in less room, to hand to another thread.
pub(crate) struct StoredClauses {
    pub items: SmallVec<[Clause; 3]>,
    firsts: Vec<usize>,
}

impl Clauses {
    #[inline]
    pub(crate) fn store(&self) -> StoredClauses {
        StoredClauses { items: SmallVec::from_slice(&self.items), firsts: self.firsts.clone() }
    }

    /// Fills an empty list.
    #[inline]
    pub(crate) fn load(&mut self, stored: &StoredClauses) {
        stored.items.iter().for_each(|&clause| self.items.push(clause));
        self.firsts.clone_from(&stored.firsts);
    }

    #[inline]
    pub fn new() -> Self {
        Self { items: SmallVec::new(), firsts: Vec::new() }
    }

    /// How many words the region's argument array has.
    #[inline]
    pub(crate) fn slot_count(&self) -> usize {
        if self.firsts.is_empty() { self.items.len() } else { self.firsts.len() }
    }

    /// The clause whose address goes in `slot`.
    #[inline]
    pub(crate) fn clause_of(&self, slot: usize) -> usize {
        self.firsts.get(slot).copied().unwrap_or(slot)
    }

    /// Fills an empty list. It is done in place because the list is large.
    ///
    /// # Safety
    /// The arrays are a construct's, whose data stays valid as its clauses say until it has completed.
    #[inline(always)]
    pub unsafe fn decode(&mut self, arrays: Arrays, context: ClauseContext) -> Result<()> {
        let mut has_pairs = false;
        for ((&address, &size), &kind) in arrays.addresses.iter().zip(arrays.sizes).zip(arrays.kinds) {
            if size == usize::MAX && context == ClauseContext::OpenMp {
                self.items.clear();
                return self.decode_iterators(arrays);
            }
            has_pairs |= matches!(kind as u8, kind::FIRSTPRIVATE | kind::DEVICE_POINTER);
            self.items.push(clause(HostAddr(address), size, kind, context)?);
        }
        if has_pairs {
            self.join_pairs(arrays);
        }
        Ok(())
    }

    /// A size of all ones marks an item whose address leads to a count and then to (address, size) pairs.
    #[cold]
    fn decode_iterators(&mut self, arrays: Arrays) -> Result<()> {
        // SAFETY: the promise made to `decode`.
        let word = |at: HostAddr, index: usize| unsafe { host_memory::read_pointer(at.plus(index * 8)) }.0;
        for ((&address, &size), &kind) in arrays.addresses.iter().zip(arrays.sizes).zip(arrays.kinds) {
            let (address, first) = (HostAddr(address), self.items.len());
            self.firsts.push(first);
            if size != usize::MAX {
                self.items.push(clause(address, size, kind, ClauseContext::OpenMp)?);
                continue;
            }
            for pair in 0..word(address, 0) {
                let (start, size) = (word(address, 1 + 2 * pair), word(address, 2 + 2 * pair));
                self.items.push(clause(HostAddr(start), size, kind, ClauseContext::OpenMp)?);
            }
            if self.items.len() == first {
                self.items.push(Clause::Value(0));
            }
        }
        self.join_pairs(arrays);
        Ok(())
    }

    /// Two kinds change the meaning of the item after them.
    #[cold]
    fn join_pairs(&mut self, arrays: Arrays) {
        let first_slot = HostAddr::of(arrays.addresses.as_ptr());
        for slot in 1..arrays.kinds.len() {
            let (address, size) = (HostAddr(arrays.addresses[slot]), arrays.sizes[slot]);
            let joined = match (arrays.kinds[slot - 1] as u8, arrays.kinds[slot] as u8) {
                // The data of a private Fortran array. The attach item points at its descriptor's slot in this very array.
                (kind::FIRSTPRIVATE, kind::ATTACH) if address.offset_from(first_slot) / 8 < slot => {
                    Clause::PrivatePointer { holder: address.offset_from(first_slot) / 8, offset: size * 8 }
                }
                // Fortran's `deviceptr` lists the array and then the dummy argument that points to it.
                (kind::DEVICE_POINTER, kind::POINTER) if arrays.sizes[slot - 1] != 8 && size == 0 => {
                    device_pointer(address)
                }
                _ => continue,
            };
            let index = self.clause_of(slot);
            self.items[index] = joined;
        }
    }
}

/// The region reads the device address out of a mapped copy of the variable that holds it.
fn device_pointer(at: HostAddr) -> Clause {
    if at.is_null() {
        Clause::Value(0)
    } else {
        Clause::Data { section: at.span(8), align: Align::POINTER, motion: Motion::TO }
    }
}

#[inline(always)]
fn clause(address: HostAddr, size: usize, kind: u16, context: ClauseContext) -> Result<Clause> {
    use kind::*;
    let (code, align) = (kind as u8, Align(((kind >> 8) as u8).min(30)));
    let section = address.span(size);
    let data = |motion| Clause::Data { section, align, motion };
    let direction = Motion { to: code & TO != 0, from: code & FROM != 0, ..Motion::NONE };
    Ok(match code {
        // An absent optional argument, a null pointer or an unallocated array stays null.
        _ if address.is_null() => Clause::Value(0),
        FIRSTPRIVATE_VALUE => Clause::Value(address.0 as u64),
        ALLOC..=TO_FROM => data(direction),
        IMPLICIT_ALLOC..=IMPLICIT_TO_FROM => data(Motion { implicit: true, ..direction }),
        ALWAYS_TO..=ALWAYS_TO_FROM => data(Motion { always: true, ..direction }),
        FORCE_ALLOC..=FORCE_TO_FROM => data(Motion {
            present: context == ClauseContext::AccUpdate,
            delete: context == ClauseContext::AccExit,
            ..direction
        }),
        // If this turns out to be the last reference, libgomp copies the data back, and programs may rely on that.
        PRESENT => data(Motion { present: true, ..Motion::FROM }),
        PRESENT_TO..=PRESENT_TO_FROM => data(Motion { present: true, ..direction }),
        ALWAYS_PRESENT_TO..=ALWAYS_PRESENT_TO_FROM => data(Motion { present: true, always: true, ..direction }),
        RELEASE | DEVICE_RESIDENT | LINK => data(Motion::NONE),
        DELETE => data(Motion { delete: true, ..Motion::NONE }),
        ZERO_LENGTH | DELETE_ZERO_LENGTH => {
            Clause::data(address.span(0), Motion { delete: code == DELETE_ZERO_LENGTH, ..Motion::NONE })
        }
        IF_PRESENT => Clause::IfPresent { section },
        STRUCT | STRUCT_UNORDERED => Clause::Struct { base: address, members: size, align },
        DESCRIPTOR if size == 0 => data(Motion::NONE),
        DESCRIPTOR => Clause::Descriptor { section, align },
        POINTER | POINTER_TO_ZERO_LENGTH => Clause::Pointer { at: address, bias: size, optional: code != POINTER },
        ALWAYS_POINTER => Clause::AlwaysPointer { at: address, bias: size },
        ATTACH | ATTACH_ZERO_LENGTH => Clause::Attach { at: address, bias: size, optional: code != ATTACH },
        DETACH | FORCE_DETACH => Clause::Detach { at: address, finalize: code == FORCE_DETACH },
        USE_DEVICE | USE_DEVICE_IF_PRESENT => Clause::UseDevice { addr: address, optional: code != USE_DEVICE },
        FIRSTPRIVATE => Clause::Private { section, align },
        // Mapped, not private, so that a data region's clause serves the compute constructs inside it.
        DEVICE_POINTER if size == 8 => data(Motion::TO),
        DEVICE_POINTER => Clause::Value(0),
        _ => return Err(unknown(code)),
    })
}

#[cold]
fn unknown(code: u8) -> Error {
    Error::new(format_args!("the program uses map kind {code}, which GCC 12 to 16 do not emit"))
        .help("if a newer GCC built it, look for a newer ferry")
}
