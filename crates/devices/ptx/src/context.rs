//! A context: what it owns, how its streams wait for each other, and the fault that ends its use.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{self, Error, Result};
use crate::exec::Fault;
use crate::limits::DEFAULT_HEAP;
use crate::memory::Owner;
use crate::stream::{Mark, Stream, Work};

/// The newest fault of any context. Its text is never freed, because `cuGetErrorString` hands it out.
static LAST_FAULT: Mutex<Option<(&'static Fault, &'static CStr)>> = Mutex::new(None);

pub fn last_fault(code: i32) -> Option<(&'static Fault, &'static CStr)> {
    LAST_FAULT.lock().unwrap().filter(|(fault, _)| fault.error as i32 == code)
}

/// The meaning of a result code, with the place and cause if a kernel's fault gave it.
pub fn explain(code: i32) -> Option<&'static CStr> {
    last_fault(code).map(|(_, text)| text).or_else(|| Some(error::describe(code)?.1))
}

pub struct Context {
    pub owner: Owner,
    pub legacy: Arc<Stream>,
    /// The others, with those that were destroyed while they had work.
    streams: Mutex<Vec<Arc<Stream>>>,
    fault: OnceLock<Error>,
    pub stack_limit: AtomicU64,
    pub heap_limit: AtomicU64,
    pub heap_used: AtomicU64,
}

impl Context {
    pub fn new(owner: Owner) -> Context {
        Context {
            owner,
            legacy: Stream::new(false),
            streams: Mutex::default(),
            fault: OnceLock::new(),
            stack_limit: AtomicU64::new(1024),
            heap_limit: AtomicU64::new(DEFAULT_HEAP),
            heap_used: AtomicU64::new(0),
        }
    }

    /// After a fault, this is its error for good.
    pub fn health(&self) -> Result {
        self.fault.get().map_or(Ok(()), |&error| Err(error))
    }

    pub fn fail(&self, fault: Box<Fault>) {
        self.fault.get_or_init(|| {
            let fault = &*Box::leak(fault);
            let meaning = error::describe(fault.error as i32).unwrap_or_default().1.to_string_lossy();
            let text = CString::new(format!("{meaning}: {}", fault.text)).unwrap_or_default();
            *LAST_FAULT.lock().unwrap() = Some((fault, Box::leak(text.into_boxed_c_str())));
            fault.error
        });
    }

    pub fn new_stream(&self, is_blocking: bool) -> Arc<Stream> {
        let mut streams = self.streams.lock().unwrap();
        streams.retain(|stream| Arc::strong_count(stream) > 1);
        streams.push_mut(Stream::new(is_blocking)).clone()
    }

    /// Queues work behind `after`, and behind what the legacy stream's rule puts before it.
    pub fn submit(&self, stream: &Arc<Stream>, mut after: Vec<Mark>, work: Work) -> Result<Mark> {
        // Held to the end, so that two submissions agree on their order.
        let streams = self.streams.lock().unwrap();
        if Arc::ptr_eq(stream, &self.legacy) {
            after.extend(streams.iter().filter(|other| other.is_blocking).filter_map(Stream::pending));
        } else if stream.is_blocking {
            after.extend(self.legacy.pending());
        }
        stream.submit(after, work)
    }

    /// Queues work that a fault cancels.
    pub fn enqueue(self: &Arc<Self>, stream: &Arc<Stream>, work: impl FnOnce() + Send + 'static) -> Result<Mark> {
        let context = self.clone();
        self.submit(stream, Vec::new(), Work::Device(Box::new(move || _ = context.health().map(|()| work()))))
    }

    pub fn wait_for(&self, mark: Option<&Mark>) -> Result {
        mark.into_iter().for_each(Mark::wait);
        self.health()
    }

    pub fn query(&self, mark: Option<&Mark>) -> Result {
        error::require(mark.is_none_or(Mark::is_reached), Error::NotReady)?;
        self.health()
    }

    pub fn synchronize(&self) -> Result {
        let marks: Vec<_> =
            self.streams.lock().unwrap().iter().chain([&self.legacy]).filter_map(Stream::pending).collect();
        // All but the last start at once, in case they wait for each other.
        marks.iter().rev().skip(1).for_each(|mark| _ = mark.is_reached());
        marks.iter().rev().for_each(Mark::wait);
        self.health()
    }
}
