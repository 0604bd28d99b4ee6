//! Which device a program gets, and that it is right there or stops with the cause.
//!
//! A program in `tests/defaults` has its flags after `build:`, the errors that are right too after `stops:`, and after
//! `unlinked:` the symbol for which a build with an image fails. One that tests for `LIBRARY` is its own library.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use testkit::{Build, Language, Outcome, RunWithin, Toolchain, repository};

const FERRY: &str = env!("CARGO_BIN_EXE_ferry");
const NO_IMAGE: &str = "-foffload=disable";

fn outcome(command: &mut Command) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    command.current_dir(&folder).env("CUDA_VISIBLE_DEVICES", "").run_within(Duration::from_secs(120)).unwrap()
}

fn ferry(words: &str, program: impl AsRef<OsStr>) -> Outcome {
    outcome(Command::new(FERRY).args(words.split(' ')).arg(program))
}

fn flags_for(compiler: &Path) -> Outcome {
    outcome(Command::new(FERRY).arg("flags").env("CC", compiler))
}

/// The word `FLAGS` stands for `$(ferry flags)`.
fn build<'a>(gcc: &'a Toolchain, source: &Path, flags: &str) -> Build<'a> {
    let flags = flags.replace("FLAGS", &flags_for(gcc.compiler(Language::C)).stdout);
    Build::new(gcc, source).flags(flags.split_whitespace())
}

/// `change` gives the flags in place of each program's own.
fn assert_all_right_or_explained(command: &str, change: fn(&str) -> String) {
    let gcc = Toolchain::find().unwrap();
    let files = repository().join("tests/defaults").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<PathBuf> = files.filter(|file| file.is_file()).collect();
    let failure = |source: &PathBuf| {
        let text = std::fs::read_to_string(source).unwrap();
        let header = |key: &'static str| text.lines().filter_map(move |line| Some(line.split_once(key)?.1));
        let flags = change(header(" build: ").next().unwrap());
        let library = || build(&gcc, source, &flags).flags(["-DLIBRARY"]).library("libown.so").unwrap();
        let link = |it: PathBuf| [it.display().to_string(), format!("-Wl,-rpath,{}", it.parent().unwrap().display())];
        let libraries = text.contains("LIBRARY").then(library).into_iter().flat_map(link);
        let trouble = match build(&gcc, source, &flags).flags(libraries).program() {
            Err(error)
                if !flags.contains(NO_IMAGE) && header(" unlinked: ").any(|it| error.to_string().contains(it)) =>
            {
                None
            }
            Err(error) => Some(error.to_string()),
            Ok(program) => {
                let outcome = ferry(command, program);
                let is_explained =
                    outcome.code() == Some(1) && header(" stops: ").any(|it| outcome.stderr.contains(it));
                (!outcome.succeeded() && !is_explained).then(|| outcome.to_string())
            }
        };
        trouble.map(|trouble| format!("{} with {flags}:\n{trouble}", source.display()))
    };
    let failures: Vec<String> = sources.iter().filter_map(failure).collect();
    assert!(sources.len() > 20 && failures.is_empty(), "{}", failures.join("\n\n"));
}

fn with_ferrys_flags(flags: &str) -> String {
    flags.split(' ').filter(|flag| !flag.starts_with("-foffload")).chain(["FLAGS"]).collect::<Vec<_>>().join(" ")
}

#[test]
fn no_program_is_silently_wrong_by_default() {
    assert_all_right_or_explained("run", str::to_owned);
}

#[test]
fn nor_with_ferrys_flags_and_an_offload_compiler() {
    assert_all_right_or_explained("run", with_ferrys_flags);
}

#[test]
fn nor_with_ferrys_flags_and_no_image() {
    assert_all_right_or_explained("run", |flags| format!("{} {NO_IMAGE}", with_ferrys_flags(flags)));
}

#[test]
fn nor_on_a_twin_that_was_asked_for() {
    assert_all_right_or_explained("run --device twin", str::to_owned);
}

/// It prints where its region ran.
fn locator<'a>(gcc: &'a Toolchain, flags: &str) -> Build<'a> {
    build(gcc, &repository().join("tests/defaults/parts/locator.c"), &format!("-O2 -fopenmp {flags}"))
}

#[track_caller]
fn assert_ran_on(outcome: &Outcome, device: &str) {
    assert!(outcome.succeeded() && outcome.stdout == format!("{device}\n"), "not on {device}: {outcome}");
}

