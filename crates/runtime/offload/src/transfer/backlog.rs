//! Runs a queue's work in the background, for a device whose own calls return only when their work is done.
//!
//! One thread at a time runs the jobs, in order: a worker, or else a thread that would otherwise wait for them. A
//! backlog that waits for another therefore needs no second worker, and cannot starve for want of one.

use std::cell::Cell;
use std::collections::VecDeque;

use device::{OrStop, Result};
use map::Site;
use sys::sync::{self, Condvar, LOOKS_BEFORE_SLEEP, Mutex, MutexGuard, linger, lock};

use super::{Executor, Owner};
use crate::workers;

/// It owns all that it needs from the host's memory.
pub(crate) type Work = Box<dyn FnOnce(&mut Executor) -> Result<()> + Send>;

enum Job {
    Work(Work),
    /// Waits until the other backlog has completed this many jobs.
    After(&'static Backlog, u64),
}

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    submitted: u64,
    completed: u64,
    is_running: bool,
    is_scheduled: bool,
    /// The least count that a sleeping thread waits for.
    wanted: Option<u64>,
}

thread_local! {
    /// Whether this thread is running a queue's work. AMD's plugin passes a kernel's `exit` on to the launching thread,
    /// and the exit handlers would then wait for their own queue.
    static IS_IN_JOB: Cell<bool> = const { Cell::new(false) };
}

impl Backlog {
    pub fn submit(&'static self, device: &'static impl Owner, work: Work) {
        self.push(device, Job::Work(work));
    }

    /// Makes later jobs wait for what `other` has now.
    pub fn follow(&'static self, device: &'static impl Owner, other: &'static Self) {
        let State { submitted, completed, .. } = *lock(&other.state);
        if completed < submitted {
            self.push(device, Job::After(other, submitted));
        }
    }

    fn push(&'static self, device: &'static impl Owner, job: Job) {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        state.submitted += 1;
        self.schedule(device, state);
    }

    fn schedule(&'static self, device: &'static impl Owner, mut state: MutexGuard<State>) {
        if state.is_running || state.is_scheduled || state.jobs.is_empty() {
            return;
        }
        state.is_scheduled = true;
        drop(state);
        workers::get().run(move || {
            let mut state = lock(&self.state);
            state.is_scheduled = false;
            if !state.is_running && !state.jobs.is_empty() {
                self.run(device, state, u64::MAX).or_stop(Site::default());
            }
        });
    }

    pub fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.completed == state.submitted
    }

    pub fn wait(&'static self, device: &'static impl Owner) -> Result<()> {
        let submitted = lock(&self.state).submitted;
        if IS_IN_JOB.with(Cell::get) { Ok(()) } else { self.wait_for(device, submitted) }
    }

    fn wait_for(&'static self, device: &'static impl Owner, count: u64) -> Result<()> {
        let (mut state, mut looks) = (lock(&self.state), 0..LOOKS_BEFORE_SLEEP);
        while state.completed < count {
            if !state.is_running {
                return self.run(device, state, count);
            }
            state.wanted = Some(state.wanted.map_or(count, |wanted| wanted.min(count)));
            state = match looks.next() {
                Some(_) => linger(&self.state, state),
                None => sync::wait(&self.progressed, state),
            };
        }
        Ok(())
    }

    /// Runs jobs until `count` have completed or none is left.
    fn run(
        &'static self,
        device: &'static impl Owner,
        mut state: MutexGuard<'static, State>,
        count: u64,
    ) -> Result<()> {
        state.is_running = true;
        drop(state);
        let mut executor = device.executors().take(device)?;
        state = lock(&self.state);
        while state.completed < count
            && let Some(job) = state.jobs.pop_front()
        {
            drop(state);
            match job {
                Job::Work(work) => {
                    IS_IN_JOB.with(|flag| flag.set(true));
                    let outcome = work(&mut executor).and_then(|()| executor.finish(device));
                    IS_IN_JOB.with(|flag| flag.set(false));
                    outcome?;
                }
                Job::After(other, count) => other.wait_for(device, count)?,
            }
            state = lock(&self.state);
            state.completed += 1;
            let completed = state.completed;
            if state.wanted.take_if(|wanted| *wanted <= completed).is_some() {
                self.progressed.notify_all();
            } else if state.jobs.is_empty() && completed < count {
                // More work mostly follows at once.
                state = linger(&self.state, state);
            }
        }
        state.is_running = false;
        drop(executor);
        if state.wanted.take().is_some() {
            self.progressed.notify_all();
        }
        self.schedule(device, state);
        Ok(())
    }
}
