//! Gives an OpenACC queue's work to the device, so that it is done with the host's memory when the call returns.
//!
//! On a vendor's stream the calling thread submits the work itself. Otherwise a [`Backlog`] stands in for the stream,
//! and behaves as CUDA's does: it takes a copy of a small upload, and any other transfer waits for its turn.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use map::{Plan, Step};

use crate::backend::Kernel;
use crate::backlog::Backlog;
use crate::biased::BiasedLock;
use crate::copies::Copy;
use crate::events::{self, Direction, Origin};
use crate::port::{self, Port, Region};
use crate::{Result, Target, host_memory};

/// The most that one operation leaves in a backlog of the bytes that it uploads.
const MOST_STAGED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Queued,
    /// The operation has completed, and so has all that was on the stream before it.
    Done,
}

pub(crate) struct Stream {
    /// Whether the calling thread submits, to `port`. It never changes back.
    is_direct: AtomicBool,
    port: BiasedLock<Option<Port>>,
    /// The vendor's stream behind `port`, or null. Following it must not wait for a thread that waits for it.
    handle: AtomicPtr<c_void>,
    backlog: Backlog,
}

impl Stream {
    /// A listener makes a port wait for each step. The checker wants that to happen at the directive, so that a run
    /// repeats. The others do not, since they would then see no overlap.
    pub fn new(target: &Target) -> Self {
        let is_direct = if events::is_observed() { events::is_checking() } else { target.device().has_streams() };
        Self {
            is_direct: is_direct.into(),
            port: BiasedLock::new(None),
            handle: AtomicPtr::default(),
            backlog: Backlog::default(),
        }
    }

    #[inline]
    fn is_direct(&self) -> bool {
        self.is_direct.load(Acquire)
    }

    #[inline]
    fn on_port<T>(&self, target: &Target, work: impl FnOnce(&mut Port) -> Result<T>) -> Result<T> {
        match &mut *self.port.lock() {
            Some(port) => work(port.unless_ended(target)),
            none => work(none.insert(self.open_port(target)?)),
        }
    }

    #[cold]
    fn open_port(&self, target: &Target) -> Result<Port> {
        let mut port = Port::new(target)?;
        self.handle.store(port.lane().native_stream()?.unwrap_or_default(), Release);
        Ok(port)
    }

    #[inline]
    fn submit_directly(&self, target: &Target, work: impl FnOnce(&mut Port) -> Result<()>) -> Result<Progress> {
        self.on_port(target, |port| work(port).and_then(|()| port.submit(target)))
    }

    /// Waits for the backlog, and then does `work` on this thread.
    fn do_in_turn(
        &'static self,
        target: &'static Target,
        work: impl FnOnce(&mut Port) -> Result<()>,
    ) -> Result<Progress> {
        self.backlog.wait(target)?;
        let mut port = target.ports.take(target)?;
        work(&mut port).and_then(|()| port.finish(target)).map(|()| Progress::Done)
    }

    fn defer(&'static self, origin: Origin, work: impl FnOnce(&mut Port) -> Result<()> + Send + 'static) -> Progress {
        self.backlog.submit(origin.target, Box::new(move |port| work(port).map_err(|error| error.at(origin.site))));
        Progress::Queued
    }

    #[inline]
    pub fn take_steps(&'static self, plan: &Plan, origin: Origin) -> Result<Progress> {
        let start = |port: &mut Port| port.start(plan, origin).map(|()| port::report_released(plan, origin));
        if self.is_direct() {
            return self.submit_directly(origin.target, start);
        }
        let bytes = plan.steps.iter().try_fold(0, |sum, step| match step {
            Step::ToHost { .. } => None,
            _ => Some(sum + step.host().len).filter(|&sum| sum <= MOST_STAGED_BYTES),
        });
        if bytes.is_none() || self.backlog.is_idle() {
            return self.do_in_turn(origin.target, start);
        }
        let staged = port::StagedPlan::new(plan);
        Ok(self.defer(origin, move |port| staged.take_steps(origin, port.lane())))
    }

    pub fn copy(&'static self, copy: Copy, origin: Origin) -> Result<Progress> {
        let start = |port: &mut Port| copy.start(port.lane(), origin, None);
        match copy.direction {
            _ if self.is_direct() => self.submit_directly(origin.target, start),
            Direction::Within => Ok(self.defer(origin, move |port| copy.start(port.lane(), origin, None))),
            Direction::ToDevice if copy.len <= MOST_STAGED_BYTES && !self.backlog.is_idle() => {
                let mut staged = vec![0; copy.len];
                host_memory::read(copy.host().start, &mut staged);
                Ok(self.defer(origin, move |port| copy.start(port.lane(), origin, Some(&staged))))
            }
            _ => self.do_in_turn(origin.target, start),
        }
    }

    #[inline]
    pub fn launch(&'static self, kernel: Kernel, region: &mut Region, origin: Origin) -> Result<()> {
        if self.is_direct() {
            return self.on_port(origin.target, |port| port.launch(kernel, region, origin));
        }
        let mut region = region.take();
        self.defer(origin, move |port| port.launch(kernel, &mut region, origin));
        Ok(())
    }

    /// Makes later work wait for what `other` has now. Where the device cannot do that, this thread waits.
    pub fn follow(&'static self, target: &'static Target, other: &'static Self) -> Result<()> {
        let handle = other.handle.load(Acquire);
        match (self.is_direct(), other.is_direct()) {
            (false, false) => self.backlog.follow(target, &other.backlog),
            (true, true) if !handle.is_null() && self.on_port(target, |port| port.lane().follow_stream(handle))? => {}
            _ => other.wait(target)?,
        }
        Ok(())
    }

    pub fn wait(&'static self, target: &'static Target) -> Result<()> {
        self.backlog.wait(target)?;
        if self.is_direct() { self.on_port(target, |port| port.finish(target)) } else { Ok(()) }
    }

    pub fn is_idle(&self, target: &Target) -> Result<bool> {
        if !self.is_direct() {
            return Ok(self.backlog.is_idle());
        }
        // A thread that has the port is submitting work, or waiting for some.
        let Some(mut port) = self.port.try_lock() else { return Ok(false) };
        let Some(port) = port.as_mut().map(|port| port.unless_ended(target)) else { return Ok(true) };
        Ok(port.is_idle()? && port.finish(target).map(|()| true)?)
    }

    /// The vendor's stream, on which all work is from now on when its directive returns.
    pub fn share(
        &'static self,
        target: &'static Target,
        replacement: Option<*mut c_void>,
    ) -> Result<Option<*mut c_void>> {
        if !target.device().has_streams() {
            return Ok(None);
        }
        self.backlog.wait(target)?;
        self.is_direct.store(true, Release);
        self.on_port(target, |port| {
            let handle = port.lane().share_stream(replacement)?;
            self.handle.store(handle.unwrap_or_default(), Release);
            Ok(handle)
        })
    }
}
