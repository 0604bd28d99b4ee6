//! Measures ferry beside its peers, and prints ratios with their spread and targets.

mod measure;
pub mod rows;
mod tools;
mod warps;
mod whole;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use testkit::{Build, Clang, Toolchain, repository};

pub use self::measure::quartiles;
use self::measure::{Contender, NEAR, Round, Stopwatch};
use self::rows::{Peer, Row, Source};
use crate::runtime::{Device, Prebuilt, Profile, Runtime, target_folder};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// The host runtime, beside libgomp and LLVM's libomp
    Host,
    /// Counts of what its constructs make 2 to 256 threads share, on a simulated machine
    Scale,
    /// `teams distribute` beside `parallel for`, on the host
    Teams,
    /// The same on the twin
    TwinTeams,
    /// The twin, beside libgomp on a driver that does no work and LLVM's CPU device
    Twin,
    /// The NVIDIA back end beside libgomp, both on a driver that does no work
    Cuda,
    /// Kernels on ptx, beside the same loops on the host and on PoCL
    Ptx,
    /// Counts of those kernels with their warps filled, beside the same without and with `simd`
    Warps,
    /// Whole programs, beside libgomp and LLVM's libomp
    Whole,
    /// `ferry check` beside `ferry run`, on the examples
    Check,
    /// The same with the race detector, on ptx
    Races,
    /// `ferry compare` beside a run on the host and one on the device
    Compare,
    /// `ferry profile` beside `ferry run`, on the examples, and its memory on a long run
    Profile,
}

#[derive(Args)]
pub struct Options {
    /// [default: all]
    #[arg(value_enum)]
    suite: Option<Suite>,
    /// Only rows that match one of these
    rows: Vec<glob::Pattern>,
    /// How many ratios each row's median is taken of
    #[arg(long, value_name = "N", default_value = "9")]
    rounds: std::num::NonZeroUsize,
    #[command(flatten)]
    prebuilt: Prebuilt,
}

struct Bench<'a> {
    gcc: &'a Toolchain,
    stopwatch: Stopwatch,
    null_driver: PathBuf,
    libgomp: Runtime,
    libgomp_on_null_driver: Runtime,
    libomp: OnceCell<Runtime>,
    llvm: OnceCell<(Runtime, PathBuf)>,
    opencl: OnceCell<PathBuf>,
}

fn source(file: &str) -> PathBuf {
    repository().join("bench").join(file)
}

fn get_or_set_up<T>(cell: &OnceCell<T>, set_up: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => set_up().map(|value| cell.get_or_init(|| value)),
    }
}

fn on_null_driver(runtime: Runtime, folder: &Path) -> Runtime {
    runtime.with_folder(folder).with("BENCH_NULL_DRIVER", "1")
}

fn llvm_device() -> Result<(Runtime, PathBuf)> {
    let (clang, program) = (Clang::find()?, target_folder()?.join("offload-llvm"));
    clang.build_for_cpu_device(&source(rows::OFFLOAD.0), &program)?;
    let runtime = Runtime::default().with("LD_LIBRARY_PATH", &clang.library_path());
    Ok((runtime.with("LIBOMP_NUM_HIDDEN_HELPER_THREADS", "2"), program))
}

/// Built by the system's compiler, because an unpacked one does not see the system's libraries.
fn opencl_program() -> Result<PathBuf> {
    let (program, mut cc) = (target_folder()?.join("opencl-bench"), std::process::Command::new("cc"));
    cc.arg("-O2").arg(source("opencl.c")).arg("-o").arg(&program).args(["-lOpenCL", "-lm"]);
    testkit::checked(&mut cc).context("this row needs Debian's packages ocl-icd-opencl-dev and pocl-opencl-icd")?;
    Ok(program)
}

