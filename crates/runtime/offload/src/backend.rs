//! What a back end provides. It holds only what differs between kinds of device.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};

use map::{Block, DeviceAddr, HostAddr, HostRange, Variable};

use crate::Result;
use crate::error::Frame;
use crate::omp::interop::Foreign;
use crate::window::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Twin,
    Nvidia,
    Radeon,
}

/// A kind of device that is usable here. Finding one starts nothing.
pub trait Backend: Send + Sync {
    fn vendor(&self) -> Vendor;
    fn count(&self) -> usize;
    /// One line for `ferry devices`.
    fn describe(&self) -> String;
    fn open(&self, number: usize) -> Result<Box<dyn Device>>;
}

/// What never changes about an open device.
pub struct Traits {
    pub name: CString,
    pub vendor: CString,
    pub driver: CString,
    pub uid: Option<CString>,
    pub layout: Layout,
    /// The device follows host pointers, and the program has asked for that, so nothing needs mapping.
    pub shares_host_memory: bool,
    /// Allocating waits for running kernels, which may be waiting for the host, so constructs must take turns.
    pub is_exclusive: bool,
}

/// How data is best placed in a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// At the host's offset in its cache line or page. Host-compiled code may rely on that, and `memcpy` likes it.
    LikeHost,
    /// A kernel's small temporaries side by side, so that one transfer moves them all.
    Packed,
    /// Each block between guard pages and never soon reused, at the back end's choice, for `ferry check`.
    Guarded,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    pub total: u64,
    pub free: u64,
}

pub enum ImageChange {
    Loaded(Vec<Variable>),
    Unloaded(Vec<HostRange>),
}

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

pub trait Device: Send + Sync {
    fn traits(&self) -> &Traits;
    /// A block that is aligned to 256 bytes at least, or `None` when the device is full.
    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>>;
    fn release(&self, block: Block);
    /// Gives back what the back end keeps for itself but is not using.
    fn trim(&self) {}
    fn memory_use(&self) -> Result<MemoryUse>;
    fn new_lane(&self) -> Result<Box<dyn Lane>>;
    /// Empty if the host can reach none of the device's memory. It never changes.
    fn window(&self) -> Window {
        Window::default()
    }

    /// Whether [`Device::refresh_images`] has anything to do. It is asked at every construct.
    fn images_changed(&self) -> bool;
    /// Loads and unloads images to match the program's. Never called by two threads at once. `images_changed` stays
    /// true until `publish` has returned for every change.
    fn refresh_images(&self, lane: &mut dyn Lane, publish: &mut dyn FnMut(ImageChange)) -> Result<()>;
    /// `None` if no loaded image has the region that starts at `function` on the host.
    fn kernel(&self, function: HostAddr) -> Result<Option<Kernel>>;
    /// A kernel's name and the gangs, workers and vector length that it would get, for OpenACC's profiling interface.
    fn describe_launch(&self, kernel: Kernel, asked: [u32; 3]) -> (Option<&CStr>, [u32; 3]) {
        let _ = (kernel, asked);
        (None, [1; 3])
    }

    /// Runs the destructors of `declare target` objects, as the process ends. The device may still be used afterwards.
    fn destroy_objects(&self, _lane: &mut dyn Lane) -> Result<()> {
        Ok(())
    }
    /// Asked only while the process exits, after [`Device::destroy_objects`].
    fn has_shut_down(&self) -> bool {
        false
    }
    /// Whether the program has destroyed all that is on the device, through the vendor's own interface.
    fn was_reset(&self) -> bool {
        false
    }
    /// Called once, when the process ends.
    fn close(&self);
    /// Called in the child of a `fork`, which must leave its parent's device alone. Only async-signal-safe calls.
    fn abandon(&self) {}

    /// Only a device that runs on the host's processor can be checked.
    fn inspector(&self) -> Option<&dyn Inspect> {
        None
    }

