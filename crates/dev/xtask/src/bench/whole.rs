//! Whole programs beside the peers, measured from outside: time, processor time and memory.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::Result;
use testkit::{Build, Toolchain, checked, repository};

use super::measure::{cost, quartiles};
use super::tools::SIZES;
use super::{Options, figure, source, verdict};
use crate::demo::EXAMPLES;
use crate::runtime::{self, Device, Profile, Runtime};
use crate::third_party;

const ENTRY_BYTES_TARGET: f64 = 200.0;

type Measure<'a> = &'a dyn Fn(&mut Command) -> Result<f64>;

const MILLISECONDS: Measure = &|command| Ok(cost(command)?.seconds * 1e3);
const BUSY_MILLISECONDS: Measure = &|command| Ok(cost(command)?.busy_seconds * 1e3);
const MEBIBYTES: Measure = &|command| Ok(cost(command)?.mebibytes);
/// For a program that measures itself.
const PRINTED: Measure = &|command| Ok(checked(command)?.trim().parse()?);

/// Keeps a core busy for as long as this lives.
struct BusyProcess(Child);

impl BusyProcess {
    fn start(whole: &Path) -> Result<Self> {
        Ok(Self(Runtime::default().command(whole).arg("busy").spawn()?))
    }
}

impl Drop for BusyProcess {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Table<'a>(&'a Options);

impl Table<'_> {
    fn wants(&self, name: &str) -> bool {
        self.0.rows.is_empty() || self.0.rows.iter().any(|glob| glob.matches(name))
    }

    /// ferry's command comes first. They take turns, after one run each to fill the caches.
    fn row(&self, name: &str, unit: &str, measure: Measure, mut all: Vec<(&str, Command)>) -> Result<()> {
        if !self.wants(name) {
            return Ok(());
        }
        let count = if name.ends_with("x10") { self.0.rounds.get().div_ceil(3) } else { self.0.rounds.get() };
        let round = |_| all.iter_mut().map(|(_, command)| measure(command)).collect::<Result<Vec<f64>>>();
        let rounds = (0..=count).map(round).collect::<Result<Vec<_>>>()?.split_off(1);
        let median = |index: usize| figure(quartiles(rounds.iter().map(|round| round[index]))[1]);
        let to_best_peer = |round: &Vec<f64>| round[0] / round[1..].iter().copied().fold(f64::MAX, f64::min);
        let [low, ratio, high] = quartiles(rounds.iter().map(to_best_peer)).map(figure);
        let peers: Vec<_> = (1..all.len()).map(|index| format!("{} {}", all[index].0, median(index))).collect();
        println!(
            "{name:<27}{:>8} {unit:<7}{ratio:>7} {:<16}{}",
            median(0),
            format!("({low}-{high})"),
            peers.join(", ")
        );
        Ok(())
    }
}

fn on<'a>(runtimes: &[(&'a str, &Runtime)], program: &Path, arguments: &str) -> Vec<(&'a str, Command)> {
    let command = |runtime: &Runtime| {
        let mut command = runtime.command(program);
        command.args(arguments.split(' '));
        command
    };
    runtimes.iter().map(|&(label, runtime)| (label, command(runtime))).collect()
}

fn build(gcc: &Toolchain, source: PathBuf, flags: &[&str]) -> Result<PathBuf> {
    Build::new(gcc, source).flags(["-O2", "-g", "-foffload=disable", "-lm"]).flags(flags.iter().copied()).program()
}

