//! The `ferry` command, as its users meet it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use testkit::{Build, Outcome, RunWithin, Toolchain, repository};

fn ferry() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ferry"))
}

fn outcome(command: &mut Command) -> Outcome {
    command.run_within(Duration::from_secs(60)).unwrap()
}

fn run(program: impl AsRef<Path>) -> Outcome {
    outcome(ferry().arg("run").arg(program.as_ref()))
}

/// It prints the path of each libgomp that is mapped.
fn lister(flags: &[&str]) -> PathBuf {
    let source = repository().join("tests/programs/command/parts/list-runtimes.c");
    Build::new(&Toolchain::find().unwrap(), source).flags(flags.iter().copied()).program().unwrap()
}

fn libdir() -> PathBuf {
    outcome(ferry().arg("libdir")).stdout.trim_end().into()
}

fn only_ferry() -> String {
    format!("{}\n", libdir().join("libgomp.so.1").canonicalize().unwrap().display())
}

const WITH_LIBGOMP: [&str; 2] = ["-fopenmp", "-Wl,--no-as-needed"];

#[track_caller]
fn assert_refused(outcome: &Outcome, status: i32, text: &str) {
    assert!(outcome.code() == Some(status) && outcome.stderr.contains(text), "{outcome}");
}

#[test]
fn run_wins_against_an_rpath() {
    let stock = Toolchain::find().unwrap().stock_libgomp().unwrap();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", stock.parent().unwrap().display());
    let outcome = run(lister(&[&WITH_LIBGOMP[..], &[&rpath]].concat()));
    assert_eq!((outcome.stdout, outcome.stderr), (only_ferry(), String::new()));
}

#[test]
fn an_old_loader_gets_the_audit_library_only_where_the_search_path_is_not_enough() {
    let (gcc, folder) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
    // Without its table of sections, a loader has no symbol that shows it to be recent.
    let old = folder.path().join("ld-old.so");
    let mut bytes = fs::read(gcc.loader().unwrap().0).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    fs::write(&old, bytes).unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o755)).unwrap();
    let is_audited = |flags: &[&str]| {
        let source = repository().join("tests/programs/command/parts/how-loaded.c");
        let program = Build::new(&gcc, source).flags(WITH_LIBGOMP.iter().chain(flags).copied()).program().unwrap();
        let outcome = run(program);
        assert!(outcome.succeeded(), "{outcome}");
        outcome.stdout == "audited\n"
    };
    let old = format!("-Wl,--dynamic-linker={}", old.display());
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", gcc.stock_libgomp().unwrap().parent().unwrap().display());
    assert!(!is_audited(&[&old]));
    assert!(is_audited(&[&old, &rpath]) && is_audited(&[&old, "-DSTARTS_ANOTHER"]));
}

#[test]
fn run_replaces_renamed_private_copies() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("libgomp-a34b3233.so.1.0.0");
    fs::copy(Toolchain::find().unwrap().stock_libgomp().unwrap(), &copy).unwrap();
    for flags in [&[][..], &WITH_LIBGOMP] {
        assert_eq!(outcome(ferry().arg("run").arg(lister(flags)).arg(&copy)).stdout, only_ferry());
    }
}

#[test]
fn run_leaves_arguments_status_and_signals_alone() {
    let script = r#"echo "$FERRY_DEVICE $FERRY_DEVICES $1 $2"; exit 7"#;
    let echoed = outcome(ferry().args(["run", "--devices", "3", "sh", "-c", script, "sh", "--device", "a b"]));
    assert_eq!((echoed.code(), &*echoed.stdout, &*echoed.stderr), (Some(7), "auto 3 --device a b\n", ""));
    let killed = outcome(ferry().args(["run", "sh", "-c", "kill -PIPE $$"]));
    assert_eq!(killed.status.unwrap().signal(), Some(libc::SIGPIPE));
    let ignoring = r#"trap '' PIPE; exec "$0" run sh -c 'kill -PIPE $$'"#;
    assert!(outcome(Command::new("sh").args(["-c", ignoring, env!("CARGO_BIN_EXE_ferry")])).succeeded());
}

