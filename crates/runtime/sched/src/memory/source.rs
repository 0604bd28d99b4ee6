//! Where an allocator's memory comes from.

use super::pinned;
use super::traits::{Partition, Traits};
use crate::target;
use std::ptr::{self, NonNull};

const PAGE: usize = 4096;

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
        let from_driver = |size| NonNull::new((target::hooks().allocate_pinned)(size));
        // SAFETY: these calls only allocate.
        unsafe {
            match self {
                Self::Heap => NonNull::new(if zeroed { libc::calloc(1, size) } else { libc::malloc(size) }.cast()),
                Self::Pages => map_pages(traits, size),
                Self::LockedPages => from_driver(size).inspect(clear).or_else(|| map_pages(traits, size)),
                Self::Managed => NonNull::new((target::hooks().allocate_managed)(size)).inspect(clear),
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
                Self::LockedPages if (target::hooks().free_pinned)(block) => {}
                Self::Pages | Self::LockedPages => _ = libc::munmap(block.cast(), size),
                Self::Pinned => pinned::give_back(block, size),
                Self::Managed => (target::hooks().free_managed)(block),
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
        place(pages.cast(), size, traits.partition);
        if traits.is_pinned && libc::mlock(pages, size) != 0 {
            libc::munmap(pages, size);
            return None;
        }
        NonNull::new(pages.cast())
    }
}

type Nodes = [u64; 16];
const NODE_LIMIT: usize = 64 * 16;
/// `get_mempolicy`'s request for the nodes that the process may use.
const MPOL_F_MEMS_ALLOWED: libc::c_ulong = 4;

/// Spreads fresh pages over the NUMA nodes. It is a wish: where the system refuses, they go where they would have.
fn place(pages: *mut u8, size: usize, partition: Partition) {
    let bind = |offset: usize, len: usize, policy: libc::c_int, nodes: &Nodes| {
        // SAFETY: a policy changes no contents, and the mask has the bits that the call is told of.
        unsafe {
            libc::syscall(libc::SYS_mbind, pages.wrapping_add(offset), len, policy, nodes.as_ptr(), NODE_LIMIT, 0)
        };
    };
    let allowed = || {
        let mut nodes: Nodes = [0; _];
        // SAFETY: likewise.
        unsafe {
            libc::syscall(libc::SYS_get_mempolicy, 0usize, nodes.as_mut_ptr(), NODE_LIMIT, 0usize, MPOL_F_MEMS_ALLOWED)
        };
        nodes
    };
    let only = |node: usize| std::array::from_fn(|word| u64::from(word == node / 64) << (node % 64));
    match partition {
        Partition::Environment => {}
        Partition::Interleaved => bind(0, size, libc::MPOL_INTERLEAVE, &allowed()),
        Partition::Nearest => {
            let mut node = 0u32;
            // SAFETY: the call writes only the node.
            unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) };
            bind(0, size, libc::MPOL_PREFERRED, &only(node as usize));
        }
        Partition::Blocked => {
            let mask = allowed();
            let nodes: Vec<usize> = (0..NODE_LIMIT).filter(|node| mask[node / 64] >> (node % 64) & 1 != 0).collect();
            let block = size.div_ceil(nodes.len().max(1)).next_multiple_of(PAGE);
            for (offset, node) in (0..size).step_by(block).zip(nodes) {
                bind(offset, block.min(size - offset), libc::MPOL_PREFERRED, &only(node));
            }
        }
    }
}
