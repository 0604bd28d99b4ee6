//! Teams: forking and joining them, and what their members share.
//!
//! A team belongs to the thread that leads it and keeps its workers between regions, so a fork allocates nothing and
//! `threadprivate` data stays where it was. A thread has as many teams as it has led at once.

mod barrier;
mod member;
mod parallel;
mod wait;
mod worker;

pub use barrier::barrier;
pub use member::League;
pub(crate) use member::Member;
pub use parallel::{Parallel, end_parallel};
pub(crate) use parallel::{abandon_enclosing, begin_initial, run_initial};
pub(crate) use wait::Eligible;

use crate::dispatch::{LoopPlan, Slots};
use crate::link::Link;
use crate::scheduler::affinity::Binding;
use crate::scheduler::task::{Group, Runnable, Task};
use crate::scheduler::thread::Thread;
use crate::settings::Icvs;
use crate::spin::SpinWait;
use crate::sync::parker::{Reason, Sleepers};
use crate::sync::queue::Queue;
use crate::sync::tree::Tree;
use crossbeam_utils::CachePadded;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use sys::cpus::usable_cores;
use sys::sanitizer::Unwatched;

/// What is the same for all members during one parallel region.
#[derive(Default)]
pub(crate) struct ParallelRegion {
    pub level: u32,
    pub active_level: u32,
    /// What the leader was in the enclosing team; none for an initial task.
    pub parent: Option<Link<Member>>,
    /// The team of the initial task, which counts the threads of the contention group.
    pub root: Option<Link<Team>>,
    pub icvs: Icvs,
    pub league: League,
    pub binding: Option<Binding>,
    /// Holds the region's task reductions.
    pub group: Option<Link<Group>>,
    /// The loop of a combined construct.
    pub first_loop: Option<LoopPlan>,
}

impl ParallelRegion {
    /// Writes only what differs, so that the rest stays in the members' caches.
    #[inline(always)]
    fn update(&mut self, new: Self) {
        #[inline(always)]
        fn set<T: PartialEq>(field: &mut T, value: T) {
            if *field != value {
                *field = value;
            }
        }
        let Self { level, active_level, parent, root, icvs, league, binding, group, first_loop } = new;
        set(&mut self.level, level);
        set(&mut self.active_level, active_level);
        set(&mut self.parent, parent);
        set(&mut self.root, root);
        set(&mut self.icvs, icvs);
        set(&mut self.league, league);
        set(&mut self.binding, binding);
        set(&mut self.group, group);
        set(&mut self.first_loop, first_loop);
    }
}

/// What depends on the team's size.
pub(crate) struct TeamShape {
    pub members: Link<[Link<Member>]>,
    /// There are more members than cores.
    pub crowded: bool,
    /// The number of the last region before the team took this shape.
    first_serial: u64,
    pub barrier: Tree,
    /// Counts the workers only.
    join: Tree,
}

/// Words that all members read often, and that change seldom.
#[derive(Default)]
pub(crate) struct Signals {
    pub sleepers: Sleepers,
    /// A task has been queued in this region, so waiting threads should look for some.
    pub has_tasks: AtomicBool,
    pub cancelled: AtomicBool,
    /// This is the child of a `fork`, where the other members do not exist.
    abandoned: AtomicBool,
    /// The phase whose loop or sections were cancelled.
    pub cancelled_phase: AtomicU64,
}

/// What only the leader touches.
#[derive(Default)]
struct Lead {
    /// Counts the team's regions.
    serial: Cell<u64>,
    /// Where the leader returns to; none for a thread's outermost team.
    outer: Cell<Option<(Link<Member>, Link<Task>)>>,
    /// Threads that the region has taken from its contention group's limit.
    reserved: Cell<u32>,
    next_in_pool: Cell<Option<Link<Team>>>,
    roster: RefCell<Roster>,
}

#[derive(Default)]
struct Roster {
    members: Vec<Link<Member>>,
    /// Earlier buffers of `members`, which a worker that is slow to notice the end of a region may still read.
    outgrown: Vec<Vec<Link<Member>>>,
    workers: Vec<libc::pthread_t>,
}

/// Lives until its leader ends or pauses, and is freed only after its workers have ended.
///
/// The leader writes `region` and `shape` between regions. A worker reads them from when it gets its order until it arrives at the
/// join, and while it runs a task.
pub(crate) struct Team {
    region: UnsafeCell<ParallelRegion>,
    shape: UnsafeCell<TeamShape>,
    pub signals: CachePadded<Signals>,
    /// Tasks with a priority, lowest first. One queue for the team, since their order is the point.
    pub urgent: CachePadded<Queue<Runnable>>,
    pub slots: Slots,
    /// Threads of the contention group besides the initial one. Counted only under a thread limit.
    extra_threads: CachePadded<AtomicU32>,
    /// Tasks that a thread from outside the team has yet to complete.
    pub visitors: CachePadded<AtomicU32>,
    lead: CachePadded<Lead>,
}

impl TeamShape {
    fn new(members: &[Link<Member>], first_serial: u64) -> Self {
        let size = members.len() as u32;
        let crowded = size > 1 && members.len() > usable_cores();
        // In a crowd few threads run at once, so lines are not fought over, and each level costs a context switch.
        let radix_bits = if crowded { 4 } else { 2 };
        Self {
            // SAFETY: the roster keeps every buffer of members for as long as the team lives.
            members: unsafe { Link::new(NonNull::from(members)) },
            crowded,
            first_serial,
            barrier: Tree::barrier(size, radix_bits),
            join: Tree::join(size.saturating_sub(1), radix_bits),
        }
    }

