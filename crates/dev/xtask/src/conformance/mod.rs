//! Runs libgomp's own test suite on ferry, or on stock libgomp.

mod case;
mod lists;
mod tcl;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use report::findings::{Report, Severity};
use testkit::{Build, CompileError, Language, RunWithin, Toolchain, files_under};

use self::case::{Case, Plan, Test};
use self::lists::{Failure, Known, Messages};
use crate::runtime::{Device, Prebuilt, Profile, Runtime, shell_line, target_folder};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Library {
    Ferry,
    Stock,
}

#[derive(Args)]
pub struct Options {
    /// Only tests whose path in the suite, file name or stem matches one of these
    globs: Vec<glob::Pattern>,
    #[arg(long, value_enum, default_value = "twin")]
    device: Device,
    #[arg(long, value_enum, default_value = "ferry")]
    runtime: Library,
    /// GCC's major version, 12 to 16
    #[arg(long)]
    gcc: Option<u32>,
    #[command(flatten)]
    prebuilt: Prebuilt,
    /// Run the tests that pass under the checker, where an error that it finds is a failure
    #[arg(long, conflicts_with = "runtime")]
    check: bool,
    /// Only every Nth test
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "10")]
    sample: Option<std::num::NonZeroUsize>,
    /// Only tests that failed when they last ran
    #[arg(long)]
    failed: bool,
    /// Build the tests that C and C++ share as C++ too
    #[arg(long)]
    both_languages: bool,
    /// The optimisation level, for tests that do not set their own
    #[arg(short = 'O', value_name = "LEVEL", default_value = "2")]
    optimise: u8,
    /// The time limit of each run
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    timeout: u64,
    /// How many tests run at once; 0 is one for each core
    #[arg(long, short, default_value_t = 0)]
    jobs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    Failed,
    Listed,
    StockFailsToo,
    Skipped,
}

impl Verdict {
    fn label(self) -> &'static str {
        ["passed", "failed", "listed", "fail on stock too", "skipped"][self as usize]
    }
}

/// A runtime, with the words that it is expected to use.
struct Subject {
    runtime: Runtime,
    messages: Messages,
    limit: Duration,
    is_checked: bool,
}

impl Subject {
    fn new(library: Library, gcc: &Toolchain, options: &Options) -> Result<Subject> {
        let (device, prebuilt) = (options.device, &options.prebuilt);
        let (runtime, messages) = match library {
            Library::Stock => (Runtime::stock(gcc, device, prebuilt, Profile::Dev)?, Messages::default()),
            Library::Ferry => {
                (Runtime::ferry(gcc, device, prebuilt, Profile::Dev)?.with("FERRY_AUDIT", "1"), Messages::load()?)
            }
        };
        Ok(Subject { runtime, messages, limit: Duration::from_secs(options.timeout), is_checked: options.check })
    }

    fn failure(&self, case: &Case, variables: &[(String, String)]) -> Result<Option<Failure>> {
        let program = match case.build.program() {
            Ok(program) => program,
            Err(error) => {
                let CompileError(output) = error.downcast()?;
                return Ok(Some(Failure { how: "does not build".to_owned(), output, ..Failure::default() }));
            }
        };
        let folder = tempfile::tempdir()?;
        let mut command = self.runtime.command(&program);
        // The suite expects a terminal's order of output, and Fortran buffers what goes to a file.
        command.env("GFORTRAN_UNBUFFERED_PRECONNECTED", "y");
        let log = folder.path().join("findings.log");
        command.envs(self.is_checked.then_some(("FERRY_CHECK", &log)));
        command.envs(case.variables.iter().chain(variables).cloned()).current_dir(&folder);
        let outcome = command.run_merged_within(self.limit)?;

        let pattern = self.messages.pattern(&case.output);
        let ending = match outcome.status {
            None => Some(lists::HANG.to_owned()),
            Some(status) if status.success() == case.should_fail => Some(outcome.ending()),
            Some(_) => (!regex_lite::Regex::new(&pattern)?.is_match(&outcome.stdout)).then(|| "wrong output".into()),
        };
        let mut errors = Report::from_log(&fs::read_to_string(&log).unwrap_or_default()).findings;
        errors.retain(|finding| finding.severity == Severity::Error);
        let kinds: BTreeSet<String> = errors.iter().map(|error| error.kind.to_string()).collect();
        let how = kinds.into_iter().chain(ending).collect::<Vec<_>>().join(", ");
        let messages: String = errors.iter().map(|error| format!("{}\n", error.message)).collect();
        let context = format!("{}\nexpected output: {pattern:?}", shell_line(&command));
        Ok((!how.is_empty()).then(|| Failure { how, output: messages + &outcome.stdout, context }))
    }
}

