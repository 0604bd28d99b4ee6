//! Times one row on several contenders in turn, so that ratios survive a noisy machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testkit::{Outcome, RunWithin};

use crate::runtime::{Runtime, shell_line};

/// Two cores count as near below this round trip, in nanoseconds.
pub const NEAR: f64 = 300.0;

/// One row of one program on one runtime.
pub struct Contender<'a> {
    pub runtime: &'a Runtime,
    pub program: PathBuf,
    pub row: String,
}

fn succeed(command: &mut Command) -> Result<Outcome> {
    let outcome = command.run_within(Duration::from_secs(300))?;
    ensure!(outcome.succeeded(), "$ {}\n{outcome}", shell_line(command));
    Ok(outcome)
}

/// A whole program's time.
pub fn seconds(command: &mut Command) -> Result<f64> {
    Ok(succeed(command)?.elapsed.as_secs_f64())
}

fn nanoseconds(command: &mut Command) -> Result<f64> {
    let outcome = succeed(command)?;
    let figure = outcome.stdout.trim().rsplit('\t').next().and_then(|figure| figure.parse().ok());
    figure.with_context(|| format!("{} printed no time: {outcome}", shell_line(command)))
}

impl Contender<'_> {
    fn command(&self) -> Command {
        let mut command = self.runtime.command(&self.program);
        command.arg(&self.row);
        command
    }

    /// The calls of each of the null driver's entry points in one steady round.
    pub fn driver_calls(&self) -> Result<BTreeMap<String, f64>> {
        let mut calls = BTreeMap::new();
        for (rounds, weight) in [("1000", -0.001), ("2000", 0.001)] {
            let outcome = succeed(self.command().env("NULLCUDA_COUNT", "1").env("BENCH_ROUNDS", rounds))?;
            for line in outcome.stderr.lines() {
                let name = line.split_whitespace().find(|word| word.starts_with("cu"));
                if let (Some(name), Some(count)) =
                    (name, line.split_whitespace().find_map(|word| word.parse::<f64>().ok()))
                {
                    *calls.entry(name.to_owned()).or_default() += weight * count;
                }
            }
        }
        Ok(calls)
    }
}

/// Each contender's time, taken while the cores kept their distance.
pub struct Round {
    pub times: Vec<f64>,
    pub round_trip: f64,
}

pub struct Stopwatch {
    /// The program built from `floor.c`.
    pub floor: PathBuf,
    pub rounds: usize,
}

impl Stopwatch {
    fn round_trip(&self) -> Result<f64> {
        nanoseconds(Command::new(&self.floor).env("BENCH_ROUNDS", "2").arg("round_trip_two_lines"))
    }

    /// A virtual machine's cores may be moved apart at any moment, so a round during which they were is dropped.
    pub fn measure(&self, contenders: &[Contender]) -> Result<Vec<Round>> {
        let mut kept = Vec::new();
        let mut before = self.round_trip()?;
        for attempt in 0..self.rounds * 4 {
            let mut times = vec![0.0; contenders.len()];
            for turn in 0..contenders.len() {
                let index = (turn + attempt) % contenders.len();
                times[index] = nanoseconds(&mut contenders[index].command())?;
            }
            let after = self.round_trip()?;
            if before.max(after) < 1.6 * before.min(after) {
                kept.push(Round { times, round_trip: before.midpoint(after) });
            }
            if kept.len() == self.rounds {
                break;
            }
            before = after;
        }
        ensure!(!kept.is_empty(), "the machine is too busy to measure");
        Ok(kept)
    }
}

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| values[(share * (values.len() - 1) as f64).round() as usize])
}

pub struct Cost {
    pub seconds: f64,
    /// Of all threads, in the program and in the kernel.
    pub busy_seconds: f64,
    /// The peak resident size of the largest process.
    pub mebibytes: f64,
}

/// Runs a command to its end, which must be a success.
pub fn cost(command: &mut Command) -> Result<Cost> {
    command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
    let (start, child, mut status) = (std::time::Instant::now(), command.spawn()?, 0);
    // SAFETY: all zeros is a valid record, and the child is ours to wait for.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(status == 0, "{command:?} failed");
    let busy = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6);
    Ok(Cost { seconds, busy_seconds: busy[0] + busy[1], mebibytes: usage.ru_maxrss as f64 / 1024.0 })
}
