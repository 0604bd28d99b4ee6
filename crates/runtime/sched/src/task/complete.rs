//! Running tasks, and what follows from their completion.

use super::blocks::Parcel;
use super::table::Node;
use super::{Blocks, Flags, Group, Task, detach};
use crate::cancel;
use crate::link::Link;
use crate::sync::queue::Phase;
use crate::sync::tally::{CHILD, SUBTREE, Tally};
use crate::team::Member;
use crate::thread::Thread;
use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::AcqRel;
use sys::{arch, sanitizer};

/// Where a task completes: whose queue takes its successors, and whether the calling thread is that member.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub member: Link<Member>,
    /// Set for a thread that is not the member, and so cannot ask it for the phase.
    visited_phase: Option<NonZeroU64>,
}

/// Completed siblings that their parent has yet to hear of. A thread that runs a batch of them reports once, so that a
/// large team does not queue up at the parent's count. That delays nobody as long as it runs only further siblings of
/// the same group, since whoever waits for these also waits for those.
#[derive(Default)]
pub(crate) struct Debt {
    creditors: Option<(Link<Task>, Option<Link<Group>>)>,
    tasks: u64,
    blocks: Parcel,
}

impl Thread {
    /// Runs a task that its parent counts as a child.
    #[inline(always)]
    pub(crate) fn run(&self, task: Link<Task>) {
        let site = Site::of(self);
        if self.run_body(site, task) {
            site.complete(task);
        }
    }

    /// Like `run`, but may add the task to `debt` instead of telling its parent.
    #[inline]
    pub(crate) fn run_on_credit(&self, task: Link<Task>, debt: &mut Debt) {
        let site = Site::of(self);
        if debt.creditors.is_some_and(|creditors| Some(creditors) != task.creditors()) {
            self.pay(debt);
        }
        if !self.run_body(site, task) {
            return;
        }
        match task.creditors().filter(|(parent, _)| parent.runner() != Some(site.member)) {
            Some(creditors) if task.has(Flags::CHILD) && task.children.is_settled() && !sanitizer::tracks_heap() => {
                site.release_successors(task);
                let (memory, home) = (NonNull::from(&*task).cast(), task.home);
                // SAFETY: as in `free`. Siblings come from one cache, since one thread made them.
                unsafe {
                    task.as_ptr().drop_in_place();
                    debt.blocks.add(memory, home);
                }
                debt.creditors = Some(creditors);
                debt.tasks += 1;
            }
            _ => site.complete(task),
        }
    }

    pub(crate) fn pay(&self, debt: &mut Debt) {
        let Debt { creditors: Some((parent, group)), tasks, blocks } = std::mem::take(debt) else { return };
        let site = Site::of(self);
        blocks.send_home();
        if let Some(group) = group {
            site.credit(&group.tasks, group.runner, tasks * SUBTREE);
        }
        if site.credit(&parent.children, parent.runner(), tasks * (CHILD + SUBTREE)) {
            site.retire(parent, SUBTREE);
        }
    }

    /// Returns whether the task has completed, which a detached one may not have.
    #[inline(always)]
    fn run_body(&self, site: Site, task: Link<Task>) -> bool {
        sanitizer::acquire(&*task);
        match task.node.get() {
            Some(node) => node.acquire_predecessors(),
            None => site.skip_finished_ancestors(task),
        }
        if !cancel::is_enabled() || task.has(Flags::MUST_RUN) || !cancel::applies_to(&site.member.team, &task) {
            self.call(task);
        }
        !task.has(Flags::DETACHED) || task.end_half()
    }

    /// Runs a task at once. Nobody needs to count it, unless it leaves descendants behind.
    #[inline(always)]
    pub(super) fn run_uncounted(&self, task: Link<Task>) {
        self.call(task);
        let site = Site::of(self);
        if task.children.is_settled() {
            task.acquire_descendants();
            site.free(task);
        } else {
            task.count_in(&self.task.get(), SUBTREE);
            site.leave_to_descendants(task);
        }
    }

    #[inline(always)]
    fn call(&self, task: Link<Task>) {
        task.set_runner(Some(self.member.get()));
        let suspended = self.task.replace(task);
        if let Some(body) = task.body {
            body.call();
        }
        self.task.set(suspended);
        task.set_runner(None);
    }
}

impl Task {
    /// Ends the body or the event of a detached task. Returns true if the other has ended already.
    pub(super) fn end_half(&self) -> bool {
        sanitizer::release(&self.halves);
        let is_last = self.halves.fetch_sub(1, AcqRel) == 1;
        if is_last {
            sanitizer::acquire(&self.halves);
        }
        is_last
    }

    #[inline]
    pub(super) fn counting_group(&self) -> Option<Link<Group>> {
        self.group.get().filter(|_| self.has(Flags::IN_GROUP))
    }

    #[inline]
    fn creditors(&self) -> Option<(Link<Task>, Option<Link<Group>>)> {
        Some((self.parent.get()?, self.counting_group()))
    }