    /// Makes this the device of the vendor's libraries on the calling thread.
    fn make_current(&self) -> Result<()> {
        Ok(())
    }
    /// The same, but it may trust that the program has not chosen another since ferry last did.
    fn keep_current(&self) -> Result<()> {
        Ok(())
    }
    /// An `interop` object, from a back end that makes its own. `preferences` is GCC's encoding of `prefer_type`, or null.
    fn interop(&self, _wants_stream: bool, _preferences: HostAddr) -> Result<Option<Box<dyn Foreign>>> {
        Ok(None)
    }
    /// Whether a lane has a stream of the vendor's, with which the program's other libraries may be ordered.
    fn has_streams(&self) -> bool {
        false
    }
    /// The vendor's handles, where there are such.
    fn native(&self) -> Option<Native> {
        None
    }
    /// Memory that both sides can use, for OpenMP's managed allocator.
    fn allocate_managed(&self, _len: usize) -> Option<HostAddr> {
        None
    }
    fn release_managed(&self, _addr: HostAddr) {}
    /// Page-locked host memory that the driver knows, and so copies faster. `None` if it has none to give.
    fn allocate_pinned(&self, _len: usize) -> Option<HostAddr> {
        None
    }
    fn release_pinned(&self, _addr: HostAddr) {}
    /// Whether device code can follow this host address.
    fn can_access(&self, _host: HostRange) -> bool {
        self.traits().shares_host_memory
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Native {
    /// Where the driver's number for the device is kept.
    pub device: *const i32,
    pub context: *mut c_void,
}

/// What the checker needs of a device. All of it may be called from a signal handler, and while kernels run.
pub trait Inspect: Send + Sync {
    /// False if the device has no such memory.
    fn peek(&self, from: DeviceAddr, into: &mut [u8]) -> bool;
    /// For a block that nothing is using yet.
    fn poke(&self, to: DeviceAddr, bytes: &[u8]);
    /// Starts or stops the reports of accesses to these pages, from the next launch or report on.
    fn watch(&self, first_page: DeviceAddr, len: usize, is_on: bool);
    /// Asks that the next regions run on one thread unless they say otherwise, where that makes the reports complete.
    fn prefer_one_thread(&self, _is_preferred: bool) {}
    /// The process to attach a debugger to, if device code has one of its own.
    fn process(&self) -> Option<u32> {
        None
    }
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

    fn read(&mut self, from: DeviceAddr, into: &mut [u8]) -> Result<()> {
        // SAFETY: `into` is borrowed until the download has finished.
        unsafe { self.download(HostAddr::of(into.as_mut_ptr()).span(into.len()), from) }?;
        self.finish()
    }
}

/// `count` rows of `len` bytes. `direction` says which of the two addresses is really the host's.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub direction: crate::events::Direction,
    pub to: DeviceAddr,
    pub from: DeviceAddr,
    /// The distances from row to row, at `to` and at `from`.
    pub pitches: [usize; 2],
    pub len: usize,
    pub count: usize,
}

/// One ordered stream of work. A device has as many as there are threads or queues that use it at once.
pub trait Lane: Transfer + Send + Any {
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

    /// Puts all work so far on the vendor's stream, and returns true if that can go on without the caller. It cannot
    /// while a download to pageable memory has yet to arrive.
    fn submit(&mut self) -> Result<bool> {
        Ok(false)
    }
    /// The vendor's stream, on which OpenACC's kernels run from now on without making `launch` wait.
    fn native_stream(&mut self) -> Result<Option<*mut c_void>> {
        Ok(None)
    }
    /// The same for the program, which may put work of its own there. The lane takes a `replacement` for its own.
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

impl dyn Lane {
    /// A back end's view of a lane that it made itself.
    pub fn as_own<T: Lane>(&mut self) -> Result<&mut T> {
        (self as &mut dyn Any).downcast_mut().ok_or_else(|| crate::Error::new("a lane was given to the wrong back end"))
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

/// What a lane may ask of the host while it launches.
pub trait Host: Sync {
    /// `device` must make progress while the kernel waits.
    fn serve(&self, request: ReverseRequest, device: &mut dyn Transfer) -> Result<()>;
    /// Gives pooled memory back to the device, because the lane's own allocation has failed.
    fn trim(&self);
    fn touch(&self, touch: Touch) -> Verdict;
}
