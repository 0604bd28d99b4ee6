//! Gives an OpenACC queue's work to the device, so that it is done with the host's memory when the call returns.
//!
//! On a vendor's stream the calling thread submits the work itself. Otherwise a [`Backlog`] stands in for the stream,
//! and behaves as CUDA's does: it takes a copy of a small upload, and any other transfer waits for its turn.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use device::{Host, Kernel, Result, Route};
use events::{Needs, Origin};
use map::{Plan, Step};
use sys::biased::BiasedLock;
use sys::host_memory;

use super::backlog::Backlog;
use super::{Executor, KernelCall, Owner, steps};

/// The most that one operation leaves in a backlog of the bytes that it uploads.
const MOST_STAGED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Queued,
    /// The operation has completed, and so has all that was on the stream before it.
    Done,
}

pub(crate) struct QueueStream {
    /// Whether the calling thread submits, to `executor`. It never changes back.
    is_direct: AtomicBool,
    executor: BiasedLock<Option<Executor>>,
    /// The vendor's stream behind `executor`, or null. Following it must not wait for a thread that waits for it.
    handle: AtomicPtr<c_void>,
    backlog: Backlog,
}

impl QueueStream {
    /// Work is submitted directly if that makes its directive wait no more than a tool has asked for.
    pub fn new(device: &impl Owner) -> Self {
        let can_time = device.backend().traits().has_events || !events::needs(Needs::TIMES);
        let is_direct = events::needs(Needs::LOCKSTEP) || device.backend().traits().has_streams && can_time;
        Self {
            is_direct: is_direct.into(),
            executor: BiasedLock::new(None),
            handle: AtomicPtr::default(),
            backlog: Backlog::default(),
        }
    }

    #[inline]
    fn is_direct(&self) -> bool {
        self.is_direct.load(Acquire)
    }

    #[inline]
    fn on_executor<T>(&self, device: &impl Owner, work: impl FnOnce(&mut Executor) -> Result<T>) -> Result<T> {
        match &mut *self.executor.lock() {
            Some(executor) => work(executor.unless_ended(device)),
            none => work(none.insert(self.open_executor(device)?)),
        }
    }

    #[cold]
    fn open_executor(&self, device: &impl Owner) -> Result<Executor> {
        let mut executor = Executor::new(device)?;
        self.handle.store(executor.stream.native_stream()?.unwrap_or_default(), Release);
        Ok(executor)
    }

    #[inline]
    fn submit_directly(&self, device: &impl Owner, work: impl FnOnce(&mut Executor) -> Result<()>) -> Result<Progress> {
        self.on_executor(device, |executor| work(executor).and_then(|()| executor.submit(device)))
    }

    /// Waits for the backlog, and then does `work` on this thread.
    fn do_in_turn(
        &'static self,
        device: &'static impl Owner,
        work: impl FnOnce(&mut Executor) -> Result<()>,
    ) -> Result<Progress> {
        self.backlog.wait(device)?;
        let mut executor = device.executors().take(device)?;
        work(&mut executor).and_then(|()| executor.finish(device)).map(|()| Progress::Done)
    }

    fn defer(
        &'static self,
        device: &'static impl Owner,
        origin: Origin,
        work: impl FnOnce(&mut Executor) -> Result<()> + Send + 'static,
    ) -> Progress {
        self.backlog.submit(device, Box::new(move |executor| work(executor).map_err(|error| error.at(origin.site))));
        Progress::Queued
    }

    #[inline]
    pub fn take_steps(&'static self, device: &'static impl Owner, plan: &Plan, origin: Origin) -> Result<Progress> {
        let start = move |executor: &mut Executor, plan: &Plan, staged: Option<&[u8]>| {
            executor.start(plan, staged, origin)?;
            executor.observer.release(&mut *executor.stream, plan, origin)
        };
        if self.is_direct() {
            return self.submit_directly(device, |executor| start(executor, plan, None));
        }
        let bytes = plan.steps.iter().try_fold(0, |sum, step| match step {
            Step::ToHost { .. } => None,
            _ => Some(sum + step.host().len).filter(|&sum| sum <= MOST_STAGED_BYTES),
        });
        if bytes.is_none() || self.backlog.is_idle() {
            return self.do_in_turn(device, |executor| start(executor, plan, None));
        }
        let (plan, staged) = (plan.clone(), steps::stage(plan));
        Ok(self.defer(device, origin, move |executor| start(executor, &plan, Some(&staged))))
    }

