//! Runs a command with a time limit, and leaves none of its processes behind.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, pidfd_open};

/// Output past this is dropped: a runaway test must not exhaust the harness's memory.
const MAX_OUTPUT: u64 = 16 << 20;

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// `None` when the time limit ended it.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// It ended by itself, and not with success.
    pub fn stopped(&self) -> bool {
        self.status.is_some_and(|status| !status.success())
    }

    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    pub fn ending(&self) -> String {
        match (self.code(), self.status.and_then(|status| status.signal())) {
            (Some(code), _) => format!("exit {code}"),
            (_, Some(signal)) => format!("signal {signal}"),
            _ => format!("timed out after {} s", self.elapsed.as_secs()),
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}[{}]", self.stdout, self.stderr, self.ending())
    }
}

pub trait RunWithin {
    fn run_within(&mut self, limit: Duration) -> Result<Outcome>;
    /// Both streams go to `stdout`, in the order of their writes.
    fn run_merged_within(&mut self, limit: Duration) -> Result<Outcome>;
}

impl RunWithin for Command {
    fn run_within(&mut self, limit: Duration) -> Result<Outcome> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        self.stderr(stderr.try_clone()?);
        let outcome = run(self, stdout, limit)?;
        Ok(Outcome { stderr: text_of(stderr)?, ..outcome })
    }

    fn run_merged_within(&mut self, limit: Duration) -> Result<Outcome> {
        let both = tempfile::tempfile()?;
        self.stderr(both.try_clone()?);
        run(self, both, limit)
    }
}

fn run(command: &mut Command, stdout: File, limit: Duration) -> Result<Outcome> {
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).process_group(0);
    // SAFETY: the closure makes two plain system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // In its own group the child misses the terminal's Ctrl-C, so it ends with the harness instead.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
        });
    }
    let start = Instant::now();
    let mut child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let ended = ends_by(&child, start + limit);
    let elapsed = start.elapsed();
    // The child is not reaped yet, so its id still names the group that it leads.
    _ = process::kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = child.wait()?;
    Ok(Outcome { status: ended?.then_some(status), stdout: text_of(stdout)?, stderr: String::new(), elapsed })
}

fn ends_by(child: &Child, deadline: Instant) -> Result<bool> {
    let fd = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))?;
    Ok(retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&left)))? == 1)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_run_past_its_limit_neither_succeeds_nor_stops() {
        let outcome = shell("echo early; sleep 60").run_within(Duration::from_millis(500)).unwrap();
        assert!(!outcome.succeeded() && !outcome.stopped());
    }

    #[test]
    fn merged_streams_keep_their_order() {
        let outcome = shell("echo 1; echo 2 >&2; echo 3; exit 7").run_merged_within(Duration::from_secs(60)).unwrap();
        assert_eq!((outcome.stdout.as_str(), outcome.code()), ("1\n2\n3\n", Some(7)));
    }
}
