//! Builds the examples and runs them on the twin, as a user would, and shows a mistake being found.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use testkit::{Build, RunWithin, Toolchain, repository};

use crate::runtime::{self, Profile};

/// Each example's file, the flag for its programming model, and what it shows.
pub const EXAMPLES: [(&str, &str, &str); 4] = [
    ("heat.f90", "-fopenacc", "OpenACC's deep copy, reference counts and queues"),
    ("cg.c", "-fopenmp", "a solver that checkpoints by reverse offload"),
    ("integrate.cpp", "-fopenmp", "host function pointers, called on the device"),
    ("shapes.cpp", "-fopenmp", "virtual calls on mapped objects"),
];

const MISTAKE: &str = "tests/mistakes/stale-on-host-map-to.cpp";

pub fn run() -> Result<()> {
    let gcc = Toolchain::find()?;
    let ferry = runtime::ferry(Profile::Dev)?;
    for (file, model, shows) in EXAMPLES {
        println!("\nexamples/{file}: {shows}");
        let build = Build::new(&gcc, repository().join("examples").join(file));
        let program = build.flags(["-O2", "-g", model, "-foffload=disable", "-lm"]).program()?;
        println!("$ ferry run --device twin ./{}", program.file_name().unwrap_or_default().display());
        let mut command = Command::new(&ferry);
        let outcome =
            command.args(["run", "--device", "twin"]).arg(program).run_merged_within(Duration::from_secs(300))?;
        print!("{}", outcome.stdout);
        ensure!(outcome.succeeded(), "{file} failed: {}", outcome.ending());
    }
    println!("\nAll {} examples passed their own checks on the twin.", EXAMPLES.len());

    println!("\n{MISTAKE} forgets to bring its results back. On the host, and on libgomp without a GPU, it passes.");
    let build = Build::new(&gcc, repository().join(MISTAKE));
    let program = build.flags(["-g", "-fopenmp", "-foffload=disable"]).program()?;
    println!("$ ferry check ./{}", program.file_name().unwrap_or_default().display());
    let mut command = Command::new(&ferry);
    let outcome =
        command.arg("check").arg(program).current_dir(repository()).run_merged_within(Duration::from_secs(300))?;
    print!("{}", outcome.stdout);
    ensure!(outcome.stdout.contains("error[stale-on-host]"), "the mistake was not found: {}", outcome.ending());
    Ok(())
}
