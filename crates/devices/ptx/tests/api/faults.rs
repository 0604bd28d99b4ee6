//! Wrong device code stops its context, and the error's text says what happened and where.

use std::sync::{Mutex, MutexGuard};

use crate::cuda::*;
use crate::machine::HEAP;

/// An error's text describes the process's newest fault, so tests that fault take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Runs a warp with 100 bytes in `%out` and what `second` makes in `%in`.
#[track_caller]
fn assert_faults(declarations: &str, body: &str, second: impl FnOnce() -> u64, code: i32, texts: &[&str]) {
    let (_turn, _gpu) = (turn(), Gpu::new());
    ok(launch(kernel(declarations, body), [1, 32], 0, [allocate(100), second()]));
    assert_eq!(cuCtxSynchronize(), code);
    let explanation = explanation(code);
    assert!(texts.iter().all(|text| explanation.contains(text)), "{explanation}");
}

#[test]
fn an_overrun_names_its_source_line_callers_and_thread() {
    let store = ".file 1 \"heat.c\"\n.func put (.param .u64 p) { .reg .u64 %p; ld.param.u64 %p, [p];\n.loc 1 41 7\nst.u32 [%p], 1; }";
    let texts = [
        "write of 4 bytes",
        "0 bytes past the end of the 100 bytes",
        "heat.c:41 in put\n  at heat.c:50 in k",
        "thread [25, 0, 0]",
    ];
    assert_faults(store, ".loc 1 50 3\ncall put, (%mine);", || 0, ILLEGAL_ADDRESS, &texts);
}

#[test]
fn a_store_must_lie_wholly_inside() {
    assert_faults("", "st.u64 [%out+96], 1;", || 0, ILLEGAL_ADDRESS, &["goes past the 100 bytes", "PTX line"]);
}

#[test]
fn the_hosts_memory_is_out_of_reach() {
    static VALUE: u32 = 1;
    assert_faults(
        "",
        "ld.u32 %r0, [%in];",
        || &raw const VALUE as u64,
        ILLEGAL_ADDRESS,
        &["nor registered host memory"],
    );
    assert_faults("", "ld.u32 %r0, [%in+8];", || 0, ILLEGAL_ADDRESS, &["null pointer"]);
}

#[test]
fn freed_memory_is_out_of_reach() {
    let freed = || {
        let address = allocate(4096);
        ok(cuMemFree_v2(address));
        address
    };
    assert_faults("", "ld.u32 %r0, [%in+2048];", freed, ILLEGAL_ADDRESS, &["was freed"]);
    let reuse = "call (%d0), malloc, (4096); again: ld.u32 %r0, [%d0+2048]; call free, (%d0); bra again;";
    assert_faults(HEAP, reuse, || 0, ILLEGAL_ADDRESS, &["read of 4 bytes", "was freed"]);
    assert_faults(HEAP, "call free, (%out);", || 0, ILLEGAL_ADDRESS, &["not a live block from malloc"]);
}

#[test]
fn read_only_memory_can_only_be_read() {
    static TABLE: [u32; 4] = [1, 2, 3, 4];
    let registered = || {
        ok(cuMemHostRegister_v2(TABLE.as_ptr() as u64, 16, 0b1010));
        TABLE.as_ptr() as u64
    };
    assert_faults(
        "",
        "ld.u32 %r0, [%in]; st.u32 [%in], %r0;",
        registered,
        ILLEGAL_ADDRESS,
        &["write of", "is read-only"],
    );
    assert_faults(
        ".const .u32 c = 1;",
        "cvta.const.u64 %d0, c; st.u32 [%d0], 2;",
        || 0,
        ILLEGAL_ADDRESS,
        &["is read-only"],
    );
}

#[test]
fn shared_and_local_memory_have_ends() {
    let pool = ".extern .shared .u8 pool[];";
    assert_faults(
        pool,
        "st.shared.u8 [pool+63], 1; st.shared.u8 [pool+64], 1;",
        || 0,
        ILLEGAL_ADDRESS,
        &["64 bytes of shared memory"],
    );
    assert_faults(
        "",
        ".local .u64 own; ld.local.u64 %d0, [own+8];",
        || 0,
        ILLEGAL_ADDRESS,
        &["top of the thread's stack"],
    );
    assert_faults("", ".local .u32 own; atom.add.u32 _, [own], 1;", || 0, 717, &["is local memory"]);
}

#[test]
fn accesses_must_be_aligned() {
    assert_faults("", "ld.u32 %r0, [%out+2];", || 0, 716, &["not a multiple of 4"]);
    assert_faults("", "ld.v2.u64 {%d0, %d1}, [%out+8];", || 0, 716, &["not a multiple of 16"]);
}

