//! Gives copies and kernels to a back end's streams. It knows nothing of the map, or of other work in flight.

mod backlog;
mod copies;
mod ended;
mod executor;
mod observer;
mod queue_stream;
mod steps;

use std::sync::OnceLock;

use device::{Device, Result};
use map::Block;
use sys::biased::{BiasedGuard, BiasedLock};

pub(crate) use self::copies::extents;
pub(crate) use self::ended::warn as warn_of_shut_down;
pub(crate) use self::executor::{Executor, KernelCall};
pub(crate) use self::observer::Observer;
pub(crate) use self::queue_stream::{Progress, QueueStream};
pub(crate) use self::steps::{take_steps, take_steps_in_window};

/// The open device that a stream belongs to.
pub(crate) trait Owner: Sync + 'static {
    fn backend(&self) -> &dyn Device;
    fn executors(&self) -> &Executors;
    /// Whether the process is exiting, and has taken the device's driver down.
    fn has_ended(&self) -> bool;
    fn allocate_arguments(&self, len: usize) -> Result<Block>;
    fn release_arguments(&self, blocks: &[Block]);
    /// Calls [`QueueStream::report_completed`] for each queue.
    fn report_completed(&self);
}

/// The executors that belong to no queue. There are as many as have ever been needed at once.
#[derive(Default)]
pub(crate) struct Executors {
    first: OnceLock<Box<Slot>>,
}

struct Slot {
    executor: BiasedLock<Executor>,
    next: OnceLock<Box<Slot>>,
}

impl Executors {
    #[inline]
    pub fn take(&self, device: &impl Owner) -> Result<BiasedGuard<'_, Executor>> {
        let mut link = &self.first;
        loop {
            let slot = link.get().map_or_else(|| Self::append(link, device), Ok)?;
            match slot.executor.try_lock() {
                Some(mut executor) => {
                    executor.unless_ended(device);
                    return Ok(executor);
                }
                None => link = &slot.next,
            }
        }
    }

    /// If another thread has filled `link` in the meantime, the new executor goes further on.
    #[cold]
    #[expect(clippy::borrowed_box, reason = "it stands in for `OnceLock::get`")]
    fn append<'a>(link: &'a OnceLock<Box<Slot>>, device: &impl Owner) -> Result<&'a Box<Slot>> {
        let mut fresh =
            Some(Box::new(Slot { executor: BiasedLock::new(Executor::new(device)?), next: OnceLock::new() }));
        let mut fill = |link: &'a OnceLock<Box<Slot>>| {
            fresh = fresh.take().and_then(|slot| link.set(slot).err());
            (link.wait(), fresh.is_some())
        };
        let (first, mut is_left) = fill(link);
        let mut last = first;
        while is_left {
            (last, is_left) = fill(&last.next);
        }
        Ok(first)
    }
}
