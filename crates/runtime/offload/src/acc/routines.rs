//! OpenACC's data routines. On the host, and wherever memory is shared, an address is its own device address.
//!
//! Those that are `unsafe` trust the host's memory to be valid as OpenACC's specification says for that routine.
#![expect(clippy::missing_safety_doc, reason = "it stands once, above")]

use device::{Error, Result, Route};
use events::openacc::{Construct, Kind};
use map::{Addresses, Clause, DeviceAddr, EntryOrigin, HostAddr, HostRange, Model, Motion, Site};
use sys::host_memory;

use super::queues::Async;
use super::selection;
use crate::construct::{self, Session};
use crate::errors;
use crate::state::DeviceState;

/// The current device, if it has memory of its own.
#[inline]
fn separate_device() -> Result<Option<&'static DeviceState>> {
    Ok(selection::current()?.device()?.filter(|device| !device.shares_host_memory()))
}

#[inline(always)]
fn announced_session(device: &'static DeviceState, queue: Async, site: Site) -> Result<Session> {
    let mut session = queue.session(device, site)?;
    if events::needs(events::Needs::OPENACC) {
        session.announced_as =
            selection::current()?.announce(Kind::RuntimeApi).map(|it| Construct { queue: Some(queue.0), ..it });
    }
    Ok(session)
}

#[cold]
fn bad_range(host: HostRange) -> Error {
    Error::new(format_args!("the range of {host} is not one that can be mapped: it is empty or starts at null"))
}

/// `acc_copyin` and `acc_create`.
#[inline]
pub unsafe fn enter(host: HostRange, motion: Motion, queue: Async, site: Site) -> Result<DeviceAddr> {
    if host.start.is_null() || host.is_empty() {
        return Err(bad_range(host));
    }
    let Some(device) = separate_device()? else { return Ok(host.start.untranslated()) };
    // The routine is not told the type, so the copy is aligned as well as the original is.
    let align = map::Align(host.start.0.trailing_zeros().min(4) as u8);
    let mut addresses = Addresses::new();
    announced_session(device, queue, site)?.enter(&[Clause::Data { section: host, align, motion }], &mut addresses)?;
    Ok(addresses[0])
}

/// `acc_copyout` and `acc_delete`.
#[inline]
pub unsafe fn exit(host: HostRange, motion: Motion, queue: Async, site: Site) -> Result<()> {
    let Some(device) = separate_device()?.filter(|_| !host.is_empty()) else { return Ok(()) };
    announced_session(device, queue, site)?.exit(&[Clause::data(host, motion)])
}

/// `acc_update_device` and `acc_update_self`. Null is an absent optional argument.
pub unsafe fn update(host: HostRange, direction: Motion, queue: Async, site: Site) -> Result<()> {
    let Some(device) = selection::current()?.device()?.filter(|_| !host.start.is_null()) else { return Ok(()) };
    // As in libgomp, an empty range is present only between two mapped bytes.
    if host.is_empty() && !is_present(host.start.minus(1).span(2))? {
        return Err(errors::of_map(map::MapError::NotPresent(host), device));
    }
    queue.session(device, site)?.update(&[Clause::data(host, Motion { present: true, ..direction })])
}

pub unsafe fn attach(at: HostAddr, queue: Async, site: Site) -> Result<()> {
    let clauses = [Clause::Attach { at, bias: 0, optional: false }];
    separate_device()?.map_or(Ok(()), |device| queue.session(device, site)?.enter(&clauses, &mut Addresses::new()))
}

pub unsafe fn detach(at: HostAddr, finalize: bool, queue: Async, site: Site) -> Result<()> {
    separate_device()?.map_or(Ok(()), |device| queue.session(device, site)?.exit(&[Clause::Detach { at, finalize }]))
}

#[inline]
pub fn is_present(host: HostRange) -> Result<bool> {
    if host.start.is_null() || host.is_empty() {
        return Ok(false);
    }
    let Some(device) = separate_device()? else { return Ok(true) };
    construct::ask_about(device, host, |map| map.entry_overlapping(host).is_some_and(|entry| entry.host.covers(host)))
}

