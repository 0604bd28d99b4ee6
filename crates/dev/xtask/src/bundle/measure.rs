//! A bundle's measurements. Each part returns how many of its own could not be taken.

use anyhow::{Context, Result};
use testkit::Outcome;

use super::PROGRAM;
use super::run::{Bundle, count_failures};
use crate::bench::{figure, quartiles, verdict};
use crate::demo::EXAMPLES;

const ROUNDS: usize = 3;
/// A benchmark's program and row, and the most that its time may be of stock libgomp's.
const LAUNCHES: [(&str, &str, Option<f64>); 7] = [
    ("offload", "launch_teams", Some(0.5)),
    ("offload", "launch_mapping_8", Some(0.33)),
    ("offload", "launch_empty", None),
    ("offload", "launch_resident_8", None),
    ("offload", "nowait_chain", None),
    ("offload", "transfer_per_mb", Some(1.0)),
    ("calls", "reverse_0", Some(0.25)),
];
const WARM_START_TARGET: f64 = 0.5;
/// The most that a filled kernel's time may be of its time under stock libgomp, and of its `simd` form's.
const FILLED_TARGETS: [f64; 2] = [0.2, 1.1];
/// A triad reads two doubles and writes one.
const TRIAD_BYTES: f64 = 24.0;

/// One program, and how it runs.
#[derive(Clone, Copy)]
struct Run<'a> {
    bundle: &'a Bundle<'a>,
    end: u64,
    library: &'a str,
    device: &'a str,
    fills_warps: &'a str,
}

impl<'a> Run<'a> {
    fn on_card(bundle: &'a Bundle, end: u64) -> Self {
        Self { bundle, end, library: "ferry", device: "cuda", fills_warps: "on" }
    }

    fn stock(self) -> Self {
        Self { library: "stock", ..self }
    }

    fn outcome(self, folder: &str, arguments: &[&str]) -> Result<Outcome> {
        let Self { bundle, end, library, device, fills_warps } = self;
        let mut command = bundle.runtime(library, device).command(&bundle.scratch.join(folder).join(PROGRAM));
        command.args(arguments).current_dir(bundle.scratch).env("FERRY_FILL_WARPS", fills_warps);
        if device == "cuda" {
            command.envs([("OMP_TARGET_OFFLOAD", "mandatory"), ("ACC_DEVICE_TYPE", "nvidia")]);
        }
        let outcome = bundle.run_until(end, &mut command).with_context(|| format!("{folder} {arguments:?} failed"))?;
        anyhow::ensure!(outcome.succeeded(), "{folder} {arguments:?} failed: {outcome}");
        Ok(outcome)
    }

    /// The figure that a benchmark prints for one row, which is already a median.
    fn row(self, program: &str, row: &str) -> Result<f64> {
        let outcome = self.outcome(&format!("bench/{program}"), &[row])?;
        outcome.stdout.trim().rsplit('\t').next().and_then(|it| it.parse().ok()).with_context(|| outcome.to_string())
    }

    fn seconds(self, folder: &str, arguments: &[&str]) -> Result<f64> {
        Ok(self.outcome(folder, arguments)?.elapsed.as_secs_f64())
    }
}

fn print_titles(first: &str) {
    println!("\n{first:<24}{:>12}{:>12}{:>8}  target", "ferry", "libgomp", "ratio");
}

/// Prints ferry's figure beside stock libgomp's. The first round only fills the caches.
fn beside_stock(run: Run, name: &str, target: Option<f64>, measure: impl Fn(Run) -> Result<f64>) -> Result<()> {
    let (mut own, mut stock) = (Vec::new(), Vec::new());
    for _ in 0..=ROUNDS {
        own.push(measure(run)?);
        stock.push(measure(run.stock()).ok());
    }
    let median = figure(quartiles(own[1..].iter().copied())[1]);
    let Some(stock) = stock[1..].iter().copied().collect::<Option<Vec<_>>>() else {
        println!("{name:<24}{median:>12}{:>12}", "fails");
        return Ok(());
    };
    let ratio = quartiles(own[1..].iter().zip(&stock).map(|(own, stock)| own / stock))[1];
    let (stock, verdict) = (figure(quartiles(stock.into_iter())[1]), target.map(|target| verdict(ratio, target)));
    println!("{name:<24}{median:>12}{stock:>12}{:>8}  {}", figure(ratio), verdict.unwrap_or_default());
    Ok(())
}

pub fn kernels(bundle: &Bundle, end: u64) -> usize {
    let run = Run::on_card(bundle, end);
    println!(
        "\n{:<12}{:>10}{:>12}{:>10}{:>10}  filled over libgomp; over simd",
        "kernel, ns", "filled", "not filled", "simd", "libgomp"
    );
    let kernel = |name: &str| {
        let (filled, left) = (run.row("kernels", name)?, Run { fills_warps: "off", ..run }.row("kernels", name)?);
        let (simd, stock) = (run.row("simd", &format!("simd_{name}"))?, run.stock().row("kernels", name)?);
        let ratios = [filled / stock, filled / simd].into_iter().zip(FILLED_TARGETS);
        let verdicts: Vec<_> =
            ratios.map(|(ratio, target)| format!("{}, {}", figure(ratio), verdict(ratio, target))).collect();
        let [a, b, c, d] = [filled, left, simd, stock].map(figure);
        println!("{name:<12}{a:>10}{b:>12}{c:>10}{d:>10}  {}", verdicts.join("; "));
        if name == "triad" {
            let share =
                run.row("peak", "").map(|peak| format!("{:.0}% of the card's", 100.0 * TRIAD_BYTES / filled / peak));
            println!(
                "{:<12}{} GB/s, {}",
                "",
                figure(TRIAD_BYTES / filled),
                share.unwrap_or("of an unknown peak".into())
            );
        }
        Ok(())
    };
    count_failures(["triad", "reduction", "nbody", "stencil"].map(kernel))
}

pub fn launches(bundle: &Bundle, end: u64) -> usize {
    let (run, size): (_, &[&str]) = (Run::on_card(bundle, end), if bundle.options.ptx { &["small"] } else { &[] });
    print_titles("");
    let row = |(program, row, target)| beside_stock(run, &format!("{row}, ns"), target, |run| run.row(program, row));
    let example = |(file, ..): (&str, _, _)| {
        beside_stock(run, &format!("{file}, s"), None, |run| run.seconds(&format!("examples/{file}"), size))
    };
    let rows = LAUNCHES.map(row);
    let start = beside_stock(run, "warm start, s", Some(WARM_START_TARGET), |run| run.seconds("bench/empty", &[]));
    count_failures(rows.into_iter().chain([start]).chain(EXAMPLES.map(example)))
}

/// One round of the host's rows, with a thread on each core.
pub fn host(bundle: &Bundle, end: u64) -> usize {
    let run = Run { device: "host", ..Run::on_card(bundle, end) };
    print_titles(&format!("{} cores, ns", std::thread::available_parallelism().map_or(1, usize::from)));
    let row = |row: &crate::bench::rows::Row| {
        let (own, stock) = (run.row("host", row.name)?, run.stock().row("host", row.name)?);
        println!("{:<24}{:>12}{:>12}{:>8}", row.name, figure(own), figure(stock), figure(own / stock));
        Ok(())
    };
    count_failures(crate::bench::rows::host().iter().map(row))
}
