//! The order of a device's work. There are two rules.
//!
//! 1. An `async` directive is done with the host's memory when it returns, as with libgomp on CUDA: an upload has taken
//!    its bytes, and a download has arrived. Kernels, staged uploads and copies with page-locked memory go on.
//! 2. Every operation enters one [`Table`], which says what it must wait for.
//!
//! Nobody holds a lock while waiting for an open operation, and the device's state is never locked while a stream is
//! used. The wake-up that must not be lost is that of a thread which has seen an open operation and has yet to sleep.
//! So it takes the sleepers' lock before it lets go of the state, and whoever closes an operation takes that lock too.

mod queues;
mod table;

use std::sync::atomic::Ordering::{Acquire, Release};

use map::Block;

pub(crate) use self::queues::{Queue, Queues, is_idle, wait, wait_all};
pub(crate) use self::table::{Access, Table, Ticket, Use};
use self::table::{Mark, Wait};
use crate::stream::Progress;
use crate::sync::{self, AtomicBool, Condvar, Mutex, lock};
use crate::target::{State, StateGuard};
use crate::{Result, Target};

/// The part of a device's order that lies outside its lock.
#[derive(Default)]
pub(crate) struct Order {
    sleepers: Mutex<()>,
    has_closed: Condvar,
    /// Whether a stream has work, or may have because the program knows it.
    is_busy: AtomicBool,
}

impl Order {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Acquire)
    }

    #[inline]
    fn publish(&self, state: &State) {
        self.is_busy.store(state.table.has_queued() || state.queues.has_shared(), Release);
    }

    #[cold]
    fn sleep(target: &'static Target, mut state: StateGuard<'static>) -> StateGuard<'static> {
        state.has_sleepers = true;
        let asleep = lock(&target.order.sleepers);
        drop(state);
        drop(sync::wait(&target.order.has_closed, asleep));
        target.state()
    }

    #[inline]
    fn wake(&self, state: &mut State) {
        if std::mem::take(&mut state.has_sleepers) {
            drop(lock(&self.sleepers));
            self.has_closed.notify_all();
        }
    }
}

/// Does a synchronous operation in its turn among the open ones. `work` runs without the lock, and waits for the
/// streams itself if it needs to.
#[inline]
pub(crate) fn perform<T>(
    target: &'static Target,
    mut state: StateGuard<'static>,
    ticket: Ticket,
    work: impl FnOnce() -> T,
) -> (StateGuard<'static>, T) {
    while state.table.waits(ticket, None).is_none() {
        state = Order::sleep(target, state);
    }
    drop(state);
    let outcome = work();
    let mut state = target.state();
    state.table.close(ticket);
    target.order.wake(&mut state);
    (state, outcome)
}

impl Queue {
    /// Puts an operation on the queue's stream, behind all that it must wait for. `released` is free after it.
    /// `work` is `None` if there is nothing to do but that.
    #[inline]
    pub fn submit(
        &self,
        mut state: StateGuard<'static>,
        ticket: Ticket,
        released: &[Block],
        work: Option<impl FnOnce() -> Result<Progress>>,
    ) -> Result<()> {
        let target = self.target;
        let waits = loop {
            match state.table.waits(ticket, Some(self.id)) {
                Some(waits) => break waits,
                None => state = Order::sleep(target, state),
            }
        };
        let mut outcome = Ok(());
        for wait in waits {
            drop(state);
            outcome = outcome.and_then(|()| match wait {
                Wait::OnStream(mark) => self.follow_mark(mark),
                Wait::OnHost(mark) => wait_for(target, mark),
            });
            state = target.state();
        }
        let before = state.table.mark(self.id);
        let progress = match work {
            Some(work) => {
                drop(state);
                let progress = outcome.and_then(|()| work());
                state = target.state();
                progress
            }
            None if state.table.has_completed(before) => outcome.map(|()| Progress::Done),
            None => outcome.map(|()| Progress::Queued),
        };
        if matches!(progress, Ok(Progress::Done)) {
            state.table.close(ticket);
            complete(target, &mut state, before);
            target.release_all(&mut state, released);
        } else {
            state.table.close_onto(ticket, self.id, released);
            target.order.publish(&state);
        }
        target.order.wake(&mut state);
        progress.map(drop)
    }

    /// Puts a kernel on the queue's stream. Its construct holds the data that it has `named`.
    #[inline]
    pub fn submit_kernel(&self, named: &[Access], launch: impl FnOnce() -> Result<()>) -> Result<()> {
        launch()?;
        let mut state = self.target.state();
        state.table.add_kernel(self.id, named);
        self.target.order.publish(&state);
        Ok(())
    }

    fn follow_mark(&self, mark: Mark) -> Result<()> {
        let other = self.target.state().queues.stream(mark.stream);
        self.stream.follow(self.target, other)?;
        let mut state = self.target.state();
        state.table.add_follow(self.id, mark);
        self.target.order.publish(&state);
        Ok(())
    }
}

/// An operation is counted only once it is on its stream, so waiting for the stream covers any mark taken before.
fn wait_for(target: &'static Target, mark: Mark) -> Result<()> {
    let stream = target.state().queues.stream(mark.stream);
    stream.wait(target)?;
    complete(target, &mut target.state(), mark);
    Ok(())
}

#[inline]
fn complete(target: &Target, state: &mut State, mark: Mark) {
    if !state.table.has_completed(mark) {
        let State { table, heap, bundles, .. } = state;
        table.complete(mark, |block| target.release_block(heap, bundles, block));
        target.order.publish(state);
    }
}
