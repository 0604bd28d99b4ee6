//! The `interop` construct: hands the vendor's device, context and stream to the program.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use map::HostAddr;

use super::Order;
use super::numbers;
use crate::backend::{Lane, Native, Vendor};
use crate::{Result, Target, devices, host_memory, lock};

/// OpenMP's numbers and names for the foreign runtimes that ferry can speak for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Runtime {
    Cuda = 1,
    CudaDriver = 2,
    Hip = 5,
}

/// `omp_interop_t` points to one.
pub struct Interop(Box<dyn Foreign>);

/// A foreign runtime's view of a device. Properties go by their position in [`PROPERTY_NAMES`].
pub trait Foreign {
    /// Waits for what the program has put on the stream.
    fn synchronize(&self) -> Result<()>;
    fn value(&self, index: usize) -> Value;
    /// The C type of a property that comes after those which are the same for all runtimes.
    fn handle_type(&self, index: usize) -> &'static CStr;
}

struct Nvidia {
    target: &'static Target,
    runtime: Runtime,
    native: Native,
    stream: Option<(Mutex<Box<dyn Lane>>, *mut c_void)>,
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

/// Waits for the construct's dependences. `nowait` may be ignored, and is: the construct does next to nothing.
pub fn wait_for(order: Order) {
    order.wait();
}

impl Interop {
    /// `None` where the device, numbered as in the routines, has no foreign runtime.
    /// `preferences` is GCC's encoding of `prefer_type`, or null.
    pub fn new(device: i32, wants_stream: bool, preferences: HostAddr) -> Result<Option<Self>> {
        let Some(target) = numbers::resolve(device)?.device() else { return Ok(None) };
        if devices::vendor() != Some(Vendor::Nvidia) {
            return Ok(target.device().interop(wants_stream, preferences)?.map(Self));
        }
        let Some(native) = target.device().native() else { return Ok(None) };
        let mut stream = None;
        if wants_stream {
            let mut lane = target.device().new_lane()?;
            stream = lane.share_stream(None)?.map(|handle| (Mutex::new(lane), handle));
        }
        let runtime = preferred_runtime(preferences).unwrap_or(Runtime::Cuda);
        Ok(Some(Self(Box::new(Nvidia { target, runtime, native, stream }))))
    }

    /// Waits for what the program has put on the stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    pub fn value(&self, index: usize) -> Value {
        self.0.value(index)
    }

    /// The C type of a property.
    pub fn type_name(&self, index: usize) -> &'static CStr {
        let common = [c"omp_interop_t", c"const char *", c"int", c"const char *", c"int"];
        common.get(index).copied().unwrap_or_else(|| self.0.handle_type(index))
    }
}

impl Foreign for Nvidia {
    fn synchronize(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |(lane, _)| lock(lane).finish())
    }

    fn value(&self, index: usize) -> Value {
        const NVIDIA: isize = 11;
        match (PROPERTY_NAMES[index].to_bytes(), self.runtime) {
            (b"fr_id", runtime) => Value::Int(runtime as isize),
            (b"fr_name", Runtime::Cuda) => Value::Text(c"cuda"),
            (b"fr_name", Runtime::CudaDriver) => Value::Text(c"cuda_driver"),
            (b"fr_name", Runtime::Hip) => Value::Text(c"hip"),
            (b"vendor", _) => Value::Int(NVIDIA),
            (b"vendor_name", _) => Value::Text(c"nvidia"),
            (b"device_num", _) => Value::Int(self.target.number() as isize),
            (b"device", _) => {
                let mut ordinal = [0; 4];
                host_memory::read(HostAddr::of(self.native.device), &mut ordinal);
                Value::Int(i32::from_ne_bytes(ordinal) as isize)
            }
            (b"device_context", Runtime::CudaDriver | Runtime::Hip) => Value::Pointer(self.native.context),
            (b"targetsync", _) => self.stream.as_ref().map_or(Value::None, |&(_, handle)| Value::Handle(handle)),
            _ => Value::None,
        }
    }

    fn handle_type(&self, index: usize) -> &'static CStr {
        let handles = match self.runtime {
            Runtime::Cuda => [c"N/A", c"int", c"N/A", c"cudaStream_t"],
            Runtime::CudaDriver => [c"N/A", c"CUdevice", c"CUcontext", c"CUstream"],
            Runtime::Hip => [c"N/A", c"hipDevice_t", c"hipCtx_t", c"hipStream_t"],
        };
        handles[index + handles.len() - PROPERTY_NAMES.len()]
    }
}

/// Each preference is a separator, runtime numbers, a separator, attribute strings, and an empty string.
fn preferred_runtime(mut at: HostAddr) -> Option<Runtime> {
    const SEPARATOR: u8 = 0x80;
    if at.is_null() {
        return None;
    }
    let mut next = || {
        let mut byte = [0];
        host_memory::read(at, &mut byte);
        at = at.plus(1);
        byte[0]
    };
    while next() == SEPARATOR {
        let known =
            |number| [Runtime::Cuda, Runtime::CudaDriver, Runtime::Hip].into_iter().find(|&it| it as u8 == number);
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
