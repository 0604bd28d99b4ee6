//! The `teams` construct. Teams run one after another, and each has all the threads for its parallel regions.

use crate::scheduler::process::TEAMS_ICVS;
use crate::scheduler::team::League;
use crate::scheduler::thread::Thread;
use crate::settings::UNLIMITED;
use crate::{Body, icv, settings};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// An ICV of the whole device, which is 0 unless the environment or the program sets it.
pub struct DeviceIcv {
    value: &'static AtomicU32,
    initial: fn(&settings::Settings) -> u32,
}

/// libgomp's choice, which programs can see.
const DEFAULT_HOST_TEAMS: u32 = 3;
pub const TEAMS: DeviceIcv = DeviceIcv { value: &TEAMS_ICVS[0], initial: settings::Settings::teams };
pub const TEAMS_THREAD_LIMIT: DeviceIcv =
    DeviceIcv { value: &TEAMS_ICVS[1], initial: settings::Settings::teams_thread_limit };

impl DeviceIcv {
    pub fn get(&self) -> u32 {
        Some(self.value.load(Relaxed))
            .filter(|&value| value != u32::MAX)
            .unwrap_or_else(|| (self.initial)(settings::get()))
    }

    /// A negative value is ignored.
    pub fn set(&self, value: i32) {
        if let Ok(value) = value.try_into() {
            self.value.store(value, Relaxed);
        }
    }

    /// A clause wins over the ICV. Both are 0 when absent.
    fn unless(&self, clause: u32) -> u32 {
        if clause == 0 { self.get() } else { clause }
    }
}

pub fn current() -> League {
    Thread::current().member.get().local.league.get()
}

/// Starts the first team of a target region. Clauses are 0 when absent.
pub fn begin_in_target(teams: u32, thread_limit: u32) {
    // As in libgomp, a region that falls back to the host gets only the teams that its clause asks for.
    begin(if settings::get().is_device() { TEAMS.unless(teams) } else { teams }.max(1), thread_limit);
}

fn begin(teams: u32, thread_limit: u32) {
    Thread::current().member.get().local.league.set(League { team: 0, teams });
    match TEAMS_THREAD_LIMIT.unless(thread_limit).min(UNLIMITED) {
        0 => {}
        limit if thread_limit != 0 => icv::update(|icvs| icvs.thread_limit = limit),
        limit => icv::update(|icvs| icvs.thread_limit = icvs.thread_limit.min(limit)),
    }
}

/// Moves on to the next team, if there is one.
pub fn advance() -> bool {
    let member = Thread::current().member.get();
    let League { team, teams } = member.local.league.get();
    member.local.league.set(if team + 1 < teams { League { team: team + 1, teams } } else { League::default() });
    team + 1 < teams
}

/// A `teams` construct outside any `target`.
pub fn run(body: Body, teams: u32, thread_limit: u32) {
    let outside = icv::get();
    begin(Some(TEAMS.unless(teams)).filter(|&teams| teams > 0).unwrap_or(DEFAULT_HOST_TEAMS), thread_limit);
    let inside = icv::get();
    loop {
        body.call();
        if !advance() {
            break;
        }
        icv::update(|icvs| *icvs = inside);
    }
    icv::update(|icvs| *icvs = outside);
}
