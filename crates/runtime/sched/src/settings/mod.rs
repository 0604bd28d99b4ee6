//! The `OMP_*` and `GOMP_*` variables, read once.

mod devices;
mod display;
pub(crate) mod format;
mod icvs;
mod places;
mod stacks;
mod values;
mod variable;

pub use devices::*;
pub use display::display;
pub use icvs::*;
pub(crate) use places::runs;

use crate::allocator::{self, AllocatorSetting};
use crate::sync::hierarchy::Location;
use places::Places;
use stacks::Stacks;
use std::sync::OnceLock;
use sys::env::{parse_bool, parse_keyword};
use sys::{cpus, diagnostics};
use values::{count, list, positive};
use variable::{Environment, Variable};

const DEFAULT_SPIN_COUNT: u64 = 300_000;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

const BOOLEAN: &str = "true or false";
const POSITIVE: &str = "a positive whole number";
const COUNT: &str = "a whole number, 0 or more";
const SIZE: &str = "a size of 16K or more, such as 512K or 16M";

/// Each row is a field, and the method of [`Environment`] that reads it.
macro_rules! variables {
    ($($field:ident: $type:ty = $read:ident $arguments:tt;)+) => {
        pub struct Settings {
            /// The device that this process is, if it is not the host.
            device: Option<u32>,
            $($field: Variable<$type>,)+
            /// Worked out at first use, since that reads files.
            derived: OnceLock<Derived>,
        }

        impl Settings {
            fn read(from: &mut Environment, device: Option<u32>) -> Self {
                Self { device, $($field: from.$read $arguments,)+ derived: OnceLock::new() }
            }
        }
    };
}

variables! {
    dynamic: bool = read("OMP_DYNAMIC", BOOLEAN, parse_bool);
    nested: bool = read("OMP_NESTED", BOOLEAN, parse_bool);
    threads: Vec<u32> =
        read("OMP_NUM_THREADS", "positive whole numbers, such as 8 or 4,2", |text| list(text, positive));
    schedule: RuntimeSchedule =
        read("OMP_SCHEDULE", "static, dynamic, guided or auto, as in dynamic,4", values::schedule);
    bindings: Vec<ProcBind> =
        read("OMP_PROC_BIND", "true, false, or a list of primary, close and spread", values::bindings);
    places: Places = read("OMP_PLACES", places::PLACES_SYNTAX, places::parse_places);
    cpu_affinity: Places = read("GOMP_CPU_AFFINITY", places::CPU_LIST_SYNTAX, places::parse_cpu_affinity);
    stack_size: usize = read("OMP_STACKSIZE", SIZE, values::stack_size);
    gnu_stack_size: usize = read("GOMP_STACKSIZE", SIZE, values::stack_size);
    wait_policy: u64 = read("OMP_WAIT_POLICY", "active or passive", |text| parse_keyword(text, values::WAIT_POLICIES));
    spin_count: u64 = read("GOMP_SPINCOUNT", "a count such as 0 or 300k, or infinite", values::spin_count);
    thread_limit: u32 = read("OMP_THREAD_LIMIT", POSITIVE, positive);
    max_active_levels: u32 = read("OMP_MAX_ACTIVE_LEVELS", COUNT, count);
    teams: u32 = read("OMP_NUM_TEAMS", POSITIVE, positive);
    teams_thread_limit: u32 = read("OMP_TEAMS_THREAD_LIMIT", POSITIVE, positive);
    cancellation: bool = read("OMP_CANCELLATION", BOOLEAN, parse_bool);
    default_device: i32 = read("OMP_DEFAULT_DEVICE", "a device number", |text| Some(count(text)? as i32));
    max_task_priority: u32 = read("OMP_MAX_TASK_PRIORITY", COUNT, count);
    display_affinity: bool = read("OMP_DISPLAY_AFFINITY", BOOLEAN, parse_bool);
    affinity_format: String = read_raw("OMP_AFFINITY_FORMAT", format::FORMAT_SYNTAX, format::parse_format);
    allocator: AllocatorSetting = read_raw("OMP_ALLOCATOR", allocator::ALLOCATOR_SYNTAX, AllocatorSetting::parse);
    offload_policy: OffloadPolicy =
        read("OMP_TARGET_OFFLOAD", "default, mandatory or disabled", |text| parse_keyword(text, values::OFFLOAD_POLICIES));
    display: Option<bool> = read("OMP_DISPLAY_ENV", "true, false or verbose", values::display);
    debug: bool = read("GOMP_DEBUG", "0 or 1", parse_bool);
}

/// What a fork or a task needs, ready to hand.
struct Derived {
    icvs: Icvs,
    threads: Vec<u32>,
    bindings: Vec<ProcBind>,
    places: Places,
    /// Only large teams need them.
    locations: OnceLock<Vec<Location>>,
    display_affinity: bool,
    max_task_priority: u32,
    stacks: Stacks,
}

