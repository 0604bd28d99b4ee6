//! Waiting, and finding tasks to run meanwhile.

use super::{Member, Team};
use crate::link::Link;
use crate::scheduler::task::{PendingCompletions, Runnable, Task};
use crate::scheduler::thread::Thread;
use crate::spin::SpinWait;
use crate::sync::parker::Reason;
use crate::sync::queue::{Contents, Phase};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use sys::arch::{TICKS_PER_MICROSECOND as MICROSECOND, ticks};

const VICTIMS_PER_LOOK: usize = 4;
const LARGEST_STEAL: usize = 64;
/// How far a quick look searches a queue for an eligible task.
const QUICK_LOOK_DEPTH: usize = 8;
/// Every so many looks search all queues to the end, since a thread that may spin for ever never gets to the search
/// that comes before sleep.
const LOOKS_PER_SEARCH: u32 = 256;
/// Each look costs the victim a cache miss, so the gap between looks doubles from the shortest to the longest.
const SHORTEST_GAP: u64 = MICROSECOND / 16;
const LONGEST_GAP: u64 = MICROSECOND;
/// Moving a task to another core costs about this much, so it does not pay for one that is shorter.
const WORTH_STEALING: u64 = MICROSECOND / 2;
const LONGEST_DELAY: u64 = 32 * MICROSECOND;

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

/// Delays a thread's next attempt to steal when the tasks that it last stole were too short to be worth moving.
#[derive(Default)]
struct StealBackOff {
    stolen_at: u64,
    tasks_run: u64,
    delay: u64,
}

impl StealBackOff {
    /// When to look for more.
    fn next_look(&mut self) -> u64 {
        if self.stolen_at == 0 {
            return 0;
        }
        let now = ticks();
        let were_too_short = now.wrapping_sub(self.stolen_at) < self.tasks_run * WORTH_STEALING;
        self.delay = if were_too_short { (2 * self.delay).clamp(MICROSECOND, LONGEST_DELAY) } else { 0 };
        now + self.delay
    }

    fn note_steal(&mut self) {
        (self.stolen_at, self.tasks_run) = (ticks(), 0);
    }
}

impl Thread {
    /// Runs any of the team's tasks until `done`. Whoever makes it true must then wake this thread.
    #[inline]
    pub(crate) fn help_team_until(&self, reason: Reason, done: impl Fn() -> bool) {
        let member = self.member.get();
        let signals = &member.team.signals;
        // Most regions have no tasks, and their waits should be as short a loop as can be.
        let mut spin_wait = member.spin_wait();
        while !done() {
            if signals.has_tasks.load(Relaxed) {
                return self.help_slowly(Eligible::Any, reason, &done);
            }
            if !spin_wait.pause() {
                member.sleep(reason, &mut || done() || signals.has_tasks.load(Relaxed));
                spin_wait = member.spin_wait();
            }
        }
    }

    /// Like `help_team_until`, when there are known to be tasks.
    #[inline]
    pub(crate) fn help_team_slowly(&self, done: impl Fn() -> bool) {
        self.help_slowly(Eligible::Any, Reason::IDLE, &done);
    }

    /// Runs descendants of the current task until `done`, which the completion of one of them must bring about.
    #[inline]
    pub(crate) fn help_children_until(&self, done: impl Fn() -> bool) {
        let (member, eligible) = (self.member.get(), Eligible::DescendantsOf(self.task.get()));
        while !done() {
            match member.next_own_task(eligible) {
                Some(task) => self.run(task),
                None => return self.help_slowly(eligible, Reason::CHILDREN, &done),
            }
        }
    }

    #[inline(never)]
    fn help_slowly(&self, eligible: Eligible, reason: Reason, done: &dyn Fn() -> bool) {
        let member = self.member.get();
        let (mut back_off, mut pending) = (StealBackOff::default(), PendingCompletions::default());
        while !done()
            && !member.team.is_abandoned()
            && let Some(task) = member.next_own_task(eligible).or_else(|| {
                self.report(&mut pending);
                member.await_task(eligible, reason, done, &mut back_off)
            })
        {
            self.run_batched(task, &mut pending);
            back_off.tasks_run += 1;
        }
        self.report(&mut pending);
    }
}

impl Member {
    #[inline]
    pub fn spin_wait(&self) -> SpinWait {
        SpinWait::in_team(self.local.crowded.get())
    }

    #[cold]
    #[inline(never)]
    fn sleep(&self, reason: Reason, happened: &mut dyn FnMut() -> bool) {
        self.mailbox.parker.park(reason, &self.team.signals.sleepers, happened);
    }

    /// Waits without running tasks. Whoever makes `done` true must then wake this thread.
    #[inline]
    pub fn wait_until(&self, reason: Reason, done: impl Fn() -> bool) {
        let mut spin_wait = self.spin_wait();
        while !done() {
            if !spin_wait.pause() {
                self.sleep(reason, &mut &done);
            }
        }
    }

