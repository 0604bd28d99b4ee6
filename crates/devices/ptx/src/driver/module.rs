//! Linking, loading, and finding what a module holds.

use std::ffi::{OsStr, c_int, c_uint};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::context::usable;
use super::{Handle, Handles, Out, Text, entries, write_text};
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::limits::IMAGE_BYTES;
use crate::link::{Linker, Program};
use crate::module::Module;

const INPUT_PTX: c_int = 1;

#[derive(Clone)]
pub struct Kernel {
    pub context: Arc<Context>,
    pub module: Arc<Module>,
    pub item: usize,
    /// `None` for a function that cannot be launched.
    pub parameter_sizes: Option<Arc<[usize]>>,
}

static LINKS: Handles<Arc<Mutex<Link>>> = Handles::new();
static MODULES: Handles<(Arc<Context>, Arc<Module>)> = Handles::new();
pub(super) static KERNELS: Handles<Kernel> = Handles::new();

pub fn forget(context: &Arc<Context>) {
    KERNELS.remove_where(|kernel| Arc::ptr_eq(&kernel.context, context));
    MODULES.remove_where(|(owner, _)| Arc::ptr_eq(owner, context));
}

pub fn loaded_in(context: &Arc<Context>) -> Vec<Arc<Module>> {
    MODULES.select(|_, (owner, module)| Arc::ptr_eq(owner, context).then(|| module.clone()))
}

/// One of the caller's logs: its buffer, its capacity, and the option that learns how much was written.
#[derive(Default)]
struct Log {
    buffer: usize,
    capacity: usize,
    length_option: usize,
}

impl Log {
    fn write(&self, text: &str) {
        // SAFETY: the caller keeps its options and their buffers alive for as long as the link.
        let length = unsafe { write_text(self.buffer as *mut u8, self.capacity, text) };
        Out(self.length_option as *mut usize).set_if_wanted(length);
    }
}

/// The JIT options that have an effect here. The rest tune a compiler.
#[derive(Default)]
struct Options {
    wall_time: usize,
    information: Log,
    errors: Log,
}

impl Options {
    /// # Safety
    /// Both arrays have `count` items, and outlive the result.
    unsafe fn read(count: c_uint, names: *const c_int, values: *mut usize) -> Result<Options> {
        require(count == 0 || !(names.is_null() || values.is_null()), Error::InvalidValue)?;
        let mut options = Options::default();
        for index in 0..count as usize {
            // SAFETY: the index is within both arrays.
            let (name, value, place) = unsafe { (*names.add(index), *values.add(index), values.add(index) as usize) };
            // By `CUjit_option`'s numbers.
            let log = if name < 5 { &mut options.information } else { &mut options.errors };
            match name {
                2 => options.wall_time = place,
                3 | 5 => log.buffer = value,
                4 | 6 => (log.capacity, log.length_option) = (value as c_uint as usize, place),
                0..=34 => {}
                _ => return Err(Error::InvalidValue),
            }
        }
        options.information.write("");
        options.errors.write("");
        Ok(options)
    }

    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        self.errors.write(&format!("ptx: error: {why}"));
        Error::InvalidPtx
    }
}

struct Link {
    options: Options,
    started: Instant,
    /// `None` once the link is complete.
    linker: Option<Linker>,
    inputs: usize,
    image: Vec<u8>,
}

fn load(handle: Out<Handle>, bytes: &[u8], options: &Options) -> Result {
    let context = usable()?;
    require(!bytes.is_empty() && bytes.len() < IMAGE_BYTES, Error::InvalidImage)?;
    let program = if Program::is_image(bytes) {
        Program::from_image(bytes).ok_or(Error::InvalidImage)?
    } else {
        // Anything else must be text: a cubin is of no use here.
        require(bytes[0].is_ascii_graphic() || bytes[0].is_ascii_whitespace(), Error::InvalidImage)?;
        let mut linker = Linker::default();
        linker.add(bytes).map_err(|error| options.refuse(error))?;
        linker.link().map_err(|error| options.refuse(error))?
    };
    handle.set_with(|| Ok(MODULES.add((context.clone(), Arc::new(Module::load(program, context.owner)?)))))
}

/// The image up to its zero, or up to the size that is too large.
fn image_bytes(image: &Text) -> Result<&[u8]> {
    require(!image.0.is_null(), Error::InvalidValue)?;
    // SAFETY: every image that this driver accepts ends in a zero.
    Ok(unsafe { std::slice::from_raw_parts(image.0.cast(), libc::strnlen(image.0, IMAGE_BYTES)) })
}

fn find(handle: Handle) -> Result<(Arc<Context>, Arc<Module>)> {
    let (context, module) = MODULES.get(handle)?;
    context.health().map(|()| (context, module))
}

