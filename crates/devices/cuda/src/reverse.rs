//! Reverse offload. GCC's device code fills in a mailbox in pinned host memory, and spins until the host clears it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use device::{Host, Result, ReverseRequest, Transfer, gpu};
use map::DeviceAddr;
use sys::host_memory;

use crate::context::Context;

#[repr(C)]
struct Request {
    /// Written last by the device, and zeroed by the host when it is done.
    function: AtomicU64,
    len: AtomicU64,
    addresses: AtomicU64,
    sizes: AtomicU64,
    kinds: AtomicU64,
    device: AtomicU64,
}

/// One for each module, since the lock with which device threads take turns is the module's.
pub struct Mailbox {
    request: &'static Request,
    functions: Box<gpu::ReverseTable>,
    /// Several host threads may be watching.
    serving: Mutex<()>,
}

impl Mailbox {
    pub fn new(context: &Context, functions: Box<gpu::ReverseTable>) -> Result<Self> {
        let memory = context.allocate_pinned(size_of::<Request>())?;
        // SAFETY: the memory is new, and has this size.
        unsafe { host_memory::write(memory, &[0; size_of::<Request>()]) };
        // SAFETY: the memory is zeroed, aligned and never freed.
        Ok(Self { request: unsafe { &*memory.as_ptr() }, functions, serving: Mutex::new(()) })
    }

    pub fn address(&self) -> DeviceAddr {
        DeviceAddr::of(self.request)
    }

    /// Returns whether there was a request. `side` is a stream that does not wait for the kernel.
    #[inline]
    pub fn serve(&self, host: &dyn Host, side: &mut dyn Transfer) -> Result<bool> {
        let Request { function, len, addresses, sizes, kinds, .. } = self.request;
        let Some(_serving) = (function.load(Relaxed) != 0).then(|| self.serving.try_lock().ok()).flatten() else {
            return Ok(false);
        };
        let on_device @ DeviceAddr(1..) = DeviceAddr(function.load(Acquire)) else { return Ok(false) };
        let on_host = gpu::host_function([&*self.functions], on_device)?;
        let [addresses, sizes, kinds] = [addresses, sizes, kinds].map(|word| DeviceAddr(word.load(Relaxed)));
        let len = len.load(Relaxed) as usize;
        host.serve(ReverseRequest { function: on_host, len, addresses, sizes, kinds }, side)?;
        function.store(0, Release);
        Ok(true)
    }
}
