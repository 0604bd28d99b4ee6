//! Which device a thread's OpenACC constructs go to, and starting and stopping it.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use device::{DeviceType, Error, Result};
use events::openacc::{Construct, Kind, Step};
use map::{Model, Site};
use sys::fork::Inherited;

use super::announce;
use crate::construct::Session;
use crate::devices;
use crate::state::DeviceState;
use crate::transfer::Owner;

fn checked(asked: DeviceType) -> Result<DeviceType> {
    use DeviceType as Type;
    match asked {
        Type::NONE | Type::DEFAULT | Type::HOST | Type::NOT_HOST | Type::NVIDIA | Type::RADEON => Ok(asked),
        Type(number) => Err(Error::new(format_args!("{number} is not an OpenACC device type"))),
    }
}

/// The type that `asked` stands for here, if there is such a device.
fn available(asked: DeviceType) -> Option<DeviceType> {
    match asked {
        DeviceType::HOST => Some(asked),
        DeviceType::DEFAULT => {
            settings().device_type.map_or_else(|| devices::device_type().or(Some(DeviceType::HOST)), available)
        }
        DeviceType::NOT_HOST | DeviceType::NVIDIA | DeviceType::RADEON => {
            devices::ask_for_gpu();
            match devices::device_type()? {
                own if asked == own || asked == DeviceType::NOT_HOST => Some(own),
                own => (own == DeviceType::NOT_HOST).then_some(asked),
            }
        }
        _ => None,
    }
}

fn required(asked: DeviceType) -> Result<DeviceType> {
    available(checked(asked)?).ok_or_else(|| {
        let name = match settings().device_type.filter(|_| asked == DeviceType::DEFAULT).unwrap_or(asked) {
            DeviceType::NVIDIA => "nvidia",
            DeviceType::RADEON => "radeon",
            DeviceType::NOT_HOST => "not_host",
            _ => "none",
        };
        Error::new(format_args!("there is no OpenACC device of type {name}"))
            .help("`ferry run` supplies one, and `ferry devices` lists them")
    })
}

fn count_of(device_type: DeviceType) -> usize {
    if device_type == DeviceType::HOST { 1 } else { devices::count() }
}

struct Settings {
    device_type: Option<DeviceType>,
    device_number: Option<usize>,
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
    })
}

fn default_number() -> usize {
    settings().device_number.unwrap_or_else(devices::usual)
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
            number if number < count_of(device_type) => Ok(Self { device_type, number }),
            number => Err(Error::new(format_args!(
                "OpenACC device {number} is out of range: the numbers run from 0 to {}",
                count_of(device_type) - 1
            ))),
        }
    }

    /// A construct on this device, if a tool is listening.
    #[inline]
    pub(super) fn announce(self, kind: Kind) -> Option<Construct> {
        announce::construct(kind, self.device_type, self.number)
    }

    /// `None` is the host.
    #[inline]
    pub(crate) fn device(self) -> Result<Option<&'static DeviceState>> {
        if self.device_type == DeviceType::HOST { Ok(None) } else { devices::open(self.number).map(Some) }
    }
}

/// What a thread that has made no choice gets: the first choice that any thread made.
static FIRST_SELECTION: Inherited<Option<Selection>> = Inherited::new(None);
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
    selected().or_else(|| FIRST_SELECTION.with(|first| *first))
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
        None => start(DeviceType::DEFAULT, None, Kind::Parallel),
    }
}

fn start(asked: DeviceType, number: Option<usize>, kind: Kind) -> Result<Selection> {
    let selection = Selection::of(required(asked)?, number)?;
    let was_starting = IS_STARTING.replace(true);
    start_tools();
    let mut construct = announce::construct(kind, asked, selection.number).filter(|_| !was_starting);
    let outcome = announce::step(&mut construct, Step::DeviceInit, kind == Kind::Parallel, |_| select(selection));
    IS_STARTING.set(was_starting);
    outcome
}

fn start_tools() {
    devices::setup().into_iter().for_each(|setup| (setup.start_openacc_tools)());
}

