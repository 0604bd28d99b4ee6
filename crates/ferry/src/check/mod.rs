//! `ferry check`: runs a program with the checker on, and shows what it has logged.

mod coverage;
pub mod diagnose;
mod fold;
mod sarif;
pub mod show;
mod suppress;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;
use report::findings::{Finding, Kind, Report, Severity, Summary, ToolName, watched_names};
use report::job::Rank;

use fold::fold;
use suppress::Suppressions;

use crate::launch::{Device, Launch};
use crate::locations::{Locations, own_place};
use crate::output::{self, Output};
use crate::{child, inputs, live};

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

#[derive(Args)]
pub struct Verdict {
    /// Let a warning fail the run too
    #[arg(long, env = "FERRY_WARNINGS_AS_ERRORS", value_parser = BoolishValueParser::new())]
    warnings_as_errors: bool,
    /// Fail a run that was not checked completely, or in which no region ran on a device
    #[arg(long, env = "FERRY_REQUIRE_COMPLETE", value_parser = BoolishValueParser::new())]
    require_complete: bool,
    /// The exit status when an error was found
    #[arg(long, value_name = "N", env = "FERRY_ERROR_EXITCODE", default_value_t = 1)]
    error_exitcode: u8,
}

impl Verdict {
    /// The exit status, if the findings decide it.
    pub fn failure(&self, report: &Report) -> Option<ExitCode> {
        let warnings = if self.warnings_as_errors { report.count(Severity::Warning) } else { 0 };
        let has_failed =
            report.count(Severity::Error) + warnings > 0 || self.require_complete && !report.summary.complete;
        (has_failed && self.error_exitcode != 0).then(|| self.error_exitcode.into())
    }
}

/// What becomes of a run's findings.
#[derive(Args)]
pub struct Findings {
    /// Also write the findings to this file, as JSON. In a name, %r is the rank and %p the process
    #[arg(long, value_name = "FILE", env = "FERRY_JSON")]
    json: Option<PathBuf>,
    /// Also write them to this file as SARIF, for a code review
    #[arg(long, value_name = "FILE", env = "FERRY_SARIF")]
    sarif: Option<PathBuf>,
    /// Leave out the findings that this file lists
    #[arg(long, value_name = "FILE", env = "FERRY_SUPPRESS")]
    suppress: Option<PathBuf>,
    /// Add this run's findings to a suppression file
    #[arg(long, value_name = "FILE", env = "FERRY_WRITE_SUPPRESSIONS")]
    write_suppressions: Option<PathBuf>,
    #[command(flatten)]
    verdict: Verdict,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    findings: Findings,
    /// Watch these variables exactly, however long that takes; `all` for every one
    #[arg(long, value_name = "NAME", env = "FERRY_WATCH", value_delimiter = ',')]
    watch: Vec<String>,
    /// Do not look for races and unset private variables, which is faster on ptx
    #[arg(long, env = "FERRY_NO_RACES", value_parser = BoolishValueParser::new())]
    no_races: bool,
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
        let watch = self.watch.join(",");
        let own = [
            ("FERRY_CHECK_STOP", self.stop.to_string()),
            ("FERRY_NO_RACES", self.no_races.to_string()),
            ("FERRY_WATCH", watch.clone()),
        ];
        let variables = own.into_iter().chain(MPI_SETTINGS.map(|(name, value)| (name, value.into()))).collect();
        self.findings.collect(ToolName::Check, &self.launch, variables, |Summary { watched, limits, .. }| {
            let unknown = watched_names(&watch).into_iter().filter(|name| name != "all" && !watched.contains(name));
            limits.extend(
                unknown.map(|name| format!("--watch: no mapped data is named `{name}`, or the build lacks -g")),
            );
        })
    }
}

