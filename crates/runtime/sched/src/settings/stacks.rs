//! The size of the workers' stacks.

use rustix::process::{Resource, getrlimit};
use sys::thread::USUAL_STACK;

/// What stands for an infinite stack. Only the pages that are used take memory.
const LARGE_STACK: usize = 64 << 20;
/// The C library's default under an infinite limit.
const SMALL_STACK: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Stacks {
    /// None for the system's default.
    pub asked: Option<usize>,
    /// What a worker then has.
    pub worker: usize,
    /// What a program may be counting on in its first thread.
    pub first_thread: usize,
}

impl Stacks {
    /// A device's first thread has a very large stack, and its process cannot use the system's default.
    pub fn new(setting: Option<usize>, is_device: bool) -> Self {
        let limit = |resource| getrlimit(resource).current.map(|bytes| bytes as usize);
        let usual = limit(Resource::Stack).filter(|_| !is_device);
        let has_room = limit(Resource::As).is_none() && limit(Resource::Data).is_none();
        let large = (usual.is_none() && has_room).then_some(LARGE_STACK);
        let asked = if is_device { setting.max(large).max(Some(USUAL_STACK)) } else { setting.or(large) };
        Self { asked, worker: asked.or(usual).unwrap_or(SMALL_STACK), first_thread: usual.unwrap_or(LARGE_STACK) }
    }
}
