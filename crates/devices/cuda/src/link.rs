//! From an image's PTX texts to a loaded module.

use std::cell::LazyCell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut, without_provenance_mut};

use device::Result;

use crate::cache::Slot;
use crate::context::Context;
use crate::driver::{Handle, attribute, call};
use crate::filling::{self, Obstacles};
use crate::settings;

/// A loaded module, in which the kernels that can be filled have a filled form too.
pub fn load(context: &Context, objects: &[&[u8]]) -> Result<(Handle, Obstacles)> {
    let Context { driver, card, .. } = *context;
    let capability = [attribute::CAPABILITY_MAJOR, attribute::CAPABILITY_MINOR].map(|it| driver.attribute(card, it));
    let hindrance = filling::hindrance(context, capability[0]);
    let filled = LazyCell::new(|| warps::fill(objects));
    let obstacles = Obstacles::new(hindrance, || &filled.kernels);
    let slot = driver.build().and_then(|build| {
        let options = (settings::get().optimization, hindrance.is_none().then_some(warps::REVISION));
        Slot::find((objects, build, driver.name(card), capability, options, env!("CARGO_PKG_VERSION")))
    });
    if let Some(module) = slot.as_ref().and_then(Slot::read).and_then(|image| load_linked(context, image).ok()) {
        return Ok((module, obstacles));
    }
    let link_and_load = |objects: &[&[u8]]| {
        let image = link(context, objects)?;
        let module = load_linked(context, image.clone())?;
        slot.as_ref().inspect(|slot| slot.write(&image));
        Ok(module)
    };
    let is_changed = hindrance.is_none() && filled.kernels.iter().any(|(_, obstacle)| obstacle.is_none());
    let module = match is_changed.then(|| link_and_load(&Vec::from_iter(filled.units.iter().map(|unit| &**unit)))) {
        Some(Ok(module)) => module,
        _ => link_and_load(objects)?,
    };
    Ok((module, obstacles))
}

fn load_linked(context: &Context, mut image: Vec<u8>) -> Result<Handle> {
    let mut module = Handle::default();
    // An image may be text, which the driver reads up to a zero.
    image.push(0);
    // SAFETY: the image is the linker's result, whole.
    unsafe { call!(context.enter()?, cuModuleLoadData(&mut module, image.as_ptr())) }?;
    Ok(module)
}

fn link(context: &Context, objects: &[&[u8]]) -> Result<Vec<u8>> {
    const ERROR_LOG: c_int = 5;
    const ERROR_LOG_BYTES: c_int = 6;
    const OPTIMIZATION: c_int = 7;
    const PTX: c_int = 1;
    let driver = context.enter()?;
    let mut log = vec![0u8; 8 << 10];
    let mut options =
        vec![(ERROR_LOG, log.as_mut_ptr().cast::<c_void>()), (ERROR_LOG_BYTES, without_provenance_mut(log.len() - 1))];
    options.extend(settings::get().optimization.map(|level| (OPTIMIZATION, without_provenance_mut(level))));
    let (mut keys, mut values): (Vec<_>, Vec<_>) = options.into_iter().unzip();
    let (mut linker, mut image, mut len) = (Handle::default(), null(), 0);
    // SAFETY: the options and the log outlive the linker, and its result is copied before it is destroyed.
    let linked = unsafe {
        call!(driver, cuLinkCreate_v2(keys.len() as u32, keys.as_mut_ptr(), values.as_mut_ptr(), &mut linker))?;
        let add = |text: &&[u8]| {
            call!(
                driver,
                cuLinkAddData_v2(linker, PTX, text.as_ptr().cast(), text.len(), null(), 0, null_mut(), null_mut())
            )
        };
        let linked =
            objects.iter().try_for_each(add).and_then(|()| call!(driver, cuLinkComplete(linker, &mut image, &mut len)));
        let linked = linked.map(|()| std::slice::from_raw_parts(image, len).to_vec());
        (driver.cuLinkDestroy)(linker);
        linked
    };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    linked.map_err(|error| {
        log.lines().fold(error, |error, line| error.note(format_args!("the driver's linker says: {line}")))
    })
}