impl<'a> Bench<'a> {
    fn new(gcc: &'a Toolchain, rounds: usize) -> Result<Bench<'a>> {
        let floor = Build::new(gcc, source("floor.c")).flags(["-O2", "-pthread"]).program()?;
        let null_driver =
            Build::new(gcc, source("nullcuda.c")).flags(["-O2"]).library("libcuda.so.1")?.with_file_name("");
        Ok(Bench {
            gcc,
            stopwatch: Stopwatch { floor, rounds },
            libgomp: Runtime::default(),
            libgomp_on_null_driver: on_null_driver(Runtime::default().with_folder(&gcc.plugins()?), &null_driver),
            null_driver,
            libomp: OnceCell::new(),
            llvm: OnceCell::new(),
            opencl: OnceCell::new(),
        })
    }

    fn build(&self, Source(file, flags): Source, device: Device) -> Result<PathBuf> {
        Build::new(self.gcc, source(file)).flags(["-O2", device.offload_flag()]).flags(flags.iter().copied()).program()
    }

    /// The subject first, then each peer, with their labels.
    fn contenders<'b>(
        &'b self,
        row: &Row,
        subject: &'b Runtime,
        device: Device,
    ) -> Result<(Vec<&'static str>, Vec<Contender<'b>>)> {
        let own = self.build(row.source, device)?;
        let mut all = vec![("", Contender { runtime: subject, program: own.clone(), row: row.name.to_owned() })];
        for peer in &row.peers {
            let mut name = row.name;
            let (label, runtime, program) = match *peer {
                Peer::Libgomp => ("libgomp", &self.libgomp, own.clone()),
                Peer::Libomp => {
                    let set_up = || Ok(Runtime::default().with_folder(&testkit::libomp_folder()?));
                    ("libomp", get_or_set_up(&self.libomp, set_up)?, own.clone())
                }
                Peer::NullDriver => {
                    ("libgomp on nullcuda", &self.libgomp_on_null_driver, self.build(row.source, Device::Ptx)?)
                }
                Peer::Llvm => {
                    let (runtime, program) = get_or_set_up(&self.llvm, llvm_device)?;
                    ("LLVM's CPU device", runtime, program.clone())
                }
                Peer::Row(source, other) => {
                    name = other;
                    (other, subject, self.build(source, device)?)
                }
                Peer::Pocl(other) => {
                    name = other;
                    (other, &self.libgomp, get_or_set_up(&self.opencl, opencl_program)?.clone())
                }
            };
            all.push((label, Contender { runtime, program, row: name.to_owned() }));
        }
        Ok(all.into_iter().unzip())
    }

    /// Prints a row, and returns its median ratio.
    fn compare(&self, suite: Suite, row: &Row, subject: &Runtime, device: Device) -> Result<f64> {
        let (labels, contenders) = self.contenders(row, subject, device)?;
        let rounds = self.stopwatch.measure(&contenders)?;
        let median = |value: &dyn Fn(&Round) -> f64| quartiles(rounds.iter().map(value))[1];
        let to_best_peer = |round: &Round| {
            let rivals = round.times[1..].iter().zip(&row.peers).filter(|(_, peer)| !matches!(peer, Peer::Pocl(_)));
            round.times[0] / rivals.map(|(&time, _)| time).fold(f64::MAX, f64::min)
        };
        let [low, ratio, high] = quartiles(rounds.iter().map(to_best_peer));
        let peers =
            (1..labels.len()).map(|peer| format!("{} {}", labels[peer], figure(median(&|round| round.times[peer]))));
        println!(
            "{:<23}{:>10}{:>9} {:<18}{:<15}{:>2}/{:<3} {}",
            row.name,
            figure(median(&|round| round.times[0])),
            figure(ratio),
            format!("({}-{})", figure(low), figure(high)),
            row.target.map_or(String::new(), |target| verdict(ratio, target)),
            rounds.iter().filter(|round| round.round_trip < NEAR).count(),
            rounds.len(),
            peers.collect::<Vec<_>>().join(", "),
        );
        if suite == Suite::Twin && row.name == "launch_empty" {
            let margin = median(&|round| round.times[0] - round.round_trip);
            println!(
                "  {margin:.0} ns over a round trip between the cores; target {}",
                verdict(margin, rows::LAUNCH_MARGIN)
            );
        }
        if let Some(operations) = rows::operations_per_round(row.name).filter(|_| suite == Suite::Cuda) {
            for (label, contender) in ["ferry", "libgomp"].iter().zip(&contenders) {
                let calls = contender.driver_calls()?;
                let total = |prefix| {
                    calls.iter().filter(|(name, _)| name.starts_with(prefix)).fold(0.0, |sum, (_, n)| sum + n)
                        / operations
                };
                println!("  {label}: {:.1} driver calls, of which {:.1} allocate", total("cu"), total("cuMemAlloc"));
            }
        }
        Ok(ratio)
    }

