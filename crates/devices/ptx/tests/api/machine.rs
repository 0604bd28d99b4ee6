//! Warps, blocks and grids behave as the machine's do.

use crate::cuda::*;

fn each(threads: u32, value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..threads).map(value).collect()
}

#[test]
fn lanes_join_at_the_post_dominator_wherever_it_lies() {
    // The join comes before one side in the text, and that side also has a way to abort.
    let body = "and.b32 %r0, %t, 1; setp.eq.u32 %p0, %r0, 1; @%p0 bra odd;
        join: activemask.b32 %r1; st.u32 [%mine], %r1; ret;
        odd: setp.gt.u32 %p1, %t, 99; @%p1 trap; bra join;";
    assert_eq!(words(32, "", body), [u32::MAX; 32]);
}

#[test]
fn each_lane_loops_its_own_number_of_times() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, %r0; add.u32 %r0, %r0, 1; setp.le.u32 %p0, %r0, %t; @%p0 bra again;
        st.u32 [%mine], %r1;";
    assert_eq!(words(45, "", body), each(45, |t| t * (t + 1) / 2));
}

#[test]
fn a_sync_instruction_waits_for_lanes_that_have_no_join() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra meet; setp.eq.u32 %p1, %t, 31; @%p1 ret;
        meet: vote.sync.ballot.b32 %r0, 1, 0xffffffff; st.u32 [%mine], %r0;";
    assert_eq!(words(32, "", body)[..31], [0x7fff_ffff; 31]);
}

#[test]
fn shuffles_respect_their_segments() {
    let shuffled = |form: &str| {
        words(
            32,
            "",
            &format!("{form}, 0xffffffff; selp.u32 %r1, 100, 0, %p0; add.u32 %r0, %r0, %r1; st.u32 [%mine], %r0;"),
        )
    };
    assert_eq!(shuffled("shfl.sync.down.b32 %r0|%p0, %t, 3, 31"), each(32, |t| if t < 29 { t + 103 } else { t }));
    assert_eq!(shuffled("shfl.sync.up.b32 %r0|%p0, %t, 1, 0x1800"), each(32, |t| if t % 8 > 0 { t + 99 } else { t }));
    assert_eq!(shuffled("shfl.sync.bfly.b32 %r0|%p0, %t, 5, 31"), each(32, |t| 100 + (t ^ 5)));
    assert_eq!(shuffled("shfl.sync.idx.b32 %r0|%p0, %t, 2, 0x181f"), each(32, |t| 102 + t / 8 * 8));
}

#[test]
fn votes_count_only_the_lanes_that_exist() {
    let vote = |form: &str| {
        words(
            5,
            "",
            &format!(
                "setp.lt.u32 %p0, %t, 5; setp.lt.u32 %p1, %t, 2; {form}, 0xffffffff; selp.u32 %r0, 1, 0, %p2; st.u32 [%mine], %r0;"
            ),
        )[4]
    };
    let forms = [
        "all.pred %p2, %p0",
        "all.pred %p2, %p1",
        "any.pred %p2, %p1",
        "any.pred %p2, !%p0",
        "uni.pred %p2, !%p0",
        "uni.pred %p2, %p1",
    ];
    assert_eq!(forms.map(|form| vote(&format!("vote.sync.{form}"))), [1, 0, 1, 0, 1, 0]);
}

#[test]
fn a_barrier_orders_shared_memory_between_warps() {
    let body = ".shared .u32 cells[96]; mov.u64 %d0, cells; mad.wide.u32 %d1, %t, 4, %d0; st.shared.u32 [%d1], %t;
        bar.sync 0; sub.u32 %r0, 95, %t; mad.wide.u32 %d1, %r0, 4, %d0; ld.shared.u32 %r1, [%d1]; st.u32 [%mine], %r1;";
    assert_eq!(words(96, "", body), each(96, |t| 95 - t));
}

