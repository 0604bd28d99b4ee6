//! NVIDIA GPUs, through the driver's `libcuda.so.1`, which is loaded at run time.
//!
//! The device's half of the OpenMP runtime is GCC's own, inside each image, and fixes what the host must write there.

mod cache;
mod clock;
mod context;
mod driver;
mod filling;
mod geometry;
mod indirect;
mod kernel;
mod link;
mod merge;
mod module;
mod pinned;
mod regions;
mod reverse;
mod settings;
mod stacks;
mod stream;
mod symbols;
mod turns;
mod vtables;

use std::ffi::{CStr, CString};
use std::sync::Arc;

use device::{
    Backend, Chosen, Device, DeviceType, ImageChange, Kernel, Layout, MemoryUse, Native, Provider, Result, Stream,
    Traits, images, interop, mpi, stray,
};
use events::Inspect;
use map::{Block, DeviceAddr, HostAddr, HostRange};

use context::Context;
use driver::{Driver, Handle, Status, attribute, call};
use stream::{CudaStream, Ordering, Shared};

pub const PROVIDER: Provider = Provider {
    name: "cuda",
    machines: &[images::NVPTX],
    is_stand_in: false,
    serves_without_image: device::gpu::is_linked_to_vendors_runtime,
    probe: |_| probe(Driver::installed()?, false, || {}),
};

/// The ptx device is this back end on another driver.
pub const PTX_PROVIDER: Provider =
    Provider { name: "ptx", is_stand_in: true, serves_without_image: || false, probe: probe_ptx, ..PROVIDER };

fn probe_ptx(chosen: Chosen) -> std::result::Result<Backend, String> {
    let driver = Driver::of_ptx()?;
    let backend = probe(driver, true, || {
        if let Some(ptx) =
            Driver::of_ptx().ok().and_then(Driver::ptx).filter(|_| images::requirements().shared_memory())
        {
            ptx.share_host_memory();
        }
    })?;
    // Who has a card would not expect to be on the CPU.
    if chosen == Chosen::ByDefault
        && !events::needs(events::Needs::GUARD_PAGES)
        && let Some(installed) = Driver::installed().ok().filter(|installed| installed.may_have_card())
        && let Err(why) = probe(installed, false, || {})
    {
        sys::diagnostics::warn(format_args!("the GPU cannot be used, so its code runs on ptx ({why})"));
    }
    Ok(Backend { describe: Box::new(|| "NVIDIA code on the CPU, for programs with an nvptx image".into()), ..backend })
}

/// `meet_requirements` is called again when a device opens, since a library may have added to them.
fn probe(driver: &'static Driver, is_stand_in: bool, meet_requirements: fn()) -> std::result::Result<Backend, String> {
    // Its first call waits for the loader, which a link must not: it holds the device's images.
    driver.build();
    if events::needs(events::Needs::GUARD_PAGES) {
        let ptx = driver.ptx().ok_or("the checker cannot see into a real GPU: use `--device ptx` or the twin")?;
        if !ptx.begin_inspection() {
            return Err("the checker needs the driver first, but the program has used it already".into());
        }
    }
    driver.ptx().filter(|_| events::needs(events::Needs::LINE_COUNTS)).inspect(|ptx| ptx.begin_counting());
    driver.ptx().filter(|_| events::needs(events::Needs::RACES)).inspect(|ptx| ptx.begin_finding_races());
    meet_requirements();
    let count = driver.start().map_err(|error| error.failure().message.clone())?;
    if count == 0 {
        return Err("the driver finds no card".into());
    }
    let required = images::requirements();
    if required.shared_memory() && (0..count).any(|card| driver.attribute(card, attribute::PAGEABLE_MEMORY_ACCESS) == 0)
    {
        return Err(format!("the program requires {required}, and a card cannot reach all of the host's memory"));
    }
    let describe = Box::new(move || {
        let names: Vec<_> = (0..count).map(|card| driver.name(card).to_string_lossy().into_owned()).collect();
        format!("{}, with {}", names.join(", "), driver.version())
    });
    let open = Box::new(move |number, icvs| {
        meet_requirements();
        open(Context::open(driver, number, is_stand_in)?, icvs)
    });
    Ok(Backend { device_type: DeviceType::NVIDIA, count: count as usize, describe, open })
}

fn open(context: &'static Context, icvs: device::gpu::Icvs) -> Result<Box<dyn Device>> {
    let Context { driver, number, .. } = *context;
    if let Some(ptx) = driver.ptx() {
        stray::watch_for_device_addresses(number, "ptx", ptx.addresses(context.card));
    }
    let traits = Traits {
        name: driver.name(context.card),
        vendor: c"Nvidia".into(),
        driver: CString::new(driver.version()).unwrap_or_default(),
        uid: driver.uid(context.card),
        layout: if context.inspector.is_some() { Layout::Guarded } else { Layout::Packed },
        shares_host_memory: images::requirements().shared_memory(),
        has_streams: true,
        has_events: true,
        ..Traits::default()
    };
    Ok(Box::new(Gpu { shared: Arc::new(Shared::new(context, icvs)), traits, is_ptx: driver.ptx().is_some() }))
}

