//! OpenMP's memory allocators. All standard memory spaces are ordinary memory.

mod pinned;
mod source;

pub use crate::allocator::{Allocator, DEFAULT_ALLOCATOR, NULL_ALLOCATOR, Trait};

use crate::allocator::{Fallback, LAST_STANDARD_ALLOCATOR, MANAGED_ALLOCATOR, PINNED_ALLOCATOR, Traits};
use crate::heap::Class;
use crate::scheduler::process::with_globals;
use crate::scheduler::thread::Thread;
use source::Source;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use sys::diagnostics::fatal;
use sys::sanitizer;

/// Handles from here on are addresses.
const FIRST_ADDRESS: usize = 4096;
/// What `malloc` guarantees.
const LEAST_ALIGNMENT: usize = 16;

static STANDARD: Allocator = Allocator::new(Traits { fallback: Fallback::Null, ..Traits::DEFAULT });
static PINNED: Allocator = Allocator::new(Traits { is_pinned: true, fallback: Fallback::Null, ..Traits::DEFAULT });
static MANAGED: Allocator = Allocator::new(Traits { is_managed: true, ..Traits::DEFAULT });

/// Lies just before the memory that the program gets.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Header {
    size: usize,
    allocator: *const Allocator,
    /// From the start of the block to the program's memory, and the block's length beyond `size`.
    offset: u32,
    overhead: u32,
    source: Source,
    /// Set if the block belongs with a thread's small blocks.
    class: Option<Class>,
}

const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy)]
pub struct Request {
    pub size: usize,
    pub alignment: usize,
    pub zeroed: bool,
}

impl Request {
    #[inline]
    pub fn new(size: usize) -> Self {
        Self { size, alignment: 1, zeroed: false }
    }
}

impl Allocator {
    /// # Safety
    /// The handle is predefined, or came from `create` and is not used again.
    pub unsafe fn destroy(handle: usize) {
        if handle >= FIRST_ADDRESS {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<Self>(handle)) });
        }
    }

    /// # Safety
    /// The handle is predefined, or came from `create` and outlives the result and the memory that it gives.
    #[inline]
    pub unsafe fn from_handle<'a>(handle: usize) -> &'a Self {
        match if handle == NULL_ALLOCATOR { crate::icv::get().allocator } else { handle } {
            ..=LAST_STANDARD_ALLOCATOR => &STANDARD,
            PINNED_ALLOCATOR => &PINNED,
            MANAGED_ALLOCATOR => &MANAGED,
            // SAFETY: the caller's promise.
            address @ FIRST_ADDRESS.. => unsafe { &*ptr::with_exposed_provenance(address) },
            unknown => fatal(format_args!("{unknown} is not an allocator")),
        }
    }

    /// Null if the size is 0, or if there is no memory and the allocator's fallback says so.
    #[inline]
    pub fn allocate(&self, request: Request) -> *mut u8 {
        if ptr::eq(self, &STANDARD)
            && request.alignment <= LEAST_ALIGNMENT
            && !request.zeroed
            && request.size != 0
            && let Some(class) = Class::of(request.size.saturating_add(HEADER))
            && let thread = Thread::current()
            && !sanitizer::tracks_heap()
            && let Some(block) = thread.small_blocks.take(class)
        {
            let (offset, source, class) = (HEADER as u32, Source::Heap, Some(class));
            // SAFETY: the block has room for the header and the size.
            return unsafe {
                Header { size: request.size, allocator: self, offset, overhead: offset, source, class }.put(block)
            };
        }
        self.allocate_or_fall_back(request, 0)
    }

    /// `freed` bytes of this allocator's pool are about to be given back.
    #[inline(never)]
    fn allocate_or_fall_back(&self, request: Request, freed: usize) -> *mut u8 {
        if request.size == 0 {
            return ptr::null_mut();
        }
        if !request.alignment.is_power_of_two() {
            fatal(format_args!("cannot allocate memory: the alignment {} is not a power of two", request.alignment));
        }
        let request = Request { alignment: request.alignment.max(self.traits.alignment), ..request };
        self.try_allocate(request, freed).unwrap_or_else(|| match self.traits.fallback {
            Fallback::Null => ptr::null_mut(),
            Fallback::DefaultMemory => STANDARD.allocate_or_fall_back(request, 0),
            // SAFETY: an allocator's fallback must outlive it.
            Fallback::Allocator => unsafe { Self::from_handle(self.traits.fallback_allocator) }.allocate(request),
            Fallback::Abort => out_of_memory(request.size),
        })
    }

    fn try_allocate(&self, Request { size, alignment, zeroed }: Request, freed: usize) -> Option<*mut u8> {
        let overhead = u32::try_from(HEADER + alignment.saturating_sub(LEAST_ALIGNMENT)).ok()?;
        let len = size.checked_add(overhead as usize)?;
        if self.has_pool() {
            let fits = |used: &usize| used.saturating_sub(freed) <= self.traits.pool_size;
            self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(len).filter(fits)).ok()?;
        }
        let source = Source::for_traits(&self.traits, len);
        let Some(block) = source.obtain(&self.traits, len, zeroed) else {
            self.return_to_pool(len);
            return None;
        };
        let offset = ((block.addr().get() + HEADER).next_multiple_of(alignment) - block.addr().get()) as u32;
        // SAFETY: the overhead leaves room for the header and the alignment.
        Some(unsafe { Header { size, allocator: self, offset, overhead, source, class: None }.put(block) })
    }

    fn has_pool(&self) -> bool {
        self.traits.pool_size != usize::MAX
    }

    fn return_to_pool(&self, len: usize) {
        if self.has_pool() {
            self.used.fetch_sub(len, Relaxed);
        }
    }
}

