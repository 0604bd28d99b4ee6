//! Brings a team's queued tasks and its waiting threads together, so that neither side scans the team.
//!
//! A queue is listed before its lock is released with a task in it, and whoever queued the task then looks for a waiter.
//! A waiter stands by, and searches the listed queues, each under its lock, before it sleeps for good. If the queue was
//! listed already, its lock stands in for the fences of `parker`: the waiter finds the task, or the pusher locks later
//! and sees the waiter.

use super::hierarchy::{Hierarchy, Location};
use super::members::{self, MemberSet};
use super::parker::{Errand, Parker, Wants};
use super::queue::Contents;
use crate::platform::fence_after_update;

pub struct Board {
    pub hierarchy: Hierarchy,
    /// Members whose queues have tasks.
    stocked: MemberSet,
    /// Members that stand by for any task, and for descendants of their own.
    idle: MemberSet,
    parents: MemberSet,
}

impl Board {
    pub fn new(locations: &[Location]) -> Self {
        let hierarchy = Hierarchy::new(locations, members::RADIX);
        let [stocked, idle, parents] = [(); 3].map(|()| MemberSet::new(&hierarchy));
        Self { hierarchy, stocked, idle, parents }
    }

    #[inline]
    pub fn has_stock(&self) -> bool {
        !self.stocked.is_empty()
    }

    /// For a queue that has just got tasks.
    #[inline]
    pub fn list<T>(&self, owner: u32, queue: &mut Contents<T>) {
        if !std::mem::replace(&mut queue.is_listed, true) {
            self.stocked.insert(&self.hierarchy, owner);
            fence_after_update();
        }
    }

    /// For a queue that has just lost tasks. In a team of one group, where waiters watch all queues, it stays listed.
    #[inline]
    pub fn note_taken<T>(&self, owner: u32, queue: &mut Contents<T>) {
        if !self.hierarchy.is_flat() {
            self.unlist_if_empty(owner, queue);
        }
    }

    #[inline]
    pub fn unlist_if_empty<T>(&self, owner: u32, queue: &mut Contents<T>) {
        if queue.items.is_empty() && std::mem::take(&mut queue.is_listed) {
            self.stocked.remove(&self.hierarchy, owner);
        }
    }

    /// Tries the owners of the listed queues from `start` outwards, until `take` gives something.
    pub fn search<T>(&self, start: u32, take: impl FnMut(u32) -> Option<T>) -> Option<T> {
        self.stocked.find_near(&self.hierarchy, start, take)
    }

    #[inline]
    fn waiters(&self, wants: Wants) -> &MemberSet {
        if wants == Wants::AnyTask { &self.idle } else { &self.parents }
    }

    #[inline]
    pub fn is_wanted(&self, wants: Wants) -> bool {
        !self.waiters(wants).is_empty()
    }

    /// Returns whether nobody else was waiting for the same.
    pub fn stand_by(&self, member: u32, parker: &Parker, wants: Wants) -> bool {
        let is_first = self.waiters(wants).insert(&self.hierarchy, member);
        parker.announce(wants);
        is_first
    }

    /// Ends `stand_by`, and returns the errand if the member was called.
    pub fn stand_down(&self, member: u32, parker: &Parker, wants: Wants) -> Option<Errand> {
        let errand = parker.withdraw();
        if errand.is_none() {
            self.waiters(wants).remove(&self.hierarchy, member);
        }
        errand
    }

    /// The caller takes the member off the board, so that the next one need not wait for the sleeper to get a core.
    pub fn call(&self, member: u32, parker: &Parker, wants: Wants, errand: Errand) -> bool {
        let is_called = parker.call(wants, errand);
        if is_called {
            self.waiters(wants).remove(&self.hierarchy, member);
        }
        is_called
    }

    /// Calls the idle member that is nearest to `start`.
    #[cold]
    pub fn call_idle<'a>(&self, start: u32, errand: Errand, parker_of: impl Fn(u32) -> &'a Parker) {
        let call = |member| self.call(member, parker_of(member), Wants::AnyTask, errand).then_some(());
        self.idle.find_near(&self.hierarchy, start, call);
    }

    /// In the child of a `fork`.
    pub fn forget(&self) {
        [&self.stocked, &self.idle, &self.parents].into_iter().for_each(MemberSet::forget);
    }
}
