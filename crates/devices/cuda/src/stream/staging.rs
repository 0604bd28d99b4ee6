//! A stream's transfers. The small ones pass through pinned memory.
//!
//! A driver call costs microseconds however little it moves. So small transfers that continue one another on the
//! device are saved up and go as one. Large ones go straight to the driver, which pipelines them through its own buffers.

use std::ffi::c_uint;

use device::{DriverEvent, Result, Transfer, stray};
use map::{DeviceAddr, HostAddr, HostRange};
use sys::host_memory;

use super::{CudaStream, LARGEST_OWN_STACKS};
use crate::driver::{Driver, Handle, Status, call};

const STAGING_BYTES: usize = 512 << 10;
/// Above this, a second copy on the host costs more than a call.
const LARGEST_STAGED: usize = 64 << 10;

/// Staged bytes that the driver has not been told about yet.
#[derive(Clone, Copy)]
struct Run {
    is_upload: bool,
    device: DeviceAddr,
    staged: HostRange,
    /// How far it may grow, once that has been asked: one call may not span two allocations.
    limit: Option<DeviceAddr>,
}

#[derive(Default)]
pub struct Staging {
    /// Made on first use.
    memory: HostAddr,
    used: usize,
    run: Option<Run>,
    /// Staged downloads, with where each belongs.
    deliveries: Vec<(HostAddr, HostRange)>,
    /// Where downloads that are not staged go, since the last `synchronize` or `submit`.
    direct_downloads: Vec<HostRange>,
}

impl CudaStream {
    /// Makes what first use would make, because that may wait for running kernels.
    #[cold]
    pub fn prepare(&mut self) -> Result<Handle> {
        if self.staging.memory.is_null() {
            self.staging.memory = self.context.allocate_pinned(STAGING_BYTES)?;
        }
        let mut handle = self.handle.unwrap_or_default();
        if self.handle.is_none() {
            // SAFETY: `handle` outlives the call.
            unsafe { call!(self.context.enter()?, cuStreamCreate(&mut handle, self.ordering as c_uint)) }?;
        }
        Ok(*self.handle.insert(handle))
    }

    /// Puts a driver call on the stream, after everything before it.
    #[inline]
    pub fn enqueue(&mut self, name: &'static str, call: impl Fn(&Driver, Handle) -> Status) -> Result<()> {
        self.flush()?;
        self.issue(name, call)
    }

    #[inline]
    fn issue(&mut self, name: &'static str, call: impl Fn(&Driver, Handle) -> Status) -> Result<()> {
        let handle = self.handle.map_or_else(|| self.prepare(), Ok)?;
        self.has_work = true;
        self.context.driver.check(name, self.context.on_stream(|driver| call(driver, handle))?)
    }

    #[inline(always)]
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the run lies in the staging memory, which is not used again before `synchronize`.
        self.staging.run.take().map_or(Ok(()), |run| unsafe { self.transfer(run.is_upload, run.device, run.staged) })
    }

    /// # Safety
    /// `host` stays valid until `synchronize`.
    #[inline]
    unsafe fn transfer(&mut self, is_upload: bool, device: DeviceAddr, host: HostRange) -> Result<()> {
        let HostRange { start, len } = host;
        // SAFETY: the caller's promise. The driver checks the device's range.
        unsafe {
            if is_upload {
                self.issue("cuMemcpyHtoDAsync", |driver, stream| {
                    (driver.cuMemcpyHtoDAsync_v2)(device.0, start.as_ptr(), len, stream)
                })
            } else {
                self.issue("cuMemcpyDtoHAsync", |driver, stream| {
                    (driver.cuMemcpyDtoHAsync_v2)(start.as_ptr(), device.0, len, stream)
                })
            }
        }
    }

    /// Reserves staging memory for a transfer, as part of the current run if it continues that.
    #[inline(always)]
    fn stage(&mut self, is_upload: bool, device: DeviceAddr, len: usize) -> Result<HostAddr> {
        if self.staging.memory.is_null() {
            self.prepare()?;
        }
        if self.staging.used + len > STAGING_BYTES {
            self.synchronize()?;
        }
        let start = self.staging.memory.plus(self.staging.used);
        self.staging.used += len;
        if let Some(run) = &mut self.staging.run
            && (run.is_upload, run.device.plus(run.staged.len)) == (is_upload, device)
            && device.plus(len)
                <= *run.limit.get_or_insert_with(|| self.context.end_of_block(run.device).unwrap_or_default())
        {
            run.staged.len += len;
        } else {
            self.flush()?;
            self.staging.run = Some(Run { is_upload, device, staged: start.span(len), limit: None });
        }
        Ok(start)
    }

    /// Waits for all work so far.
    #[inline(always)]
    pub fn synchronize(&mut self) -> Result<()> {
        self.flush()?;
        if self.has_work || self.is_exposed {
            // SAFETY: the stream exists.
            self.issue("cuStreamSynchronize", |driver, stream| unsafe { (driver.cuStreamSynchronize)(stream) })?;
        }
        // SAFETY: the promise made to `download`.
        self.staging.deliveries.drain(..).for_each(|(staged, to)| unsafe { stray::deliver(to, to, staged) });
        self.staging.direct_downloads.clear();
        (self.has_work, self.staging.used) = (false, 0);
        Ok(())
    }
}