#[test]
fn a_kernel_cannot_call_into_another_module() {
    let foreign = || {
        let slot = allocate(8);
        ok(launch(kernel(".func far { ret; }", "mov.u64 %d0, far; st.u64 [%out], %d0;"), [1, 1], 0, [slot, 0]));
        read::<u64>(slot, 1)[0]
    };
    assert_faults("", "call %in;", foreign, 718, &["a function of another module"]);
}

#[test]
fn what_no_linker_can_count_must_fit_the_stack_limit() {
    assert_faults("", "alloca.u64 %d0, 1032;", || 0, 714, &["CU_LIMIT_STACK_SIZE"]);
    let twice =
        ".func again (.param .u32 n) { .local .u8 frame[2000]; .reg .u32 %n; .reg .pred %p; ld.param.u32 %n, [n];
        setp.ne.u32 %p, %n, 0; @%p call again, (0); }";
    assert_faults(twice, "call again, (1);", || 0, 714, &["CU_LIMIT_STACK_SIZE"]);
}

#[test]
fn a_soft_stack_may_be_filled_but_not_run_into_its_neighbour() {
    // The second warp makes a frame as GCC's functions do, without touching it.
    let outcome = |frame: u32| {
        let text = format!(
            "{HEADER}.func f (.param .u64 top) {{ .reg .u64 %stack, %sspslot; ld.param.u64 %sspslot, [top];
                sub.u64 %stack, %sspslot, {frame}; }}
            .visible .entry k (.param .u64 %stack, .param .u64 %sz) {{ .reg .u64 %top; .reg .pred %p;
                ld.param.u64 %top, [%stack]; add.u64 %top, %top, 2048; setp.eq.u32 %p, %tid.y, 1; @%p call f, (%top); }}"
        );
        let (_turn, _gpu) = (turn(), Gpu::new());
        let (kernel, arguments) = (function(load(&[&text]), "k"), [allocate(2048), 1024]);
        let pointers = arguments.each_ref().map(std::ptr::from_ref);
        ok(cuLaunchKernel(kernel, 1, 1, 1, 32, 2, 1, 0, 0, pointers.as_ptr(), std::ptr::null()));
        explanation(cuCtxSynchronize())
    };
    assert_eq!(outcome(1024), "no error");
    assert!(outcome(1032).contains("stack overflow: an OpenMP thread needs more than the 1024 bytes"));
}

#[test]
fn an_undeclared_symbol_is_named_wherever_it_stands() {
    let _gpu = Gpu::new();
    for body in [
        "mov.u64 %d0, lost;",
        "mov.u64 %d0, lost+8;",
        "ld.u32 %r0, [lost+4];",
        "cvta.global.u64 %d0, lost + -8;",
        "call lost;",
    ] {
        let (code, log) = link(&[&unit("", body)]).unwrap_err();
        assert!(code == INVALID_PTX && log.contains("`lost` is not declared"), "{body}: {log}");
    }
}

#[test]
fn control_that_goes_wrong_is_reported() {
    assert_faults("", "trap;", || 0, LAUNCH_FAILED, &["trap"]);
    assert_faults("", "call %in;", || turn as *const () as u64, 718, &["not a device function"]);
    assert_faults(".func down { call down; }", "call down;", || 0, 714, &["nested"]);
    assert_faults("", "bar.sync 1, 64;", || 0, LAUNCH_FAILED, &["deadlock"]);
    assert_faults("", "bar.sync 16;", || 0, 715, &["no barrier 16"]);
}

#[test]
fn a_faulted_context_stays_faulted_and_others_do_not_care() {
    let (_turn, gpu) = (turn(), Gpu::new());
    let (kernel, cell) = (kernel("", "trap;"), allocate(4));
    let stream = made(|stream| cuStreamCreate(stream, NON_BLOCKING));
    ok(launch(kernel, [1, 1], 0, [0, 0]));
    let later = [
        cuCtxSynchronize(),
        cuCtxSynchronize(),
        cuStreamQuery(stream),
        cuMemAlloc_v2(&mut 0, 4),
        cuMemcpyHtoD_v2(cell, &1, 4),
        cuMemFree_v2(cell),
        launch(kernel, [1, 1], stream, [0, 0]),
    ];
    assert_eq!(later, [LAUNCH_FAILED; 7]);
    assert_eq!(words(1, "", "st.u32 [%mine], 3;"), [3]);
    drop(gpu);
}
