//! Launches on one stream.

use std::ffi::c_void;
use std::sync::Arc;

use device::gpu::Icvs;
use device::{DriverEvent, Error, Geometry, Host, Launch, Result, Rows, Stream, Transfer, images};
use map::{Block, DeviceAddr, HostRange};

use crate::clock::Clock;
use crate::context::Context;
use crate::driver::Handle;
use crate::geometry::{self, WARP};
use crate::kernel::LoadedKernel;
use crate::module::{Loader, Modules};
use crate::settings;
use crate::stacks::{Stacks, WARP_STACK_BYTES};
use crate::staging::{Ordering, StagingStream};
use crate::turns::{Shape, Turns};

/// A stream keeps stacks up to this size for itself, and spares a small launch the pool's lock.
const LARGEST_OWN_STACKS: u64 = 8 << 20;
/// Asking whether a kernel has ended costs a driver call, and looking in a mailbox a load.
const LOOKS_PER_QUERY: usize = 64;

/// What the streams of one card have in common.
pub struct Shared {
    pub context: &'static Context,
    pub modules: Modules,
    pub stacks: Stacks,
    turns: Turns,
    icvs: Icvs,
}

impl Shared {
    pub fn new(context: &'static Context, icvs: Icvs) -> Self {
        Self { context, modules: Modules::default(), stacks: Stacks::default(), turns: Turns::default(), icvs }
    }
}

pub struct CudaStream {
    shared: Arc<Shared>,
    stream: StagingStream,
    /// Moves the data of reverse offloads while `stream` is stuck in the kernel.
    side: StagingStream,
    stacks: Block,
    /// An OpenMP kernel may still be running.
    has_turn: bool,
    clock: Clock,
    /// A copy of the start of [`Modules::kernels`], which spares a launch that lock.
    kernels: Vec<&'static LoadedKernel>,
}

impl CudaStream {
    pub fn new(shared: Arc<Shared>) -> Self {
        let [stream, side] = [Ordering::WithNullStream, Ordering::Independent]
            .map(|ordering| StagingStream::new(shared.context, ordering));
        Self {
            shared,
            stream,
            side,
            stacks: Block::default(),
            has_turn: false,
            clock: Clock::default(),
            kernels: Vec::new(),
        }
    }

    #[inline]
    fn start<const N: usize>(
        &mut self,
        function: Handle,
        blocks: u32,
        threads: [u32; 2],
        shared_bytes: u32,
        parameters: [u64; N],
    ) -> Result<()> {
        let pointers = parameters.each_ref().map(|parameter| std::ptr::from_ref(parameter).cast_mut().cast::<c_void>());
        let pointers = if N == 0 { std::ptr::null_mut() } else { pointers.as_ptr().cast_mut() };
        // SAFETY: each of GCC's kernels takes these parameters, which the driver copies before it returns.
        self.stream.enqueue("cuLaunchKernel", |driver, stream| unsafe {
            (driver.cuLaunchKernel)(
                function,
                blocks,
                1,
                1,
                threads[0],
                threads[1],
                1,
                shared_bytes,
                stream,
                pointers,
                std::ptr::null_mut(),
            )
        })
    }

    #[inline]
    fn has_stacks(&mut self, warps: u32) -> Result<bool> {
        let len = u64::from(warps) * WARP_STACK_BYTES;
        if self.stacks.len < len {
            // An earlier kernel may still be using the old ones.
            if self.stacks.len > 0 {
                self.stream.finish()?;
                self.shared.stacks.put_back(std::mem::take(&mut self.stacks), self.shared.context);
            }
            self.stacks = self.shared.stacks.take(len, self.shared.context)?.unwrap_or_default();
        }
        Ok(self.stacks.len >= len)
    }

    #[inline]
    fn take_turn(&mut self, shape: Shape) -> Result<()> {
        if self.has_turn {
            self.give_up_turn()?;
        }
        self.shared.turns.enter(shape);
        self.has_turn = true;
        Ok(())
    }

