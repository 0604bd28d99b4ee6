//! One stream, and its launches.

mod staging;

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use device::gpu::Icvs;
use device::{Error, Geometry, Host, Launch, Result, Route, Rows, Stream, Transfer, images};
use map::{Block, DeviceAddr};

use self::staging::Staging;
use crate::clock::Clock;
use crate::context::Context;
use crate::driver::{Copy2D, Handle, Side2D, Status, call};
use crate::geometry::{self, WARP};
use crate::kernel::LoadedKernel;
use crate::module::{Loader, Modules};
use crate::settings;
use crate::stacks::{self, Stacks};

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
    warp_stack_bytes: u64,
}

impl Shared {
    pub fn new(context: &'static Context, icvs: Icvs) -> Self {
        let (modules, stacks, turns) = Default::default();
        Self { context, modules, stacks, turns, icvs, warp_stack_bytes: stacks::warp_bytes(icvs.stack_size) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordering {
    /// Like libgomp's work, so that calls to CUDA libraries on the null stream need no synchronisation.
    WithNullStream = 0,
    Independent = 1,
}

pub struct CudaStream {
    shared: Arc<Shared>,
    context: &'static Context,
    ordering: Ordering,
    /// Made on first use.
    handle: Option<Handle>,
    is_adopted: bool,
    /// The program has the handle, so there may be work on the stream that ferry does not know of. It may also wait
    /// for the stream by itself, so its data is never staged.
    is_exposed: bool,
    has_work: bool,
    staging: Staging,
    /// Moves the data of reverse offloads while this stream is stuck in the kernel.
    side: Option<Box<Self>>,
    stacks: Block,
    /// An OpenMP kernel may still be running.
    has_turn: bool,
    clock: Clock,
    /// A copy of the start of [`Modules::kernels`], which spares a launch that lock.
    kernels: Vec<&'static LoadedKernel>,
}

impl CudaStream {
    pub fn new(shared: Arc<Shared>, ordering: Ordering) -> Self {
        let (handle, is_adopted, is_exposed, has_work, staging, side, stacks, has_turn, clock, kernels) =
            Default::default();
        Self {
            context: shared.context,
            shared,
            ordering,
            handle,
            is_adopted,
            is_exposed,
            has_work,
            staging,
            side,
            stacks,
            has_turn,
            clock,
            kernels,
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
        self.enqueue("cuLaunchKernel", |driver, stream| unsafe {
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
        let len = u64::from(warps) * self.shared.warp_stack_bytes;
        if self.stacks.len < len {
            // An earlier kernel may still be using the old ones.
            if self.stacks.len > 0 {
                self.synchronize()?;
                self.shared.stacks.put_back(std::mem::take(&mut self.stacks), self.context);
            }
            self.stacks = self.shared.stacks.take(len, self.context)?.unwrap_or_default();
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
        let outcome = self.synchronize();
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
        let icvs = changed.map_or(Ok(self.shared.icvs), |addr| Icvs::read(addr, self))?;
        let (teams, threads) = icvs.complete(asked.0, asked.1);
        if let Some(filled) = kernel.filled.as_ref().filter(|filled| filled.can_run(teams)) {
            // It uses none of the device runtime's state, so it needs no turn.
            return self.start(filled.function, filled.blocks, [WARP, filled.warps], 0, [launch.arguments.0]);
        }
        let (mut blocks, threads) = geometry::teams(self.context, kernel, teams, threads);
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
        let parameters = [launch.arguments.0, self.stacks.base.0, self.shared.warp_stack_bytes];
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
                let [gangs, workers, vector] = geometry::gangs(self.context, kernel, asked)?;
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
        let mut side =
            self.side.take().unwrap_or_else(|| Box::new(Self::new(self.shared.clone(), Ordering::Independent)));
        side.prepare()?;
        let frees_put_off = self.context.put_off_frees();
        self.start_teams(kernel, launch, asked, host)?;
        // After a request that fails, the kernel waits for ever, and so would any free.
        let frees_put_off = std::mem::ManuallyDrop::new(frees_put_off);
        while !self.is_idle().map_err(|error| self.shared.modules.explain(error))? {
            let mut has_served = false;
            for mailbox in std::iter::repeat_n(&mailboxes, LOOKS_PER_QUERY).flatten() {
                has_served |= mailbox.serve(host, &mut *side)?;
                std::hint::spin_loop();
            }
            if !has_served {
                std::thread::yield_now();
            }
        }
        self.side = Some(side);
        drop(std::mem::ManuallyDrop::into_inner(frees_put_off));
        self.context.release_put_off();
        Ok(())
    }
}

#[cold]
fn no_room_for_stacks() -> Error {
    Error::new("the GPU is out of memory: there is no room for a kernel's stacks")
        .help("if OMP_STACKSIZE_DEV or OMP_STACKSIZE_ALL is set, lower it")
}

impl Loader for CudaStream {
    fn icvs(&self) -> Icvs {
        self.shared.icvs
    }

    fn context(&self) -> &'static Context {
        self.context
    }

    fn run_alone(&mut self, function: Handle, needs_stack: bool) -> Result<()> {
        match needs_stack {
            false => self.start(function, 1, [1, 1], 0, [])?,
            true if self.has_stacks(1)? => {
                self.start(function, 1, [1, 1], 0, [self.stacks.base.0 + self.shared.warp_stack_bytes])?
            }
            true => return Err(no_room_for_stacks()),
        }
        self.finish()
    }
}

impl Stream for CudaStream {
    fn copy(&mut self, to: DeviceAddr, from: DeviceAddr, len: usize) -> Result<()> {
        // SAFETY: the driver checks both ranges.
        self.enqueue("cuMemcpyDtoDAsync", |driver, stream| unsafe {
            (driver.cuMemcpyDtoDAsync_v2)(to.0, from.0, len, stream)
        })
    }

    fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        // SAFETY: the driver checks the range.
        self.enqueue("cuMemsetD8Async", |driver, stream| unsafe { (driver.cuMemsetD8Async)(to.0, byte, len, stream) })
    }

    #[inline]
    fn launch(&mut self, launch: Launch, host: &dyn Host) -> Result<()> {
        let Some(ptx) = self.context.inspector else { return self.start_region(launch, host) };
        // SAFETY: it waits for the kernel. An error before that is the kernel's fault, or else ends the process.
        unsafe { ptx.observe(host, || self.start_region(launch, host).and_then(|()| self.finish())) }
    }

    unsafe fn copy_rows(&mut self, rows: Rows) -> Result<bool> {
        let Rows { route, pitches: [to_pitch, from_pitch], len, count } = rows;
        let (to, from) = match route {
            _ if to_pitch.max(from_pitch) > i32::MAX as usize => return Ok(false),
            Route::ToDevice { from, .. } if crate::vtables::registered_bytes_at(from) > 0 => return Ok(false),
            Route::ToDevice { to, from } => (Side2D::on_device(to, to_pitch), Side2D::on_host(from, from_pitch)),
            Route::ToHost { to, from } => (Side2D::on_host(to, to_pitch), Side2D::on_device(from, from_pitch)),
            Route::Within { to, from } => (Side2D::on_device(to, to_pitch), Side2D::on_device(from, from_pitch)),
        };
        let request = Copy2D { from, to, width: len, height: count };
        // The call that takes any pitch has no stream, and may return before a copy to the device has ended.
        self.synchronize()?;
        let driver = self.context.enter()?;
        // SAFETY: the caller's promise. The driver checks the device's rows.
        unsafe { call!(driver, cuMemcpy2DUnaligned_v2(&request)) }?;
        // SAFETY: the null stream always exists.
        unsafe { call!(driver, cuStreamSynchronize(Handle::default())) }.map(|()| true)
    }

    fn native_stream(&mut self) -> Result<Option<*mut c_void>> {
        self.prepare().map(|handle| Some(handle.0))
    }

    fn share_stream(&mut self, replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
        if let Some(handle) = replacement.map(Handle) {
            self.synchronize()?;
            // The old stream is left alone: the program may have given it to another queue.
            self.is_adopted |= self.handle.replace(handle) != Some(handle);
        }
        self.is_exposed = true;
        self.flush()?;
        self.handle.map_or_else(|| self.prepare(), Ok).map(|handle| Some(handle.0))
    }

    fn follow_stream(&mut self, other: *mut c_void) -> Result<bool> {
        const WITHOUT_TIMING: c_uint = 2;
        let (driver, mut event) = (self.context.enter()?, Handle::default());
        // SAFETY: both streams exist, and the event does until the last call.
        unsafe {
            call!(driver, cuEventCreate(&mut event, WITHOUT_TIMING))?;
            call!(driver, cuEventRecord(event, Handle(other)))?;
            self.enqueue("cuStreamWaitEvent", |driver, stream| (driver.cuStreamWaitEvent)(stream, event, 0))?;
            call!(driver, cuEventDestroy_v2(event)).map(|()| true)
        }
    }

    fn is_idle(&mut self) -> Result<bool> {
        self.flush()?;
        let Some(handle) = self.handle else { return Ok(true) };
        // SAFETY: the stream exists.
        match self.context.on_stream(|driver| unsafe { (driver.cuStreamQuery)(handle) })? {
            Status::NOT_READY => Ok(false),
            status => self.context.driver.check("cuStreamQuery", status).map(|()| true),
        }
    }
}
