//! Gives OpenACC's queues their streams, and makes them and the host wait for each other.
//!
//! Programs may use any number of queues, such as one for each time step. A device has only so many streams, so a queue
//! that has no work gives its stream up when another needs one.

use std::ffi::c_void;

use device::Result;
use smallvec::SmallVec;

use super::{complete, publish, wait_for};
use crate::state::queues::{Binding, Queues};
use crate::state::table::{Mark, StreamId};
use crate::state::{DeviceState, LockedState};
use crate::transfer::QueueStream;

/// With more queues than this at work, the next waits for the one that has gone unused for longest.
const MOST_STREAMS: usize = 64;

/// Finds a stream for a queue that has none, or says what to wait for before trying again.
#[cold]
fn bind(device: &DeviceState, state: &mut LockedState, queue: i32) -> std::result::Result<StreamId, Mark> {
    let LockedState { queues, table, .. } = state;
    let unused = (0..queues.bindings.len()).map(StreamId).filter(|id| {
        let binding = &queues.bindings[id.0];
        binding.users == 0 && !binding.is_shared && queues.bindings.len() - queues.shared >= MOST_STREAMS
    });
    let id = match unused.min_by_key(|&id| (table.is_busy(id), queues.bindings[id.0].last_use)) {
        Some(id) if table.is_busy(id) => return Err(table.mark(id)),
        Some(id) => {
            queues.by_number.remove(&std::mem::replace(&mut queues.bindings[id.0].queue, queue));
            id
        }
        None => {
            let stream = Box::leak(Box::new(QueueStream::new(device)));
            queues.bindings.push(Binding { stream, queue, users: 0, last_use: 0, is_shared: false });
            table.add_stream()
        }
    };
    queues.by_number.insert(queue, id);
    Ok(id)
}

/// A queue, for the length of one directive, during which it keeps its stream.
pub(crate) struct Queue {
    pub(super) device: &'static DeviceState,
    pub id: StreamId,
    pub stream: &'static QueueStream,
}

impl Queue {
    #[inline]
    pub fn new(device: &'static DeviceState, number: i32) -> Result<Self> {
        loop {
            let mut state = device.lock();
            let known = state.queues.by_number.get(&number).copied();
            let mark = match known.map_or_else(|| bind(device, &mut state, number), Ok) {
                Ok(id) if state.table.is_full(id) => state.table.mark(id),
                Ok(id) => return Ok(Self::hold(device, &mut state.queues, id)),
                Err(mark) => mark,
            };
            drop(state);
            wait_for(device, mark)?;
        }
    }

    /// `None` for a queue that has no stream, as one that was never used.
    pub fn existing(device: &'static DeviceState, number: i32) -> Option<Self> {
        let queues = &mut device.lock().queues;
        queues.by_number.get(&number).copied().map(|id| Self::hold(device, queues, id))
    }

    #[inline]
    fn hold(device: &'static DeviceState, queues: &mut Queues, id: StreamId) -> Self {
        queues.uses += 1;
        let binding = &mut queues.bindings[id.0];
        (binding.users, binding.last_use) = (binding.users + 1, queues.uses);
        Self { device, id, stream: binding.stream }
    }

    /// Makes this queue's later work wait for what queue `number` has now, or all queues.
    pub fn follow(&self, number: Option<i32>) -> Result<()> {
        let state = self.device.lock();
        let mut marks = unfinished(&state, number);
        marks.retain(|mark| {
            let is_shared = state.queues.bindings[mark.stream.0].is_shared;
            mark.stream != self.id && (is_shared || !state.table.is_behind(self.id, *mark))
        });
        drop(state);
        marks.into_iter().try_for_each(|mark| self.follow_mark(mark))
    }

    /// Gives the program the vendor's stream, after it has been replaced by `replacement` if there is one.
    pub fn share(&self, replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
        let handle = self.stream.share(self.device, replacement)?;
        let mut state = self.device.lock();
        if handle.is_some() && !std::mem::replace(&mut state.queues.bindings[self.id.0].is_shared, true) {
            state.queues.shared += 1;
            publish(self.device, &state);
        }
        Ok(handle)
    }
}

impl Drop for Queue {
    #[inline]
    fn drop(&mut self) {
        self.device.lock().queues.bindings[self.id.0].users -= 1;
    }
}

/// The ends of the streams that may have work, among queue `number`'s or all.
fn unfinished(state: &LockedState, number: Option<i32>) -> SmallVec<[Mark; 4]> {
    let LockedState { queues, table, .. } = state;
    let ids = match number {
        Some(number) => queues.by_number.get(&number).map_or(0..0, |id| id.0..id.0 + 1),
        None => 0..queues.bindings.len(),
    };
    let ids = ids.map(StreamId).filter(|&id| table.is_busy(id) || queues.bindings[id.0].is_shared);
    ids.map(|id| table.mark(id)).collect()
}

/// Waits for what queue `number` has now, or all queues.
pub(crate) fn wait(device: &'static DeviceState, number: Option<i32>) -> Result<()> {
    let marks = unfinished(&device.lock(), number);
    marks.into_iter().try_for_each(|mark| wait_for(device, mark)).map(|()| device.release_surplus())
}

#[inline]
pub(crate) fn wait_all(device: &'static DeviceState) -> Result<()> {
    if device.signals.is_busy() { wait(device, None) } else { Ok(()) }
}

/// Whether queue `number`, or every queue, has no work left.
pub(crate) fn is_idle(device: &'static DeviceState, number: Option<i32>) -> Result<bool> {
    let marks = unfinished(&device.lock(), number);
    let mut are_idle = true;
    for mark in marks {
        let stream = device.lock().queues.bindings[mark.stream.0].stream;
        match stream.is_idle(device)? {
            true => complete(device, &mut device.lock(), mark),
            false => are_idle = false,
        }
    }
    device.release_surplus();
    Ok(are_idle)
}
