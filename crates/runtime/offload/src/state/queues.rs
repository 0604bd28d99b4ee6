//! What a device remembers for `order`: which stream serves which of OpenACC's queues, and who is waiting.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Acquire;

use sys::sync::{AtomicBool, Condvar, Mutex};

use super::table::StreamId;
use crate::transfer::QueueStream;

pub(crate) struct Binding {
    pub stream: &'static QueueStream,
    pub queue: i32,
    /// Directives that are using it now.
    pub users: usize,
    pub last_use: u64,
    /// The program has the vendor's stream, so the binding is for good, and there may be work that the table lacks.
    pub is_shared: bool,
}

#[derive(Default)]
pub(crate) struct Queues {
    pub by_number: BTreeMap<i32, StreamId>,
    pub bindings: Vec<Binding>,
    pub uses: u64,
    /// How many of the bindings are shared.
    pub shared: usize,
}

/// The part that lies outside the device's lock.
#[derive(Default)]
pub(crate) struct Signals {
    pub sleepers: Mutex<()>,
    pub has_closed: Condvar,
    /// Whether a stream has work, or may have because the program knows it.
    pub is_busy: AtomicBool,
}

impl Signals {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Acquire)
    }
}
