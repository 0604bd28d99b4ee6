//! OpenMP's locks.

pub use crate::scheduler::process::{ATOMIC, CRITICAL};
pub use crate::simple_lock::Lock;

use crate::machine::{AtomicU32, AtomicUsize};
use crate::scheduler::thread::Thread;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use sys::diagnostics::fatal;

/// A lock that its owner may set again.
pub trait Nestable: Default {
    fn lock(&self) -> &Lock;
    /// How many times the caller has set it.
    fn depth(&self) -> u32;
    /// For the owner only.
    fn set_depth(&self, depth: u32);

    fn set(&self) {
        let depth = self.depth();
        if depth == 0 {
            self.lock().set();
        }
        self.set_depth(depth + 1);
    }

    /// The new depth, or 0 if somebody else has the lock.
    fn try_set(&self) -> u32 {
        let depth = self.depth();
        if depth == 0 && !self.lock().try_set() {
            return 0;
        }
        self.set_depth(depth + 1);
        depth + 1
    }

    /// Like libgomp, this does not ask who calls: programs unset a lock in a later region than the one that set it.
    fn unset(&self) {
        let Some(depth) = self.owners_depth().checked_sub(1) else { fatal("omp_unset_nest_lock: the lock is not set") };
        self.set_depth(depth);
        if depth == 0 {
            self.lock().unset();
        }
    }

    fn owners_depth(&self) -> u32;
}

/// `omp_nest_lock_t`, which belongs to a task.
#[derive(Default)]
#[repr(C)]
pub struct NestLock {
    lock: Lock,
    depth: Cell<u32>,
    owner: AtomicUsize,
}

fn current_task() -> usize {
    Thread::current().task.get().as_ptr().addr()
}

impl Nestable for NestLock {
    fn lock(&self) -> &Lock {
        &self.lock
    }

    fn depth(&self) -> u32 {
        if self.owner.load(Relaxed) == current_task() { self.depth.get() } else { 0 }
    }

    fn set_depth(&self, depth: u32) {
        self.depth.set(depth);
        self.owner.store(if depth == 0 { 0 } else { current_task() }, Relaxed);
    }

    fn owners_depth(&self) -> u32 {
        self.depth.get()
    }
}

/// The `omp_nest_lock_t` of OpenMP 2.5, which has eight bytes and belongs to a thread.
#[derive(Default)]
#[repr(C)]
pub struct ThreadNestLock {
    lock: Lock,
    /// The owner's thread ID, above the depth.
    state: AtomicU32,
}

/// What Linux's thread IDs, which have 22 bits, leave of a word.
const DEPTH_BITS: u32 = 10;

fn current_thread() -> u32 {
    sys::thread::id() as u32
}

impl Nestable for ThreadNestLock {
    fn lock(&self) -> &Lock {
        &self.lock
    }

    fn depth(&self) -> u32 {
        if self.state.load(Relaxed) >> DEPTH_BITS == current_thread() { self.owners_depth() } else { 0 }
    }

    fn set_depth(&self, depth: u32) {
        if depth >> DEPTH_BITS != 0 {
            fatal("an OpenMP 2.5 nestable lock cannot be set more than 1023 times; compile the program again");
        }
        self.state.store(if depth == 0 { 0 } else { current_thread() << DEPTH_BITS | depth }, Relaxed);
    }

    fn owners_depth(&self) -> u32 {
        self.state.load(Relaxed) % (1 << DEPTH_BITS)
    }
}
