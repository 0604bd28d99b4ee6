//! Scoped threads that never take the loader's lock.
//!
//! `std`'s do, as they start, and the thread that waits for them may hold it: a library's constructor can launch a kernel.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::Mutex;

/// For a thread that runs kernels, which keep nothing on it.
pub const STACK: usize = 2 << 20;

/// The lifetimes are those of `std::thread::Scope`, and as invariant.
pub struct Scope<'scope, 'env: 'scope> {
    started: Mutex<Vec<libc::pthread_t>>,
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Returns when `body` and all threads of the scope have ended.
pub fn scope<'env>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>)) {
    let scope = Scope { started: Mutex::default(), lifetimes: PhantomData };
    body(&scope);
    // A thread lists those that it starts before it ends, so the list is empty only when none is left.
    let next = || scope.started.lock().unwrap().pop();
    while let Some(thread) = next() {
        // SAFETY: the thread is joinable, and was listed once.
        unsafe { libc::pthread_join(thread, std::ptr::null_mut()) };
    }
}

impl<'scope> Scope<'scope, '_> {
    /// If the system has no thread to give, `work` is dropped.
    pub fn try_spawn(&'scope self, name: &CStr, stack: usize, work: impl FnOnce() + Send + 'scope) {
        let work: Box<dyn FnOnce() + Send + 'scope> = Box::new(work);
        // SAFETY: `scope` joins the thread before 'scope ends. A panic cannot get past that, since it aborts.
        let work: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(work) };
        let thread = sys::thread::with_signals_blocked(|| sys::thread::start(name, Some(stack), work));
        self.started.lock().unwrap().extend(thread);
    }
}