impl Transfer for CudaStream {
    #[inline]
    unsafe fn upload(&mut self, to: DeviceAddr, from: HostRange) -> Result<()> {
        // The bytes to send may be ones that an earlier download has yet to deliver.
        if self
            .staging
            .direct_downloads
            .iter()
            .chain(self.staging.deliveries.iter().map(|(_, to)| to))
            .any(|to| to.overlaps(from))
        {
            self.synchronize()?;
        }
        if from.len <= LARGEST_STAGED && !self.is_exposed {
            let staged = self.stage(true, to, from.len)?;
            // SAFETY: the caller's promise, and `stage` has made room.
            stray::transferring(from, || unsafe { host_memory::copy(staged, from) });
            return Ok(());
        }
        self.flush()?;
        // The driver refuses a copy that runs from registered pages into others, as a constant beside a vtable would.
        let ahead = crate::vtables::registered_bytes_at(from.start).min(from.len);
        for piece in [from.start.span(ahead), HostRange::between(from.start.plus(ahead), from.end())] {
            if !piece.is_empty() {
                // SAFETY: the caller's promise.
                unsafe { self.transfer(true, to.plus(piece.start.offset_from(from.start)), piece) }?;
            }
        }
        Ok(())
    }

    #[inline]
    unsafe fn download(&mut self, to: HostRange, from: DeviceAddr) -> Result<()> {
        if to.len <= LARGEST_STAGED && !self.is_exposed {
            let staged = self.stage(false, from, to.len)?;
            self.staging.deliveries.push((staged, to));
            return Ok(());
        }
        if self.staging.deliveries.iter().any(|(_, earlier)| earlier.overlaps(to)) {
            self.synchronize()?;
        }
        self.flush()?;
        self.staging.direct_downloads.push(to);
        // SAFETY: the caller's promise.
        unsafe { self.transfer(false, from, to) }
    }

    #[inline]
    fn write(&mut self, to: DeviceAddr, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(LARGEST_STAGED).enumerate() {
            // SAFETY: `stage` has made room.
            unsafe { host_memory::write(self.stage(true, to.plus(index * LARGEST_STAGED), piece.len())?, piece) };
        }
        Ok(())
    }

    #[inline]
    fn submit(&mut self) -> Result<bool> {
        self.flush()?;
        let can_go_on = self.staging.deliveries.is_empty()
            && self.staging.direct_downloads.iter().all(|to| self.context.knows(to.start));
        self.staging.direct_downloads.clear();
        Ok(can_go_on)
    }

    fn record_event(&mut self) -> Result<Option<DriverEvent>> {
        let mut event = Handle::default();
        // SAFETY: the event is made before it is recorded.
        unsafe {
            call!(self.context.enter()?, cuEventCreate(&mut event, 0))?;
            self.enqueue("cuEventRecord", |driver, stream| (driver.cuEventRecord)(event, stream))?;
        }
        Ok(Some(DriverEvent(event.0.expose_provenance())))
    }

    fn take_times(&mut self, events: [DriverEvent; 2]) -> Result<Option<[std::time::Instant; 2]>> {
        self.clock.take_times(self.context, events)
    }

    #[inline]
    fn finish(&mut self) -> Result<()> {
        self.give_up_turn()?;
        if self.stacks.len > LARGEST_OWN_STACKS {
            self.shared.stacks.put_back(std::mem::take(&mut self.stacks), self.context);
        }
        Ok(())
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        let Ok(driver) = self.synchronize().and_then(|()| self.context.enter()) else { return };
        // SAFETY: the stream is ferry's own, and its work has completed.
        self.handle.filter(|_| !self.is_adopted).map(|handle| unsafe { (driver.cuStreamDestroy_v2)(handle) });
        if !self.staging.memory.is_null() {
            self.context.release_pinned(self.staging.memory);
        }
    }
}
