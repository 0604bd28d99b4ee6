//! Running tasks, and what follows from their completion.

use super::blocks::FreeBatch;
use super::table::Node;
use super::{Blocks, Flags, Group, Runnable, Task, detach};
use crate::link::Link;
use crate::scheduler::process::has_cancellation;
use crate::scheduler::team::Member;
use crate::scheduler::thread::Thread;
use crate::sync::queue::Phase;
use crate::sync::tally::{CHILD, SUBTREE, Tally};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::AcqRel;
use sys::{arch, sanitizer};

/// Completes tasks for one member, whose queue takes their successors. The calling thread need not be that member.
#[derive(Clone, Copy)]
pub(super) struct Completer {
    pub member: Link<Member>,
    /// Set for a thread that is not the member, and so cannot ask it for the phase.
    visited_phase: Option<Phase>,
}

/// Completed siblings that their parent has yet to hear of. A thread that runs a batch of them reports once, so that a
/// large team does not queue up at the parent's count. That delays nobody as long as it runs only further siblings of
/// the same group, since whoever waits for these also waits for those.
#[derive(Default)]
pub(crate) struct PendingCompletions {
    /// The parent and the group that count them.
    counted_by: Option<(Link<Task>, Option<Link<Group>>)>,
    tasks: u64,
    blocks: FreeBatch,
}

impl Thread {
    /// Runs a task that its parent counts as a child.
    #[inline(always)]
    pub(crate) fn run(&self, Runnable(task): Runnable) {
        let completer = Completer::of(self);
        if self.run_body(completer, task) {
            // SAFETY: it was ours to run, and has ended.
            unsafe { completer.complete(task) };
        }
    }

    /// Like `run`, but may add the task to `pending` instead of telling its parent.
    #[inline]
    pub(crate) fn run_batched(&self, Runnable(task): Runnable, pending: &mut PendingCompletions) {
        let completer = Completer::of(self);
        if pending.counted_by.is_some_and(|counted_by| Some(counted_by) != task.counted_by()) {
            self.report(pending);
        }
        if !self.run_body(completer, task) {
            return;
        }
        match task.counted_by().filter(|(parent, _)| parent.runner() != Some(completer.member)) {
            Some(counted_by) if task.has(Flags::CHILD) && task.children.is_settled() && !sanitizer::tracks_heap() => {
                completer.release_successors(task);
                let (memory, home) = (NonNull::from(&*task).cast(), task.home);
                // SAFETY: as in `free`. Siblings come from one cache, since one thread made them.
                unsafe {
                    task.as_ptr().drop_in_place();
                    pending.blocks.add(memory, home);
                }
                pending.counted_by = Some(counted_by);
                pending.tasks += 1;
            }
            // SAFETY: it was ours to run, and has ended.
            _ => unsafe { completer.complete(task) },
        }
    }

    pub(crate) fn report(&self, pending: &mut PendingCompletions) {
        let PendingCompletions { counted_by: Some((parent, group)), tasks, blocks } = std::mem::take(pending) else {
            return;
        };
        let completer = Completer::of(self);
        blocks.send_home();
        if let Some(group) = group {
            completer.subtract(&group.tasks, group.runner, tasks * SUBTREE);
        }
        if completer.subtract(&parent.children, parent.runner(), tasks * (CHILD + SUBTREE)) {
            // SAFETY: the parent had ended, and these were its last descendants.
            unsafe { completer.retire(parent, SUBTREE) };
        }
    }

    /// Returns whether the task has completed, which a detached one may not have.
    #[inline(always)]
    fn run_body(&self, completer: Completer, task: Link<Task>) -> bool {
        sanitizer::acquire(&*task);
        match task.node.get() {
            Some(node) => node.acquire_predecessors(),
            None => completer.skip_finished_ancestors(task),
        }
        if !has_cancellation() || task.has(Flags::MUST_RUN) || !task.is_cancelled_in(&completer.member.team) {
            self.call(task);
        }
        !task.has(Flags::DETACHED) || task.end_half()
    }

    /// Runs a task at once. Nobody needs to count it, unless it leaves descendants behind.
    #[inline(always)]
    pub(super) fn run_uncounted(&self, task: Runnable) {
        self.run_uncounted_while(task, |_, _| false);
    }

