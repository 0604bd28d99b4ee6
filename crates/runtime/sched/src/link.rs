//! A pointer between the runtime's own structures, whose lifetimes follow OpenMP's rules rather than Rust's scopes.

use std::ops::Deref;
use std::ptr::NonNull;

/// Following one is safe: making and freeing it carry the promises. Each type that links point to says what keeps it
/// alive, and which thread may touch which field.
#[repr(transparent)]
pub(crate) struct Link<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Link<T> {
    /// # Safety
    /// `value` stays in place for as long as any copy of the link is dereferenced.
    #[inline]
    pub unsafe fn new(value: NonNull<T>) -> Self {
        Self(value)
    }

    /// Moves `value` out of Rust's care, until `free`.
    pub fn leak(value: Box<T>) -> Self {
        Self(NonNull::from(Box::leak(value)))
    }

    /// # Safety
    /// The link came from `leak`, and no copy of it is used again.
    pub unsafe fn free(self) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }

    #[inline]
    pub fn as_ptr(self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: ?Sized> Deref for Link<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the promises made to `new` and `free`.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> Clone for Link<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Link<T> {}

impl<T: ?Sized> PartialEq for Link<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.as_ptr(), other.as_ptr())
    }
}
