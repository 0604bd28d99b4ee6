//! The rules in the `cuda` back end's table of driver calls that the other files do not show.

use std::ffi::c_char;
use std::ptr::null;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::cuda::*;

// As in `cuda`.
unsafe extern "C" {
    safe fn cuDriverGetVersion(version: &mut i32) -> i32;
    safe fn cuDeviceGetCount(count: &mut i32) -> i32;
    safe fn cuDeviceGet(device: &mut i32, ordinal: i32) -> i32;
    safe fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> i32;
    safe fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32) -> i32;
    safe fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: i32) -> i32;
    safe fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) -> i32;
    safe fn cuEventDestroy_v2(event: Handle) -> i32;
    safe fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> i32;
    safe fn cuPointerGetAttribute(value: &mut u32, attribute: i32, address: u64) -> i32;
    safe fn cuFuncGetAttribute(value: &mut i32, attribute: i32, function: Handle) -> i32;
    safe fn cuOccupancyMaxPotentialBlockSize(
        blocks: &mut i32,
        threads: &mut i32,
        function: Handle,
        shared_for: usize,
        shared: usize,
        limit: i32,
    ) -> i32;
}

const NOT_INITIALIZED: i32 = 3;
const DEINITIALIZED: i32 = 4;
const INVALID_DEVICE: i32 = 101;

