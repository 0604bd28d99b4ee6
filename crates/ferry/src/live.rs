//! Answers the library's [requests](report::live) while the program runs.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use report::live::{Request, VARIABLE};
use rustix::net::{Shutdown, shutdown, sockopt};

use crate::check::diagnose::Sources;
use crate::child;
use crate::locations::Locations;
use crate::names::Names;

/// A process that has been stopped in mid-request must not hold the others up for good.
const PATIENCE: Duration = Duration::from_secs(10);

/// What has been read for earlier answers.
#[derive(Default)]
struct Knowledge {
    names: Names,
    places: Locations,
    sources: Sources,
}

/// As [`child::run`]. `show` is called when the log has a new error.
pub fn run(mut command: Command, name: &OsStr, mut show: impl FnMut() + Send) -> Result<ExitStatus> {
    let address = format!("ferry-{:x}", RandomState::new().hash_one(std::process::id()));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?);
    let listener = listener.context("cannot open a socket for the program's questions")?;
    command.env(VARIABLE, address);
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || {
            let mut knowledge = Knowledge::default();
            // A request that fails goes without an answer, and so its data without a name.
            listener.incoming().map_while(Result::ok).for_each(|it| _ = serve(&it, &mut knowledge, &mut show));
            // Whoever asks from now on must be refused, and not kept waiting.
            shutdown(&listener, Shutdown::Both)
        })?;
        let status = child::run(command, name);
        shutdown(&listener, Shutdown::Both)?;
        status
    })
}

fn serve(
    stream: &UnixStream,
    Knowledge { names, places, sources }: &mut Knowledge,
    show: &mut impl FnMut(),
) -> Result<()> {
    // Any user can connect to an abstract address.
    let peer = sockopt::socket_peercred(stream)?;
    ensure!(peer.uid == rustix::process::geteuid(), "another user's process");
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    match serde_json::from_str(&line)? {
        Request::Show => show(),
        Request::Diagnose(case) => serde_json::to_writer(stream, &sources.diagnose(&case, places))?,
        Request::Name(question) => {
            // The process's own entry is empty once its main thread has ended.
            let threads = std::fs::read_dir(format!("/proc/{}/task", peer.pid.as_raw_pid()))?;
            let memory = File::open(threads.last().context("it has gone")??.path().join("mem"))?;
            serde_json::to_writer(stream, &names.answer(&question, &memory, places))?;
        }
    }
    Ok(())
}
