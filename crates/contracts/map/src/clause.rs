//! What a construct asks of the map.

use crate::{HostAddr, HostRange, POINTER_BYTES, Site};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Model {
    #[default]
    OpenMp,
    OpenAcc,
}

#[derive(Clone, Copy, Debug)]
pub struct Construct<'a> {
    pub model: Model,
    pub site: Site,
    pub clauses: &'a [Clause],
}

/// A power of two, as its logarithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Align(pub u8);

impl Align {
    pub const POINTER: Self = Self(3);

    pub fn bytes(self) -> usize {
        1 << self.0
    }
}

/// The map type and modifiers of a data clause. The default is `alloc` or `release`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Motion {
    pub to: bool,
    pub from: bool,
    pub always: bool,
    /// It is an error if the data is absent.
    pub present: bool,
    /// No clause named the data, so it is enough that a part of it is present.
    pub implicit: bool,
    /// OpenMP's `delete`, or OpenACC's `finalize`.
    pub delete: bool,
}

impl Motion {
    pub const NONE: Self =
        Self { to: false, from: false, always: false, present: false, implicit: false, delete: false };
    pub const TO: Self = Self { to: true, ..Self::NONE };
    pub const FROM: Self = Self { from: true, ..Self::NONE };
    pub const TO_FROM: Self = Self { from: true, ..Self::TO };
}

/// One item of a construct. A pointer's `bias` is the distance from its value to the section that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    /// An empty section allocates nothing, but holds the entry that it points into.
    Data {
        section: HostRange,
        align: Align,
        motion: Motion,
    },
    /// OpenACC's `no_create`.
    IfPresent {
        section: HostRange,
    },
    /// The next `members` clauses lie in the struct at `base`, and keep their distances on the device.
    Struct {
        base: HostAddr,
        members: usize,
        align: Align,
    },
    /// A Fortran array descriptor. The pointers in it follow as clauses of their own.
    Descriptor {
        section: HostRange,
        align: Align,
    },
    /// A pointer or reference that is mapped with its value translated. If `optional`, its target may be absent.
    Pointer {
        at: HostAddr,
        bias: usize,
        optional: bool,
    },
    /// A pointer inside mapped data, translated anew at every construct.
    AlwaysPointer {
        at: HostAddr,
        bias: usize,
    },
    Attach {
        at: HostAddr,
        bias: usize,
        optional: bool,
    },
    Detach {
        at: HostAddr,
        finalize: bool,
    },
    /// `use_device_ptr` and its relatives: only asks for an address.
    UseDevice {
        addr: HostAddr,
        optional: bool,
    },
    /// A `firstprivate` copy, which is no business of the map's.
    Private {
        section: HostRange,
        align: Align,
    },
    /// Stores the address of the `firstprivate` copy just before at `offset` in the copy of clause `holder`.
    PrivatePointer {
        holder: usize,
        offset: usize,
    },
    /// Reaches the region as it is.
    Value(u64),
}

impl Clause {
    pub fn data(section: HostRange, motion: Motion) -> Self {
        Self::Data { section, align: Align::default(), motion }
    }

    /// The host bytes that the clause names in the map.
    #[inline]
    pub fn section(&self) -> Option<HostRange> {
        match *self {
            Self::Data { section, .. } | Self::IfPresent { section } | Self::Descriptor { section, .. } => {
                Some(section)
            }
            Self::Pointer { at, .. }
            | Self::AlwaysPointer { at, .. }
            | Self::Attach { at, .. }
            | Self::Detach { at, .. } => Some(at.span(POINTER_BYTES)),
            Self::UseDevice { addr, .. } => Some(addr.span(0)),
            Self::Struct { .. } | Self::Private { .. } | Self::PrivatePointer { .. } | Self::Value(_) => None,
        }
    }
}

/// Whether the pointer of clause `index` lies in the descriptor that comes before it, and so is no entry of its own.
pub(crate) fn is_part_of_descriptor(clauses: &[Clause], index: usize, at: HostAddr) -> bool {
    let is_pointer = |clause: &&Clause| matches!(clause, Clause::Pointer { .. } | Clause::AlwaysPointer { .. });
    matches!(clauses[..index].iter().rfind(|clause| !is_pointer(clause)),
        Some(Clause::Descriptor { section, .. }) if section.contains(at))
}
