//! What `order`, `backlog` and `biased` use of their crate. Work takes effect as late as it may, as on a GPU.

use map::Block;

use crate::order::Order;

/// The mark of a block's release.
pub const RELEASED: u32 = u32::MAX;

pub type Result<T> = std::result::Result<T, std::convert::Infallible>;

pub mod sync {
    pub use heavy_fence as light_fence;
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};
    pub use loom::thread::yield_now as nap;

    pub const LOOKS_BEFORE_SLEEP: u32 = 1;

    pub fn this_thread() -> usize {
        loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
        PLACE.with(|place| std::ptr::from_ref(&**place) as usize)
    }

    pub fn has_heavy_fence() -> bool {
        true
    }

    pub fn heavy_fence() {
        loom::sync::atomic::fence(loom::sync::atomic::Ordering::SeqCst);
    }

    pub fn linger<'a, T>(mutex: &'a Mutex<T>, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        drop(guard);
        lock(mutex)
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        condvar.wait(guard).unwrap()
    }
}

pub mod error {
    pub trait OrStop: Sized {
        fn or_stop(self, _site: map::Site) {}
    }

    impl OrStop for super::Result<()> {}
}

pub mod devices {
    pub struct Runtime {
        pub workers: Workers,
    }

    pub struct Workers;

    impl Workers {
        pub fn run(&self, job: impl FnOnce() + 'static) {
            loom::thread::spawn(job);
        }
    }

    pub fn runtime() -> Runtime {
        Runtime { workers: Workers }
    }
}

#[derive(Default)]
pub struct Target {
    state: sync::Mutex<target::State>,
    pub(crate) order: Order,
    pub ports: Ports,
    /// The marks of the work that has taken effect, in order.
    pub done: sync::Mutex<Vec<u32>>,
}

impl Target {
    pub(crate) fn release_surplus(&self) {}

    pub(crate) fn state(&self) -> target::StateGuard<'_> {
        sync::lock(&self.state)
    }

    pub fn release_block(&self, _heap: &mut (), _bundles: &mut (), _block: Block) {
        sync::lock(&self.done).push(RELEASED);
    }

    pub(crate) fn release_all(&self, _state: &mut target::State, blocks: &[Block]) {
        blocks.iter().for_each(|&block| self.release_block(&mut (), &mut (), block));
    }
}

pub mod target {
    use crate::order::{Queues, Table};

    #[derive(Default)]
    pub(crate) struct State {
        pub table: Table,
        pub queues: Queues,
        pub has_sleepers: bool,
        pub heap: (),
        pub bundles: (),
        /// Stands for the map.
        pub decided: u32,
    }

    pub(crate) type StateGuard<'a> = super::sync::MutexGuard<'a, State>;
}

pub mod stream {
    use std::ffi::c_void;

    use super::*;

    pub enum Progress {
        Queued,
        Done,
    }

    /// The marks of all that is on it, or that it waits for, in order.
    #[derive(Default)]
    pub struct Stream(sync::Mutex<Vec<u32>>);

    impl Stream {
        pub fn new(_target: &Target) -> Self {
            Self::default()
        }

        pub fn submit(&self, mark: u32) {
            sync::lock(&self.0).push(mark);
        }

        pub fn follow(&self, _target: &Target, other: &Self) -> Result<()> {
            let marks = sync::lock(&other.0).clone();
            sync::lock(&self.0).extend(marks);
            Ok(())
        }

        pub fn wait(&self, target: &Target) -> Result<()> {
            let (marks, mut done) = (sync::lock(&self.0).clone(), sync::lock(&target.done));
            for mark in marks {
                if !done.contains(&mark) {
                    done.push(mark);
                }
            }
            Ok(())
        }

        pub fn is_idle(&self, _target: &Target) -> Result<bool> {
            Ok(false)
        }

        pub fn share(&self, _target: &Target, _replacement: Option<*mut c_void>) -> Result<Option<*mut c_void>> {
            Ok(None)
        }
    }
}

#[derive(Default)]
pub struct Ports;

impl Ports {
    pub fn take(&self, _target: &Target) -> Result<port::Port> {
        Ok(port::Port { started: Vec::new() })
    }
}

pub mod port {
    use super::*;

    pub struct Port {
        pub started: Vec<u32>,
    }

    impl Port {
        pub fn finish(&mut self, target: &Target) -> Result<()> {
            sync::lock(&target.done).append(&mut self.started);
            Ok(())
        }
    }
}
