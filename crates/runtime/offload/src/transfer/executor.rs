//! Carries out plans and launches on one stream.

use device::{Error, Geometry, Host, Kernel, Launch, Result, Stream};
use events::Origin;
use map::{Block, DeviceAddr, HostAddr, Plan, Site};

use super::{Observer, Owner, Progress, ended, take_steps};
use crate::clauses::arguments::Arguments;

/// The least room for arguments that an executor keeps on the device.
const ARGUMENT_BYTES: usize = 1024;
/// A larger block is used for one launch only.
const LARGEST_KEPT_ARGUMENTS: u64 = 64 << 10;

/// A region with its arguments, ready to run.
pub(crate) struct KernelCall {
    pub function: HostAddr,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

impl KernelCall {
    pub fn take(&mut self) -> Self {
        Self { arguments: std::mem::replace(&mut self.arguments, Arguments::new()), ..*self }
    }
}

pub(crate) struct Executor {
    pub stream: Box<dyn Stream>,
    pub observer: Observer,
    argument_block: Block,
    /// The block's contents, while it is certain that they are still there. A time loop then sends nothing.
    argument_bytes: Vec<u8>,
    /// To release once the stream has finished.
    retired: Vec<Block>,
    /// The last launch that may still be running, and so the likeliest cause of a fault that turns up later.
    running: Option<Site>,
}

impl Executor {
    pub fn new(device: &impl Owner) -> Result<Self> {
        let stream = device.backend().new_stream()?;
        Ok(Self {
            stream,
            observer: Observer::default(),
            argument_block: Block::default(),
            argument_bytes: Vec::new(),
            retired: Vec::new(),
            running: None,
        })
    }

    /// The old stream is not dropped, since its memory and streams have gone with the driver.
    #[inline]
    pub fn unless_ended(&mut self, device: &impl Owner) -> &mut Self {
        if device.has_ended() {
            std::mem::forget(std::mem::replace(&mut self.stream, Box::new(ended::EndedStream)));
        }
        self
    }

    /// Starts the plan's steps. `staged` has the bytes of its uploads, if they were taken from the host earlier. Its blocks
    /// are the caller's to release, after `finish`.
    #[inline(always)]
    pub fn start(&mut self, plan: &Plan, staged: Option<&[u8]>, origin: Origin) -> Result<()> {
        take_steps(plan, staged, origin, &mut *self.stream, &mut self.observer).map_err(|error| self.blame(error))
    }

    #[inline]
    pub fn launch(
        &mut self,
        device: &impl Owner,
        kernel: Kernel,
        call: &mut KernelCall,
        origin: Origin,
        host: &dyn Host,
    ) -> Result<()> {
        let (arguments, is_sent) = self.send_arguments(&mut call.arguments, device)?;
        let launch = Launch { kernel, arguments, geometry: call.geometry };
        if events::is_observed() {
            let lens =
                if is_sent { [call.arguments.len(), call.arguments.private_len(arguments.0 as usize)] } else { [0; 2] };
            self.observer.launch(&mut *self.stream, origin, kernel, lens, |stream| {
                self.running = Some(origin.site);
                stream.launch(launch, host)
            })?;
        } else {
            self.running = Some(origin.site);
            self.stream.launch(launch, host)?;
        }
        if call.arguments.has_private_data() {
            self.argument_bytes.clear();
            if self.argument_block.len > LARGEST_KEPT_ARGUMENTS {
                self.retired.push(std::mem::take(&mut self.argument_block));
                self.argument_bytes = Vec::new();
            }
        }
        Ok(())
    }

    #[inline]
    fn send_arguments(&mut self, arguments: &mut Arguments, device: &impl Owner) -> Result<(DeviceAddr, bool)> {
        if arguments.len() == 0 {
            return Ok((DeviceAddr::NULL, false));
        }
        let need = arguments.len() + arguments.align;
        if (self.argument_block.len as usize) < need {
            self.grow_argument_block(need.max(ARGUMENT_BYTES), device)?;
        }
        let base =
            DeviceAddr((self.argument_block.base.0 + arguments.align as u64 - 1) & !(arguments.align as u64 - 1));
        let bytes = arguments.placed_at(base.0 as usize);
        if bytes == self.argument_bytes {
            return Ok((base, false));
        }
        self.stream.write(base, bytes)?;
        self.argument_bytes.clear();
        self.argument_bytes.extend_from_slice(bytes);
        Ok((base, true))
    }

    #[cold]
    fn grow_argument_block(&mut self, len: usize, device: &impl Owner) -> Result<()> {
        let old = std::mem::replace(&mut self.argument_block, device.allocate_arguments(len)?);
        self.retired.extend((old.len > 0).then_some(old));
        self.argument_bytes.clear();
        Ok(())
    }

    /// Leaves the work so far to the device. It is done with the host's pageable memory.
    #[inline]
    pub fn submit(&mut self, device: &impl Owner) -> Result<Progress> {
        match self.stream.submit().map_err(|error| self.blame(error))? {
            true => Ok(Progress::Queued),
            false => self.finish(device).map(|()| Progress::Done),
        }
    }

    pub fn is_idle(&mut self) -> Result<bool> {
        self.stream.is_idle().map_err(|error| self.blame(error))
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        self.running.into_iter().fold(error, Error::at)
    }

    #[inline(always)]
    pub fn finish(&mut self, device: &impl Owner) -> Result<()> {
        self.unless_ended(device).stream.finish().map_err(|error| self.blame(error))?;
        self.running = None;
        if events::is_observed() {
            // The stream may have waited for others, whose work a tool should hear of first.
            device.report_completed();
            self.observer.report_finished(&mut *self.stream)?;
        }
        if !self.retired.is_empty() {
            device.release_arguments(&self.retired);
            self.retired.clear();
        }
        Ok(())
    }
}