    pub fn copy(
        &'static self,
        device: &'static impl Owner,
        route: Route,
        len: usize,
        origin: Origin,
    ) -> Result<Progress> {
        let start = move |executor: &mut Executor| executor.copy(route, len, None, origin);
        match route {
            _ if self.is_direct() => self.submit_directly(device, start),
            Route::Within { .. } => Ok(self.defer(device, origin, start)),
            Route::ToDevice { from, .. } if len <= MOST_STAGED_BYTES && !self.backlog.is_idle() => {
                let mut staged = vec![0; len];
                // SAFETY: the program has passed this range to a copying routine that has not returned.
                unsafe { host_memory::read(from, &mut staged) };
                Ok(self.defer(device, origin, move |executor| executor.copy(route, len, Some(&staged), origin)))
            }
            _ => self.do_in_turn(device, start),
        }
    }

    #[inline]
    pub fn launch(
        &'static self,
        device: &'static impl Owner,
        kernel: Kernel,
        call: &mut KernelCall,
        origin: Origin,
        host: impl Host + Send + 'static,
    ) -> Result<()> {
        if self.is_direct() {
            return self.on_executor(device, |executor| executor.launch(device, kernel, call, origin, &host));
        }
        let mut call = call.take();
        self.defer(device, origin, move |executor| executor.launch(device, kernel, &mut call, origin, &host));
        Ok(())
    }

    /// Tells the tools of work that has completed, without waiting. A failure is left to the queue's next wait.
    pub fn report_completed(&self) {
        if let Some(Some(executor)) = self.executor.try_lock().as_deref_mut() {
            let _ = executor.observer.report_completed(&mut *executor.stream);
        }
    }

    /// Makes later work wait for what `other` has now. Where the device cannot do that, this thread waits.
    pub fn follow(&'static self, device: &'static impl Owner, other: &'static Self) -> Result<()> {
        let handle = other.handle.load(Acquire);
        let follow = |executor: &mut Executor| {
            executor.observer.is_behind_kernel = true;
            executor.stream.follow_stream(handle)
        };
        match (self.is_direct(), other.is_direct()) {
            (false, false) => self.backlog.follow(device, &other.backlog),
            (true, true) if !handle.is_null() && self.on_executor(device, follow)? => {}
            _ => other.wait(device)?,
        }
        Ok(())
    }

    pub fn wait(&'static self, device: &'static impl Owner) -> Result<()> {
        self.backlog.wait(device)?;
        if self.is_direct() { self.on_executor(device, |executor| executor.finish(device)) } else { Ok(()) }
    }

    pub fn is_idle(&self, device: &impl Owner) -> Result<bool> {
        if !self.is_direct() {
            return Ok(self.backlog.is_idle());
        }
        // A thread that has the executor is submitting work, or waiting for some.
        let Some(mut executor) = self.executor.try_lock() else { return Ok(false) };
        let Some(executor) = executor.as_mut().map(|executor| executor.unless_ended(device)) else { return Ok(true) };
        Ok(executor.is_idle()? && executor.finish(device).map(|()| true)?)
    }

    /// The vendor's stream, on which all work is from now on when its directive returns.
    pub fn share(
        &'static self,
        device: &'static impl Owner,
        replacement: Option<*mut c_void>,
    ) -> Result<Option<*mut c_void>> {
        if !device.backend().traits().has_streams {
            return Ok(None);
        }
        self.backlog.wait(device)?;
        self.is_direct.store(true, Release);
        self.on_executor(device, |executor| {
            let handle = executor.stream.share_stream(replacement)?;
            self.handle.store(handle.unwrap_or_default(), Release);
            Ok(handle)
        })
    }
}