#[test]
fn named_barriers_pair_a_producer_with_a_consumer_and_reduce() {
    let body = "setp.ge.u32 %p0, %t, 64; @%p0 bra produce; setp.ge.u32 %p0, %t, 32; @%p0 bra count;
        bar.sync 3, 64; ld.shared.u32 %r1, [cell]; bra count;
        produce: st.shared.u32 [cell], 1000; bar.arrive 3, 64;
        count: setp.lt.u32 %p1, %t, 40; bar.red.popc.u32 %r0, 0, %p1; setp.lt.u32 %p2, %t, 32; @%p2 add.u32 %r0, %r0, %r1;
        st.u32 [%mine], %r0;";
    assert_eq!(words(96, ".shared .u32 cell;", body), each(96, |t| if t < 32 { 1040 } else { 40 }));
}

#[test]
fn warps_that_exit_do_not_hold_up_a_barrier() {
    let body = "setp.ge.u32 %p0, %t, 32; @%p0 exit; bar.sync 1, 64; bar.sync 0; st.u32 [%mine], 7;";
    assert_eq!(words(64, "", body)[..32], [7; 32]);
}

#[test]
fn a_warp_that_spins_lets_another_release_it() {
    let body = "setp.ge.u32 %p0, %t, 32; @%p0 st.shared.u32 [flag], 9;
        spin: ld.shared.u32 %r0, [flag]; setp.ne.u32 %p1, %r0, 9; @%p1 bra spin; st.u32 [%mine], %r0;";
    assert_eq!(words(64, ".shared .u32 flag;", body), [9; 64]);
}

#[test]
fn resident_blocks_can_wait_for_each_other() {
    let _gpu = Gpu::new();
    let counter = allocate(4);
    let body = "red.add.u32 [%out], 1; spin: ld.volatile.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, 8; @%p0 bra spin;";
    ok(launch(kernel("", body), [8, 1], 0, [counter, 0]));
    assert_eq!(read::<u32>(counter, 1), [8]);
}

#[test]
fn atomics_lose_nothing_across_a_grid() {
    let _gpu = Gpu::new();
    let cells = allocate(24);
    let body = "mov.u32 %r0, %ctaid.x; atom.add.u32 %r1, [%out], 1; atom.max.s32 _, [%out+4], %r0; atom.inc.u32 _, [%out+8], 6;
        atom.add.f32 _, [%out+12], 0f3f800000; atom.cas.b32 _, [%out+16], 0, 5; atom.xor.b32 _, [%out+20], %r1;";
    ok(launch(kernel("", body), [500, 40], 0, [cells, 0]));
    assert_eq!(read::<u32>(cells, 6), [20000, 499, 20000 % 7, 20000f32.to_bits(), 5, 0]);
}

#[test]
fn threads_know_their_place_in_three_dimensions() {
    let _gpu = Gpu::new();
    let out = allocate(4 * 720);
    let body = "mov.u32 %r0, 0; mad.lo.u32 %r0, %r0, %nctaid.z, %ctaid.z; mad.lo.u32 %r0, %r0, %nctaid.y, %ctaid.y;
        mad.lo.u32 %r0, %r0, %nctaid.x, %ctaid.x; mad.lo.u32 %r0, %r0, %ntid.z, %tid.z; mad.lo.u32 %r0, %r0, %ntid.y, %tid.y;
        mad.lo.u32 %r0, %r0, %ntid.x, %tid.x; mad.wide.u32 %d0, %r0, 4, %out; st.u32 [%d0], %laneid;";
    let arguments = [&raw const out; 2];
    ok(cuLaunchKernel(kernel("", body), 2, 3, 2, 5, 4, 3, 0, 0, arguments.as_ptr(), std::ptr::null()));
    assert_eq!(read::<u32>(out, 720), each(720, |index| index % 60 % 32));
}

#[test]
fn recursion_keeps_each_lanes_locals_apart() {
    let sum = ".func (.param .u32 out) sum (.param .u32 n) { .local .u32 kept; .reg .u32 %r<2>; .reg .pred %p;
        ld.param.u32 %r0, [n]; st.local.u32 [kept], %r0; st.param.u32 [out], 0; setp.eq.u32 %p, %r0, 0; @%p ret;
        sub.u32 %r0, %r0, 1; call (%r1), sum, (%r0); ld.local.u32 %r0, [kept]; add.u32 %r1, %r1, %r0; st.param.u32 [out], %r1; ret; }";
    assert_eq!(words(32, sum, "call (%r0), sum, (%t); st.u32 [%mine], %r0;"), each(32, |t| t * (t + 1) / 2));
}

