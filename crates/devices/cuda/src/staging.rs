//! A stream, with pinned memory through which small transfers pass.
//!
//! A driver call costs microseconds however little it moves. So small transfers that continue one another on the
//! device are saved up and go as one. Large ones go straight to the driver, which pipelines them through its own buffers.

use std::ffi::c_uint;

use device::{Result, Route, Rows, Transfer};
use map::{DeviceAddr, HostAddr, HostRange};
use sys::host_memory;

use crate::context::Context;
use crate::driver::{Copy2D, Driver, Handle, Side2D, Status, call};

const STAGING_BYTES: usize = 512 << 10;
/// Above this, a second copy on the host costs more than a call.
const LARGEST_STAGED: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordering {
    /// Like libgomp's work, so that calls to CUDA libraries on the null stream need no synchronisation.
    WithNullStream = 0,
    Independent = 1,
}

/// Staged bytes that the driver has not been told about yet.
#[derive(Clone, Copy)]
struct Run {
    is_upload: bool,
    device: DeviceAddr,
    staged: HostRange,
    /// How far it may grow, once that has been asked: one call may not span two allocations.
    limit: Option<DeviceAddr>,
}

pub struct StagingStream {
    pub context: &'static Context,
    ordering: Ordering,
    /// Made on first use, like the staging memory.
    handle: Option<Handle>,
    is_adopted: bool,
    /// The program has the handle, so there may be work on the stream that ferry does not know of. It may also wait
    /// for the stream by itself, so its data is never staged.
    is_exposed: bool,
    has_work: bool,
    staging: HostAddr,
    staged_bytes: usize,
    run: Option<Run>,
    /// Staged downloads, with where each belongs.
    deliveries: Vec<(HostAddr, HostRange)>,
    /// Where downloads that are not staged go, since the last `finish` or `submit`.
    direct_downloads: Vec<HostRange>,
}

impl StagingStream {
    pub fn new(context: &'static Context, ordering: Ordering) -> Self {
        let (handle, is_adopted, is_exposed, has_work, staging, staged_bytes, run, deliveries, direct_downloads) =
            Default::default();
        Self {
            context,
            ordering,
            handle,
            is_adopted,
            is_exposed,
            has_work,
            staging,
            staged_bytes,
            run,
            deliveries,
            direct_downloads,
        }
    }