pub fn device_address(addr: HostAddr) -> Result<DeviceAddr> {
    let Some(device) = separate_device()? else { return Ok(addr.untranslated()) };
    construct::expose(device, addr)
}

pub fn host_address(addr: DeviceAddr) -> Result<HostAddr> {
    let Some(device) = separate_device()? else { return Ok(addr.untranslated()) };
    device.with_map(|map| map.entry_at_device(addr).map_or(HostAddr::NULL, |entry| entry.to_host(addr)))
}

/// Null when there is no room.
pub fn allocate(len: usize, site: Site) -> Result<DeviceAddr> {
    match separate_device()? {
        _ if len == 0 => Ok(DeviceAddr::NULL),
        Some(device) => announced_session(device, Async::SYNC, site)?.allocate(len),
        // SAFETY: `malloc` takes any size.
        None => Ok(DeviceAddr::of(unsafe { libc::malloc(len) })),
    }
}

pub unsafe fn free(addr: DeviceAddr, site: Site) -> Result<()> {
    if addr.is_null() {
        return Ok(());
    }
    let Some(device) = separate_device()? else {
        // SAFETY: the program passes back what `allocate` gave it on the host.
        unsafe { libc::free(addr.as_ptr()) };
        return Ok(());
    };
    if let Some(entry) = device.with_map(|map| map.entry_at_device(addr).cloned())? {
        let error =
            Error::new(format_args!("acc_free was given {addr}, which is still mapped to the host's {}", entry.host));
        return Err(error.related("it was mapped at", entry.site).help("call acc_unmap_data first"));
    }
    announced_session(device, Async::SYNC, site)?.free(addr)
}

pub unsafe fn map_data(host: HostRange, addr: DeviceAddr, site: Site) -> Result<()> {
    let Some(device) = separate_device()? else {
        let is_itself = addr == host.start.untranslated();
        return if is_itself { Ok(()) } else { Err(Error::new("acc_map_data cannot map data where memory is shared")) };
    };
    if host.start.is_null() || host.is_empty() || addr.is_null() {
        return Err(if addr.is_null() {
            Error::new("acc_map_data was given a null device address")
        } else {
            bad_range(host)
        });
    }
    if let Some(entry) = device.with_map(|map| map.entry_overlapping_device(addr, host.len as u64).cloned())?
        && !entry.host.overlaps(host)
        && entry.origin != EntryOrigin::Image
    {
        let error =
            Error::new(format_args!("the device memory at {addr} is already mapped to the host's {}", entry.host));
        return Err(error.related("it was mapped at", entry.site));
    }
    Session::now(device, Model::OpenAcc, site)?
        .change(&[], |map, _, plan| map.associate(host, addr, EntryOrigin::MapData, site, plan))
}

pub fn unmap_data(addr: HostAddr, site: Site) -> Result<()> {
    let Some(device) = separate_device()? else { return Ok(()) };
    Session::now(device, Model::OpenAcc, site)?
        .change(&[], |map, _, plan| map.disassociate(addr, EntryOrigin::MapData, plan))
}

/// The `acc_memcpy` routines.
pub unsafe fn copy(route: Route, len: usize, queue: Async, site: Site) -> Result<()> {
    let device = selection::current()?.device()?;
    let [(to, to_side), (from, from_side)] = match route {
        Route::ToDevice { to, from } => [(to.untranslated(), "device"), (from, "host")],
        Route::ToHost { to, from } => [(to, "host"), (from.untranslated(), "device")],
        Route::Within { to, from } => [(to.untranslated(), "device"), (from.untranslated(), "device")],
    };
    match device {
        _ if len == 0 => {}
        _ if to.is_null() || from.is_null() => {
            let side = if to.is_null() { to_side } else { from_side };
            return Err(Error::new(format_args!("acc_memcpy was given a null {side} address")));
        }
        Some(device) => queue.session(device, site)?.copy(route, len)?,
        // SAFETY: the caller's promise. On the host a device address is a host address.
        None => unsafe { host_memory::copy(to, from.span(len)) },
    }
    Ok(())
}
