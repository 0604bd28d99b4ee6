//! Queueing tasks, and finding them in the team's queues.

use super::{Member, Team};
use crate::link::Link;
use crate::scheduler::task::{Runnable, Task};
use crate::sync::parker::{Errand, Wants};
use crate::sync::queue::{Contents, Phase};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;

const VICTIMS_PER_LOOK: usize = 4;
const LARGEST_STEAL: usize = 64;
/// How far a quick look searches a queue for an eligible task.
const QUICK_LOOK_DEPTH: usize = 8;
/// The tasks with a priority are on the board under this member's number.
const URGENT_OWNER: u32 = 0;

/// Which tasks a waiting thread may run.
#[derive(Clone, Copy)]
pub(crate) enum Eligible {
    /// At a barrier.
    Any,
    /// OpenMP's scheduling constraint: another task might want a lock that the waiting one holds.
    DescendantsOf(Link<Task>),
}

impl Eligible {
    #[inline]
    fn allows(self, task: &Task) -> bool {
        match self {
            Self::Any => true,
            Self::DescendantsOf(ancestor) => task.descends_from(ancestor),
        }
    }

    pub(super) fn wants(self) -> Wants {
        match self {
            Self::Any => Wants::AnyTask,
            Self::DescendantsOf(_) => Wants::Descendants,
        }
    }

    /// The first allowed task among the `reach` oldest.
    fn oldest(self, contents: &mut Contents<Runnable>, reach: usize) -> Option<Runnable> {
        let index = contents.items.iter().take(reach).position(|task| self.allows(task))?;
        contents.items.remove(index)
    }

    fn newest(self, contents: &mut Contents<Runnable>) -> Option<Runnable> {
        let index = contents.items.iter().rposition(|task| self.allows(task))?;
        contents.items.remove(index)
    }
}

/// How hard a thief tries.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// It gives up if the queue is in use, and looks at a few tasks.
    Glance,
    Thorough,
}

impl Member {
    /// Queues a ready task of `phase`. Any thread may call it, if it holds back the end of the region by a task that has
    /// not completed.
    #[inline]
    pub fn enqueue(&self, phase: Phase, task: Runnable) {
        if task.priority != 0 {
            return self.team.enqueue_urgent(phase, task);
        }
        let len = self.queue.with(|queue| {
            queue.items.push_back(task);
            self.team.offer(self.number, queue, phase, queue.items.len() - 1..queue.items.len())
        });
        // Those who come call others in their turn.
        if len.is_power_of_two() {
            self.team.call_idle_to(self.number);
        }
    }

    #[inline]
    pub fn next_own_task(&self, eligible: Eligible) -> Option<Runnable> {
        if self.team.urgent.len() != 0
            && let Some(task) = self.take_urgent(eligible)
        {
            return Some(task);
        }
        if self.queue.len() == 0 {
            return None;
        }
        self.queue.with(|queue| {
            let task = queue.items.pop_back_if(|task| eligible.allows(task));
            if queue.items.is_empty() {
                self.team.shape().board.note_taken(self.number, queue);
            }
            task
        })
    }

    #[cold]
    fn take_urgent(&self, eligible: Eligible) -> Option<Runnable> {
        self.team.urgent.with(|urgent| {
            let task = if urgent.phase == self.local.phase.get() { eligible.newest(urgent) } else { None };
            self.team.shape().board.unlist_if_empty(URGENT_OWNER, urgent);
            task
        })
    }

    /// At the end of a region, so that the next one's waits do not look for tasks.
    #[inline]
    pub(super) fn unlist_queue(&self) {
        let board = &self.team.shape().board;
        if board.has_stock() && board.hierarchy.is_flat() {
            self.queue.with(|queue| board.unlist_if_empty(self.number, queue));
        }
    }

    /// How many looks it takes to try each neighbour.
    pub(super) fn looks_per_round(&self) -> u32 {
        self.ties().neighbours.len().div_ceil(VICTIMS_PER_LOOK) as u32
    }

    /// Tries a few queues. `round` counts the looks that have found nothing.
    pub(super) fn look(&self, eligible: Eligible, round: u32) -> Option<Runnable> {
        let steal = |victim: &Self| self.steal_from(victim, eligible, Effort::Glance);
        let neighbours = self.ties().neighbours.chunks(VICTIMS_PER_LOOK);
        let turn = round as usize % neighbours.len().max(1);
        // A task's descendants are where its children were taken to.
        let thieves = std::iter::successors(self.last_thief(), |thief| thief.last_thief());
        let thieves = thieves.take(if matches!(eligible, Eligible::Any) { 0 } else { VICTIMS_PER_LOOK });
        self.next_own_task(eligible).or_else(|| steal(self)).or_else(|| {
            thieves.chain(neighbours.skip(turn).take(1).flatten().copied()).find_map(|victim| steal(&victim))
        })
    }

