//! `ferry check` on the programs in `tests/mistakes`. Line 1 of each says what to expect, and a comment marks the line.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use report::findings::{Kind, Report, Severity};
use testkit::{Build, Language, Outcome, RunWithin, Toolchain, repository};

fn build(source: &Path, flags: &[&str]) -> PathBuf {
    let text = std::fs::read_to_string(source).unwrap();
    let model = if text.contains("pragma acc") || text.contains("!$acc") { "-fopenacc" } else { "-fopenmp" };
    Build::new(&Toolchain::find().unwrap(), source)
        .flags(flags.iter().copied().chain([model, "-lm"]))
        .program()
        .unwrap()
}

fn check(program: &Path, options: &[&str]) -> (Outcome, Report) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferry"));
    command.arg("check").arg("--json").arg(folder.path().join("found.json")).args(options).arg(program);
    let outcome = command.run_within(Duration::from_secs(120)).unwrap();
    let json =
        std::fs::read_to_string(folder.path().join("found.json")).unwrap_or_else(|error| panic!("{error}: {outcome}"));
    (outcome, serde_json::from_str(&json).unwrap())
}

fn mistake(name: &str) -> PathBuf {
    repository().join("tests/mistakes").join(name)
}

fn marked_line(text: &str) -> Option<u32> {
    text.lines().position(|line| line.ends_with("<- here")).map(|index| index as u32 + 1)
}

/// Checks every program, and says of each that fails what came instead.
fn assert_all(device: &str, flags: &[&str], wants_line: bool) {
    let mut sources: Vec<PathBuf> =
        std::fs::read_dir(mistake("")).unwrap().map(|entry| entry.unwrap().path()).collect();
    sources.sort();
    let failure = |source: &PathBuf| {
        let text = std::fs::read_to_string(source).unwrap();
        let expected =
            Kind::named(text.lines().next()?.split_once("expect: ")?.1).filter(|_| !flags.contains(&"-DFIXED"));
        let marked = marked_line(&text);
        let (outcome, report) = check(&build(source, flags), &["--device", device]);
        let is_right = match (expected, report.findings.first()) {
            (None, first) => first.is_none() && outcome.succeeded() && report.summary.launches > 0,
            (Some(kind), Some(first)) if wants_line => (first.kind, first.place.line) == (kind, marked),
            (Some(kind), _) => report.findings.iter().any(|finding| finding.kind == kind),
        };
        (!is_right).then(|| format!("{}: expected {expected:?} at line {marked:?}\n{outcome}", source.display()))
    };
    let failures: Vec<String> = sources.iter().filter_map(failure).collect();
    assert!(sources.len() > 30 && failures.is_empty(), "{}", failures.join("\n\n"));
}

const PLAIN: [&str; 3] = ["-O0", "-g", "-foffload=disable"];

#[test]
fn each_mistake_is_found_at_its_line() {
    assert_all("twin", &PLAIN, true);
}

#[test]
fn each_mistake_is_found_in_optimised_code() {
    assert_all("twin", &["-O2", "-g", "-foffload=disable"], false);
}

#[test]
fn mended_programs_have_no_finding() {
    ["-O0", "-O2"]
        .into_iter()
        .for_each(|level| assert_all("twin", &[level, "-g", "-foffload=disable", "-DFIXED"], false));
}

const NVPTX: [&str; 3] = ["-g", "-foffload=nvptx-none", "-foffload-options=-lm"];

#[test]
fn each_mistake_is_found_at_its_line_in_real_device_code() {
    assert_all("ptx", &[&NVPTX[..], &["-O0"]].concat(), true);
}

#[test]
fn each_mistake_is_found_in_optimised_device_code() {
    assert_all("ptx", &[&NVPTX[..], &["-O2"]].concat(), false);
}

#[test]
fn mended_programs_have_no_finding_in_real_device_code() {
    ["-O0", "-O2"].into_iter().for_each(|level| assert_all("ptx", &[&NVPTX[..], &[level, "-DFIXED"]].concat(), false));
}

#[test]
fn a_finding_shows_its_source_its_variable_and_the_fix() {
    let (outcome, report) = check(&build(&mistake("stale-on-host-map-to.cpp"), &PLAIN), &["--error-exitcode", "7"]);
    assert_eq!((outcome.code(), report.findings[0].variable.as_deref()), (Some(7), Some("y")));
    for text in [
        "error[stale-on-host]: `y`",
        "const float last = y[y.size() - 1];",
        "note: mapped here",
        "help: map it `tofrom`",
    ] {
        assert!(outcome.stderr.contains(text), "{outcome}");
    }
}

#[test]
fn without_debug_information_it_says_what_that_would_add() {
    let (outcome, report) = check(&build(&mistake("stale-on-device-global.c"), &["-foffload=disable"]), &[]);
    assert_eq!(report.findings[0].variable.as_deref(), Some("time_step"));
    assert!(outcome.stderr.contains("build with -g"), "{outcome}");
}

