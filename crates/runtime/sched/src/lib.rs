//! Host OpenMP: ICVs, teams, loops, tasks, locks, affinity and allocators.
//!
//! Every thread that calls in has a `Thread`, which names its current `Member` (its seat in a `Team`) and its current
//! `Task`. Outside any parallel region that is a team of one, so no construct has a case for "no team". The protocols
//! between threads are in `sync`, which knows nothing of OpenMP and has loom models.

pub mod affinity;
pub mod cancel;
pub mod icv;
pub mod league;
mod link;
pub mod lock;
pub mod memory;
mod platform;
pub mod process;
pub mod settings;
mod spin;
mod sync;
pub mod target;
pub mod task;
pub mod team;
pub mod thread;
pub mod workshare;

use std::ffi::c_void;

/// A region that GCC has outlined into a function, with the block of variables that it takes.
#[derive(Clone, Copy)]
pub struct Body {
    function: Outlined,
    data: *mut c_void,
}

pub type Outlined = unsafe extern "C" fn(*mut c_void);

impl Body {
    /// # Safety
    /// Any thread may call `function(data)` for as long as the construct that receives the body lasts.
    #[inline]
    pub unsafe fn new(function: Outlined, data: *mut c_void) -> Self {
        Self { function, data }
    }

    #[inline]
    fn call(self) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.function)(self.data) }
    }
}
