//! Contexts: each thread's stack of them, and the devices' primary ones.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::device::device;
use super::{Handle, Handles, Out, entries, new_handle};
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::limits::{DEVICE_MEMORY, LOCAL_MEMORY, MAX_DEVICES};
use crate::memory::{self, Owner};

const MAX_DEPTH: usize = 64;
const KNOWN_FLAGS: c_uint = 0xff;

static CONTEXTS: Handles<Arc<Context>> = Handles::new();
/// Each device's primary context: its handle, which outlives a reset, and how often it is retained.
static PRIMARY: Mutex<[(Handle, usize); MAX_DEVICES]> = Mutex::new([(0, 0); MAX_DEVICES]);

// These have no destructors, because runtimes call the driver from `atexit`, which comes after those.
thread_local! {
    static STACK: [Cell<Handle>; MAX_DEPTH] = const { [const { Cell::new(0) }; MAX_DEPTH] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

fn top() -> Option<Handle> {
    DEPTH.get().checked_sub(1).map(|index| STACK.with(|stack| stack[index].get()))
}

fn push(handle: Handle) -> Result {
    CONTEXTS.get(handle).or(Err(Error::InvalidContext))?;
    STACK.with(|stack| stack.get(DEPTH.get()).map(|slot| slot.set(handle))).ok_or(Error::OutOfMemory)?;
    DEPTH.set(DEPTH.get() + 1);
    Ok(())
}

fn pop() -> Option<Handle> {
    top().inspect(|_| DEPTH.set(DEPTH.get() - 1))
}

/// The thread's context, even after a fault.
pub fn current() -> Result<Arc<Context>> {
    CONTEXTS.get(top().ok_or(Error::InvalidContext)?).or(Err(Error::ContextIsDestroyed))
}

/// The thread's context, for new work.
pub fn usable() -> Result<Arc<Context>> {
    current().and_then(|context| context.health().map(|()| context))
}

pub fn by_handle(handle: Handle) -> Result<Arc<Context>> {
    CONTEXTS.get(handle).or(Err(Error::InvalidContext))
}

fn create(handle: Handle, device: usize) {
    CONTEXTS.put(handle, Arc::new(Context::new(Owner { context: handle, device })));
}

fn destroy(handle: Handle) -> Result {
    let context = CONTEXTS.remove(handle).or(Err(Error::InvalidContext))?;
    // A fault is no reason to keep a context.
    _ = context.synchronize();
    super::stream::forget(&context);
    super::module::forget(&context);
    memory::release_all(context.owner);
    Ok(())
}

/// By `CUlimit`'s numbers: the limit, and the most that it may be.
fn limit(context: &Context, which: c_int) -> Result<(&AtomicU64, u64)> {
    match which {
        0 => Ok((&context.stack_limit, LOCAL_MEMORY)),
        2 => Ok((&context.heap_limit, DEVICE_MEMORY)),
        1 | 3..=6 => Err(Error::UnsupportedLimit),
        _ => Err(Error::InvalidValue),
    }
}

entries! {
    fn cuCtxCreate_v2(handle: Out<Handle>, flags: c_uint, ordinal: c_int) {
        require(flags & !KNOWN_FLAGS == 0, Error::InvalidValue)?;
        handle.set_with(|| {
            let handle = new_handle();
            create(handle, device(ordinal)?);
            push(handle).map(|()| handle)
        })
    }

    fn cuCtxDestroy_v2(handle: Handle) {
        require(PRIMARY.lock().unwrap().iter().all(|&(primary, _)| primary != handle), Error::InvalidContext)?;
        destroy(handle)?;
        if top() == Some(handle) {
            pop();
        }
        Ok(())
    }

    /// It does not make the context current.
    fn cuDevicePrimaryCtxRetain(handle: Out<Handle>, ordinal: c_int) {
        handle.set_with(|| {
            let device = device(ordinal)?;
            let (handle, retained) = &mut PRIMARY.lock().unwrap()[device];
            if *handle == 0 {
                *handle = new_handle();
            }
            if CONTEXTS.get(*handle).is_err() {
                create(*handle, device);
            }
            *retained += 1;
            Ok(*handle)
        })
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(ordinal: c_int) {
        let (handle, retained) = &mut PRIMARY.lock().unwrap()[device(ordinal)?];
        *retained = retained.checked_sub(1).ok_or(Error::InvalidContext)?;
        if *retained == 0 {
            // A reset may have destroyed it already.
            _ = destroy(*handle);
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(ordinal: c_int) {
        _ = destroy(PRIMARY.lock().unwrap()[device(ordinal)?].0);
        Ok(())
    }

    fn cuCtxPushCurrent_v2(handle: Handle) {
        push(handle)
    }

    fn cuCtxPopCurrent_v2(handle: Out<Handle>) {
        handle.set_if_wanted(pop().ok_or(Error::InvalidContext)?);
        Ok(())
    }

    /// It replaces the top of the stack.
    fn cuCtxSetCurrent(handle: Handle) {
        if handle != 0 {
            by_handle(handle)?;
        }
        pop();
        if handle == 0 { Ok(()) } else { push(handle) }
    }

    fn cuCtxGetCurrent(handle: Out<Handle>) {
        handle.set(top().unwrap_or(0))
    }

    fn cuCtxGetDevice(ordinal: Out<c_int>) {
        ordinal.set(current()?.owner.device as c_int)
    }

    fn cuCtxSynchronize() {
        current()?.synchronize()
    }

    fn cuCtxSetLimit(which: c_int, value: u64) {
        let context = usable()?;
        let (limit, most) = limit(&context, which)?;
        require(value <= most, Error::InvalidValue)?;
        context.synchronize()?;
        limit.store(value, Relaxed);
        Ok(())
    }

    fn cuCtxGetLimit(value: Out<u64>, which: c_int) {
        value.set(limit(&*usable()?, which)?.0.load(Relaxed))
    }
}
