//! The driver's C declarations, written apart from its definitions, and a context for one test.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::time::Duration;

use ptx as _;

pub type Handle = usize;
pub type Callback = extern "C" fn(Handle, i32, usize);

pub const INVALID_VALUE: i32 = 1;
pub const INVALID_IMAGE: i32 = 200;
pub const INVALID_CONTEXT: i32 = 201;
pub const INVALID_PTX: i32 = 218;
pub const INVALID_HANDLE: i32 = 400;
pub const NOT_FOUND: i32 = 500;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const LAUNCH_FAILED: i32 = 719;
pub const NON_BLOCKING: u32 = 1;

// The tests pass valid pointers, or ones whose refusal they check.
unsafe extern "C" {
    pub safe fn cuInit(flags: u32) -> i32;
    pub safe fn cuGetErrorString(code: i32, text: &mut *const c_char) -> i32;
    pub safe fn cuGetErrorName(code: i32, text: &mut *const c_char) -> i32;
    pub safe fn cuCtxCreate_v2(context: &mut Handle, flags: u32, device: i32) -> i32;
    pub safe fn cuCtxDestroy_v2(context: Handle) -> i32;
    pub safe fn cuCtxPushCurrent_v2(context: Handle) -> i32;
    pub safe fn cuCtxPopCurrent_v2(context: &mut Handle) -> i32;
    pub safe fn cuCtxSetCurrent(context: Handle) -> i32;
    pub safe fn cuCtxGetCurrent(context: &mut Handle) -> i32;
    pub safe fn cuCtxGetDevice(device: &mut i32) -> i32;
    pub safe fn cuCtxSetLimit(limit: i32, value: usize) -> i32;
    pub safe fn cuCtxSynchronize() -> i32;
    pub safe fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> i32;
    pub safe fn cuDevicePrimaryCtxRelease_v2(device: i32) -> i32;
    pub safe fn cuMemAlloc_v2(address: &mut u64, size: usize) -> i32;
    pub safe fn cuMemAllocManaged(address: &mut u64, size: usize, flags: u32) -> i32;
    pub safe fn cuMemHostAlloc(address: &mut u64, size: usize, flags: u32) -> i32;
    pub safe fn cuMemFree_v2(address: u64) -> i32;
    pub safe fn cuMemFreeHost(address: u64) -> i32;
    pub safe fn cuMemHostRegister_v2(address: u64, size: usize, flags: u32) -> i32;
    pub safe fn cuMemHostUnregister(address: u64) -> i32;
    pub safe fn cuMemHostGetDevicePointer_v2(device: &mut u64, host: u64, flags: u32) -> i32;
    pub safe fn cuMemGetAddressRange_v2(start: &mut u64, size: &mut usize, address: u64) -> i32;
    pub safe fn cuMemcpyHtoD_v2(to: u64, from: *const u32, size: usize) -> i32;
    pub safe fn cuMemcpyDtoH_v2(to: *mut c_void, from: u64, size: usize) -> i32;
    pub safe fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u32, size: usize, stream: Handle) -> i32;
    pub safe fn cuMemcpyDtoHAsync_v2(to: *mut u32, from: u64, size: usize, stream: Handle) -> i32;
    pub safe fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) -> i32;
    pub safe fn cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Handle) -> i32;
    pub safe fn cuStreamCreate(stream: &mut Handle, flags: u32) -> i32;
    pub safe fn cuStreamDestroy_v2(stream: Handle) -> i32;
    pub safe fn cuStreamQuery(stream: Handle) -> i32;
    pub safe fn cuStreamSynchronize(stream: Handle) -> i32;
    pub safe fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> i32;
    pub safe fn cuStreamAddCallback(stream: Handle, callback: Callback, data: usize, flags: u32) -> i32;
    pub safe fn cuLaunchHostFunc(stream: Handle, function: extern "C" fn(usize), data: usize) -> i32;
    pub safe fn cuEventCreate(event: &mut Handle, flags: u32) -> i32;
    pub safe fn cuEventRecord(event: Handle, stream: Handle) -> i32;
    pub safe fn cuEventQuery(event: Handle) -> i32;
    pub safe fn cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle) -> i32;
    pub safe fn cuLinkCreate_v2(count: u32, names: *const i32, values: *mut usize, link: &mut Handle) -> i32;
    pub safe fn cuLinkAddData_v2(link: Handle, kind: i32, data: *const u8, size: usize, name: *const c_char) -> i32;
    pub safe fn cuLinkComplete(link: Handle, image: &mut *const u8, size: &mut usize) -> i32;
    pub safe fn ferryPtxPeek(to: *mut u8, from: u64, size: usize) -> i32;
    safe fn ferryPtxPoke(to: u64, from: *const u8, size: usize) -> i32;
    pub safe fn cuLinkDestroy(link: Handle) -> i32;
    pub safe fn cuModuleLoadData(module: &mut Handle, image: *const u8) -> i32;
    pub safe fn cuModuleUnload(module: Handle) -> i32;
    pub safe fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) -> i32;
    pub safe fn cuModuleGetGlobal_v2(address: &mut u64, size: &mut usize, module: Handle, name: *const c_char) -> i32;
    pub safe fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: Handle,
        arguments: *const *const u64,
        extra: *const usize,
    ) -> i32;
}

