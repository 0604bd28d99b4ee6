//! Runs a queue's work in the background, for a device whose own calls return only when their work is done.
//!
//! One thread at a time runs the jobs, in order: a worker, or else a thread that would otherwise wait for them. A
//! backlog that waits for another therefore needs no second worker, and cannot starve for want of one.

use std::cell::Cell;
use std::collections::VecDeque;

use map::Site;

use crate::error::OrStop;
use crate::port::Port;
use crate::sync::{self, Condvar, LOOKS_BEFORE_SLEEP, Mutex, MutexGuard, linger, lock};
use crate::{Result, Target, devices};

/// It owns all that it needs from the host's memory.
pub(crate) type Work = Box<dyn FnOnce(&mut Port) -> Result<()> + Send>;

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
    pub fn submit(&'static self, target: &'static Target, work: Work) {
        self.push(target, Job::Work(work));
    }

    /// Makes later jobs wait for what `other` has now.
    pub fn follow(&'static self, target: &'static Target, other: &'static Self) {
        let State { submitted, completed, .. } = *lock(&other.state);
        if completed < submitted {
            self.push(target, Job::After(other, submitted));
        }
    }

    fn push(&'static self, target: &'static Target, job: Job) {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        state.submitted += 1;
        self.schedule(target, state);
    }

    fn schedule(&'static self, target: &'static Target, mut state: MutexGuard<State>) {
        if state.is_running || state.is_scheduled || state.jobs.is_empty() {
            return;
        }
        state.is_scheduled = true;
        drop(state);
        devices::runtime().workers.run(move || {
            let mut state = lock(&self.state);
            state.is_scheduled = false;
            if !state.is_running && !state.jobs.is_empty() {
                self.run(target, state, u64::MAX).or_stop(Site::default());
            }
        });
    }

    pub fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.completed == state.submitted
    }

    pub fn wait(&'static self, target: &'static Target) -> Result<()> {
        let submitted = lock(&self.state).submitted;
        if IS_IN_JOB.with(Cell::get) { Ok(()) } else { self.wait_for(target, submitted) }
    }

    fn wait_for(&'static self, target: &'static Target, count: u64) -> Result<()> {
        let (mut state, mut looks) = (lock(&self.state), 0..LOOKS_BEFORE_SLEEP);
        while state.completed < count {
            if !state.is_running {
                return self.run(target, state, count);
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
    fn run(&'static self, target: &'static Target, mut state: MutexGuard<'static, State>, count: u64) -> Result<()> {
        state.is_running = true;
        drop(state);
        let mut port = target.ports.take(target)?;
        state = lock(&self.state);
        while state.completed < count
            && let Some(job) = state.jobs.pop_front()
        {
            drop(state);
            match job {
                Job::Work(work) => {
                    IS_IN_JOB.with(|flag| flag.set(true));
                    let outcome = work(&mut port).and_then(|()| port.finish(target));
                    IS_IN_JOB.with(|flag| flag.set(false));
                    outcome?;
                }
                Job::After(other, count) => other.wait_for(target, count)?,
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
        drop(port);
        if state.wanted.take().is_some() {
            self.progressed.notify_all();
        }
        self.schedule(target, state);
        Ok(())
    }
}
