//! What a tool of the command costs on the examples, beside `ferry run`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use testkit::{Build, Toolchain, repository};

use super::measure::{self, quartiles};
use super::{figure, verdict};
use crate::demo::EXAMPLES;
use crate::runtime::{self, Profile};

/// The default size of each example.
pub const SIZES: [u64; 4] = [1_000_000, 360_000, 4_000_000, 36_000_000];
const CHECK_TARGET: f64 = 3.0;
/// The second plain run shows how much of a difference is noise.
const PROFILE_TARGETS: [(&str, Option<f64>); 3] =
    [("run", None), ("profile --waste off", Some(1.02)), ("profile", Some(1.05))];
/// Each launch is two events: the host's call and the kernel.
const LONG_RUN_LAUNCHES: u64 = 5_000_000;
const LONG_RUN_TARGET_MB: f64 = 100.0;

/// Seconds, and the peak resident MiB of the largest process. That is the host, which has the twin's data mapped too.
fn cost(ferry: &Path, words: &str, program: &Path, arguments: &str) -> Result<[f64; 2]> {
    let mut command = Command::new(ferry);
    command.args(words.split(' ')).args(["--device", "twin"]).arg(program).args(arguments.split_whitespace());
    measure::cost(&mut command).map(|cost| [cost.seconds, cost.mebibytes])
}

fn build(gcc: &Toolchain, file: &str, model: &str) -> Result<PathBuf> {
    Build::new(gcc, repository().join(file)).flags(["-O2", "-g", model, "-foffload=disable", "-lm"]).program()
}

pub fn check(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let ferry = runtime::ferry(Profile::Release)?;
    println!("\n`ferry check` beside `ferry run`, on the twin");
    for ((file, model, _), usual) in EXAMPLES.into_iter().zip(SIZES) {
        let program = build(gcc, &format!("examples/{file}"), model)?;
        for (size, rounds) in [(usual, rounds), (10 * usual, rounds.div_ceil(3))] {
            let cost = |words| cost(&ferry, words, &program, &size.to_string());
            let pair = |_| Ok((cost("check")?, cost("run")?));
            let pairs: Vec<_> = (0..rounds).map(pair).collect::<Result<_>>()?;
            let [time, memory] = [(0, "s"), (1, "MiB")].map(|(index, unit)| {
                let [low, ratio, high] = quartiles(pairs.iter().map(|(checked, plain)| checked[index] / plain[index]));
                let plain = figure(quartiles(pairs.iter().map(|(_, plain)| plain[index]))[1]);
                format!(
                    "{}x ({}-{}) of {plain} {unit}, target {}",
                    figure(ratio),
                    figure(low),
                    figure(high),
                    verdict(ratio, CHECK_TARGET)
                )
            });
            println!("{file:<14}{size:>10}  {time:<52} {memory}");
        }
    }
    Ok(())
}

pub fn profile(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let ferry = runtime::ferry(Profile::Release)?;
    println!("\n`ferry profile` beside `ferry run`, on the twin, from the command's start to its end");
    for (file, model, _) in EXAMPLES {
        let program = build(gcc, &format!("examples/{file}"), model)?;
        let seconds = |words| cost(&ferry, words, &program, "").map(|[seconds, _]| seconds);
        let (mut ratios, mut plain) = (PROFILE_TARGETS.map(|_| Vec::new()), Vec::new());
        for _ in 0..rounds {
            // Each is compared with the mean of its two neighbours, which cancels a drift in the machine's speed.
            let mut before = seconds("run")?;
            for ((words, _), ratios) in PROFILE_TARGETS.iter().zip(&mut ratios) {
                let (subject, after) = (seconds(words)?, seconds("run")?);
                ratios.push(2.0 * subject / (std::mem::replace(&mut before, after) + after));
                plain.push(after);
            }
        }
        println!("{file}: {} s", figure(quartiles(plain.into_iter())[1]));
        for ((words, target), ratios) in PROFILE_TARGETS.into_iter().zip(ratios) {
            let [low, ratio, high] = quartiles(ratios.into_iter());
            let target = target.map(|target| format!(", target {}", verdict(ratio, target))).unwrap_or_default();
            println!("  {words:<22}{ratio:.3}x ({low:.3}-{high:.3}){target}");
        }
    }

    println!("\n{} events, from empty launches", 2 * LONG_RUN_LAUNCHES);
    let (program, page) = (build(gcc, "tests/profile/waste.c", "-fopenmp")?, "--html /dev/null");
    let everything = format!("profile {page} --trace /dev/zero --events {}", 2 * LONG_RUN_LAUNCHES);
    for words in ["run", "profile", &format!("profile {page}"), &everything] {
        let [seconds, mebibytes] = cost(&ferry, words, &program, &format!("launches {LONG_RUN_LAUNCHES}"))?;
        let megabytes = mebibytes * 1.048576;
        println!(
            "  {words:<66}{} s, {} MB, target {}",
            figure(seconds),
            figure(megabytes),
            verdict(megabytes, LONG_RUN_TARGET_MB)
        );
    }
    Ok(())
}
