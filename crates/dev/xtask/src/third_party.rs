//! Runs programs that others have built, on their own libgomp and under `ferry run`, and compares the results.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use testkit::{Apt, LIBRARIES, Outcome, RunWithin, checked, once, repository};

use crate::runtime::{self, Profile};

const WHEELS: [&str; 5] = ["scikit-learn", "threadpoolctl", "lightgbm", "ruff", "mypy"];
/// ImageMagick's names carry its version, so they are patterns.
const PACKAGES: [&str; 4] =
    ["^imagemagick-[0-9]+.q16$", "^libmagickcore-[0-9]+.q16-[0-9]+$", "libopenblas0-openmp", "libfftw3-double3"];
const RUN_LIMIT: Duration = Duration::from_secs(300);
/// Filters, and then a hash of the pixels. Debian's build uses all threads only on a picture this tall.
const PICTURE: &str =
    "rose: -resize 150x8500! -blur 0x3 -wave 5x90 -morphology Dilate Disk -equalize -format %#\\n info:";

struct Case {
    name: &'static str,
    program: PathBuf,
    on_stock: Vec<String>,
    on_ferry: Vec<String>,
}

impl Case {
    fn new(name: &'static str, program: &Path, arguments: &[&str]) -> Case {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        Case { name, program: program.to_owned(), on_stock: arguments.clone(), on_ferry: arguments }
    }
}

struct Setting {
    ferry: PathBuf,
    /// ferry's libgomp, as `/proc/self/maps` names it.
    library: String,
    variables: Vec<(&'static str, String)>,
}

impl Setting {
    fn run(&self, command: &mut Command) -> Result<Outcome> {
        let outcome = command.envs(self.variables.iter().cloned()).run_within(RUN_LIMIT)?;
        ensure!(outcome.succeeded() && !outcome.stdout.is_empty(), "{command:?} failed:\n{outcome}");
        Ok(outcome)
    }

    fn compare(&self, case: &Case) -> Result<()> {
        let stock = self.run(Command::new(&case.program).args(&case.on_stock))?;
        let ferry = self.run(Command::new(&self.ferry).arg("run").arg(&case.program).args(&case.on_ferry))?;
        let (theirs, ours) = (witnessed(&stock, "runtime"), witnessed(&ferry, "runtime"));
        ensure!(!theirs.is_empty() && !theirs.contains(self.library.as_str()), "the stock run had {theirs:?}");
        ensure!(ours == BTreeSet::from([self.library.as_str()]), "under ferry the runtimes were {ours:?}");
        ensure!(witnessed(&ferry, "thread").iter().any(|owner| owner.contains("libgomp")), "ferry started no worker");
        ensure!(ferry.stdout == stock.stdout, "stock printed\n{}but ferry\n{}", stock.stdout, ferry.stdout);
        Ok(())
    }
}

/// What `witness.c` has reported of one kind.
fn witnessed<'a>(outcome: &'a Outcome, kind: &str) -> BTreeSet<&'a str> {
    outcome.stderr.lines().filter_map(|line| Some(line.strip_prefix("witness: ")?.strip_prefix(kind)?.trim())).collect()
}

/// An interpreter that has the wheels.
pub fn python() -> Result<PathBuf> {
    let environment = once("wheels", "scikit-learn and LightGBM", |folder| {
        checked(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        checked(Command::new(folder.join("bin/pip")).args(["install", "--only-binary=:all:"]).args(WHEELS)).map(drop)
    })?;
    Ok(environment.join("bin/python"))
}

fn python_cases(sources: &Path) -> Result<Vec<Case>> {
    let (python, script) = (python()?, sources.join("learn.py").display().to_string());
    for check in [
        "ruff check --no-cache --line-length=120",
        "ruff format --check --no-cache --line-length=120",
        "mypy --strict --ignore-missing-imports --cache-dir=/dev/null",
    ] {
        checked(Command::new(&python).arg("-m").args(check.split(' ')).arg(&script))?;
    }
    let case = |name, what| Case::new(name, &python, &[&script, what]);
    Ok(vec![
        case("scikit-learn under threadpoolctl", "sklearn"),
        Case { on_stock: case("", "fork-first").on_stock, ..case("scikit-learn in forked workers", "fork-last") },
        case("LightGBM", "lightgbm"),
    ])
}

/// With the system's compiler, since these join programs that use the system's C library.
fn compile(source: &Path, output: &Path, flags: &[&str], library_path: &str) -> Result<()> {
    let search =
        library_path.split(':').flat_map(|folder| [format!("-L{folder}"), format!("-Wl,-rpath-link,{folder}")]);
    checked(Command::new("cc").args(["-O1", "-o"]).args([output, source]).args(search).args(flags)).map(drop)
}

/// The first entry of `folder` whose name fits `pattern`.
fn find(folder: &Path, pattern: &str) -> Result<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern)?.flatten().next().ok_or_else(|| anyhow::anyhow!("nothing fits {pattern}"))
}

pub fn run() -> Result<()> {
    let (sources, scratch) = (repository().join("tests/third-party"), tempfile::tempdir()?);
    let root = once("third-party", "ImageMagick, OpenBLAS and FFTW", |folder| {
        Apt::own_release()?.unpack_with_dependencies(&PACKAGES, folder)
    })?;
    let libraries = root.join(LIBRARIES);
    let library_path = format!("{0}:{0}/openblas-openmp", libraries.display());
    let (witness, numerics) = (scratch.path().join("witness.so"), scratch.path().join("numerics"));
    compile(&sources.join("witness.c"), &witness, &["-shared", "-fPIC"], &library_path)?;
    let linked = ["-l:libopenblas.so.0", "-l:libfftw3_omp.so.3", "-l:libfftw3.so.3"];
    compile(&sources.join("numerics.c"), &numerics, &linked, &library_path)?;

    let mut cases = python_cases(&sources)?;
    let convert = find(&root, "usr/bin/convert-im*")?;
    cases.push(Case::new("ImageMagick", &convert, &PICTURE.split(' ').collect::<Vec<_>>()));
    cases.push(Case::new("OpenBLAS and FFTW", &numerics, &[]));

    let ferry = runtime::ferry(Profile::Dev)?;
    let libdir = PathBuf::from(checked(Command::new(&ferry).arg("libdir"))?.trim_end());
    let variables = vec![
        ("OMP_NUM_THREADS", "3".to_owned()),
        ("LD_PRELOAD", witness.display().to_string()),
        ("LD_LIBRARY_PATH", library_path),
        ("MAGICK_CODER_MODULE_PATH", find(&libraries, "ImageMagick-*/modules-*/coders")?.display().to_string()),
    ];
    let setting =
        Setting { ferry, library: libdir.join("libgomp.so.1").canonicalize()?.display().to_string(), variables };
    let mut failures = 0;
    for case in &cases {
        match setting.compare(case) {
            Ok(()) => println!("{}: the same results, with ferry as the only runtime", case.name),
            Err(error) => {
                println!("{}: FAILED: {error:#}", case.name);
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} programs failed", cases.len());
    Ok(())
}
