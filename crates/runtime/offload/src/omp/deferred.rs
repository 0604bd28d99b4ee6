//! Runs `nowait` constructs on worker threads, as tasks.
//!
//! Programs make a queue of such constructs by giving each the same `depend(inout:)` clause. Nothing can tell a run of
//! those from one task that does them in order, so they share a task, its *chain*, for as long as that has not ended.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Condvar, Mutex};

use device::{OrStop, Result, images};
use events::Boundary;
use map::{EntryOrigin, HostRange, Map, Site};
use sched::target::{self as tasks, Completion, Dependences, LastTask};
use sys::arch;
use sys::sync::{self, lock};

use super::constructs::DeferredConstruct;
use crate::state::DeviceState;
use crate::workers;

pub(super) enum Job {
    Construct(DeferredConstruct),
    Routine(Box<dyn Fn() -> Result<()> + Send>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// For its dependences.
    Waiting,
    Running,
    /// It takes no more jobs, and is starting the tasks that depend on it.
    Ending,
    Ended,
}

struct Chain {
    state: Mutex<State>,
    has_ended: Condvar,
}

struct State {
    jobs: Vec<(Site, Job)>,
    phase: Phase,
    is_awaited: bool,
}

/// What a thread remembers of a chain that it has started.
struct Started {
    chain: Arc<Chain>,
    /// The data that its constructs name, perhaps more than once.
    named: Vec<(&'static DeviceState, HostRange)>,
    /// The length of `named` at which its repeats are next taken out.
    tidy_at: usize,
    has_kernels: bool,
    /// Whether it may write to host memory that it does not name.
    runs_host_code: bool,
}

#[derive(Default)]
struct Chains {
    /// Oldest first.
    started: Vec<Started>,
    /// The length of `started` at which the chains that have ended are next taken out.
    tidy_at: usize,
    /// The task of the last in `started`, if more can join it.
    last: Option<LastTask>,
}

thread_local! {
    // It has no destructor, so that constructs work while the thread or the process is ending.
    static CHAINS: ManuallyDrop<RefCell<Chains>> =
        const { ManuallyDrop::new(RefCell::new(Chains { started: Vec::new(), tidy_at: 0, last: None })) };
}

/// Runs `job` on another thread once `dependences` are met, as a task that others can wait for.
#[inline(always)]
pub(super) fn defer(dependences: Dependences, site: Site, job: Job) {
    if tasks::is_cancelled() {
        return;
    }
    if let Some(job) = CHAINS.with(|chains| chains.borrow_mut().join(dependences, site, job)) {
        start_chain(dependences, site, job);
    }
}

/// Whether it is certain that no task which these dependences wait for has yet to write or map `host`.
pub(super) fn predecessors_leave_alone(dependences: Dependences, host: HostRange) -> bool {
    CHAINS.with(|chains| {
        chains.borrow_mut().only_predecessor(dependences).is_some_and(|started| {
            let is_named = started.named.iter().any(|(_, named)| named.overlaps(host));
            started.chain.phase() == Phase::Running && !started.runs_host_code && !is_named
        })
    })
}

fn start_chain(dependences: Dependences, site: Site, job: Job) {
    tasks::announce_wait();
    let state = Mutex::new(State { jobs: Vec::new(), phase: Phase::Waiting, is_awaited: false });
    let chain = Arc::new(Chain { state, has_ended: Condvar::new() });
    let mut started =
        Started { chain: chain.clone(), named: Vec::new(), tidy_at: 0, has_kernels: false, runs_host_code: false };
    started.note(&job);
    lock(&chain.state).jobs.push((site, job));
    let start = move |completion| {
        lock(&chain.state).phase = Phase::Running;
        workers::get().run(move || chain.run(completion));
    };
    // It may run other tasks meanwhile, and those may defer constructs.
    tasks::spawn_async(dependences, Box::new(start));
    CHAINS.with(|chains| {
        let chains = &mut *chains.borrow_mut();
        if chains.started.len() >= chains.tidy_at {
            chains.forget_ended();
        }
        chains.started.push(started);
        chains.last = LastTask::new(dependences);
    });
}

impl Chains {
    /// It means something only while that chain has not ended.
    #[inline]
    fn only_predecessor(&mut self, dependences: Dependences) -> Option<&mut Started> {
        let is_next = self.last.as_ref().is_some_and(|last| last.is_only_predecessor_of(dependences));
        self.started.last_mut().filter(|_| is_next)
    }

    /// Gives the job back if it needs a chain of its own.
    #[inline(always)]
    fn join(&mut self, dependences: Dependences, site: Site, job: Job) -> Option<Job> {
        let Some(started) = self.only_predecessor(dependences) else { return Some(job) };
        started.note(&job);
        let mut state = lock(&started.chain.state);
        if state.phase > Phase::Running {
            return Some(job);
        }
        state.jobs.push((site, job));
        lines(state.jobs.as_ptr_range().end.wrapping_add(2)).for_each(arch::prefetch_for_write);
        sys::sanitizer::release(&*started.chain);
        None
    }

