//! Recognises a task that would have the one before it for its only predecessor, and the same successors.

use smallvec::SmallVec;

use super::depend::{Access, Dependences};
use crate::scheduler::thread::Thread;

/// The task that the current one has just created.
pub struct LastTask {
    position: Position,
    dependences: SmallVec<[(usize, Access); 2]>,
}

/// The addresses cannot be used again while the task has not completed.
#[derive(PartialEq)]
struct Position {
    parent: usize,
    group: usize,
    /// Of the parent's children with dependences, and of its own waits.
    recorded: u64,
}

impl Position {
    #[inline]
    fn now() -> Self {
        let parent = Thread::current().task.get();
        Self {
            parent: parent.as_ptr().addr(),
            group: parent.group.get().map_or(0, |group| group.as_ptr().addr()),
            recorded: parent.table.get().map_or(0, |table| table.recorded()),
        }
    }
}

impl LastTask {
    /// `None` unless a second task with these dependences would have to wait for the first.
    pub fn new(dependences: Dependences) -> Option<Self> {
        let dependences: SmallVec<_> = dependences.iter().collect();
        let is_exclusive = dependences.iter().any(|&(_, access)| access == Access::Write);
        is_exclusive.then(|| Self { position: Position::now(), dependences })
    }

    /// Whether the work of a new task with `dependences` may be added to this one's end, if this has not completed.
    #[inline]
    pub fn is_only_predecessor_of(&self, dependences: Dependences) -> bool {
        self.position == Position::now() && dependences.iter().eq(self.dependences.iter().copied())
    }
}
