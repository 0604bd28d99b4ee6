//! The table of driver calls, each with the rules that ferry relies on, and the driver's errors.
//!
//! Rules for all: `cuInit` comes first. A call that takes neither a context nor a device needs the context to be
//! current on its thread. After a fault in a kernel, every call on that context returns the fault.
//! `cuInit` registers an exit handler, after which every call fails. The ptx device's tests hold it to these rules.

mod ptx;
mod reset;

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use device::{Error, Result};
use events::Cause;
use map::DeviceAddr;
use sys::fork::Lazy;
use sys::library::Library;

pub use self::ptx::Ptx;
pub use self::reset::Marker;

/// `CUresult`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub c_int);

impl Status {
    pub const OK: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const DEINITIALIZED: Self = Self(4);
    pub const STUB_LIBRARY: Self = Self(34);
    pub const NO_DEVICE: Self = Self(100);
    pub const INVALID_CONTEXT: Self = Self(201);
    pub const INVALID_HANDLE: Self = Self(400);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    pub const ILLEGAL_ADDRESS: Self = Self(700);
    pub const CONTEXT_DESTROYED: Self = Self(709);
    pub const ALREADY_REGISTERED: Self = Self(712);
    pub const INVALID_PC: Self = Self(718);
}

/// A context, module, function, stream, event or linker of the driver's.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub *mut c_void);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// `CUdevice_attribute`.
pub mod attribute {
    pub const CLOCK_KHZ: i32 = 13;
    pub const MULTIPROCESSORS: i32 = 16;
    pub const CAPABILITY_MAJOR: i32 = 75;
    pub const CAPABILITY_MINOR: i32 = 76;
    pub const REGISTERS_PER_MULTIPROCESSOR: i32 = 82;
    pub const PAGEABLE_MEMORY_ACCESS: i32 = 88;
    pub const HOST_POINTER_FOR_REGISTERED_MEMORY: i32 = 91;
}

type Pointer = *mut c_void;

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2D {
    pub from: Side2D,
    pub to: Side2D,
    pub width: usize,
    pub height: usize,
}

#[repr(C)]
pub struct Side2D {
    corner: [usize; 2],
    memory_type: c_uint,
    host: u64,
    device: u64,
    array: Handle,
    pitch: usize,
}

impl Side2D {
    pub fn on_host(addr: map::HostAddr, pitch: usize) -> Self {
        Self { memory_type: 1, host: addr.0 as u64, ..Self::on_device(DeviceAddr::NULL, pitch) }
    }

    pub fn on_device(addr: DeviceAddr, pitch: usize) -> Self {
        Self { corner: [0; 2], memory_type: 2, host: 0, device: addr.0, array: Handle::default(), pitch }
    }
}

