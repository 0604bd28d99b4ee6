//! Describes the calling thread in the affinity format.

use super::process::with_globals;
use super::team;
use super::thread::Thread;
use crate::settings::format::{FORMAT_SYNTAX, expand};
use crate::settings::{self, runs};
use sys::cpus;
use sys::diagnostics::{self, fatal};

fn value_of(field: u8) -> String {
    let league = || Thread::current().member.get().local.league.get();
    match field {
        b't' => league().team.to_string(),
        b'T' => league().teams.to_string(),
        b'L' => team::level().to_string(),
        b'n' => team::thread_number().to_string(),
        b'N' => team::size().to_string(),
        b'a' => parent_number(),
        b'H' => rustix::system::uname().nodename().to_string_lossy().into(),
        b'P' => std::process::id().to_string(),
        // SAFETY: `pthread_self` has no precondition.
        b'i' => format!("{:#x}", unsafe { libc::pthread_self() }),
        _ => processors(),
    }
}

fn parent_number() -> String {
    team::level().checked_sub(1).and_then(team::ancestor).map_or("-1".into(), |parent| parent.number.to_string())
}

fn processors() -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    runs(&cpus::of_this_thread()).map(run).collect::<Vec<_>>().join(",")
}

pub fn format() -> Vec<u8> {
    with_globals(|globals| globals.affinity_format.clone()).unwrap_or_else(|| settings::get().affinity_format().into())
}

pub fn set_format(format: &[u8]) {
    with_globals(|globals| globals.affinity_format = Some(format.into()));
}

/// Describes the calling thread. An empty format stands for the current one.
pub fn capture(given: &[u8]) -> Vec<u8> {
    let format = if given.is_empty() { format() } else { given.into() };
    expand(&format, value_of).unwrap_or_else(|| {
        fatal(format_args!("bad affinity format {:?}: expected {FORMAT_SYNTAX}", String::from_utf8_lossy(&format)))
    })
}

pub fn display(format: &[u8]) {
    diagnostics::print(&[&capture(format)[..], b"\n"].concat());
}