    /// Makes what first use would make, because that may wait for running kernels.
    #[cold]
    pub fn prepare(&mut self) -> Result<Handle> {
        if self.staging.is_null() {
            self.staging = self.context.allocate_pinned(STAGING_BYTES)?;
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
    fn flush(&mut self) -> Result<()> {
        // SAFETY: the run lies in the staging memory, which is not used again before `finish`.
        self.run.take().map_or(Ok(()), |run| unsafe { self.transfer(run.is_upload, run.device, run.staged) })
    }

    /// # Safety
    /// `host` stays valid until `finish`.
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
        if self.staging.is_null() {
            self.prepare()?;
        }
        if self.staged_bytes + len > STAGING_BYTES {
            self.finish()?;
        }
        let start = self.staging.plus(self.staged_bytes);
        self.staged_bytes += len;
        if let Some(run) = &mut self.run
            && (run.is_upload, run.device.plus(run.staged.len)) == (is_upload, device)
            && device.plus(len)
                <= *run.limit.get_or_insert_with(|| self.context.end_of_block(run.device).unwrap_or_default())
        {
            run.staged.len += len;
        } else {
            self.flush()?;
            self.run = Some(Run { is_upload, device, staged: start.span(len), limit: None });
        }
        Ok(start)
    }

    /// Whether the work so far can go on without the caller, which a download does only to page-locked memory.
    #[inline]
    pub fn submit(&mut self) -> Result<bool> {
        self.flush()?;
        let can_go_on =
            self.deliveries.is_empty() && self.direct_downloads.iter().all(|to| self.context.knows(to.start));
        self.direct_downloads.clear();
        Ok(can_go_on)
    }

    /// # Safety
    /// An end that is on the host stays valid until `finish`.
    pub unsafe fn copy_rows(&mut self, rows: Rows) -> Result<bool> {
        let Rows { route, pitches: [to_pitch, from_pitch], len, count } = rows;
        let (to, from) = match route {
            _ if to_pitch.max(from_pitch) > i32::MAX as usize => return Ok(false),
            Route::ToDevice { from, .. } if crate::vtables::registered_bytes_at(from) > 0 => return Ok(false),
            Route::ToDevice { to, from } => (Side2D::on_device(to, to_pitch), Side2D::on_host(from, from_pitch)),
            Route::ToHost { to, from } => (Side2D::on_host(to, to_pitch), Side2D::on_device(from, from_pitch)),
            Route::Within { to, from } => (Side2D::on_device(to, to_pitch), Side2D::on_device(from, from_pitch)),
        };
        let request = Copy2D { from, to, width: len, height: count };
        // The call that takes any pitch has no stream, and may return before a copy to the device has ended.
        self.finish()?;
        let driver = self.context.enter()?;
        // SAFETY: the caller's promise. The driver checks the device's rows.
        unsafe { call!(driver, cuMemcpy2DUnaligned_v2(&request)) }?;
        // SAFETY: the null stream always exists.
        unsafe { call!(driver, cuStreamSynchronize(Handle::default())) }.map(|()| true)
    }

    /// The vendor's handle, with all work so far on it.
    pub fn expose(&mut self) -> Result<Handle> {
        self.is_exposed = true;
        self.flush()?;
        self.handle.map_or_else(|| self.prepare(), Ok)
    }

    pub fn adopt(&mut self, handle: Handle) -> Result<()> {
        self.finish()?;
        if self.handle != Some(handle) {
            // The old stream is left alone: the program may have given it to another queue.
            (self.handle, self.is_adopted, self.is_exposed) = (Some(handle), true, true);
        }
        Ok(())
    }

    /// Makes later work wait for what `other` has now.
    pub fn follow(&mut self, other: Handle) -> Result<()> {
        const WITHOUT_TIMING: c_uint = 2;
        let (driver, mut event) = (self.context.enter()?, Handle::default());
        // SAFETY: both streams exist, and the event does until the last call.
        unsafe {
            call!(driver, cuEventCreate(&mut event, WITHOUT_TIMING))?;
            call!(driver, cuEventRecord(event, other))?;
            self.enqueue("cuStreamWaitEvent", |driver, stream| (driver.cuStreamWaitEvent)(stream, event, 0))?;
            call!(driver, cuEventDestroy_v2(event))
        }
    }

    pub fn is_idle(&mut self) -> Result<bool> {
        self.flush()?;
        let Some(handle) = self.handle else { return Ok(true) };
        // SAFETY: the stream exists.
        match self.context.on_stream(|driver| unsafe { (driver.cuStreamQuery)(handle) })? {
            Status::NOT_READY => Ok(false),
            status => self.context.driver.check("cuStreamQuery", status).map(|()| true),
        }
    }
}

impl Transfer for StagingStream {
    #[inline]
    unsafe fn upload(&mut self, to: DeviceAddr, from: HostRange) -> Result<()> {
        // The bytes to send may be ones that an earlier download has yet to deliver.
        if self.direct_downloads.iter().chain(self.deliveries.iter().map(|(_, to)| to)).any(|to| to.overlaps(from)) {
            self.finish()?;
        }
        if from.len <= LARGEST_STAGED && !self.is_exposed {
            // SAFETY: the caller's promise, and `stage` has made room.
            unsafe { host_memory::copy(self.stage(true, to, from.len)?, from) };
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
            self.deliveries.push((staged, to));
            return Ok(());
        }
        if self.deliveries.iter().any(|(_, earlier)| earlier.overlaps(to)) {
            self.finish()?;
        }
        self.flush()?;
        self.direct_downloads.push(to);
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

    #[inline(always)]
    fn finish(&mut self) -> Result<()> {
        self.flush()?;
        if self.has_work || self.is_exposed {
            // SAFETY: the stream exists.
            self.issue("cuStreamSynchronize", |driver, stream| unsafe { (driver.cuStreamSynchronize)(stream) })?;
        }
        // SAFETY: the promise made to `download`.
        self.deliveries.drain(..).for_each(|(staged, to)| unsafe { host_memory::copy(to.start, staged.span(to.len)) });
        self.direct_downloads.clear();
        (self.has_work, self.staged_bytes) = (false, 0);
        Ok(())
    }
}

impl Drop for StagingStream {
    fn drop(&mut self) {
        let Ok(driver) = self.finish().and_then(|()| self.context.enter()) else { return };
        // SAFETY: the stream is ferry's own, and its work has completed.
        self.handle.filter(|_| !self.is_adopted).map(|handle| unsafe { (driver.cuStreamDestroy_v2)(handle) });
        if !self.staging.is_null() {
            self.context.release_pinned(self.staging);
        }
    }
}