#[inline]
pub fn get() -> &'static Settings {
    SETTINGS.get_or_init(|| Settings::from_process(None))
}

/// Makes this process take a device's settings, and leave complaints about them to the host. It must come before
/// any other call.
pub fn become_device(number: u32) {
    SETTINGS.get_or_init(|| Settings::from_process(Some(number)));
}

/// What a process with these variables would be warned about. Its own settings stay as they are.
pub fn warnings_about(variables: &[(String, String)]) -> Vec<String> {
    let mut environment = Environment { variables: variables.to_vec(), warnings: Vec::new() };
    Settings::read(&mut environment, None).derive();
    environment.warnings
}

impl Settings {
    #[cold]
    fn from_process(device: Option<u32>) -> Self {
        let is_ours = |name: &[u8]| name.starts_with(b"OMP_") || name.starts_with(b"GOMP_");
        let variables = std::env::vars_os()
            .filter(|(name, _)| is_ours(name.as_encoded_bytes()))
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let mut environment = Environment { variables: variables.collect(), warnings: Vec::new() };
        let settings = Self::read(&mut environment, device);
        if device.is_none() {
            environment.warnings.iter().for_each(diagnostics::warn);
        }
        settings
    }

    #[inline]
    fn derived(&self) -> &Derived {
        self.derived.get_or_init(|| self.derive())
    }

    #[cold]
    fn derive(&self) -> Derived {
        let device = self.device;
        let threads = self.threads.get(device).cloned().unwrap_or_else(|| vec![cpus::usable_cores() as u32]);
        let named_places = self.places.get(device).or(self.cpu_affinity.get(device));
        let implied = if named_places.is_some() { ProcBind::True } else { ProcBind::False };
        let bindings = self.bindings.get(device).cloned().unwrap_or_else(|| vec![implied]);
        let nests = self.nested.get(device).copied().unwrap_or(threads.len() > 1 || bindings.len() > 1);
        let levels = self.max_active_levels.get(device).copied().unwrap_or(if nests { u32::MAX } else { 1 });
        let default_device = self.default_device.get_or_hosts(device).copied();
        let icvs = Icvs {
            allocator: self.allocator.get(device).map_or(allocator::DEFAULT_ALLOCATOR, |setting| setting.handle),
            threads: threads[0],
            thread_limit: self.thread_limit.get(device).copied().unwrap_or(UNLIMITED),
            schedule: self.schedule.get(device).copied().unwrap_or_default(),
            default_device: default_device.unwrap_or(0),
            has_default_device: default_device.is_some(),
            max_active_levels: levels.try_into().unwrap_or(SUPPORTED_ACTIVE_LEVELS),
            dynamic: self.dynamic.get(device) == Some(&true),
            bind: bindings[0],
        };
        let places = match icvs.bind {
            ProcBind::False => Places::new(),
            _ => named_places.cloned().unwrap_or_else(places::default_places),
        };
        let display_affinity = self.display_affinity.get_or_hosts(device) == Some(&true);
        let max_task_priority = self.max_task_priority.get_or_hosts(device).copied().unwrap_or(0);
        Derived {
            icvs,
            threads,
            bindings,
            places,
            locations: OnceLock::new(),
            display_affinity,
            max_task_priority,
            stacks: Stacks::new(self.stack_size(), device.is_some()),
        }
    }

    #[inline]
    pub(crate) fn initial_icvs(&self) -> Icvs {
        self.derived().icvs
    }

    /// The ICVs of an implicit task at `level` whose parent has `icvs`.
    #[inline]
    pub(crate) fn icvs_at_level(&self, icvs: Icvs, level: u32) -> Icvs {
        let Derived { threads, bindings, .. } = self.derived();
        let threads = threads.get(level as usize).copied().unwrap_or(icvs.threads);
        Icvs { threads, bind: bindings.get(level as usize).copied().unwrap_or(icvs.bind), ..icvs }
    }

    /// Empty if threads are not bound.
    #[inline]
    pub(crate) fn places(&self) -> &Places {
        &self.derived().places
    }

    pub(crate) fn locations_of_places(&self) -> &[Location] {
        self.derived().locations.get_or_init(|| places::locations(self.places()))
    }

    #[inline]
    pub(crate) fn displays_affinity(&self) -> bool {
        self.derived().display_affinity
    }

    pub(crate) fn affinity_format(&self) -> &str {
        self.affinity_format.get(self.device).map_or(format::DEFAULT_FORMAT, String::as_str)
    }

    pub fn max_task_priority(&self) -> u32 {
        self.derived().max_task_priority
    }

    pub fn cancellation(&self) -> bool {
        self.cancellation.get_or_hosts(self.device) == Some(&true)
    }

