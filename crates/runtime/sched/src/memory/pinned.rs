//! Small blocks of pinned memory. They share pages, because a process may lock only a few.

use crate::scheduler::process::with_globals;
use std::ptr::{self, NonNull};

const SMALLEST: usize = 64;
pub(super) const LARGEST: usize = 2048;

/// Gives `access` the length of the blocks that hold `size` bytes, and the free ones.
fn with_free<R>(size: usize, access: impl FnOnce(usize, &mut Vec<usize>) -> R) -> R {
    let len = size.max(SMALLEST).next_power_of_two();
    with_globals(|globals| access(len, globals.free_pinned.entry(len).or_default()))
}

/// `new_page` is called if no block is free, and gives `page_size` locked bytes.
pub(super) fn take(
    size: usize,
    page_size: usize,
    new_page: impl FnOnce() -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    if let Some(block) = with_free(size, |_, free| free.pop()) {
        return NonNull::new(ptr::with_exposed_provenance_mut(block));
    }
    // Not under the lock, since this may open a device.
    let page = new_page()?;
    let start = page.as_ptr().expose_provenance();
    with_free(size, |len, free| free.extend((start..start + page_size).step_by(len).skip(1)));
    Some(page)
}

pub(super) fn give_back(block: *mut u8, size: usize) {
    with_free(size, |_, free| free.push(block.expose_provenance()));
}
