//! The leader's side of a parallel region.

use super::{Member, ParallelRegion, Team, worker};
use crate::dispatch::{Loop, LoopPlan};
use crate::link::Link;
use crate::scheduler::affinity::{Binding, ProcBind};
use crate::scheduler::task::{Group, Reductions};
use crate::scheduler::thread::Thread;
use crate::settings::{Icvs, UNLIMITED};
use crate::sync::parker::Reason;
use crate::{Body, settings};
use std::sync::atomic::Ordering::Relaxed;
use sys::cpus::usable_cores;
use sys::sanitizer;

/// A `parallel` construct.
#[derive(Clone, Copy)]
pub struct Parallel {
    pub body: Body,
    /// The `num_threads` clause, or 0.
    pub threads: u32,
    pub bind: Option<ProcBind>,
    /// A loop that the members find already begun.
    pub first_loop: Option<Loop>,
}

impl Parallel {
    #[inline]
    pub fn run(self) {
        let thread = Thread::current();
        self.fork(thread, |_| None);
        self.body.call();
        join(thread);
    }

    /// Starts the workers only. The caller runs the body, and then calls `end_parallel`.
    pub fn begin(self) {
        self.fork(Thread::current(), |_| None);
    }

    /// Returns the team's size.
    pub fn run_with_reductions(self, reductions: Reductions) -> u32 {
        let thread = Thread::current();
        let team = self.fork(thread, |size| Some(Group::for_region(reductions, size)));
        let (size, group) = (team.size(), team.region().group);
        self.body.call();
        join(thread);
        if let Some(group) = group {
            // SAFETY: the region's tasks have completed.
            unsafe { group.free() };
        }
        size
    }

    #[inline(always)]
    fn fork(&self, thread: &Thread, group: impl FnOnce(u32) -> Option<Link<Group>>) -> Link<Team> {
        let (parent, mut icvs) = (thread.member.get(), thread.task.get().icvs.get());
        // The clause counts only where threads are bound at all.
        if let Some(bind) = self.bind.filter(|_| icvs.bind != ProcBind::False) {
            icvs.bind = bind;
        }
        let outer = parent.team.region();
        let root = outer.root.unwrap_or(parent.team);
        let wanted = if outer.active_level >= icvs.max_active_levels.into() { 1 } else { self.wanted(&icvs) };
        let is_limited = icvs.thread_limit != UNLIMITED && wanted > 1;
        let size = if is_limited { 1 + root.reserve_threads(wanted - 1, icvs.thread_limit) } else { wanted };

        let team = take_team(thread, size);
        team.lead.reserved.set(if is_limited { size - 1 } else { 0 });
        let settings = settings::get();
        let region = ParallelRegion {
            level: outer.level + 1,
            active_level: outer.active_level + u32::from(size > 1),
            parent: Some(parent),
            root: Some(root),
            icvs: settings.icvs_at_level(icvs, outer.level + 1),
            league: parent.local.league.get(),
            binding: Binding::for_team(settings, &parent, icvs.bind),
            group: group(size),
            first_loop: self.first_loop.map(|first| LoopPlan::new(first, &icvs, size)),
        };
        let serial = team.open(thread, region);
        if size > 1 {
            sanitizer::release(team.region());
            worker::pass_on(&team, 0, serial, self.body);
        }
        thread.enter_region(team.leader(), serial);
        team
    }

    #[inline]
    fn wanted(&self, icvs: &Icvs) -> u32 {
        let asked = if self.threads == 0 { icvs.threads } else { self.threads };
        if icvs.dynamic { asked.min(usable_cores() as u32) } else { asked }
    }
}

#[inline(always)]
fn take_team(thread: &Thread, size: u32) -> Link<Team> {
    let team = if size == 1 { &thread.solo_teams } else { &thread.teams }.pop().unwrap_or_else(Team::create);
    if team.size() != size {
        Team::resize(team, size as usize);
    }
    team
}

impl Team {
    /// Takes up to `wanted` threads from what `limit` leaves of the contention group.
    #[cold]
    fn reserve_threads(&self, wanted: u32, limit: u32) -> u32 {
        let grant = |taken: u32| wanted.min((limit - 1).saturating_sub(taken));
        grant(self.extra_threads.update(Relaxed, Relaxed, |taken| taken + grant(taken)))
    }

