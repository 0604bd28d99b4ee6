//! Carries out plans and launches on one lane.

use std::sync::OnceLock;

use map::{Block, DeviceAddr, HostAddr, Note, Plan, Site, Step};

use crate::arguments::Arguments;
use crate::backend::{Geometry, Host, Kernel, Lane, Launch, ReverseRequest, Touch, Transfer, Verdict};
use crate::biased::{BiasedGuard, BiasedLock};
use crate::events::{self, Event, Origin, Payload, Phase};
use crate::stream::Progress;
use crate::{Error, Result, Target, host_memory, reverse, stray};

/// The least room for arguments that a port keeps on the device.
const ARGUMENT_BYTES: usize = 1024;
/// A larger block is used for one launch only.
const LARGEST_KEPT_ARGUMENTS: u64 = 64 << 10;

/// A region with its arguments, ready to run.
pub(crate) struct Region {
    pub function: HostAddr,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

impl Region {
    pub fn take(&mut self) -> Self {
        Self { arguments: std::mem::replace(&mut self.arguments, Arguments::new()), ..*self }
    }
}

pub(crate) struct Port {
    lane: Box<dyn Lane>,
    argument_block: Block,
    /// The block's contents, while it is certain that they are still there. A time loop then sends nothing.
    argument_bytes: Vec<u8>,
    /// To release once the lane has finished.
    retired: Vec<Block>,
    /// The last launch that may still be running, and so the likeliest cause of a fault that turns up later.
    running: Option<Site>,
}

impl Port {
    pub fn new(target: &Target) -> Result<Self> {
        let lane = target.device().new_lane()?;
        Ok(Self {
            lane,
            argument_block: Block::default(),
            argument_bytes: Vec::new(),
            retired: Vec::new(),
            running: None,
        })
    }

    /// The old lane is not dropped, since its memory and streams have gone with the driver.
    #[inline]
    pub fn unless_ended(&mut self, target: &Target) -> &mut Self {
        if target.has_ended() {
            std::mem::forget(std::mem::replace(&mut self.lane, Box::new(crate::ended::EndedLane)));
        }
        self
    }

    #[inline]
    pub fn lane(&mut self) -> &mut dyn Lane {
        &mut *self.lane
    }

    /// Starts the plan's steps. Its blocks are the caller's to release, after `finish`.
    #[inline(always)]
    pub fn start(&mut self, plan: &Plan, origin: Origin) -> Result<()> {
        take_steps(plan, origin, &mut *self.lane).map_err(|error| self.blame(error))
    }

    #[inline]
    pub fn launch(&mut self, kernel: Kernel, region: &mut Region, origin: Origin) -> Result<()> {
        let (arguments, is_sent) = self.send_arguments(&mut region.arguments, origin.target)?;
        let function = region.function;
        let sent = is_sent.then_some((arguments, self.argument_bytes.as_slice()));
        let event = |phase| {
            let private_len = region.arguments.private_len(arguments.0 as usize);
            Event::Launch { origin, function, arguments: sent, private_len, phase }
        };
        if events::is_observed() {
            self.lane.finish()?;
            events::emit(|| event(Phase::Before));
        }
        self.running = Some(origin.site);
        self.lane.launch(Launch { kernel, arguments, geometry: region.geometry }, &origin)?;
        if events::is_observed() {
            self.lane.finish()?;
            events::emit(|| event(Phase::After));
        }
        if region.arguments.has_private_data() {
            self.argument_bytes.clear();
            if self.argument_block.len > LARGEST_KEPT_ARGUMENTS {
                self.retired.push(std::mem::take(&mut self.argument_block));
                self.argument_bytes = Vec::new();
            }
        }
        Ok(())
    }

    #[inline]
    fn send_arguments(&mut self, arguments: &mut Arguments, target: &Target) -> Result<(DeviceAddr, bool)> {
        if arguments.len() == 0 {
            return Ok((DeviceAddr::NULL, false));
        }
        let need = arguments.len() + arguments.align;
        if (self.argument_block.len as usize) < need {
            self.grow_argument_block(need.max(ARGUMENT_BYTES), target)?;
        }
        let base =
            DeviceAddr((self.argument_block.base.0 + arguments.align as u64 - 1) & !(arguments.align as u64 - 1));
        let bytes = arguments.placed_at(base.0 as usize);
        if bytes == self.argument_bytes {
            return Ok((base, false));
        }
        self.lane.write(base, bytes)?;
        self.argument_bytes.clear();
        self.argument_bytes.extend_from_slice(bytes);
        Ok((base, true))
    }

    #[cold]
    fn grow_argument_block(&mut self, len: usize, target: &Target) -> Result<()> {
        let allocation = target.allocate(&mut target.state(), len, 8)?;
        let old =
            std::mem::replace(&mut self.argument_block, allocation.ok_or_else(|| target.out_of_memory(len))?.block);
        self.retired.extend((old.len > 0).then_some(old));
        self.argument_bytes.clear();
        Ok(())
    }

    /// Leaves the work so far to the device. It is done with the host's pageable memory.
    #[inline]
    pub fn submit(&mut self, target: &Target) -> Result<Progress> {
        match self.lane.submit().map_err(|error| self.blame(error))? {
            true => Ok(Progress::Queued),
            false => self.finish(target).map(|()| Progress::Done),
        }
    }

