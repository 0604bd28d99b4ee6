//! The order of work. A kernel that spins on the host's memory holds a stream still, so no test depends on timing.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};

use crate::cuda::*;

/// A pinned word.
fn pinned() -> &'static AtomicU32 {
    // SAFETY: it lives as long as the test's context.
    unsafe { AtomicU32::from_ptr(made(|address| cuMemHostAlloc(address, 4, 2)) as *mut u32) }
}

/// Blocks a stream until the host sets the word that is returned.
fn gate(stream: Handle) -> &'static AtomicU32 {
    let (word, body) = (pinned(), "spin: ld.volatile.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;");
    ok(launch(kernel("", body), [1, 32], stream, [word.as_ptr() as u64, 0]));
    word
}

fn stream(flags: u32) -> Handle {
    made(|stream| cuStreamCreate(stream, flags))
}

/// Queues a little work, and tells whether it stays undone for a while, however much it is asked for.
fn is_held_up(stream: Handle) -> bool {
    ok(cuMemsetD8Async(allocate(1), 0, 1, stream));
    (0..20).all(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        cuStreamQuery(stream) == NOT_READY
    })
}

#[test]
fn the_legacy_stream_and_blocking_streams_wait_for_each_other() {
    let _gpu = Gpu::new();
    let (blocking, independent) = (stream(0), stream(NON_BLOCKING));
    for (first, second) in [(0, blocking), (blocking, 0)] {
        let gate = gate(first);
        assert!(is_held_up(second));
        ok(cuMemsetD8Async(allocate(1), 0, 1, independent));
        ok(cuStreamSynchronize(independent));
        gate.store(1, SeqCst);
        ok(cuStreamSynchronize(second));
        ok(cuStreamQuery(first));
    }
}

#[test]
fn work_runs_even_if_nobody_waits_for_it() {
    let _gpu = Gpu::new();
    let (word, stream) = (pinned(), stream(NON_BLOCKING));
    ok(cuMemsetD8Async(word.as_ptr() as u64, 1, 4, stream));
    ok(cuStreamDestroy_v2(stream));
    while word.load(SeqCst) == 0 {
        std::thread::yield_now();
    }
    assert_eq!(cuStreamQuery(stream), INVALID_HANDLE);
}

#[test]
fn pageable_memory_is_read_at_the_call_and_pinned_memory_in_turn() {
    let _gpu = Gpu::new();
    let (stream, cells, source, result) = (stream(NON_BLOCKING), allocate(8), pinned(), pinned());
    let (gate, pageable) = (gate(stream), AtomicU32::new(1));
    ok(cuMemcpyHtoDAsync_v2(cells, pageable.as_ptr(), 4, stream));
    ok(cuMemcpyHtoDAsync_v2(cells + 4, source.as_ptr(), 4, stream));
    ok(cuMemcpyDtoHAsync_v2(result.as_ptr(), cells, 4, stream));
    pageable.store(2, SeqCst);
    source.store(3, SeqCst);
    assert_eq!(result.load(SeqCst), 0);
    gate.store(1, SeqCst);
    // A copy to pageable memory is done when its call returns.
    let mut both = [0; 2];
    ok(cuMemcpyDtoHAsync_v2(both.as_mut_ptr(), cells, 8, stream));
    assert_eq!((both, result.load(SeqCst)), ([1, 3], 1));
}

#[test]
fn a_wait_is_for_the_record_that_the_event_had_then() {
    let _gpu = Gpu::new();
    let (first, second, idle) = (stream(NON_BLOCKING), stream(NON_BLOCKING), stream(NON_BLOCKING));
    let [start, event] = [(); 2].map(|()| made(|event| cuEventCreate(event, 0)));
    assert_eq!([cuEventQuery(event), cuEventElapsedTime(&mut 0.0, start, event)], [0, INVALID_HANDLE]);
    ok(cuEventRecord(start, first));
    let gate = gate(first);
    ok(cuEventRecord(event, first));
    assert_eq!([cuEventQuery(event), cuEventElapsedTime(&mut 0.0, start, event)], [NOT_READY; 2]);
    ok(cuStreamWaitEvent(second, event, 0));
    ok(cuEventRecord(event, idle));
    assert!(is_held_up(second));
    gate.store(1, SeqCst);
    ok(cuCtxSynchronize());
    assert!(made(|time| cuEventElapsedTime(time, start, event)).is_finite());
}

#[test]
fn freeing_memory_waits_for_the_context() {
    let _gpu = Gpu::new();
    let (stream, word) = (stream(NON_BLOCKING), pinned());
    ok(cuMemsetD8Async(word.as_ptr() as u64, 1, 1, stream));
    ok(cuMemFree_v2(allocate(4)));
    assert_eq!(word.load(SeqCst), 1);
}

#[test]
fn a_host_function_runs_in_turn_and_may_not_call_the_driver() {
    static SEEN: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn function(_: usize) {
        SEEN.store(cuCtxGetDevice(&mut 0), SeqCst);
    }
    let _gpu = Gpu::new();
    let gate = gate(0);
    ok(cuLaunchHostFunc(0, function, 0));
    assert!(is_held_up(0) && SEEN.load(SeqCst) == -1);
    gate.store(1, SeqCst);
    ok(cuStreamSynchronize(0));
    assert_eq!(SEEN.load(SeqCst), 800);
}

#[test]
fn a_fault_cancels_later_work_but_callbacks_hear_of_it() {
    static STATUS: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn callback(_: Handle, status: i32, _: usize) {
        STATUS.store(status, SeqCst);
    }
    extern "C" fn function(_: usize) {
        STATUS.store(0, SeqCst);
    }
    let (_turn, _gpu) = (crate::faults::turn(), Gpu::new());
    let (trap, gate, word) = (kernel("", "trap;"), gate(0), pinned());
    ok(launch(trap, [1, 1], 0, [0; 2]));
    ok(cuMemsetD8Async(word.as_ptr() as u64, 1, 4, 0));
    ok(cuStreamAddCallback(0, callback, 0, 0));
    ok(cuLaunchHostFunc(0, function, 0));
    gate.store(1, SeqCst);
    assert_eq!(
        [cuStreamSynchronize(0), STATUS.load(SeqCst), word.load(SeqCst) as i32],
        [LAUNCH_FAILED, LAUNCH_FAILED, 0]
    );
}
