//! A device's streams, and the work that goes on them.

use std::any::Any;
use std::ffi::c_void;
use std::time::Instant;

use events::{Direction, Hazard, Touch, Verdict};
use map::{DeviceAddr, HostAddr, HostRange};

use crate::Result;

/// A back end's name for a loaded region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(pub u64);

/// The region works out its own number of teams.
pub const COMPUTED_TEAMS: u32 = u32::MAX;

/// The launch shape that the program asks for. 0 leaves a number to the back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    /// `teams` is `None` when the region has no `teams` construct, and may be [`COMPUTED_TEAMS`].
    OpenMp { teams: Option<u32>, thread_limit: u32 },
    /// Gangs, workers and vector length.
    OpenAcc([u32; 3]),
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    /// The region's array of addresses and values, or null if it has none.
    pub arguments: DeviceAddr,
    pub geometry: Geometry,
}

/// Reads and writes any device address. Work takes effect in order, and at the latest when `finish` returns.
pub trait Transfer {
    /// # Safety
    /// `from` is readable. It is read before this returns or, if it is page-locked, perhaps until `finish` returns.
    unsafe fn upload(&mut self, to: DeviceAddr, from: HostRange) -> Result<()>;
    /// # Safety
    /// `to` stays writable until `finish` returns.
    unsafe fn download(&mut self, to: HostRange, from: DeviceAddr) -> Result<()>;
    /// Uploads bytes that need not outlive the call.
    fn write(&mut self, to: DeviceAddr, bytes: &[u8]) -> Result<()>;
    fn finish(&mut self) -> Result<()>;
    /// Puts all work so far on the vendor's stream, and returns true if that can go on without the caller. It cannot
    /// while a download to pageable memory has yet to arrive.
    fn submit(&mut self) -> Result<bool> {
        Ok(false)
    }
    /// Marks the point after all work so far. `None` where only the host's clock can time work.
    fn record_event(&mut self) -> Result<Option<DriverEvent>> {
        Ok(None)
    }
    /// When the stream reached two events, which are then gone. `None` if it has yet to reach the second.
    fn take_times(&mut self, _events: [DriverEvent; 2]) -> Result<Option<[Instant; 2]>> {
        Ok(None)
    }

    fn read(&mut self, from: DeviceAddr, into: &mut [u8]) -> Result<()> {
        // SAFETY: `into` is borrowed until the download has finished.
        unsafe { self.download(HostAddr::of(into.as_mut_ptr()).span(into.len()), from) }?;
        self.finish()
    }
}

/// The two ends of a copy.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    ToDevice { to: DeviceAddr, from: HostAddr },
    ToHost { to: HostAddr, from: DeviceAddr },
    Within { to: DeviceAddr, from: DeviceAddr },
}

impl Route {
    pub fn direction(self) -> Direction {
        match self {
            Self::ToDevice { .. } => Direction::ToDevice,
            Self::ToHost { .. } => Direction::ToHost,
            Self::Within { .. } => Direction::Within,
        }
    }

    /// The host's end or null, and the device's end or else the one that is written.
    pub fn ends(self) -> (HostAddr, DeviceAddr) {
        match self {
            Self::ToDevice { to: device, from: host } | Self::ToHost { to: host, from: device } => (host, device),
            Self::Within { to, .. } => (HostAddr::NULL, to),
        }
    }

    pub fn plus(self, [at_to, at_from]: [usize; 2]) -> Self {
        match self {
            Self::ToDevice { to, from } => Self::ToDevice { to: to.plus(at_to), from: from.plus(at_from) },
            Self::ToHost { to, from } => Self::ToHost { to: to.plus(at_to), from: from.plus(at_from) },
            Self::Within { to, from } => Self::Within { to: to.plus(at_to), from: from.plus(at_from) },
        }
    }
}

/// `count` rows of `len` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub route: Route,
    /// The distances from row to row, at `to` and at `from`.
    pub pitches: [usize; 2],
    pub len: usize,
    pub count: usize,
}

/// A driver's name for a point in a stream, which notes the time as it gets there.
#[derive(Clone, Copy, Debug)]
pub struct DriverEvent(pub usize);

/// One ordered stream of work. A device has as many as there are threads or queues that use it at once.
pub trait Stream: Transfer + Send + Any {
    /// Copies within the device. The two ranges do not overlap.
    fn copy(&mut self, to: DeviceAddr, from: DeviceAddr, len: usize) -> Result<()>;
    fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()>;
    /// May return before the kernel ends, unless the kernel can call the host.
    fn launch(&mut self, launch: Launch, host: &dyn Host) -> Result<()>;

    /// Copies the rows of a rectangle in one call. False if the back end leaves them to the caller.
    ///
    /// # Safety
    /// An end that is on the host is valid as for `upload` or `download`.
    unsafe fn copy_rows(&mut self, _rows: Rows) -> Result<bool> {
        Ok(false)
    }

    /// The vendor's stream, on which OpenACC's kernels run from now on without making `launch` wait.
    fn native_stream(&mut self) -> Result<Option<*mut c_void>> {
        Ok(None)
    }
    /// The same for the program, which may put work of its own there. The stream takes a `replacement` for its own.
    fn share_stream(&mut self, _replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
        Ok(None)
    }
    /// Makes later work wait for what a vendor's stream has now. False if only the host can do that waiting.
    fn follow_stream(&mut self, _stream: *mut c_void) -> Result<bool> {
        Ok(false)
    }
    /// Whether `finish` would return at once.
    fn is_idle(&mut self) -> Result<bool> {
        Ok(true)
    }
}

impl dyn Stream {
    /// A back end's view of a stream that it made itself.
    pub fn as_own<T: Stream>(&mut self) -> Result<&mut T> {
        (self as &mut dyn Any)
            .downcast_mut()
            .ok_or_else(|| crate::Error::new("a stream was given to the wrong back end"))
    }
}

/// A device's request to run a host function: `GOMP_target_ext`'s arguments, with the arrays on the device.
#[derive(Clone, Copy, Debug)]
pub struct ReverseRequest {
    pub function: HostAddr,
    pub len: usize,
    pub addresses: DeviceAddr,
    pub sizes: DeviceAddr,
    pub kinds: DeviceAddr,
}

/// What a stream may ask of the host while it launches.
pub trait Host: Sync {
    /// `device` must make progress while the kernel waits.
    fn serve(&self, request: ReverseRequest, device: &mut dyn Transfer) -> Result<()>;
    /// Gives pooled memory back to the device, because the stream's own allocation has failed.
    fn trim(&self);
    fn touch(&self, touch: Touch) -> Verdict;
    fn tell(&self, hazard: &Hazard);
}