fn select(selection: Selection) -> Result<Selection> {
    start_tools();
    if let Some(device) = selection.device()?.filter(|device| !device.has_ended()) {
        device.refresh_images()?;
        device.backend().make_current()?;
    }
    FIRST_SELECTION.with(|first| *first = first.or(Some(selection)));
    SELECTION.set(Some((selection, EPOCH.load(Ordering::Relaxed))));
    Ok(selection)
}

pub fn init(device_type: DeviceType) -> Result<()> {
    let wanted = required(device_type)?;
    let is_host = |device_type| device_type == DeviceType::HOST;
    let is_active = selected_by_anyone().is_some_and(|active| is_host(active.device_type) == is_host(wanted));
    if IS_INITIALIZED_BY_HAND.swap(true, Ordering::Relaxed) && is_active {
        return Err(Error::new("acc_init was called for a device that is already active"));
    }
    start(device_type, None, Kind::RuntimeApi).map(drop)
}

pub fn shutdown(device_type: DeviceType, site: Site) -> Result<()> {
    let device_type = required(device_type)?;
    if super::constructs::is_in_data_region() {
        return Err(Error::new("acc_shutdown was called inside a data region"));
    }
    let is_open = devices::open_devices().next().is_some() || device_type == DeviceType::HOST;
    if FIRST_SELECTION.with(Option::take).is_none() || !is_open {
        return Err(Error::new("acc_shutdown was called, but no device of that type is active"));
    }
    EPOCH.fetch_add(1, Ordering::Relaxed);
    IS_INITIALIZED_BY_HAND.store(false, Ordering::Relaxed);
    for device in devices::open_devices().filter(|_| device_type != DeviceType::HOST) {
        crate::order::wait_all(device)?;
        Session::now(device, Model::OpenAcc, site)?.change(&[], |map, _, plan| {
            map.clear(plan);
            Ok(())
        })?;
        device.trim();
    }
    Ok(())
}

pub fn count(device_type: DeviceType) -> Result<usize> {
    Ok(available(checked(device_type)?).map_or(0, count_of))
}

pub fn set_type(device_type: DeviceType) -> Result<()> {
    let wanted = required(device_type)?;
    let kept = selected().filter(|selection| selection.device_type == wanted).map(|selection| selection.number);
    select(Selection::of(wanted, kept)?).map(drop)
}

pub fn current_type() -> Result<DeviceType> {
    match selected_by_anyone() {
        _ if IS_STARTING.get() => Ok(DeviceType::NONE),
        Some(selection) => Ok(selection.device_type),
        None => required(DeviceType::DEFAULT),
    }
}

/// A negative number asks for the default. Type `none` keeps the thread's type.
pub fn set_number(number: i32, device_type: DeviceType) -> Result<()> {
    let device_type = if device_type == DeviceType::NONE { current_type()? } else { required(device_type)? };
    select(Selection::of(device_type, usize::try_from(number).ok())?).map(drop)
}

pub fn current_number(device_type: DeviceType) -> Result<usize> {
    let is_host = required(device_type)? == DeviceType::HOST;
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
        let device_type = available(checked(device_type)?);
        device_type.zip(usize::try_from(number).ok()).and_then(|(it, number)| Selection::of(it, Some(number)).ok())
    };
    let device = selection.map(Selection::device).transpose()?;
    let text = |text| Property::Text(Some(text));
    Ok(match (device, property & TEXT != 0, property & !TEXT) {
        (Some(Some(device)), false, 1) => Property::Number(device.memory_use()?.total as usize),
        (Some(Some(device)), false, 2) => Property::Number(device.memory_use()?.free as usize),
        (Some(Some(device)), true, 1) => text(&device.backend().traits().name),
        (Some(Some(device)), true, 2) => text(&device.backend().traits().vendor),
        (Some(Some(device)), true, 3) => text(&device.backend().traits().driver),
        // What libgomp answers for the host, which programs compare with.
        (Some(None), true, 1) => text(c"GOMP"),
        (Some(None), true, 2) => text(c"GNU"),
        (Some(None), true, 3) => text(c"1.0"),
        (_, true, _) => Property::Text(None),
        (_, false, _) => Property::Number(0),
    })
}
