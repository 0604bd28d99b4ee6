//! Counts what each construct makes threads share, on the simulated machine, and prints the counts.
//!
//! It fails if one grows faster than the logarithm of the team's size, unless the construct is serial by definition.

mod constructs;

use constructs::{ALL, Construct};
use ferry_sched::count;
use std::process::{Command, ExitCode, Stdio};

const SIZES: [u32; 8] = [2, 4, 8, 16, 32, 64, 128, 256];
/// The first few sizes say what a doubling adds. Later ones may add this many times as much, on average.
const SAMPLES: usize = 4;
const MARGIN: f64 = 2.0;
const COUNTS: [&str; 3] = ["lines", "writers", "hand-offs"];
const SECONDS_PER_TEAM: u32 = 120;

/// In a process of its own, since a thread never ends there.
fn count_team(size: u32) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::alarm(SECONDS_PER_TEAM) };
    // Only one thread runs at a time, and turns change fastest on one core.
    // SAFETY: likewise.
    sys::cpus::confine_this_thread(&[unsafe { libc::sched_getcpu() } as u32]).unwrap();
    for (index, construct) in ALL.iter().enumerate() {
        if index > 0 {
            construct.run(size);
        }
        let counts = count(|| construct.run(size));
        println!("{} {} {}", counts.lines, counts.writers, counts.hand_offs);
    }
}

/// Each construct's counts, one after another.
fn counts_of_team(size: u32, policy: &str) -> Vec<f64> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env_clear().env("SCALE_TEAM", size.to_string()).env("OMP_WAIT_POLICY", policy);
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{size} threads: {}", output.status);
    String::from_utf8_lossy(&output.stdout).split_whitespace().map(|count| count.parse().unwrap()).collect()
}

fn is_logarithmic(counts: &[f64]) -> bool {
    let step = counts[..SAMPLES].windows(2).map(|pair| pair[1] - pair[0]).fold(1.0, f64::max);
    (1..)
        .zip(&counts[SAMPLES..])
        .all(|(doublings, count)| count - counts[SAMPLES - 1] <= MARGIN * step * f64::from(doublings))
}

/// Prints a construct's rows. A count that is serial by definition must show as such, which tests the counting.
fn passes(index: usize, construct: &Construct, teams: &[Vec<f64>]) -> bool {
    let mut passes = true;
    for (column, name) in COUNTS.iter().enumerate() {
        let counts: Vec<f64> = teams.iter().map(|team| team[index * COUNTS.len() + column]).collect();
        let (is_serial, grows) = (construct.serial[column], !is_logarithmic(&counts));
        let remark = [["", "GROWS"], ["SHOULD GROW", "serial"]][usize::from(is_serial)][usize::from(grows)];
        let cells: String = counts.iter().map(|count| format!("{count:>6}")).collect();
        println!("{:<14}{name:<10}{cells}  {remark}", if column == 0 { construct.name } else { "" });
        passes &= grows == is_serial;
    }
    passes
}

fn main() -> ExitCode {
    if let Ok(size) = std::env::var("SCALE_TEAM") {
        count_team(size.parse().unwrap());
        std::process::exit(0);
    }
    let mut has_failed = false;
    for (waiters, policy) in [("spin", "active"), ("sleep", "passive")] {
        let teams = SIZES.map(|size| counts_of_team(size, policy));
        let sizes: String = SIZES.iter().map(|size| format!("{size:>6}")).collect();
        println!("\n{:<24}{sizes}", format!("waiters {waiters}; threads:"));
        let failures = ALL.iter().enumerate().filter(|&(index, construct)| !passes(index, construct, &teams)).count();
        let verdict = if failures == 0 { "ok" } else { "FAILED" };
        println!("test counts_grow_with_the_logarithm_while_waiters_{waiters} ... {verdict}");
        has_failed |= failures > 0;
    }
    ExitCode::from(u8::from(has_failed))
}
