//! Memory allocators. Memory knows its own allocator, so the handle that comes with it to be freed is not needed.

use super::{narrow, slice};
use sched::icv;
use sched::memory::{self, Allocator, DEFAULT_ALLOCATOR, NULL_ALLOCATOR, Request, Trait};
use std::ffi::c_int;
use std::ptr::NonNull;

fn zeroed(count: usize, size: usize) -> Request {
    Request { zeroed: true, ..Request::new(count.saturating_mul(size)) }
}

entry_points! { "OMP_5.0.1":
    fn omp_init_allocator(space: usize, count: c_int, traits: *const Trait) -> usize {
        Allocator::create(space, slice(traits, count.max(0) as usize)).unwrap_or(NULL_ALLOCATOR)
    }
    fn omp_init_allocator_(space: &usize, count: &c_int, traits: *const Trait) -> usize {
        omp_init_allocator(*space, *count, traits)
    }
    fn omp_init_allocator_8_(space: &usize, count: &i64, traits: *const Trait) -> usize {
        omp_init_allocator(*space, narrow(*count), traits)
    }
    fn omp_destroy_allocator(allocator: usize) {
        Allocator::destroy(allocator);
    }
    fn omp_destroy_allocator_(allocator: &usize) {
        Allocator::destroy(*allocator);
    }
    fn omp_set_default_allocator(allocator: usize) {
        icv::update(|icvs| icvs.allocator = if allocator == NULL_ALLOCATOR { DEFAULT_ALLOCATOR } else { allocator });
    }
    fn omp_set_default_allocator_(allocator: &usize) {
        omp_set_default_allocator(*allocator);
    }
    fn omp_get_default_allocator | omp_get_default_allocator_() -> usize {
        icv::get().allocator
    }
    fn omp_alloc(size: usize, allocator: usize) -> *mut u8 {
        Allocator::from_handle(allocator).allocate(Request::new(size))
    }
    fn omp_free(block: *mut u8, _allocator: usize) {
        memory::free(block);
    }
}

entry_points! { "OMP_5.0.2":
    fn omp_aligned_alloc(alignment: usize, size: usize, allocator: usize) -> *mut u8 {
        Allocator::from_handle(allocator).allocate(Request { alignment, ..Request::new(size) })
    }
    fn omp_calloc(count: usize, size: usize, allocator: usize) -> *mut u8 {
        Allocator::from_handle(allocator).allocate(zeroed(count, size))
    }
    fn omp_aligned_calloc(alignment: usize, count: usize, size: usize, allocator: usize) -> *mut u8 {
        Allocator::from_handle(allocator).allocate(Request { alignment, ..zeroed(count, size) })
    }
    fn omp_realloc(block: *mut u8, size: usize, allocator: usize, _old_allocator: usize) -> *mut u8 {
        let Some(block) = NonNull::new(block) else { return omp_alloc(size, allocator) };
        memory::reallocate(block, size, (allocator != NULL_ALLOCATOR).then(|| Allocator::from_handle(allocator)))
    }
}

entry_points! { "GOMP_5.0.1":
    /// For `allocate` clauses, whose code does not expect null.
    fn GOMP_alloc(alignment: usize, size: usize, allocator: usize) -> *mut u8 {
        let block = omp_aligned_alloc(alignment, size, allocator);
        if block.is_null() && size > 0 { memory::out_of_memory(size) } else { block }
    }
    fn GOMP_free(block: *mut u8, _allocator: usize) {
        memory::free(block);
    }
}

entry_points! { "GOMP_5.1.2":
    fn GOMP_add_alloc(address: usize) {
        memory::remember_fortran_scalar(address);
    }
    fn GOMP_is_alloc(address: usize) -> bool {
        memory::forget_fortran_scalar(address)
    }
}