impl Findings {
    /// Runs the program with a tool and these variables. `complete` adds to the summary.
    pub fn collect(
        &self,
        tool: ToolName,
        launch: &Launch,
        variables: Vec<(&str, String)>,
        complete: impl FnOnce(&mut Summary),
    ) -> Result<ExitCode> {
        let suppressions = self.suppress.as_deref().map(Suppressions::read).transpose()?.unwrap_or_default();
        let json = self.json.as_deref().map(Output::named).transpose()?;
        let sarif = self.sarif.as_deref().map(Output::named).transpose()?;
        let new_suppressions = self.write_suppressions.as_deref().map(Output::named).transpose()?;
        inputs::ensure_distinct(json.iter().chain(&sarif).chain(&new_suppressions))?;
        inputs::ensure_kept(&launch.inputs(), json.iter().chain(&sarif).chain(&new_suppressions))?;
        // --write-suppressions only adds to its file, which may be that of --suppress but must be of that kind.
        inputs::ensure_kept(self.suppress.as_slice(), json.iter().chain(&sarif))?;
        new_suppressions.iter().try_for_each(|file| suppress::extended(file.path(), &[]).map(drop))?;
        let log = output::in_memory().context("cannot create a file for the findings")?;
        let mut command = launch.command()?;
        let [own, other] =
            if tool == ToolName::Check { ["FERRY_CHECK", "FERRY_COMPARE"] } else { ["FERRY_COMPARE", "FERRY_CHECK"] };
        command.env(own, output::path_of(&log)).env_remove(other).envs(variables);
        let (log, mut shown) = (output::path_of(&log), None);
        let status = live::run(command, &launch.command_line[0], || {
            if shown.is_none() {
                let mut findings = read_log(&log).unwrap_or_default().findings.into_iter();
                shown = findings.find(|finding| finding.severity == Severity::Error && !suppressions.cover(finding));
                shown.iter().for_each(|first| crate::show::to_stderr(&show::first(first)));
            }
        })?;

        let mut report = read_log(&log)?;
        note_signal(&mut report, status);
        report.summary.tool = tool;
        complete(&mut report.summary);
        coverage::judge(&mut report.summary);
        if report.job.is_empty() {
            report.job.extend(Rank::own());
        }
        report.unused_suppressions = suppressions.unused(&report.findings);
        report.suppressed = report.findings.extract_if(.., |finding| suppressions.cover(finding)).count() as u64;
        // A consequence comes to light once its cause is suppressed, so it needs a line too.
        let unfolded = report.findings.clone();
        fold(&mut report.findings);
        // The files come first: once one rank has failed, the others' time is short.
        let saved = save(&report, json, sarif);
        crate::show::to_stderr(&show::report(&report, shown.as_ref()));
        saved?;
        new_suppressions.map(|file| file.write(suppress::extended(file.path(), &unfolded)?)).transpose()?;
        Ok(self.verdict.failure(&report).unwrap_or_else(|| child::exit_code(status)))
    }
}

/// One file's failure does not keep the other from being written.
pub fn save(report: &Report, json: Option<Output>, sarif: Option<Output>) -> Result<()> {
    let written = [json.map(|file| file.write_json(report)), sarif.map(|file| file.write_json(&sarif::of(report)))];
    written.into_iter().flatten().collect()
}

/// With source lines.
fn read_log(log: &Path) -> Result<Report> {
    let (mut report, mut places) =
        (Report::from_log(&String::from_utf8_lossy(&std::fs::read(log)?)), Locations::default());
    for finding in &mut report.findings {
        // A related line of a device image needs the host's places too, to find its file.
        for related in &mut finding.related {
            let stack = places.expand_stack(&[std::slice::from_ref(&related.place), &finding.stack].concat());
            related.place = own_place(&stack[..places.expand(&related.place).len().min(stack.len())]);
        }
        finding.stack = places.expand_stack(&finding.stack);
        finding.place = own_place(&finding.stack);
        finding.variable = finding.variable.take().or_else(|| places.variable(finding.data.as_ref()?));
    }
    Ok(report)
}

/// The library reports a crash with its line, unless it could not have the signal.
fn note_signal(report: &mut Report, status: ExitStatus) {
    const CRASHES: [libc::c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
    let is_told = report.findings.iter().any(|finding| finding.kind == Kind::Crash);
    let Some(signal) = status.signal().filter(|_| !is_told) else { return };
    let message = format!("the program was ended by signal {signal}");
    report.summary.has_blind_spot = true;
    report.summary.limits.push("the program did not run to its end".into());
    report
        .findings
        .extend(CRASHES.contains(&signal).then(|| Finding::new(Kind::Crash, Severity::Error, message, Vec::new())));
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
    coverage::judge(&mut all.summary);
    all
}
