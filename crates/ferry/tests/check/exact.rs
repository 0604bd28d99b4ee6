//! What a build with hooks sees, and what the verdict says of one without.

use super::*;

/// Each program changes one element deep in a large array on the device, and then reads it on the host in the way that
/// its argument picks.
fn assert_every_reader_is_seen(name: &str) {
    let source = repository().join("tests/check").join(name);
    let text = std::fs::read_to_string(&source).unwrap();
    let ways = text.lines().zip(1..).filter_map(|(line, number)| Some((line.split_once("<- ")?.1, number)));
    let ways: Vec<(&str, u32)> = ways.collect();
    assert!(ways.len() > 3);
    for level in ["-O0", "-O2"] {
        let program = build(&source, &with_hooks(&[level, "-foffload=disable"]));
        for (way, line) in &ways {
            let (outcome, report) = check_with(&program, &[], &[way]);
            let found: Vec<_> = report.findings.iter().map(|it| (it.kind, it.place.line)).collect();
            assert_eq!(found, [(Kind::StaleOnHost, Some(*line))], "{way} at {level}: {outcome}");
            let (outcome, report) = check_with(&program, &["--require-complete"], &[way, "fetch"]);
            assert!(outcome.succeeded() && report.findings.is_empty(), "{way} at {level}: {outcome}");
        }
    }
}

#[test]
fn reads_by_the_c_and_cpp_libraries_are_seen() {
    assert_every_reader_is_seen("readers.cpp");
}

#[test]
fn reads_by_the_fortran_library_are_seen() {
    assert_every_reader_is_seen("readers.f90");
}

#[test]
fn a_sampled_run_says_so_and_its_advice_finds_the_mistake() {
    let source = repository().join("tests/check/sweep.c");
    let (plain, hooked) = (build(&source, &PLAIN), build(&source, &with_hooks(&["-O2", "-foffload=disable"])));
    let (outcome, report) = check(&plain, &["--require-complete"]);
    assert!(outcome.code() == Some(1) && report.findings.is_empty() && !report.summary.complete, "{outcome}");
    assert!(["NOT COMPLETE", "flags --check", "--watch"].iter().all(|it| outcome.stderr.contains(it)), "{outcome}");
    assert_eq!(check(&plain, &[]).1.summary.sampled_pages, report.summary.sampled_pages);
    for (outcome, report) in [check(&plain, &["--watch", "field"]), check(&hooked, &[])] {
        let found: Vec<_> = report.findings.iter().map(|it| (it.kind, it.variable.as_deref())).collect();
        assert_eq!(found, [(Kind::StaleOnHost, Some("field"))], "{outcome}");
    }
    assert!(check(&plain, &["--watch", "feild"]).0.stderr.contains("no mapped data is named `feild`"));
}

#[test]
fn a_build_with_hooks_runs_without_the_checker() {
    for (image, device) in
        [("-foffload=disable", "twin"), ("-foffload=disable", "host"), ("-foffload=nvptx-none", "ptx")]
    {
        let program = build(&mistake("none-halo.F90"), &with_hooks(&["-O0", image]));
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferry"));
        let outcome = command.args(["run", "--device", device]).arg(program).run_within(LIMIT).unwrap();
        assert!(outcome.succeeded() && outcome.stderr.is_empty(), "{outcome}");
    }
}
