//! Where an allocator's memory comes from.

use super::pinned;
use crate::allocator::{Partition, Traits};
use crate::settings::hooks;
use std::ptr::{self, NonNull};
use sys::PAGE;
use sys::raw::{self, MOST_NODES, Nodes};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Heap,
    /// Pages of its own, which can be placed.
    Pages,
    /// Locked pages of its own, from a GPU's driver if there is one.
    LockedPages,
    /// A part of a locked page.
    Pinned,
    /// The default device's managed memory.
    Managed,
}

impl Source {
    pub fn for_traits(traits: &Traits, size: usize) -> Self {
        if traits.is_managed {
            Self::Managed
        } else if traits.is_pinned && size <= pinned::LARGEST {
            Self::Pinned
        } else if traits.is_pinned {
            Self::LockedPages
        } else if traits.partition != Partition::Environment && size >= PAGE {
            Self::Pages
        } else {
            Self::Heap
        }
    }

    pub fn obtain(self, traits: &Traits, size: usize, zeroed: bool) -> Option<NonNull<u8>> {
        let clear = |block: &NonNull<u8>| {
            // SAFETY: the block has just been allocated with this size.
            unsafe { block.write_bytes(0, if zeroed { size } else { 0 }) }
        };
        let from_driver = |size| NonNull::new((hooks().allocate_pinned)(size));
        // SAFETY: these calls only allocate.
        unsafe {
            match self {
                Self::Heap => NonNull::new(if zeroed { libc::calloc(1, size) } else { libc::malloc(size) }.cast()),
                Self::Pages => map_pages(traits, size),
                Self::LockedPages => from_driver(size).inspect(clear).or_else(|| map_pages(traits, size)),
                Self::Managed => NonNull::new((hooks().allocate_managed)(size)).inspect(clear),
                Self::Pinned => {
                    pinned::take(size, PAGE, || from_driver(PAGE).or_else(|| map_pages(traits, PAGE))).inspect(clear)
                }
            }
        }
    }

    /// # Safety
    /// `obtain` gave this block for this size, and it is not used again.
    pub unsafe fn give_back(self, block: *mut u8, size: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Heap => libc::free(block.cast()),
                Self::LockedPages if (hooks().free_pinned)(block) => {}
                Self::Pages | Self::LockedPages => _ = libc::munmap(block.cast(), size),
                Self::Pinned => pinned::give_back(block, size),
                Self::Managed => (hooks().free_managed)(block),
            }
        }
    }
}

fn map_pages(traits: &Traits, size: usize) -> Option<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing, and the later calls stay inside it.
    unsafe {
        let pages = libc::mmap(ptr::null_mut(), size, access, kind, -1, 0);
        if pages == libc::MAP_FAILED {
            return None;
        }
        spread_over_nodes(pages.cast(), size, traits.partition);
        if traits.is_pinned && libc::mlock(pages, size) != 0 {
            libc::munmap(pages, size);
            return None;
        }
        NonNull::new(pages.cast())
    }
}

/// Spreads fresh pages over the NUMA nodes. It is a wish: where the system refuses, they go where they would have.
fn spread_over_nodes(pages: *mut u8, size: usize, partition: Partition) {
    let bind = |offset, len, policy, nodes: &Nodes| raw::bind_to_nodes(pages.addr() + offset, len, policy, nodes);
    let only = |node: usize| std::array::from_fn(|word| u64::from(word == node / 64) << (node % 64));
    match partition {
        Partition::Environment => {}
        Partition::Interleaved => bind(0, size, libc::MPOL_INTERLEAVE, &raw::allowed_nodes()),
        Partition::Nearest => bind(0, size, libc::MPOL_PREFERRED, &only(raw::current_node())),
        Partition::Blocked => {
            let mask = raw::allowed_nodes();
            let nodes: Vec<usize> = (0..MOST_NODES).filter(|node| mask[node / 64] >> (node % 64) & 1 != 0).collect();
            let block = size.div_ceil(nodes.len().max(1)).next_multiple_of(PAGE);
            for (offset, node) in (0..size).step_by(block).zip(nodes) {
                bind(offset, block.min(size - offset), libc::MPOL_PREFERRED, &only(node));
            }
        }
    }
}
