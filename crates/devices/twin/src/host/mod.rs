//! The twin as a back end.

mod constructed;
mod death;
mod files;
mod fitness;
mod images;
mod inspect;
mod keeper;
mod memory;
mod output;
mod process;
mod shadow;
mod spawn;
mod stream;

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use device::{
    Backend, Chosen, Device, DeviceType, ImageChange, Kernel, Layout, MemoryUse, Provider, Result, Stream, Traits,
};
use events::Inspect;
use map::{Block, DeviceAddr, HostAddr};

pub use constructed::keep_constructed_values;
use fitness::Fitness;
use process::Process;

pub const PROVIDER: Provider = Provider {
    name: "twin",
    machines: &[],
    is_stand_in: true,
    serves_without_image: fitness::program_uses_devices,
    probe,
};

/// Each twin's addresses have a zone of their own.
const MOST_TWINS: usize = 16;

/// What to add to an address of each twin's, to get the host's for the same memory.
static WINDOW_OFFSETS: [AtomicUsize; MOST_TWINS] = [const { AtomicUsize::new(0) }; MOST_TWINS];

fn probe(chosen: Chosen) -> std::result::Result<Backend, String> {
    let required = device::images::requirements();
    if required.shared_memory() {
        return Err(format!("its memory is separate, and the program requires {required}"));
    }
    // SAFETY: reads a word that the kernel gave the process.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return Err("a program that runs with raised privileges cannot be started a second time".into());
    }
    let parse = |text: &str| text.parse().ok().filter(|count| (1..=MOST_TWINS).contains(count));
    let count = sys::env::setting("FERRY_DEVICES", parse).unwrap_or(1);
    let fitness = Arc::new(Fitness::of_program(chosen)?);
    let open = Box::new(move |number, _| open(number, count, fitness.clone()));
    Ok(Backend { device_type: DeviceType::NOT_HOST, count, describe: Box::new(describe), open })
}

fn describe() -> String {
    format!("a second process with {} MiB of its own, on {} cores", memory::capacity() >> 20, sys::cpus::usable_cores())
}

fn open(number: usize, count: usize, fitness: Arc<Fitness>) -> Result<Box<dyn Device>> {
    let process = Arc::new(Process::start(number, count)?);
    device::stray::watch_for_device_addresses(number, "twin", process.memory.device_range());
    let window = process.memory.window();
    WINDOW_OFFSETS[number].store(window.host.start.offset_from(window.base.untranslated()), Ordering::Release);
    let traits = Traits {
        name: c"ferry twin".into(),
        vendor: c"ferry".into(),
        driver: CString::new(concat!("ferry ", env!("CARGO_PKG_VERSION"))).unwrap_or_default(),
        uid: CString::new(format!("TWIN-{number}")).ok(),
        layout: if process.inspector.is_some() { Layout::Guarded } else { Layout::LikeHost },
        window,
        ..Traits::default()
    };
    Ok(Box::new(Twin { process, images: images::Images::default(), fitness, traits }))
}

struct Twin {
    process: Arc<Process>,
    images: images::Images,
    fitness: Arc<Fitness>,
    traits: Traits,
}

impl Device for Twin {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
        let Process { memory, inspector, .. } = &*self.process;
        Ok(inspector.as_ref().map_or_else(|| memory.allocate(len), |inspector| inspector.allocate(memory, len)))
    }

    fn release(&self, block: Block) {
        match &self.process.inspector {
            Some(inspector) => inspector.release(&self.process.memory, block),
            None => self.process.memory.release(block),
        }
    }

    fn memory_use(&self) -> Result<MemoryUse> {
        // What is in use is counted by the heap, against this total.
        Ok(MemoryUse { total: memory::capacity(), free: memory::capacity() })
    }

    fn new_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::TwinStream::new(self.process.clone())))
    }

    #[inline]
    fn images_changed(&self) -> bool {
        self.images.have_changed()
    }

    fn resolve_symbols(&self) {
        device::mpi::intercept(|twin, addr| {
            Some(addr.untranslated().plus(WINDOW_OFFSETS[twin].load(Ordering::Acquire)))
        });
    }

    fn refresh_images(&self, stream: &mut dyn Stream, publish: &mut dyn FnMut(ImageChange)) -> Result<()> {
        self.fitness.refresh()?;
        self.images.refresh(stream.as_own()?, &self.fitness, publish)
    }

    fn kernel(&self, function: HostAddr) -> Result<Option<Kernel>> {
        self.fitness.admit(function)?;
        Ok(self.images.to_twin(function).map(|function| Kernel(function.0)))
    }

    fn inspector(&self) -> Option<&dyn Inspect> {
        self.process.inspector.as_ref().map(|_| &*self.process as _)
    }

    fn close(&self) {
        self.process.stop();
    }

    fn abandon(&self) {
        self.process.abandon();
    }
}
