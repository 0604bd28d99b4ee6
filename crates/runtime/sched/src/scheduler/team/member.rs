//! One thread's part in a team.

use super::Team;
use super::shape::Ties;
use super::worker::Mailbox;
use crate::dispatch::{LoopPlan, Method, Progress, Slot};
use crate::link::Link;
use crate::machine::AtomicU32;
use crate::scheduler::affinity::{self, Placement};
use crate::scheduler::task::{Blocks, Runnable, Task};
use crate::scheduler::thread::Thread;
use crate::sync::parker::Parker;
use crate::sync::queue::{Phase, Queue};
use crate::sync::tree::Ticket;
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::ptr::NonNull;

/// How many tasks a member queues before it runs new ones at once. Never fewer than libgomp, which does that when a
/// team has more than 64 for each thread: a task that runs early may want a lock that its creator holds.
fn queue_limit(team_size: usize) -> usize {
    (64 * team_size + 1).max(256)
}

/// Which of a `teams` construct's teams is running.
#[derive(Clone, Copy, PartialEq)]
pub struct League {
    pub team: u32,
    pub teams: u32,
}

impl Default for League {
    fn default() -> Self {
        Self { team: 0, teams: 1 }
    }
}

/// Lives as long as its team, and always belongs to the same thread. Other threads use only the fields before `local`.
#[repr(C)]
pub(crate) struct Member {
    pub team: Link<Team>,
    pub number: u32,
    pub(super) mailbox: CachePadded<Mailbox>,
    pub queue: CachePadded<Queue<Runnable>>,
    /// The member that last stole from the queue, plus one. Only teams of several groups note it.
    pub(super) thief: CachePadded<AtomicU32>,
    pub blocks: Blocks,
    implicit: Task,
    pub local: CachePadded<Local>,
}

pub(crate) struct Local {
    pub crowded: Cell<bool>,
    pub phase: Cell<Phase>,
    /// That of the last `single` construct.
    pub ticket: Cell<Ticket>,
    pub queue_limit: Cell<usize>,
    /// The stack pointer at the outermost task that is running where it was created, or 0.
    pub inline_base: Cell<usize>,
    pub league: Cell<League>,
    pub placement: Cell<Placement>,
    /// What `OMP_DISPLAY_AFFINITY` last showed for this member.
    pub shown: Cell<Option<affinity::Shown>>,
    pub progress: Progress,
}

impl Member {
    pub(super) fn create(team: Link<Team>, number: u32) -> Link<Self> {
        Link::leak(Box::new(Self {
            team,
            number,
            mailbox: CachePadded::default(),
            queue: CachePadded::default(),
            thief: CachePadded::default(),
            blocks: Blocks::default(),
            implicit: Task::default(),
            local: CachePadded::new(Local {
                crowded: Cell::new(false),
                phase: Cell::new(Phase::new(0, 0)),
                ticket: Cell::new(Ticket::start(0)),
                queue_limit: Cell::new(0),
                inline_base: Cell::new(0),
                league: Cell::default(),
                placement: Cell::default(),
                shown: Cell::new(None),
                progress: Progress::default(),
            }),
        }))
    }

    #[inline]
    pub fn implicit_task(&self) -> Link<Task> {
        // SAFETY: it lives as long as the member, which outlives the team's tasks.
        unsafe { Link::new(NonNull::from(&self.implicit)) }
    }

    #[inline]
    pub fn begin_loop(&self, plan: &LoopPlan) {
        let progress = &self.local.progress;
        progress.plan.set(*plan);
        progress.next_part.set(self.number.into());
        progress.ordered.set(None);
        progress.guided.take();
        progress.batches.restart(self.number, &self.team.shape().board.hierarchy);
        progress.slot.set(None);
        if plan.method != Method::RoundRobin || plan.is_ordered {
            self.next_slot();
        }
    }

    #[inline]
    pub fn next_slot(&self) -> Link<Slot> {
        let slot = self.local.progress.cursor.advance(&self.team.slots, self.team.size());
        self.local.progress.slot.set(Some(slot));
        slot
    }

    #[inline]
    pub fn parker(&self) -> &Parker {
        &self.mailbox.parker
    }

    #[inline]
    pub(super) fn ties(&self) -> &Ties {
        &self.team.shape().ties[self.number as usize]
    }
}

impl Thread {
    /// Becomes `member` at the start of its team's region number `serial`, before which the team has passed `barriers`.
    #[inline(always)]
    pub(super) fn enter_region(&self, member: Link<Member>, serial: u64, barriers: u32) {
        let (region, shape, local) = (member.team.region(), member.team.shape(), &member.local);
        local.crowded.set(shape.crowded);
        local.phase.set(Phase::new(serial as u32, barriers));
        local.ticket.set(Ticket::start(serial as u32));
        // Outside a parallel region no barrier is sure to come and run a queued task.
        local.queue_limit.set(if region.level == 0 { 0 } else { queue_limit(shape.members.len()) });
        local.league.set(region.league);
        local.progress.cursor.rewind();
        member.implicit.restart(region.icvs, region.group);
        self.switch_to(member, member.implicit_task());
        if let Some(binding) = region.binding {
            affinity::take_place(self, member, binding);
        }
        if let Some(plan) = &region.first_loop {
            member.begin_loop(plan);
        }
    }
}