    /// Waits for the stream's work first. After a fault the others get their turn too, and so hear of it.
    #[inline(always)]
    fn give_up_turn(&mut self) -> Result<()> {
        let outcome = self.stream.finish();
        if std::mem::take(&mut self.has_turn) {
            self.shared.turns.leave();
        }
        outcome.map_err(|error| self.shared.modules.explain(error))
    }

    #[inline]
    fn start_teams(
        &mut self,
        kernel: &LoadedKernel,
        launch: Launch,
        asked: (Option<u32>, u32),
        host: &dyn Host,
    ) -> Result<()> {
        let changed = kernel.changing_icvs.filter(|_| Icvs::matter_to(launch.geometry));
        let icvs = changed.map_or(Ok(self.shared.icvs), |addr| Icvs::read(addr, &mut self.stream))?;
        let (teams, threads) = icvs.complete(asked.0, asked.1);
        let (mut blocks, threads) = geometry::teams(self.shared.context, kernel, teams, threads);
        let shape = |blocks| {
            let teams = |asked| if asked == 0 || asked == blocks { blocks } else { Shape::UNKNOWN_TEAMS };
            Shape { threads: threads as u8, teams: asked.0.map_or(Shape::NO_TEAMS, teams) }
        };
        self.take_turn(shape(blocks))?;
        if !self.has_stacks(blocks * threads)? {
            host.trim();
            // Fewer blocks run the same teams, in turn.
            while !self.has_stacks(blocks * threads)? {
                blocks = Some(blocks / 2).filter(|&blocks| blocks > 0).ok_or_else(no_room_for_stacks)?;
            }
            self.take_turn(shape(blocks))?;
        }
        let parameters = [launch.arguments.0, self.stacks.base.0, WARP_STACK_BYTES];
        self.start(kernel.function, blocks, [WARP, threads], settings::get().low_latency_bytes, parameters)
    }

    #[inline]
    fn start_region(&mut self, launch: Launch, host: &dyn Host) -> Result<()> {
        let index = launch.kernel.0 as usize;
        if index >= self.kernels.len() {
            self.kernels.extend_from_slice(&self.shared.modules.kernels()[self.kernels.len()..]);
        }
        let kernel = self.kernels[index];
        match launch.geometry {
            Geometry::OpenAcc(asked) => {
                let [gangs, workers, vector] = geometry::gangs(kernel, asked)?;
                self.start(kernel.function, gangs, [vector, workers], 0, [launch.arguments.0])
            }
            Geometry::OpenMp { teams, thread_limit } if images::requirements().reverse_offload() => {
                self.launch_and_serve(kernel, launch, (teams, thread_limit), host)
            }
            Geometry::OpenMp { teams, thread_limit } => self.start_teams(kernel, launch, (teams, thread_limit), host),
        }
    }

    /// Watches the mailboxes until the kernel has ended. It never sleeps, which is what the driver's own wait does too.
    fn launch_and_serve(
        &mut self,
        kernel: &LoadedKernel,
        launch: Launch,
        asked: (Option<u32>, u32),
        host: &dyn Host,
    ) -> Result<()> {
        let mailboxes = self.shared.modules.mailboxes();
        if mailboxes.is_empty() {
            return self.start_teams(kernel, launch, asked, host);
        }
        self.side.prepare()?;
        let frees_put_off = self.shared.context.put_off_frees();
        self.start_teams(kernel, launch, asked, host)?;
        while !self.stream.is_idle().map_err(|error| self.shared.modules.explain(error))? {
            let mut has_served = false;
            for mailbox in std::iter::repeat_n(&mailboxes, LOOKS_PER_QUERY).flatten() {
                has_served |= mailbox.serve(host, &mut self.side)?;
                std::hint::spin_loop();
            }
            if !has_served {
                std::thread::yield_now();
            }
        }
        drop(frees_put_off);
        self.shared.context.release_put_off();
        Ok(())
    }
}

#[cold]
fn no_room_for_stacks() -> Error {
    Error::new("the GPU is out of memory: there is no room for a kernel's stacks")
}

