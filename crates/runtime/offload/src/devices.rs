//! Which devices the program has. They are all of one back end, chosen at the first question about devices.

use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock};

use map::Site;
use sched::target::OffloadPolicy;
use sys::diagnostics::is_failing;

use crate::backend::{Backend, Vendor};
use crate::events::{self, Event};
use crate::workers::Workers;
use crate::{Error, Result, Target, elf, error, images, loaded, lock};

/// A back end that the library was built with.
pub struct Provider {
    pub name: &'static str,
    /// The images that it runs. None are needed if the list is empty.
    pub machines: &'static [i32],
    /// Finds the devices, or says why there are none.
    pub probe: fn() -> std::result::Result<Box<dyn Backend>, String>,
}

/// What the library's constructor hands over.
pub struct Setup {
    /// In order of preference.
    pub providers: &'static [Provider],
    pub listeners: fn() -> Vec<Box<dyn events::Listener>>,
    /// The process's number among the ranks of its MPI job on this machine.
    pub local_rank: fn() -> Option<u32>,
}

/// `FERRY_DEVICE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    /// Not set: a GPU if the program has use for one.
    GpuOrHost,
    GpuOrTwin,
    Host,
    Named(&'static str),
}

pub(crate) struct Runtime {
    backend: Option<Box<dyn Backend>>,
    name: &'static str,
    targets: Box<[OnceLock<Target>]>,
    /// The device of a program that does not choose one.
    usual: usize,
    opening: Mutex<()>,
    /// Why the back ends that were tried have no device.
    reasons: Vec<String>,
    /// Whether a device may yet turn up with an image in a library that is loaded later.
    awaits_image: bool,
    pub workers: Workers,
}

/// The process is a device, which runs regions and has no devices of its own.
pub struct Inside {
    pub number: i32,
    pub count: i32,
}

static SETUP: OnceLock<Setup> = OnceLock::new();
static INSIDE: OnceLock<Inside> = OnceLock::new();
/// Null until first use, and again in the child of a `fork`. A runtime is never freed.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

pub fn set_up(setup: Setup) {
    let _ = SETUP.set(setup);
}

pub fn become_device(inside: Inside) {
    let _ = INSIDE.set(inside);
}

#[inline]
pub fn inside() -> Option<&'static Inside> {
    INSIDE.get()
}

#[inline]
fn started() -> Option<&'static Runtime> {
    // SAFETY: the pointer is null or came from a leaked box.
    unsafe { RUNTIME.load(Ordering::Acquire).as_ref() }
}

#[inline]
pub(crate) fn runtime() -> &'static Runtime {
    started().unwrap_or_else(start)
}

/// Threads that race here each probe, which starts nothing, and one result is kept. A lock would not survive `fork`.
#[cold]
fn start() -> &'static Runtime {
    let fresh: &'static Runtime = Box::leak(Box::new(Runtime::discover()));
    let pointer = std::ptr::from_ref(fresh).cast_mut();
    match RUNTIME.compare_exchange(std::ptr::null_mut(), pointer, Ordering::AcqRel, Ordering::Acquire) {
        Ok(_) => fresh,
        Err(_) => runtime(),
    }
}

fn providers() -> &'static [Provider] {
    SETUP.get().map_or(&[], |setup| setup.providers)
}

fn choice() -> Choice {
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "auto" => Some(Choice::GpuOrTwin),
        "host" => Some(Choice::Host),
        // The ptx device is a driver, which `ferry run` puts in the place of NVIDIA's.
        "ptx" => Some(Choice::Named("cuda")),
        name => providers().iter().find(|provider| provider.name == name).map(|provider| Choice::Named(provider.name)),
    };
    sys::env::setting("FERRY_DEVICE", parse).unwrap_or(Choice::GpuOrHost)
}

/// Whether `FERRY_DEVICE` asks for the ptx driver in the place of NVIDIA's.
pub fn wants_ptx() -> bool {
    sys::env::setting("FERRY_DEVICE", |text| Some(text.eq_ignore_ascii_case("ptx"))).unwrap_or(false)
}

static HAS_ASKED_FOR_GPU: AtomicBool = AtomicBool::new(false);