    pub fn is_idle(&mut self) -> Result<bool> {
        self.lane.is_idle().map_err(|error| self.blame(error))
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        self.running.into_iter().fold(error, Error::at)
    }

    #[inline(always)]
    pub fn finish(&mut self, target: &Target) -> Result<()> {
        self.unless_ended(target).lane.finish().map_err(|error| self.blame(error))?;
        self.running = None;
        if !self.retired.is_empty() {
            target.release_all(&mut target.state(), &self.retired);
            self.retired.clear();
        }
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn take_steps(plan: &Plan, origin: Origin, device: &mut (impl Transfer + ?Sized)) -> Result<()> {
    plan.steps.iter().try_for_each(|&step| take_step(plan, step, None, origin, device))
}

/// `staged` has the bytes of an upload, if they were taken from the host earlier.
#[inline(always)]
fn take_step(
    plan: &Plan,
    step: Step,
    staged: Option<&[u8]>,
    origin: Origin,
    device: &mut (impl Transfer + ?Sized),
) -> Result<()> {
    let written =
        if let Step::Write { host, bytes_at, .. } = step { Some(plan.bytes(bytes_at, host.len)) } else { staged };
    let event = |phase| {
        let payload = Payload::of(step, plan.notes.as_deref().unwrap_or_default());
        Event::Step { origin, step, payload, written: written.unwrap_or_default(), phase }
    };
    observed(device, event, |device| match (step, written) {
        (_, Some(bytes)) => device.write(step.device(), bytes),
        // SAFETY: the program has named this section in a construct that has not completed.
        (Step::ToHost { host, device: from }, _) => unsafe { device.download(host, from) },
        // SAFETY: as above.
        _ => unsafe { device.upload(step.device(), step.host()) },
    })
}

/// Tells the listeners, if there are any, before and after `work`, with the device idle both times.
#[inline(always)]
pub(crate) fn observed<'a, T: Transfer + ?Sized>(
    device: &mut T,
    event: impl Fn(Phase) -> Event<'a>,
    work: impl FnOnce(&mut T) -> Result<()>,
) -> Result<()> {
    let is_observed = events::is_observed();
    if is_observed {
        device.finish()?;
        events::emit(|| event(Phase::Before));
    }
    work(device)?;
    if is_observed {
        device.finish()?;
        events::emit(|| event(Phase::After));
    }
    Ok(())
}

/// A plan without downloads, and a copy of all that it uploads.
pub(crate) struct StagedPlan {
    plan: Plan,
    bytes: Vec<u8>,
}

impl StagedPlan {
    pub fn new(plan: &Plan) -> Self {
        let mut bytes = Vec::new();
        for host in plan.steps.iter().filter(|step| matches!(step, Step::ToDevice { .. })).map(Step::host) {
            let start = bytes.len();
            bytes.resize(start + host.len, 0);
            stray::transferring(host, || host_memory::read(host.start, &mut bytes[start..]));
        }
        Self { plan: plan.clone(), bytes }
    }

    pub fn take_steps(&self, origin: Origin, lane: &mut dyn Lane) -> Result<()> {
        let mut rest = self.bytes.as_slice();
        for &step in &self.plan.steps {
            let staged = if let Step::ToDevice { host, .. } = step { rest.split_off(..host.len) } else { None };
            take_step(&self.plan, step, staged, origin, lane)?;
        }
        report_released(&self.plan, origin);
        Ok(())
    }
}

#[inline]
pub(crate) fn report_released(plan: &Plan, origin: Origin) {
    for note in plan.notes.iter().flatten() {
        if let Note::Removed { host, device } = *note {
            events::emit(|| Event::Released { origin, host, device });
        }
    }
}

impl Host for Origin {
    fn serve(&self, request: ReverseRequest, device: &mut dyn Transfer) -> Result<()> {
        reverse::serve(*self, request, device)
    }

    fn trim(&self) {
        self.target.trim();
    }

    fn touch(&self, touch: Touch) -> Verdict {
        events::touch(*self, touch)
    }
}

/// The ports of one device. There are as many as have ever been needed at once.
#[derive(Default)]
pub(crate) struct Ports {
    first: OnceLock<Box<Slot>>,
}

struct Slot {
    port: BiasedLock<Port>,
    next: OnceLock<Box<Slot>>,
}

impl Ports {
    #[inline]
    pub fn take(&self, target: &Target) -> Result<BiasedGuard<'_, Port>> {
        let mut link = &self.first;
        loop {
            let slot = link.get().map_or_else(|| Self::append(link, target), Ok)?;
            match slot.port.try_lock() {
                Some(mut port) => {
                    port.unless_ended(target);
                    return Ok(port);
                }
                None => link = &slot.next,
            }
        }
    }

    /// If another thread has filled `link` in the meantime, the new port goes further on.
    #[cold]
    #[expect(clippy::borrowed_box, reason = "it stands in for `OnceLock::get`")]
    fn append<'a>(link: &'a OnceLock<Box<Slot>>, target: &Target) -> Result<&'a Box<Slot>> {
        let mut fresh = Some(Box::new(Slot { port: BiasedLock::new(Port::new(target)?), next: OnceLock::new() }));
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