    fn compare_start(&self, on_ptx: &Runtime) -> Result<()> {
        let (offloaded, plain) = (self.build(rows::EMPTY, Device::Ptx)?, self.build(rows::EMPTY, Device::Host)?);
        let extra = |_| {
            let on_device = measure::seconds(on_ptx.command(&offloaded).env("OMP_TARGET_OFFLOAD", "mandatory"))?;
            Ok(on_device - measure::seconds(&mut self.libgomp.command(&plain))?)
        };
        let extras: Vec<f64> = (0..self.stopwatch.rounds).map(extra).collect::<Result<_>>()?;
        let [low, extra, high] = quartiles(extras.into_iter());
        let verdict = verdict(extra, rows::START_MARGIN);
        println!(
            "a program with one empty region: {extra:.3} s ({low:.3}-{high:.3}) more than on the host; target {verdict}"
        );
        Ok(())
    }

    fn run(&self, suite: Suite, options: &Options) -> Result<()> {
        let ferry = |device| Runtime::ferry(self.gcc, device, &options.prebuilt, Profile::Release);
        let (mut rows, device) = match suite {
            Suite::Host => (rows::host(), Device::Host),
            Suite::Scale => {
                ensure!(crate::test::scale_counts().status()?.success(), "a count grows faster than it should");
                return Ok(());
            }
            Suite::Teams => (rows::teams(false), Device::Host),
            Suite::TwinTeams => (rows::teams(true), Device::Twin),
            Suite::Twin => (rows::twin(), Device::Twin),
            Suite::Cuda => (rows::cuda(), Device::Ptx),
            Suite::Ptx => (rows::ptx(), Device::Ptx),
            Suite::Warps => return warps::run(self.gcc),
            Suite::Whole => return whole::run(self.gcc, options),
            Suite::Profile => return tools::profile(self.gcc, self.stopwatch.rounds),
            Suite::Races => return tools::races(self.gcc, self.stopwatch.rounds),
            Suite::Compare => return tools::compare(self.gcc, self.stopwatch.rounds),
            Suite::Check => return tools::check(self.gcc, self.stopwatch.rounds),
        };
        rows.retain(|row| options.rows.is_empty() || options.rows.iter().any(|glob| glob.matches(row.name)));
        ensure!(!rows.is_empty(), "no row matches");
        let subject = match suite {
            Suite::Cuda => on_null_driver(ferry(Device::Host)?, &self.null_driver).with("FERRY_DEVICE", "cuda"),
            _ => ferry(device)?,
        };
        let title = suite.to_possible_value().expect("no suite is hidden");
        println!("\n{}", title.get_help().expect("each suite is described"));
        println!("{:<23}{:>10}{:>9} {:<18}{:<15}{:<7}peers, ns", "row", "ns", "ratio", "(quartiles)", "target", "near");
        let mut ratios = Vec::new();
        for row in &rows {
            match self.compare(suite, row, &subject, device) {
                Ok(ratio) => ratios.push(ratio),
                Err(error) => println!("{:<23}failed: {error:#}", row.name),
            }
        }
        if suite == Suite::Ptx && options.rows.is_empty() {
            self.compare_start(&subject)?;
        }
        ensure!(ratios.len() == rows.len(), "{} rows failed", rows.len() - ratios.len());
        if suite == Suite::Host && options.rows.is_empty() {
            let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            println!("geometric mean {}; target {}", figure(mean), verdict(mean, rows::HOST_MEAN_TARGET));
        }
        Ok(())
    }
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{value:.decimals$}")
}

pub fn verdict(value: f64, target: f64) -> String {
    format!("{} {}", figure(target), if value <= target { "met" } else { "MISSED" })
}

pub fn run(options: &Options) -> Result<()> {
    let gcc = Toolchain::find()?;
    let bench = Bench::new(&gcc, options.rounds.get())?;
    let suites = options.suite.as_ref().map_or(Suite::value_variants(), std::slice::from_ref);
    // A suite that fails does not keep the others from running.
    suites.iter().map(|&suite| bench.run(suite, options)).collect::<Vec<_>>().into_iter().collect()
}