sys::function_table! {
    Driver, "" {
        /// Fails in the child of a `fork` whose parent had called it.
        cuInit: fn(c_uint) -> Status;
        /// Gives 1000 times the major version, plus 10 times the minor one.
        cuDriverGetVersion: fn(*mut c_int) -> Status;
        /// Works before `cuInit`, and fails for a code that it does not know.
        cuGetErrorString: fn(Status, *mut *const c_char) -> Status;
        /// Counts the cards that `CUDA_VISIBLE_DEVICES` leaves.
        cuDeviceGetCount: fn(*mut c_int) -> Status;
        /// Takes a number below that count.
        cuDeviceGet: fn(*mut c_int, c_int) -> Status;
        /// Cuts the name to the length. ferry reads it only up to a zero within that.
        cuDeviceGetName: fn(*mut c_char, c_int, c_int) -> Status;
        /// An attribute that the driver is too old for is an invalid value, which ferry reads as 0.
        cuDeviceGetAttribute: fn(*mut c_int, c_int, c_int) -> Status;
        /// The context that CUDA's runtime and libraries use too. It is not made current. A reset destroys it
        /// even while it is retained.
        cuDevicePrimaryCtxRetain: fn(*mut Handle, c_int) -> Status;
        /// Gives null, and success, when the thread has none.
        cuCtxGetCurrent: fn(*mut Handle) -> Status;
        /// Replaces the top of this thread's stack of contexts.
        cuCtxSetCurrent: fn(Handle) -> Status;
        /// Of the current context. It fails when there is none.
        cuCtxGetDevice: fn(*mut c_int) -> Status;
        /// Set before the first launch, since changing a limit later waits for the device.
        cuCtxSetLimit: fn(c_int, usize) -> Status;
        /// Not cleared, and aligned to 256 bytes at least. The length must not be 0. Running out is not a lasting error.
        cuMemAlloc_v2: fn(*mut u64, usize) -> Status;
        /// The same address is good on the host. It is freed like device memory.
        cuMemAllocManaged: fn(*mut u64, usize, c_uint) -> Status;
        /// Takes only the start of an allocation, and may wait for all running kernels.
        cuMemFree_v2: fn(u64) -> Status;
        /// Not all that is free can be allocated, so ferry only passes that figure on.
        cuMemGetInfo_v2: fn(*mut usize, *mut usize) -> Status;
        /// With unified addressing, which every 64-bit card has, device code can use the host's address for it.
        cuMemHostAlloc: fn(*mut Pointer, usize, c_uint) -> Status;
        /// May wait for all running kernels.
        cuMemFreeHost: fn(Pointer) -> Status;
        /// Pages that are not writable need the read-only flag, which not every card has. Pages cannot be registered
        /// twice. A copy that starts in them must end in them.
        cuMemHostRegister_v2: fn(Pointer, usize, c_uint) -> Status;
        /// Takes the address that was registered.
        cuMemHostUnregister: fn(Pointer) -> Status;
        /// May differ from the host's address on a card that cannot use host pointers for registered memory.
        cuMemHostGetDevicePointer_v2: fn(*mut u64, Pointer, c_uint) -> Status;
        /// An invalid value for memory that the driver does not know. It needs no context, and buffer IDs are never reused.
        cuPointerGetAttribute: fn(Pointer, c_int, u64) -> Status;
        /// Pinned memory is read in the stream's order, so it must be left alone until the stream has got there.
        /// Pageable memory may be read before the call returns. The device range lies in one allocation.
        cuMemcpyHtoDAsync_v2: fn(u64, *const c_void, usize, Handle) -> Status;
        /// The host's bytes are certain only once the stream has been synchronised.
        cuMemcpyDtoHAsync_v2: fn(Pointer, u64, usize, Handle) -> Status;
        /// The ranges must not overlap.
        cuMemcpyDtoDAsync_v2: fn(u64, u64, usize, Handle) -> Status;
        /// Works on the null stream, and takes pitches that `cuMemAllocPitch` did not give, from the width up to 2 GB.
        cuMemcpy2DUnaligned_v2: fn(*const Copy2D) -> Status;
        /// The range lies in one allocation, and needs no alignment.
        cuMemsetD8Async: fn(u64, u8, usize, Handle) -> Status;
        /// The options' arrays and log buffers must stay until the linker is destroyed.
        cuLinkCreate_v2: fn(c_uint, *mut c_int, *mut Pointer, *mut Handle) -> Status;
        /// PTX must end in a zero, which the length includes.
        cuLinkAddData_v2: fn(Handle, c_int, *const c_void, usize, *const c_char, c_uint, *mut c_int, *mut Pointer) -> Status;
        /// The result belongs to the linker, and goes with it. It can be loaded by any process on the same kind of card.
        cuLinkComplete: fn(Handle, *mut *const u8, *mut usize) -> Status;
        /// Also for a linker that has failed.
        cuLinkDestroy: fn(Handle) -> Status;
        /// Takes no length, so a damaged image must never get here. It keeps no pointer to the image.
        cuModuleLoadData: fn(*mut Handle, *const u8) -> Status;
        /// None of the module's kernels may be running.
        cuModuleUnload: fn(Handle) -> Status;
        /// A name that the module lacks is "not found", which is not a lasting error. From CUDA 12.2 on, the first call
        /// for a kernel loads it, which may wait for all running kernels.
        cuModuleGetFunction: fn(*mut Handle, Handle, *const c_char) -> Status;
        /// "Not found" as above. The variable is an allocation of its own, so a copy cannot run on into the next.
        cuModuleGetGlobal_v2: fn(*mut u64, *mut usize, Handle, *const c_char) -> Status;
        /// Gives the most threads of a block, past which a launch fails, and the registers of a thread.
        cuFuncGetAttribute: fn(*mut c_int, c_int, Handle) -> Status;
        /// The least grid that fills the card, and the block size that does it. A limit of 0 on that size is none.
        cuOccupancyMaxPotentialBlockSize: fn(*mut c_int, *mut c_int, Handle, Pointer, usize, c_int) -> Status;
        /// Copies the parameters and returns before the kernel runs. A fault shows in a later call.
        cuLaunchKernel: fn(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Pointer, *mut Pointer) -> Status;
        /// An ordinary stream is ordered with the null stream, and a non-blocking one is not. Other streams are independent.
        cuStreamCreate: fn(*mut Handle, c_uint) -> Status;
        /// Returns at once, and the stream's work still completes.
        cuStreamDestroy_v2: fn(Handle) -> Status;
        /// "Not ready" while there is work, which is not a lasting error.
        cuStreamQuery: fn(Handle) -> Status;
        /// Also writes out what the stream's kernels have printed.
        cuStreamSynchronize: fn(Handle) -> Status;
        /// An event serves only streams of its own context.
        cuEventCreate: fn(*mut Handle, c_uint) -> Status;
        /// Marks the work that the stream has now.
        cuEventRecord: fn(Handle, Handle) -> Status;
        /// Returns at once. The stream waits for the event's record as it is at this call.
        cuStreamWaitEvent: fn(Handle, Handle, c_uint) -> Status;
        /// Fails with `NOT_READY` until both events have been reached.
        cuEventElapsedTime: fn(*mut f32, Handle, Handle) -> Status;
        /// Returns at once, and streams that wait for the event go on doing so.
        cuEventDestroy_v2: fn(Handle) -> Status;
    } optional {
        /// From CUDA 11.4 on. It tells the instances of a partitioned card apart.
        cuDeviceGetUuid_v2: fn(*mut [u8; 16], c_int) -> Status;
        /// For older drivers.
        cuDeviceGetUuid: fn(*mut [u8; 16], c_int) -> Status;
    }
}

