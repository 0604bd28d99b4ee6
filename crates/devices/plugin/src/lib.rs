//! Drives one of GCC's own plugins, `libgomp-plugin-*.so.1`, which is how ferry reaches AMD GPUs.
//!
//! A plugin calls back into the library that loaded it. Those entry points end in [`callbacks`].

mod api;
pub mod callbacks;
mod card;
mod interop;
mod stream;

use std::ffi::{CStr, c_int, c_uint};

use device::{Backend, DeviceType, Provider, images};
use sys::library::Library;

use api::Plugin;

pub const PROVIDER: Provider = Provider {
    name: "plugin",
    machines: &[images::GCN, images::NVPTX],
    is_stand_in: false,
    serves_without_image: device::gpu::is_linked_to_vendors_runtime,
    probe: |_| probe(),
};

const PLUGINS: [(&str, i32, DeviceType); 2] =
    [("gcn", images::GCN, DeviceType::RADEON), ("nvptx", images::NVPTX, DeviceType::NVIDIA)];

/// Takes the first plugin that has a device, among those for which the program has an image if it has any.
fn probe() -> Result<Backend, String> {
    if events::needs(events::Needs::GUARD_PAGES) {
        return Err("the checker cannot see into a plugin's device: use `--device ptx` or the twin".into());
    }
    let has_image = |machine| !images::registered(machine).is_empty();
    let has_any_image = PLUGINS.iter().any(|&(_, machine, _)| has_image(machine));
    let mut reasons = Vec::new();
    for (name, machine, vendor) in PLUGINS.into_iter().filter(|&(_, machine, _)| has_image(machine) || !has_any_image) {
        match backend(name, machine, vendor) {
            Ok(backend) => return Ok(backend),
            Err(why) => reasons.push(format!("{name}: {why}")),
        }
    }
    Err(reasons.join("; "))
}

/// Starts the vendor's driver before the plugin does, because the plugin ends the process if that fails.
fn start_driver(vendor: DeviceType) -> Result<(), String> {
    let (file, start) = match vendor {
        DeviceType::RADEON => {
            (std::env::var_os("HSA_RUNTIME_LIB").unwrap_or_else(|| "libhsa-runtime64.so.1".into()), "hsa_init")
        }
        _ => ("libcuda.so.1".into(), "cuInit"),
    };
    // SAFETY: the plugin is about to load this library too. Both functions have these types, and may be called again.
    let status = unsafe {
        let driver =
            Library::open(&file).map_err(|why| format!("the plugin loads, but its driver does not ({why})"))?;
        match vendor {
            DeviceType::RADEON => driver.function::<extern "C" fn() -> c_int>(start).map(|start| start()),
            _ => driver.function::<extern "C" fn(c_uint) -> c_int>(start).map(|start| start(0)),
        }
    };
    match status {
        Some(0) => Ok(()),
        Some(code) => Err(format!("the plugin and its driver load, but {start} fails with error {code}")),
        None => Err(format!("{} is not a driver: it lacks {start}", file.display())),
    }
}

fn count_devices(plugin: &Plugin, vendor: DeviceType) -> Result<usize, String> {
    start_driver(vendor)?;
    let required = images::requirements();
    // SAFETY: takes only a number.
    let count = unsafe { (plugin.get_num_devices)(required.clauses()) };
    let complaint = callbacks::take_error();
    match count {
        0 => Err(complaint.unwrap_or_else(|| "the plugin and its driver load, but find no card".into())),
        ..0 => Err(format!("the program requires {required}, which its devices do not offer")),
        count => Ok(count as usize),
    }
}

fn backend(name: &str, machine: i32, vendor: DeviceType) -> Result<Backend, String> {
    let plugin = Plugin::open(name)?;
    let count = count_devices(plugin, vendor)?;
    // SAFETY: a plugin's name is a string that stays.
    let name = unsafe { CStr::from_ptr((plugin.get_name)()) }.to_string_lossy();
    let describe = Box::new(move || format!("through GCC's {name} plugin"));
    let open = Box::new(move |number, icvs| card::PluginDevice::open(plugin, machine, number, icvs));
    Ok(Backend { device_type: vendor, count, describe, open })
}
