//! `mutexinoutset`: tasks that may run in any order, but only one at a time.
//!
//! Such a set has a token. A task whose predecessors have completed lines up for its tokens one after another, and is
//! ready when it has them all, so no thread ever waits. All tasks take tokens in the same order, which rules out
//! deadlock.

use super::Task;
use crate::link::Link;
use crate::sync::queue::Queue;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use sys::sanitizer::{self, Unwatched};

/// The task at the front has it.
#[derive(Default)]
pub(super) struct Token(Queue<Link<Task>>);

// SAFETY: the queue's lock guards the links, and passes each task to one thread.
unsafe impl Send for Token {}
// SAFETY: likewise.
unsafe impl Sync for Token {}

/// The tokens that one task needs. They pass from thread to thread along with the task.
#[derive(Default)]
pub(super) struct Tokens {
    needed: RefCell<Vec<Arc<Token>>>,
    asked_for: Cell<usize>,
}

impl Tokens {
    pub fn add(&self, token: &Arc<Token>) {
        let (_unwatched, mut needed) = (Unwatched::begin(), self.needed.borrow_mut());
        if let Err(index) = needed.binary_search_by_key(&Arc::as_ptr(token), Arc::as_ptr) {
            needed.insert(index, token.clone());
        }
    }

    /// Returns whether `task` has them all. If not, it belongs to whichever thread frees the token that it waits for.
    #[inline]
    pub fn gather(&self, task: Link<Task>) -> bool {
        self.needed.borrow().is_empty() || self.line_up(task)
    }

    #[cold]
    fn line_up(&self, task: Link<Task>) -> bool {
        loop {
            let Some(token) = self.needed.borrow().get(self.asked_for.get()).cloned() else { return true };
            self.asked_for.update(|count| count + 1);
            let is_first = token.0.with(|line| {
                line.items.push_back(task);
                line.items.len() == 1
            });
            let _unwatched = Unwatched::begin();
            drop(token);
            if !is_first {
                return false;
            }
        }
    }

    #[inline]
    pub fn follow_earlier_holders(&self) {
        self.needed.borrow().iter().for_each(|token| sanitizer::acquire(Arc::as_ptr(token)));
    }

    /// Calls `resume` for each task that gets one of the tokens.
    #[inline]
    pub fn give_up(&self, mut resume: impl FnMut(Link<Task>)) {
        while let Some(token) = self.needed.borrow_mut().pop() {
            self.asked_for.set(0);
            sanitizer::release(Arc::as_ptr(&token));
            let next = token.0.with(|line| line.items.pop_front().and(line.items.front().copied()));
            next.into_iter().for_each(&mut resume);
            let _unwatched = Unwatched::begin();
            drop(token);
        }
    }
}
