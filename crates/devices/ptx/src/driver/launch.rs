//! Launching kernels, and what a runtime asks in order to size a launch.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use super::module::{KERNELS, Kernel, loaded_in};
use super::stream::for_work;
use super::{Handle, Out, entries};
use crate::error::{Error, Result, require};
use crate::exec::Launch;
use crate::limits::{self, COMPUTE_CAPABILITY, DYNAMIC_SHARED_MEMORY, MAX_BLOCK, MAX_GRID, THREADS_PER_BLOCK};

/// The keys of `cuLaunchKernel`'s `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// # Safety
/// `bytes` has `size` readable bytes, and `size` is at most 8.
unsafe fn value_at(bytes: *const u8, size: usize) -> Result<u64> {
    require(!bytes.is_null(), Error::InvalidValue)?;
    let mut value = [0; 8];
    // SAFETY: both have `size` bytes.
    unsafe { value.as_mut_ptr().copy_from(bytes, size) };
    Ok(u64::from_le_bytes(value))
}

/// # Safety
/// `extra` is a list of keys and values that ends with `END`, and its buffer has the size that it states.
unsafe fn packed_arguments(sizes: &[usize], mut extra: *const usize) -> Result<Vec<u64>> {
    let (mut buffer, mut length) = (std::ptr::null::<u8>(), 0);
    // SAFETY: the list is read up to its end.
    unsafe {
        while *extra != END {
            match (*extra, *extra.add(1)) {
                (BUFFER_POINTER, value) => buffer = value as *const u8,
                (BUFFER_SIZE, value) => length = value_at(value as *const u8, size_of::<usize>())? as usize,
                _ => return Err(Error::InvalidValue),
            }
            extra = extra.add(2);
        }
    }
    let mut end = 0usize;
    let next = |&size: &usize| {
        end = end.next_multiple_of(size) + size;
        require(end <= length && !buffer.is_null(), Error::InvalidValue)?;
        // SAFETY: the value lies inside the buffer.
        unsafe { value_at(buffer.add(end - size), size) }
    };
    sizes.iter().map(next).collect()
}

/// Copies a launch's arguments, which the caller may change as soon as the call returns.
///
/// # Safety
/// `pointers` and `extra` are `cuLaunchKernel`'s, for a kernel with parameters of these sizes.
unsafe fn arguments(sizes: &[usize], pointers: *const *const u8, extra: *const usize) -> Result<Vec<u64>> {
    match (pointers.is_null(), extra.is_null()) {
        (false, true) => {
            // SAFETY: there is one pointer to a value for each parameter.
            let value = |(index, &size)| unsafe { value_at(*pointers.add(index), size) };
            sizes.iter().enumerate().map(value).collect()
        }
        // SAFETY: the caller vouches for the list.
        (true, false) => unsafe { packed_arguments(sizes, extra) },
        (true, true) if sizes.is_empty() => Ok(Vec::new()),
        _ => Err(Error::InvalidValue),
    }
}

fn fits(sizes: [u32; 3], limits: [u32; 3]) -> bool {
    sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
}

entries! {
    fn cuLaunchKernel(
        function: Handle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        dynamic_shared_size: c_uint,
        stream: Handle,
        pointers: *const *const u8,
        extra: *const usize,
    ) {
        let (current, stream) = for_work(stream)?;
        let Kernel { context, module, item, parameter_sizes } = KERNELS.get(function)?;
        require(Arc::ptr_eq(&current, &context), Error::InvalidHandle)?;
        let parameter_sizes = parameter_sizes.ok_or(Error::InvalidHandle)?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        require(fits(grid, MAX_GRID) && fits(block, MAX_BLOCK), Error::InvalidValue)?;
        require(block_x * block_y * block_z <= THREADS_PER_BLOCK, Error::InvalidValue)?;
        require(dynamic_shared_size <= DYNAMIC_SHARED_MEMORY, Error::InvalidValue)?;
        // SAFETY: they are this call's, for this kernel.
        let arguments = unsafe { arguments(&parameter_sizes, pointers, extra) }?;
        let (kernel, modules, output) = (item, loaded_in(&context), Default::default());
        let observer = super::inspect::take_observer();
        let stack_limit = context.stack_limit.load(std::sync::atomic::Ordering::Relaxed);
        let soft_stacks = module.soft_stacks(kernel, &arguments);
        let simd_flags = soft_stacks.and_then(|_| module.simd_flags());
        let launch = Launch {
            context, module, kernel, modules, stack_limit, soft_stacks, simd_flags, grid, block, dynamic_shared_size,
            arguments, output, observer, detector: None,
        };
        current.enqueue(&stream, move || launch.run()).map(drop)
    }

    /// By `CUfunction_attribute`'s numbers.
    fn cuFuncGetAttribute(value: Out<c_int>, attribute: c_int, function: Handle) {
        let Kernel { module, item, .. } = KERNELS.get(function)?;
        value.set(match attribute {
            0 => THREADS_PER_BLOCK,
            1 => module.static_shared_size() as u32,
            2 | 7 => 0,
            3 => module.callee(item).map_or(0, |kernel| kernel.code.local_size as u32),
            4 => limits::REGISTERS_PER_THREAD,
            5 | 6 => COMPUTE_CAPABILITY,
            8 => DYNAMIC_SHARED_MEMORY,
            _ => return Err(Error::InvalidValue),
        } as c_int)
    }

    /// Shared memory does not limit occupancy here.
    fn cuOccupancyMaxPotentialBlockSize(
        blocks: Out<c_int>,
        threads: Out<c_int>,
        function: Handle,
        _shared_size_for: usize,
        _shared_size: usize,
        thread_limit: c_int,
    ) {
        KERNELS.get(function)?;
        let size = match u32::try_from(thread_limit).or(Err(Error::InvalidValue))? {
            0 => THREADS_PER_BLOCK,
            limit => limit.min(THREADS_PER_BLOCK),
        };
        blocks.set((limits::multiprocessors() * limits::occupancy(size)) as c_int)?;
        threads.set(size as c_int)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>,
        function: Handle,
        threads: c_int,
        _shared_size: usize,
    ) {
        KERNELS.get(function)?;
        require(threads > 0, Error::InvalidValue)?;
        blocks.set(limits::occupancy(threads as u32) as c_int)
    }
}
