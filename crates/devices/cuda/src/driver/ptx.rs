//! What ptx offers beyond NVIDIA's driver: the places of faults, counters, shared memory, and the checker's means.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};

use device::{Error, Host};
use events::{AccessKind, Accessor, Cause, Frame, Hazard, Inspect, LineCounts, Problem, Sight, Touch};
use map::{DeviceAddr, HostAddr, HostRange, Site};
use sys::{Access, PAGE, host_memory, loaded};

use super::{Handle, Status};

#[repr(C)]
pub struct Heap {
    allocate: unsafe extern "C" fn(usize, usize, bool) -> *mut u8,
    release: unsafe extern "C" fn(*mut u8, usize, usize),
}

#[repr(C)]
pub struct LineSink {
    take: unsafe extern "C" fn(*mut c_void, *const u8, usize, u32),
    context: *mut c_void,
}

#[repr(C)]
pub struct CountSink {
    take: unsafe extern "C" fn(*mut c_void, *const u8, usize, u32, &[u64; 5]),
    context: *mut c_void,
}

/// The start of the driver's record of an access.
#[repr(C)]
pub struct Report {
    address: u64,
    size: u8,
    reads: bool,
    writes: bool,
    is_piece: bool,
    describe: unsafe extern "C" fn(*const Report, LineSink),
}

#[repr(C)]
struct Side {
    file: *const u8,
    file_len: usize,
    line: u32,
    is_own_line: bool,
    kind: AccessKind,
    block: u64,
    thread: [u32; 2],
}

#[repr(C)]
struct Told {
    problem: Problem,
    address: u64,
    sides: [Side; 2],
}

#[repr(C)]
pub struct Observer {
    report: unsafe extern "C" fn(*const c_void, *const Report),
    tell: unsafe extern "C" fn(*const c_void, &Told),
    context: *const c_void,
}

