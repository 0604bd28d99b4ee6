//! Threads that run `nowait` constructs and OpenACC's queues. One is started whenever work finds none idle.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sys::fork::Lazy;
use sys::sync::{AtomicBool, Condvar, Mutex, lock, wait_at_most, yield_until};

/// More deferred constructs than this wait their turn.
const MOST_WORKERS: usize = 64;

/// A worker ends after this long without work, since a process whose main thread has exited lasts as long as it does.
const LONGEST_IDLE: Duration = Duration::from_millis(500);

/// The next job mostly follows within this time, and waking a worker for each would cost more than the job.
const LONGEST_SPIN: Duration = Duration::from_micros(40);

type Job = Box<dyn FnOnce() + Send>;

pub(crate) static WORKERS: Lazy<Workers> = Lazy::new();

pub(crate) fn get() -> &'static Workers {
    WORKERS.get_or_init(Workers::default)
}

#[derive(Default)]
pub(crate) struct Workers {
    state: Mutex<State>,
    has_work: Condvar,
    /// A hint for workers that spin, and so need not take the lock.
    has_jobs: AtomicBool,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    /// Threads that will look at `jobs` before they do anything else, asleep or not.
    idle: usize,
    asleep: usize,
}

thread_local! {
    /// Whether this is a worker in the middle of a job, and so does not count as idle.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

impl Workers {
    /// Runs `job` on another thread, or on this one if the system refuses all threads.
    pub fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.state);
        state.jobs.push_back(Box::new(job));
        self.has_jobs.store(true, Relaxed);
        let (waiting, awake) = (state.jobs.len(), state.idle - state.asleep);
        if waiting <= awake {
        } else if waiting <= state.idle {
            drop(state);
            self.has_work.notify_one();
        } else if state.threads < MOST_WORKERS {
            if sched::thread::spawn(c"ferry-async", || self.work()).is_ok() {
                state.threads += 1;
                state.idle += 1;
            } else if state.threads == 0
                && let Some(job) = state.jobs.pop_back()
            {
                drop(state);
                job();
            }
        }
    }

    /// Marks the rest of the current job as too short to wake another thread for. A chain of dependent constructs,
    /// each of which starts the next as it ends, then stays on one thread.
    pub fn wind_down(&self) {
        if IS_BUSY.replace(false) {
            lock(&self.state).idle += 1;
        }
    }

    fn work(&self) {
        sys::sanitizer::set_hidden(true);
        let mut state = lock(&self.state);
        loop {
            let Some(job) = state.jobs.pop_front() else {
                state.asleep += 1;
                let has_timed_out;
                (state, has_timed_out) = wait_at_most(&self.has_work, state, LONGEST_IDLE);
                state.asleep -= 1;
                if has_timed_out && state.jobs.is_empty() {
                    (state.threads, state.idle) = (state.threads - 1, state.idle - 1);
                    sys::sanitizer::set_hidden(false);
                    return;
                }
                continue;
            };
            state.idle -= 1;
            self.has_jobs.store(!state.jobs.is_empty(), Relaxed);
            drop(state);
            IS_BUSY.set(true);
            job();
            self.wind_down();
            yield_until(LONGEST_SPIN, || self.has_jobs.load(Relaxed));
            state = lock(&self.state);
        }
    }
}