    fn join_episode(&self, serial: u64) -> u32 {
        (serial - self.first_serial) as u32
    }
}

impl Team {
    /// A team with only its leader.
    #[cold]
    pub fn create() -> Link<Self> {
        let _unwatched = Unwatched::begin();
        let team = Link::leak(Box::new(Self {
            region: UnsafeCell::default(),
            shape: UnsafeCell::new(TeamShape::new(&[], 0)),
            signals: CachePadded::default(),
            urgent: CachePadded::default(),
            slots: Slots::default(),
            extra_threads: CachePadded::default(),
            visitors: CachePadded::default(),
            lead: CachePadded::default(),
        }));
        Self::resize(team, 1);
        team
    }

    /// Between regions only.
    #[cold]
    fn resize(team: Link<Self>, size: usize) {
        let _unwatched = Unwatched::begin();
        let roster = &mut *team.lead.roster.borrow_mut();
        for number in roster.members.len()..size {
            if number == roster.members.capacity() {
                let mut larger = Vec::with_capacity(2 * number + 1);
                larger.extend_from_slice(&roster.members);
                roster.outgrown.push(std::mem::replace(&mut roster.members, larger));
            }
            let member = Member::create(team, number as u32);
            roster.members.push(member);
            if number > 0 {
                roster.workers.push(worker::start(member, size));
            }
        }
        worker::send_to_rest(team.members().get(size..).unwrap_or_default());
        // SAFETY: between regions only the leader uses the slots and the shape.
        unsafe {
            team.slots.resize(size);
            *team.shape.get() = TeamShape::new(&roster.members[..size], team.lead.serial.get());
        }
    }

    /// # Safety
    /// The team is between regions, and no link to it is used again.
    pub unsafe fn destroy(team: Link<Self>) {
        let roster = team.lead.roster.take();
        worker::dismiss(&roster.members[1..], &roster.workers);
        let mut spin_wait = SpinWait::new();
        while team.visitors.load(Acquire) != 0 {
            spin_wait.pause_or_nap();
        }
        let _unwatched = Unwatched::begin();
        // SAFETY: the workers and visitors, who were the only other users, have gone.
        unsafe {
            roster.members.iter().for_each(|member| member.free());
            team.free();
        }
    }

    #[inline]
    pub fn region(&self) -> &ParallelRegion {
        // SAFETY: it changes only between regions.
        unsafe { &*self.region.get() }
    }

    #[inline]
    pub fn shape(&self) -> &TeamShape {
        // SAFETY: it changes only between regions.
        unsafe { &*self.shape.get() }
    }

    #[inline]
    pub fn members(&self) -> &[Link<Member>] {
        &self.shape().members
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.members().len() as u32
    }

    #[inline]
    pub fn leader(&self) -> Link<Member> {
        self.members()[0]
    }

    /// Whether this is the team that a thread has when it is in no region.
    pub fn is_outermost(&self) -> bool {
        self.size() == 1 && self.lead.outer.get().is_none()
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.signals.cancelled.load(Relaxed)
    }

    /// Whether there is no point in waiting for the other members.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.is_cancelled() || self.is_abandoned()
    }

    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.signals.abandoned.load(Relaxed)
    }

    /// Wakes the members that sleep for a reason that is `concerned`. Call it right after an atomic update.
    #[inline]
    pub fn wake(&self, concerned: impl Fn(Reason) -> bool) {
        self.wake_among(self.members(), concerned);
    }

    #[inline]
    fn wake_among(&self, members: &[Link<Member>], concerned: impl Fn(Reason) -> bool) {
        sys::arch::fence_after_update();
        if self.signals.sleepers.any() {
            members.iter().for_each(|member| _ = member.wake_if(&concerned));
        }
    }
}

/// A thread's idle teams. The last one put back is the first one taken, so each depth of nesting keeps its team.
#[derive(Default)]
pub(crate) struct Pool(Cell<Option<Link<Team>>>);

impl Pool {
    #[inline]
    fn pop(&self) -> Option<Link<Team>> {
        self.0.get().inspect(|team| self.0.set(team.lead.next_in_pool.get()))
    }

    #[inline]
    fn push(&self, team: Link<Team>) {
        team.lead.next_in_pool.set(self.0.replace(Some(team)));
    }

    pub fn clear(&self) {
        while let Some(team) = self.pop() {
            // SAFETY: a team in the pool is between regions, and the pool had the only link.
            unsafe { Team::destroy(team) };
        }
    }

    pub fn forget(&self) {
        self.0.set(None);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.clear();
    }
}

#[inline]
pub fn thread_number() -> u32 {
    Thread::query(|thread| thread.number.get(), 0)
}

#[inline]
pub fn size() -> u32 {
    Thread::query(|thread| thread.member.get().team.size(), 1)
}

pub fn level() -> u32 {
    Thread::query(|thread| thread.member.get().team.region().level, 0)
}

pub fn active_level() -> u32 {
    Thread::query(|thread| thread.member.get().team.region().active_level, 0)
}

/// The calling thread's ancestor at one level of nesting.
pub struct Ancestor {
    pub number: u32,
    pub team_size: u32,
}

pub fn ancestor(level: u32) -> Option<Ancestor> {
    std::iter::successors(Some(Thread::current().member.get()), |member| member.team.region().parent)
        .find(|member| member.team.region().level == level)
        .map(|member| Ancestor { number: member.number, team_size: member.team.size() })
}