#[test]
fn lanes_may_call_different_functions_through_a_table() {
    let functions = ".func (.param .u32 y) twice (.param .u32 x) { .reg .u32 %r; ld.param.u32 %r, [x]; add.u32 %r, %r, %r; st.param.u32 [y], %r; }
        .func (.param .u32 y) seven (.param .u32 x) { st.param.u32 [y], 7; } .global .u64 table[] = {twice, seven};";
    let body = "and.b32 %r0, %t, 1; mad.wide.u32 %d0, %r0, 8, table; ld.global.u64 %d1, [%d0];
        form: .callprototype (.param .u32 _) _ (.param .u32 _); call (%r1), %d1, (%t), form; st.u32 [%mine], %r1;";
    assert_eq!(words(32, functions, body), each(32, |t| if t % 2 == 0 { 2 * t } else { 7 }));
}

#[test]
fn alloca_gives_fresh_local_memory_until_the_stack_is_restored() {
    let body = "mov.u32 %r0, 0; again: stacksave.u64 %d0; alloca.u64 %d1, 1024; cvta.local.u64 %d1, %d1; st.u32 [%d1+1020], %t;
        ld.u32 %r1, [%d1+1020]; stackrestore.u64 %d0; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000; @%p0 bra again;
        st.u32 [%mine], %r1;";
    assert_eq!(words(32, "", body), each(32, |t| t));
}

#[test]
fn vectors_pack_and_loads_extend() {
    let body = ".reg .v2 .u32 %v; mov.b64 %d0, {0x80, 5}; mov.b64 {%r0, %r1}, %d0; mov.v2.u32 %v, {%r1, %r0};
        mov.v2.u32 %v, {%v.y, %v.x}; st.v2.u32 [%out], %v; ld.s8 %r2, [%out]; st.u32 [%out+8], %r2;";
    assert_eq!(words(3, "", body), [0x80, 5, 0xffff_ff80]);
}

pub const HEAP: &str = ".extern .func (.param .u64 p) malloc (.param .u64 n); .extern .func free (.param .u64 p);";

#[test]
fn malloc_fails_past_the_heaps_limit_and_free_makes_room() {
    let _gpu = Gpu::new();
    ok(cuCtxSetLimit(2, 1000));
    let out = allocate(24);
    let body =
        "call (%d0), malloc, (600); st.u8 [%d0+599], 1; call (%d1), malloc, (600); call free, (%d0); call free, (%d1);
        call (%d2), malloc, (600); st.u64 [%out], %d0; st.u64 [%out+8], %d1; st.u64 [%out+16], %d2;";
    ok(launch(kernel(HEAP, body), [1, 1], 0, [out, 0]));
    let blocks = read::<u64>(out, 3);
    assert_eq!(blocks.iter().map(|&block| block != 0).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(cuMemcpyDtoH_v2([0u8].as_mut_ptr().cast(), blocks[2], 1), INVALID_VALUE);
}

#[test]
fn fresh_memory_is_not_zeros_but_variables_are() {
    let is_fresh = |word: u32| f32::from_bits(word).is_nan();
    let _gpu = Gpu::new();
    for size in [4, 1000, 300_000, 70 << 20] {
        let block = made(|address| cuMemAlloc_v2(address, size));
        assert!([0, size as u64 / 8 * 4, size as u64 - 4].iter().all(|at| is_fresh(read(block + at, 1)[0])), "{size}");
    }
    let body = ".local .u32 own; .shared .u32 cell; ld.local.u32 %r0, [own]; ld.shared.u32 %r1, [cell];
        call (%d0), malloc, (4); ld.u32 %r2, [%d0]; ld.global.u32 %r3, [variable]; st.v4.u32 [%out], {%r0, %r1, %r2, %r3};";
    let words = words(4, &format!("{HEAP} .global .u32 variable;"), body);
    assert!(words[..3].iter().all(|&word| is_fresh(word)) && words[3] == 0, "{words:x?}");
}
