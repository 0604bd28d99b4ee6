//! Compiled code does what the interpreter does. The mode is read once, so each one gets a process of its own.

use std::ops::Range;
use std::process::Command;

use xxhash_rust::xxh3::xxh3_64;

use crate::cuda::*;
use crate::extensions::{ferryPtxCount, take_counts};
use crate::random::{self, AREA, EDGES};

const IS_CHILD: &str = "PTX_TEST_CHILD";
const HAS_COMPILED: &str = "has compiled";

pub fn output_of(mode: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(arguments).env("FERRY_PTX_JIT", mode).env(IS_CHILD, "1").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && !stdout.contains(" 0 passed"), "{mode}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

pub fn seeds() -> Range<u64> {
    let seeds = std::env::var("PTX_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Whether the process has executable memory that belongs to no file.
fn has_compiled() -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().any(|line| line.contains(" r-xp ") && line.split_whitespace().count() == 5)
}

/// Runs `cases` in each mode, and compares the lines that it prints after `case`.
fn assert_modes_agree(test: &str, cases: impl FnOnce()) {
    if std::env::var_os(IS_CHILD).is_some() {
        println!();
        cases();
        return println!("{}", if has_compiled() { HAS_COMPILED } else { "" });
    }
    let outputs = ["off", "eager", "on"].map(|mode| output_of(mode, &["--exact", "--nocapture", test]));
    assert_eq!([0, 1].map(|mode| outputs[mode].contains(HAS_COMPILED)), [false, true]);
    let [oracle, compiled @ ..] =
        outputs.each_ref().map(|output| output.lines().filter(|line| line.starts_with("case")).collect::<Vec<_>>());
    for lines in compiled {
        assert!(!oracle.is_empty() && oracle.len() == lines.len());
        let differing = oracle.iter().zip(lines).filter(|(expected, got)| *expected != got);
        let differing: Vec<_> =
            differing.map(|(expected, got)| format!("interpreted {expected}\n   compiled {got}")).collect();
        assert!(differing.is_empty(), "{}", differing.join("\n"));
    }
}

fn upload(words: &[u64]) -> u64 {
    let address = allocate(size_of_val(words));
    ok(cuMemcpyHtoD_v2(address, words.as_ptr().cast(), size_of_val(words)));
    address
}

#[test]
fn every_instruction_agrees_on_all_pairs_of_edge_values() {
    assert_modes_agree("jit::every_instruction_agrees_on_all_pairs_of_edge_values", || {
        let _gpu = Gpu::new();
        let edges = upload(&EDGES);
        for (opcode, count) in random::instructions() {
            let inputs = ["%d0", "%d1", "%d2", "%d3"][..count].join(", ");
            let one_nan = if random::gives_double(opcode) { random::one_nan("%d7") } else { String::new() };
            let body = format!(
                ".reg .pred %nan; mad.lo.u32 %t, %ctaid.x, %ntid.x, %t; mad.wide.u32 %mine, %t, 256, %out;
                mad.wide.u32 %d0, %t, 8, %in; ld.u64 %d0, [%d0]; mov.u32 %r0, 0;
                next: mad.wide.u32 %d1, %r0, 8, %in; ld.u64 %d1, [%d1];
                add.u32 %r1, %r0, %t; and.b32 %r1, %r1, 31; mad.wide.u32 %d2, %r1, 8, %in; ld.u64 %d2, [%d2]; mov.b64 %d3, %d2;
                bra alone; alone: {opcode} %d7, {inputs}; bra store; store: {one_nan} st.u64 [%mine], %d7;
                add.u64 %mine, %mine, 8; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 32; @%p0 bra next;"
            );
            let kernel = kernel("", &body);
            // Pairs of lanes, single lanes in a loop, and uniform values.
            for shape in [[1, 32], [1, 31], [32, 1]] {
                let out = upload(&[0; 32 * 32]);
                ok(launch(kernel, shape, 0, [out, edges]));
                println!("case {opcode} {shape:?} {:x}", xxh3_64(&read(out, 8 * 32 * 32)));
            }
        }
    });
}

/// `PTX_SEEDS=FIRST..END` runs others, and prints the kernel if that is one. The last fifth also count.
#[test]
fn random_kernels_give_the_same_memory_faults_and_counts() {
    assert_modes_agree("jit::random_kernels_give_the_same_memory_faults_and_counts", || {
        let Range { start: first, end } = seeds();
        for seed in first..end {
            if seed == end - (end - first) / 5 {
                ok(ferryPtxCount());
            }
            let (_gpu, random::Kernel { text, blocks, block: [x, y] }) = (Gpu::new(), random::kernel(seed));
            if first + 1 == end {
                println!("{text}");
            }
            let size = AREA * (1 + blocks * (x * y).div_ceil(32)) as usize;
            let arguments = [upload(&EDGES.repeat(size / size_of_val(&EDGES))), upload(&EDGES)];
            let (kernel, pointers) = (function(load(&[&text]), "k"), arguments.each_ref().map(std::ptr::from_ref));
            ok(cuLaunchKernel(kernel, blocks, 1, 1, x, y, 1, 0, 0, pointers.as_ptr(), std::ptr::null()));
            let (outcome, mut memory) = (explanation(cuCtxSynchronize()), vec![0; size]);
            ok(ferryPtxPeek(memory.as_mut_ptr(), arguments[0], size));
            println!("case {seed} {:x} {outcome:?} {:?}", xxh3_64(&memory), take_counts(kernel));
        }
    });
}

#[test]
fn the_other_tests_pass_when_everything_is_compiled() {
    output_of("eager", &["--skip", "jit::"]);
}

#[test]
fn the_interpreter_takes_over_where_memory_cannot_be_made_executable() {
    const TEST: &str = "jit::the_interpreter_takes_over_where_memory_cannot_be_made_executable";
    if std::env::var_os(IS_CHILD).is_none() {
        return print!("{}", output_of("eager", &["--exact", "--nocapture", TEST]));
    }
    // SAFETY: this only restricts the child's later mappings.
    if unsafe { libc::prctl(libc::PR_SET_MDWE, u64::from(libc::PR_MDWE_REFUSE_EXEC_GAIN), 0u64, 0u64, 0u64) } != 0 {
        return println!("skipped: it takes Linux 6.3 to forbid executable memory");
    }
    let body =
        "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 3; setp.lt.u32 %p0, %r0, 3000; @%p0 bra again; st.u32 [%mine], %r0;";
    assert_eq!((words(2, "", body), has_compiled()), (vec![3000; 2], false));
}

#[test]
fn recursion_overflows_the_stack_at_the_same_depth() {
    assert_modes_agree("jit::recursion_overflows_the_stack_at_the_same_depth", || {
        let down = ".func (.param .u32 y) down (.param .u32 n) { .reg .u32 %n; .reg .pred %p; ld.param.u32 %n, [n];
            setp.eq.u32 %p, %n, 0; @%p bra end; sub.u32 %n, %n, 1; call (%n), down, (%n); add.u32 %n, %n, 2;
            end: st.param.u32 [y], %n; }";
        let body =
            "mov.u32 %r0, 0; deeper: call (%r1), down, (%r0); st.u32 [%out], %r1; add.u32 %r0, %r0, 1; bra deeper;";
        for limit in [64, 200, 1024] {
            let (_gpu, mut result) = (Gpu::new(), [0; 4]);
            ok(cuCtxSetLimit(0, limit));
            let out = allocate(4);
            ok(launch(kernel(down, body), [1, 32], 0, [out, 0]));
            let outcome = explanation(cuCtxSynchronize());
            ok(ferryPtxPeek(result.as_mut_ptr(), out, 4));
            println!("case {limit} {result:?} {outcome:?}");
        }
    });
}

/// Each statement runs in a loop in which `%r0`, affine in the lane, creeps over a value at which it wraps.
#[test]
fn affine_values_that_wrap_or_part_are_noticed() {
    assert_modes_agree("jit::affine_values_that_wrap_or_part_are_noticed", || {
        let _gpu = Gpu::new();
        let statements = [
            "add.u32 %d0, %r0, 1;",
            "sub.s32 %d0, 1, %r0;",
            "cvt.u64.u32 %d0, %r0;",
            "mul.wide.s32 %d0, %r0, -8;",
            "shl.b32 %r2, %r0, 2; shr.u32 %r2, %r2, 1; cvt.u64.u32 %d0, %r2;",
            "div.u32 %d0, %r0, 50;",
            "rem.s32 %r2, %r0, 50; cvt.u64.u32 %d0, %r2;",
            "sub.u32 %r2, %r1, 5; rem.u32 %r2, %r0, %r2; add.u32 %r2, %r2, 9; cvt.u64.u32 %d0, %r2;",
            "mov.u64 %d0, 1; setp.lt.s32 %p1, %r0, 7; @%p1 mov.u64 %d0, 2;",
        ];
        for (statement, start) in statements.iter().flat_map(|it| [(it, -60), (it, i32::MAX - 60)]) {
            let body = format!(
                "mad.wide.u32 %mine, %t, 8, %out; add.u32 %r0, %t, {start}; mov.u32 %r1, 0;
                next: {statement} st.u64 [%mine], %d0; add.u64 %mine, %mine, 256;
                add.u32 %r0, %r0, 1; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 100; @%p0 bra next;"
            );
            let out = allocate(100 * 256);
            ok(launch(kernel("", &body), [1, 32], 0, [out, 0]));
            println!("case {statement} {start} {:x}", xxh3_64(&read(out, 100 * 256)));
        }
    });
}

/// In the last turn of each loop, the last lane does what only the interpreter allows.
#[test]
fn work_that_is_handed_back_halfway_is_not_done_twice() {
    assert_modes_agree("jit::work_that_is_handed_back_halfway_is_not_done_twice", || {
        let _gpu = Gpu::new();
        let statements = [
            // It reads the word that holds the block's last bytes.
            ("add.u64 %d1, %out, 256;", "add.u32 %r0, %r0, %t; ld.u64 %d3, [%d2];"),
            // It stores to local memory.
            ("cvta.local.u64 %d1, own;", "ld.u32 %r0, [%out]; add.u32 %r0, %r0, 1; st.u32 [%d2], %r0;"),
        ];
        for (special, statement) in statements {
            let body = format!(
                ".local .u64 own; {special} mul.lo.u32 %r0, %t, %t; mov.u32 %r1, 0; mad.wide.u32 %d0, %t, 8, %out;
                next: add.u32 %r2, %r1, %t; setp.eq.u32 %p1, %r2, 40; selp.b64 %d2, %d1, %d0, %p1; bra work;
                work: {statement} add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 10; @%p0 bra next;
                st.u32 [%d0+4], %r0;"
            );
            let out = allocate(260);
            ok(launch(kernel("", &body), [1, 32], 0, [out, 0]));
            println!("case {statement} {:x}", xxh3_64(&read(out, 260)));
        }
    });
}

/// All lanes load before any stores, however near the two accesses are.
#[test]
fn a_store_does_not_overtake_the_loads_of_later_lanes() {
    assert_modes_agree("jit::a_store_does_not_overtake_the_loads_of_later_lanes", || {
        let _gpu = Gpu::new();
        let words: Vec<u64> = (0..256u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        for (load, store) in [(8, 8), (4, 4), (4, 8), (8, 4)] {
            for distance in [-264, -256, -248, -128, -120, -16, -8, 0, 8, 16, 120, 128, 248, 256] {
                let body = format!(
                    "mad.wide.u32 %d0, %t, {load}, %out; mad.wide.u32 %d1, %t, {store}, %out; mov.u32 %r0, 0;
                    next: ld.u{} %d2, [%d0+512]; add.u64 %d2, %d2, 3; st.u{} [%d1+{}], %d2;
                    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 3; @%p0 bra next;",
                    8 * load,
                    8 * store,
                    512 + distance
                );
                let out = upload(&words);
                ok(launch(kernel("", &body), [1, 32], 0, [out, 0]));
                println!("case {load} {store} {distance} {:x}", xxh3_64(&read(out, size_of_val(&words[..]))));
            }
        }
    });
}

#[test]
fn an_unrolled_sum_gives_the_same_until_it_walks_off_the_end() {
    assert_modes_agree("jit::an_unrolled_sum_gives_the_same_until_it_walks_off_the_end", || {
        let body = "mad.wide.u32 %d0, %t, 8, %in; mad.wide.u32 %mine, %t, 8, %out; mov.u64 %d1, 0;
            next: ld.u64 %d2, [%d0]; add.u64 %d1, %d1, %d2; ld.u64 %d2, [%d0+256]; xor.b64 %d1, %d1, %d2;
            ld.u64 %d2, [%d0+512]; add.u64 %d1, %d1, %d2; st.u64 [%mine], %d1; add.u64 %d0, %d0, 768; bra next;";
        for rows in 9..12 {
            let (_gpu, mut sums) = (Gpu::new(), [0; 256]);
            let (out, rows) = (allocate(256), upload(&EDGES.repeat(rows)));
            ok(launch(kernel("", body), [1, 32], 0, [out, rows]));
            let outcome = explanation(cuCtxSynchronize());
            ok(ferryPtxPeek(sums.as_mut_ptr(), out, 256));
            println!("case {:x} {outcome:?}", xxh3_64(&sums));
        }
    });
}

#[test]
fn the_last_lane_of_an_affine_access_is_checked_too() {
    assert_modes_agree("jit::the_last_lane_of_an_affine_access_is_checked_too", || {
        for (stride, start, step) in [(4, 0, 4), (-4, 200, -4)] {
            let _gpu = Gpu::new();
            let body = format!(
                "mad.wide.s32 %d0, %t, {stride}, %out; next: st.u32 [%d0+{start}], 1; add.u64 %d0, %d0, {step}; bra next;"
            );
            ok(launch(kernel("", &body), [1, 32], 0, [allocate(256), 0]));
            println!("case {:?}", explanation(cuCtxSynchronize()));
        }
    });
}
