//! What a plugin asks of the runtime.

use std::cell::{Cell, RefCell};

use device::{Error, OrStop, ReverseRequest};
use map::{DeviceAddr, Site};

use crate::api::Pointer;

type Server<'a> = dyn Fn(DeviceAddr, ReverseRequest, Pointer) -> device::Result<()> + 'a;

thread_local! {
    static LAST_ERROR: Cell<Option<&'static RefCell<Option<String>>>> = const { Cell::new(None) };
    /// The plugin's own record for this thread and the device that it is using.
    pub(crate) static THREAD_DATA: Cell<Pointer> = const { Cell::new(std::ptr::null_mut()) };
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    static SERVER: Cell<Option<*const Server<'static>>> = const { Cell::new(None) };
}

/// Runs a call whose failure ferry expects, and deals with in silence.
pub(crate) fn quietly<T>(call: impl FnOnce() -> T) -> T {
    let outer = IS_QUIET.replace(true);
    let result = call();
    IS_QUIET.set(outer);
    result
}

/// `GOMP_PLUGIN_error`. It is printed at once, because a plugin may exit or abort next. If the plugin returns instead,
/// its call has failed for this reason.
pub fn note_error(text: String) {
    if IS_QUIET.get() {
        return;
    }
    sys::diagnostics::warn(format_args!("GCC's plugin reports: {}", text.trim()));
    // Leaked, so that it outlives the thread's destructors: images are unloaded after those have run.
    let last = LAST_ERROR.get().unwrap_or_else(|| Box::leak(Box::default()));
    LAST_ERROR.set(Some(last));
    let earlier = last.take().map(|earlier| earlier + "; ").unwrap_or_default();
    last.replace(Some(earlier + text.trim()));
}

pub(crate) fn take_error() -> Option<String> {
    LAST_ERROR.get()?.take()
}

/// `GOMP_PLUGIN_fatal`.
pub fn stop(text: &str) -> ! {
    let error = Error::new(format_args!("GCC's plugin stopped: {}", text.trim()));
    let error = if text.contains("illegal") {
        error.help("run the program under `ferry check`, which names the line and the data")
    } else {
        error
    };
    error.with_stack(sys::source::stack()).stop()
}

/// `GOMP_PLUGIN_acc_thread`.
pub fn thread_data() -> Pointer {
    THREAD_DATA.get()
}

/// `GOMP_PLUGIN_goacc_thread`. Plugins only look in it for a profiling tool, and ferry calls the tools itself.
pub fn thread_record() -> *const [usize; 16] {
    static NO_TOOL: [usize; 16] = [0; 16];
    &NO_TOOL
}

/// Runs a kernel, and has `server` answer the reverse offloads that the plugin reports meanwhile.
pub(crate) fn serving(server: &Server, run: impl FnOnce()) {
    // SAFETY: only forgets the lifetime. The pointer is taken back before this returns.
    let outer = SERVER.replace(Some(unsafe { std::mem::transmute::<*const Server, *const Server<'static>>(server) }));
    run();
    SERVER.set(outer);
}

/// `GOMP_PLUGIN_target_rev`. The request's own `function` is not known yet. `queue` may be null.
pub fn serve(function: DeviceAddr, request: ReverseRequest, queue: Pointer) {
    // SAFETY: set by `serving`, which is still running on this thread.
    let server = SERVER.get().map(|server| unsafe { &*server });
    let server = server.ok_or_else(|| {
        Error::new("GCC's plugin reported a reverse offload from a kernel that this thread is not running")
    });
    server.and_then(|server| server(function, request, queue)).or_stop(Site::default());
}