#[test]
fn a_warning_fails_the_run_only_on_request_and_can_be_suppressed() {
    let (program, folder) = (build(&mistake("leak-early-return.F90"), &PLAIN), tempfile::tempdir().unwrap());
    let file = folder.path().join("known.txt").display().to_string();
    let (outcome, report) = check(&program, &["--write-suppressions", &file]);
    assert_eq!((outcome.code(), report.count(Severity::Warning)), (Some(0), 1));
    assert_eq!(check(&program, &["--warnings-as-errors"]).0.code(), Some(1));
    let (outcome, report) = check(&program, &["--warnings-as-errors", "--suppress", &file]);
    assert_eq!((outcome.code(), report.findings.len(), report.suppressed), (Some(0), 0, 1));
}

#[test]
fn threads_that_map_at_once_are_not_disturbed() {
    let program = build(&repository().join("tests/stress/offload-shared-map.c"), &PLAIN);
    for _ in 0..5 {
        let (outcome, report) = check(&program, &[]);
        assert!(outcome.succeeded() && report.findings.is_empty(), "{outcome}");
    }
}

/// The program reads old values on the host on purpose, but its host changes only scalars that queued kernels have taken.
#[test]
fn a_value_that_a_queued_kernel_has_taken_does_not_go_stale() {
    let program = build(&repository().join("tests/stress/offload-acc-async.c"), &["-O2", "-g", "-foffload=disable"]);
    for _ in 0..5 {
        let (outcome, report) = check(&program, &[]);
        let has = |kind| report.findings.iter().any(|finding| finding.kind == kind);
        assert!(report.summary.launches > 0 && !has(Kind::StaleOnDevice), "{outcome}");
    }
}

#[test]
fn a_mistake_is_reported_while_another_thread_loads_a_library() {
    let source = repository().join("tests/check/loading.c");
    let library = Build::new(&Toolchain::find().unwrap(), &source).flags(["-DLIBRARY"]).library("held.so").unwrap();
    let path = format!("-DLIBRARY_PATH={library:?}");
    let (outcome, report) = check(&build(&source, &[&PLAIN[..], &[&path]].concat()), &[]);
    let found: Vec<_> = report.findings.iter().map(|it| (it.kind, it.place.line, it.variable.as_deref())).collect();
    let marked = marked_line(&std::fs::read_to_string(source).unwrap());
    assert_eq!(found, [(Kind::StaleOnHost, marked, Some("values"))], "{outcome}");
}

#[test]
fn a_run_without_regions_gets_a_loud_warning() {
    let (outcome, _) =
        check(&build(&repository().join("tests/programs/command/parts/list-runtimes.c"), &["-Wl,--no-as-needed"]), &[]);
    assert!(outcome.stderr.contains("NO REGION RAN ON A DEVICE"), "{outcome}");
}

#[test]
fn the_examples_have_no_finding() {
    for name in ["heat.f90", "cg.c", "integrate.cpp", "shapes.cpp"] {
        let (outcome, report) =
            check(&build(&repository().join("examples").join(name), &["-O2", "-g", "-foffload=disable"]), &[]);
        assert!(outcome.succeeded() && report.findings.is_empty(), "{name}: {outcome}");
    }
}

#[test]
fn an_update_or_copy_that_is_taken_out_of_an_example_is_found() {
    let cuts = [
        ("heat.f90", "!$acc update self(p%u(:, probe:probe)) async(queue) if_present", ""),
        ("heat.f90", "!$acc data copy(p%u) copyin(p%half)", "!$acc data copyin(p%u, p%half)"),
        ("cg.c", "map(from: x[0:n], iterations)", "map(alloc: x[0:n]) map(from: iterations)"),
        ("cg.c", "map(always, to: x", "map(to: x"),
    ];
    for (index, (name, whole, cut)) in cuts.into_iter().enumerate() {
        let text = std::fs::read_to_string(repository().join("examples").join(name)).unwrap();
        let source = testkit::cache("cut-examples").unwrap().join(format!("{index}-{name}"));
        assert!(text.contains(whole), "{name} lacks {whole}");
        std::fs::write(&source, text.replace(whole, cut)).unwrap();
        let (outcome, report) = check(&build(&source, &["-O2", "-g", "-foffload=disable"]), &[]);
        assert_eq!(report.findings.first().map(|finding| finding.kind), Some(Kind::StaleOnHost), "{cut}: {outcome}");
    }
}

