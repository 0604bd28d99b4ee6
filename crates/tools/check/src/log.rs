//! The file that findings and the summary are appended to.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use events::{DeviceView, Frame};
use report::findings::{Finding, Kind, Record, Severity, Summary};

const MOST_FINDINGS: usize = 1000;

pub struct Log {
    path: PathBuf,
    /// The counts since the summary was last written.
    pub summary: Summary,
    launches: u64,
    seen: BTreeSet<(Kind, Severity, Vec<Frame>)>,
    /// `FERRY_CHECK_STOP`.
    pub stops_at_error: bool,
}

impl Log {
    pub fn new() -> Self {
        let path = PathBuf::from(std::env::var_os("FERRY_CHECK").unwrap_or_default());
        let stops_at_error = sys::env::setting("FERRY_CHECK_STOP", sys::env::parse_bool).unwrap_or(false);
        // Absolute, because the program may change its working directory.
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { path, summary: Summary::default(), launches: 0, seen: BTreeSet::new(), stops_at_error }
    }

    /// The file is opened each time, because a program may close descriptors that it did not open.
    fn write(&self, record: &Record) {
        let file = std::fs::OpenOptions::new().append(true).create(true).open(&self.path);
        if let Err(error) = file.and_then(|mut file| file.write_all(record.to_line().as_bytes())) {
            sys::diagnostics::warn(format_args!(
                "cannot write to {}: {error}; the record was {record:?}",
                self.path.display()
            ));
        }
    }

    /// Writes a finding unless it is a repeat. Returns whether it did.
    pub fn add(&mut self, finding: &Finding, stack: Vec<Frame>) -> bool {
        let is_new = self.seen.len() < MOST_FINDINGS && self.seen.insert((finding.kind, finding.severity, stack));
        is_new.then(|| self.write(&Record::Finding(Box::new(finding.clone())))).is_some()
    }

    pub fn write_summary(&mut self) {
        let summary = std::mem::take(&mut self.summary);
        if summary != Summary::default() {
            self.write(&Record::Summary(summary));
        }
    }

    pub fn count_launch(&mut self, on: &dyn DeviceView) {
        self.launches += 1;
        match on.inspector() {
            Some(_) => self.summary.launches += 1,
            None if self.launches == 1 => {
                self.summary.limits.push(format!("accesses on {on} cannot be watched: use the twin or ptx"))
            }
            None => {}
        }
        // So that a crash does not make it seem that nothing ran.
        if self.launches == 1 {
            self.write_summary();
        }
    }

    /// A program shows most of its mistakes in its first iterations.
    pub fn is_early_launch(&self) -> bool {
        self.launches <= 64
    }
}
