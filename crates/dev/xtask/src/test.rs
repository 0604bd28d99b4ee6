//! Runs every kind of test, and counts them together.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Args;
use rayon::prelude::*;
use testkit::{files_under, repository};

use crate::programs;
use crate::runtime::{Device, Prebuilt, Profile, Runtime, cargo, target_folder};

#[derive(Args)]
pub struct Options {
    /// Only tests whose name contains this; a program's name is AREA/FILE
    filter: Option<String>,
    /// Only the test programs; so do a filter with a slash, --device, --gcc, --library and --repeat
    #[arg(long)]
    programs: bool,
    /// Only the programs for this device [default: host and twin]
    #[arg(long, value_enum)]
    device: Option<Device>,
    /// GCC's major version, 12 to 16
    #[arg(long)]
    gcc: Option<u32>,
    /// Run each program N times
    #[arg(long, value_name = "N")]
    repeat: Option<std::num::NonZeroUsize>,
    #[command(flatten)]
    prebuilt: Prebuilt,
    /// How many tests run at once; 0 is one for each core
    #[arg(long, short, default_value_t = 0)]
    jobs: usize,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Runs `cargo test`, passing its output on.
    fn add_cargo(&mut self, what: &str, command: &mut Command) -> Result<()> {
        let failed_before = self.failed.len();
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        for line in BufReader::new(child.stdout.take().expect("stdout is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            match line.strip_prefix("test ").and_then(|rest| rest.rsplit_once(" ... ")) {
                Some((_, "ok")) => self.passed += 1,
                Some((name, "FAILED")) => self.failed.push(name.to_owned()),
                _ => {}
            }
        }
        if !child.wait()?.success() && self.failed.len() == failed_before {
            self.failed.push(what.to_owned());
        }
        Ok(())
    }

    /// A crate's models are the tests with `loom` in their path, in a build with `--cfg loom`.
    fn add_loom_models(&mut self, filter: &str) -> Result<()> {
        for manifest in files_under(&repository().join("crates"))?.iter().filter(|file| file.ends_with("Cargo.toml")) {
            if !fs::read_to_string(manifest)?.contains("cfg(loom)") || !"loom".contains(filter) {
                continue;
            }
            let mut command = cargo();
            command.env("RUSTFLAGS", "--cfg loom").args(["test", "--profile", "quick", "--tests", "--no-fail-fast"]);
            command
                .arg("--manifest-path")
                .arg(manifest)
                .arg("--target-dir")
                .arg(target_folder()?.join("loom"))
                .arg("loom");
            let counted = self.passed + self.failed.len();
            self.add_cargo("the loom models", &mut command)?;
            ensure!(self.passed + self.failed.len() > counted, "{} uses loom, but no model ran", manifest.display());
        }
        Ok(())
    }

    fn add_programs(&mut self, options: &Options, device: Device, filter: &str) -> Result<()> {
        let mut chosen = Vec::new();
        for program in programs::discover()? {
            if program.name.contains(filter)
                && program.is_for_host() == (device == Device::Host)
                && program.applies_to(device.name())?
            {
                chosen.push(program);
            }
        }
        if chosen.is_empty() {
            return Ok(());
        }
        let gcc = crate::toolchain(options.gcc)?;
        let mut runtime = Runtime::ferry(&gcc, device, &options.prebuilt, Profile::Dev)?;
        if device != Device::Host {
            runtime = runtime.with("FERRY_AUDIT", "1");
        }
        let failures = chosen.iter().par_bridge().filter_map(|program| {
            let name = format!("{} on {}", program.name, device.name());
            let result = program.test(&gcc, device, &runtime, options.repeat.map_or(1, usize::from));
            match &result {
                Ok(()) => println!("test {name} ... ok"),
                Err(error) => println!("test {name} ... FAILED\n    {}", format!("{error:#}").replace('\n', "\n    ")),
            }
            result.is_err().then_some(name)
        });
        let failures: Vec<String> = failures.collect();
        self.passed += chosen.len() - failures.len();
        self.failed.extend(failures);
        Ok(())
    }
}

/// Prints and checks the counts of the scheduler's counting build.
pub fn scale_counts() -> Command {
    let mut command = cargo();
    command.args("test --quiet --profile quick -p ferry-sched --features counting --test scale".split(' '));
    command
}

pub fn run(options: &Options) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default();
    crate::set_jobs(options.jobs)?;
    let mut tally = Tally::default();
    let Options { programs, device, gcc, repeat, prebuilt, .. } = options;
    if !(*programs
        || filter.contains('/')
        || device.is_some()
        || gcc.is_some()
        || repeat.is_some()
        || prebuilt.is_given())
    {
        // Here its progress shows; inside a test it would be captured.
        crate::toolchain(None)?;
        tally.add_cargo("cargo test", cargo().args(["test", "--workspace", "--no-fail-fast", "--", filter]))?;
        tally.add_loom_models(filter)?;
        if "scale".contains(filter) {
            tally.add_cargo("the counts", &mut scale_counts())?;
        }
    }
    for device in device.map_or(vec![Device::Host, Device::Twin], |device| vec![device]) {
        tally.add_programs(options, device, filter)?;
    }
    println!();
    tally.failed.iter().for_each(|name| println!("failed: {name}"));
    ensure!(tally.passed + tally.failed.len() > 0, "no test matches {filter}");
    println!("{} passed, {} failed", tally.passed, tally.failed.len());
    if !tally.failed.is_empty() {
        std::process::exit(1);
    }
    Ok(())
}
