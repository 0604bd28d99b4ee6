//! Which device a thread's OpenACC constructs go to, and starting and stopping it.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use map::{Model, Site};

use super::profiling::{self, Construct, EventKind};
use crate::backend::Vendor;
use crate::session::Session;
use crate::{Error, Result, Target, devices, lock};

/// `acc_device_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceType(pub i32);

impl DeviceType {
    pub const CURRENT: Self = Self(-1);
    pub const NONE: Self = Self(0);
    pub const DEFAULT: Self = Self(1);
    pub const HOST: Self = Self(2);
    pub const NOT_HOST: Self = Self(4);
    pub const NVIDIA: Self = Self(5);
    pub const RADEON: Self = Self(8);

    fn checked(self) -> Result<Self> {
        match self {
            Self::NONE | Self::DEFAULT | Self::HOST | Self::NOT_HOST | Self::NVIDIA | Self::RADEON => Ok(self),
            Self(number) => Err(Error::new(format_args!("{number} is not an OpenACC device type"))),
        }
    }

    /// The type that this one stands for here, if there is such a device. The twin answers to every vendor's name.
    fn available(self) -> Option<Self> {
        if matches!(self, Self::NOT_HOST | Self::NVIDIA | Self::RADEON) {
            devices::ask_for_gpu();
        }
        let own = || {
            devices::vendor().map(|vendor| match vendor {
                Vendor::Twin => Self::NOT_HOST,
                Vendor::Nvidia => Self::NVIDIA,
                Vendor::Radeon => Self::RADEON,
            })
        };
        match self {
            Self::HOST => Some(self),
            Self::DEFAULT => settings().device_type.map_or_else(|| own().or(Some(Self::HOST)), Self::available),
            Self::NOT_HOST => own(),
            Self::NVIDIA | Self::RADEON => own().filter(|&own| own == self || own == Self::NOT_HOST).map(|_| self),
            _ => None,
        }
    }

    fn required(self) -> Result<Self> {
        self.checked()?.available().ok_or_else(|| {
            let asked = if self == Self::DEFAULT { settings().device_type.unwrap_or(self) } else { self };
            let name = match asked {
                Self::NVIDIA => "nvidia",
                Self::RADEON => "radeon",
                Self::NOT_HOST => "not_host",
                _ => "none",
            };
            Error::new(format_args!("there is no OpenACC device of type {name}"))
                .help("`ferry run` supplies one, and `ferry devices` lists them")
        })
    }

    fn count(self) -> usize {
        if self == Self::HOST { 1 } else { devices::count() }
    }
}

struct Settings {
    device_type: Option<DeviceType>,
    device_number: Option<usize>,
    dimensions: [u32; 3],
}

fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    let device_type = |text: &str| match text.to_ascii_lowercase().as_str() {
        "host" => Some(DeviceType::HOST),
        "not_host" | "twin" => Some(DeviceType::NOT_HOST),
        "nvidia" | "nvptx" => Some(DeviceType::NVIDIA),
        "radeon" | "gcn" => Some(DeviceType::RADEON),
        _ => None,
    };
    SETTINGS.get_or_init(|| Settings {
        device_type: sys::env::setting("ACC_DEVICE_TYPE", device_type),
        device_number: sys::env::setting("ACC_DEVICE_NUM", |text| text.parse().ok()),
        dimensions: sys::env::setting("GOMP_OPENACC_DIM", parse_dimensions).unwrap_or_default(),
    })
}

fn default_number() -> usize {
    settings().device_number.unwrap_or_else(devices::usual)
}

/// `gangs:workers:vector`, where any may be left out.
fn parse_dimensions(text: &str) -> Option<[u32; 3]> {
    let mut dimensions = [0; 3];
    for (index, part) in text.split(':').map(str::trim).enumerate() {
        *dimensions.get_mut(index)? = if part.is_empty() { 0 } else { part.parse().ok()? };
    }
    Some(dimensions)
}

