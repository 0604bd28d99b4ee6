//! Virtual calls. GCC's device code translates a method's address, but first loads it from the host's vtable. So the
//! host's constant pages that hold the addresses of `indirect` functions are made readable for the GPU, where they are.

use std::ffi::c_uint;
use std::sync::Mutex;

use device::{Error, Result};
use map::{HostAddr, HostRange};
use sys::{host_memory, loaded, lock};

use crate::context::Context;
use crate::driver::{Status, attribute, call};

/// For all cards together, since each can use what another has registered.
static REGISTERED: Mutex<Vec<HostRange>> = Mutex::new(Vec::new());

/// How many bytes from `addr` on are in pages that have been registered here.
pub fn registered_bytes_at(addr: HostAddr) -> usize {
    lock(&REGISTERED).iter().find(|pages| pages.contains(addr)).map_or(0, |pages| pages.end().offset_from(addr))
}

#[derive(Default)]
pub struct Vtables {
    registered: Vec<HostAddr>,
    /// Why the GPU cannot read them. That is no error until a kernel tries.
    pub failure: Option<String>,
}

impl Vtables {
    /// For the object that holds `inside`.
    pub fn expose(context: &Context, inside: HostAddr, indirect: &[HostAddr]) -> Self {
        let mut this = Self::default();
        if !indirect.is_empty() && context.driver.attribute(context.card, attribute::PAGEABLE_MEMORY_ACCESS) == 0 {
            let outcome =
                pages_naming(inside, indirect).into_iter().try_for_each(|pages| this.register(context, pages));
            this.failure = outcome.err().map(|error| error.failure().message.clone());
        }
        this
    }

    fn register(&mut self, context: &Context, pages: HostRange) -> Result<()> {
        const PORTABLE_MAPPED_READ_ONLY: c_uint = 1 | 2 | 8;
        let (driver, mut on_device) = (context.enter()?, 0);
        // SAFETY: the pages belong to a loaded object, and are unregistered before it goes.
        unsafe {
            match (driver.cuMemHostRegister_v2)(pages.start.as_ptr(), pages.len, PORTABLE_MAPPED_READ_ONLY) {
                // For another card, and that serves this one too.
                Status::ALREADY_REGISTERED => {}
                status => {
                    driver.check("cuMemHostRegister", status)?;
                    self.registered.push(pages.start);
                    lock(&REGISTERED).push(pages);
                }
            }
            call!(driver, cuMemHostGetDevicePointer_v2(&mut on_device, pages.start.as_ptr(), 0))?;
        }
        if on_device == pages.start.0 as u64 {
            Ok(())
        } else {
            Err(Error::new("it cannot use host memory at the host's own addresses"))
        }
    }

    pub fn withdraw(&self, context: &Context) {
        for start in &self.registered {
            lock(&REGISTERED).retain(|pages| pages.start != *start);
            // SAFETY: registered in `register`.
            let _ = context.enter().map(|driver| unsafe { (driver.cuMemHostUnregister)(start.as_ptr()) });
        }
    }
}

/// Vtables are relocated and then made read-only, or are plain constants if the object has a fixed address.
fn pages_naming(inside: HostAddr, indirect: &[HostAddr]) -> Vec<HostRange> {
    let mut functions = indirect.to_vec();
    functions.sort_unstable();
    let objects = loaded::objects();
    let Some(object) = objects.iter().find(|object| object.extent().contains(inside)) else { return Vec::new() };
    let relocated = object.segments(libc::PT_GNU_RELRO).next().map(|(range, _)| range).unwrap_or_default();
    let constant = |(segment, flags): (HostRange, u32)| {
        if flags & libc::PF_W == 0 && object.bias == 0 { segment } else { segment.intersection(relocated) }
    };
    let pages = |range: HostRange| {
        let range = HostRange::between(HostAddr(range.start.0.next_multiple_of(8)), range.end());
        // SAFETY: the range lies in a loaded object.
        let words = unsafe { host_memory::words(range) };
        let is_function = |word: &HostAddr| functions.binary_search(word).is_ok();
        let [first, last] = [words.iter().position(is_function)?, words.iter().rposition(is_function)?]
            .map(|index| range.start.plus(8 * index));
        Some(HostRange::between(first, last.plus(8)).whole_pages())
    };
    object.segments(libc::PT_LOAD).map(constant).filter_map(pages).collect()
}
