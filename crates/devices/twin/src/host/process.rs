//! The twin's process, from its start to its end.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use device::{Error, Result};
use sys::lock;

use super::death::{self, Ending};
use super::files::{Kept, above_streams};
use super::inspect::Inspector;
use super::keeper::Pids;
use super::memory::Memory;
use super::output::Output;
use super::spawn::{audit_library, spawn};
use crate::channel::{Channel, Endpoint, Words};
use crate::device::LAYOUTS_COLLIDE;
use crate::protocol::{Handover, MAILBOXES};

/// How often a sleeping host looks whether its twin is still there.
const LIFE_CHECK: Duration = Duration::from_millis(25);
/// Random layouts seldom collide, and never do this many times in a row.
const STARTS: usize = 8;

pub struct Process {
    pub number: usize,
    pub memory: Memory,
    socket: Kept,
    output: Output,
    /// Stays open, because a debugger finds the twin's copy by way of this descriptor.
    _audit_library: Kept,
    pub pids: Pids,
    /// There under `ferry check`.
    pub inspector: Option<Inspector>,
    ending: Mutex<Option<Ending>>,
    mailboxes: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Process {
    pub fn start(number: usize, count: usize) -> Result<Self> {
        let cannot = |error: io::Error| Error::new(format_args!("cannot start device {number} (twin): {error}"));
        let (mut memory, file) = Memory::new(number).map_err(cannot)?;
        for _ in 0..STARTS {
            let (socket, theirs) = UnixStream::pair().map_err(cannot)?;
            let socket = above_streams(socket).and_then(Kept::new).map_err(cannot)?;
            let theirs = above_streams(theirs).map_err(cannot)?;
            let (output, _audit_library) = (Output::new().map_err(cannot)?, audit_library().map_err(cannot)?);
            let range = memory.device_range();
            let (memory_fd, socket_fd) = (file.as_raw_fd() as u64, theirs.as_raw_fd() as u64);
            let handover = Handover {
                number: number as u64,
                count: count as u64,
                memory_fd,
                socket_fd,
                base: range.start.0 as u64,
                len: range.len as u64,
                host: std::process::id().into(),
                is_watched: events::needs(events::Needs::GUARD_PAGES).into(),
            };
            let pids = spawn(handover, output.descriptors(), &_audit_library).map_err(cannot)?;
            let (ending, mailboxes, is_stopped) = Default::default();
            let inspector = None;
            let process =
                Self { number, memory, socket, output, _audit_library, pids, inspector, ending, mailboxes, is_stopped };
            match process.receive(&process.memory.control().greeting, &mut Endpoint::default()) {
                Ok(_) if handover.is_watched == 0 => return Ok(process),
                Ok(_) => return Ok(Self { inspector: Some(Inspector::new(&process).map_err(cannot)?), ..process }),
                Err(_) if process.ending() == Some(Ending::Exited(LAYOUTS_COLLIDE)) => memory = process.memory,
                Err(error) => return Err(error.note("it was starting, and had not run any of the program's regions")),
            }
        }
        Err(cannot(io::Error::other("it has no room for the device's memory")))
    }

    /// Has the twin start a thread for a new mailbox, and returns the mailbox's number.
    pub fn add_mailbox(&self) -> Result<usize> {
        let mailbox = self.mailboxes.fetch_add(1, Ordering::Relaxed);
        if mailbox >= MAILBOXES {
            return Err(Error::new(format_args!(
                "more than {MAILBOXES} threads have work on device {} (twin) at once",
                self.number
            )));
        }
        let socket = self.socket.get().map_err(|error| self.failure(error))?;
        let message = (mailbox as u32).to_ne_bytes();
        // A failure means that the twin has gone, which the first wait reports.
        _ = rustix::io::retry_on_intr(|| rustix::net::send(socket, &message, rustix::net::SendFlags::NOSIGNAL));
        Ok(mailbox)
    }

    /// Waits for a message from the twin, or for its death, and passes on what it has printed until then.
    #[inline]
    pub fn receive(&self, channel: &Channel, endpoint: &mut Endpoint) -> Result<Words> {
        let words = channel.receive(endpoint, Some((LIFE_CHECK, &|| self.check_life())))?;
        self.output.pass_on().map_err(|error| self.failure(error))?;
        Ok(words)
    }

    #[cold]
    fn check_life(&self) -> Result<()> {
        let ending = self.ending();
        // Another thread has stopped the twin because the process is exiting, which is no error.
        if self.is_stopped.load(Ordering::Acquire) {
            return Ok(());
        }
        // If the program has closed the socket, the twin has ended because of that. Report this cause first.
        self.socket.get().and_then(|_| self.output.pass_on_all()).map_err(|error| self.failure(error))?;
        ending.map_or(Ok(()), |ending| Err(death::explain(self, ending)))
    }

    #[cold]
    fn failure(&self, why: io::Error) -> Error {
        Error::new(format_args!("device {} (twin) cannot go on: {why}", self.number))
    }

    fn ending(&self) -> Option<Ending> {
        let mut ending = lock(&self.ending);
        *ending = ending.or_else(|| self.reap(libc::WNOHANG));
        *ending
    }

    fn reap(&self, options: c_int) -> Option<Ending> {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        match unsafe { libc::waitpid(self.pids.child, &mut status, options | libc::__WALL) } {
            0 => None,
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => self.reap(options),
            // The program ignores SIGCHLD, or has collected the status itself.
            -1 => Some(Ending::Unknown),
            _ => Some(match self.pids.status_of_twin(status) {
                status if libc::WIFSIGNALED(status) => Ending::Killed(libc::WTERMSIG(status)),
                status => Ending::Exited(libc::WEXITSTATUS(status)),
            }),
        }
    }

    /// The twin has written its output out after each region, so there is nothing to wait for.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        let mut ending = lock(&self.ending);
        *ending = ending.or_else(|| self.reap(libc::WNOHANG)).or_else(|| {
            // SAFETY: the twin was there a moment ago, so the number is not yet another's.
            unsafe { libc::kill(self.pids.twin, libc::SIGKILL) };
            self.reap(0)
        });
        // A program may close every descriptor before it exits.
        _ = self.output.pass_on_all();
    }

    /// A forked child that kept the socket would keep the twin from noticing that its host has exited.
    pub fn abandon(&self) {
        self.socket.close();
    }
}
