//! A queue of work that runs in order, after its caller has gone on.
//!
//! Work is held back for a moment unless somebody asks about it, so that a missing synchronisation shows
//! without luck. Whoever waits for work runs it, which saves two changes of thread; a thread of the stream's
//! own runs the rest, and all host functions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sys::sync::{Condvar, Mutex, MutexGuard, lock, now, wait, wait_at_most};

use crate::error::{Error, Result};
use crate::threads;

const HOLD_BACK: Duration = Duration::from_millis(2);
/// A stream's thread ends after this long without work.
const LONGEST_IDLE: Duration = Duration::from_millis(40);

pub enum Work {
    Device(Box<dyn FnOnce() + Send>),
    Host(Box<dyn FnOnce() + Send>),
}

/// The point in a stream after its first `count` pieces of work.
#[derive(Clone)]
pub struct Mark {
    stream: Arc<Stream>,
    count: u64,
}

struct Item {
    after: Vec<Mark>,
    work: Work,
    due: Instant,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Item>,
    submitted: u64,
    completed: u64,
    /// Work up to here is not held back.
    wanted: u64,
    is_running: bool,
    has_thread: bool,
}

pub struct Stream {
    /// It waits for the legacy stream, which waits for it.
    pub is_blocking: bool,
    state: Mutex<State>,
    /// `completed` has grown.
    progress: Condvar,
    /// The stream's thread is needed.
    wake_up: Condvar,
}

impl Stream {
    pub fn new(is_blocking: bool) -> Arc<Stream> {
        Arc::new(Stream { is_blocking, state: Mutex::default(), progress: Condvar::new(), wake_up: Condvar::new() })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The end of its work, unless that is all done.
    pub fn pending(self: &Arc<Self>) -> Option<Mark> {
        let state = self.lock();
        (state.completed < state.submitted).then(|| Mark { stream: self.clone(), count: state.submitted })
    }

    pub fn submit(self: &Arc<Self>, after: Vec<Mark>, work: Work) -> Result<Mark> {
        let mut state = self.lock();
        if !state.has_thread {
            let stream = self.clone();
            sys::thread::spawn(c"ptx-stream", threads::STACK, move || stream.serve()).or(Err(Error::OutOfMemory))?;
            state.has_thread = true;
        }
        state.queue.push_back(Item { after, work, due: now() + HOLD_BACK });
        state.submitted += 1;
        Ok(Mark { stream: self.clone(), count: state.submitted })
    }

    /// It looks for work by the clock, so that submitting needs no system call and a missed wake-up only delays it.
    fn serve(&self) {
        let (mut state, mut last_used) = (self.lock(), now());
        while now() - last_used < LONGEST_IDLE || !state.queue.is_empty() {
            let next = state.queue.front().filter(|_| !state.is_running);
            let delay = next.map_or(HOLD_BACK, |item| item.due.saturating_duration_since(now()));
            if next.is_some() && (delay.is_zero() || state.completed < state.wanted) {
                (state, last_used) = (self.run_next(state), now());
            } else {
                let seen = state.submitted;
                state = wait_at_most(&self.wake_up, state, delay).0;
                last_used = if state.submitted == seen { last_used } else { now() };
            }
        }
        state.has_thread = false;
    }

    fn run_next<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let Some(Item { after, work: Work::Device(work) | Work::Host(work), .. }) = state.queue.pop_front() else {
            return state;
        };
        state.is_running = true;
        drop(state);
        after.iter().for_each(Mark::wait);
        work();
        let mut state = self.lock();
        (state.is_running, state.completed) = (false, state.completed + 1);
        self.progress.notify_all();
        state
    }

    fn hurry(&self, state: &mut State, count: u64) {
        state.wanted = state.wanted.max(count);
        if !state.is_running {
            self.wake_up.notify_one();
        }
    }
}

impl Mark {
    /// Asking sets the work going.
    pub fn is_reached(&self) -> bool {
        let mut state = self.stream.lock();
        if state.completed < self.count {
            self.stream.hurry(&mut state, self.count);
        }
        state.completed >= self.count
    }

    pub fn wait(&self) {
        let (stream, mut state) = (&self.stream, self.stream.lock());
        while state.completed < self.count {
            if !state.is_running && matches!(state.queue.front(), Some(Item { work: Work::Device(_), .. })) {
                state = stream.run_next(state);
            } else {
                stream.hurry(&mut state, self.count);
                state = wait(&stream.progress, state);
            }
        }
    }
}
