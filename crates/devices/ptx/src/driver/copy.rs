//! Copies and fills. When a call returns follows NVIDIA's "API synchronization behavior":
//!
//! | copy | the plain call returns | the `Async` call returns |
//! |---|---|---|
//! | from pageable memory | once it is staged, after earlier work; the device may not have it yet | once it is staged |
//! | to pageable memory | when done | when done |
//! | to or from pinned or managed memory | when done | at once |
//! | device to device, and fills | at once | at once |

use std::ffi::c_uint;
use std::sync::Arc;

use super::memory::known;
use super::stream::{LEGACY, for_work};
use super::{Handle, entries};
use crate::error::{Error, Result, require};
use crate::memory::{DEVICE_ADDRESSES, Kind, Region};

/// A larger copy from pageable memory takes its turn in the stream before the call returns.
const STAGING: u64 = 64 << 10;

/// What a call says an address is. The numbers are `CUmemorytype`'s.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Host = 1,
    Device = 2,
    Either = 4,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Plain,
    Async(Handle),
}

/// Bytes in a row, rows in a slice, and slices.
type Extent = [u64; 3];

/// One end of a copy, checked.
struct End {
    first: *mut u8,
    /// The distance between rows, and between slices.
    pitches: [u64; 2],
    /// `None` for pageable memory.
    region: Option<Arc<Region>>,
}

// SAFETY: the region keeps its bytes alive, and a call that names pageable memory waits until it is no longer used.
unsafe impl Send for End {}

impl End {
    fn new(side: Side, address: u64, pitches: [u64; 2], [width, height, depth]: Extent) -> Result<End> {
        let last = u128::from(address) + u128::from(pitches[0]) * u128::from(height - 1) + u128::from(width);
        let end =
            last.checked_add(u128::from(pitches[1]) * u128::from(depth - 1)).and_then(|end| u64::try_from(end).ok());
        let end = end.ok_or(Error::InvalidValue)?;
        let Some(region) = known(address) else {
            require(side != Side::Device && address != 0 && !DEVICE_ADDRESSES.contains(&address), Error::InvalidValue)?;
            return Ok(End { first: address as *mut u8, pitches, region: None });
        };
        require(end <= region.end() && (side != Side::Host || region.kind.is_at_host_address()), Error::InvalidValue)?;
        Ok(End { first: region.pointer(address), pitches, region: Some(region) })
    }

    fn writable(self) -> Result<End> {
        let is_read_only =
            self.region.as_ref().is_some_and(|region| region.kind == Kind::Registered { writable: false });
        require(!is_read_only, Error::InvalidValue).map(|()| self)
    }

    fn is_on_device(&self) -> bool {
        self.region.as_ref().is_some_and(|region| !region.kind.is_at_host_address())
    }

    fn row(&self, row: u64, slice: u64) -> *mut u8 {
        self.first.wrapping_add((row * self.pitches[0] + slice * self.pitches[1]) as usize)
    }
}

fn transfer(to: End, from: End, extent @ [width, height, depth]: Extent, call: Call) -> Result {
    let (context, stream) = for_work(if let Call::Async(stream) = call { stream } else { LEGACY })?;
    let to = to.writable()?;
    if from.region.is_none() && to.is_on_device() && extent == [width, 1, 1] && width <= STAGING {
        if call == Call::Plain {
            context.wait_for(Some(&context.enqueue(&stream, || ())?))?;
        }
        // SAFETY: the caller's memory has these bytes.
        let staged = unsafe { std::slice::from_raw_parts(from.first, width as usize) }.to_vec();
        // SAFETY: `End::new` checked that they fit the region.
        let copy = move || unsafe { to.row(0, 0).copy_from(staged.as_ptr(), staged.len()) };
        return context.enqueue(&stream, copy).map(drop);
    }
    let waits = to.region.is_none()
        || from.region.is_none()
        || (call == Call::Plain && !(to.is_on_device() && from.is_on_device()));
    let done = context.enqueue(&stream, move || {
        for (slice, row) in (0..depth).flat_map(|slice| (0..height).map(move |row| (slice, row))) {
            // SAFETY: `End::new` checked that every row lies in its region, and the caller vouches for pageable memory.
            unsafe { to.row(row, slice).copy_from(from.row(row, slice), width as usize) };
        }
    })?;
    if waits { context.wait_for(Some(&done)) } else { Ok(()) }
}

fn linear((to_side, to): (Side, u64), (from_side, from): (Side, u64), size: u64, call: Call) -> Result {
    super::context::usable()?;
    if size == 0 {
        return Ok(());
    }
    // The outcome of an overlap is undefined.
    require(to.abs_diff(from) >= size || to == from, Error::InvalidValue)?;
    let extent = [size, 1, 1];
    transfer(End::new(to_side, to, [0; 2], extent)?, End::new(from_side, from, [0; 2], extent)?, extent, call)
}

fn fill<T: Copy + Send + 'static>(address: u64, value: T, count: u64, call: Call) -> Result {
    let (context, stream) = for_work(if let Call::Async(stream) = call { stream } else { LEGACY })?;
    let size = count.checked_mul(size_of::<T>() as u64).filter(|_| address.is_multiple_of(size_of::<T>() as u64));
    if count == 0 {
        return Ok(());
    }
    let to = End::new(Side::Device, address, [0; 2], [size.ok_or(Error::InvalidValue)?, 1, 1])?.writable()?;
    let waits = call == Call::Plain && !to.is_on_device();
    let done = context.enqueue(&stream, move || {
        // SAFETY: `End::new` checked that the elements fit the region, whose storage is aligned as its addresses are.
        unsafe { std::slice::from_raw_parts_mut(to.row(0, 0).cast(), count as usize) }.fill(value);
    })?;
    if waits { context.wait_for(Some(&done)) } else { Ok(()) }
}