struct Judge {
    subject: Subject,
    /// Excuses a test that fails on it in the same way.
    stock: Option<Subject>,
    known: BTreeMap<String, Known>,
    logs: PathBuf,
}

impl Judge {
    fn verdict(&self, test: &Test, case: &Case) -> Result<Verdict> {
        let known = self.known.get(&test.name);
        let mut failure = self.subject.failure(case, known.map_or(&[], |known| &known.variables))?;
        let verdict = match (&failure, known, &self.stock) {
            (None, Some(known), _) if !known.may_pass => {
                failure = Some(Failure { how: "passes".to_owned(), ..Failure::default() });
                Verdict::Failed
            }
            (None, ..) => Verdict::Passed,
            (Some(failure), Some(known), _) if known.describes(failure) => Verdict::Listed,
            (Some(Failure { how, .. }), None, Some(stock))
                if how != lists::HANG && stock.failure(case, &[])?.is_some_and(|theirs| theirs.how == *how) =>
            {
                Verdict::StockFailsToo
            }
            (Some(_), ..) => Verdict::Failed,
        };
        let [failed, excused] = ["failed", "excused"].map(|kind| log_path(&self.logs.join(kind), test));
        for stale in [&failed, &excused].into_iter().filter(|log| log.exists()) {
            fs::remove_file(stale)?;
        }
        if let Some(Failure { how, output, context }) = failure {
            if verdict == Verdict::Failed {
                let listed = known.map(|known| format!(" (listed as `{}`)", known.expected)).unwrap_or_default();
                let first_line = output.lines().find(|line| !line.is_empty()).unwrap_or_default();
                println!("FAIL {}{listed}: {how}: {first_line:.160}", test.name);
            }
            let log = if verdict == Verdict::Failed { failed } else { excused };
            fs::create_dir_all(log.parent().context("a log lies in a folder")?)?;
            fs::write(log, format!("{how}\n{}\n{context}\n\n{output}", test.source.display()))?;
        }
        Ok(verdict)
    }
}

fn log_path(folder: &Path, test: &Test) -> PathBuf {
    folder.join(format!("{}.log", test.name.replace('/', "_")))
}

fn discover(suite: &Path, globs: &[glob::Pattern], both_languages: bool) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for source in files_under(suite)? {
        let name = source.strip_prefix(suite)?.to_string_lossy().into_owned();
        let Some(language) = Language::of(&source) else { continue };
        let folder = name.split('/').next().unwrap_or_default().replace("oacc-", "");
        let is_shared = folder == "libgomp.c-c++-common";
        let is_test = match language {
            Language::C => is_shared || folder == "libgomp.c",
            Language::Cxx => folder == "libgomp.c++" && name.ends_with(".C"),
            Language::Fortran => folder == "libgomp.fortran",
        };
        let spellings = [Some(name.as_ref()), source.file_name(), source.file_stem()];
        let matches =
            |glob: &glob::Pattern| spellings.iter().flatten().any(|text| glob.matches(&text.to_string_lossy()));
        if is_test && (globs.is_empty() || globs.iter().any(matches)) {
            if is_shared && both_languages {
                tests.push(Test { name: format!("{name}[c++]"), source: source.clone(), language: Language::Cxx });
            }
            tests.push(Test { name, source, language });
        }
    }
    Ok(tests)
}

