//! What a bundle's `run` does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use rayon::prelude::*;
use testkit::{Outcome, RunWithin, checked, files_under};

use super::{ARCHIVE, LOADER, PROGRAM, RUNS, measure};
use crate::demo::EXAMPLES;
use crate::programs;
use crate::runtime::Runtime;

/// No part starts a run after its time, in seconds. With the limit of one run, the whole stays under 8 minutes.
const OWN_TESTS_END: u64 = 150;
const KERNELS_END: u64 = 260;
const LAUNCHES_END: u64 = 330;
const HOST_END: u64 = 380;
const SUITE_END: u64 = 430;
const RUN_LIMIT: Duration = Duration::from_secs(40);
/// Each process takes some hundred megabytes of the card.
const MOST_JOBS: usize = 8;

#[derive(Args)]
pub struct Options {
    bundle: PathBuf,
    /// Use the ptx device in the place of a GPU
    #[arg(long)]
    pub ptx: bool,
}

pub struct Bundle<'a> {
    pub options: &'a Options,
    /// The unpacked programs, and whatever they write.
    pub scratch: &'a Path,
    start: Instant,
}

impl Bundle<'_> {
    pub fn runtime(&self, library: &str, device: &str) -> Runtime {
        let folder = |name| self.options.bundle.join(name);
        let own = [library, "system"].into_iter().chain(self.options.ptx.then_some("ferry/ptx")).map(folder);
        // A container may have the driver only there.
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = own.chain(std::env::split_paths(&inherited).filter(|folder| folder.is_absolute()));
        let runtime = Runtime::default().with_loader(folder(LOADER)).with("FERRY_DEVICE", device);
        let runtime = runtime.with("XDG_CACHE_HOME", &self.scratch.join("cache").to_string_lossy());
        folders.fold(runtime, |runtime, folder| runtime.with_folder(&folder))
    }

    pub fn run_until(&self, end: u64, command: &mut Command) -> Result<Outcome> {
        ensure!(self.start.elapsed().as_secs() < end, "there was no time left for it");
        command.run_within(RUN_LIMIT)
    }

    /// Runs ferry's own tests, or those from libgomp's suite. Returns how many failed.
    fn test(&self, is_suite: bool, end: u64) -> Result<usize> {
        let mut folders: Vec<PathBuf> = files_under(self.scratch)?;
        let is_from_suite = |folder: &Path| {
            folder.strip_prefix(self.scratch).is_ok_and(|it| it.to_string_lossy().starts_with("libgomp."))
        };
        folders.retain_mut(|file| file.ends_with(RUNS) && file.pop() && is_from_suite(file) == is_suite);
        let through_plugin = folders.iter().filter(|_| is_suite).step_by(4).map(|folder| ("plugin", folder));
        let tests: Vec<_> = folders.iter().map(|folder| ("cuda", folder)).chain(through_plugin).collect();
        let failures = tests.iter().par_bridge().filter(|&&(device, folder)| {
            let runtime = self.runtime("ferry", device).with("FERRY_AUDIT", "1");
            let run = |command: &mut Command| self.run_until(end, command);
            let result = programs::judge_runs(&folder.join(RUNS), &folder.join(PROGRAM), &runtime, run);
            let name = folder.strip_prefix(self.scratch).unwrap_or(folder).display();
            result.inspect_err(|error| println!("FAIL {name} on {device}: {error:#}")).is_err()
        });
        let failed = failures.count();
        let whose = if is_suite { "libgomp's" } else { "ferry's" };
        println!("\n{whose} tests: {} passed, {failed} failed", tests.len() - failed);
        Ok(failed)
    }

    /// Runs `ferry compare` on each example. Returns how many differ.
    fn compare_examples(&self) -> usize {
        let compare = |(file, ..): (&str, _, _)| {
            let (runtime, bundle) = (self.runtime("ferry", "cuda"), &self.options.bundle);
            let program = runtime.command(&self.scratch.join("examples").join(file).join(PROGRAM));
            let mut command = runtime.command(&bundle.join("ferry/command"));
            command
                .args(["compare", "--device", "cuda"])
                .arg(program.get_program())
                .args(program.get_args())
                .arg("small");
            let outcome = self.run_until(KERNELS_END, command.current_dir(self.scratch))?;
            ensure!(outcome.succeeded() && outcome.stderr.contains("0 errors"), "FAIL ferry compare {file}: {outcome}");
            println!("{file}: {}", outcome.stderr.lines().find(|line| line.contains("0 errors")).unwrap_or_default());
            Ok(())
        };
        count_failures(EXAMPLES.map(compare))
    }
}

pub fn count_failures(results: impl IntoIterator<Item = Result<()>>) -> usize {
    results.into_iter().filter_map(Result::err).inspect(|error| println!("{error:#}")).count()
}

pub fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let bundle = Bundle { options, scratch: scratch.path(), start: Instant::now() };
    let mut devices = bundle.runtime("ferry", "auto").command(&options.bundle.join("ferry/command"));
    let devices = checked(devices.arg("devices"))?;
    println!("{devices}");
    // Most tests would pass on the host too.
    let has_card = devices.lines().any(|line| line.starts_with("cuda") && line.split_whitespace().nth(1) != Some("0"));
    ensure!(has_card, "there is no NVIDIA GPU here; `run --ptx` tries the bundle without one");
    super::unpack(&options.bundle.join(ARCHIVE), scratch.path())?;
    crate::set_jobs(std::thread::available_parallelism()?.get().min(MOST_JOBS))?;
    let failed = bundle.test(false, OWN_TESTS_END)?
        + bundle.compare_examples()
        + measure::kernels(&bundle, KERNELS_END)
        + measure::launches(&bundle, LAUNCHES_END)
        + measure::host(&bundle, HOST_END)
        + bundle.test(true, SUITE_END)?;
    println!("\nThat took {} s.", bundle.start.elapsed().as_secs());
    ensure!(failed == 0, "{failed} tests or measurements failed");
    Ok(())
}
