//! Memory for tasks. Each member keeps the blocks that it has used, and other threads hand them back.

use crate::link::Link;
use crate::machine::AtomicPtr;
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use sys::arch;
use sys::diagnostics::fatal;
use sys::sanitizer::{self, Unwatched};

/// An odd number of lines, so that blocks spread over all sets of a cache.
const BLOCK_SIZE: usize = 7 * LINE;
const LINE: usize = 64;
/// Bounds what a member keeps after a burst of tasks.
const MOST_BLOCKS: usize = 2048;

struct FreeBlock {
    next: *mut FreeBlock,
}

#[derive(Default)]
pub(crate) struct Blocks {
    /// Only the member's own thread uses `free` and `owned`.
    free: Cell<*mut FreeBlock>,
    owned: Cell<usize>,
    /// A stack that its owner only ever takes whole, which rules out ABA.
    returned: CachePadded<AtomicPtr<FreeBlock>>,
}

impl Blocks {
    /// Returns the memory, and the home to give to `release`.
    #[inline]
    pub(super) fn allocate(&self, size: usize, align: usize) -> (NonNull<u8>, Option<Link<Self>>) {
        match NonNull::new(self.free.get()) {
            Some(block) if size <= BLOCK_SIZE && align <= LINE => self.take(block),
            _ => self.allocate_slowly(size, align),
        }
    }

    #[inline]
    fn take(&self, block: NonNull<FreeBlock>) -> (NonNull<u8>, Option<Link<Self>>) {
        // SAFETY: a free block starts with its link, and the cache outlives its team's tasks.
        let (next, home) = unsafe { (block.as_ref().next, Link::new(NonNull::from(self))) };
        self.free.set(next);
        // The next block may last have been written by another core.
        (0..3).for_each(|line| arch::prefetch_for_write(next.wrapping_byte_add(line * LINE)));
        (block.cast(), Some(home))
    }

    #[cold]
    fn allocate_slowly(&self, size: usize, align: usize) -> (NonNull<u8>, Option<Link<Self>>) {
        if size <= BLOCK_SIZE && align <= LINE && !sanitizer::tracks_heap() {
            if !self.returned.load(Relaxed).is_null()
                && let Some(block) = NonNull::new(self.returned.swap(ptr::null_mut(), Acquire))
            {
                return self.take(block);
            }
            if self.owned.get() < MOST_BLOCKS {
                self.owned.set(self.owned.get() + 1);
                let block = from_heap(BLOCK_SIZE, LINE).cast();
                // SAFETY: the memory is fresh and large enough.
                unsafe { block.write(FreeBlock { next: ptr::null_mut() }) };
                return self.take(block);
            }
        }
        (from_heap(size, align.max(LINE)), None)
    }

    /// `own` is the calling thread's cache, if it is a member of the team.
    ///
    /// # Safety
    /// `memory` and `home` came from `allocate`, and the memory is not used again.
    #[inline]
    pub(super) unsafe fn release(memory: NonNull<u8>, home: Option<Link<Self>>, own: Option<&Self>) {
        let block = memory.cast::<FreeBlock>().as_ptr();
        match home {
            // SAFETY: the caller gives up the memory, which is large enough for a link.
            Some(home) if own.is_some_and(|own| ptr::eq(own, &*home)) => unsafe {
                block.write(FreeBlock { next: home.free.replace(block) })
            },
            // SAFETY: the caller's promise.
            _ => unsafe { Self::release_elsewhere(memory, home) },
        }
    }

    #[inline(never)]
    unsafe fn release_elsewhere(memory: NonNull<u8>, home: Option<Link<Self>>) {
        let mut batch = FreeBatch::default();
        // SAFETY: the promise made to `release`.
        unsafe { batch.add(memory, home) };
        batch.send_home();
    }
}

/// Freed blocks that go back to their cache in one atomic update.
#[derive(Default)]
pub(super) struct FreeBatch {
    first: *mut FreeBlock,
    last: Option<(NonNull<FreeBlock>, Link<Blocks>)>,
}

impl FreeBatch {
    /// # Safety
    /// As for `Blocks::release`, and all blocks that have a home have the same one.
    #[inline]
    pub unsafe fn add(&mut self, memory: NonNull<u8>, home: Option<Link<Blocks>>) {
        let block = memory.cast::<FreeBlock>();
        if let Some(home) = home {
            // SAFETY: the caller gives up the memory, which is large enough for a link.
            unsafe { block.write(FreeBlock { next: self.first }) };
            self.first = block.as_ptr();
            self.last.get_or_insert((block, home));
        } else {
            let _unwatched = Unwatched::begin();
            // SAFETY: it came from the heap.
            unsafe { libc::free(block.as_ptr().cast()) };
        }
    }

    pub fn send_home(self) {
        if let Some((last, home)) = self.last {
            home.returned.update(Release, Relaxed, |next| {
                // SAFETY: the batch owns its blocks until the update succeeds.
                unsafe { last.write(FreeBlock { next }) };
                self.first
            });
        }
    }
}

/// Memory for `libc::free`. `align` is a power of two, and at least a pointer's.
fn from_heap(size: usize, align: usize) -> NonNull<u8> {
    let mut block = ptr::null_mut();
    // SAFETY: the call writes only `block`.
    unsafe { libc::posix_memalign(&mut block, align, size) };
    NonNull::new(block.cast()).unwrap_or_else(|| fatal(format_args!("out of memory for a task of {size} bytes")))
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for mut block in [self.free.get(), self.returned.load(Acquire)] {
            while !block.is_null() {
                // SAFETY: free blocks came from the heap, and each is on one list.
                unsafe {
                    let next = (*block).next;
                    libc::free(block.cast());
                    block = next;
                }
            }
        }
    }
}