/// Runs a shell script in `folder`, where `ferry` is the command and `$CC` the C compiler.
fn script(folder: &Path, text: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!(r#"ferry() {{ "$FERRY" "$@"; }}; {text}"#)).current_dir(folder);
    shell.env("FERRY", env!("CARGO_BIN_EXE_ferry")).env("CC", Toolchain::find().unwrap().compiler(Language::C));
    shell.run_within(Duration::from_secs(120)).unwrap()
}

/// A folder with `app`, built from `app.c`, which reads a stale value at lines 6 and 7.
fn folder_with_app() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(repository().join("tests/check/two-stale-reads.c"), folder.path().join("app.c")).unwrap();
    assert!(script(folder.path(), "$CC -g -fopenmp -foffload=disable app.c -o app").succeeded());
    folder
}

#[test]
fn no_output_replaces_the_program_or_an_input() {
    let folder = folder_with_app();
    let prepare = "echo 1 > data; echo leak > known; echo ./app > job; chmod +x job; ln -s app link; ln data same; \
                   mkdir sub; cksum app app.c data known job link same > sums";
    assert!(script(folder.path(), prepare).succeeded());
    for line in [
        "check --json app ./app",
        "check --json sub/../link ./app",
        "check --json job ./job",
        "check --json app env ./job",
        "check --json app.c ./app",
        "check --json same ./app data",
        "check --json data ./app --input=./data",
        "check --json data ./app < data",
        "check --json known --suppress ./known ./app",
        "check --write-suppressions app ./app",
        "check --write-suppressions data ./app",
        "check --json new --write-suppressions sub/../new ./app",
        "profile --record app ./app",
        "profile --html data ./app data",
        "profile --trace new --record ./new ./app",
        "report --json same data",
    ] {
        let outcome = script(folder.path(), &format!("ferry {line}"));
        assert!(outcome.code() == Some(125) && outcome.stdout.is_empty(), "{line}: {outcome}");
        assert!(script(folder.path(), "cksum app app.c data known job link same | cmp - sums").succeeded(), "{line}");
    }
    let twice = "for run in 1 2; do ferry check --error-exitcode 0 --json found ./app data < data; done";
    assert!(script(folder.path(), twice).succeeded());
}

#[test]
fn paths_need_not_be_utf8() {
    let folder = folder_with_app();
    let enter = r#"d=$(printf 'caf\351'); mkdir -p $d; cp app.c $d/$d.c; cd $d"#;
    for (flags, device) in [("-foffload=disable", "twin"), ("-foffload=nvptx-none", "ptx")] {
        let run = |line: &str| script(folder.path(), &format!("{enter}; {line}"));
        assert!(run(&format!("$CC -g -fopenmp {flags} $d.c -o $d")).succeeded());
        let checked = run(&format!("ferry check --device {device} --json $d.json ./$d"));
        let profiled = run(&format!("ferry profile --device {device} --record $d.record ./$d"));
        let [findings, profile] = ["json", "record"].map(|kind| run(&format!("ferry report $d.{kind}")));
        for text in [&checked.stderr, &findings.stdout] {
            assert!(
                text.contains("--> caf\u{fffd}.c:6:3") && text.contains("printf(") && text.contains("`a`"),
                "{text}"
            );
        }
        for text in [&profiled.stderr, &profile.stdout] {
            assert!(text.contains("caf\u{fffd}.c:4") && text.contains("map(to : a)"), "{text}");
        }
        let extend = "echo \"* $d.c:6\" > known; ferry check --write-suppressions known ./$d || ferry check --suppress known ./$d";
        let suppressed = run(extend);
        assert!(suppressed.succeeded() && !suppressed.stderr.contains("matched nothing"), "{suppressed}");
    }
}

#[test]
fn a_suppression_can_be_copied_from_the_finding() {
    let folder = folder_with_app();
    for flags in ["-g", ""] {
        let shown =
            script(folder.path(), &format!("$CC {flags} -fopenmp -foffload=disable app.c -o app; ferry check ./app"));
        let place = shown.stderr.lines().find(|line| line.contains("-->")).unwrap();
        std::fs::write(folder.path().join("known"), format!("error[stale-on-host] {place}\n")).unwrap();
        let outcome = script(folder.path(), "ferry check --suppress known ./app");
        assert!(outcome.stderr.contains(", 1 suppressed") && !outcome.stderr.contains("matched nothing"), "{outcome}");
    }
}

#[test]
fn a_suppression_that_matches_nothing_on_any_rank_is_listed() {
    let folder = folder_with_app();
    std::fs::write(folder.path().join("known"), "stale-on-host app.c\n\nleak app.c:99  # gone\n").unwrap();
    let check = "PALS_RANKID=$1 ferry check --suppress known --json found.json $2";
    let outcome =
        script(folder.path(), &format!("rank() {{ {check}; }}; rank 0 true; rank 1 ./app; ferry report found.*.json"));
    let listed = |text: &str| {
        text.lines().filter_map(|line| Some(line.split_once("matched nothing: ")?.1.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!(listed(&outcome.stderr).len(), 3, "{outcome}");
    assert_eq!(listed(&outcome.stdout), ["known:3: leak app.c:99"], "{outcome}");
}
