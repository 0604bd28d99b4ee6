//! The entry points that GCC's offload plugins call.

use std::ffi::{c_int, c_uint};

use device::ReverseRequest;
use map::{DeviceAddr, HostAddr};
use plugin::callbacks;
use sys::arch::Arguments;
use sys::diagnostics::fatal;

use super::Pointer;

unsafe extern "C" fn debug(arguments: Arguments) {
    if sched::settings::get().is_debugging() {
        // SAFETY: a kind comes before the format.
        eprint!("{}", unsafe { arguments.format(1) });
    }
}
export_variadic!("GOMP_PLUGIN_1.0": "GOMP_PLUGIN_debug" => debug);

unsafe extern "C" fn error(arguments: Arguments) {
    // SAFETY: the format comes first.
    callbacks::note_error(unsafe { arguments.format(0) });
}
export_variadic!("GOMP_PLUGIN_1.0": "GOMP_PLUGIN_error" => error);

unsafe extern "C" fn stop(arguments: Arguments) {
    // SAFETY: the format comes first.
    callbacks::stop(&unsafe { arguments.format(0) })
}
export_variadic!("GOMP_PLUGIN_1.0": "GOMP_PLUGIN_fatal" => stop);

fn allocated(pointer: Pointer, len: usize) -> Pointer {
    if pointer.is_null() && len > 0 {
        fatal(format_args!("the host has no room for {len} bytes that GCC's plugin needs"))
    } else {
        pointer
    }
}

/// For the callbacks that complete work which ferry never gives to a plugin.
fn unasked(name: &str) -> ! {
    fatal(format_args!("{name} was called, but ferry has started no asynchronous work in a plugin"))
}

entry_points! { "GOMP_PLUGIN_1.0":
    fn GOMP_PLUGIN_malloc(len: usize) -> Pointer { allocated(libc::malloc(len), len) }
    fn GOMP_PLUGIN_malloc_cleared(len: usize) -> Pointer { allocated(libc::calloc(1, len), len) }
    fn GOMP_PLUGIN_realloc(old: Pointer, len: usize) -> Pointer { allocated(libc::realloc(old, len), len) }
    fn GOMP_PLUGIN_acc_thread() -> Pointer { callbacks::thread_data() }
    fn GOMP_PLUGIN_async_unmap_vars(_mapping: Pointer, _queue: c_int) { unasked("GOMP_PLUGIN_async_unmap_vars") }
}

entry_points! { "GOMP_PLUGIN_1.1":
    fn GOMP_PLUGIN_target_task_completion(_task: Pointer) { unasked("GOMP_PLUGIN_target_task_completion") }
}

entry_points! { "GOMP_PLUGIN_1.2":
    fn GOMP_PLUGIN_acc_default_dim(axis: c_uint) -> c_int {
        device::settings::default_dimensions().get(axis as usize).map_or(0, |&size| size as c_int)
    }
}

entry_points! { "GOMP_PLUGIN_1.3":
    fn GOMP_PLUGIN_goacc_thread() -> *const [usize; 16] { callbacks::thread_record() }
    /// A plugin calls this only if the thread's record names a tool, which it never does.
    fn GOMP_PLUGIN_goacc_profiling_dispatch(_profile: Pointer, _event: Pointer, _api: Pointer) {
        unasked("GOMP_PLUGIN_goacc_profiling_dispatch")
    }
}

entry_points! { "GOMP_PLUGIN_1.4":
    fn GOMP_PLUGIN_target_rev(function: u64, len: usize, addresses: u64, sizes: u64, kinds: u64, _device: c_int, queue: Pointer) {
        let [function, addresses, sizes, kinds] = [function, addresses, sizes, kinds].map(DeviceAddr);
        callbacks::serve(function, ReverseRequest { function: HostAddr::NULL, len, addresses, sizes, kinds }, queue);
    }
}