entries! {
    fn cuLinkCreate | cuLinkCreate_v2(count: c_uint, names: *const c_int, values: *mut usize, handle: Out<Handle>) {
        usable()?;
        // SAFETY: the caller keeps its options alive for as long as the link.
        let options = unsafe { Options::read(count, names, values) }?;
        let linker = Some(Linker::default());
        let link = Link { options, started: Instant::now(), linker, inputs: 0, image: Vec::new() };
        handle.set_with(|| Ok(LINKS.add(Arc::new(Mutex::new(link)))))
    }

    /// The options that follow the name only tune a compiler.
    fn cuLinkAddData | cuLinkAddData_v2(handle: Handle, kind: c_int, data: *const u8, size: usize, name: Text) {
        let link = LINKS.get(handle)?;
        let Link { options, linker, inputs, .. } = &mut *link.lock().unwrap();
        let linker = linker.as_mut().filter(|_| !data.is_null() && size > 0).ok_or(Error::InvalidValue)?;
        require(kind == INPUT_PTX && size < IMAGE_BYTES, Error::InvalidImage)?;
        *inputs += 1;
        let name = name.get().map_or(format!("input {inputs}"), |name| name.to_string_lossy().into_owned());
        // SAFETY: the caller's data has this size.
        let text = unsafe { std::slice::from_raw_parts(data, size) };
        if !text.ends_with(b"\0") {
            return Err(options.refuse(format!("{name} does not end in a zero")));
        }
        linker.add(text).map_err(|error| options.refuse(format!("{name}, {error}")))
    }

    /// The image belongs to the link. It holds no address, so it can be saved and loaded in another process.
    fn cuLinkComplete(handle: Handle, image: Out<*const u8>, size: Out<usize>) {
        let link = LINKS.get(handle)?;
        let link = &mut *link.lock().unwrap();
        let linker = link.linker.take().ok_or(Error::InvalidValue)?;
        let program = linker.link().map_err(|error| link.options.refuse(error))?;
        link.image = program.image();
        Out(link.options.wall_time as *mut f32).set_if_wanted(link.started.elapsed().as_secs_f32() * 1e3);
        size.set_if_wanted(link.image.len());
        image.set(link.image.as_ptr())
    }

    fn cuLinkDestroy(handle: Handle) {
        LINKS.remove(handle).map(drop)
    }

    fn cuModuleLoadData(handle: Out<Handle>, image: Text) {
        load(handle, image_bytes(&image)?, &Options::default())
    }

    fn cuModuleLoadDataEx(handle: Out<Handle>, image: Text, count: c_uint, names: *const c_int, values: *mut usize) {
        // SAFETY: the caller's options are alive during the call.
        load(handle, image_bytes(&image)?, &unsafe { Options::read(count, names, values) }?)
    }

    fn cuModuleLoad(handle: Out<Handle>, path: Text) {
        let (mut bytes, file) = (Vec::new(), std::fs::File::open(OsStr::from_bytes(path.get()?.to_bytes())));
        file.and_then(|file| file.take(IMAGE_BYTES as u64).read_to_end(&mut bytes)).or(Err(Error::FileNotFound))?;
        load(handle, bytes.strip_suffix(b"\0").unwrap_or(&bytes), &Options::default())
    }

    fn cuModuleUnload(handle: Handle) {
        let (context, module) = find(handle)?;
        context.synchronize()?;
        KERNELS.remove_where(|kernel| Arc::ptr_eq(&kernel.module, &module));
        MODULES.remove(handle).map(drop)
    }

    /// libgomp also asks for functions that are not kernels, though it never launches them.
    fn cuModuleGetFunction(function: Out<Handle>, handle: Handle, name: Text) {
        let (context, module) = find(handle)?;
        let (item, kernel) = module.function(&name.get()?.to_string_lossy()).ok_or(Error::NotFound)?;
        let sizes = kernel.parameters.iter().map(|(_, ty)| usize::from(ty.size()));
        let parameter_sizes = kernel.is_kernel.then(|| sizes.collect());
        let is_same = |kernel: &Kernel| kernel.item == item && Arc::ptr_eq(&kernel.module, &module);
        let known = KERNELS.select(|handle, kernel| is_same(kernel).then_some(handle)).pop();
        if known.is_none() {
            // Kernels are loaded lazily, which may wait for those that are running.
            context.synchronize()?;
        }
        function.set(known.unwrap_or_else(|| KERNELS.add(Kernel { context, module, item, parameter_sizes })))
    }

    fn cuModuleGetGlobal_v2(address: Out<u64>, size: Out<u64>, handle: Handle, name: Text) {
        let (_, module) = find(handle)?;
        let region = module.variable(&name.get()?.to_string_lossy()).ok_or(Error::NotFound)?;
        address.set_if_wanted(region.start);
        size.set_if_wanted(region.size);
        Ok(())
    }
}
