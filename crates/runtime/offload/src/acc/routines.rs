//! OpenACC's data routines. On the host, and wherever memory is shared, an address is its own device address.

use map::{Addresses, Clause, DeviceAddr, HostAddr, HostRange, Model, Motion, Origin, Site};

use super::device;
use super::profiling::Span;
use super::queues::Async;
use crate::copies::Copy;
use crate::events::Direction;
use crate::session::Session;
use crate::{Error, Result, Target, host_memory};

/// The current device, if it has memory of its own.
#[inline]
fn separate_device() -> Result<Option<&'static Target>> {
    Ok(device::current()?.target()?.filter(|target| !target.shares_host_memory()))
}

#[cold]
fn bad_range(host: HostRange) -> Error {
    Error::new(format_args!("the range of {host} is not one that can be mapped: it is empty or starts at null"))
}

/// `acc_copyin` and `acc_create`.
#[inline]
pub fn enter(host: HostRange, motion: Motion, queue: Async, site: Site) -> Result<DeviceAddr> {
    if host.start.is_null() || host.is_empty() {
        return Err(bad_range(host));
    }
    let Some(target) = separate_device()? else { return Ok(host.start.untranslated()) };
    // The routine is not told the type, so the copy is aligned as well as the original is.
    let align = map::Align(host.start.0.trailing_zeros().min(4) as u8);
    let mut addresses = Addresses::new();
    let mut session = queue.session(target, site)?;
    Span::of_routine(queue)?.into_iter().for_each(|span| span.watch(&mut session));
    session.enter(&[Clause::Data { section: host, align, motion }], &mut addresses)?;
    Ok(addresses[0])
}

/// `acc_copyout` and `acc_delete`.
#[inline]
pub fn exit(host: HostRange, motion: Motion, queue: Async, site: Site) -> Result<()> {
    let Some(target) = separate_device()?.filter(|_| !host.is_empty()) else { return Ok(()) };
    let mut session = queue.session(target, site)?;
    Span::of_routine(queue)?.into_iter().for_each(|span| span.watch(&mut session));
    session.exit(&[Clause::data(host, motion)])
}

/// `acc_update_device` and `acc_update_self`. Null is an absent optional argument.
pub fn update(host: HostRange, direction: Motion, queue: Async, site: Site) -> Result<()> {
    let Some(target) = device::current()?.target()?.filter(|_| !host.start.is_null()) else { return Ok(()) };
    // libgomp finds an empty range only between two mapped bytes, and its tests demand the error.
    if host.is_empty() && !is_present(host.start.minus(1).span(2))? {
        return Err(Error::of_map(map::MapError::NotPresent(host), target));
    }
    queue.session(target, site)?.update(&[Clause::data(host, Motion { present: true, ..direction })])
}

pub fn attach(at: HostAddr, queue: Async, site: Site) -> Result<()> {
    let clauses = [Clause::Attach { at, bias: 0, optional: false }];
    separate_device()?.map_or(Ok(()), |target| queue.session(target, site)?.enter(&clauses, &mut Addresses::new()))
}

pub fn detach(at: HostAddr, finalize: bool, queue: Async, site: Site) -> Result<()> {
    separate_device()?.map_or(Ok(()), |target| queue.session(target, site)?.exit(&[Clause::Detach { at, finalize }]))
}

#[inline]
pub fn is_present(host: HostRange) -> Result<bool> {
    if host.start.is_null() || host.is_empty() {
        return Ok(false);
    }
    let Some(target) = separate_device()? else { return Ok(true) };
    target.ask_about(host, |map| map.entry_overlapping(host).is_some_and(|entry| entry.host.covers(host)))
}

pub fn device_address(addr: HostAddr) -> Result<DeviceAddr> {
    let Some(target) = separate_device()? else { return Ok(addr.untranslated()) };
    target.expose(addr)
}

pub fn host_address(addr: DeviceAddr) -> Result<HostAddr> {
    let Some(target) = separate_device()? else { return Ok(addr.untranslated()) };
    target.with_map(|map| map.entry_at_device(addr).map_or(HostAddr::NULL, |entry| entry.to_host(addr)))
}

/// Null when there is no room.
pub fn allocate(len: usize, site: Site) -> Result<DeviceAddr> {
    match separate_device()? {
        _ if len == 0 => Ok(DeviceAddr::NULL),
        Some(target) => {
            let addr = Session::now(target, Model::OpenAcc, site)?.allocate(len)?;
            Span::of_routine(Async::SYNC)?.iter().zip(addr).for_each(|(span, addr)| span.report_allocation(addr, len));
            Ok(addr.unwrap_or_default())
        }
        // SAFETY: `malloc` takes any size.
        None => Ok(DeviceAddr::of(unsafe { libc::malloc(len) })),
    }
}

pub fn free(addr: DeviceAddr, site: Site) -> Result<()> {
    if addr.is_null() {
        return Ok(());
    }
    let Some(target) = separate_device()? else {
        // SAFETY: the program passes back what `allocate` gave it on the host.
        unsafe { libc::free(addr.as_ptr()) };
        return Ok(());
    };
    if let Some(entry) = target.with_map(|map| map.entry_at_device(addr).cloned())? {
        let error =
            Error::new(format_args!("acc_free was given {addr}, which is still mapped to the host's {}", entry.host));
        return Err(error.related("it was mapped at", entry.site).help("call acc_unmap_data first"));
    }
    Session::now(target, Model::OpenAcc, site)?.free(addr)?;
    Span::of_routine(Async::SYNC)?.iter().for_each(|span| span.report_free(addr));
    Ok(())
}

pub fn map_data(host: HostRange, addr: DeviceAddr, site: Site) -> Result<()> {
    let Some(target) = separate_device()? else {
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
    if let Some(entry) = target.with_map(|map| map.entry_overlapping_device(addr, host.len as u64).cloned())?
        && !entry.host.overlaps(host)
        && entry.origin != Origin::Image
    {
        let error =
            Error::new(format_args!("the device memory at {addr} is already mapped to the host's {}", entry.host));
        return Err(error.related("it was mapped at", entry.site));
    }
    Session::now(target, Model::OpenAcc, site)?
        .change(&[], |map, _, plan| map.associate(host, addr, Origin::MapData, site, plan))
}

pub fn unmap_data(addr: HostAddr, site: Site) -> Result<()> {
    let Some(target) = separate_device()? else { return Ok(()) };
    Session::now(target, Model::OpenAcc, site)?
        .change(&[], |map, _, plan| map.disassociate(addr, Origin::MapData, plan))
}

/// The `acc_memcpy` routines. `direction` says which of `to` and `from` is really a host address.
pub fn copy(
    direction: Direction,
    to: DeviceAddr,
    from: DeviceAddr,
    len: usize,
    queue: Async,
    site: Site,
) -> Result<()> {
    let target = device::current()?.target()?;
    if len == 0 {
        return Ok(());
    }
    if to.is_null() || from.is_null() {
        let is_host = direction == if to.is_null() { Direction::ToHost } else { Direction::ToDevice };
        return Err(Error::new(format_args!(
            "acc_memcpy was given a null {} address",
            if is_host { "host" } else { "device" }
        )));
    }
    let Some(target) = target else {
        host_memory::copy(to.untranslated(), from.untranslated().span(len));
        return Ok(());
    };
    queue.session(target, site)?.copy(Copy { direction, to, from, len })
}
