//! What the back ends that run GCC's device images have in common.

use std::ffi::{CStr, c_char, c_uint};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use map::{DeviceAddr, HostAddr, Storage, Variable};

use crate::images::{self, HostVariable, Image};
use crate::{COMPUTED_TEAMS, Geometry, Transfer};
use crate::{Error, Result};

/// Whether the program is linked to CUDA or HIP. nvcc links CUDA's runtime statically, which leaves only a section.
pub fn is_linked_to_vendors_runtime() -> bool {
    sys::loaded::objects().iter().any(|object| {
        ["libcuda.", "libcudart.", "libamdhip64."].iter().any(|name| object.is_named(name))
            || sys::elf::has_section(object, &[".nvFatBinSegment", ".hipFatBinSegment"])
    })
}

/// Tells a device which of the registered images it has yet to load or unload.
#[derive(Default)]
pub struct ImageTracker {
    generation: AtomicU64,
}

impl ImageTracker {
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.generation.load(Ordering::Acquire) != images::generation()
    }

    /// `catch_up` gets the images for `machine` that there are now.
    pub fn refresh(&self, machine: i32, catch_up: impl FnOnce(Vec<Arc<Image>>) -> Result<()>) -> Result<()> {
        let generation = images::generation();
        catch_up(images::registered(machine))?;
        self.generation.store(generation, Ordering::Release);
        Ok(())
    }
}

/// Pairs a host variable with the `len` bytes that its image has for it. Those of a `link` variable are a pointer, which
/// leads to the host's own copy where memory is shared. The map then has no business with it.
pub fn variable(
    host: HostVariable,
    addr: DeviceAddr,
    len: usize,
    stream: &mut dyn Transfer,
) -> Result<Option<Variable>> {
    let storage = match host.is_link {
        true if images::requirements().shared_memory() => {
            return stream.write(addr, &host.host.start.0.to_ne_bytes()).map(|()| None);
        }
        true => Storage::LinkThrough(addr),
        false if len == host.host.len => Storage::At(addr),
        false => {
            return Err(mismatch(format_args!(
                "a variable has {} bytes on the host and {len} on the device",
                host.host.len
            )));
        }
    };
    Ok(Some(Variable { host: host.host, storage }))
}

#[cold]
pub fn mismatch(what: impl std::fmt::Display) -> Error {
    Error::new(format_args!("a device image does not match the host's code: {what}"))
        .help("rebuild all of the program with one GCC")
}

/// `__gomp_additional_icvs`, as the device's half of libgomp has it.
#[derive(Clone, Copy, Debug)]
pub struct Icvs {
    pub device: i32,
    pub default_device: i32,
    pub teams: i32,
    pub teams_thread_limit: i32,
    /// What `OMP_STACKSIZE` asks for on this device, or 0. Only the host has it.
    pub stack_size: u64,
}

impl Icvs {
    pub const BYTES: usize = 16;

    /// GCC 12's images have only the device's number, which is why `len` is asked for.
    pub fn write(self, addr: DeviceAddr, len: usize, stream: &mut dyn Transfer) -> Result<()> {
        let words = [self.device, self.default_device, self.teams, self.teams_thread_limit].map(i32::to_ne_bytes);
        stream.write(addr, &words.as_flattened()[..len.min(Self::BYTES)])
    }

    pub fn read(addr: DeviceAddr, stream: &mut dyn Transfer) -> Result<Self> {
        let mut words = [[0; 4]; 4];
        stream.read(addr, words.as_flattened_mut())?;
        let [device, default_device, teams, teams_thread_limit] = words.map(i32::from_ne_bytes);
        Ok(Self { device, default_device, teams, teams_thread_limit, stack_size: 0 })
    }

    /// The teams and threads of an OpenMP launch, with 0 for what neither the construct nor these settle.
    #[inline]
    pub fn complete(self, teams: Option<u32>, thread_limit: u32) -> (u32, u32) {
        let or_icv = |asked: u32, icv: i32| if is_given(asked) { asked } else { icv.max(0) as u32 };
        teams.map_or((1, thread_limit), |teams| {
            (or_icv(teams, self.teams), or_icv(thread_limit, self.teams_thread_limit))
        })
    }

    /// Whether [`Icvs::complete`] would use them.
    #[inline]
    pub fn matter_to(geometry: Geometry) -> bool {
        matches!(geometry, Geometry::OpenMp { teams: Some(teams), thread_limit } if !is_given(teams) || thread_limit == 0)
    }
}