#[track_caller]
pub fn ok(code: i32) {
    assert_eq!(code, 0, "{}", explanation(code));
}

/// What a call writes through its pointer.
#[track_caller]
pub fn made<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

pub fn text_of(describe: extern "C" fn(i32, &mut *const c_char) -> i32, code: i32) -> String {
    let mut text = null();
    assert_eq!(describe(code, &mut text), 0);
    // SAFETY: the driver gave a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub fn explanation(code: i32) -> String {
    text_of(cuGetErrorString, code)
}

pub const HEADER: &str = ".version 7.3\n.target sm_52\n.address_size 64\n";

/// A unit whose kernel `k` has its two arguments in `%out` and `%in`, the thread's number in its block in `%t`, and
/// the address of that thread's word of `%out` in `%mine`.
pub fn unit(declarations: &str, body: &str) -> String {
    format!(
        "{HEADER}{declarations}\n.visible .entry k (.param .u64 first, .param .u64 second) {{
        .reg .u64 %out, %in, %mine, %d<8>; .reg .u32 %t, %r<8>; .reg .pred %p<4>;
        ld.param.u64 %out, [first]; ld.param.u64 %in, [second];
        mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %out;
        {body}\nret; }}"
    )
}

/// The image, or the error and its log.
pub fn link(units: &[&str]) -> Result<Vec<u8>, (i32, String)> {
    let mut log = [0u8; 512];
    let mut values = [log.as_mut_ptr() as usize, log.len()];
    let link = made(|link| cuLinkCreate_v2(2, [5, 6].as_ptr(), values.as_mut_ptr(), link));
    let (mut image, mut size) = (null(), 0);
    let add = |unit: &&str| cuLinkAddData_v2(link, 1, format!("{unit}\0").as_ptr(), unit.len() + 1, null());
    let failure = units.iter().map(add).find(|&code| code != 0);
    let result = match failure.unwrap_or_else(|| cuLinkComplete(link, &mut image, &mut size)) {
        // SAFETY: the image lives until the link is destroyed.
        0 => Ok(unsafe { std::slice::from_raw_parts(image, size) }.to_vec()),
        code => Err((code, CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy().into_owned())),
    };
    ok(cuLinkDestroy(link));
    result
}

pub fn load(units: &[&str]) -> Handle {
    let image = link(units).unwrap();
    made(|module| cuModuleLoadData(module, image.as_ptr()))
}

pub fn function(module: Handle, name: &str) -> Handle {
    made(|function| cuModuleGetFunction(function, module, CString::new(name).unwrap().as_ptr()))
}

pub fn kernel(declarations: &str, body: &str) -> Handle {
    function(load(&[&unit(declarations, body)]), "k")
}

pub fn launch(kernel: Handle, [blocks, threads]: [u32; 2], stream: Handle, arguments: [u64; 2]) -> i32 {
    let pointers = arguments.each_ref().map(std::ptr::from_ref);
    cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 64, stream, pointers.as_ptr(), null_mut())
}

/// Filled with zeros, without waiting for any stream.
pub fn allocate(bytes: usize) -> u64 {
    let address = made(|address| cuMemAlloc_v2(address, bytes));
    ok(ferryPtxPoke(address, vec![0; bytes].as_ptr(), bytes));
    address
}

pub fn read<T: Clone + Default>(address: u64, count: usize) -> Vec<T> {
    let mut values = vec![T::default(); count];
    ok(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, size_of_val(&values[..])));
    values
}

/// Runs one block, and returns each thread's word.
pub fn words(threads: u32, declarations: &str, body: &str) -> Vec<u32> {
    let _gpu = Gpu::new();
    let out = allocate(4 * threads as usize);
    ok(launch(kernel(declarations, body), [1, threads], 0, [out, 0]));
    read(out, threads as usize)
}

/// A current context of its own, and the test's time limit.
pub struct Gpu {
    pub context: Handle,
    _alive: std::sync::mpsc::Sender<()>,
}

impl Gpu {
    pub fn new() -> Gpu {
        let (alive, watched) = std::sync::mpsc::channel();
        let test = std::thread::current();
        std::thread::spawn(move || {
            if watched.recv_timeout(Duration::from_secs(120)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                eprintln!("{} hangs", test.name().unwrap_or_default());
                std::process::abort();
            }
        });
        ok(cuInit(0));
        Gpu { context: made(|context| cuCtxCreate_v2(context, 0, 0)), _alive: alive }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // A failed test may have left a kernel spinning.
        if !std::thread::panicking() {
            ok(cuCtxDestroy_v2(self.context));
        }
    }
}

/// Whether this is a process that runs nothing but the test. If not, one has been run, and has passed.
pub fn is_alone(test: &str) -> bool {
    if std::env::var_os("PTX_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test]).env("PTX_TEST_ALONE", "1").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}