impl Header {
    /// # Safety
    /// The block is `overhead + size` bytes long.
    #[inline]
    unsafe fn put(self, block: NonNull<u8>) -> *mut u8 {
        // SAFETY: the offset is at least a header's size, and at most the overhead.
        unsafe {
            let memory = block.as_ptr().add(self.offset as usize);
            memory.cast::<Self>().sub(1).write(self);
            memory
        }
    }

    /// # Safety
    /// `memory` came from an allocator, and has not been freed.
    #[inline]
    unsafe fn of<'a>(memory: NonNull<u8>) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { memory.cast::<Self>().sub(1).as_ref() }
    }

    fn len(&self) -> usize {
        self.size + self.overhead as usize
    }
}

pub fn out_of_memory(size: usize) -> ! {
    fatal(format_args!("out of memory: an OpenMP allocator cannot provide {size} bytes"))
}

/// # Safety
/// `memory` is null, or came from an allocator that still exists and is not used again.
#[inline]
pub unsafe fn free(memory: *mut u8) {
    let Some(memory) = NonNull::new(memory) else { return };
    // SAFETY: the caller's promise.
    unsafe {
        let header = Header::of(memory);
        let block = memory.as_ptr().sub(header.offset as usize);
        match header.class {
            Some(class) => Thread::current().small_blocks.keep(class, block),
            None => {
                (*header.allocator).return_to_pool(header.len());
                header.source.give_back(block, header.len());
            }
        }
    }
}

/// `omp_realloc`. Without an allocator, the memory's own is used. On failure the old memory stays.
///
/// # Safety
/// As for `free`.
pub unsafe fn reallocate(memory: NonNull<u8>, size: usize, allocator: Option<&Allocator>) -> *mut u8 {
    // SAFETY: the caller's promise, and both blocks have at least the bytes that are copied.
    unsafe {
        let old = *Header::of(memory);
        let allocator = allocator.unwrap_or(&*old.allocator);
        let freed = if ptr::eq(allocator, old.allocator) { old.len() } else { 0 };
        let new = allocator.allocate_or_fall_back(Request::new(size), freed);
        if !new.is_null() {
            new.copy_from_nonoverlapping(memory.as_ptr(), size.min(old.size));
        }
        if !new.is_null() || size == 0 {
            free(memory.as_ptr());
        }
        new
    }
}

pub fn remember_fortran_scalar(address: usize) {
    if address != 0 {
        with_globals(|globals| globals.fortran_scalars.insert(address));
    }
}

/// Returns whether it had been remembered.
pub fn forget_fortran_scalar(address: usize) -> bool {
    with_globals(|globals| globals.fortran_scalars.remove(&address))
}
