//! The library's allocator. It is the C library's, unless the checker is on. Ferry's own data must then share no page
//! with the program's, which may be protected, and signal handlers must be able to allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use sys::{PAGE, raw};

const LARGEST_SMALL: usize = 32 << 10;
const LARGEST_KEPT: usize = 4 << 20;
const CHUNK_BYTES: usize = 256 << 10;
const CLASSES: usize = LARGEST_SMALL.ilog2() as usize + 1;
/// Stands in for the head of a list that a thread is using.
const BUSY: usize = 1;
const PATIENT_TRIES: usize = 200;

/// For each power of two, lists of spare blocks that are linked through their first words. Nobody waits long for a
/// list, since its user may be the code that a handler has interrupted. So each size has several lists.
static SPARE: [[AtomicUsize; 8]; CLASSES] = [const { [const { AtomicUsize::new(0) }; 8] }; CLASSES];

/// Fresh pages are slow to touch, so some large blocks are kept. Each has its number of pages in its address's low bits.
static SPARE_LARGE: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

pub struct Allocator;

/// Whether the checker is on. This allocates nothing, because the allocator asks it.
pub fn is_wanted() -> bool {
    // SAFETY: the result is null or a string.
    unsafe { libc::getenv(c"FERRY_CHECK".as_ptr()).as_ref() }.is_some_and(|&first| first != 0)
}

#[inline]
fn is_private() -> bool {
    const UNKNOWN: u8 = 2;
    static IS_PRIVATE: AtomicU8 = AtomicU8::new(UNKNOWN);
    match IS_PRIVATE.load(Relaxed) {
        UNKNOWN => {
            let _ = IS_PRIVATE.compare_exchange(UNKNOWN, is_wanted().into(), Relaxed, Relaxed);
            is_private()
        }
        known => known != 0,
    }
}

fn small_size(layout: Layout) -> Option<usize> {
    Some(layout.size().max(layout.align()).max(16).next_power_of_two()).filter(|&size| size <= LARGEST_SMALL)
}

fn with_list<T>(size: usize, work: impl FnOnce(&mut usize) -> T) -> T {
    let take = |list: &'static AtomicUsize| Some((list, list.swap(BUSY, Acquire))).filter(|&(_, head)| head != BUSY);
    // A thread that went on to an empty list at once would take new memory each time, and give it back to the first.
    let patiently = || {
        (0..PATIENT_TRIES).find_map(|_| {
            take(&SPARE[size.ilog2() as usize][0]).or_else(|| {
                std::hint::spin_loop();
                None
            })
        })
    };
    let (list, mut head) = loop {
        match patiently().or_else(|| SPARE[size.ilog2() as usize].iter().find_map(take)) {
            Some(taken) => break taken,
            None => raw::yield_now(),
        }
    };
    let result = work(&mut head);
    list.store(head, Release);
    result
}

/// # Safety
/// `block` is spare.
unsafe fn push(head: &mut usize, block: usize) {
    // SAFETY: the caller's promise. Blocks are aligned and hold two words at least.
    unsafe { with_exposed_provenance_mut::<usize>(block).write(std::mem::replace(head, block)) };
}

#[cold]
fn allocate(layout: Layout) -> *mut u8 {
    let block = match small_size(layout) {
        _ if layout.align() > PAGE => return null_mut(),
        None => {
            let fits = |spare: usize| (spare % PAGE == layout.size().div_ceil(PAGE)).then_some(0);
            let spare = SPARE_LARGE.iter().find_map(|slot| slot.fetch_update(Acquire, Relaxed, fits).ok());
            spare.map_or_else(|| raw::map(layout.size()), |spare| spare / PAGE * PAGE)
        }
        // SAFETY: the blocks of a new chunk are spare, and each spare block holds the address of the next.
        Some(size) => with_list(size, |head| unsafe {
            if *head == 0 {
                let chunk = raw::map(CHUNK_BYTES);
                (chunk..chunk + CHUNK_BYTES).step_by(size).filter(|_| chunk != 0).for_each(|block| push(head, block));
            }
            let next = with_exposed_provenance_mut::<usize>(*head).as_ref().copied();
            std::mem::replace(head, next.unwrap_or(0))
        }),
    };
    with_exposed_provenance_mut(block)
}

/// # Safety
/// `block` came from `allocate` with this layout.
#[cold]
unsafe fn release(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe {
        match small_size(layout) {
            None if layout.size() <= LARGEST_KEPT => {
                static TURN: AtomicUsize = AtomicUsize::new(0);
                let slot = &SPARE_LARGE[TURN.fetch_add(1, Relaxed) % SPARE_LARGE.len()];
                let older = slot.swap(block.expose_provenance() + layout.size().div_ceil(PAGE), AcqRel);
                if older != 0 {
                    raw::unmap(older / PAGE * PAGE, older % PAGE * PAGE);
                }
            }
            None => raw::unmap(block.addr(), layout.size()),
            Some(size) => with_list(size, |head| push(head, block.expose_provenance())),
        }
    }
}

// SAFETY: the choice between the two heaps never changes, and each hands out blocks of the size and alignment asked for.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, here and below.
        if is_private() { allocate(layout) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if is_private() { release(block, layout) } else { System.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above. A large block is made of fresh pages.
        unsafe {
            if !is_private() {
                return System.alloc_zeroed(layout);
            }
            if small_size(layout).is_none() && layout.align() <= PAGE {
                return with_exposed_provenance_mut(raw::map(layout.size()));
            }
            let block = allocate(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            if !is_private() {
                return System.realloc(block, layout, size);
            }
            let moved = allocate(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                release(block, layout);
            }
            moved
        }
    }
}
