//! What a plugin exports. The first argument of most calls is the plugin's own number for the device.

use std::ffi::{c_char, c_int, c_uint, c_void};

use device::{Error, Result};
use sys::library::Library;

use crate::{callbacks, interop};

/// The interface of GCC 14 to 16. Plugins of other versions differ in their functions' types.
const VERSION: c_uint = 3;

pub type Pointer = *mut c_void;

sys::function_table! {
    Plugin, "GOMP_OFFLOAD_" {
        get_name: fn() -> *const c_char;
        /// Takes the program's requirements, and is negative if there are devices but they do not meet them.
        get_num_devices: fn(c_uint) -> c_int;
        init_device: fn(c_int) -> bool;
        /// Gives (start, end) of each region, each variable and the ICVs, and on request the regions' addresses for
        /// reverse offload. Both arrays are the caller's to free. Takes the host's `indirect` functions.
        load_image: fn(c_int, c_uint, Pointer, *mut *mut [u64; 2], *mut *mut u64, *const usize) -> c_int;
        unload_image: fn(c_int, c_uint, Pointer) -> bool;
        alloc: fn(c_int, usize) -> u64;
        free: fn(c_int, u64) -> bool;
        host2dev: fn(c_int, u64, Pointer, usize) -> bool;
        dev2host: fn(c_int, Pointer, u64, usize) -> bool;
        dev2dev: fn(c_int, u64, u64, usize) -> bool;
        /// Returns when the kernel has ended.
        run: fn(c_int, u64, u64, *const isize);
        /// Runs on the device that the thread's data names, and returns when the kernel has ended.
        openacc_exec: fn(u64, usize, Pointer, u64, *mut [c_uint; 3], Pointer);
        openacc_create_thread_data: fn(c_int) -> Pointer;
        openacc_get_property: fn(c_int, c_int) -> usize;
        openacc_async_construct: fn(c_int) -> Pointer;
        openacc_async_test: fn(Pointer) -> c_int;
        openacc_async_synchronize: fn(Pointer) -> bool;
        openacc_async_host2dev: fn(c_int, u64, Pointer, usize, Pointer) -> bool;
        openacc_async_dev2host: fn(c_int, Pointer, u64, usize, Pointer) -> bool;
    } optional {
        get_uid: fn(c_int) -> *const c_char;
        can_run: fn(u64) -> bool;
        memset: fn(c_int, u64, c_int, usize) -> bool;
        managed_alloc: fn(c_int, usize) -> Pointer;
        managed_free: fn(c_int, Pointer) -> bool;
        page_locked_host_alloc: fn(*mut Pointer, usize) -> bool;
        page_locked_host_free: fn(Pointer) -> bool;
        is_accessible_ptr: fn(c_int, Pointer, usize) -> c_int;
        /// Takes the object, the device, what to do, whether a stream is wanted, and `prefer_type`. It stops if it fails.
        interop: fn(*mut interop::Object, c_int, interop::Action, bool, *const c_char);
        /// These three take a property, and give an `omp_interop_rc_t`.
        get_interop_int: fn(*mut interop::Object, c_int, *mut c_int) -> isize;
        get_interop_ptr: fn(*mut interop::Object, c_int, *mut c_int) -> Pointer;
        get_interop_str: fn(*mut interop::Object, c_int, *mut c_int) -> *const c_char;
        get_interop_type_desc: fn(*mut interop::Object, c_int) -> *const c_char;
        /// As `openacc_exec`, but on a queue, and returns at once.
        openacc_async_exec: fn(u64, usize, Pointer, u64, *mut [c_uint; 3], Pointer, Pointer);
        openacc_cuda_get_current_device: fn() -> *const c_int;
        openacc_cuda_get_current_context: fn() -> Pointer;
        openacc_cuda_get_stream: fn(Pointer) -> Pointer;
        openacc_cuda_set_stream: fn(Pointer, Pointer) -> c_int;
    }
}

impl Plugin {
    pub fn open(name: &str) -> std::result::Result<&'static Self, String> {
        // SAFETY: the file is GCC's plugin, and its version is checked before its other functions are looked at.
        unsafe {
            let library = Library::open(format!("libgomp-plugin-{name}.so.1"))?;
            let version = library
                .function::<extern "C" fn() -> c_uint>("GOMP_OFFLOAD_version")
                .ok_or("the file is not a plugin")?();
            if version != VERSION {
                return Err(format!(
                    "the plugin has interface version {version}, and ferry needs {VERSION}, that of GCC 14 to 16"
                ));
            }
            Ok(Box::leak(Box::new(Self::load(&library).map_err(|name| format!("the plugin lacks {name}"))?)))
        }
    }
}

/// Turns a plugin's `false` into an error. So too a complaint, since the GCN plugin reports a failed copy and returns `true`.
pub fn check(doing: &str, is_done: bool) -> Result<()> {
    match callbacks::take_error() {
        None if is_done => Ok(()),
        why => Err(Error::new(format_args!(
            "GCC's plugin failed in {doing}: {}",
            why.as_deref().unwrap_or("it gives no reason")
        ))),
    }
}