#[test]
fn the_driver_serves_only_between_init_and_exit_and_not_a_child() {
    extern "C" fn after_the_driver() {
        assert_eq!([cuCtxGetCurrent(&mut 0), cuDeviceGetCount(&mut 0)], [DEINITIALIZED; 2]);
    }
    if !is_alone("table::the_driver_serves_only_between_init_and_exit_and_not_a_child") {
        return;
    }
    assert_eq!([cuDeviceGetCount(&mut 0), cuInit(1)], [NOT_INITIALIZED, INVALID_VALUE]);
    assert_eq!(explanation(NOT_INITIALIZED), "initialization error");
    let mut status = 0;
    // SAFETY: the child only asks the driver, and ends.
    unsafe {
        libc::atexit(after_the_driver);
        ok(cuInit(0));
        match libc::fork() {
            0 => libc::_exit(cuInit(0)),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(libc::WEXITSTATUS(status), NOT_INITIALIZED);
}

#[test]
fn questions_about_what_does_not_exist_are_refused() {
    let _gpu = Gpu::new();
    let (count, mut name) = (made(|count| cuDeviceGetCount(count)), [b'x'; 8]);
    let beyond =
        [cuDeviceGet(&mut 0, count), cuDeviceGetUuid(&mut [0; 16], count), cuDeviceGetUuid_v2(&mut [0; 16], -1)];
    assert_eq!(beyond, [INVALID_DEVICE; 3]);
    let unknown = [
        cuDeviceGetAttribute(&mut 0, 9999, 0),
        cuGetErrorString(12345, &mut null::<c_char>()),
        cuPointerGetAttribute(&mut 0, 2, name.as_ptr() as u64),
    ];
    assert_eq!(unknown, [INVALID_VALUE; 3]);
    ok(cuDeviceGetName(name.as_mut_ptr(), 4, 0));
    assert_eq!((&name, made(|version| cuDriverGetVersion(version)) / 1000), (b"fer\0xxxx", 12));
    assert_eq!(made(|kind| cuPointerGetAttribute(kind, 2, allocate(8))), 2);
}

#[test]
fn running_out_and_missing_names_are_not_lasting_errors() {
    let _gpu = Gpu::new();
    let (module, mut total) = (load(&[&unit("", "")]), 0);
    ok(cuMemGetInfo_v2(&mut 0, &mut total));
    assert_eq!(cuMemAlloc_v2(&mut 0, total + 1), 2);
    let missing = c"missing".as_ptr();
    assert_eq!(
        [cuModuleGetFunction(&mut 0, module, missing), cuModuleGetGlobal_v2(&mut 0, &mut 0, module, missing)],
        [NOT_FOUND; 2]
    );
    ok(launch(function(module, "k"), [1, 1], 0, [0; 2]));
    ok(cuCtxSynchronize());
}

#[test]
fn a_copy_may_not_overlap_itself_or_leave_a_variable_or_registered_pages() {
    let _gpu = Gpu::new();
    let module = load(&[&unit(".visible .global .u32 first; .visible .global .u32 second;", "")]);
    let variable = made(|address| cuModuleGetGlobal_v2(address, &mut 0, module, c"first".as_ptr()));
    let (block, host) = (allocate(64), vec![0u32; 16]);
    ok(cuMemHostRegister_v2(host.as_ptr() as u64, 32, 2));
    let wrong = [
        cuMemcpyDtoDAsync_v2(block + 8, block, 16, 0),
        cuMemcpyHtoDAsync_v2(variable, host.as_ptr(), 8, 0),
        cuMemcpyHtoDAsync_v2(block, host.as_ptr(), 64, 0),
    ];
    assert_eq!(wrong, [INVALID_VALUE; 3]);
    assert_eq!([cuMemHostUnregister(host.as_ptr() as u64 + 4), cuMemHostUnregister(host.as_ptr() as u64)], [713, 0]);
}

#[test]
fn a_download_to_pinned_memory_waits_its_turn_behind_an_event_that_has_gone() {
    let _gpu = Gpu::new();
    let (pinned, cell) = (made(|address| cuMemHostAlloc(address, 8, 3)), allocate(4));
    // SAFETY: both words are in the pinned block, which lives as long as the context.
    let [gate, copy] = [pinned, pinned + 4].map(|address| unsafe { AtomicU32::from_ptr(address as *mut u32) });
    let body = "spin: ld.volatile.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin; st.u32 [%in], %r0;";
    ok(launch(kernel("", body), [1, 1], 0, [pinned, cell]));
    let (stream, event) = (made(|stream| cuStreamCreate(stream, NON_BLOCKING)), made(|event| cuEventCreate(event, 2)));
    [cuEventRecord(event, 0), cuStreamWaitEvent(stream, event, 0), cuEventDestroy_v2(event)].into_iter().for_each(ok);
    ok(cuMemcpyDtoHAsync_v2(copy.as_ptr(), cell, 4, stream));
    assert_eq!((cuStreamQuery(stream), copy.load(SeqCst)), (NOT_READY, 0));
    gate.store(7, SeqCst);
    ok(cuStreamSynchronize(stream));
    assert_eq!(copy.load(SeqCst), 7);
}

#[test]
fn loading_unloading_freeing_and_setting_a_limit_wait_for_all_work() {
    let _gpu = Gpu::new();
    let [word, spare] = [(); 2].map(|()| made(|address| cuMemHostAlloc(address, 4, 3)));
    let (module, stream) = (load(&[&unit("", "")]), made(|stream| cuStreamCreate(stream, NON_BLOCKING)));
    let calls: [&dyn Fn() -> i32; 4] = [
        &|| cuModuleGetFunction(&mut 0, module, c"k".as_ptr()),
        &|| cuModuleUnload(module),
        &|| cuMemFreeHost(spare),
        &|| cuCtxSetLimit(0, 4096),
    ];
    for (value, call) in (1..).zip(calls) {
        ok(cuMemsetD8Async(word, value, 1, stream));
        ok(call());
        // SAFETY: the word is pinned, and lives as long as the context.
        assert_eq!(unsafe { *(word as *const u8) }, value);
    }
}

#[test]
fn the_linker_wants_a_final_zero_and_can_be_destroyed_after_failing() {
    let _gpu = Gpu::new();
    let (link, text) = (made(|link| cuLinkCreate_v2(0, null(), std::ptr::null_mut(), link)), unit("", ""));
    assert_eq!(cuLinkAddData_v2(link, 1, text.as_ptr(), text.len(), null()), INVALID_PTX);
    assert_eq!([cuLinkDestroy(link), cuLinkComplete(link, &mut null(), &mut 0)], [0, INVALID_HANDLE]);
}

#[test]
fn a_kernel_takes_as_many_threads_as_it_says_and_no_more() {
    let _gpu = Gpu::new();
    let kernel = kernel("", "");
    let most = made(|threads| cuFuncGetAttribute(threads, 0, kernel));
    let best = |limit| made(|threads| cuOccupancyMaxPotentialBlockSize(&mut 0, threads, kernel, 0, 0, limit));
    assert_eq!([best(0), best(96)], [most, 96]);
    assert_eq!([most, most + 1].map(|threads| launch(kernel, [1, threads as u32], 0, [0; 2])), [0, INVALID_VALUE]);
}
