//! The findings of `ferry check` and `ferry compare`.
//!
//! The library appends one [`Record`] to a log for each, at once, so that they survive a crash. It knows only code
//! addresses. The command adds source lines, folds repeats, and saves a [`Report`].

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::Rank;

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    UnmappedAccess,
    OutOfBounds,
    UseAfterUnmap,
    DevicePointerOnHost,
    Uninitialized,
    StaleOnDevice,
    StaleOnHost,
    MissingWait,
    NotIndirect,
    NotPresent,
    PartialOverlap,
    Refcount,
    FreedWhileMapped,
    Leak,
    ReadOnly,
    Race,
    Mismatch,
    Crash,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// A place in the program: an address as the linker saw it, a source line, or both. Paths are
/// [encoded](crate::path).
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLocation {
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
}

impl SourceLocation {
    pub fn is_fortran(&self) -> bool {
        let extension = self.file.as_ref().and_then(|file| std::path::Path::new(file).extension());
        extension.is_some_and(|extension| extension.to_string_lossy().starts_with(['f', 'F']))
    }

    /// What two places have in common if they are one to the reader: the line or, without one, the address.
    pub fn spot(&self) -> (Option<&str>, Option<u32>, Option<u64>) {
        match self.line {
            Some(_) => (self.file.as_deref(), self.line, None),
            None => (self.object.as_deref(), None, self.address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Related {
    pub message: String,
    #[serde(flatten)]
    pub place: SourceLocation,
}

/// The host data that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    pub start: u64,
    pub bytes: u64,
    /// Where it lies in an object, if it is static.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<SourceLocation>,
}

/// How a region's results differ. Numbers are text, because JSON has no NaN.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Counts the region's runs, from 1.
    pub run: u64,
    /// The subscripts of the first value that differs.
    pub index: Vec<i64>,
    pub host: String,
    pub device: String,
    /// How many values differ, of how many.
    pub count: u64,
    pub total: u64,
    pub most_absolute: String,
    pub most_relative: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub message: String,
    /// The first place on `stack` that is the program's own.
    #[serde(flatten)]
    pub place: SourceLocation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Data>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
    /// Innermost first.
    #[serde(default)]
    pub stack: Vec<SourceLocation>,
    #[serde(default)]
    pub related: Vec<Related>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// How many findings this one stands for: itself, its repeats and its consequences.
    #[serde(default)]
    pub count: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<u32>,
}

impl Finding {
    pub fn new(kind: Kind, severity: Severity, message: String, stack: Vec<SourceLocation>) -> Self {
        let (place, variable, data, mismatch, related, help, ranks) = Default::default();
        Self { kind, severity, message, place, variable, data, mismatch, stack, related, help, count: 1, ranks }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolName {
    #[default]
    Check,
    Compare,
}

impl fmt::Display for ToolName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// How much of a run was checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub tool: ToolName,
    /// Regions that ran on a device that can be checked.
    pub launches: u64,
    /// Those of them that could not run on the host too, and so were not compared.
    pub run_once: u64,
    /// Pages of which only the first accesses were seen.
    pub sampled_pages: u64,
    /// Mappings that went unwatched for a part of the run or all of it.
    pub unwatched_mappings: u64,
    /// Kernels and copies that nothing orders after other work on the same data, whose accesses were not all traced.
    pub untraced_work: u64,
    /// What else a reader should know.
    pub limits: Vec<String>,
    /// Whether one of those is something that could not be watched.
    pub has_blind_spot: bool,
    /// Whether the program was built with `ferry flags --check`.
    pub has_hooks: bool,
    /// Whether a region ran where races were not looked for.
    pub lacks_race_check: bool,
    /// The names in `--watch` that some data had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<String>,
    /// Whether a region ran on a device, and every access to suspect data was seen. The command works this out.
    pub complete: bool,
    /// What would make it so.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to_complete: Vec<String>,
}

/// The numbers of a summary, of which all but the first say what was missed.
pub type Counts = [u64; 5];

impl Summary {
    pub fn counts(&self) -> Counts {
        [self.launches, self.run_once, self.sampled_pages, self.unwatched_mappings, self.untraced_work]
    }

    pub fn with_counts(self, [launches, run_once, sampled_pages, unwatched_mappings, untraced_work]: Counts) -> Self {
        Self { launches, run_once, sampled_pages, unwatched_mappings, untraced_work, ..self }
    }

    /// A line of the log whose length does not depend on the counts.
    pub fn counts_line(tool: ToolName, counts: Counts) -> String {
        let line = |counts| Record::Summary(Self { tool, ..Self::default() }.with_counts(counts)).to_line();
        format!("{:1$}\n", line(counts).trim_end(), line([u64::MAX; 5]).len())
    }

    pub fn add(&mut self, other: Self) {
        let (own, more) = (self.counts(), other.counts());
        *self = std::mem::take(self).with_counts(std::array::from_fn(|index| own[index].saturating_add(more[index])));
        self.tool = self.tool.max(other.tool);
        self.has_blind_spot |= other.has_blind_spot;
        self.has_hooks |= other.has_hooks;
        self.lacks_race_check |= other.lacks_race_check;
        for (own, more) in [(&mut self.limits, other.limits), (&mut self.watched, other.watched)] {
            own.extend(more);
            own.sort();
            own.dedup();
        }
    }
}

/// The names in `FERRY_WATCH`, in lower case and with `.` before each member. `budget` stands for none.
pub fn watched_names(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace("->", ".").replace('%', ".");
    let words = text.split(|letter: char| letter.is_whitespace() || ",\"'`".contains(letter));
    words.filter(|word| !["", "budget"].contains(word)).map(Into::into).collect()
}

/// A summary says what is new since the process's last one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    Finding(Box<Finding>),
    Summary(Summary),
}

/// One line of a log, which the ranks of a job may share.
#[derive(Serialize, Deserialize)]
struct Entry<R> {
    #[serde(flatten)]
    record: R,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Rank>,
}

impl Record {
    pub fn to_line(&self) -> String {
        serde_json::to_string(&Entry { record: self, job: Rank::own() }).unwrap_or_default() + "\n"
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub summary: Summary,
    #[serde(default)]
    pub suppressed: u64,
    /// The suppressions that matched no finding, each as `FILE:LINE: RULE`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_suppressions: Vec<String>,
    /// The ranks that it covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub job: Vec<Rank>,
}

impl Default for Report {
    fn default() -> Self {
        let (findings, summary, suppressed, unused_suppressions, job) = Default::default();
        Self { version: VERSION, findings, summary, suppressed, unused_suppressions, job }
    }
}

impl Report {
    /// Skips a line that a crash or a full disk has cut short.
    pub fn from_log(log: &str) -> Self {
        let mut report = Self::default();
        for Entry { record, job } in log.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            report.job.extend(job);
            match record {
                Record::Finding(finding) => {
                    report.findings.push(Finding { ranks: Vec::from_iter(job.map(|job| job.rank)), ..*finding });
                }
                Record::Summary(summary) => report.summary.add(summary),
            }
        }
        report.job.sort();
        report.job.dedup();
        report
    }

    pub fn ranks(&self) -> Vec<u32> {
        BTreeSet::from_iter(self.job.iter().map(|job| job.rank)).into_iter().collect()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_was_cut_short_keeps_its_whole_lines() {
        let finding = Finding::new(Kind::StaleOnHost, Severity::Error, "a \"quoted\"\nname".into(), Vec::new());
        let line = Record::Finding(Box::new(finding.clone())).to_line();
        assert_eq!(Report::from_log(&format!("{line}{}", &line[..40])).findings, [finding]);
    }
}