    /// The same, as often as `again` says. It is told whether the task has descendants or dependences to remember.
    #[inline(always)]
    pub(super) fn run_uncounted_while(&self, Runnable(task): Runnable, mut again: impl FnMut(&Task, bool) -> bool) {
        self.call(task);
        while again(&task, !task.children.is_settled() || task.table.get().is_some() || sanitizer::tracks_heap()) {
            self.call(task);
        }
        let completer = Completer::of(self);
        // SAFETY: it was ours to run, and has ended.
        unsafe {
            if task.children.is_settled() {
                task.acquire_descendants();
                completer.free(task);
            } else {
                task.count_in(&self.task.get(), SUBTREE);
                completer.leave_to_descendants(task);
            }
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
    fn counted_by(&self) -> Option<(Link<Task>, Option<Link<Group>>)> {
        Some((self.parent.get()?, self.counting_group()))
    }

    #[inline]
    fn acquire_descendants(&self) {
        sanitizer::acquire(&self.children);
        sanitizer::acquire(self.subtree_key());
    }
}

impl Completer {
    #[inline]
    pub fn of(thread: &Thread) -> Self {
        Self { member: thread.member.get(), visited_phase: None }
    }

    /// The same, for use by any thread.
    pub fn for_visitor(self) -> Self {
        Self { visited_phase: Some(self.phase()), ..self }
    }

    #[inline]
    fn phase(self) -> Phase {
        self.visited_phase.unwrap_or_else(|| self.member.local.phase.get())
    }

    #[inline]
    fn is_own(self) -> bool {
        self.visited_phase.is_none()
    }

    #[inline]
    pub fn make_ready(self, task: Runnable) {
        if task.has(Flags::ASYNCHRONOUS) {
            detach::start(self, task);
        } else {
            self.member.enqueue(self.phase(), task);
        }
    }

    #[inline(always)]
    fn release_successors(self, task: Link<Task>) {
        #[inline(never)]
        fn release(completer: Completer, node: Link<Node>, parent: Option<Link<Member>>) {
            let resume = |task: Link<Task>| {
                if task.node.get().is_none_or(|node| node.tokens.gather(task)) {
                    // The dependences have had the right since `count_and_order`, and give it back once.
                    completer.make_ready(Runnable(task));
                }
            };
            node.tokens.give_up(resume);
            node.complete(|successor| match successor {
                Some(successor) => resume(successor),
                None => Completer::wake(parent),
            });
        }
        if let Some(node) = task.node.take() {
            release(self, node, task.parent.get().and_then(|parent| parent.runner()));
        }
    }

    /// Call it right after an atomic update.
    #[inline]
    fn wake(member: Option<Link<Member>>) {
        arch::fence_after_update();
        if let Some(member) = member {
            member.parker().wake();
        }
    }

    /// # Safety
    /// The task has ended, and the caller alone completes it and does not use it again.
    #[inline(always)]
    pub unsafe fn complete(self, task: Link<Task>) {
        self.release_successors(task);
        let Some(parent) = task.parent.get() else { return };
        let as_child = if task.has(Flags::CHILD) { CHILD } else { 0 };
        sanitizer::release(&parent.children);
        if task.children.is_settled() {
            // SAFETY: the caller's promise, and no descendant is left.
            unsafe { self.retire(task, as_child + SUBTREE) };
        } else {
            // The parent cannot be the last to go here, since it still counts this subtree.
            self.subtract(&parent.children, parent.runner(), as_child);
            // SAFETY: the caller's promise.
            unsafe { self.leave_to_descendants(task) };
        }
    }

    /// # Safety
    /// As for `complete`.
    #[inline(never)]
    unsafe fn leave_to_descendants(self, task: Link<Task>) {
        sanitizer::release(task.subtree_key());
        if task.children.hand_over() {
            // SAFETY: the caller's promise, and no descendant is left.
            unsafe { self.retire(task, SUBTREE) };
        }
    }

    /// Frees a task whose subtree has completed, and each ancestor that was waiting only for that.
    ///
    /// # Safety
    /// As for `free`.
    #[inline(always)]
    unsafe fn retire(self, mut task: Link<Task>, mut amount: u64) {
        while let Some(parent) = task.parent.get() {
            let group = task.counting_group();
            task.acquire_descendants();
            // SAFETY: the caller's promise. For an ancestor, its tally has said the same.
            unsafe { self.free(task) };
            if let Some(group) = group {
                sanitizer::release(&group.tasks);
                self.subtract(&group.tasks, group.runner, SUBTREE);
            }
            sanitizer::release(parent.subtree_key());
            if !self.subtract(&parent.children, parent.runner(), amount) {
                return;
            }
            (task, amount) = (parent, SUBTREE);
        }
    }

    /// Returns whether the tally's task had ended, and this was the last that it counted.
    #[inline]
    fn subtract(self, tally: &Tally, runner: Option<Link<Member>>, amount: u64) -> bool {
        if self.is_own() && runner == Some(self.member) {
            tally.subtract_locally(amount);
            return false;
        }
        let was_last = tally.subtract_remotely(amount);
        Self::wake(runner);
        was_last
    }

    /// # Safety
    /// The task and its descendants have completed, and the caller alone knows that.
    #[inline]
    unsafe fn free(self, task: Link<Task>) {
        let (memory, home) = (NonNull::from(&*task).cast(), task.home);
        // SAFETY: the caller's promise. The descendants held the only other links.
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
            // SAFETY: it has ended, and its only descendant no longer refers to it.
            unsafe { self.free(parent) };
        }
    }
}
