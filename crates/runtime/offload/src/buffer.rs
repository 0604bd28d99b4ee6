//! Temporary host memory.

use std::alloc::{self, Layout};

use device::{Error, Result};
use map::HostAddr;

/// Zeroed host memory with a chosen alignment, which host code gets to see by address.
pub(crate) struct Buffer {
    start: HostAddr,
    layout: Layout,
}

impl Buffer {
    pub fn new(len: usize, align: usize) -> Result<Self> {
        let no_room = || Error::new(format_args!("the host has no room for a temporary copy of {len} bytes"));
        let layout = Layout::from_size_align(len.max(1), align).map_err(|_| no_room())?;
        // SAFETY: the layout's size is not zero.
        let start = HostAddr::of(unsafe { alloc::alloc_zeroed(layout) });
        if start.is_null() { Err(no_room()) } else { Ok(Self { start, layout }) }
    }

    pub fn start(&self) -> HostAddr {
        self.start
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