struct Gpu {
    shared: Arc<Shared>,
    traits: Traits,
    is_ptx: bool,
}

impl Device for Gpu {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
        // A checker wants what the program maps or allocates to be guarded.
        let context = self.shared.context;
        context.allocate_with(context.inspector.map_or(context.driver.cuMemAlloc_v2, |ptx| ptx.AllocateWatchable), len)
    }

    fn release(&self, block: Block) {
        self.shared.context.release(block.base);
    }

    fn trim(&self) {
        self.shared.stacks.trim(self.shared.context);
        self.shared.context.release_put_off();
    }

    fn memory_use(&self) -> Result<MemoryUse> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outlive the call.
        unsafe { call!(self.shared.context.enter()?, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryUse { total: total as u64, free: free as u64 })
    }

    fn new_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(self.shared.clone(), Ordering::WithNullStream)))
    }

    #[inline]
    fn images_changed(&self) -> bool {
        self.shared.modules.are_behind() || self.is_ptx && mpi::is_behind()
    }

    fn resolve_symbols(&self) {
        if self.is_ptx {
            mpi::intercept(|_, addr| Driver::of_ptx().ok()?.ptx()?.host_view(addr));
        }
    }

    fn refresh_images(&self, stream: &mut dyn Stream, publish: &mut dyn FnMut(ImageChange)) -> Result<()> {
        self.shared.modules.refresh(stream.as_own::<CudaStream>()?, publish)
    }

    fn kernel(&self, function: HostAddr) -> Result<Option<Kernel>> {
        self.shared.modules.kernel(function)
    }

    fn describe_launch(&self, kernel: Kernel, asked: [u32; 3]) -> (Option<&CStr>, [u32; 3]) {
        let kernel = self.shared.modules.kernels()[kernel.0 as usize];
        (Some(&kernel.name), geometry::gangs(self.shared.context, kernel, asked).unwrap_or(asked))
    }

    fn destroy_objects(&self, stream: &mut dyn Stream) -> Result<()> {
        self.shared.modules.destroy_objects(stream.as_own::<CudaStream>()?)
    }

    fn has_shut_down(&self) -> bool {
        // SAFETY: the handle outlives the call.
        let status = unsafe { (self.shared.context.driver.cuCtxGetCurrent)(&mut Handle::default()) };
        status == Status::DEINITIALIZED || self.was_reset()
    }

    fn was_reset(&self) -> bool {
        self.shared.context.was_reset()
    }

    fn make_current(&self) -> Result<()> {
        self.shared.context.enter().map(drop)
    }

    #[inline]
    fn keep_current(&self) -> Result<()> {
        self.shared.context.keep_current()
    }

    fn host_view(&self, addr: DeviceAddr, _: usize) -> Option<HostAddr> {
        self.shared.context.driver.ptx()?.host_view(addr)
    }

    fn inspector(&self) -> Option<&dyn Inspect> {
        self.shared.context.inspector.map(|ptx| ptx as _)
    }

    fn take_counts(&self, kernel: Kernel, each: &mut dyn FnMut(events::LineCounts)) {
        if let Some(ptx) = self.shared.context.driver.ptx() {
            let kernel = self.shared.modules.kernels()[kernel.0 as usize];
            ptx.take_counts(kernel.function, each);
            kernel.filled.iter().for_each(|filled| ptx.take_counts(filled.function, each));
        }
    }

    fn filling(&self, kernel: Kernel) -> Option<events::Filling<'static>> {
        let kernel: &'static _ = self.shared.modules.kernels()[kernel.0 as usize];
        kernel.filled.as_ref().map(|filled| filled.filling()).or(kernel.obstacle.as_deref().map(events::Filling::Left))
    }

    unsafe fn interop(&self, wants_stream: bool, preferences: HostAddr) -> Result<Option<Box<dyn interop::Foreign>>> {
        // SAFETY: the caller's promise.
        unsafe { interop::for_cuda(self, self.shared.context.number, wants_stream, preferences) }
    }

    fn native(&self) -> Option<Native> {
        Some(Native { device: &self.shared.context.card, context: self.shared.context.handle.0 })
    }

    fn allocate_managed(&self, len: usize) -> Option<HostAddr> {
        const ATTACH_GLOBAL: u32 = 1;
        let mut addr = 0;
        // SAFETY: `addr` outlives the call.
        unsafe { call!(self.shared.context.enter().ok()?, cuMemAllocManaged(&mut addr, len.max(1), ATTACH_GLOBAL)) }
            .ok()?;
        Some(DeviceAddr(addr).untranslated())
    }

    fn release_managed(&self, addr: HostAddr) {
        self.shared.context.release(addr.untranslated());
    }

    fn allocate_pinned(&self, len: usize) -> Option<HostAddr> {
        self.shared.context.allocate_pinned(len).ok()
    }

    fn release_pinned(&self, addr: HostAddr) {
        self.shared.context.release_pinned(addr);
    }

    fn can_access(&self, host: HostRange) -> bool {
        let ends = [host.start, host.end().minus(1)];
        self.traits.shares_host_memory || ends.into_iter().all(|addr| self.shared.context.knows(addr))
    }
}