/// Every `step`th of the nvptx tests that need no setting but the type of device, and must succeed through both back ends.
pub fn plain_tests<'a>(gcc: &'a Toolchain, suite: &Path, step: usize) -> Result<Vec<(String, Build<'a>)>> {
    let mut known = lists::known_failures("ptx", gcc.version())?;
    known.append(&mut lists::known_failures("plugin", gcc.version())?);
    let mut plain = Vec::new();
    for test in discover(suite, &[], false)?.into_iter().filter(|test| !known.contains_key(&test.name)) {
        if let Plan::Run(case) = test.plan(gcc, suite, Device::Ptx, 2)?
            && !case.should_fail
            && case.output.is_empty()
            && case.variables.iter().all(|(name, _)| name == "ACC_DEVICE_TYPE")
        {
            plain.push((test.name, case.build));
        }
    }
    Ok(plain.into_iter().step_by(step).collect())
}

pub fn run(options: &Options) -> Result<()> {
    let gcc = crate::toolchain(options.gcc)?;
    let suite = gcc.suite()?;
    let variant = match options.runtime {
        Library::Stock => "-stock",
        Library::Ferry if options.check => "-check",
        Library::Ferry => "",
    };
    let list = format!("{}{variant}", options.device.name());
    let fail_unchecked = lists::known_failures(options.device.name(), gcc.version())?;
    let logs = target_folder()?.join("conformance").join(&list);

    let (mut cases, mut skipped) = (Vec::new(), Vec::new());
    for test in discover(&suite, &options.globs, options.both_languages)? {
        if options.failed && !log_path(&logs.join("failed"), &test).exists() {
            continue;
        }
        match test.plan(&gcc, &suite, options.device, options.optimise).with_context(|| test.name.clone())? {
            Plan::Run(case) => cases.push((test, case)),
            Plan::Skip(reason) => skipped.push(format!("{}  {reason}\n", test.name)),
            Plan::Unrelated => {}
        }
    }
    let mut cases: Vec<_> = cases.into_iter().step_by(options.sample.map_or(1, usize::from)).collect();
    // After sampling, so that a checked sample has the same binaries as an unchecked one.
    cases.retain(|(test, case)| !(options.check && (case.should_fail || fail_unchecked.contains_key(&test.name))));
    if !options.globs.is_empty() {
        skipped.iter().for_each(|line| print!("skip {line}"));
    }
    ensure!(!cases.is_empty() || options.failed, "no test that runs on {} matches", options.device.name());
    fs::create_dir_all(&logs)?;
    fs::write(logs.join("skipped.txt"), skipped.concat())?;

    let compares = options.device == Device::Host && options.runtime == Library::Ferry;
    let judge = Judge {
        subject: Subject::new(options.runtime, &gcc, options)?,
        stock: compares.then(|| Subject::new(Library::Stock, &gcc, options)).transpose()?,
        known: lists::known_failures(&list, gcc.version())?,
        logs: logs.clone(),
    };
    let (start, done) = (Instant::now(), AtomicUsize::new(0));
    crate::set_jobs(options.jobs)?;
    let verdicts = cases.iter().par_bridge().map(|(test, case)| {
        let verdict = judge.verdict(test, case);
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        if done.is_multiple_of(100) {
            eprintln!("  {done} of {} in {} s", cases.len(), start.elapsed().as_secs());
        }
        verdict.unwrap_or_else(|error| {
            println!("FAIL {}: {error:#}", test.name);
            Verdict::Failed
        })
    });

    let mut counts = BTreeMap::from([(Verdict::Passed, 0), (Verdict::Failed, 0), (Verdict::Skipped, skipped.len())]);
    verdicts.collect::<Vec<_>>().into_iter().for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    let summary: Vec<_> = counts.iter().map(|(verdict, count)| format!("{count} {}", verdict.label())).collect();
    println!("{list}, GCC {}: {}", gcc.version(), summary.join(", "));
    ensure!(counts[&Verdict::Failed] == 0, "the logs are in {}", logs.join("failed").display());
    Ok(())
}