/// The program has named a kind of device. It may only move data for a vendor's library, and so have no image.
pub(crate) fn ask_for_gpu() {
    if !HAS_ASKED_FOR_GPU.swap(true, Ordering::Relaxed) {
        look_again();
    }
}

/// Any other program without an image keeps to the host, where its regions must run anyway.
fn uses_gpu_without_image() -> bool {
    // nvcc links CUDA's runtime statically, and that loads the driver only when it is first called.
    let is_vendors = |object: &loaded::Object| {
        ["libcuda.", "libcudart.", "libamdhip64."].iter().any(|it| object.is_named(it))
            || elf::has_section(object, &[".nvFatBinSegment", ".hipFatBinSegment"])
    };
    HAS_ASKED_FOR_GPU.load(Ordering::Relaxed) || loaded::objects().iter().any(is_vendors)
}

fn look_again() {
    if started().is_some_and(|runtime| runtime.awaits_image) {
        RUNTIME.store(std::ptr::null_mut(), Ordering::Release);
    }
}

impl Runtime {
    fn discover() -> Self {
        // Before a driver's threads or the twin's keeper share this memory, which would make it take milliseconds.
        crate::sync::has_heavy_fence();
        let is_disabled = inside().is_some() || sched::target::offload_policy() == OffloadPolicy::Disabled;
        let choice = if is_disabled { Choice::Host } else { choice() };
        if let Some(setup) = SETUP.get().filter(|_| inside().is_none()) {
            events::listen(setup.listeners);
        }
        let (mut reasons, without_image) = (Vec::new(), std::cell::LazyCell::new(uses_gpu_without_image));
        let found = providers().iter().find_map(|provider| {
            let has_image = provider.machines.iter().any(|&machine| !images::registered(machine).is_empty());
            let is_wanted = match choice {
                Choice::GpuOrHost => has_image || !provider.machines.is_empty() && *without_image,
                Choice::GpuOrTwin => has_image || provider.machines.is_empty(),
                Choice::Host => false,
                Choice::Named(name) => name == provider.name,
            };
            let probed = is_wanted.then(provider.probe)?;
            probed
                .map(|backend| (provider.name, backend))
                .map_err(|why| reasons.push(format!("{}: {why}", provider.name)))
                .ok()
        });
        if found.is_none() && matches!(choice, Choice::Named(_) | Choice::GpuOrTwin) {
            sys::diagnostics::warn(format_args!("no device, so regions run on the host ({})", reasons.join("; ")));
        }
        let (name, backend) = found.unzip();
        let count = backend.as_ref().map_or(0, |backend| backend.count());
        // Loaded as a plain library, ferry leaves every rank on device 0, as libgomp does.
        let rank =
            SETUP.get().filter(|_| count > 1 && choice != Choice::GpuOrHost).and_then(|setup| (setup.local_rank)());
        Self {
            usual: rank.map_or(0, |rank| rank as usize % count),
            targets: (0..count).map(|_| OnceLock::new()).collect(),
            awaits_image: backend.is_none() && choice == Choice::GpuOrHost,
            backend,
            name: name.unwrap_or("host"),
            opening: Mutex::new(()),
            reasons,
            workers: Workers::default(),
        }
    }

    #[cold]
    fn open(&'static self, number: usize) -> Result<&'static Target> {
        let (Some(backend), Some(slot)) = (&self.backend, self.targets.get(number)) else {
            return Err(no_such_device(number as i32));
        };
        if HAS_LOST_DATA.load(Ordering::Relaxed) {
            return Err(data_stayed_with_parent(number));
        }
        let _opening = lock(&self.opening);
        if let Some(target) = slot.get() {
            return Ok(target);
        }
        let target = Target::new(number, self.name, backend.open(number)?)?;
        // SAFETY: the library is never unloaded.
        unsafe {
            if self.open_targets().next().is_none() {
                libc::atexit(begin_exit);
            }
            libc::atexit(destroy_objects);
        }
        Ok(slot.get_or_init(|| target))
    }

    fn open_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter_map(OnceLock::get)
    }
}

#[inline]
pub fn count() -> usize {
    runtime().targets.len()
}

