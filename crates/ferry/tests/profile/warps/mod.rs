//! Which kernels are filled, and that they give the same results.

mod assembler;
mod random;

use super::*;

const FILLED: [&str; 3] = ["filled.c", "filled.f90", "filled.cpp"];

fn build_with(gcc: &Toolchain, source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    let for_nvptx = ["-g", "-fopenmp", "-foffload=nvptx-none", "-foffload-options=-lm -latomic", "-lm"];
    let source = repository().join("tests/warps").join(source);
    Build::new(gcc, source).flags(for_nvptx).flags(flags.iter().copied()).program().unwrap()
}

fn build(source: impl AsRef<Path>) -> PathBuf {
    build_with(&Toolchain::find().unwrap(), source, &["-O2"])
}

/// The outcome, and the lines with kernels in the source's order.
fn kernels(program: &Path, variables: &[(&str, &str)]) -> (Outcome, Vec<report::profile::Line>) {
    let desk = Desk::new();
    let mut command = desk.command("profile --device ptx --json p.json");
    let outcome = command.arg(program).envs(variables.iter().copied()).run_within(LIMIT).unwrap();
    assert!(outcome.succeeded(), "{}: {outcome}", program.display());
    let mut lines = serde_json::from_str::<Profile>(&desk.text("p.json")).unwrap().lines;
    lines.retain(|line| line.counts.launches > 0);
    lines.sort_by_key(|line| line.place.line);
    (outcome, lines)
}

fn obstacle(line: &report::profile::Line) -> Option<&str> {
    let filling = line.filling.as_ref().unwrap();
    assert_eq!(filling.filled, filling.not_filled_because.is_none());
    filling.not_filled_because.as_deref()
}

#[test]
fn combined_loops_are_filled_and_right() {
    let mut builds = vec![(Toolchain::find().unwrap(), "-O2")];
    if std::env::var_os("FERRY_TEST_ALL").is_some() {
        builds.extend(
            [(12, "-O2"), (14, "-O3"), (16, "-O3")].map(|(gcc, level)| (Toolchain::of_version(gcc).unwrap(), level)),
        );
    }
    for ((gcc, level), source) in builds.iter().flat_map(|build| FILLED.map(|source| (build, source))) {
        let (outcome, lines) = kernels(&build_with(gcc, source, &[level]), &[]);
        let is_filled = lines.len() >= 2 && lines.iter().all(|line| obstacle(line).is_none());
        assert!(is_filled && outcome.stderr.contains("warps filled at"), "GCC {} {level}: {outcome}", gcc.version());
    }
}

#[test]
fn each_kernel_that_is_left_has_its_reason() {
    let text = std::fs::read_to_string(repository().join("tests/warps/left.c")).unwrap();
    let expected: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("#pragma omp target")?.split_once("// ")).collect();
    let (outcome, lines) = kernels(&build("left.c"), &[]);
    assert_eq!(lines.len(), expected.len(), "{outcome}");
    for (line, (_, reason)) in lines.iter().zip(expected) {
        assert!(
            obstacle(line).is_some_and(|it| it.contains(reason) && outcome.stderr.contains(it)),
            "{reason}: {outcome}"
        );
    }
}

#[test]
fn the_original_runs_when_asked_for_or_when_the_driver_rejects_the_other() {
    for (source, variables, reason) in [
        ("filled.cpp", &[("FERRY_FILL_WARPS", "off")][..], "FERRY_FILL_WARPS"),
        ("filled.cpp", &[("OMP_NUM_TEAMS_DEV", "3")], "number of teams"),
        ("rejected.c", &[], "rejected"),
    ] {
        let (outcome, lines) = kernels(&build(source), variables);
        let is_left = |line| obstacle(line).is_some_and(|it| it.contains(reason));
        assert!(!lines.is_empty() && lines.iter().all(is_left), "{outcome}");
        assert!(lines.iter().all(|line| line.counts.kernel.unwrap().lanes() < 16.0), "{outcome}");
    }
}

#[test]
fn light_kernels_issue_a_sixteenth_of_the_instructions_and_touch_the_sectors_of_simd() {
    // ptx starts a block for each core, and what a block costs should not count.
    let size = format!("-DN={}", std::thread::available_parallelism().unwrap().get() << 17);
    let counts = |simd, fills| {
        let program = build_with(&Toolchain::find().unwrap(), "streams.c", &["-O2", simd, &size]);
        kernels(&program, &[("FERRY_FILL_WARPS", fills)]).1
    };
    let [filled, left, simd] = [counts("-DSIMD=", "on"), counts("-DSIMD=", "off"), counts("-DSIMD=simd", "on")];
    for (index, statement) in ["a[i] = b[i]", "sum += a[i]"].into_iter().enumerate() {
        let [own, left, simd] = [&filled, &left, &simd].map(|lines| lines[index].counts.kernel.unwrap());
        assert!(16 * own.warp_instructions <= left.warp_instructions, "{own:?} {left:?}");
        assert!(4 * own.global_sectors <= 5 * simd.global_sectors, "{own:?} {simd:?}");
        let line = filled[index].source_lines.iter().find(|line| line.text.contains(statement)).unwrap();
        assert!(line.counts.lanes() > 31.0 && line.counts.global_sectors >= own.global_sectors / 2, "{line:?}");
    }
}
