//! The file that findings and the summary are appended to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use sys::{HostAddr, PAGE, host_memory};

use crate::findings::{Counts, Finding, Record, Summary, ToolName};

pub struct Log {
    path: PathBuf,
    /// Its counts are the process's. The rest is what has yet to be written.
    pub summary: Summary,
    /// The counts have a line of their own, which is rewritten in place, so that they survive any end.
    counts_line: Option<Option<HostAddr>>,
    published: Counts,
    limits: BTreeSet<String>,
}

impl Log {
    /// `variable` has its path.
    pub fn new(variable: &str, tool: ToolName) -> Self {
        let path = PathBuf::from(std::env::var_os(variable).unwrap_or_default());
        // Absolute, because the program may change its working directory.
        let path = std::path::absolute(&path).unwrap_or(path);
        let (counts_line, published, limits) = Default::default();
        Self { path, summary: Summary { tool, ..Summary::default() }, counts_line, published, limits }
    }

    /// The file is opened each time, because a program may close descriptors that it did not open.
    fn append(&self, line: &str) -> Option<File> {
        let file = std::fs::OpenOptions::new().read(true).append(true).create(true).open(&self.path);
        let warn = |error: &_| {
            sys::diagnostics::warn(format_args!(
                "cannot write to {}: {error}; the record was {line}",
                self.path.display()
            ))
        };
        file.and_then(|mut file| file.write_all(line.as_bytes()).map(|()| file)).inspect_err(warn).ok()
    }

    pub fn add(&mut self, finding: Finding) {
        self.append(&Record::Finding(Box::new(finding)).to_line());
    }

    /// Something that a reader of the summary should know.
    pub fn caveat(&mut self, text: &str) {
        self.summary.limits.extend(self.limits.insert(text.into()).then(|| text.into()));
    }

    /// Something that makes the check incomplete.
    pub fn blind(&mut self, text: &str) {
        self.summary.has_blind_spot |= !self.limits.contains(text);
        self.caveat(text);
    }

    pub fn publish_counts(&mut self) {
        let counts = self.summary.counts();
        let bare = Summary { tool: self.summary.tool, ..Summary::default() }.with_counts(counts);
        if self.summary != bare {
            let rest = std::mem::replace(&mut self.summary, bare);
            self.append(&Record::Summary(rest.with_counts(Counts::default())).to_line());
        }
        if std::mem::replace(&mut self.published, counts) != counts {
            let line = Summary::counts_line(self.summary.tool, counts);
            let place = self.counts_line.unwrap_or_else(|| self.map_line(&line));
            // SAFETY: the line lies there, and always has this length.
            self.counts_line.insert(place).inspect(|&place| unsafe { host_memory::write(place, line.as_bytes()) });
        }
    }

    /// `None` for a log that is no plain file.
    fn map_line(&self, line: &str) -> Option<HostAddr> {
        self.path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let mut file = self.append(line)?;
        let start = (file.stream_position().ok()? as usize).checked_sub(line.len())?;
        let (access, len) = (libc::PROT_READ | libc::PROT_WRITE, start % PAGE + line.len());
        // SAFETY: the mapping is new.
        let pages = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                len,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                (start / PAGE * PAGE) as i64,
            )
        };
        (pages != libc::MAP_FAILED).then(|| HostAddr::of(pages).plus(start % PAGE))
    }

    pub fn finish(&mut self) {
        self.publish_counts();
        if self.counts_line.take_if(|place| place.is_none()).is_some() {
            self.append(&Summary::counts_line(self.summary.tool, self.published));
            self.published = Counts::default();
            self.summary = std::mem::take(&mut self.summary).with_counts(self.published);
        }
    }
}