pub fn run(gcc: &Toolchain, options: &Options) -> Result<()> {
    let ferry = |device| Runtime::ferry(gcc, device, &options.prebuilt, Profile::Release);
    let (host, twin, libgomp) = (ferry(Device::Host)?, ferry(Device::Twin)?, Runtime::default());
    let ptx = ferry(Device::Ptx)?;
    let libomp = Runtime::default().with_folder(&testkit::libomp_folder()?);
    let three = [("", &host), ("libgomp", &libgomp), ("libomp", &libomp)];
    let (on_host, on_twin) = (&three[..2], &[("", &twin), ("libgomp on the host", &libgomp)]);
    let (table, whole) = (Table(options), build(gcc, source("whole.c"), &["-fopenmp"])?);
    println!("\nWhole programs\n{:<27}{:>8} {:<7}{:>7} {:<16}peers", "row", "ferry", "", "ratio", "(quartiles)");

    for (name, unit, measure, arguments) in [
        ("start", "ms", MILLISECONDS, "start"),
        ("start_memory", "MiB", PRINTED, "start"),
        ("idle", "ms busy", BUSY_MILLISECONDS, "idle"),
        ("relax", "ms", MILLISECONDS, "relax"),
        ("queens", "ms", MILLISECONDS, "queens 12"),
        ("sort", "ms", MILLISECONDS, "sort 2000000"),
        ("sort_x10", "ms", MILLISECONDS, "sort 20000000"),
        ("sort_memory", "MiB", PRINTED, "sort 2000000"),
    ] {
        table.row(name, unit, measure, on(&three, &whole, arguments))?;
    }
    for arguments in ["relax", "queens 12"] {
        let mut crowded = on(&three, &whole, arguments);
        let threads = (4 * std::thread::available_parallelism()?.get()).to_string();
        crowded.iter_mut().for_each(|(_, command)| _ = command.env("OMP_NUM_THREADS", &threads));
        table.row(&format!("{}_crowded", arguments.trim_end_matches(" 12")), "ms", MILLISECONDS, crowded)?;
    }
    for (busy, threads) in [(1, 2), (1, 8), (2, 2), (2, 8)] {
        for arguments in ["relax", "queens 12", "sort 2000000"] {
            let name = format!("{}_{threads}_beside_{busy}", arguments.split(' ').next().unwrap_or_default());
            // In the other rows libomp is far behind libgomp, by up to half a minute a run.
            let mut all = on(if threads == 2 && arguments == "relax" { &three } else { on_host }, &whole, arguments);
            all.iter_mut().for_each(|(_, command)| _ = command.env("OMP_NUM_THREADS", threads.to_string()));
            if table.wants(&name) {
                let _rivals = (0..busy).map(|_| BusyProcess::start(&whole)).collect::<Result<Vec<_>>>()?;
                table.row(&name, "ms", MILLISECONDS, all)?;
            }
        }
    }
    if table.wants("kmeans") {
        let (python, script) = (third_party::python()?, repository().join("tests/third-party/learn.py"));
        let [mut under_ferry, mut plain] = [&runtime::ferry(Profile::Release)?, &python].map(Command::new);
        under_ferry.arg("run").arg(&python).arg(&script).arg("time-kmeans");
        plain.arg(&script).arg("time-kmeans");
        table.row("kmeans", "ms", PRINTED, vec![("", under_ferry), ("the wheel's libgomp", plain)])?;
    }

    let whole = build(gcc, source("whole.c"), &["-fopenmp", "-DDEVICE"])?;
    table.row("twin_start", "ms", MILLISECONDS, on(on_twin, &whole, "region"))?;
    for ((file, model, _), size) in EXAMPLES.into_iter().zip(SIZES) {
        let program = build(gcc, repository().join("examples").join(file), &[model])?;
        let name = file.split('.').next().unwrap_or(file);
        table.row(&format!("{name}_host"), "ms", MILLISECONDS, on(on_host, &program, &size.to_string()))?;
        table.row(&format!("{name}_twin"), "ms", MILLISECONDS, on(on_twin, &program, &size.to_string()))?;
        table.row(&format!("{name}_twin_x10"), "ms", MILLISECONDS, on(on_twin, &program, &(10 * size).to_string()))?;
        for (row, unit, measure) in [("ptx", "ms", MILLISECONDS), ("ptx_memory", "MiB", MEBIBYTES)] {
            let row = format!("{name}_{row}");
            if table.wants(&row) {
                let for_nvptx = ["-O2", "-g", model, Device::Ptx.offload_flag(), "-foffload-options=-lm", "-lm"];
                let with_image =
                    Build::new(gcc, repository().join("examples").join(file)).flags(for_nvptx).program()?;
                let mut both = on(&[("", &ptx)], &with_image, &size.to_string());
                both.extend(on(&[("the twin", &twin)], &program, &size.to_string()));
                table.row(&row, unit, measure, both)?;
            }
        }
    }
    if table.wants("entry_bytes") {
        let with = |entries: &str| PRINTED(twin.command(&whole).args(["entries", entries]));
        let bytes = (with("1000001")? - with("1")?) * 1.048576;
        println!(
            "entry_bytes: {bytes:.0} for each of a million mappings; target {}",
            verdict(bytes, ENTRY_BYTES_TARGET)
        );
    }
    Ok(())
}
