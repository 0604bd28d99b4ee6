//! OpenMP's simple lock, which is also behind `critical` and `atomic`.

use crate::machine::AtomicU32;
use crate::sync::mutex;
use std::sync::atomic::Ordering::Relaxed;
use sys::sanitizer;

/// `omp_lock_t`. All zeros is an unlocked one.
#[derive(Default)]
#[repr(transparent)]
pub struct Lock(pub(crate) AtomicU32);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(mutex::FREE))
    }

    #[inline]
    pub fn set(&self) {
        mutex::lock(&self.0);
        sanitizer::acquire(self);
    }

    #[inline]
    pub fn try_set(&self) -> bool {
        // A thread that polls must not take the line from the holder at every try.
        let is_set = self.0.load(Relaxed) == mutex::FREE && mutex::try_lock(&self.0);
        if is_set {
            sanitizer::acquire(self);
        }
        is_set
    }

    #[inline]
    pub fn unset(&self) {
        #[cold]
        #[inline(never)]
        fn unset_watched(lock: &Lock) {
            sanitizer::release(lock);
            mutex::unlock(&lock.0);
        }
        // Apart, so that the usual way needs no frame.
        if sanitizer::tracks_heap() { unset_watched(self) } else { mutex::unlock(&self.0) }
    }
}
