//! `ferry check`: runs a program with the checker on, and shows what it has logged.

mod complete;
mod fold;
pub mod show;
mod suppress;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use report::findings::{Report, Severity};
use report::job::Rank;

use fold::fold;
use suppress::Suppressions;

use crate::launch::{Device, Launch};
use crate::output::{self, Output};
use crate::{child, inputs};

/// Another process or a network card cannot read the pages that the checker protects. These settings make Open MPI,
/// UCX, MPICH and libfabric copy each message in its own rank, where the checker sees that too.
const MPI_SETTINGS: [(&str, &str); 7] = [
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "emulated"),
    ("OMPI_MCA_smsc", "^cma,knem,xpmem"),
    ("UCX_RNDV_THRESH", "inf"),
    ("UCX_ZCOPY_THRESH", "inf"),
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("MPIR_CVAR_CH4_XPMEM_ENABLE", "0"),
    ("FI_SHM_DISABLE_CMA", "1"),
];

#[derive(Clone, Copy, ValueEnum)]
enum Watch {
    /// Small runs exactly, large ones by sampling
    Budget,
    /// Every access to a suspect page, however long that takes
    All,
}

#[derive(Args)]
pub struct Verdict {
    /// Let a warning fail the run too
    #[arg(long, env = "FERRY_WARNINGS_AS_ERRORS", value_parser = BoolishValueParser::new())]
    warnings_as_errors: bool,
    /// The exit status when an error was found
    #[arg(long, value_name = "N", env = "FERRY_ERROR_EXITCODE", default_value_t = 1)]
    error_exitcode: u8,
}

impl Verdict {
    /// The exit status, if the findings decide it.
    pub fn failure(&self, report: &Report) -> Option<ExitCode> {
        let warnings = if self.warnings_as_errors { report.count(Severity::Warning) } else { 0 };
        (report.count(Severity::Error) + warnings > 0 && self.error_exitcode != 0).then(|| self.error_exitcode.into())
    }
}

#[derive(Args)]
pub struct Check {
    /// Also write the findings to this file, as JSON. In a name, %r is the rank and %p the process
    #[arg(long, value_name = "FILE", env = "FERRY_JSON")]
    json: Option<PathBuf>,
    /// Leave out the findings that this file lists
    #[arg(long, value_name = "FILE", env = "FERRY_SUPPRESS")]
    suppress: Option<PathBuf>,
    /// Add this run's findings to a suppression file
    #[arg(long, value_name = "FILE", env = "FERRY_WRITE_SUPPRESSIONS")]
    write_suppressions: Option<PathBuf>,
    /// How much to watch
    #[arg(long, value_enum, ignore_case = true, env = "FERRY_WATCH", default_value = "budget")]
    watch: Watch,
    #[command(flatten)]
    verdict: Verdict,
    /// Stop the program at the first error, for gdb to attach
    #[arg(long, env = "FERRY_CHECK_STOP", value_parser = BoolishValueParser::new())]
    stop: bool,
    #[command(flatten)]
    launch: Launch,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        match self.launch.device {
            Device::Auto | Device::Twin | Device::Ptx => {}
            _ => bail!("only the twin and ptx can be checked: leave out --device, or give one of those"),
        }
        let suppressions = self.suppress.as_deref().map(Suppressions::read).transpose()?.unwrap_or_default();
        let json = self.json.as_deref().map(Output::named).transpose()?;
        let new_suppressions = self.write_suppressions.as_deref().map(Output::named).transpose()?;
        inputs::ensure_distinct(json.iter().chain(&new_suppressions))?;
        inputs::ensure_kept(&self.launch.inputs(), json.iter().chain(&new_suppressions))?;
        // --write-suppressions only adds to its file, which may be that of --suppress but must be of that kind.
        inputs::ensure_kept(self.suppress.as_slice(), &json)?;
        new_suppressions.iter().try_for_each(|file| suppress::extended(file.path(), &[]).map(drop))?;
        let log = output::in_memory().context("cannot create a file for the findings")?;
        let mut command = self.launch.command()?;
        command.env("FERRY_CHECK", output::path_of(&log)).env("FERRY_CHECK_STOP", self.stop.to_string());
        command.env("FERRY_WATCH", if matches!(self.watch, Watch::All) { "all" } else { "budget" });
        command.envs(MPI_SETTINGS);
        let status = child::run(command, &self.launch.command_line[0])?;

        let mut report = Report::from_log(&String::from_utf8_lossy(&std::fs::read(output::path_of(&log))?));
        complete::complete(&mut report.findings);
        if report.job.is_empty() {
            report.job.extend(Rank::own());
        }
        report.unused_suppressions = suppressions.unused(&report.findings);
        report.suppressed = report.findings.extract_if(.., |finding| suppressions.cover(finding)).count() as u64;
        // A consequence comes to light once its cause is suppressed, so it needs a line too.
        let unfolded = report.findings.clone();
        fold(&mut report.findings);
        // The files come first: once one rank has failed, the others' time is short.
        let saved = json.map(|json| json.write_json(&report)).transpose();
        crate::show::to_stderr(&show::report(&report));
        saved?;
        new_suppressions.map(|file| file.write(suppress::extended(file.path(), &unfolded)?)).transpose()?;
        Ok(self.verdict.failure(&report).unwrap_or_else(|| child::exit_code(status)))
    }
}

/// A finding that several of them share becomes one, which lists the ranks.
pub fn merged(mut reports: Vec<Report>) -> Report {
    reports.sort_by(|a, b| a.job.cmp(&b.job));
    let mut all = Report::default();
    all.unused_suppressions.extend(reports.iter().take(1).flat_map(|first| first.unused_suppressions.clone()));
    for report in reports {
        all.unused_suppressions.retain(|rule| report.unused_suppressions.contains(rule));
        all.findings.extend(report.findings);
        all.summary.add(report.summary);
        all.suppressed = all.suppressed.saturating_add(report.suppressed);
        all.job.extend(report.job);
    }
    fold(&mut all.findings);
    all
}
