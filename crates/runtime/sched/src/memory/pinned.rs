//! Small blocks of pinned memory. They share pages, because a process may lock only a few.

use crate::process::Global;
use std::ptr::{self, NonNull};

const SMALLEST: usize = 64;
pub(super) const LARGEST: usize = 2048;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;

/// The addresses of free blocks, for each power of two. Their pages stay locked until the process ends.
static FREE: Global<[Vec<usize>; CLASSES]> = Global::new([const { Vec::new() }; CLASSES]);

fn class(size: usize) -> usize {
    size.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize
}

/// `new_page` is called if no block is free, and gives `page_size` locked bytes.
pub(super) fn take(
    size: usize,
    page_size: usize,
    new_page: impl FnOnce() -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    if let Some(block) = FREE.with(|free| free[class(size)].pop()) {
        return NonNull::new(ptr::with_exposed_provenance_mut(block));
    }
    // Not under the lock, since this may open a device.
    let page = new_page()?;
    let start = page.as_ptr().expose_provenance();
    FREE.with(|free| free[class(size)].extend((start..start + page_size).step_by(SMALLEST << class(size)).skip(1)));
    Some(page)
}

pub(super) fn give_back(block: *mut u8, size: usize) {
    FREE.with(|free| free[class(size)].push(block.expose_provenance()));
}
