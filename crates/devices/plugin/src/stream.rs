//! Work on a plugin's device. It is done when the call returns, except for kernels and small uploads on a queue.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use device::gpu::Icvs;
use device::{Geometry, Host, Launch, Result, ReverseRequest, Stream, Transfer};
use map::{DeviceAddr, HostAddr, HostRange};
use sys::host_memory;

use crate::api::{Pointer, check};
use crate::callbacks;
use crate::card::Card;

const LARGEST_STAGED: usize = 64 << 10;

pub struct PluginStream {
    card: Arc<Card>,
    /// A queue of the plugin's, or null. A reverse offload comes with one that does not wait for its kernel, and one is
    /// made for each of OpenACC's queues if the plugin has CUDA's streams.
    queue: HostAddr,
    /// Small uploads that the queue has yet to read.
    staged: Vec<Box<[u8]>>,
}

impl PluginStream {
    pub fn new(card: Arc<Card>, queue: HostAddr) -> Self {
        Self { card, queue, staged: Vec::new() }
    }

    fn run_teams(&mut self, launch: Launch, asked: (Option<u32>, u32), host: &dyn Host) -> Result<()> {
        const TEAMS_FOLLOW: isize = 0x180;
        const THREAD_LIMIT_FOLLOWS: isize = 0x280;
        let changed = Icvs::matter_to(launch.geometry).then(|| self.card.changing_icvs(launch.kernel)).flatten();
        let icvs = changed.map_or(Ok(self.card.icvs), |addr| Icvs::read(addr, self))?;
        let (teams, threads) = icvs.complete(asked.0, asked.1);
        let list = [TEAMS_FOLLOW, teams as isize, THREAD_LIMIT_FOLLOWS, threads as isize, 0];
        let (card, plugin) = (&self.card, self.card.attach()?);
        let server = |on_device: DeviceAddr, request: ReverseRequest, queue: Pointer| {
            let function = card.host_function(on_device)?;
            host.serve(ReverseRequest { function, ..request }, &mut Self::new(card.clone(), HostAddr::of(queue)))
        };
        // SAFETY: the kernel is one that the plugin has loaded, and the list ends in a zero.
        callbacks::serving(&server, || unsafe {
            (plugin.run)(card.number, launch.kernel.0, launch.arguments.0, list.as_ptr())
        });
        Ok(())
    }

    fn own_queue(&mut self) -> Result<Pointer> {
        if self.queue.is_null() {
            // SAFETY: takes only a number.
            self.queue = HostAddr::of(unsafe { (self.card.attach()?.openacc_async_construct)(self.card.number) });
        }
        check("making a queue", !self.queue.is_null()).map(|()| self.queue.as_ptr())
    }
}

impl Transfer for PluginStream {
    unsafe fn upload(&mut self, to: DeviceAddr, from: HostRange) -> Result<()> {
        let (plugin, number, mut bytes) = (self.card.attach()?, self.card.number, from.start.as_ptr());
        let is_staged = !self.queue.is_null() && from.len <= LARGEST_STAGED;
        if is_staged {
            let copy = self.staged.push_mut(vec![0; from.len].into());
            // SAFETY: the caller's promise.
            unsafe { host_memory::read(from.start, copy) };
            bytes = copy.as_mut_ptr().cast();
        }
        // SAFETY: the caller's promise.
        check("a copy to the device", unsafe {
            match self.queue {
                HostAddr::NULL => (plugin.host2dev)(number, to.0, bytes, from.len),
                queue => (plugin.openacc_async_host2dev)(number, to.0, bytes, from.len, queue.as_ptr()),
            }
        })?;
        if is_staged { Ok(()) } else { self.finish() }
    }