/// `GOMP_OPENACC_DIM`, with 0 for what it leaves open.
pub fn default_dimensions() -> [u32; 3] {
    settings().dimensions
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selection {
    pub device_type: DeviceType,
    pub number: usize,
}

impl Selection {
    fn of(device_type: DeviceType, number: Option<usize>) -> Result<Self> {
        let default = if device_type == DeviceType::HOST { 0 } else { default_number() };
        match number.unwrap_or(default) {
            number if number < device_type.count() => Ok(Self { device_type, number }),
            number => Err(Error::new(format_args!(
                "OpenACC device {number} is out of range: the numbers run from 0 to {}",
                device_type.count() - 1
            ))),
        }
    }

    /// `None` is the host.
    #[inline]
    pub(crate) fn target(self) -> Result<Option<&'static Target>> {
        if self.device_type == DeviceType::HOST { Ok(None) } else { devices::target(self.number).map(Some) }
    }
}

/// What a thread that has made no choice gets: the first choice that any thread made.
static FIRST_SELECTION: Mutex<Option<Selection>> = Mutex::new(None);
/// Raised by `acc_shutdown`, which undoes every thread's choice.
static EPOCH: AtomicU32 = AtomicU32::new(0);
static IS_INITIALIZED_BY_HAND: AtomicBool = AtomicBool::new(false);