impl Loader for CudaStream {
    fn icvs(&self) -> Icvs {
        self.shared.icvs
    }

    fn context(&self) -> &'static Context {
        self.shared.context
    }

    fn run_alone(&mut self, function: Handle, needs_stack: bool) -> Result<()> {
        match needs_stack {
            false => self.start(function, 1, [1, 1], 0, [])?,
            true if self.has_stacks(1)? => {
                self.start(function, 1, [1, 1], 0, [self.stacks.base.0 + WARP_STACK_BYTES])?
            }
            true => return Err(no_room_for_stacks()),
        }
        self.finish()
    }
}

impl Transfer for CudaStream {
    #[inline]
    unsafe fn upload(&mut self, to: DeviceAddr, from: HostRange) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stream.upload(to, from) }
    }

    #[inline]
    unsafe fn download(&mut self, to: HostRange, from: DeviceAddr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stream.download(to, from) }
    }

    #[inline]
    fn write(&mut self, to: DeviceAddr, bytes: &[u8]) -> Result<()> {
        self.stream.write(to, bytes)
    }

    #[inline]
    fn submit(&mut self) -> Result<bool> {
        self.stream.submit()
    }

    fn record_event(&mut self) -> Result<Option<DriverEvent>> {
        let mut event = Handle::default();
        // SAFETY: the event is made before it is recorded.
        unsafe {
            crate::driver::call!(self.shared.context.enter()?, cuEventCreate(&mut event, 0))?;
            self.stream.enqueue("cuEventRecord", |driver, stream| (driver.cuEventRecord)(event, stream))?;
        }
        Ok(Some(DriverEvent(event.0.expose_provenance())))
    }

    fn take_times(&mut self, events: [DriverEvent; 2]) -> Result<Option<[std::time::Instant; 2]>> {
        self.clock.take_times(self.shared.context, events)
    }

    #[inline]
    fn finish(&mut self) -> Result<()> {
        self.give_up_turn()?;
        if self.stacks.len > LARGEST_OWN_STACKS {
            self.shared.stacks.put_back(std::mem::take(&mut self.stacks), self.shared.context);
        }
        Ok(())
    }
}

impl Stream for CudaStream {
    fn copy(&mut self, to: DeviceAddr, from: DeviceAddr, len: usize) -> Result<()> {
        // SAFETY: the driver checks both ranges.
        self.stream.enqueue("cuMemcpyDtoDAsync", |driver, stream| unsafe {
            (driver.cuMemcpyDtoDAsync_v2)(to.0, from.0, len, stream)
        })
    }

    fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        // SAFETY: the driver checks the range.
        self.stream
            .enqueue("cuMemsetD8Async", |driver, stream| unsafe { (driver.cuMemsetD8Async)(to.0, byte, len, stream) })
    }

    #[inline]
    fn launch(&mut self, launch: Launch, host: &dyn Host) -> Result<()> {
        let Some(ptx) = self.shared.context.inspector else { return self.start_region(launch, host) };
        // SAFETY: it waits for the kernel. An error before that is the kernel's fault, or else ends the process.
        unsafe { ptx.observe(host, || self.start_region(launch, host).and_then(|()| self.finish())) }
    }

    unsafe fn copy_rows(&mut self, rows: Rows) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.stream.copy_rows(rows) }
    }

    fn native_stream(&mut self) -> Result<Option<*mut c_void>> {
        self.stream.prepare().map(|handle| Some(handle.0))
    }

    fn share_stream(&mut self, replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
        replacement.map_or(Ok(()), |stream| self.stream.adopt(Handle(stream)))?;
        self.stream.expose().map(|handle| Some(handle.0))
    }

    fn follow_stream(&mut self, stream: *mut c_void) -> Result<bool> {
        self.stream.follow(Handle(stream)).map(|()| true)
    }

    fn is_idle(&mut self) -> Result<bool> {
        self.stream.is_idle()
    }
}