/// The default device, until the program or its environment names another. The ranks of a job take turns.
#[inline]
pub fn usual() -> usize {
    runtime().usual
}

pub fn vendor() -> Option<Vendor> {
    runtime().backend.as_ref().map(|backend| backend.vendor())
}

/// Opens the device on first use.
#[inline]
pub fn target(number: usize) -> Result<&'static Target> {
    open_target(number).map_or_else(|| runtime().open(number), Ok)
}

#[inline]
pub(crate) fn open_target(number: usize) -> Option<&'static Target> {
    started()?.targets.get(number)?.get()
}

pub fn open_targets() -> impl Iterator<Item = &'static Target> {
    started().into_iter().flat_map(Runtime::open_targets)
}

#[cold]
pub(crate) fn no_such_device(number: i32) -> Error {
    let runtime = runtime();
    let error = match runtime.targets.len() {
        0 => Error::new("there is no device").help("`ferry run` supplies one, and `ferry devices` lists them"),
        count => Error::new(format_args!("there is no device {number}: the numbers run from 0 to {}", count - 1)),
    };
    runtime.reasons.iter().fold(error, Error::note)
}

/// Calls `each` with every back end's name, its number of devices, and a description or the reason for having none.
pub fn describe(mut each: impl FnMut(&str, usize, &str)) {
    for provider in providers() {
        match (provider.probe)() {
            Ok(backend) => each(provider.name, backend.count(), &backend.describe()),
            Err(why) => each(provider.name, 0, &why),
        }
    }
}

pub(crate) fn image_registered() -> Result<()> {
    look_again();
    match open_targets().find(|target| !target.shares_host_memory()) {
        Some(target) if images::requirements().shared_memory() => Err(Error::new(format_args!(
            "a library requires {}, but {target} is in use without it",
            images::requirements()
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn image_unregistered() -> Result<()> {
    // The twin sees for itself when an object has gone.
    if is_failing() || vendor_if_started() == Some(Vendor::Twin) {
        return Ok(());
    }
    open_targets().try_for_each(|target| {
        crate::order::wait_all(target)?;
        target.refresh_images()
    })
}

fn vendor_if_started() -> Option<Vendor> {
    started()?.backend.as_ref().map(|backend| backend.vendor())
}

/// This process comes from a `fork` of one that had data on a device.
static HAS_LOST_DATA: AtomicBool = AtomicBool::new(false);

#[cold]
fn data_stayed_with_parent(number: usize) -> Error {
    Error::new(format_args!("cannot use device {number} in the child of a `fork`: its parent had data on a device"))
        .note("mapped data, device allocations and the device's `declare target` variables are not inherited")
        .help("fork before the first use of a device, call `exec` in the child, or run with `--device host`")
}

/// The child of a `fork` starts without devices. It can open its own, unless it would miss its parent's data there.
pub fn after_fork_in_child() {
    HAS_LOST_DATA.fetch_or(open_targets().any(Target::may_hold_data), Ordering::Relaxed);
    open_targets().for_each(Target::abandon);
    RUNTIME.store(std::ptr::null_mut(), Ordering::Release);
}

/// The devices' objects were constructed when a device was opened, so this is their place among the host's destructors.
/// It also comes before a driver's own exit handler.
extern "C" fn destroy_objects() {
    use error::OrStop;
    sched::process::finish_tasks_before_exit();
    let _boundary = events::Boundary::enter();
    if !is_failing() {
        open_targets().for_each(|target| target.destroy_objects().or_stop(Site::default()));
    }
}

/// The last of the devices' exit handlers. A driver's may come next.
extern "C" fn begin_exit() {
    open_targets().for_each(Target::begin_exit);
}

/// Runs after the program's destructors, which may still use the devices.
pub fn at_exit() {
    use error::OrStop;
    if !is_failing() {
        open_targets().for_each(|target| target.settle().or_stop(Site::default()));
    }
    if started().is_none()
        && inside().is_none()
        && let Some(setup) = SETUP.get()
    {
        // A checker has something to say about a run that used no device.
        events::listen(setup.listeners);
    }
    events::emit(|| Event::Exit);
    open_targets().for_each(|target| target.device().close());
}
