//! The twin's process, from its start to its end.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use offload::{Error, Result, lock};

use super::death::{self, Ending};
use super::files::{Kept, above_streams};
use super::inspect::Inspector;
use super::keeper::Family;
use super::memory::Memory;
use super::output::Output;
use super::spawn::{audit_library, spawn};
use crate::device::LAYOUTS_MET;
use crate::door::{Door, Turns, Words};
use crate::protocol::{Handover, LANES};

/// How often a sleeping host looks whether its twin is still there.
const LIFE_CHECK: Duration = Duration::from_millis(25);
/// Random layouts seldom meet, and never do this many times in a row.
const STARTS: usize = 8;

pub struct Process {
    pub number: usize,
    pub memory: Memory,
    socket: Kept,
    output: Output,
    /// Stays open, because a debugger finds the twin's copy by way of this descriptor.
    _audit_library: Kept,
    pub family: Family,
    /// There under `ferry check`.
    pub inspector: Option<Inspector>,
    ending: Mutex<Option<Ending>>,
    lanes: AtomicUsize,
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
                is_watched: offload::events::is_checking().into(),
            };
            let family = spawn(handover, output.descriptors(), &_audit_library).map_err(cannot)?;
            let (ending, lanes, is_stopped) = Default::default();
            let inspector = None;
            let process =
                Self { number, memory, socket, output, _audit_library, family, inspector, ending, lanes, is_stopped };
            match process.receive(&process.memory.control().greeting, &mut Turns::default()) {
                Ok(_) if handover.is_watched == 0 => return Ok(process),
                Ok(_) => return Ok(Self { inspector: Some(Inspector::new(&process).map_err(cannot)?), ..process }),
                Err(_) if process.ending() == Some(Ending::Exited(LAYOUTS_MET)) => memory = process.memory,
                Err(error) => return Err(error.note("it was starting, and had not run any of the program's regions")),
            }
        }
        Err(cannot(io::Error::other("it has no room for the device's memory")))
    }

    /// Has the twin start a thread for a new lane, and returns the lane's number.
    pub fn add_lane(&self) -> Result<usize> {
        let lane = self.lanes.fetch_add(1, Ordering::Relaxed);
        if lane >= LANES {
            return Err(Error::new(format_args!(
                "more than {LANES} threads have work on device {} (twin) at once",
                self.number
            )));
        }
        let socket = self.socket.get().map_err(|error| self.failure(error))?;
        let message = (lane as u32).to_ne_bytes();
        // SAFETY: the message outlives the call. A failure means that the twin has gone, which the first wait reports.
        while unsafe { libc::send(socket.as_raw_fd(), message.as_ptr().cast(), message.len(), libc::MSG_NOSIGNAL) } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        Ok(lane)
    }

    /// Waits for a message from the twin, or for its death, and passes on what it has printed until then.
    #[inline]
    pub fn receive(&self, door: &Door, turns: &mut Turns) -> Result<Words> {
        let words = door.receive(turns, Some((LIFE_CHECK, &|| self.check_life())))?;
        self.output.pass_on().map_err(|error| self.failure(error))?;
        Ok(words)
    }

    #[cold]
    fn check_life(&self) -> Result<()> {
        let ending = self.ending();
        // The process is exiting on another thread, and this one has nothing to add.
        if self.is_stopped.load(Ordering::Acquire) {
            return Ok(());
        }
        // The twin takes a closed socket for its host's end.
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
        match unsafe { libc::waitpid(self.family.child, &mut status, options | libc::__WALL) } {
            0 => None,
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => self.reap(options),
            // The program ignores SIGCHLD, or has collected the status itself.
            -1 => Some(Ending::Unknown),
            _ => Some(match self.family.twins_status(status) {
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
            unsafe { libc::kill(self.family.twin, libc::SIGKILL) };
            self.reap(0)
        });
        // A program may close every descriptor before it exits.
        _ = self.output.pass_on_all();
    }

    /// A forked child that kept the socket would keep the twin from noticing its host's end.
    pub fn abandon(&self) {
        self.socket.close();
    }
}
