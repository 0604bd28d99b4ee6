//! The runtime's own uses of the C heap.

use std::cell::Cell;
use std::ptr::NonNull;
use sys::diagnostics::fatal;
use sys::sanitizer::Unwatched;

/// Zeroed memory that the threads of a team share. Pages that nobody touches cost nothing.
pub(crate) struct Zeroed {
    block: NonNull<u8>,
    offset: usize,
    len: usize,
}

// SAFETY: it only owns the memory, and never reads or writes it.
unsafe impl Send for Zeroed {}
// SAFETY: likewise.
unsafe impl Sync for Zeroed {}

impl Zeroed {
    pub fn new(len: usize, align: usize) -> Self {
        let (_unwatched, align) = (Unwatched::begin(), align.max(1));
        // SAFETY: the call only allocates.
        let Some(block) = NonNull::new(unsafe { libc::calloc(1, len.saturating_add(align)) }.cast::<u8>()) else {
            fatal(format_args!("out of memory for {len} bytes that a construct's threads share"))
        };
        Self { block, offset: block.addr().get().next_multiple_of(align) - block.addr().get(), len }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.block.as_ptr().wrapping_add(self.offset)
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Zeroed {
    fn drop(&mut self) {
        // SAFETY: the block is ours.
        unsafe { libc::free(self.block.as_ptr().cast()) };
    }
}

const CLASS_STEP: usize = 64;
const CLASSES: usize = 16;
const BLOCKS_PER_CLASS: usize = 16;

/// One of the sizes that `SmallBlocks` keeps.
#[derive(Clone, Copy)]
pub(crate) struct Class(u8);

impl Class {
    #[inline]
    pub fn of(size: usize) -> Option<Self> {
        let index = size.wrapping_sub(1) / CLASS_STEP;
        (index < CLASSES).then_some(Self(index as u8))
    }
}

/// The start of a block that is being kept.
struct Kept {
    next: *mut Kept,
    /// How many blocks the list has from here on.
    count: usize,
}

/// A few of the heap blocks that a thread has freed, since `allocate` clauses ask for the same sizes over and over.
#[derive(Default)]
pub(crate) struct SmallBlocks([Cell<*mut Kept>; CLASSES]);

impl SmallBlocks {
    #[inline]
    pub fn take(&self, Class(index): Class) -> Option<NonNull<u8>> {
        let list = &self.0[index as usize % CLASSES];
        // SAFETY: a kept block starts with its link.
        unsafe {
            match list.get().as_ref() {
                Some(first) => NonNull::new(list.replace(first.next).cast()),
                None => NonNull::new(libc::malloc((index as usize + 1) * CLASS_STEP).cast()),
            }
        }
    }

    /// # Safety
    /// Some thread's `take` gave the block for this class, and it is not used again.
    #[inline]
    pub unsafe fn keep(&self, Class(index): Class, block: *mut u8) {
        let list = &self.0[index as usize % CLASSES];
        // SAFETY: the caller's promise, and a kept block starts with its link.
        unsafe {
            match list.get().as_ref().map_or(0, |first| first.count) {
                BLOCKS_PER_CLASS => libc::free(block.cast()),
                count => block.cast::<Kept>().write(Kept { next: list.replace(block.cast()), count: count + 1 }),
            }
        }
    }
}

impl Drop for SmallBlocks {
    fn drop(&mut self) {
        for list in &self.0 {
            // SAFETY: kept blocks came from the heap, and start with their links.
            unsafe {
                while let Some(first) = list.get().as_ref() {
                    libc::free(list.replace(first.next).cast());
                }
            }
        }
    }
}
