//! The internal control variables that each task has.

/// The values are those of `omp_proc_bind_t`.
#[derive(Clone, Copy, PartialEq, Default, Debug)]
pub enum ProcBind {
    #[default]
    False,
    True,
    Primary,
    Close,
    Spread,
}

pub const UNLIMITED: u32 = i32::MAX as u32;
pub const SUPPORTED_ACTIVE_LEVELS: u8 = u8::MAX;

/// The values are those of `omp_sched_t`.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ScheduleKind {
    Static = 1,
    Dynamic,
    Guided,
    Auto,
}

/// What `schedule(runtime)` stands for.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct RuntimeSchedule {
    pub kind: ScheduleKind,
    pub chunk: u32,
    pub is_monotonic: bool,
}

impl RuntimeSchedule {
    /// A chunk size of 0 asks for the kind's default.
    pub fn new(kind: ScheduleKind, chunk: u32, is_monotonic: bool) -> Self {
        Self { kind, chunk: if kind == ScheduleKind::Static { chunk } else { chunk.max(1) }, is_monotonic }
    }
}

impl Default for RuntimeSchedule {
    fn default() -> Self {
        Self::new(ScheduleKind::Dynamic, 1, false)
    }
}

/// Every task starts with a copy of its creator's, so this is kept to half a cache line.
#[derive(Clone, Copy, PartialEq, Default)]
pub struct Icvs {
    pub allocator: usize,
    pub threads: u32,
    pub thread_limit: u32,
    pub schedule: RuntimeSchedule,
    pub(crate) default_device: i32,
    pub(crate) has_default_device: bool,
    pub max_active_levels: u8,
    pub dynamic: bool,
    pub bind: ProcBind,
}