    unsafe fn download(&mut self, to: HostRange, from: DeviceAddr) -> Result<()> {
        let (plugin, number, bytes) = (self.card.attach()?, self.card.number, to.start.as_ptr());
        // SAFETY: the caller's promise.
        check("a copy to the host", unsafe {
            match self.queue {
                HostAddr::NULL => (plugin.dev2host)(number, bytes, from.0, to.len),
                queue => (plugin.openacc_async_dev2host)(number, bytes, from.0, to.len, queue.as_ptr()),
            }
        })?;
        self.finish()
    }

    fn write(&mut self, to: DeviceAddr, bytes: &[u8]) -> Result<()> {
        // SAFETY: the upload has read the bytes when it returns.
        unsafe { self.upload(to, HostAddr::of(bytes.as_ptr()).span(bytes.len())) }
    }

    fn submit(&mut self) -> Result<bool> {
        Ok(!self.queue.is_null())
    }

    fn finish(&mut self) -> Result<()> {
        if !self.queue.is_null() {
            // SAFETY: the queue is the plugin's.
            check("waiting for a queue", unsafe {
                (self.card.attach()?.openacc_async_synchronize)(self.queue.as_ptr())
            })?;
        }
        self.staged.clear();
        Ok(())
    }
}

impl Stream for PluginStream {
    fn copy(&mut self, to: DeviceAddr, from: DeviceAddr, len: usize) -> Result<()> {
        self.finish()?;
        // SAFETY: the plugin checks both ranges.
        check("a copy on the device", unsafe { (self.card.attach()?.dev2dev)(self.card.number, to.0, from.0, len) })
    }

    fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        self.finish()?;
        match self.card.attach()?.memset {
            // SAFETY: the plugin's driver checks the range.
            Some(memset) => check("filling device memory", unsafe { memset(self.card.number, to.0, byte.into(), len) }),
            None => self.write(to, &vec![byte; len]),
        }
    }

    fn launch(&mut self, launch: Launch, host: &dyn Host) -> Result<()> {
        let (plugin, kernel, arguments) = (self.card.attach()?, launch.kernel.0, launch.arguments.0);
        let mut dimensions = match launch.geometry {
            Geometry::OpenAcc(dimensions) => dimensions,
            Geometry::OpenMp { teams, thread_limit } => {
                return self.finish().and_then(|()| self.run_teams(launch, (teams, thread_limit), host));
            }
        };
        // SAFETY: the kernel and the queue are the plugin's. GPU plugins ignore the host's arrays.
        unsafe {
            match plugin.openacc_async_exec.filter(|_| !self.queue.is_null()) {
                Some(exec) => exec(kernel, 0, null_mut(), arguments, &mut dimensions, null_mut(), self.queue.as_ptr()),
                None => {
                    self.finish()?;
                    (plugin.openacc_exec)(kernel, 0, null_mut(), arguments, &mut dimensions, null_mut());
                }
            }
        }
        Ok(())
    }

    fn native_stream(&mut self) -> Result<Option<*mut c_void>> {
        // SAFETY: the queue is the plugin's.
        self.card.plugin.openacc_cuda_get_stream.map(|get| Ok(unsafe { get(self.own_queue()?) })).transpose()
    }

    fn share_stream(&mut self, replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
        if let Some((stream, set)) = replacement.zip(self.card.plugin.openacc_cuda_set_stream) {
            self.finish()?;
            // The plugin destroys the stream that it replaces, and the program may have given that to another queue.
            self.queue = HostAddr::NULL;
            // SAFETY: the queue is the plugin's, and the program vouches for the stream.
            check("setting a queue's stream", unsafe { set(self.own_queue()?, stream) } != 0)?;
        }
        self.native_stream()
    }

    fn is_idle(&mut self) -> Result<bool> {
        if self.queue.is_null() {
            return Ok(true);
        }
        // SAFETY: the queue is the plugin's.
        let answer = unsafe { (self.card.attach()?.openacc_async_test)(self.queue.as_ptr()) };
        check("testing a queue", answer >= 0).map(|()| answer > 0)
    }
}
