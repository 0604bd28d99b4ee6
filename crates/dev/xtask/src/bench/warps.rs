//! What filling the warps does to the counts of the benchmark's kernels, on ptx.

use std::process::Command;

use anyhow::{Context, Result};
use report::profile::{KernelCounts, Profile as Saved};
use testkit::{Build, Toolchain, checked};

use super::rows::{KERNELS, SIMD_KERNELS, Source};
use super::{figure, source, verdict};
use crate::runtime::{self, Profile};

const INSTRUCTIONS_TARGET: f64 = 1.0 / 16.0;
const SECTORS_TARGET: f64 = 1.25;

pub fn run(gcc: &Toolchain) -> Result<()> {
    let (ferry, folder) = (runtime::ferry(Profile::Release)?, tempfile::tempdir()?);
    let counts = |Source(file, flags), row: &str, fills| -> Result<KernelCounts> {
        let for_nvptx = ["-O2", "-foffload=nvptx-none", "-foffload-options=-lm"];
        let program = Build::new(gcc, source(file)).flags(for_nvptx).flags(flags.iter().copied()).program()?;
        let (mut command, json) = (Command::new(&ferry), folder.path().join("profile.json"));
        command.args(["profile", "--device", "ptx", "--waste", "off", "--json"]).args([&json, &program]).arg(row);
        checked(command.envs([("BENCH_ROUNDS", "1"), ("FERRY_FILL_WARPS", fills)]))?;
        serde_json::from_slice::<Saved>(&std::fs::read(json)?)?.total.kernel.context("ptx has counted nothing")
    };
    println!(
        "\nFilled kernels: their instructions over those with the pass off, and their sectors over those with `simd`"
    );
    for name in ["triad", "stencil", "nbody", "reduction"] {
        let (filled, left) = (counts(KERNELS, name, "on")?, counts(KERNELS, name, "off")?);
        let simd = counts(SIMD_KERNELS, &format!("simd_{name}"), "on")?;
        let [instructions, sectors] = [
            (filled.warp_instructions as f64 / left.warp_instructions as f64, INSTRUCTIONS_TARGET),
            (filled.global_sectors as f64 / simd.global_sectors as f64, SECTORS_TARGET),
        ]
        .map(|(ratio, target)| format!("{}, target {}", figure(ratio), verdict(ratio, target)));
        println!("{name:<12}{instructions:<32}{sectors}");
    }
    Ok(())
}
