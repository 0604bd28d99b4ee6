//! Which stream serves which of OpenACC's queues, and the waits between them.
//!
//! Programs may use any number of queues, such as one for each time step. A device has only so many streams, so a queue
//! that has no work gives its stream up when another needs one.

use std::collections::BTreeMap;
use std::ffi::c_void;

use smallvec::SmallVec;

use super::table::{Mark, StreamId};
use super::{complete, wait_for};
use crate::stream::Stream;
use crate::target::State;
use crate::{Result, Target};

/// With more queues than this at work, the next waits for the one that has gone unused for longest.
const MOST_STREAMS: usize = 64;

struct Binding {
    stream: &'static Stream,
    queue: i32,
    /// Directives that are using it now.
    users: usize,
    last_use: u64,
    /// The program has the vendor's stream, so the binding is for good, and there may be work that the table lacks.
    is_shared: bool,
}

#[derive(Default)]
pub(crate) struct Queues {
    by_number: BTreeMap<i32, StreamId>,
    bindings: Vec<Binding>,
    uses: u64,
    shared: usize,
}

impl Queues {
    #[inline]
    pub fn has_shared(&self) -> bool {
        self.shared > 0
    }

    pub(super) fn stream(&self, id: StreamId) -> &'static Stream {
        self.bindings[id.0].stream
    }
}

/// Finds a stream for a queue that has none, or says what to wait for before trying again.
#[cold]
fn bind(target: &Target, state: &mut State, queue: i32) -> std::result::Result<StreamId, Mark> {
    let State { queues, table, .. } = state;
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
            let stream = Box::leak(Box::new(Stream::new(target)));
            queues.bindings.push(Binding { stream, queue, users: 0, last_use: 0, is_shared: false });
            table.add_stream()
        }
    };
    queues.by_number.insert(queue, id);
    Ok(id)
}

/// A queue, for the length of one directive, during which it keeps its stream.
pub(crate) struct Queue {
    pub(super) target: &'static Target,
    pub id: StreamId,
    pub stream: &'static Stream,
}

impl Queue {
    #[inline]
    pub fn new(target: &'static Target, number: i32) -> Result<Self> {
        loop {
            let mut state = target.state();
            let known = state.queues.by_number.get(&number).copied();
            let mark = match known.map_or_else(|| bind(target, &mut state, number), Ok) {
                Ok(id) if state.table.is_full(id) => state.table.mark(id),
                Ok(id) => return Ok(Self::hold(target, &mut state.queues, id)),
                Err(mark) => mark,
            };
            drop(state);
            wait_for(target, mark)?;
        }
    }

    /// `None` for a queue that has no stream, as one that was never used.
    pub fn existing(target: &'static Target, number: i32) -> Option<Self> {
        let queues = &mut target.state().queues;
        queues.by_number.get(&number).copied().map(|id| Self::hold(target, queues, id))
    }

    #[inline]
    fn hold(target: &'static Target, queues: &mut Queues, id: StreamId) -> Self {
        queues.uses += 1;
        let binding = &mut queues.bindings[id.0];
        (binding.users, binding.last_use) = (binding.users + 1, queues.uses);
        Self { target, id, stream: binding.stream }
    }

    /// Makes this queue's later work wait for what queue `number` has now, or all queues.
    pub fn follow(&self, number: Option<i32>) -> Result<()> {
        let state = self.target.state();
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
        let handle = self.stream.share(self.target, replacement)?;
        let mut state = self.target.state();
        if handle.is_some() && !std::mem::replace(&mut state.queues.bindings[self.id.0].is_shared, true) {
            state.queues.shared += 1;
            self.target.order.publish(&state);
        }
        Ok(handle)
    }
}

impl Drop for Queue {
    #[inline]
    fn drop(&mut self) {
        self.target.state().queues.bindings[self.id.0].users -= 1;
    }
}

/// The ends of the streams that may have work, among queue `number`'s or all.
fn unfinished(state: &State, number: Option<i32>) -> SmallVec<[Mark; 4]> {
    let State { queues, table, .. } = state;
    let ids = match number {
        Some(number) => queues.by_number.get(&number).map_or(0..0, |id| id.0..id.0 + 1),
        None => 0..queues.bindings.len(),
    };
    let ids = ids.map(StreamId).filter(|&id| table.is_busy(id) || queues.bindings[id.0].is_shared);
    ids.map(|id| table.mark(id)).collect()
}

/// Waits for what queue `number` has now, or all queues.
pub(crate) fn wait(target: &'static Target, number: Option<i32>) -> Result<()> {
    let marks = unfinished(&target.state(), number);
    marks.into_iter().try_for_each(|mark| wait_for(target, mark)).map(|()| target.release_surplus())
}

#[inline]
pub(crate) fn wait_all(target: &'static Target) -> Result<()> {
    if target.order.is_busy() { wait(target, None) } else { Ok(()) }
}

/// Whether queue `number`, or every queue, has no work left.
pub(crate) fn is_idle(target: &'static Target, number: Option<i32>) -> Result<bool> {
    let marks = unfinished(&target.state(), number);
    let mut are_idle = true;
    for mark in marks {
        let stream = target.state().queues.stream(mark.stream);
        match stream.is_idle(target)? {
            true => complete(target, &mut target.state(), mark),
            false => are_idle = false,
        }
    }
    target.release_surplus();
    Ok(are_idle)
}
