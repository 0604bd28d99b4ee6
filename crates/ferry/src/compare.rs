//! `ferry compare`: runs each region on the host too, and shows where the results differ.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use report::findings::ToolName;

use crate::check::Findings;
use crate::launch::{Device, Launch};

#[derive(Args)]
pub struct Compare {
    /// Let numbers pass that differ by this share of the larger. Any of these three replaces the defaults
    #[arg(long, value_name = "SHARE", env = "FERRY_REL", value_parser = tolerance)]
    rel: Option<f64>,
    /// Let numbers pass that differ by this much
    #[arg(long, value_name = "AMOUNT", env = "FERRY_ABS", value_parser = tolerance)]
    abs: Option<f64>,
    /// Let numbers pass that are this many floating-point numbers apart
    #[arg(long, value_name = "N", env = "FERRY_ULPS")]
    ulps: Option<u64>,
    #[command(flatten)]
    findings: Findings,
    #[command(flatten)]
    launch: Launch,
}

/// Fortran writes `1d-9`.
fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().to_lowercase().replace('d', "e").parse().ok();
    number
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("it must be a number that is not negative, such as 1e-9")
}

impl Compare {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            self.launch.device != Device::Host,
            "the host cannot be compared with itself: leave out --device, or name a device"
        );
        let given = [
            ("FERRY_REL", self.rel.map(|it| it.to_string())),
            ("FERRY_ABS", self.abs.map(|it| it.to_string())),
            ("FERRY_ULPS", self.ulps.map(|it| it.to_string())),
        ];
        let variables = given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        self.findings.collect(ToolName::Compare, &self.launch, variables, |_| {})
    }
}