    fn last_thief(&self) -> Option<Link<Self>> {
        self.team.members().get(self.thief.load(Relaxed).checked_sub(1)? as usize).copied()
    }

    /// Finds an eligible task if there is one anywhere, trying the nearest queues first.
    pub(super) fn search(&self, eligible: Eligible) -> Option<Runnable> {
        self.team.shape().board.search(self.number, |owner| self.search_queue_of(owner, eligible))
    }

    pub(super) fn search_queue_of(&self, owner: u32, eligible: Eligible) -> Option<Runnable> {
        let urgent = if owner == URGENT_OWNER { self.take_urgent(eligible) } else { None };
        urgent.or_else(|| self.steal_from(&self.team.members()[owner as usize], eligible, Effort::Thorough))
    }

    /// A thief that may run any task takes the older half of the queue.
    fn steal_from(&self, victim: &Self, eligible: Eligible, effort: Effort) -> Option<Runnable> {
        if effort == Effort::Glance && victim.queue.len() == 0 {
            return None;
        }
        let (team, phase, board) = (self.team, self.local.phase.get(), &self.team.shape().board);
        let (is_own, mut rest) = (std::ptr::eq(self, victim), SmallVec::<[Runnable; LARGEST_STEAL]>::new());
        let take = |queue: &mut Contents<Runnable>| {
            let task = match eligible {
                _ if queue.phase != phase => None,
                Eligible::Any if !is_own => {
                    let mut stolen = queue.items.drain(..queue.items.len().div_ceil(2).min(LARGEST_STEAL));
                    let first = stolen.next();
                    rest.extend(stolen.rev());
                    first
                }
                _ => eligible.oldest(queue, if effort == Effort::Glance { QUICK_LOOK_DEPTH } else { usize::MAX }),
            };
            match (effort, &task) {
                (Effort::Thorough, None) => board.unlist_if_empty(victim.number, queue),
                _ => board.note_taken(victim.number, queue),
            }
            task
        };
        let task = if effort == Effort::Glance { victim.queue.try_with(take) } else { victim.queue.with(take) }?;
        if !is_own && !board.hierarchy.is_flat() {
            victim.thief.store(self.number + 1, Relaxed);
        }
        if !rest.is_empty() {
            self.queue.with(|own| {
                let before = own.items.len();
                own.items.extend(rest);
                team.offer(self.number, own, phase, before..own.items.len())
            });
            team.call_idle_to(self.number);
        }
        Some(task)
    }
}

impl Team {
    #[cold]
    fn enqueue_urgent(&self, phase: Phase, task: Runnable) {
        self.urgent.with(|urgent| {
            let index = urgent.items.partition_point(|other| other.priority <= task.priority);
            urgent.items.insert(index, task);
            self.offer(URGENT_OWNER, urgent, phase, index..index + 1)
        });
        self.call_idle_to(URGENT_OWNER);
    }

    /// Makes the `new` tasks in `owner`'s queue known, and returns its length.
    #[inline]
    fn offer(&self, owner: u32, queue: &mut Contents<Runnable>, phase: Phase, new: std::ops::Range<usize>) -> usize {
        let board = &self.shape().board;
        queue.phase = phase;
        board.list(owner, queue);
        if board.is_wanted(Wants::Descendants) {
            queue.items.range(new).for_each(|task| self.call_ancestors(task, owner));
        }
        queue.items.len()
    }

    /// They may be the only ones who can run it. The queue's lock keeps them alive meanwhile.
    #[cold]
    fn call_ancestors(&self, task: &Task, owner: u32) {
        for runner in task.runners_of_ancestors() {
            self.shape().board.call(runner.number, runner.parker(), Wants::Descendants, Errand::QueueOf(owner));
        }
    }

    /// Whether there are tasks under `owner`'s number on the board, as far as the calling thread has seen.
    pub(super) fn has_tasks_at(&self, owner: u32) -> bool {
        self.members()[owner as usize].queue.len() != 0 || (owner == URGENT_OWNER && self.urgent.len() != 0)
    }

    #[inline]
    pub(super) fn call_idle_to(&self, owner: u32) {
        self.call_idle(owner, Errand::QueueOf(owner));
    }

    /// Calls the idle member that is nearest to `start`, if there is one.
    #[inline]
    pub(super) fn call_idle(&self, start: u32, errand: Errand) {
        let shape = self.shape();
        if shape.board.is_wanted(Wants::AnyTask) {
            shape.board.call_idle(start, errand, |number| shape.members[number as usize].parker());
        }
    }
}