    #[inline]
    fn acquire_descendants(&self) {
        sanitizer::acquire(&self.children);
        sanitizer::acquire(self.subtree_key());
    }
}

impl Site {
    #[inline]
    pub fn of(thread: &Thread) -> Self {
        Self { member: thread.member.get(), visited_phase: None }
    }

    /// The same site, for use by any thread.
    pub fn for_visitor(self) -> Self {
        Self { visited_phase: NonZeroU64::new(self.phase().0), ..self }
    }

    #[inline]
    fn phase(self) -> Phase {
        self.visited_phase.map_or_else(|| self.member.local.phase.get(), |phase| Phase(phase.get()))
    }

    #[inline]
    fn is_own(self) -> bool {
        self.visited_phase.is_none()
    }

    #[inline]
    pub fn make_ready(self, task: Link<Task>) {
        if task.has(Flags::ASYNCHRONOUS) {
            detach::start(self, task);
        } else {
            self.member.enqueue(self.phase(), task);
        }
    }

    #[inline(always)]
    fn release_successors(self, task: Link<Task>) {
        #[inline(never)]
        fn release(site: Site, node: Link<Node>, parent: Option<Link<Member>>) {
            let resume = |task: Link<Task>| {
                if task.node.get().is_none_or(|node| node.tokens.gather(task)) {
                    site.make_ready(task);
                }
            };
            node.tokens.give_up(resume);
            node.complete(|successor| match successor {
                Some(successor) => resume(successor),
                None => site.wake(parent),
            });
        }
        if let Some(node) = task.node.take() {
            release(self, node, task.parent.get().and_then(|parent| parent.runner()));
        }
    }

    /// Call it right after an atomic update.
    #[inline]
    fn wake(self, member: Option<Link<Member>>) {
        arch::fence_after_update();
        if let Some(member) = member.filter(|_| self.member.team.signals.sleepers.any()) {
            member.wake_if(|_| true);
        }
    }

    #[inline(always)]
    pub fn complete(self, task: Link<Task>) {
        self.release_successors(task);
        let Some(parent) = task.parent.get() else { return };
        let as_child = if task.has(Flags::CHILD) { CHILD } else { 0 };
        sanitizer::release(&parent.children);
        if task.children.is_settled() {
            self.retire(task, as_child + SUBTREE);
        } else {
            // The parent cannot be the last to go here, since it still counts this subtree.
            self.credit(&parent.children, parent.runner(), as_child);
            self.leave_to_descendants(task);
        }
    }

    #[inline(never)]
    fn leave_to_descendants(self, task: Link<Task>) {
        sanitizer::release(task.subtree_key());
        if task.children.hand_over() {
            self.retire(task, SUBTREE);
        }
    }

    /// Frees a task whose subtree has completed, and each ancestor that was waiting only for that.
    #[inline(always)]
    fn retire(self, mut task: Link<Task>, mut amount: u64) {
        while let Some(parent) = task.parent.get() {
            let group = task.counting_group();
            task.acquire_descendants();
            self.free(task);
            if let Some(group) = group {
                sanitizer::release(&group.tasks);
                self.credit(&group.tasks, group.runner, SUBTREE);
            }
            sanitizer::release(parent.subtree_key());
            if !self.credit(&parent.children, parent.runner(), amount) {
                return;
            }
            (task, amount) = (parent, SUBTREE);
        }
    }

    /// Returns whether the tally's task had ended, and this was the last that it counted.
    #[inline]
    fn credit(self, tally: &Tally, runner: Option<Link<Member>>, amount: u64) -> bool {
        if self.is_own() && runner == Some(self.member) {
            tally.credit_locally(amount);
            return false;
        }
        let was_last = tally.credit_remotely(amount);
        self.wake(runner);
        was_last
    }

    #[inline]
    fn free(self, task: Link<Task>) {
        let (memory, home) = (NonNull::from(&*task).cast(), task.home);
        // SAFETY: the task and its descendants have completed, and they held the only links to it.
        unsafe {
            task.as_ptr().drop_in_place();
            Blocks::release(memory, home, self.is_own().then_some(&self.member.blocks));
        }
    }

    /// Lets a task that is about to start take the place of ancestors that linger only for its sake. Otherwise a
    /// chain in which each task makes the next would keep all its links in memory. No other thread can be reading
    /// these links: that takes a queued descendant, and there is none.
    #[inline]
    fn skip_finished_ancestors(self, task: Link<Task>) {
        while let Some(parent) = task.parent.get()
            && parent.runner().is_none()
            && parent.children.is_left_to(if task.has(Flags::CHILD) { CHILD + SUBTREE } else { SUBTREE })
            && !sanitizer::tracks_heap()
        {
            task.parent.set(parent.parent.get());
            task.flags
                .set((task.flags.get() - Flags::CHILD - Flags::IN_GROUP) | (parent.flags.get() & Flags::IN_GROUP));
            self.free(parent);
        }
    }
}