    pub(crate) fn is_device(&self) -> bool {
        self.device.is_some()
    }

    /// `GOMP_DEBUG`
    pub fn is_debugging(&self) -> bool {
        self.debug.get_or_hosts(self.device) == Some(&true)
    }

    pub(crate) fn stack_size(&self) -> Option<usize> {
        self.stack_size.get_or_hosts(self.device).or(self.gnu_stack_size.get_or_hosts(self.device)).copied()
    }

    pub(crate) fn stacks(&self) -> Stacks {
        self.derived().stacks
    }

    pub(crate) fn spin_count(&self) -> u64 {
        let count = self.spin_count.get_or_hosts(self.device).or(self.wait_policy.get_or_hosts(self.device));
        count.copied().unwrap_or(DEFAULT_SPIN_COUNT)
    }

    pub(crate) fn teams(&self) -> u32 {
        self.teams.get(self.device).copied().unwrap_or(0)
    }

    pub(crate) fn teams_thread_limit(&self) -> u32 {
        self.teams_thread_limit.get(self.device).copied().unwrap_or(0)
    }

    pub(crate) fn offload_policy(&self) -> OffloadPolicy {
        self.offload_policy.get_or_hosts(self.device).copied().unwrap_or_default()
    }

    pub(crate) fn device_icvs(&self, number: u32) -> DeviceIcvs {
        let count = |variable: &Variable<u32>| variable.get(Some(number)).map_or(0, |&count| count as i32);
        DeviceIcvs {
            num_teams: count(&self.teams),
            teams_thread_limit: count(&self.teams_thread_limit),
            default_device: self.default_device.get_or_hosts(Some(number)).copied(),
            stack_size: self.stack_size.get(Some(number)).copied().unwrap_or(0),
        }
    }

    /// Whether `OMP_DISPLAY_ENV` asks for the settings, and if so whether for all of them.
    pub(crate) fn display_at_start(&self) -> Option<bool> {
        *self.display.get(None).filter(|_| self.device.is_none())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)], device: Option<u32>) -> (Settings, Vec<String>) {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut environment = Environment { variables, warnings: Vec::new() };
        (Settings::read(&mut environment, device), environment.warnings)
    }

    #[test]
    fn a_device_takes_the_most_specific_form() {
        let variables = [
            ("OMP_NUM_TEAMS", "1"),
            ("OMP_NUM_TEAMS_ALL", "2"),
            ("OMP_NUM_TEAMS_DEV", "3"),
            ("OMP_NUM_TEAMS_DEV_7", "4"),
        ];
        let teams = |variables, device| read(variables, device).0.teams();
        assert_eq!([None, Some(0), Some(7)].map(|device| teams(&variables, device)), [1, 3, 4]);
        assert_eq!(
            [teams(&variables[..1], Some(0)), teams(&variables[..2], Some(0)), teams(&variables[1..], None)],
            [0, 2, 2]
        );
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let (settings, warnings) = read(
            &[
                ("OMP_NUM_THREADS", "\" 4 , 2 \"\r"),
                ("OMP_SCHEDULE", " Monotonic : GUIDED , 8\r"),
                ("OMP_STACKSIZE", "16 M"),
                ("GOMP_SPINCOUNT", "2 k"),
                ("OMP_DYNAMIC", "'True'"),
            ],
            None,
        );
        let icvs = settings.initial_icvs();
        assert_eq!(warnings, [""; 0]);
        assert_eq!((icvs.threads, settings.icvs_at_level(icvs, 1).threads, icvs.max_active_levels), (4, 2, 255));
        assert_eq!(icvs.schedule, RuntimeSchedule::new(ScheduleKind::Guided, 8, true));
        assert_eq!((settings.stack_size(), settings.spin_count(), icvs.dynamic), (Some(16 << 20), 2000, true));
    }

    #[test]
    fn a_bad_value_gets_one_warning_and_the_default() {
        let defaults = read(&[], None).0.initial_icvs();
        for bad in [
            ("OMP_NUM_THREADS", "4,0"),
            ("OMP_NUM_THREADS", ""),
            ("OMP_NUM_THREADS", "99999999999"),
            ("OMP_NUM_THREADS_DEV_01", "3"),
            ("OMP_SCHEDULE", "dynamic,-1"),
            ("OMP_PROC_BIND", "true,close"),
            ("OMP_PLACES", "{99999}"),
            ("OMP_ALLOCATOR", "omp_default_mem_space:alignment=3"),
            ("OMP_THREAD_LIMIT", "0"),
        ] {
            let (settings, warnings) = read(&[bad], None);
            assert!(matches!(&warnings[..], [warning] if warning.contains(bad.0)), "{bad:?}: {warnings:?}");
            assert!(settings.initial_icvs() == defaults, "{bad:?}");
        }
    }
}
