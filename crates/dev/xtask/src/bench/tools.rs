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
/// For time and memory: without a rebuild, and with hooks.
const CHECK_TARGETS: [[f64; 2]; 2] = [[3.0, 3.0], [6.0, 2.0]];
/// For time, and for extra memory over the mapped data.
const RACE_TARGETS: [f64; 2] = [10.0, 4.0];
const COMPARE_TARGET: f64 = 2.0;
/// The second plain run shows how much of a difference is noise.
const PROFILE_TARGETS: [(&str, Option<f64>); 3] =
    [("run", None), ("profile --waste off", Some(1.02)), ("profile", Some(1.05))];
/// Each launch is two events: the host's call and the kernel.
const LONG_RUN_LAUNCHES: u64 = 5_000_000;
const LONG_RUN_TARGET_MB: f64 = 100.0;

/// Seconds, and the peak resident MiB of the largest process. That is the host, which has the twin's data mapped too.
fn cost(ferry: &Path, words: &str, program: &Path, arguments: &str) -> Result<[f64; 2]> {
    let mut command = Command::new(ferry);
    command.args(words.split(' ')).arg(program).args(arguments.split_whitespace());
    measure::cost(&mut command).map(|cost| [cost.seconds, cost.mebibytes])
}

fn build(gcc: &Toolchain, file: &str, model: &str) -> Result<PathBuf> {
    Build::new(gcc, repository().join(file)).flags(["-O2", "-g", model, "-foffload=disable", "-lm"]).program()
}

/// Each example's file, model, size and rounds, at its usual size and at ten times that.
fn examples(rounds: usize) -> impl Iterator<Item = (String, &'static str, String, usize)> {
    EXAMPLES.into_iter().zip(SIZES).flat_map(move |((file, model, _), usual)| {
        [(usual, rounds), (10 * usual, rounds.div_ceil(3))]
            .map(|(size, rounds)| (format!("examples/{file}"), model, size.to_string(), rounds))
    })
}

fn build_with_image(gcc: &Toolchain, file: &str, model: &str) -> Result<PathBuf> {
    let flags = ["-O2", "-g", model, "-foffload=nvptx-none", "-foffload-options=-lm", "-lm"];
    Build::new(gcc, repository().join(file)).flags(flags).program()
}

pub fn races(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let (ferry, folder) = (runtime::ferry(Profile::Release)?, tempfile::tempdir()?);
    println!("\n`ferry check` with races beside `ferry run`, on ptx, and its extra memory beside the mapped data");
    for (file, model, size, rounds) in examples(rounds) {
        let (program, json) = (build_with_image(gcc, &file, model)?, folder.path().join("profile.json"));
        let cost = |words: &str| cost(&ferry, words, &program, &size);
        cost(&format!("profile --device twin --waste off --json {}", json.display()))?;
        let profile: report::profile::Profile = serde_json::from_slice(&std::fs::read(json)?)?;
        let peaks = profile.processes.iter().flat_map(|process| &process.devices).map(|device| device.peak_bytes);
        let mapped = peaks.max().unwrap_or(0) as f64 / f64::from(1 << 20);
        let costs: Vec<_> =
            (0..rounds).map(|_| Ok([cost("check --device ptx")?, cost("run --device ptx")?])).collect::<Result<_>>()?;
        let time = quartiles(costs.iter().map(|[checked, plain]| checked[0] / plain[0]))[1];
        let extra = quartiles(costs.iter().map(|[checked, plain]| checked[1] - plain[1]))[1];
        let memory = match mapped > 1.0 {
            true => format!(
                "{}x of {} MiB, target {}",
                figure(extra / mapped),
                figure(mapped),
                verdict(extra / mapped, RACE_TARGETS[1])
            ),
            false => format!("{} MiB, with next to nothing mapped", figure(extra)),
        };
        println!(
            "{file:<24}{size:>10}  {:<24} {memory}",
            format!("{}x, target {}", figure(time), verdict(time, RACE_TARGETS[0]))
        );
    }
    Ok(())
}

pub fn compare(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let ferry = runtime::ferry(Profile::Release)?;
    println!("\n`ferry compare` beside the sum of a run on the host and one on the device");
    for (file, model, size, rounds) in examples(rounds) {
        let program = build_with_image(gcc, &file, model)?;
        let seconds =
            |verb, device| cost(&ferry, &format!("{verb} --device {device}"), &program, &size).map(|[it, _]| it);
        print!("{file:<24}{size:>10}");
        for device in ["twin", "ptx"] {
            let round = |_| Ok(seconds("compare", device)? / (seconds("run", "host")? + seconds("run", device)?));
            let ratio = quartiles((0..rounds).map(round).collect::<Result<Vec<_>>>()?.into_iter())[1];
            print!("  {device} {:<22}", format!("{}x, target {}", figure(ratio), verdict(ratio, COMPARE_TARGET)));
        }
        println!();
    }
    Ok(())
}

pub fn check(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let ferry = runtime::ferry(Profile::Release)?;
    let hooks = String::from_utf8(Command::new(&ferry).args(["flags", "--check"]).output()?.stdout)?;
    let others =
        ["regions.f90", "remapping.c"].map(|file| (format!("bench/{file}"), "-fopenmp", String::new(), rounds));
    let rows: Vec<_> = examples(rounds).chain(others).collect();
    for (device, image) in [("twin", "-foffload=disable"), ("ptx", "-foffload=nvptx-none")] {
        println!("\n`ferry check --no-races` beside `ferry run` of a plain build, on {device}");
        for (file, model, size, rounds) in &rows {
            let build = |more: &str| {
                let flags = ["-O2", "-g", model, image, "-foffload-options=-lm", "-lm"];
                Build::new(gcc, repository().join(file)).flags(flags).flags(more.split_whitespace()).program()
            };
            let (plain, hooked) = (build("")?, build(&hooks)?);
            let cost = |verb, program| cost(&ferry, &format!("{verb} --device {device}"), program, size);
            let round =
                |_| Ok(([cost("check --no-races", &plain)?, cost("check --no-races", &hooked)?], cost("run", &plain)?));
            let costs: Vec<_> = (0..*rounds).map(round).collect::<Result<_>>()?;
            for (mode, name) in ["plain", "exact"].into_iter().enumerate() {
                let [time, memory] = [(0, "s"), (1, "MiB")].map(|(index, unit)| {
                    let ratios = quartiles(costs.iter().map(|(checked, plain)| checked[mode][index] / plain[index]));
                    let plain = figure(quartiles(costs.iter().map(|(_, plain)| plain[index]))[1]);
                    let ([low, ratio, high], target) = (ratios.map(figure), CHECK_TARGETS[mode][index]);
                    format!("{ratio}x ({low}-{high}) of {plain} {unit}, target {}", verdict(ratios[1], target))
                });
                println!("{file:<24}{size:>10} {name}  {time:<52} {memory}");
            }
        }
    }
    Ok(())
}

pub fn profile(gcc: &Toolchain, rounds: usize) -> Result<()> {
    let ferry = runtime::ferry(Profile::Release)?;
    println!("\n`ferry profile` beside `ferry run`, on the twin, from the command's start to its end");
    for (file, model, _) in EXAMPLES {
        let program = build(gcc, &format!("examples/{file}"), model)?;
        let seconds = |words| cost(&ferry, &format!("{words} --device twin"), &program, "").map(|[seconds, _]| seconds);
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
        let [seconds, mebibytes] =
            cost(&ferry, &format!("{words} --device twin"), &program, &format!("launches {LONG_RUN_LAUNCHES}"))?;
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