    /// Returns the new region's serial number.
    #[inline(always)]
    fn open(&self, thread: &Thread, region: ParallelRegion) -> u64 {
        // SAFETY: between regions only the leader uses it.
        unsafe { &mut *self.region.get() }.update(region);
        self.lead.outer.set(Some((thread.member.get(), thread.task.get())));
        self.lead.serial.set(self.lead.serial.get() + 1);
        self.lead.serial.get()
    }

    /// Undoes what the region did to the team, writing only to lines that it changed.
    #[inline(always)]
    fn tidy(&self) {
        // SAFETY: all members have joined.
        unsafe { self.slots.reset() };
        if self.signals.cancelled_phase.load(Relaxed) != 0 {
            self.signals.cancelled_phase.store(0, Relaxed);
        }
        for flag in [&self.signals.has_tasks, &self.signals.cancelled] {
            if flag.load(Relaxed) {
                flag.store(false, Relaxed);
            }
        }
    }
}

pub fn end_parallel() {
    join(Thread::current());
}

#[inline(always)]
fn join(thread: &Thread) {
    let team = thread.member.get().team;
    let Some((member, task)) = team.lead.outer.get() else { return };
    thread.finish_implicit_task();
    if team.size() > 1 {
        wait_for_workers(thread, &team);
    }
    thread.switch_to(member, task);
    if !team.is_abandoned() {
        team.tidy();
        if team.size() == 1 { &thread.solo_teams } else { &thread.teams }.push(team);
    }
}

#[inline(never)]
fn wait_for_workers(thread: &Thread, team: &Team) {
    let shape = team.shape();
    let episode = shape.join_episode(team.lead.serial.get());
    thread.help_team_until(Reason::IDLE, || shape.join.is_complete(episode) || team.is_abandoned());
    worker::prefetch_for_next_region(team);
    sanitizer::acquire(&team.lead);
    if let (reserved @ 1.., Some(root)) = (team.lead.reserved.get(), team.region().root) {
        root.extra_threads.fetch_sub(reserved, Relaxed);
    }
    // The root's count can wrap to zero when others have not, so the leader's own count is asked too.
    if shape.barrier.is_used() || team.leader().local.phase.get().barriers() != 0 || team.is_cancelled() {
        shape.barrier.reset();
    }
}

#[inline(always)]
fn initial_region(icvs: Icvs) -> ParallelRegion {
    ParallelRegion { icvs, ..ParallelRegion::default() }
}

/// Starts the outermost region of a thread that has just been given its team.
pub(crate) fn begin_initial(thread: &Thread) {
    let member = thread.member.get();
    let serial = member.team.open(thread, initial_region(settings::get().initial_icvs()));
    member.team.lead.outer.set(None);
    thread.enter_region(member, serial);
}

/// Runs `body` as a new initial task, in a contention group of its own, and waits for its tasks.
#[inline]
pub(crate) fn run_initial(icvs: Icvs, body: impl FnOnce()) {
    let thread = Thread::current();
    let team = take_team(thread, 1);
    let serial = team.open(thread, initial_region(icvs));
    thread.enter_region(team.leader(), serial);
    body();
    join(thread);
}

/// In the child of a `fork`: makes the regions that the thread is in stop expecting other threads and their tasks.
///
/// # Safety
/// The process has no other thread.
pub(crate) unsafe fn abandon_enclosing(thread: &Thread) {
    let mut current: Option<(Link<Member>, _)> = Some((thread.member.get(), thread.task.get()));
    while let Some((member, task)) = current {
        let team = member.team;
        if team.size() > 1 || team.visitors.swap(0, Relaxed) != 0 {
            // A thread goes on using its outermost team.
            team.signals.abandoned.store(!team.is_outermost(), Relaxed);
            member.local.queue_limit.set(0);
            // SAFETY: the caller's promise.
            [&member.queue, &team.urgent].iter().for_each(|queue| unsafe { queue.forget() });
            task.forget_children();
        }
        current = if member.number == 0 { team.lead.outer.get() } else { None };
    }
}