#[inline]
fn is_given(count: u32) -> bool {
    count != 0 && count != COMPUTED_TEAMS
}

/// What `mkoffload` writes for nvptx.
#[repr(C)]
struct RawNvptx {
    objects: *const RawObject,
    object_count: c_uint,
    variables: *const *const c_char,
    variable_count: c_uint,
    kernels: *const RawKernel,
    kernel_count: c_uint,
}

#[repr(C)]
struct RawObject {
    text: *const u8,
    len: usize,
}

#[repr(C)]
struct RawKernel {
    name: *const c_char,
    dimensions: [u16; 3],
}

/// The parts of an nvptx image. Kernels and variables are in the order of the host's tables.
pub struct Nvptx<'a> {
    /// PTX texts to link, each with the zero at its end.
    pub objects: Vec<&'a [u8]>,
    pub variables: Vec<&'a CStr>,
    /// With the gangs, workers and vector length that the compiler has fixed, or 0.
    pub kernels: Vec<(&'a CStr, [u32; 3])>,
}

impl<'a> Nvptx<'a> {
    /// Only while the image is registered.
    pub fn of(image: &'a Image) -> Result<Self> {
        if image.machine != images::NVPTX || image.version & 0xffff != 1 {
            return Err(Error::new(format_args!(
                "an nvptx image has layout {}, and ferry knows layout 1",
                image.version & 0xffff
            )));
        }
        // SAFETY: a registered image of this machine and version has this layout, and lies in a loaded object.
        unsafe {
            let raw = &*image.data.as_ptr::<RawNvptx>();
            Ok(Self {
                objects: items(raw.objects, raw.object_count)
                    .map(|it| std::slice::from_raw_parts(it.text, it.len))
                    .collect(),
                variables: items(raw.variables, raw.variable_count).map(|name| CStr::from_ptr(name)).collect(),
                kernels: items(raw.kernels, raw.kernel_count)
                    .map(|it| (CStr::from_ptr(it.name), it.dimensions.map(u32::from)))
                    .collect(),
            })
        }
    }

    /// The names in the image's table of `indirect` functions.
    pub fn indirect_names(&self) -> Vec<&'a str> {
        let list = |text: &'a [u8]| {
            let (_, rest) = str::from_utf8(text).ok()?.split_once("$offload_ind_func_table[] = {")?;
            Some(rest.split_once('}')?.0)
        };
        self.objects
            .last()
            .and_then(|text| list(text))
            .into_iter()
            .flat_map(|it| it.split(','))
            .map(str::trim)
            .collect()
    }

    /// Whether the program's device code sets the ICVs that launches depend on. Only then must they be read back.
    pub fn sets_team_icvs(&self) -> bool {
        let has = |text, words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
        let calls =
            |text, name| has(text, &format!(".extern .func {name}")) && !has(text, &format!(".visible .func {name}"));
        self.objects.iter().any(|text| calls(text, "omp_set_num_teams") || calls(text, "omp_set_teams_thread_limit"))
    }
}

/// # Safety
/// There are `count` items at `first`, for as long as the result is used.
unsafe fn items<T>(first: *const T, count: c_uint) -> impl Iterator<Item = T> {
    // SAFETY: the caller's promise.
    (0..count as usize).map(move |index| unsafe { first.add(index).read() })
}

/// The regions that device code can ask the host to run, sorted by their address on the device.
pub type ReverseTable = [(DeviceAddr, HostAddr)];

/// A region that no device code calls has a null address.
pub fn reverse_table(regions: impl Iterator<Item = (DeviceAddr, HostAddr)>) -> Box<ReverseTable> {
    let mut table: Box<ReverseTable> = regions.filter(|(device, _)| !device.is_null()).collect();
    table.sort_unstable();
    table
}

pub fn host_function<'a>(tables: impl IntoIterator<Item = &'a ReverseTable>, function: DeviceAddr) -> Result<HostAddr> {
    let find = |table: &ReverseTable| Some(table[table.binary_search_by_key(&function, |pair| pair.0).ok()?].1);
    tables.into_iter().find_map(find).ok_or_else(|| {
        Error::new(format_args!("the GPU asked the host to run {function}, which is not one of the image's regions"))
    })
}