/// The part that `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D` share in each of their ends.
#[repr(C)]
struct Place {
    memory_type: c_uint,
    host: u64,
    device: u64,
    array: Handle,
}

#[repr(C)]
struct End2D {
    corner: [u64; 2],
    place: Place,
    pitch: u64,
}

#[repr(C)]
struct End3D {
    corner: [u64; 3],
    detail_level: u64,
    place: Place,
    reserved: u64,
    pitch: u64,
    height: u64,
}

#[repr(C)]
struct Rectangle<E, const N: usize> {
    from: E,
    to: E,
    extent: [u64; N],
}

impl Place {
    fn end(&self, [x, y, z]: [u64; 3], pitch: u64, rows: u64, extent @ [width, height, depth]: Extent) -> Result<End> {
        let side =
            [Side::Host, Side::Device, Side::Either].into_iter().find(|&side| side as c_uint == self.memory_type);
        let side = side.ok_or(Error::InvalidValue)?;
        let fits = |start: u64, length, room| start.checked_add(length).is_some_and(|end| end <= room);
        require(fits(x, width, pitch) || (height, depth) == (1, 1), Error::InvalidValue)?;
        require(fits(y, height, rows) || depth == 1, Error::InvalidValue)?;
        let slice = pitch.checked_mul(rows).ok_or(Error::InvalidValue)?;
        let base = if side == Side::Host { self.host } else { self.device };
        End::new(
            side,
            base.wrapping_add(x).wrapping_add(y.wrapping_mul(pitch)).wrapping_add(z.wrapping_mul(slice)),
            [pitch, slice],
            extent,
        )
    }
}

fn rectangle<E>(ends: [&E; 2], extent: Extent, call: Call, check: impl Fn(&E, Extent) -> Result<End>) -> Result {
    if extent.contains(&0) { Ok(()) } else { transfer(check(ends[0], extent)?, check(ends[1], extent)?, extent, call) }
}

fn two_dimensions(copy: Option<&Rectangle<End2D, 2>>, call: Call) -> Result {
    let Rectangle { from, to, extent: [width, height] } = copy.ok_or(Error::InvalidValue)?;
    rectangle([to, from], [*width, *height, 1], call, |end, extent| {
        end.place.end([end.corner[0], end.corner[1], 0], end.pitch, 0, extent)
    })
}

fn three_dimensions(copy: Option<&Rectangle<End3D, 3>>, call: Call) -> Result {
    let Rectangle { from, to, extent } = copy.ok_or(Error::InvalidValue)?;
    rectangle([to, from], *extent, call, |end, extent| {
        require(end.detail_level == 0 && end.reserved == 0, Error::InvalidValue)?;
        end.place.end(end.corner, end.pitch, end.height, extent)
    })
}

entries! {
    fn cuMemcpy(to: u64, from: u64, size: u64) {
        linear((Side::Either, to), (Side::Either, from), size, Call::Plain)
    }

    fn cuMemcpyAsync(to: u64, from: u64, size: u64, stream: Handle) {
        linear((Side::Either, to), (Side::Either, from), size, Call::Async(stream))
    }

    fn cuMemcpyHtoD_v2(to: u64, from: u64, size: u64) {
        linear((Side::Device, to), (Side::Host, from), size, Call::Plain)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, size: u64, stream: Handle) {
        linear((Side::Device, to), (Side::Host, from), size, Call::Async(stream))
    }

    fn cuMemcpyDtoH_v2(to: u64, from: u64, size: u64) {
        linear((Side::Host, to), (Side::Device, from), size, Call::Plain)
    }

    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: Handle) {
        linear((Side::Host, to), (Side::Device, from), size, Call::Async(stream))
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: u64) {
        linear((Side::Device, to), (Side::Device, from), size, Call::Plain)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: u64, stream: Handle) {
        linear((Side::Device, to), (Side::Device, from), size, Call::Async(stream))
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2(copy: Option<&Rectangle<End2D, 2>>) {
        two_dimensions(copy, Call::Plain)
    }

    fn cuMemcpy2DAsync_v2(copy: Option<&Rectangle<End2D, 2>>, stream: Handle) {
        two_dimensions(copy, Call::Async(stream))
    }

    fn cuMemcpy3D_v2(copy: Option<&Rectangle<End3D, 3>>) {
        three_dimensions(copy, Call::Plain)
    }

    fn cuMemcpy3DAsync_v2(copy: Option<&Rectangle<End3D, 3>>, stream: Handle) {
        three_dimensions(copy, Call::Async(stream))
    }

    fn cuMemsetD8_v2(address: u64, value: u8, count: u64) {
        fill(address, value, count, Call::Plain)
    }

    fn cuMemsetD8Async(address: u64, value: u8, count: u64, stream: Handle) {
        fill(address, value, count, Call::Async(stream))
    }

    fn cuMemsetD32_v2(address: u64, value: u32, count: u64) {
        fill(address, value, count, Call::Plain)
    }

    fn cuMemsetD32Async(address: u64, value: u32, count: u64, stream: Handle) {
        fill(address, value, count, Call::Async(stream))
    }
}
