//! Sleeping on a word. The calls bypass the C library, and so leave `errno` alone.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Who may use the word. Both sides must say the same.
#[derive(Clone, Copy)]
pub struct Scope(Flags);

pub const PRIVATE: Scope = Scope(Flags::PRIVATE);
/// Other processes too, or the kernel at a thread's end.
pub const SHARED: Scope = Scope(Flags::empty());

impl Scope {
    /// Sleeps while `word` holds `expected`. False if it did not, if the time ran out, or if a signal came.
    pub fn wait(self, word: &AtomicU32, expected: u32, limit: Option<Duration>) -> bool {
        futex::wait(word, self.0, expected, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()).is_ok()
    }

    #[cold]
    pub fn wake_one(self, word: &AtomicU32) {
        _ = futex::wake(word, self.0, 1);
    }

    #[cold]
    pub fn wake_all(self, word: &AtomicU32) {
        _ = futex::wake(word, self.0, i32::MAX as u32);
    }
}
