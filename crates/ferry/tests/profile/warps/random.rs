//! Seeded random loops, filled, not filled and on the host. `FERRY_TEST_SEEDS` asks for more than one program.

use std::fmt::Write;

use fastrand::Rng;

use super::*;

const KERNELS: usize = 30;
const PRELUDE: &str = r#"
#include <omp.h>
#include <stdio.h>
enum { N = 4096 };
static unsigned in[N], out[N], bins[4];
#pragma omp declare target
__attribute__((noinline)) static unsigned mix(unsigned x, unsigned *side) { *side += x >> 3; return x * 2654435761u; }
static unsigned deep(unsigned x) { return x % 5 ? deep(x - 1) * deep(x / 5 * 5) + 1 : x; }
#pragma omp end declare target
static void show(unsigned long hash) {
  for (int i = 0; i < N; i++) hash = hash * 31 + out[i] + bins[i % 4], in[i] = in[i] * 5 + i + out[i];
  printf("%lu\n", hash);
}
static volatile int sizes[] = {0, 1, 7, 33, 64, 130, 257, 600, 1300};
"#;

fn value(random: &mut Rng, depth: u32) -> String {
    let choice = random.u32(..if depth == 0 { 5 } else { 12 });
    let mut inner = || value(random, depth.saturating_sub(1));
    match choice {
        0 => "(unsigned)i".into(),
        1 => "(unsigned)j".into(),
        2 => "in[at]".into(),
        3 => "in[(at * 7 + 1) % N]".into(),
        4 => "x".into(),
        5 => format!("({} + {})", inner(), inner()),
        6 => format!("({} * 3 - {})", inner(), inner()),
        7 => format!("({} / 3 ^ {} << 2)", inner(), inner()),
        8 => format!("({} % 3 ? {} : {})", inner(), inner(), inner()),
        9 => format!("((int){} < (int){})", inner(), inner()),
        10 => format!("(unsigned)((long)(int){} >> 2)", inner()),
        _ => format!("(unsigned)({} % 1000 * 0.5 + 0.0)", inner()),
    }
}

fn statement(random: &mut Rng, depth: u32) -> String {
    let [a, b] = [(); 2].map(|()| value(random, 2));
    match random.u32(..if depth == 0 { 30 } else { 42 }) {
        0..12 => format!("x += {a};"),
        12..16 => format!("{{ unsigned y = {a}; y = mix(y, &side); x ^= y; }}"),
        16..20 => format!("{{ unsigned t[4] = {{1, 2, 3, 4}}; t[{a} % 4] = {b}; x += t[x % 4]; }}"),
        20..25 => format!("{{\n#pragma omp atomic\nbins[{a} % 4] += {b};\n}}"),
        25..28 => format!("if ({a} % 7 == 0) x = {b};"),
        28 => "x += deep(x % 64);".into(),
        29 => "x += omp_get_thread_num() / 99;".into(),
        30..36 => {
            format!("if ({a} & 1) {{ {} }} else {{ {} }}", statement(random, depth - 1), statement(random, depth - 1))
        }
        _ => format!("for (unsigned k = {a} % 6; k < 5; k++) {{ x += k; {} }}", statement(random, depth - 1)),
    }
}

fn kernel(random: &mut Rng) -> String {
    let kind = random.choice(["int", "long", "unsigned", "unsigned long", "short"]).unwrap();
    let (first, step) = (random.choice(["0", "1", "5", "low"]).unwrap(), random.choice([1, 1, 1, 2, 3]).unwrap());
    let count = if random.bool() { "n".into() } else { random.u32(2..1300).to_string() };
    let (collapse, mut loops) = (random.u32(..3) == 0, String::new());
    _ = match random.u32(..4) {
        0 => write!(loops, "for ({kind} i = {first} + {count} + 3; i > {first} + 3; i -= {step})"),
        1 => write!(loops, "for ({kind} i = {first}; i <= {first} + {count}; i += {step})"),
        _ => write!(loops, "for ({kind} i = {first}; i < {first} + {count}; i += {step})"),
    };
    let mut clauses = String::from(
        ["", "num_teams(5)", "schedule(static, 2)", "thread_limit(2)"][random.usize(..24).saturating_sub(20)],
    );
    if collapse {
        (clauses, loops) = (clauses + " collapse(2)", loops + " for (int j = 0; j < width; j++)");
    }
    let mut body: String = (0..random.u32(..4)).map(|_| statement(random, 2)).collect();
    for (clause, update) in [
        (" reduction(+: sum)", "sum += x;"),
        (" reduction(max: most)", "if ((int)x > most) most = x;"),
        (" reduction(+: real)", "real += x % 64;"),
        (" reduction(^: parity)", "parity ^= x;"),
    ] {
        if random.u32(..4) == 0 {
            (clauses, body) = (clauses + clause, body + update);
        }
    }
    if random.u32(..5) == 0 {
        (clauses, body) = (clauses + " lastprivate(last)", body + "last = x;");
    }
    format!(
        "unsigned long sum = 3, parity = 1; double real = 0.5; int most = -9, j = 0, low = sizes[2], width = low - 4;
        unsigned last = 0;
#pragma omp target teams distribute parallel for {clauses}
        {loops} {{ unsigned at = 3 * i + j, x = in[at], side = 0; {body} out[at] = x + side; }}
        show(sum + parity + most + (long)(2 * real) + (n ? last : 0));"
    )
}

#[test]
fn random_loops_give_the_same_results_filled_not_filled_and_on_the_host() {
    let seeds = std::env::var("FERRY_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, mut text, desk) = (Rng::with_seed(seed), String::from(PRELUDE), Desk::new());
        (0..KERNELS)
            .for_each(|number| _ = writeln!(text, "static void loop{number}(int n) {{ {} }}", kernel(&mut random)));
        let calls: String = (0..KERNELS).map(|number| format!("loop{number}(sizes[size]);")).collect();
        _ = writeln!(text, "int main(void) {{ for (int size = 0; size < 9; size++) {{ {calls} }} }}");
        std::fs::write(desk.path("random.c"), text).unwrap();
        let program =
            build_with(&Toolchain::find().unwrap(), desk.path("random.c"), &[["-O2", "-O3"][seed as usize % 2]]);
        let (filled, lines) = kernels(&program, &[]);
        assert!(lines.iter().filter(|line| obstacle(line).is_none()).count() > KERNELS / 2, "seed {seed}: {filled}");
        if testkit::is_installed("python3") {
            super::assembler::link(&program, "sm_75");
        }
        for (device, fills) in [("ptx", "on"), ("ptx", "off"), ("host", "off")] {
            let mut command = desk.command(&format!("run --device {device}"));
            let other = command.arg(&program).env("FERRY_FILL_WARPS", fills).run_within(LIMIT).unwrap();
            let first = filled.stdout.lines().zip(other.stdout.lines()).position(|(own, other)| own != other);
            assert!(
                other.succeeded() && first.is_none(),
                "seed {seed}, loop {:?} on {device}: {}",
                first.map(|it| it % KERNELS),
                other.stderr
            );
        }
    }
}
