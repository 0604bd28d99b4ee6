//! NVIDIA's rules for contexts, memory and launches.

use crate::cuda::*;

#[test]
fn a_context_is_current_only_where_it_was_made_so() {
    let gpu = Gpu::new();
    let context = gpu.context;
    let elsewhere = move || {
        assert_eq!(
            [cuCtxGetDevice(&mut 0), cuMemAlloc_v2(&mut 0, 4), cuCtxSynchronize(), cuCtxPopCurrent_v2(&mut 0)],
            [INVALID_CONTEXT; 4]
        );
        ok(cuCtxPushCurrent_v2(context));
        ok(cuCtxPushCurrent_v2(context));
        // Setting none pops one.
        ok(cuCtxSetCurrent(0));
        assert_eq!([made(|top| cuCtxPopCurrent_v2(top)), made(|top| cuCtxGetCurrent(top))], [context, 0]);
    };
    std::thread::spawn(elsewhere).join().unwrap();
    assert_eq!(cuCtxCreate_v2(&mut 0, 0, 64), 101);
}

#[test]
fn the_primary_context_is_shared_counted_and_not_made_current() {
    let gpu = Gpu::new();
    let [first, second] = [(); 2].map(|()| made(|context| cuDevicePrimaryCtxRetain(context, 0)));
    assert_eq!([second, made(|top| cuCtxGetCurrent(top))], [first, gpu.context]);
    ok(cuCtxSetCurrent(first));
    let cell = allocate(4);
    assert_eq!(cuCtxDestroy_v2(first), INVALID_CONTEXT);
    ok(cuDevicePrimaryCtxRelease_v2(0));
    ok(cuMemcpyHtoD_v2(cell, &1, 4));
    ok(cuDevicePrimaryCtxRelease_v2(0));
    assert_eq!([cuMemAlloc_v2(&mut 0, 4), cuDevicePrimaryCtxRelease_v2(0)], [709, INVALID_CONTEXT]);
}

#[test]
fn handles_belong_to_their_context_and_end_with_it() {
    let _outer = Gpu::new();
    let (outer_kernel, outer_stream) = (kernel("", ""), made(|stream| cuStreamCreate(stream, 0)));
    let inner = Gpu::new();
    let (inner_kernel, cell, event) = (kernel("", ""), allocate(4), made(|event| cuEventCreate(event, 0)));
    let mixed = [
        launch(outer_kernel, [1, 1], 0, [0; 2]),
        launch(inner_kernel, [1, 1], outer_stream, [0; 2]),
        cuEventRecord(event, outer_stream),
    ];
    assert_eq!(mixed, [INVALID_HANDLE; 3]);
    drop(inner);
    assert_eq!([launch(inner_kernel, [1, 1], 0, [0; 2]), cuEventQuery(event)], [INVALID_HANDLE; 2]);
    assert_eq!(cuMemFree_v2(cell), INVALID_VALUE);
}

#[test]
fn memory_is_freed_by_its_own_call_at_its_start_and_once() {
    let _gpu = Gpu::new();
    let (device, pinned) = (allocate(100), made(|address| cuMemHostAlloc(address, 100, 2)));
    let (mut start, mut size) = (0, 0);
    ok(cuMemGetAddressRange_v2(&mut start, &mut size, device + 99));
    assert_eq!((start, size, device % 256), (device, 100, 0));
    assert_eq!(
        [cuMemFree_v2(device + 8), cuMemFree_v2(pinned), cuMemFreeHost(device), cuMemAlloc_v2(&mut 0, 0)],
        [INVALID_VALUE; 4]
    );
    assert_eq!([cuMemFree_v2(device), cuMemFreeHost(pinned), cuMemFree_v2(device)], [0, 0, INVALID_VALUE]);
    assert_eq!(cuMemAlloc_v2(&mut 0, usize::MAX), 2);
    assert_eq!(text_of(cuGetErrorName, 2), "CUDA_ERROR_OUT_OF_MEMORY");
}

#[test]
fn copies_stay_inside_one_allocation_and_keep_their_direction() {
    let _gpu = Gpu::new();
    let (device, host) = (allocate(8), [0u32; 3]);
    let wrong = [
        cuMemcpyHtoD_v2(device, host.as_ptr(), 12),
        cuMemcpyHtoD_v2(host.as_ptr() as u64, host.as_ptr(), 4),
        cuMemcpyHtoD_v2(device, device as *const u32, 4),
        cuMemcpyDtoDAsync_v2(device + 4, device, 8, 0),
        cuMemsetD8Async(device + 1, 0, 8, 0),
    ];
    assert_eq!(wrong, [INVALID_VALUE; 5]);
}

#[test]
fn registered_and_managed_memory_serve_the_device_at_their_host_addresses() {
    let _gpu = Gpu::new();
    let mut cells = vec![5u32; 4];
    let (address, managed) = (cells.as_mut_ptr() as u64, made(|address| cuMemAllocManaged(address, 4, 1)));
    assert_eq!([cuMemHostGetDevicePointer_v2(&mut 0, address, 0), cuMemHostUnregister(address)], [INVALID_VALUE, 713]);
    ok(cuMemHostRegister_v2(address, 16, 2));
    assert_eq!(cuMemHostRegister_v2(address + 8, 4, 2), 712);
    assert_eq!(made(|device| cuMemHostGetDevicePointer_v2(device, address + 4, 0)), address + 4);
    ok(launch(kernel("", "atom.add.u32 %r0, [%mine], %t; st.u32 [%in], %r0;"), [1, 4], 0, [address, managed]));
    ok(cuMemHostUnregister(address));
    // SAFETY: managed memory is the host's too.
    assert_eq!((cells, unsafe { *(managed as *const u32) }), (vec![5, 6, 7, 8], 5));
}

#[test]
fn pages_that_cannot_be_written_register_only_as_read_only() {
    static CONSTANT: [u8; 64] = [1; 64];
    let _gpu = Gpu::new();
    let address = CONSTANT.as_ptr() as u64;
    assert_eq!([cuMemHostRegister_v2(address, 64, 2), cuMemHostRegister_v2(address, 64, 10)], [INVALID_VALUE, 0]);
    assert_eq!(cuMemsetD8Async(address, 0, 1, 0), INVALID_VALUE);
}

#[test]
fn a_launch_must_fit_the_device_and_bring_its_arguments() {
    let _gpu = Gpu::new();
    let (kernel, out) = (kernel("", "st.u64 [%out], %in;"), allocate(8));
    assert_eq!([[0, 1], [1, 0], [1, 1025]].map(|shape| launch(kernel, shape, 0, [0; 2])), [INVALID_VALUE; 3]);
    let packed = |shared, size: usize| {
        let buffer = [out, 77];
        let extra = [1, buffer.as_ptr() as usize, 2, &raw const size as usize, 0];
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, shared, 0, std::ptr::null(), extra.as_ptr())
    };
    assert_eq!([packed(0, 8), packed(1 << 20, 16), packed(0, 16)], [INVALID_VALUE, INVALID_VALUE, 0]);
    assert_eq!(read::<u64>(out, 1), [77]);
}