#[test]
fn a_program_that_cannot_run_on_ferry_is_explained() {
    assert_refused(&run("./no-such-program"), 127, "does not exist");
    assert_refused(&run("no-such-program"), 127, "not found in PATH");
    assert_refused(&outcome(ferry().args(["run", "cg.c"]).current_dir(repository().join("examples"))), 127, "./cg.c");
    assert_refused(&run(repository().join("examples/cg.c")), 126, "not executable");
    assert_refused(&run("/"), 126, "is a folder");

    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("empty.c"), folder.path().join("static"));
    fs::write(&source, "int main(void) { return 0; }").unwrap();
    assert!(outcome(Command::new("cc").arg("-static").arg(&source).arg("-o").arg(&program)).succeeded());
    assert_refused(&run(program), 126, "statically linked");
    assert_refused(
        &run(Build::new(&Toolchain::find().unwrap(), source).program().unwrap()),
        0,
        "not linked to libgomp",
    );
}

#[test]
fn concurrent_first_runs_agree() {
    let (cache, program) = (tempfile::tempdir().unwrap(), lister(&WITH_LIBGOMP));
    let first_run = || outcome(ferry().env("XDG_CACHE_HOME", cache.path()).arg("run").arg(&program));
    std::thread::scope(|scope| {
        for thread in [(); 8].map(|()| scope.spawn(first_run)) {
            let outcome = thread.join().unwrap();
            assert!(outcome.succeeded() && Path::new(&outcome.stdout).starts_with(&cache), "{outcome}");
        }
    });
}

/// A program whose library has been replaced cannot start its twin.
#[test]
fn a_first_run_never_replaces_the_library_of_another() {
    for _ in 0..5 {
        let cache = tempfile::tempdir().unwrap();
        let unpack = || {
            let folder = outcome(ferry().env("XDG_CACHE_HOME", cache.path()).arg("libdir")).stdout;
            fs::File::open(Path::new(folder.trim_end()).join("libgomp.so.1")).unwrap()
        };
        let files = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(unpack)).map(|it| it.join().unwrap()));
        assert!(files.iter().all(|file| file.metadata().unwrap().nlink() > 0));
    }
}

#[test]
fn an_unwritable_or_shared_cache_is_passed_over() {
    let (temporary, shared) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir_all(shared.path().join("ferry/lib")).unwrap();
    fs::set_permissions(shared.path().join("ferry/lib"), fs::Permissions::from_mode(0o777)).unwrap();
    for cache in [Path::new("/dev/null"), shared.path()] {
        let outcome = outcome(ferry().env("XDG_CACHE_HOME", cache).env("TMPDIR", temporary.path()).arg("libdir"));
        let folder = Path::new(outcome.stdout.trim_end());
        assert!(folder.starts_with(&temporary) && folder.join("libgomp.so.1").exists(), "{outcome}");
    }
}

#[test]
fn a_truncated_library_is_unpacked_again() {
    let cache = tempfile::tempdir().unwrap();
    let library = || {
        Path::new(outcome(ferry().env("XDG_CACHE_HOME", cache.path()).arg("libdir")).stdout.trim_end())
            .join("libgomp.so.1")
    };
    fs::write(library(), "").unwrap();
    assert!(fs::read(library()).unwrap() == fs::read(libdir().join("libgomp.so.1")).unwrap());
}

#[test]
fn symbolize_names_the_function_and_line() {
    let program = lister(&["-g", "-no-pie"]);
    let main = outcome(Command::new(&program).arg("--address")).stdout;
    let lines = outcome(Command::new(libdir().join("ferry")).arg("symbolize").arg(program).args([main.trim(), "0"]));
    assert!(lines.stdout.starts_with("main\t/") && lines.stdout.ends_with("list-runtimes.c:6\n\t\n"), "{lines}");
}

#[test]
fn variables_may_be_typed_untidily() {
    let script = ["run", "sh", "-c", "echo $FERRY_DEVICE-$FERRY_DEVICES"];
    let seen =
        |device, devices| outcome(ferry().envs([("FERRY_DEVICE", device), ("FERRY_DEVICES", devices)]).args(script));
    assert_eq!(seen(" Twin\r", "\"2\"").stdout, "twin-2\n");
    assert_eq!(seen("", " ").stdout, "auto-\n");
    assert_refused(&seen("gpu", "1"), 2, "possible values: auto, twin");
}

#[test]
fn devices_counts_the_twin_and_ptx() {
    let table = outcome(ferry().env("FERRY_DEVICES", "3").arg("devices"));
    let has_three = |name| table.stdout.lines().any(|line| line.split_whitespace().take(2).eq([name, "3"]));
    assert!(has_three("twin") && has_three("ptx"), "{table}");
}