    #[inline]
    pub fn next_own_task(&self, eligible: Eligible) -> Option<Runnable> {
        if self.team.urgent.len() != 0
            && let Some(task) = self.take_urgent(eligible)
        {
            return Some(task);
        }
        if self.queue.len() == 0 { None } else { self.queue.pop_if(|task| eligible.allows(task)) }
    }

    #[cold]
    fn take_urgent(&self, eligible: Eligible) -> Option<Runnable> {
        self.team
            .urgent
            .with(|urgent| if urgent.phase == self.local.phase.get() { eligible.newest(urgent) } else { None })
    }

    /// Waits for a task to run, or returns none when `done`.
    fn await_task(
        &self,
        eligible: Eligible,
        reason: Reason,
        done: &dyn Fn() -> bool,
        back_off: &mut StealBackOff,
    ) -> Option<Runnable> {
        let mut spin_wait = self.spin_wait();
        let (mut next_look, mut gap, mut looks) = (back_off.next_look(), SHORTEST_GAP, 0);
        let mut found = None;
        while found.is_none() && !done() {
            let now = ticks();
            // The second test is for a clock that jumped back when the thread moved to another processor.
            if now >= next_look || next_look - now > LONGEST_DELAY {
                looks += 1;
                found = if looks % LOOKS_PER_SEARCH == 0 { self.search(eligible) } else { self.look(eligible) };
                (next_look, gap) = (now + gap, LONGEST_GAP.min(2 * gap));
            }
            if found.is_none() && !spin_wait.pause() {
                self.sleep(reason, &mut || {
                    done() || {
                        found = self.search(eligible);
                        found.is_some()
                    }
                });
                spin_wait = self.spin_wait();
            }
        }
        back_off.note_steal();
        found
    }

    /// Tries a few queues, starting where the last steal worked.
    fn look(&self, eligible: Eligible) -> Option<Runnable> {
        if let Some(task) = self.next_own_task(eligible) {
            return Some(task);
        }
        let (peers, phase) = (self.local.peers.get(), self.local.phase.get());
        for _ in 0..peers.len().min(VICTIMS_PER_LOOK) {
            let index = Some(self.local.victim.get()).filter(|&index| index < peers.len()).unwrap_or(0);
            if let Some(task) = self.steal_from(&peers[index], phase, eligible) {
                return Some(task);
            }
            self.local.victim.set(index + 1);
        }
        None
    }

    fn steal_from(&self, victim: &Self, phase: Phase, eligible: Eligible) -> Option<Runnable> {
        if victim.queue.len() == 0 {
            return None;
        }
        if matches!(eligible, Eligible::Any) && !std::ptr::eq(self, victim) {
            let task = victim.queue.steal_half(phase, LARGEST_STEAL, &self.queue)?;
            if self.queue.len() != 0 {
                self.team.announce_task();
            }
            return Some(task);
        }
        victim
            .queue
            .try_with(|queue| if queue.phase == phase { eligible.oldest(queue, QUICK_LOOK_DEPTH) } else { None })
    }

    /// Finds an eligible task if there is one anywhere.
    fn search(&self, eligible: Eligible) -> Option<Runnable> {
        if !self.team.signals.has_tasks.load(Relaxed) {
            return None;
        }
        let (peers, phase) = (self.local.peers.get(), self.local.phase.get());
        self.take_urgent(eligible).or_else(|| self.queue.with(|own| eligible.newest(own))).or_else(|| {
            peers.iter().find_map(|peer| {
                peer.queue.with(|queue| if queue.phase == phase { eligible.oldest(queue, usize::MAX) } else { None })
            })
        })
    }

    /// Queues a ready task of `phase`. Any thread may call it.
    #[inline]
    pub fn enqueue(&self, phase: Phase, task: Runnable) {
        let team = self.team;
        if !team.signals.has_tasks.load(Relaxed) {
            team.signals.has_tasks.swap(true, SeqCst);
        }
        if task.priority == 0 {
            self.queue.push(phase, task);
        } else {
            team.enqueue_urgent(phase, task);
        }
        team.announce_task();
    }
}

impl Team {
    #[cold]
    fn enqueue_urgent(&self, phase: Phase, task: Runnable) {
        self.urgent.with(|urgent| {
            urgent.phase = phase;
            let index = urgent.items.partition_point(|other| other.priority <= task.priority);
            urgent.items.insert(index, task);
        });
    }

    /// The caller holds back the end of the region, by a task that has not completed.
    #[inline]
    fn announce_task(&self) {
        if self.signals.sleepers.any() {
            self.wake_for_task();
        }
    }

    /// Wakes one member that can run any task, and all that might be the only ones to want this one.
    #[cold]
    fn wake_for_task(&self) {
        let mut wants_idle = true;
        for member in self.members() {
            if !member.wake_if(|reason| reason == Reason::CHILDREN) && wants_idle {
                wants_idle = !member.wake_if(Reason::runs_any_task);
            }
        }
    }
}
