//! Two kinds of process-wide state that the child of a `fork` can rely on, although its parent's other threads are gone.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, MutexGuard};

/// A value that the child inherits whole. All of them share one lock, which is held across a `fork`.
pub struct Inherited<T>(UnsafeCell<T>);

static INHERITED: Mutex<()> = Mutex::new(());

thread_local! {
    static HELD: ManuallyDrop<Cell<Option<MutexGuard<'static, ()>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

// SAFETY: the value is reached only under the lock.
unsafe impl<T: Send> Sync for Inherited<T> {}

impl<T> Inherited<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `change` may allocate, but must take no other lock, and reach no other `Inherited`.
    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let _held = crate::lock(&INHERITED);
        // SAFETY: this thread holds the lock.
        change(unsafe { &mut *self.0.get() })
    }
}

pub fn prepare() {
    HELD.with(|held| held.set(Some(crate::lock(&INHERITED))));
}

/// Follows `prepare`, in the parent and in the child.
pub fn resume() {
    HELD.with(|held| held.take());
}

/// A value that is made at first use without a lock, so making it may call the loader or be cut short by a `fork`.
/// Threads that race each make one, and all get the first. No value is ever freed.
pub struct Lazy<T>(AtomicPtr<T>, PhantomData<T>);

impl<T> Lazy<T> {
    #[expect(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or came from a leaked box.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let fresh = Box::into_raw(Box::new(make()));
        // SAFETY: as in `get`.
        unsafe { &*self.0.compare_exchange(std::ptr::null_mut(), fresh, AcqRel, Acquire).err().unwrap_or(fresh) }
    }

    /// The next use makes another value.
    pub fn reset(&self) {
        self.0.store(std::ptr::null_mut(), Release);
    }
}
