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

use std::sync::atomic::Ordering::Release;

use device::Result;
use map::{Block, Plan, Step};
use sys::sync::{self, lock};

pub(crate) use self::queues::{Queue, is_idle, wait, wait_all};
use crate::state::table::{Access, Mark, Table, Ticket, Use, Wait};
use crate::state::{DeviceState, LockedState, StateGuard};
use crate::transfer::Progress;

#[cold]
fn sleep(device: &'static DeviceState, mut state: StateGuard<'static>) -> StateGuard<'static> {
    state.has_sleepers = true;
    let asleep = lock(&device.signals.sleepers);
    drop(state);
    drop(sync::wait(&device.signals.has_closed, asleep));
    device.lock()
}

#[inline]
fn wake(device: &DeviceState, state: &mut LockedState) {
    if std::mem::take(&mut state.has_sleepers) {
        drop(lock(&device.signals.sleepers));
        device.signals.has_closed.notify_all();
    }
}

#[inline]
fn publish(device: &DeviceState, state: &LockedState) {
    device.signals.is_busy.store(state.table.has_queued() || state.queues.shared > 0, Release);
}

/// Does a synchronous operation in its turn among the open ones. `work` runs without the lock, and waits for the
/// streams itself if it needs to.
#[inline]
pub(crate) fn perform<T>(
    device: &'static DeviceState,
    mut state: StateGuard<'static>,
    ticket: Ticket,
    work: impl FnOnce() -> T,
) -> (StateGuard<'static>, T) {
    while state.table.waits(ticket, None).is_none() {
        state = sleep(device, state);
    }
    drop(state);
    let outcome = work();
    let mut state = device.lock();
    state.table.close(ticket);
    wake(device, &mut state);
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
        let device = self.device;
        let waits = loop {
            match state.table.waits(ticket, Some(self.id)) {
                Some(waits) => break waits,
                None => state = sleep(device, state),
            }
        };
        let mut outcome = Ok(());
        for wait in waits {
            drop(state);
            outcome = outcome.and_then(|()| match wait {
                Wait::OnStream(mark) => self.follow_mark(mark),
                Wait::OnHost(mark) => wait_for(device, mark),
            });
            state = device.lock();
        }
        let before = state.table.mark(self.id);
        let progress = match work {
            Some(work) => {
                drop(state);
                let progress = outcome.and_then(|()| work());
                state = device.lock();
                progress
            }
            None if state.table.has_completed(before) => outcome.map(|()| Progress::Done),
            None => outcome.map(|()| Progress::Queued),
        };
        if matches!(progress, Ok(Progress::Done)) {
            state.table.close(ticket);
            complete(device, &mut state, before);
            device.release_all(&mut state, released);
        } else {
            state.table.close_onto(ticket, self.id, released);
            publish(device, &state);
        }
        wake(device, &mut state);
        progress.map(drop)
    }

    /// Lets `add` enter a kernel in the table, once it is on the queue's stream.
    #[inline]
    pub fn add_kernel(&self, add: impl FnOnce(&mut LockedState)) {
        let mut state = self.device.lock();
        add(&mut state);
        publish(self.device, &state);
    }

    fn follow_mark(&self, mark: Mark) -> Result<()> {
        let other = self.device.lock().queues.bindings[mark.stream.0].stream;
        self.stream.follow(self.device, other)?;
        let mut state = self.device.lock();
        state.table.add_follow(self.id, mark);
        publish(self.device, &state);
        Ok(())
    }
}

/// An operation is counted only once it is on its stream, so waiting for the stream covers any mark taken before.
fn wait_for(device: &'static DeviceState, mark: Mark) -> Result<()> {
    let stream = device.lock().queues.bindings[mark.stream.0].stream;
    stream.wait(device)?;
    complete(device, &mut device.lock(), mark);
    Ok(())
}

#[inline]
fn complete(device: &DeviceState, state: &mut LockedState, mark: Mark) {
    if !state.table.has_completed(mark) {
        let LockedState { table, heap, bundles, .. } = state;
        table.complete(mark, |block| device.release_block(heap, bundles, block));
        publish(device, state);
    }
}

/// `is_copy` says that the program has asked for the steps themselves, and not only for data to be present.
#[inline(always)]
pub(crate) fn add_steps(table: &mut Table, ticket: Ticket, plan: &Plan, is_copy: bool) {
    let (read, write) = if is_copy { (Use::CopyRead, Use::CopyWrite) } else { (Use::MapRead, Use::MapWrite) };
    for step in &plan.steps {
        let (host, device) = (step.host(), step.device());
        match step {
            Step::ToDevice { .. } => {
                table.add(ticket, [Access::host(Use::HostRead, host), Access::device(write, device, host.len)])
            }
            Step::ToHost { .. } => {
                table.add(ticket, [Access::host(Use::HostWrite, host), Access::device(read, device, host.len)])
            }
            Step::Write { .. } => table.add(ticket, [Access::device(write, device, host.len)]),
        }
    }
    table.add(ticket, plan.released.iter().map(|block| Access::device(Use::MapWrite, block.base, block.len as usize)));
}
