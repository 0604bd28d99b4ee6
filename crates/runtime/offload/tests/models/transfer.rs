//! Streams on which work takes effect as late as it may, as on a GPU.

#[path = "../../src/transfer/backlog.rs"]
pub mod backlog;

use std::ffi::c_void;

use device::Result;

use crate::state::DeviceState;
use crate::sync;

pub(crate) enum Progress {
    Queued,
    Done,
}

/// The marks of all that is on it, or that it waits for, in order.
#[derive(Default)]
pub(crate) struct QueueStream(sync::Mutex<Vec<u32>>);

impl QueueStream {
    pub(crate) fn new(_device: &DeviceState) -> Self {
        Self::default()
    }

    pub(crate) fn submit(&self, mark: u32) {
        sync::lock(&self.0).push(mark);
    }

    pub(crate) fn follow(&self, _device: &DeviceState, other: &Self) -> Result<()> {
        let marks = sync::lock(&other.0).clone();
        sync::lock(&self.0).extend(marks);
        Ok(())
    }

    pub(crate) fn wait(&self, device: &DeviceState) -> Result<()> {
        let (marks, mut done) = (sync::lock(&self.0).clone(), sync::lock(&device.done));
        for mark in marks {
            if !done.contains(&mark) {
                done.push(mark);
            }
        }
        Ok(())
    }

    pub(crate) fn is_idle(&self, _device: &DeviceState) -> Result<bool> {
        Ok(false)
    }

    pub(crate) fn share(
        &self,
        _device: &DeviceState,
        _replacement: Option<*mut c_void>,
    ) -> Result<Option<*mut c_void>> {
        Ok(None)
    }
}

pub(crate) trait Owner {
    fn done(&self) -> &sync::Mutex<Vec<u32>>;

    fn executors(&self) -> Executors {
        Executors
    }
}

impl Owner for DeviceState {
    fn done(&self) -> &sync::Mutex<Vec<u32>> {
        &self.done
    }
}

pub(crate) struct Executors;

impl Executors {
    pub fn take(&self, _device: &impl Owner) -> Result<Executor> {
        Ok(Executor { started: Vec::new() })
    }
}

pub(crate) struct Executor {
    pub started: Vec<u32>,
}

impl Executor {
    pub fn finish(&mut self, device: &impl Owner) -> Result<()> {
        sync::lock(device.done()).append(&mut self.started);
        Ok(())
    }
}
