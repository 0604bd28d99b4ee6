//! What the routines do past the map's counts: copies and allocations by address, and questions.

use device::{Error, Result, Route, Rows};
use events::openacc::Action;
use events::{Direction, Event};
use map::{DeviceAddr, HostAddr, HostRange, Map};
use sys::sync::this_thread;

use super::Session;
use crate::state::table::{Access, Ticket, Use};
use crate::state::{DeviceState, StateGuard};
use crate::{order, transfer};

/// Answers the program's question about `host`. To the program a mapping and its copy are one step, so the answer
/// waits for another thread that is in the middle of that.
#[inline]
pub(crate) fn ask_about<T>(
    device: &'static DeviceState,
    host: HostRange,
    question: impl FnOnce(&Map) -> T,
) -> Result<T> {
    device.refresh_images()?;
    let state = device.lock();
    let answer = question(&state.map);
    if state.table.has_open() {
        wait_until_settled(device, state, host);
    }
    Ok(answer)
}

#[cold]
fn wait_until_settled(device: &'static DeviceState, mut state: StateGuard<'static>, host: HostRange) {
    let ticket = state.table.open(this_thread());
    let access = match state.map.entry_overlapping(host) {
        Some(entry) => Access::device(Use::Present, entry.device, entry.host.len),
        None => Access::host(Use::HostRead, host),
    };
    state.table.add(ticket, [access]);
    order::perform(device, state, ticket, || {});
}

/// The device's address for `addr`, or null, to be told to the program.
#[inline]
pub(crate) fn expose(on: &'static DeviceState, addr: HostAddr) -> Result<DeviceAddr> {
    let device =
        ask_about(on, addr.span(1), |map| map.entry_at(addr).map_or(DeviceAddr::NULL, |entry| entry.to_device(addr)))?;
    events::emit(|| Event::Exposed { on, device });
    Ok(device)
}

impl Session {
    pub fn copy(&mut self, route: Route, len: usize) -> Result<()> {
        let (origin, rows) = (self.directive.origin(), Rows { route, pitches: [len; 2], len, count: 1 });
        let Some(queue) = &self.queue else { return self.copy_rows(rows) };
        let (state, ticket) = self.open(&self.accesses(&rows)?);
        queue.submit(state, ticket, &[], Some(|| queue.stream.copy(self.directive.device, route, len, origin)))?;
        if route.direction() != Direction::Within {
            let is_download = route.direction() == Direction::ToHost;
            events::emit(|| Event::Unawaited { origin, host: route.ends().0.span(len), is_download });
        }
        Ok(())
    }

    /// Not for a queue.
    pub fn copy_rows(&mut self, rows: Rows) -> Result<()> {
        let (origin, (state, ticket)) = (self.directive.origin(), self.open(&self.accesses(&rows)?));
        order::perform(self.directive.device, state, ticket, || {
            self.on_executor(|executor| executor.copy_rows(rows, origin))
        })
        .1
    }

    /// Not for a queue.
    pub fn fill(&mut self, to: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        let (origin, (state, ticket)) =
            (self.directive.origin(), self.open(&[self.on_device(Use::CopyWrite, to, len)?]));
        order::perform(self.directive.device, state, ticket, || {
            self.on_executor(|executor| executor.fill(to, byte, len, origin))
        })
        .1
    }

    fn open(&self, accesses: &[Access]) -> (StateGuard<'static>, Ticket) {
        let mut state = self.directive.device.lock();
        let ticket = state.table.open(this_thread());
        state.table.add(ticket, accesses.iter().copied());
        (state, ticket)
    }

    /// What a copy writes, and what it reads.
    fn accesses(&self, rows: &Rows) -> Result<[Access; 2]> {
        let [to_len, from_len] = transfer::extents(rows);
        let write = |to| self.on_device(Use::CopyWrite, to, to_len);
        let read = |from| self.on_device(Use::CopyRead, from, from_len);
        Ok(match rows.route {
            Route::ToDevice { to, from } => [write(to)?, self.on_host(Use::HostRead, from.span(from_len))?],
            Route::ToHost { to, from } => [self.on_host(Use::HostWrite, to.span(to_len))?, read(from)?],
            Route::Within { to, from } => [write(to)?, read(from)?],
        })
    }

    /// Blocks are pooled, so no driver would notice an overrun into the next.
    fn on_device(&self, kind: Use, addr: DeviceAddr, len: usize) -> Result<Access> {
        let device = self.directive.device;
        match device.room_at(addr) {
            Some(room) if room < len => Err(Error::new(format_args!(
                "{len} bytes at {addr} run past the end of their allocation on {device}, which has {room} from there"
            ))),
            _ => Ok(Access::device(kind, addr, len)),
        }
    }

    fn on_host(&self, kind: Use, host: HostRange) -> Result<Access> {
        let (device, addr) = (self.directive.device, host.start);
        match device.room_at(addr.untranslated()) {
            Some(_) => Err(Error::new(format_args!(
                "a copy was given {addr} for its host address, which is memory of {device}"
            ))),
            None => Ok(Access::host(kind, host)),
        }
    }

    /// `omp_target_alloc` and `acc_malloc`. Null when the device is full.
    pub fn allocate(&mut self, len: usize) -> Result<DeviceAddr> {
        let (origin, device) = (self.directive.origin(), self.directive.device);
        // Programs count on the alignment that `cudaMalloc` gives, but a small block can hold no type that needs it.
        let align = 1 << len.clamp(16, 256).ilog2();
        let attempt = || -> Result<_> {
            let mut state = device.lock();
            let allocation = device.allocate(&mut state, len, align)?;
            Ok(allocation.inspect(|allocation| _ = state.allocations.insert(allocation.addr, (len, allocation.block))))
        };
        let allocation = match attempt()? {
            None => order::wait_all(device).and_then(|()| attempt())?,
            allocation => allocation,
        };
        let Some(device) = allocation.map(|allocation| allocation.addr) else { return Ok(DeviceAddr::NULL) };
        events::emit(|| Event::Allocated { origin, device, len });
        self.announce_block(Action::Allocated { device, len });
        Ok(device)
    }

    /// `omp_target_free` and `acc_free`.
    pub fn free(&mut self, addr: DeviceAddr) -> Result<()> {
        let (origin, device) = (self.directive.origin(), self.directive.device);
        order::wait_all(device)?;
        let Some((_, block)) = device.lock().allocations.remove(&addr) else {
            return Err(Error::new(format_args!(
                "{addr} is not memory that was allocated on {device} and is still to be freed"
            )));
        };
        events::emit(|| Event::Freed { origin, device: addr });
        device.release_all(&mut device.lock(), &[block]);
        self.announce_block(Action::Freed(addr));
        Ok(())
    }
}
