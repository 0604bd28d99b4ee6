//! Host and device addresses. They are different types, so that neither is followed on the wrong side by accident.

use std::fmt;

use crate::PAGE;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostAddr(pub usize);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceAddr(pub u64);

/// The place in the program that called the runtime: a return address, or 0 when unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostRange {
    pub start: HostAddr,
    pub len: usize,
}

// Offsets wrap, because GCC's biases are negative numbers in unsigned words.
impl HostAddr {
    pub const NULL: Self = Self(0);

    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn plus(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    pub fn minus(self, offset: usize) -> Self {
        Self(self.0.wrapping_sub(offset))
    }

    pub fn offset_from(self, base: Self) -> usize {
        self.0.wrapping_sub(base.0)
    }

    pub fn span(self, len: usize) -> HostRange {
        HostRange { start: self, len }
    }

    /// The same bits on the device, for an unmapped pointer or shared memory. Only the map translates.
    pub fn untranslated(self) -> DeviceAddr {
        DeviceAddr(self.0 as u64)
    }
}

impl DeviceAddr {
    pub const NULL: Self = Self(0);

    pub fn of<T>(pointer: *const T) -> Self {
        HostAddr::of(pointer).untranslated()
    }

    /// The address as programs hold it. The host must not follow it.
    pub fn as_ptr<T>(self) -> *mut T {
        self.untranslated().as_ptr()
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn plus(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset as u64))
    }

    pub fn minus(self, offset: usize) -> Self {
        Self(self.0.wrapping_sub(offset as u64))
    }

    pub fn offset_from(self, base: Self) -> usize {
        self.0.wrapping_sub(base.0) as usize
    }

    /// The same bits on the host.
    pub fn untranslated(self) -> HostAddr {
        HostAddr(self.0 as usize)
    }
}

impl HostRange {
    pub fn between(start: HostAddr, end: HostAddr) -> Self {
        start.span(end.0.saturating_sub(start.0))
    }

    pub fn end(self) -> HostAddr {
        HostAddr(self.start.0.saturating_add(self.len))
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn contains(self, addr: HostAddr) -> bool {
        addr.offset_from(self.start) < self.len
    }

    pub fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end() <= self.end()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }

    /// The bytes that both have, which may be none.
    pub fn intersection(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end().min(other.end()))
    }

    /// The pages that hold any of it.
    pub fn whole_pages(self) -> Self {
        let [start, end] = [self.start.0, self.end().0.saturating_add(PAGE - 1)].map(|it| HostAddr(it & !(PAGE - 1)));
        Self::between(start, end)
    }

    /// The range itself, or the byte that an empty one points at.
    pub fn or_first_byte(self) -> Self {
        self.start.span(self.len.max(1))
    }
}

macro_rules! show_as_hex {
    ($($address:ty: $format:path),+) => {$(
        impl $format for $address {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                write!(out, "{:#x}", self.0)
            }
        }
    )+};
}
show_as_hex!(HostAddr: fmt::Display, HostAddr: fmt::Debug, DeviceAddr: fmt::Display, DeviceAddr: fmt::Debug);

impl fmt::Display for HostRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} byte{} at {}", self.len, if self.len == 1 { "" } else { "s" }, self.start)
    }
}
