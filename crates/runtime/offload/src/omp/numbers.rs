//! OpenMP's device numbers, and what `OMP_TARGET_OFFLOAD` makes of them.

use std::ffi::CStr;

use device::{Error, Result};
use sched::target::{DEFAULT_DEVICE, INITIAL_DEVICE, INVALID_DEVICE, OffloadPolicy, offload_policy};

use crate::devices;
use crate::state::DeviceState;
use crate::transfer::Owner;

const HOST_UID: &CStr = c"OMP_INITIAL_DEVICE";

/// The device of a construct, as GCC passes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConstructDevice(pub i32);

impl ConstructDevice {
    const UNSPECIFIED: Self = Self(-1);
    /// `if(false)` or `omp_initial_device` on the host, and `ancestor` on a device.
    pub const HOST: Self = Self(-2);

    /// `None` is the host.
    #[inline(always)]
    pub(crate) fn resolve(self) -> Result<Option<&'static DeviceState>> {
        match self {
            Self::HOST => Ok(None),
            Self::UNSPECIFIED => resolve(DEFAULT_DEVICE).map(Resolved::device),
            Self(number) => resolve(number).map(Resolved::device),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Resolved {
    Host,
    Device(&'static DeviceState),
    /// Constructs run on the host, and routines fail.
    Unknown,
}

impl Resolved {
    #[inline]
    pub fn device(self) -> Option<&'static DeviceState> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }
}

/// A device number as the routines take it.
#[inline(always)]
pub(crate) fn resolve(asked: i32) -> Result<Resolved> {
    let number = if asked == DEFAULT_DEVICE {
        sched::target::default_device().unwrap_or_else(|| devices::usual() as i32)
    } else {
        asked
    };
    devices::open_device(number as usize).map_or_else(|| resolve_slowly(asked), |device| Ok(Resolved::Device(device)))
}

fn resolve_slowly(asked: i32) -> Result<Resolved> {
    let number = if asked == DEFAULT_DEVICE { default_device() } else { asked };
    if (number as usize) < devices::count() {
        return devices::open(number as usize).map(Resolved::Device);
    }
    let is_mandatory = offload_policy() == OffloadPolicy::Mandatory && devices::inside().is_none();
    match number {
        INVALID_DEVICE if is_mandatory && asked == DEFAULT_DEVICE && count() == 0 => Err(mandatory(0)),
        INVALID_DEVICE => Err(Error::new("the device number is omp_invalid_device")),
        _ if number == INITIAL_DEVICE || number == count() || devices::inside().is_some() => Ok(Resolved::Host),
        _ if is_mandatory => Err(mandatory(number)),
        _ => Ok(Resolved::Unknown),
    }
}

#[cold]
fn mandatory(number: i32) -> Error {
    devices::no_such_device(number).note("OMP_TARGET_OFFLOAD is mandatory, so the host may not stand in")
}

/// `omp_get_num_devices`, which is also the host's own number.
#[inline]
pub fn count() -> i32 {
    devices::inside().map_or_else(|| devices::count() as i32, |inside| inside.count)
}

/// `omp_get_device_num`.
pub fn current() -> i32 {
    devices::inside().map_or_else(count, |inside| inside.number)
}

#[inline]
pub fn default_device() -> i32 {
    sched::target::default_device().unwrap_or_else(|| {
        if count() == 0 && offload_policy() == OffloadPolicy::Mandatory {
            INVALID_DEVICE
        } else {
            devices::usual() as i32
        }
    })
}

pub fn set_default_device(number: i32) {
    if number != DEFAULT_DEVICE {
        sched::target::set_default_device(number);
    }
}

pub fn uid(number: i32) -> Result<Option<&'static CStr>> {
    let number = if number == DEFAULT_DEVICE { default_device() } else { number };
    if number < INITIAL_DEVICE || number > count() || devices::inside().is_some() {
        return Ok(None);
    }
    Ok(match resolve(number)? {
        Resolved::Device(device) => device.backend().traits().uid.as_deref(),
        _ => Some(HOST_UID),
    })
}

pub fn with_uid(wanted: &[u8]) -> Result<i32> {
    if wanted == HOST_UID.to_bytes() {
        return Ok(INITIAL_DEVICE);
    }
    for number in 0..devices::count() as i32 {
        if uid(number)?.is_some_and(|uid| uid.to_bytes() == wanted) {
            return Ok(number);
        }
    }
    Ok(INVALID_DEVICE)
}

/// `omp_pause_resource` for a device: gives its pooled memory back. Mapped data stays, which both kinds of pause allow.
pub fn pause(number: i32) -> bool {
    devices::open_devices().filter(|device| device.number as i32 == number).for_each(DeviceState::trim);
    (0..count()).contains(&number)
}
