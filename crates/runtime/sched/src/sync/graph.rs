//! The edges of a dependence graph. One thread adds nodes, while any thread completes earlier ones.
//!
//! A node's successors form a lock-free stack, which completion closes. An edge that loses the race against that is
//! simply not made. The edges lie in the successor, which cannot run, and so cannot go, before they have been used.

use crate::platform::{AtomicPtr, AtomicU32};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub struct Edge<T> {
    successor: Cell<*const Vertex<T>>,
    next: Cell<*mut Edge<T>>,
}

impl<T> Default for Edge<T> {
    fn default() -> Self {
        Self { successor: Cell::new(ptr::null()), next: Cell::new(ptr::null_mut()) }
    }
}

pub struct Vertex<T> {
    successors: AtomicPtr<Edge<T>>,
    blockers: AtomicU32,
    payload: Cell<T>,
}

impl<T: Copy> Vertex<T> {
    const CLOSED: *mut Edge<T> = ptr::dangling_mut();

    pub fn new(payload: T) -> Self {
        Self { successors: AtomicPtr::new(ptr::null_mut()), blockers: AtomicU32::new(0), payload: Cell::new(payload) }
    }

    /// Readies a completed vertex for another use.
    #[inline]
    pub fn reopen(&self, payload: T) {
        self.successors.store(ptr::null_mut(), Relaxed);
        self.payload.set(payload);
    }

    /// Once this is true, no other thread touches the vertex again.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.successors.load(Acquire) == Self::CLOSED
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.blockers.load(Acquire) == 0
    }

    /// Makes this vertex wait for `predecessors`. Returns true if all have completed; otherwise the last one's
    /// `complete` reports it. If some had completed already, `on_missed` runs before the vertex can become ready.
    ///
    /// # Safety
    /// The vertex and the edges stay in place until it is ready, and the edges have no other use until then.
    #[inline]
    pub unsafe fn follow<'a>(
        &self,
        predecessors: impl ExactSizeIterator<Item = (&'a Self, &'a Edge<T>)>,
        on_missed: impl FnOnce(),
    ) -> bool
    where
        T: 'a,
    {
        self.blockers.store(predecessors.len() as u32, Relaxed);
        let (mut linked, mut missed) = (false, 0);
        for (predecessor, edge) in predecessors {
            edge.successor.set(self);
            let pushed = predecessor.successors.fetch_update(Release, Acquire, |head| {
                edge.next.set(head);
                (head != Self::CLOSED).then_some(ptr::from_ref(edge).cast_mut())
            });
            linked |= pushed.is_ok();
            missed += u32::from(pushed.is_err());
        }
        if missed == 0 {
            return !linked;
        }
        on_missed();
        self.blockers.fetch_sub(missed, AcqRel) == missed
    }

    /// Calls `unblock` for each successor before letting go of it, and `ready` for those that waited for no other.
    #[inline]
    pub fn complete(&self, unblock: impl Fn(&Self), mut ready: impl FnMut(T)) {
        let mut next = self.successors.swap(Self::CLOSED, AcqRel);
        // SAFETY: the promise made to `follow`; nothing of a successor is read after its count has gone down.
        while let Some((edge, successor)) = unsafe { next.as_ref().map(|edge| (edge, &*edge.successor.get())) } {
            next = edge.next.get();
            let payload = successor.payload.get();
            unblock(successor);
            if successor.blockers.fetch_sub(1, AcqRel) == 1 {
                ready(payload);
            }
        }
    }
}
