//! The programs in `tests/races`, which have the form of the mistakes, and the examples without a clause that they need.
//! `RACE_RUNS` says how often each program runs.

use regex_lite::Regex;

use super::mistakes::{NVPTX, assert_each};
use super::*;

fn assert_all(flags: &[&str], wants_line: bool) {
    let runs = std::env::var("RACE_RUNS").map_or(1, |runs| runs.parse().unwrap());
    (0..runs)
        .for_each(|_| assert_each("races", &["check", "--device", "ptx"], &[&NVPTX[..], flags].concat(), wants_line));
}

#[test]
fn each_is_found_at_its_line() {
    assert_all(&["-O0"], true);
}

#[test]
fn each_is_found_in_optimised_code() {
    assert_all(&["-O2"], false);
}

#[test]
fn mended_programs_have_no_finding() {
    ["-O0", "-O2"].into_iter().for_each(|level| assert_all(&[level, "-DFIXED"], false));
}

#[test]
fn the_summary_says_where_races_were_not_looked_for() {
    let program = build(&repository().join("tests/races/race-missing-reduction.c"), &[&NVPTX[..], &["-O0"]].concat());
    for (options, is_skipped) in [(&["--device", "twin"][..], true), (&["--no-races"], true), (&[], false)] {
        let (outcome, report) = check(&program, options);
        let said = (outcome.stderr.contains("races in kernels were not looked for"), report.findings.is_empty());
        assert_eq!(said, (is_skipped, is_skipped), "{outcome}");
    }
}

#[test]
fn an_example_without_one_of_its_reductions_is_named_at_its_line() {
    let (clause, mut count) = (Regex::new(r" reduction\(\+: ?(\w+)\)").unwrap(), 0);
    for name in ["heat.f90", "cg.c", "integrate.cpp", "shapes.cpp"] {
        let text = std::fs::read_to_string(repository().join("examples").join(name)).unwrap();
        let checked = |name: &str, text: &str| {
            check_with(&build(&saved(name, text), &[&NVPTX[..], &["-O2"]].concat()), &[], &["small"])
        };
        let (outcome, report) = checked(&format!("whole-{name}"), &text);
        assert!(outcome.succeeded() && report.findings.is_empty(), "{name}: {outcome}");
        for found in clause.captures_iter(&text) {
            let (range, variable) = (found.get(0).unwrap().range(), &found[1]);
            let update =
                Regex::new(&format!(r"\b{variable} (\+=|= {variable} \+)")).unwrap().find_at(&text, range.end).unwrap();
            let line = text[..update.start()].split('\n').count() as u32;
            count += 1;
            let (outcome, report) =
                checked(&format!("unreduced-{count}-{name}"), &[&text[..range.start], &text[range.end..]].concat());
            let first = report.findings.first().map(|it| (it.kind, it.place.line, it.variable.as_deref()));
            assert_eq!(first, Some((Kind::Race, Some(line), Some(variable))), "{name}: {outcome}");
            assert!(outcome.stderr.contains(&format!("`reduction(+: {variable})`")), "{outcome}");
        }
    }
    assert!(count >= 6);
}
