//! What the `interop` construct hands to the program: the vendor's device, context and stream.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use map::HostAddr;
use sys::lock;

use crate::{Device, Native, Result, Stream};

/// A foreign runtime's view of a device. Properties go by their position in [`PROPERTY_NAMES`].
pub trait Foreign {
    /// Waits for what the program has put on the stream.
    fn synchronize(&self) -> Result<()>;
    fn value(&self, index: usize) -> Value;
    /// The C type of a property that comes after those which are the same for all runtimes.
    fn handle_type(&self, index: usize) -> &'static CStr;

    /// The C type of a property.
    fn type_name(&self, index: usize) -> &'static CStr {
        let common = [c"omp_interop_t", c"const char *", c"int", c"const char *", c"int"];
        common.get(index).copied().unwrap_or_else(|| self.handle_type(index))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    Int(isize),
    Pointer(*mut c_void),
    /// A stream, which can be read as a number too.
    Handle(*mut c_void),
    Text(&'static CStr),
}

/// The standard properties have the numbers -1 to -9, in this order.
pub const PROPERTY_NAMES: [&CStr; 9] = [
    c"fr_id",
    c"fr_name",
    c"vendor",
    c"vendor_name",
    c"device_num",
    c"platform",
    c"device",
    c"device_context",
    c"targetsync",
];

/// The position of a property in [`PROPERTY_NAMES`].
pub fn property_index(property: i32) -> Option<usize> {
    usize::try_from(-1 - i64::from(property)).ok().filter(|&index| index < PROPERTY_NAMES.len())
}

/// OpenMP's numbers and names for the foreign runtimes of an NVIDIA card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ForeignRuntime {
    Cuda = 1,
    CudaDriver = 2,
    Hip = 5,
}

struct Nvidia {
    number: usize,
    runtime: ForeignRuntime,
    native: Native,
    stream: Option<(Mutex<Box<dyn Stream>>, *mut c_void)>,
}

/// [`Device::interop`] for a device whose streams are CUDA's.
///
/// # Safety
/// As there.
pub unsafe fn for_cuda(
    device: &dyn Device,
    number: usize,
    wants_stream: bool,
    preferences: HostAddr,
) -> Result<Option<Box<dyn Foreign>>> {
    let Some(native) = device.native() else { return Ok(None) };
    let mut stream = None;
    if wants_stream {
        let mut own = device.new_stream()?;
        stream = own.share_stream(None)?.map(|handle| (Mutex::new(own), handle));
    }
    // SAFETY: the caller's promise.
    let runtime =
        preferred_runtime(|offset| unsafe { preferences.plus(offset).as_ptr::<u8>().as_ref() }.map_or(0, |it| *it));
    Ok(Some(Box::new(Nvidia { number, runtime: runtime.unwrap_or(ForeignRuntime::Cuda), native, stream })))
}

impl Foreign for Nvidia {
    fn synchronize(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |(stream, _)| lock(stream).finish())
    }

    fn value(&self, index: usize) -> Value {
        const NVIDIA: isize = 11;
        match (PROPERTY_NAMES[index].to_bytes(), self.runtime) {
            (b"fr_id", runtime) => Value::Int(runtime as isize),
            (b"fr_name", ForeignRuntime::Cuda) => Value::Text(c"cuda"),
            (b"fr_name", ForeignRuntime::CudaDriver) => Value::Text(c"cuda_driver"),
            (b"fr_name", ForeignRuntime::Hip) => Value::Text(c"hip"),
            (b"vendor", _) => Value::Int(NVIDIA),
            (b"vendor_name", _) => Value::Text(c"nvidia"),
            (b"device_num", _) => Value::Int(self.number as isize),
            // SAFETY: the driver's number for the device lives as long as the device.
            (b"device", _) => Value::Int(unsafe { *self.native.device } as isize),
            (b"device_context", ForeignRuntime::CudaDriver | ForeignRuntime::Hip) => {
                Value::Pointer(self.native.context)
            }
            (b"targetsync", _) => self.stream.as_ref().map_or(Value::None, |&(_, handle)| Value::Handle(handle)),
            _ => Value::None,
        }
    }

    fn handle_type(&self, index: usize) -> &'static CStr {
        let handles = match self.runtime {
            ForeignRuntime::Cuda => [c"N/A", c"int", c"N/A", c"cudaStream_t"],
            ForeignRuntime::CudaDriver => [c"N/A", c"CUdevice", c"CUcontext", c"CUstream"],
            ForeignRuntime::Hip => [c"N/A", c"hipDevice_t", c"hipCtx_t", c"hipStream_t"],
        };
        handles[index + handles.len() - PROPERTY_NAMES.len()]
    }
}

/// Each preference is a separator, runtime numbers, a separator, attribute strings, and an empty string.
fn preferred_runtime(byte_at: impl Fn(usize) -> u8) -> Option<ForeignRuntime> {
    const SEPARATOR: u8 = 0x80;
    let mut bytes = (0..).map(byte_at);
    let mut next = || bytes.next().unwrap_or(0);
    while next() == SEPARATOR {
        let known = |number| {
            [ForeignRuntime::Cuda, ForeignRuntime::CudaDriver, ForeignRuntime::Hip]
                .into_iter()
                .find(|&it| it as u8 == number)
        };
        let runtime = std::iter::repeat_with(&mut next).take_while(|&byte| byte != SEPARATOR).filter_map(known).last();
        if runtime.is_some() {
            return runtime;
        }
        while next() != 0 {
            while next() != 0 {}
        }
    }
    None
}
