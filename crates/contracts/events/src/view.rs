//! What a tool sees of a device.

use std::fmt::Display;

use map::{DeviceAddr, HostAddr, HostRange};

use crate::Frame;

pub trait DeviceView: Display + Sync {
    fn number(&self) -> usize;
    fn backend_name(&self) -> &'static str;
    /// Reads without waiting for any queue. False if that fails.
    fn read(&self, from: DeviceAddr, into: &mut [u8]) -> bool;
    /// Likewise.
    fn write(&self, to: DeviceAddr, bytes: &[u8]) -> bool;
    /// Where the host can read these bytes in place, if it can.
    fn host_view(&self, addr: DeviceAddr, len: usize) -> Option<HostAddr>;
    /// Whether device code can follow this address as it is.
    fn can_access(&self, addr: HostAddr) -> bool;
    /// Whether `addr` lies in a `declare target link` variable. It does not wait for the map.
    fn is_link(&self, addr: HostAddr) -> bool;
    fn inspector(&self) -> Option<&dyn Inspect>;
    /// Gives what each line has done in this kernel's finished launches since the last call. It needs
    /// [`crate::Needs::LINE_COUNTS`].
    fn take_counts(&self, kernel: u64, each: &mut dyn FnMut(LineCounts));
    /// `None` unless it is an OpenMP kernel on a device with warps. It needs [`crate::Needs::TIMES`].
    fn filling(&self, kernel: u64) -> Option<Filling<'static>>;
}

/// Whether a kernel has run with an OpenMP thread on every lane.
#[derive(Clone, Copy)]
pub enum Filling<'a> {
    Filled,
    /// With the reason.
    Left(&'a str),
}

/// Code without debug information has an empty file and line 0.
pub struct LineCounts<'a> {
    pub file: &'a str,
    pub line: u32,
    /// Warp and lane instructions, and global requests, their sectors, and the fewest that they could have had.
    pub counts: [u64; 5],
}

/// A device under [`crate::Needs::GUARD_PAGES`]. All of it may be called from a signal handler, and while kernels run.
pub trait Inspect: Send + Sync {
    /// False if the device has no such memory.
    fn peek(&self, from: DeviceAddr, into: &mut [u8]) -> bool;
    /// For a block that nothing is using yet.
    fn poke(&self, to: DeviceAddr, bytes: &[u8]);
    /// Starts or stops the reports of accesses to these pages, from the next launch or report on.
    fn watch(&self, first_page: DeviceAddr, len: usize, is_on: bool);
    fn sight(&self) -> Sight;
    /// Whether it tells of a kernel's [`crate::Hazard`]s.
    fn finds_races(&self) -> bool {
        false
    }
    /// For a device that sees every access, so that it can leave out the reports that would tell nothing.
    fn set_filter(&self, _filter: Filter) {}
    /// For a device that runs host-compiled code with the checker's hooks. Gives fresh memory, which the device shares,
    /// for their tables.
    fn start_hooks(&self) -> Option<HostRange> {
        None
    }
    /// Asks that the next regions run on one thread unless they say otherwise, where that makes the reports complete.
    fn prefer_one_thread(&self, _is_preferred: bool) {}
    /// The process to attach a debugger to, if device code has one of its own.
    fn process(&self) -> Option<u32> {
        None
    }
}

/// How a device comes to report an access to a watched page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// It looks at every access anyway, so a report costs little.
    EveryAccess,
    /// The page traps, and the access is single-stepped.
    Pages,
}

/// Device code is about to use a page that is watched.
pub struct Touch<'a> {
    pub page: DeviceAddr,
    pub accesses: &'a [sys::Access],
    /// False if other accesses to the page can slip by unreported while this one is carried out.
    pub is_alone: bool,
    /// The access loads one piece of a longer copy, such as a struct's, and so may load nothing but padding.
    pub is_piece: bool,
    /// Innermost first. Finding it costs time.
    pub stack: &'a mut dyn FnMut() -> Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Let this access pass, and go on reporting.
    Step,
    /// The page is no longer watched.
    Open,
    /// The page is not one that device code may use at all.
    Fault,
}

/// Gives the offsets around `offset` in a watched page at which reads, or writes, need not be reported. `bytes` is what
/// the page holds. A range beyond the page says that nothing in it need be reported until it is watched again.
pub type Filter = unsafe extern "C" fn(page: u64, bytes: *const u8, offset: usize, writes: bool) -> Offsets;

#[repr(C)]
pub struct Offsets(pub usize, pub usize);
