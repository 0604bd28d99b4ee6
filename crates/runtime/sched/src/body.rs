//! The code of a construct, as GCC outlines it.

use std::ffi::c_void;

/// A region that GCC has outlined into a function, with the block of variables that it takes.
#[derive(Clone, Copy)]
pub struct Body {
    pub(crate) function: Outlined,
    pub(crate) data: *mut c_void,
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
    pub(crate) fn call(self) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.function)(self.data) }
    }
}
