//! What a traced operation appends to its thread's log.
//!
//! An entry starts with a word that has its [`Trace`], and above that the active lanes. The rest depends on its [`Form`].
//! A list has room for a whole warp, and starts with the active lanes' items.

use crate::limits::WARP_SIZE;

/// The log is read once it is longer than this. It then still fits the processor's second cache.
pub const LOG_WORDS: usize = 3 << 11;
/// Compiled code looks at the log's length only now and then, and appends at most this much in between.
pub const SPARE_WORDS: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Kind {
    Read = 1,
    Write,
    Atomic,
}

/// What is traced besides the accesses that may race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The warp's lanes have waited for each other.
    LanesMeet,
    /// The lanes combine their results, which ends the body of an OpenMP `simd` loop.
    LanesCombine,
    Fence,
    /// A load of the runtime's, which may be how it waits for another thread.
    Observe,
    /// A store that follows a fence is about to happen.
    Release,
    /// The program calls one of the C library's routines for memory, whose accesses count as this line's.
    Call,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// An address and a value.
    Uniform,
    /// The first address, the distance to the next, and a list of values.
    Affine,
    /// Lists of addresses and of values.
    Scattered,
}

impl Form {
    pub const fn words(self) -> usize {
        match self {
            Form::Uniform => 3,
            Form::Affine => 3 + WARP_SIZE,
            Form::Scattered => 1 + 2 * WARP_SIZE,
        }
    }
}

/// What the decoder knows of an access or an event. Its site and kind lie where a `Record` has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace(pub u32);

impl Trace {
    pub const KIND_SHIFT: u32 = 16;
    pub const SITE_AND_KIND: u32 = (1 << 18) - 1;
    /// The logarithm of an access's size, or an event's number.
    const DETAIL_SHIFT: u32 = 18;
    const FORM_SHIFT: u32 = 21;
    pub const FORM: u32 = 3 << Self::FORM_SHIFT;
    /// It is in one of the C library's routines.
    pub const IN_LIBRARY: u32 = 1 << 23;
    /// The value that it loads is computed with, and not just copied.
    pub const IS_USED: u32 = 1 << 24;
    /// It stores a value as it was loaded, and that is no piece of a longer copy.
    pub const IS_ASSIGNED: u32 = 1 << 25;
    /// It stores what has just been computed.
    pub const IS_COMPUTED: u32 = 1 << 26;
    /// Its value is the whole word that holds the bytes which it loads.
    pub const HAS_WORD: u32 = 1 << 27;

    pub fn access(kind: Kind, size: u8) -> Trace {
        Trace((kind as u32) << Self::KIND_SHIFT | size.ilog2() << Self::DETAIL_SHIFT)
    }

    pub fn of(event: Event) -> Trace {
        Trace((event as u32) << Self::DETAIL_SHIFT)
    }

    pub fn with(self, flags: u32) -> Trace {
        Trace(self.0 | flags)
    }

    pub fn in_form(self, form: Form) -> Trace {
        self.with((form as u32) << Self::FORM_SHIFT)
    }

    pub fn as_atomic(self) -> Trace {
        self.with((Kind::Atomic as u32) << Self::KIND_SHIFT)
    }

    #[inline(always)]
    pub fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    pub fn site(self) -> u16 {
        self.0 as u16
    }

    /// `None` for an event.
    #[inline(always)]
    pub fn kind(self) -> Option<Kind> {
        [None, Some(Kind::Read), Some(Kind::Write), Some(Kind::Atomic)][(self.0 >> Self::KIND_SHIFT & 3) as usize]
    }

    pub fn event(self) -> Option<Event> {
        use Event::*;
        let all = [LanesMeet, LanesCombine, Fence, Observe, Release, Call, Return];
        all.get((self.0 >> Self::DETAIL_SHIFT & 7) as usize).copied().filter(|_| self.kind().is_none())
    }

    #[inline(always)]
    pub fn size_log2(self) -> u32 {
        self.0 >> Self::DETAIL_SHIFT & 3
    }

    #[inline(always)]
    pub fn form(self) -> Form {
        match self.0 >> Self::FORM_SHIFT & 3 {
            0 => Form::Uniform,
            1 => Form::Affine,
            _ => Form::Scattered,
        }
    }

    /// Whether another thread may act on what follows it, and so must find it read from the log.
    pub fn is_urgent(self) -> bool {
        self.event() == Some(Event::Release)
    }
}
