//! The `async` and `wait` clauses, and their routines. On the host everything is done at once, so queues are idle.

use std::ffi::c_void;

use device::{Error, Native, Result};
use events::Event;
use map::{Model, Site};

use super::selection;
use crate::construct::Session;
use crate::order::{self, Queue};
use crate::state::{DeviceState, Directive};
use crate::transfer::Owner;

/// The value of an `async` clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Async(pub i32);

impl Async {
    pub const NO_VALUE: Self = Self(-1);
    pub const SYNC: Self = Self(-2);

    /// `None` for synchronous work.
    #[inline]
    fn queue(self) -> Result<Option<i32>> {
        match self {
            Self::SYNC => Ok(None),
            Self(id) if id >= Self::NO_VALUE.0 => Ok(Some(id)),
            Self(id) => Err(Error::new(format_args!("{id} is not a valid async argument"))),
        }
    }

    #[inline(always)]
    pub(crate) fn session(self, device: &'static DeviceState, site: Site) -> Result<Session> {
        Session::new(Directive { device, model: Model::OpenAcc, site, queue: self.queue()? })
    }
}

/// The queues of a `wait` clause. GCC writes a `wait` without arguments as [`Async::NO_VALUE`].
pub type Waits = smallvec::SmallVec<[Async; 4]>;

fn current_device() -> Result<Option<&'static DeviceState>> {
    selection::current()?.device()
}

/// Makes `waiter` wait for the queues of a clause. [`Async::SYNC`] is the host thread itself.
#[inline]
pub fn wait_clause(waits: &[Async], waiter: Async) -> Result<()> {
    waits.iter().try_for_each(|&queue| if queue == Async::NO_VALUE { wait_all(waiter) } else { wait(queue, waiter) })
}

pub fn wait(queue: Async, waiter: Async) -> Result<()> {
    match (queue.queue()?, waiter.queue()?) {
        (None, _) => Ok(()),
        (queue, waiter) => wait_for(queue, waiter),
    }
}

pub fn wait_all(waiter: Async) -> Result<()> {
    wait_for(None, waiter.queue()?)
}

/// Makes a queue, or else the host, wait for a queue, or else for all.
fn wait_for(queue: Option<i32>, waiter: Option<i32>) -> Result<()> {
    let Some(device) = current_device()? else { return Ok(()) };
    match waiter {
        // Waiting for a queue that was never used gives the waiter no stream.
        Some(_) if queue.is_some_and(|queue| Queue::existing(device, queue).is_none()) => {}
        Some(waiter) => Queue::new(device, waiter)?.follow(queue)?,
        None => order::wait(device, queue)?,
    }
    events::emit(|| Event::Waited { on: device, queue, waiter });
    Ok(())
}

pub fn is_idle(queue: Async) -> Result<bool> {
    queue.queue()?.map_or(Ok(true), |queue| test(Some(queue)))
}

pub fn are_all_idle() -> Result<bool> {
    test(None)
}

fn test(queue: Option<i32>) -> Result<bool> {
    let Some(device) = current_device()? else { return Ok(true) };
    let is_idle = order::is_idle(device, queue)?;
    if is_idle {
        events::emit(|| Event::Waited { on: device, queue, waiter: None });
    }
    Ok(is_idle)
}

/// `acc_get_cuda_stream`, or `acc_set_cuda_stream` if there is a `replacement`.
pub fn native_stream(queue: Async, replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
    if queue == Async::SYNC && replacement.is_some() && sched::settings::get().is_debugging() {
        eprintln!("ferry: acc_set_cuda_stream: synchronous work keeps its own stream");
    }
    let (Ok(Some(id)), Some(device)) = (queue.queue(), current_device()?) else { return Ok(None) };
    // A queue that has never been used has no stream.
    let queue = if replacement.is_some() { Some(Queue::new(device, id)?) } else { Queue::existing(device, id) };
    queue.map_or(Ok(None), |queue| queue.share(replacement))
}

/// `acc_get_current_cuda_device` and `acc_get_current_cuda_context`, which start no device.
pub fn native_handles() -> Result<Option<Native>> {
    let device = selection::selected().map(selection::Selection::device).transpose()?.flatten();
    Ok(device.and_then(|device| device.backend().native()))
}