    fn forget_ended(&mut self) {
        let is_going_on = |started: &Started| started.chain.phase() != Phase::Ended;
        self.last.take_if(|_| !self.started.last().is_some_and(is_going_on));
        self.started.retain(is_going_on);
        self.tidy_at = 2 * self.started.len() + 4;
    }
}

impl Started {
    #[inline]
    fn note(&mut self, job: &Job) {
        let Job::Construct(construct @ DeferredConstruct { device: Some(device), .. }) = job else {
            self.runs_host_code = true;
            return;
        };
        self.runs_host_code |= device.shares_host_memory() || images::requirements().reverse_offload();
        self.has_kernels |= construct.is_kernel();
        for section in construct.data() {
            let is_repeat =
                |&(other, named): &(&DeviceState, HostRange)| named == section && std::ptr::eq(other, *device);
            if !self.named.iter().rev().take(8).any(is_repeat) {
                self.named.push((device, section));
            }
        }
        if self.named.len() > self.tidy_at.max(256) {
            let key = |&(device, section): &(&DeviceState, HostRange)| (device.number, section.start, section.len);
            self.named.sort_unstable_by_key(key);
            self.named.dedup_by_key(|named| key(named));
            self.tidy_at = 2 * self.named.len();
        }
    }

    /// A kernel may use a `declare target` variable without naming it, and any part of what a pointer leads to.
    fn may_use(&self, device: &DeviceState, map: &Map, section: HostRange) -> bool {
        let whole = |section: HostRange| match map.entry_at(section.start) {
            Some(entry) if section.is_empty() => entry.host,
            _ => section,
        };
        let is_declared = map.entry_at(section.start).is_some_and(|entry| entry.origin == EntryOrigin::Image);
        let mut named = self.named.iter().filter(|(other, _)| std::ptr::eq(*other, device));
        is_declared && self.has_kernels || named.any(|&(_, named)| whole(named).overlaps(whole(section)))
    }
}

fn lines<T>(item: *const T) -> impl Iterator<Item = *const T> {
    (0..size_of::<T>()).step_by(64).map(move |offset| item.wrapping_byte_add(offset))
}

impl Chain {
    fn phase(&self) -> Phase {
        lock(&self.state).phase
    }

    fn run(&self, completion: Completion) {
        let mut jobs = Vec::new();
        loop {
            let mut state = lock(&self.state);
            if state.jobs.is_empty() {
                state.phase = Phase::Ending;
                break;
            }
            std::mem::swap(&mut state.jobs, &mut jobs);
            drop(state);
            sys::sanitizer::acquire(self);
            let _inside = Boundary::enter();
            for (index, (site, job)) in jobs.iter().enumerate() {
                // Another core has written them.
                lines(jobs.as_ptr().wrapping_add(index + 2)).for_each(arch::prefetch);
                match job {
                    Job::Construct(construct) => construct.run(*site),
                    Job::Routine(routine) => routine(),
                }
                .or_stop(*site);
            }
            jobs.clear();
        }
        workers::get().wind_down();
        sys::sanitizer::release(self);
        completion.finish();
        let mut state = lock(&self.state);
        state.phase = Phase::Ended;
        if state.is_awaited {
            self.has_ended.notify_all();
        }
    }

    fn wait_if_running(&self) {
        let mut state = lock(&self.state);
        while matches!(state.phase, Phase::Running | Phase::Ending) {
            state.is_awaited = true;
            state = sync::wait(&self.has_ended, state);
        }
        sys::sanitizer::acquire(self);
    }
}

/// Waits for this thread's deferred constructs that use the `data` of a synchronous one, or for all if that is `None`.
/// OpenMP leaves that to a `taskwait`, but libgomp on an NVIDIA card defers nothing, so programs that lack one work there.
///
/// A construct that waits for a host task is left alone, since that may need this thread.
#[inline]
pub(crate) fn wait_for_users(device: &'static DeviceState, data: impl FnOnce(&Map) -> Option<Vec<HostRange>>) {
    if CHAINS.with(|chains| !chains.borrow().started.is_empty()) {
        wait_for_chains(device, data);
    }
}

#[cold]
fn wait_for_chains(device: &'static DeviceState, data: impl FnOnce(&Map) -> Option<Vec<HostRange>>) {
    let chains = CHAINS.with(|chains| {
        let chains = &mut *chains.borrow_mut();
        chains.forget_ended();
        if chains.started.is_empty() {
            *chains = Chains::default();
        }
        let map = &device.lock().map;
        let (data, mut awaited, mut is_one_waiting) = (data(map), Vec::new(), false);
        for started in chains.started.iter().rev() {
            // One that has yet to start may be waiting for any before it.
            let uses = |data: &Vec<_>| data.iter().any(|&section| started.may_use(device, map, section));
            if is_one_waiting || data.as_ref().is_none_or(uses) {
                is_one_waiting |= started.chain.phase() == Phase::Waiting;
                awaited.push(started.chain.clone());
            }
        }
        awaited
    });
    chains.iter().rev().for_each(|chain| chain.wait_if_running());
}
