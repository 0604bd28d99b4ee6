//! What a bundle's `run` does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;
use testkit::{Outcome, RunWithin, checked, files_under};

use super::{ARCHIVE, LOADER, PROGRAM, RUNS};
use crate::bench::{figure, quartiles, verdict};
use crate::demo::EXAMPLES;
use crate::programs;
use crate::runtime::Runtime;

/// No test starts after the first of these, and no measurement after the second. With the limit of one run, the whole
/// stays under 8 minutes.
const TESTS_END: Duration = Duration::from_secs(270);
const MEASUREMENTS_END: Duration = Duration::from_secs(430);
const RUN_LIMIT: Duration = Duration::from_secs(40);
const ROUNDS: usize = 3;
/// Each process takes some hundred megabytes of the card.
const MOST_JOBS: usize = 8;
/// A benchmark's program and row, and the most that its time may be of stock libgomp's.
const ROWS: [(&str, &str, f64); 4] = [
    ("offload.c", "launch_teams", 0.5),
    ("offload.c", "launch_mapping_8", 0.33),
    ("offload.c", "transfer_per_mb", 1.0),
    ("calls.c", "reverse_0", 0.25),
];
const WARM_START_TARGET: f64 = 0.5;

#[derive(Args)]
pub struct Options {
    bundle: PathBuf,
    /// Use the ptx device in the place of a GPU
    #[arg(long)]
    ptx: bool,
}

struct Bundle<'a> {
    options: &'a Options,
    /// The unpacked programs, and whatever they write.
    scratch: &'a Path,
    start: Instant,
}

impl Bundle<'_> {
    fn runtime(&self, library: &str, device: &str) -> Runtime {
        let folder = |name| self.options.bundle.join(name);
        let own = [library, "system"].into_iter().chain(self.options.ptx.then_some("ferry/ptx")).map(folder);
        // A container may have the driver only there.
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = own.chain(std::env::split_paths(&inherited).filter(|folder| folder.is_absolute()));
        let runtime = Runtime::default().with_loader(folder(LOADER)).with("FERRY_DEVICE", device);
        let runtime = runtime.with("XDG_CACHE_HOME", &self.scratch.join("cache").to_string_lossy());
        folders.fold(runtime, |runtime, folder| runtime.with_folder(&folder))
    }

    fn run_until(&self, end: Duration, command: &mut Command) -> Result<Outcome> {
        ensure!(self.start.elapsed() < end, "there was no time left for it");
        command.run_within(RUN_LIMIT)
    }

    /// Returns how many failed.
    fn test(&self) -> Result<usize> {
        let mut folders: Vec<PathBuf> = files_under(self.scratch)?;
        folders.retain_mut(|file| file.ends_with(RUNS) && file.pop());
        let is_from_suite = |folder: &&PathBuf| {
            folder.strip_prefix(self.scratch).is_ok_and(|it| it.to_string_lossy().starts_with("libgomp."))
        };
        folders.sort_by_key(|folder| is_from_suite(&folder));
        let through_plugin = folders.iter().filter(is_from_suite).step_by(4).map(|folder| ("plugin", folder));
        let tests: Vec<_> = folders.iter().map(|folder| ("cuda", folder)).chain(through_plugin).collect();
        crate::set_jobs(std::thread::available_parallelism()?.get().min(MOST_JOBS))?;
        let failures = tests.iter().par_bridge().filter(|&&(device, folder)| {
            let runtime = self.runtime("ferry", device).with("FERRY_AUDIT", "1");
            let run = |command: &mut Command| self.run_until(TESTS_END, command);
            let result = programs::judge_runs(&folder.join(RUNS), &folder.join(PROGRAM), &runtime, run);
            let name = folder.strip_prefix(self.scratch).unwrap_or(folder).display();
            result.inspect_err(|error| println!("FAIL {name} on {device}: {error:#}")).is_err()
        });
        let failed = failures.count();
        println!("{} passed, {failed} failed", tests.len() - failed);
        Ok(failed)
    }

    /// Prints ferry's figure beside stock libgomp's. The first round only fills the caches.
    fn compare(
        &self,
        name: &str,
        folder: &str,
        arguments: &[&str],
        target: Option<f64>,
        read: fn(&Outcome) -> Option<f64>,
    ) -> Result<()> {
        let measure = |library| {
            let mut command = self.runtime(library, "cuda").command(&self.scratch.join(folder).join(PROGRAM));
            command
                .args(arguments)
                .current_dir(self.scratch)
                .envs([("OMP_TARGET_OFFLOAD", "mandatory"), ("ACC_DEVICE_TYPE", "nvidia")]);
            let outcome = self.run_until(MEASUREMENTS_END, &mut command)?;
            read(&outcome).filter(|_| outcome.succeeded()).with_context(|| outcome.to_string())
        };
        let (mut own, mut stock) = (Vec::new(), Vec::new());
        for _ in 0..=ROUNDS {
            own.push(measure("ferry").with_context(|| format!("{name} failed"))?);
            stock.push(measure("stock").ok());
        }
        let median = figure(quartiles(own[1..].iter().copied())[1]);
        let Some(stock) = stock[1..].iter().copied().collect::<Option<Vec<_>>>() else {
            println!("{name:<22}{median:>12}{:>12}", "fails");
            return Ok(());
        };
        let ratio = quartiles(own[1..].iter().zip(&stock).map(|(own, stock)| own / stock))[1];
        let (stock, verdict) = (figure(quartiles(stock.into_iter())[1]), target.map(|target| verdict(ratio, target)));
        println!("{name:<22}{median:>12}{stock:>12}{:>8}  {}", figure(ratio), verdict.unwrap_or_default());
        Ok(())
    }

    /// Returns how many could not be taken.
    fn measure(&self) -> usize {
        let printed = |outcome: &Outcome| outcome.stdout.trim().rsplit('\t').next()?.parse().ok();
        let seconds = |outcome: &Outcome| Some(outcome.elapsed.as_secs_f64());
        let size: &[&str] = if self.options.ptx { &["small"] } else { &[] };
        println!("\n{:<22}{:>12}{:>12}{:>8}  target", "", "ferry", "libgomp", "ratio");
        let row = |(file, row, target)| {
            self.compare(&format!("{row}, ns"), &format!("bench/{file}"), &[row], Some(target), printed)
        };
        let example = |(file, ..): (&str, _, _)| {
            self.compare(&format!("{file}, s"), &format!("examples/{file}"), size, None, seconds)
        };
        let mut results = Vec::from(ROWS.map(row));
        results.push(self.compare("warm start, s", "bench/empty.c", &[], Some(WARM_START_TARGET), seconds));
        results.extend(EXAMPLES.map(example));
        results.into_iter().filter_map(Result::err).inspect(|error| println!("{error:#}")).count()
    }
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
    checked(Command::new("tar").arg("-xzf").arg(options.bundle.join(ARCHIVE)).arg("-C").arg(scratch.path()))?;
    let failed = bundle.test()? + bundle.measure();
    println!("\nThat took {} s.", bundle.start.elapsed().as_secs());
    ensure!(failed == 0, "{failed} tests or measurements failed");
    Ok(())
}