#[test]
fn auto_follows_the_table_also_behind_a_script() {
    let gcc = Toolchain::find().unwrap();
    for (flags, plain, with_tool, why) in [
        ("FLAGS", "ptx", "ptx", ""),
        ("-foffload=nvptx-none", "ptx", "ptx", ""),
        ("-foffload=disable FLAGS", "twin", "twin", ""),
        ("-foffload=disable -g -fno-builtin-omp_is_initial_device", "twin", "twin", ""),
        ("-foffload=disable FLAGS -no-pie", "host", "twin", "locator is not position independent"),
        ("-foffload=disable FLAGS -Wl,--gc-sections", "host", "twin", "locator has no offload tables"),
        ("-foffload=disable FLAGS -ffile-prefix-map=/=/gone/", "host", "twin", "locator.c cannot be read"),
        ("-foffload=disable -g", "host", "twin", "locator was not built with `ferry flags`"),
        ("-foffload=disable", "host", "twin", "locator was not built with `ferry flags`"),
    ] {
        let program = locator(&gcc, flags).program().unwrap();
        for way in ["", " sh -c $0"] {
            let ran = ferry(&format!("run{way}"), &program);
            assert_ran_on(&ran, plain);
            assert!(ran.stderr.lines().count() == usize::from(plain == "host") && ran.stderr.contains(why), "{ran}");
            for tool in ["check", "profile"] {
                let ran = ferry(&format!("{tool}{way}"), &program);
                assert_ran_on(&ran, with_tool);
                assert_eq!(
                    ran.stderr.contains(&format!("ferry {tool}: the twin has run")),
                    with_tool == "twin",
                    "{ran}"
                );
            }
        }
    }
}

#[test]
fn a_tools_summary_names_what_the_twin_cannot_be_true_to() {
    let (gcc, source) = (Toolchain::find().unwrap(), repository().join("tests/defaults/variant.c"));
    let program = build(&gcc, &source, "-O2 -fopenmp -foffload=disable FLAGS").program().unwrap();
    for tool in ["check", "profile"] {
        let ran = ferry(tool, &program);
        let line = format!("ferry {tool}: the twin may not be true to the program: `declare variant` at variant.c:7");
        assert!(ran.stderr.contains(&line), "{ran}");
    }
}

#[test]
fn the_checker_makes_a_finding_of_a_global_that_is_not_declared() {
    let (gcc, source) = (Toolchain::find().unwrap(), repository().join("tests/defaults/global-array.c"));
    let ran = ferry("check", build(&gcc, &source, "-g -fopenmp -foffload=disable").program().unwrap());
    let expected = ["error[unmapped-access]: `weights`", "global-array.c:8"];
    assert!(ran.code() == Some(1) && expected.iter().all(|text| ran.stderr.contains(text)), "{ran}");
}

#[test]
fn the_library_alone_takes_a_stand_in_only_when_asked() {
    let gcc = Toolchain::find().unwrap();
    for (flags, device) in [("FLAGS", "ptx"), ("-foffload=disable FLAGS", "twin")] {
        let mut command = Command::new(locator(&gcc, flags).program().unwrap());
        let alone = outcome(command.env("LD_LIBRARY_PATH", outcome(Command::new(FERRY).arg("libdir")).stdout.trim()));
        assert_eq!((&*alone.stdout, &*alone.stderr), ("host\n", ""));
        assert_ran_on(&outcome(command.env("FERRY_DEVICE", "auto")), device);
    }
}

/// Runs a program that has no regions, and opens a library for each of `flags`.
fn open_libraries(command: &str, flags: &[&str]) -> Outcome {
    let gcc = Toolchain::find().unwrap();
    let opener = build(&gcc, &repository().join("tests/defaults/parts/opener.c"), "").program().unwrap();
    let library = |(index, flags): (usize, &&str)| locator(&gcc, flags).library(&format!("{index}.so")).unwrap();
    outcome(Command::new(FERRY).arg(command).arg(opener).args(flags.iter().enumerate().map(library)))
}

#[test]
fn a_library_that_is_opened_late_decides_as_a_program_would() {
    for command in ["run", "check", "profile"] {
        assert_ran_on(&open_libraries(command, &["FLAGS"]), "ptx");
        assert_ran_on(&open_libraries(command, &["-foffload=disable FLAGS"]), "twin");
    }
    assert_ran_on(&open_libraries("run", &[NO_IMAGE]), "host");
}

#[test]
fn a_second_library_that_does_not_fit_the_device_stops() {
    for (first, why) in [("FLAGS", "no code for this region"), ("-foffload=disable FLAGS", "1.so was not built with")] {
        let ran = open_libraries("run", &[first, NO_IMAGE]);
        assert!(ran.code() == Some(1) && ran.stdout.lines().count() == 1 && ran.stderr.contains(why), "{ran}");
    }
}

#[test]
fn the_flags_link_mathematics_wide_atomics_and_fortrans_runtime_for_nvptx() {
    let gcc = Toolchain::find().unwrap();
    let parts = repository().join("tests/defaults/parts");
    let program = build(&gcc, &parts.join("libraries.f90"), "-O1 -fopenmp FLAGS").source(parts.join("wide-atomic.c"));
    let ran = ferry("run --device ptx", program.flags(["-latomic"]).program().unwrap());
    assert!(ran.succeeded() && ran.stderr.is_empty(), "{ran}");
    assert!(flags_for(gcc.compiler(Language::C)).stderr.contains("so the program gets an image"));
    let without = flags_for("true".as_ref());
    assert!(without.succeeded() && without.stderr.contains("install one"), "{without}");
}
