//! The entry points that ptx has for ferry's runtime and profiler.

use std::collections::BTreeMap;

use crate::cuda::*;

/// For each line: warp and lane instructions, requests, sectors, and the fewest sectors possible.
pub type Lines = BTreeMap<u32, [u64; 5]>;

#[repr(C)]
struct Sink(extern "C" fn(*mut Lines, *const u8, usize, u32, &[u64; 5]), *mut Lines);

// As in `cuda`.
unsafe extern "C" {
    safe fn ferryPtxShareHostMemory() -> i32;
    safe fn ferryPtxGetHostAddress(host: &mut usize, address: u64) -> i32;
    pub safe fn ferryPtxCount() -> i32;
    safe fn ferryPtxTakeCounts(function: Handle, sink: &Sink) -> i32;
}

pub fn take_counts(kernel: Handle) -> Lines {
    extern "C" fn take(lines: *mut Lines, _: *const u8, _: usize, line: u32, counts: &[u64; 5]) {
        // SAFETY: it is the map below.
        unsafe { (*lines).insert(line, *counts) };
    }
    let mut lines = Lines::new();
    ok(ferryPtxTakeCounts(kernel, &Sink(take, &raw mut lines)));
    lines
}

#[test]
fn the_host_can_be_given_a_view_of_device_memory() {
    let _gpu = Gpu::new();
    let block = allocate(64);
    // SAFETY: the view is of a live block's third word.
    unsafe { *(made(|host| ferryPtxGetHostAddress(host, block + 8)) as *mut u32) = 7 };
    assert_eq!(read::<u32>(block, 4), [0, 0, 7, 0]);
    assert_eq!(ferryPtxGetHostAddress(&mut 0, block + 64), INVALID_VALUE);
}

#[test]
fn a_runtime_can_open_the_hosts_memory_to_kernels() {
    if !is_alone("extensions::a_runtime_can_open_the_hosts_memory_to_kernels") {
        return;
    }
    let (_gpu, mut words) = (Gpu::new(), vec![1u32; 100_000]);
    ok(ferryPtxShareHostMemory());
    let body = "again: ld.u32 %r0, [%mine]; add.u32 %r0, %r0, %t; st.u32 [%mine], %r0;
        add.u64 %mine, %mine, 128; add.u32 %t, %t, 32; setp.lt.u32 %p0, %t, 100000; @%p0 bra again;";
    ok(launch(kernel("", body), [1, 32], 0, [words.as_mut_ptr() as u64, 0]));
    ok(cuCtxSynchronize());
    assert!(words.into_iter().eq(1..=100_000));
    ok(launch(kernel("", "ld.u32 %r0, [%in];"), [1, 1], 0, [0, 8]));
    assert_eq!(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

#[test]
fn each_line_counts_its_instructions_requests_and_sectors() {
    if !is_alone("extensions::each_line_counts_its_instructions_requests_and_sectors") {
        return;
    }
    let _gpu = Gpu::new();
    let body = ".loc 1 1 0\nld.u32 %r0, [%mine];
        .loc 1 2 0\nld.u32 %r0, [%mine+4];
        .loc 1 3 0\nmad.wide.u32 %d0, %t, 64, %out; st.v2.u64 [%d0], {0, 0};
        .loc 1 4 0\nld.u32 %r0, [%out]; ld.shared.u32 %r0, [cell];
        .loc 1 5 0\nsetp.lt.u32 %p0, %t, 8; @%p0 red.add.u32 [%mine], 1; @!%p0 bra end;
        .loc 1 6 0\nadd.u32 %r0, %r0, 1;
        end: .loc 1 7 0\n";
    let declarations = ".file 1 \"a.c\"\n.shared .u32 cell;";
    let before = kernel(declarations, body);
    ok(ferryPtxCount());
    let after = kernel(declarations, body);
    [before, after].into_iter().for_each(|kernel| ok(launch(kernel, [10, 32], 0, [allocate(2048), 0])));
    ok(cuCtxSynchronize());
    let for_one_block = [
        [4, 128, 0, 0, 0],
        [1, 32, 1, 4, 4],
        [1, 32, 1, 5, 4],
        [2, 64, 1, 32, 16],
        [2, 64, 1, 1, 1],
        [3, 96, 1, 1, 1],
        [1, 8, 0, 0, 0],
        [1, 32, 0, 0, 0],
    ];
    assert_eq!(take_counts(after), (0..).zip(for_one_block.map(|line| line.map(|count| 10 * count))).collect());
    assert!(take_counts(after).is_empty() && take_counts(before).is_empty());
}
