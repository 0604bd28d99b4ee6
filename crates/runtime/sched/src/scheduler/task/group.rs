//! Task groups.

use super::{Flags, Reductions, Task};
use crate::link::Link;
use crate::machine::AtomicBool;
use crate::scheduler::process::has_cancellation;
use crate::scheduler::team::{Member, Team};
use crate::scheduler::thread::Thread;
use crate::sync::tally::Tally;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use sys::sanitizer;

/// Lives until its end, which waits for all tasks that can see it.
#[derive(Default)]
pub(crate) struct Group {
    /// The subtrees of the tasks that its opener created in it.
    pub(super) tasks: Tally,
    pub(super) runner: Option<Link<Member>>,
    pub(super) outer: Option<Link<Group>>,
    /// Whether the same task opened `outer`.
    owns_outer: bool,
    /// It stands for the task reductions of a worksharing construct, not for a `taskgroup`.
    is_implied: bool,
    cancelled: AtomicBool,
    pub(super) reductions: Cell<Option<Reductions>>,
}

impl Group {
    /// A group that only holds a parallel region's task reductions.
    pub fn for_region(reductions: Reductions, team_size: u32) -> Link<Self> {
        reductions.attach(reductions.allocate(team_size));
        Link::leak(Box::new(Self { reductions: Cell::new(Some(reductions)), ..Self::default() }))
    }
}

impl Task {
    /// The groups around the task, innermost first.
    pub(super) fn groups(&self) -> impl Iterator<Item = Link<Group>> {
        std::iter::successors(self.group.get(), |group| group.outer)
    }

    fn cancellable_group(&self) -> Option<Link<Group>> {
        self.groups().find(|group| !group.is_implied).or(self.group.get())
    }

    pub fn cancel_group(&self) {
        if let Some(group) = self.cancellable_group() {
            group.cancelled.store(true, Relaxed);
        }
    }

    pub(super) fn is_cancelled_in(&self, team: &Team) -> bool {
        team.is_cancelled() || self.cancellable_group().is_some_and(|group| group.cancelled.load(Relaxed))
    }
}

impl Thread {
    /// Whether the tasks that the thread creates now are to be dropped.
    #[inline]
    pub(crate) fn discards_tasks(&self) -> bool {
        has_cancellation() && self.task.get().is_cancelled_in(&self.member.get().team)
    }

    fn open_group(&self, template: Group) {
        let task = self.task.get();
        let (runner, outer, owns_outer) = (Some(self.member.get()), task.group.get(), task.has(Flags::OWNS_GROUP));
        task.group.set(Some(Link::leak(Box::new(Group { runner, outer, owns_outer, ..template }))));
        task.flags.set(task.flags.get() | Flags::OWNS_GROUP);
    }

    /// Opens the group that a worksharing construct's task reductions imply.
    pub(crate) fn open_implied_group(&self, reductions: Reductions) {
        self.open_group(Group { is_implied: true, reductions: Cell::new(Some(reductions)), ..Group::default() });
    }

    /// Waits for the innermost group's tasks, and returns its reductions.
    pub(crate) fn close_group(&self) -> Option<Reductions> {
        let task = self.task.get();
        let group = task.group.get().filter(|_| task.has(Flags::OWNS_GROUP))?;
        self.help_children_until(|| group.tasks.is_settled());
        sanitizer::acquire(&group.tasks);
        task.group.set(group.outer);
        if !group.owns_outer {
            task.flags.set(task.flags.get() - Flags::OWNS_GROUP);
        }
        let reductions = group.reductions.get();
        // SAFETY: the tasks that could see it have completed.
        unsafe { group.free() };
        reductions
    }
}

pub fn begin_group() {
    Thread::current().open_group(Group::default());
}

pub fn end_group() {
    super::announce_wait();
    Thread::current().close_group();
}