thread_local! {
    static SELECTION: Cell<Option<(Selection, u32)>> = const { Cell::new(None) };
    /// The profiling interface's callbacks may ask about the device while it is being started.
    static IS_STARTING: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn selected() -> Option<Selection> {
    SELECTION.get().filter(|&(_, epoch)| epoch == EPOCH.load(Ordering::Relaxed)).map(|(selection, _)| selection)
}

fn selected_by_anyone() -> Option<Selection> {
    selected().or_else(|| *lock(&FIRST_SELECTION))
}

/// This thread's device, which is started if need be.
#[inline]
pub(crate) fn current() -> Result<Selection> {
    selected().map_or_else(select_default, Ok)
}

#[cold]
fn select_default() -> Result<Selection> {
    match selected_by_anyone() {
        Some(selection) => select(selection),
        None => start(DeviceType::DEFAULT, None, Construct::Parallel),
    }
}

fn start(asked: DeviceType, number: Option<usize>, construct: Construct) -> Result<Selection> {
    let selection = Selection::of(asked.required()?, number)?;
    let shown = Selection { device_type: asked, ..selection };
    let was_starting = IS_STARTING.replace(true);
    let mut span = profiling::Span::new(shown, construct).filter(|_| !was_starting);
    let implicit = construct == Construct::Parallel;
    let outcome = profiling::around(&mut span, EventKind::DEVICE_INIT, implicit, |_| select(selection));
    IS_STARTING.set(was_starting);
    outcome
}

fn select(selection: Selection) -> Result<Selection> {
    if let Some(target) = selection.target()?.filter(|target| !target.has_ended()) {
        target.refresh_images()?;
        target.device().make_current()?;
    }
    lock(&FIRST_SELECTION).get_or_insert(selection);
    SELECTION.set(Some((selection, EPOCH.load(Ordering::Relaxed))));
    Ok(selection)
}

pub fn init(device_type: DeviceType) -> Result<()> {
    let wanted = device_type.required()?;
    let is_host = |device_type| device_type == DeviceType::HOST;
    let is_active = selected_by_anyone().is_some_and(|active| is_host(active.device_type) == is_host(wanted));
    if IS_INITIALIZED_BY_HAND.swap(true, Ordering::Relaxed) && is_active {
        return Err(Error::new("acc_init was called for a device that is already active"));
    }
    start(device_type, None, Construct::RuntimeApi).map(drop)
}

pub fn shutdown(device_type: DeviceType, site: Site) -> Result<()> {
    let device_type = device_type.required()?;
    if super::constructs::is_in_data_region() {
        return Err(Error::new("acc_shutdown was called inside a data region"));
    }
    let is_open = devices::open_targets().next().is_some() || device_type == DeviceType::HOST;
    if lock(&FIRST_SELECTION).take().is_none() || !is_open {
        return Err(Error::new("acc_shutdown was called, but no device of that type is active"));
    }
    EPOCH.fetch_add(1, Ordering::Relaxed);
    IS_INITIALIZED_BY_HAND.store(false, Ordering::Relaxed);
    for target in devices::open_targets().filter(|_| device_type != DeviceType::HOST) {
        crate::order::wait_all(target)?;
        Session::now(target, Model::OpenAcc, site)?.change(&[], |map, _, plan| {
            map.clear(plan);
            Ok(())
        })?;
        target.trim();
    }
    Ok(())
}

pub fn count(device_type: DeviceType) -> Result<usize> {
    Ok(device_type.checked()?.available().map_or(0, DeviceType::count))
}

pub fn set_type(device_type: DeviceType) -> Result<()> {
    let wanted = device_type.required()?;
    let kept = selected().filter(|selection| selection.device_type == wanted).map(|selection| selection.number);
    select(Selection::of(wanted, kept)?).map(drop)
}

pub fn current_type() -> Result<DeviceType> {
    match selected_by_anyone() {
        _ if IS_STARTING.get() => Ok(DeviceType::NONE),
        Some(selection) => Ok(selection.device_type),
        None => DeviceType::DEFAULT.required(),
    }
}

/// A negative number asks for the default. Type `none` keeps the thread's type.
pub fn set_number(number: i32, device_type: DeviceType) -> Result<()> {
    let device_type = if device_type == DeviceType::NONE { current_type()? } else { device_type.required()? };
    select(Selection::of(device_type, usize::try_from(number).ok())?).map(drop)
}

pub fn current_number(device_type: DeviceType) -> Result<usize> {
    let is_host = device_type.required()? == DeviceType::HOST;
    let active = selected_by_anyone().filter(|active| (active.device_type == DeviceType::HOST) == is_host);
    Ok(active.map_or(if is_host { 0 } else { default_number() }, |active| active.number))
}

/// `acc_on_device`, for the calls that the compiler has not folded.
pub fn is_running_on(device_type: DeviceType) -> bool {
    match devices::inside() {
        Some(_) => device_type == DeviceType::NOT_HOST,
        None => matches!(device_type, DeviceType::HOST | DeviceType::NONE),
    }
}

pub enum Property {
    Number(usize),
    Text(Option<&'static CStr>),
}

/// A property of a device that does not exist, or an unknown one, is 0 or null.
pub fn property(number: i32, device_type: DeviceType, property: i32) -> Result<Property> {
    const TEXT: i32 = 0x10000;
    let selection = if device_type == DeviceType::CURRENT {
        Some(current()?)
    } else {
        let device_type = device_type.checked()?.available();
        device_type.zip(usize::try_from(number).ok()).and_then(|(it, number)| Selection::of(it, Some(number)).ok())
    };
    let target = selection.map(Selection::target).transpose()?;
    let text = |text| Property::Text(Some(text));
    Ok(match (target, property & TEXT != 0, property & !TEXT) {
        (Some(Some(target)), false, 1) => Property::Number(target.memory_use()?.total as usize),
        (Some(Some(target)), false, 2) => Property::Number(target.memory_use()?.free as usize),
        (Some(Some(target)), true, 1) => text(&target.device().traits().name),
        (Some(Some(target)), true, 2) => text(&target.device().traits().vendor),
        (Some(Some(target)), true, 3) => text(&target.device().traits().driver),
        // What libgomp answers for the host, which programs compare with.
        (Some(None), true, 1) => text(c"GOMP"),
        (Some(None), true, 2) => text(c"GNU"),
        (Some(None), true, 3) => text(c"1.0"),
        (_, true, _) => Property::Text(None),
        (_, false, _) => Property::Number(0),
    })
}

#[cfg(test)]
mod tests {
    use super::parse_dimensions;

    #[test]
    fn any_dimension_may_be_left_out() {
        assert_eq!(parse_dimensions("8"), Some([8, 0, 0]));
        assert_eq!(parse_dimensions(": 4 :32"), Some([0, 4, 32]));
        assert_eq!(parse_dimensions("1:2:3:4"), None);
        assert_eq!(parse_dimensions("many"), None);
    }
}