/// Calls the driver and turns a failure into an error that names the call. It goes inside an `unsafe` block.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        match &$driver {
            driver => driver.check(stringify!($name), (driver.$name)($($argument),*)),
        }
    };
}
pub(crate) use call;

type Loaded = std::result::Result<(Driver, Option<Ptx>), String>;

static INSTALLED: Lazy<Loaded> = Lazy::new();
static OWN: Lazy<Loaded> = Lazy::new();

fn load(file: impl AsRef<std::ffi::OsStr>) -> Loaded {
    // SAFETY: this is NVIDIA's driver, or one that stands in for it, and the tables have its types.
    unsafe {
        let library = Library::open(file)?;
        let driver = Driver::load(&library).map_err(|name| format!("the driver is too old: it lacks {name}"))?;
        Ok((driver, Ptx::load(&library).ok()))
    }
}

fn driver_of(loaded: &'static Loaded) -> std::result::Result<&'static Driver, String> {
    loaded.as_ref().map(|(driver, _)| driver).map_err(Clone::clone)
}

impl Driver {
    /// The one that the usual name leads to.
    pub fn installed() -> std::result::Result<&'static Self, String> {
        driver_of(INSTALLED.get_or_init(|| load("libcuda.so.1")))
    }

    /// `ferry run --device ptx` makes the usual name lead to ptx. Otherwise ptx lies beside this library.
    pub fn of_ptx() -> std::result::Result<&'static Self, String> {
        let own = || load(sys::source::library_path().unwrap_or_default().with_file_name("ptx/libcuda.so.1"));
        let installed = Self::installed().ok().filter(|installed| installed.ptx().is_some());
        installed.map_or_else(|| driver_of(OWN.get_or_init(own)), Ok)
    }

    /// There if this driver is ptx.
    pub fn ptx(&self) -> Option<&'static Ptx> {
        let mut loaded = [&INSTALLED, &OWN].into_iter().filter_map(|loaded| loaded.get()?.as_ref().ok());
        loaded.find(|(driver, _)| std::ptr::eq(driver, self))?.1.as_ref()
    }

    /// False if the driver is a stub or finds no card, as on a cluster's login node.
    pub fn may_have_card(&self) -> bool {
        // SAFETY: takes only a number.
        !matches!(unsafe { (self.cuInit)(0) }, Status::STUB_LIBRARY | Status::NO_DEVICE)
    }

    /// Returns the number of cards.
    pub fn start(&self) -> Result<i32> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { call!(self, cuInit(0)).and_then(|()| call!(self, cuDeviceGetCount(&mut count))) }?;
        Ok(count)
    }

    pub fn attribute(&self, card: i32, attribute: i32) -> u32 {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { (self.cuDeviceGetAttribute)(&mut value, attribute, card) };
        value.max(0) as u32
    }

    pub fn name(&self, card: i32) -> CString {
        let mut name = [0u8; 256];
        // SAFETY: the buffer has this length.
        unsafe { (self.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int, card) };
        CStr::from_bytes_until_nul(&name).unwrap_or_default().into()
    }

    pub fn version(&self) -> String {
        let mut version = 0;
        // SAFETY: `version` outlives the call.
        unsafe { (self.cuDriverGetVersion)(&mut version) };
        format!("CUDA Driver {}.{}", version / 1000, version % 1000 / 10)
    }

    /// The name, length and date of the driver's file. They change with every update, and its version only with CUDA's.
    pub fn build(&self) -> Option<(std::ffi::OsString, u64, std::time::SystemTime)> {
        let (path, _) = sys::loaded::holder_of(map::HostAddr(self.cuLinkComplete as usize))?;
        let path = path.canonicalize().ok()?;
        let file = path.metadata().ok()?;
        Some((path.file_name()?.into(), file.len(), file.modified().ok()?))
    }

    /// In the form that libgomp gives it.
    pub fn uid(&self, card: i32) -> Option<CString> {
        let mut bytes = [0; 16];
        // SAFETY: `bytes` outlives the call.
        let status = unsafe { self.cuDeviceGetUuid_v2.or(self.cuDeviceGetUuid)?(&mut bytes, card) };
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        CString::new(format!("GPU-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..]))
            .ok()
            .filter(|_| status == Status::OK)
    }

    #[inline]
    pub fn check(&self, call: &'static str, status: Status) -> Result<()> {
        if status == Status::OK { Ok(()) } else { Err(self.explain(call, status)) }
    }

    #[cold]
    fn explain(&self, call: &str, status: Status) -> Error {
        if let Some(error) = reset::explain(self, status) {
            return error.note(format_args!("{call} failed with error {}", status.0));
        }
        let mut text = std::ptr::null();
        // SAFETY: on success the driver gives a string that stays.
        let text = unsafe {
            let is_known = (self.cuGetErrorString)(status, &mut text) == Status::OK && !text.is_null();
            if is_known { CStr::from_ptr(text).to_string_lossy() } else { "an unknown error".into() }
        };
        let in_kernel = |what| Error::new(format_args!("the GPU {what}")).note(format_args!("{call} reported: {text}"));
        let advice = match status.0 {
            700 | 716..=718 => {
                let error =
                    in_kernel("used an address that it does not have").caused_by(Cause::Access(DeviceAddr::NULL));
                let error = error.help("run the program under `ferry check`, which names the line and the data");
                return self.ptx().into_iter().fold(error, |error, ptx| ptx.locate_fault(status, error));
            }
            710 | 715 | 719 => return in_kernel("called abort or exit, or ran into a trap"),
            714 => {
                // Only ptx notices an overflow of the stacks that GCC's code keeps for itself.
                let error = in_kernel("overflowed a stack").help(match text.contains("OpenMP thread") {
                    true => "raise OMP_STACKSIZE_DEV, as in OMP_STACKSIZE_DEV=1M",
                    false => "raise GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE",
                });
                return self.ptx().into_iter().fold(error, |error, ptx| ptx.locate_fault(status, error));
            }
            1 if call.starts_with("cuMem") => "a device address is wrong, or the length runs past its allocation",
            1 if call == "cuLaunchKernel" => "if the card has too little shared memory, lower GOMP_NVPTX_LOWLAT_POOL",
            2 => "the card is out of memory, and another process may be using it",
            3 => "a child of fork cannot use a driver that its parent has started",
            4 => "the program is exiting, and the driver has shut down",
            34 => "this libcuda.so.1 is the toolkit's stub, not the driver",
            46 => "another process has the card for itself",
            100 => "there is no card, or CUDA_VISIBLE_DEVICES hides it",
            209 | 218 | 222 => "the image is for a newer card or driver: rebuild it with a lower -march for nvptx",
            221 => "the driver's libnvidia-ptxjitcompiler is missing, as it often is in a container",
            223 => "GCC's images must be compiled as they load: unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT",
            701 => "the region needs more registers than its number of threads allows",
            702 => "a card that drives a display limits how long a kernel may run",
            802 => "a service that the card needs, such as NVIDIA's fabric manager, is not running",
            803 | 804 => "the driver's library and its kernel module differ in version",
            _ => "",
        };
        let error = Error::new(format_args!("{call} failed with error {}: {text}", status.0));
        if advice.is_empty() { error } else { error.note(advice) }
    }
}