sys::function_table! {
    Ptx, "ferryPtx" {
        /// Comes before all other calls.
        Inspect: fn(&'static Heap) -> Status;
        Peek: fn(*mut u8, u64, usize) -> Status;
        Poke: fn(u64, *const u8, usize) -> Status;
        SetFilter: fn(events::Filter) -> Status;
        Watch: fn(u64, u64, bool) -> Status;
        /// Whole pages, far from others, at addresses that are not soon used again. `cuMemFree` takes them back.
        AllocateWatchable: fn(*mut u64, usize) -> Status;
        /// For this thread's next launch, which calls the observer from any thread.
        Observe: fn(*const Observer) -> Status;
        /// Modules that are loaded from now on count what their lines do.
        Count: fn() -> Status;
        /// Likewise, their kernels tell the observer of races.
        FindRaces: fn() -> Status;
        TakeCounts: fn(Handle, *const CountSink) -> Status;
        GetAddresses: fn(*mut u64, *mut u64, c_int) -> Status;
        ShareHostMemory: fn() -> Status;
        GetHostAddress: fn(*mut usize, u64) -> Status;
        GetFault: fn(Status, *mut u64, *const LineSink) -> Status;
    } optional {}
}

/// Collects the lines that `give` hands to the sink.
fn frames(give: impl FnOnce(LineSink)) -> Vec<Frame> {
    unsafe extern "C" fn take(frames: *mut c_void, file: *const u8, len: usize, line: u32) {
        // SAFETY: the context is the vector below, and the driver passes a text of this length.
        let (frames, file) = unsafe { (&mut *frames.cast::<Vec<Frame>>(), std::slice::from_raw_parts(file, len)) };
        frames.push(Frame::Line(String::from_utf8_lossy(file).into(), line));
    }
    let mut frames = Vec::new();
    give(LineSink { take, context: (&raw mut frames).cast() });
    frames
}

impl Ptx {
    /// Gives the driver this library's heap, whose pages the checker never protects. False if it is too late for that.
    pub fn begin_inspection(&self) -> bool {
        unsafe extern "C" fn allocate(size: usize, align: usize, is_zeroed: bool) -> *mut u8 {
            // SAFETY: the driver passes on the arguments of its own allocator, here and below.
            unsafe {
                let layout = Layout::from_size_align_unchecked(size, align);
                if is_zeroed { std::alloc::alloc_zeroed(layout) } else { std::alloc::alloc(layout) }
            }
        }
        unsafe extern "C" fn release(block: *mut u8, size: usize, align: usize) {
            // SAFETY: as above.
            unsafe { std::alloc::dealloc(block, Layout::from_size_align_unchecked(size, align)) }
        }
        // SAFETY: the two functions keep an allocator's contract.
        unsafe { (self.Inspect)(&Heap { allocate, release }) == Status::OK }
    }

    pub fn begin_counting(&self) {
        // SAFETY: it takes nothing.
        unsafe { (self.Count)() };
    }

    pub fn begin_finding_races(&self) {
        // SAFETY: it takes nothing.
        unsafe { (self.FindRaces)() };
    }

    pub fn take_counts(&self, function: Handle, mut each: &mut dyn FnMut(LineCounts)) {
        unsafe extern "C" fn take(each: *mut c_void, file: *const u8, len: usize, line: u32, &counts: &[u64; 5]) {
            // SAFETY: the context is the reference below, and the driver passes a text of this length.
            let (each, file) =
                unsafe { (&mut *each.cast::<&mut dyn FnMut(LineCounts)>(), std::slice::from_raw_parts(file, len)) };
            each(LineCounts { file: &String::from_utf8_lossy(file), line, counts });
        }
        // SAFETY: the sink outlives the call, and the driver checks the handle.
        unsafe { (self.TakeCounts)(function, &CountSink { take, context: (&raw mut each).cast() }) };
    }

    pub fn addresses(&self, card: i32) -> HostRange {
        let (mut start, mut len) = (0, 0);
        // SAFETY: both outlive the call.
        unsafe { (self.GetAddresses)(&mut start, &mut len, card) };
        DeviceAddr(start).untranslated().span(len as usize)
    }

    /// Lets device code follow host pointers from now on.
    pub fn share_host_memory(&self) {
        // SAFETY: has no preconditions.
        unsafe { (self.ShareHostMemory)() };
    }

    /// Where the host can reach the device's byte at `addr`, until that is freed.
    pub fn host_view(&self, addr: DeviceAddr) -> Option<HostAddr> {
        let mut view = 0;
        // SAFETY: `view` outlives the call.
        (unsafe { (self.GetHostAddress)(&mut view, addr.0) } == Status::OK).then_some(HostAddr(view))
    }

    /// Has `host` hear of the accesses of the kernel that `run` starts.
    ///
    /// # Safety
    /// When `run` returns, its kernel has ended.
    pub unsafe fn observe<T>(&self, host: &dyn Host, run: impl FnOnce() -> T) -> T {
        unsafe extern "C" fn report(host: *const c_void, report: *const Report) {
            // SAFETY: the context is the reference below, and the record is good during this call.
            let (host, &Report { address, size, reads, writes, is_piece, describe }) =
                unsafe { (*host.cast::<&dyn Host>(), &*report) };
            // SAFETY: as above.
            let stack = &mut || frames(|sink| unsafe { describe(report, sink) });
            // The device's libraries read, and update atomically, the whole word that holds an object's last bytes.
            let access =
                Access { addr: address, len: size.into(), reads, writes, is_exact: !reads, is_atomic: reads && writes };
            let page = address & !(PAGE as u64 - 1);
            // The checker opens the page itself, and the driver knows best which pages are the device's.
            host.touch(Touch { page: DeviceAddr(page), accesses: &[access], is_alone: true, is_piece, stack });
        }
        unsafe extern "C" fn tell(host: *const c_void, told: &Told) {
            let accesses = told.sides.each_ref().map(|side| {
                let &Side { line, is_own_line, kind, block, thread: [thread, lane], .. } = side;
                // SAFETY: the driver passes a text of this length.
                let file = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(side.file, side.file_len) });
                let (line, lane) =
                    ((line > 0).then(|| Frame::Line(file.into(), line)), (lane != u32::MAX).then_some(lane));
                Accessor { line, is_own_line, kind, block, thread, lane }
            });
            // SAFETY: the context is the reference below.
            let host = unsafe { *host.cast::<&dyn Host>() };
            host.tell(&Hazard { problem: told.problem, address: DeviceAddr(told.address), accesses });
        }
        // SAFETY: `host` outlives the kernel, by the caller's promise, and is withdrawn in case none was started.
        unsafe {
            (self.Observe)(&Observer { report, tell, context: (&raw const host).cast() });
            let outcome = run();
            (self.Observe)(std::ptr::null());
            outcome
        }
    }

    /// Adds the address and the place to the error for a kernel's fault.
    pub fn locate_fault(&self, status: Status, error: Error) -> Error {
        let mut address = DeviceAddr::NULL;
        // SAFETY: both outlive the call.
        let stack = frames(|sink| _ = unsafe { (self.GetFault)(status, &mut address.0, &sink) });
        let error = error.with_device_stack(stack);
        let callee = match status {
            Status::INVALID_PC => Some(address.untranslated()).filter(|&it| is_in_segment(it, libc::PF_X)),
            Status::ILLEGAL_ADDRESS => method_at(address.untranslated()),
            _ => return error,
        };
        match callee.map(|function| Site(function.0 + 1)) {
            Some(function) => error
                .caused_by(Cause::HostCall(function))
                .related("it called a host function that is not `indirect`, at", function)
                .help("name it in `declare target enter(...) indirect`"),
            None => error.caused_by(Cause::Access(address)),
        }
    }
}

fn is_in_segment(addr: HostAddr, flag: u32) -> bool {
    let holds = |(segment, flags): (HostRange, u32)| flags & flag != 0 && segment.contains(addr);
    loaded::objects().iter().any(|object| object.segments(libc::PT_LOAD).any(holds))
}

/// The function in this slot of a host vtable. A vtable without `indirect` methods is closed to the device.
fn method_at(slot: HostAddr) -> Option<HostAddr> {
    let holds = |(relocated, _): (HostRange, u32)| relocated.contains(slot) && slot.0.is_multiple_of(8);
    loaded::objects().iter().find(|object| object.segments(libc::PT_GNU_RELRO).any(holds))?;
    // SAFETY: the slot lies in a readable segment.
    unsafe { host_memory::words(slot.span(8)) }.pop().filter(|&function| is_in_segment(function, libc::PF_X))
}

impl Inspect for Ptx {
    fn sight(&self) -> Sight {
        Sight::EveryAccess
    }

    fn finds_races(&self) -> bool {
        events::needs(events::Needs::RACES)
    }

    fn set_filter(&self, filter: events::Filter) {
        // SAFETY: the driver's filter has this type.
        unsafe { (self.SetFilter)(filter) };
    }

    fn peek(&self, from: DeviceAddr, into: &mut [u8]) -> bool {
        // SAFETY: the driver checks its side.
        unsafe { (self.Peek)(into.as_mut_ptr(), from.0, into.len()) == Status::OK }
    }

    fn poke(&self, to: DeviceAddr, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { (self.Poke)(to.0, bytes.as_ptr(), bytes.len()) };
    }

    fn watch(&self, first_page: DeviceAddr, len: usize, is_on: bool) {
        // SAFETY: takes only numbers.
        unsafe { (self.Watch)(first_page.0, len as u64, is_on) };
    }
}
