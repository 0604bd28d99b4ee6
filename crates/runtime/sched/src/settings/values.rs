//! The syntax of the variables' values.

use super::{OffloadPolicy, ProcBind, RuntimeSchedule, ScheduleKind};
use sys::env::{parse_bool, parse_keyword, parse_size, split_unit};

pub(super) const SCHEDULES: &[(&str, ScheduleKind)] = &[
    ("STATIC", ScheduleKind::Static),
    ("DYNAMIC", ScheduleKind::Dynamic),
    ("GUIDED", ScheduleKind::Guided),
    ("AUTO", ScheduleKind::Auto),
];

pub(super) const BINDINGS: &[(&str, ProcBind)] = &[
    ("PRIMARY", ProcBind::Primary),
    ("MASTER", ProcBind::Primary),
    ("CLOSE", ProcBind::Close),
    ("SPREAD", ProcBind::Spread),
];

pub(super) const OFFLOAD_POLICIES: &[(&str, OffloadPolicy)] = &[
    ("DEFAULT", OffloadPolicy::Default),
    ("MANDATORY", OffloadPolicy::Mandatory),
    ("DISABLED", OffloadPolicy::Disabled),
];

/// Each with the spin count that it stands for.
pub(super) const WAIT_POLICIES: &[(&str, u64)] = &[("ACTIVE", u64::MAX), ("PASSIVE", 0)];

/// A whole number that fits an `int`.
pub(super) fn count(text: &str) -> Option<u32> {
    text.trim().parse::<i32>().ok()?.try_into().ok()
}

pub(super) fn positive(text: &str) -> Option<u32> {
    count(text).filter(|&number| number > 0)
}

pub(super) fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split(',').map(item).collect()
}

pub(super) fn bindings(text: &str) -> Option<Vec<ProcBind>> {
    match parse_bool(text) {
        Some(binds) => Some(vec![if binds { ProcBind::True } else { ProcBind::False }]),
        None => list(text, |item| parse_keyword(item, BINDINGS)),
    }
}

/// `[modifier:]kind[,chunk]`
pub(super) fn schedule(text: &str) -> Option<RuntimeSchedule> {
    let (modifier, rest) = text.split_once(':').map_or((None, text), |(modifier, rest)| (Some(modifier), rest));
    let (kind, chunk) = rest.split_once(',').unwrap_or((rest, "0"));
    let kind = parse_keyword(kind, SCHEDULES)?;
    let is_monotonic = match modifier {
        Some(modifier) => parse_keyword(modifier, &[("monotonic", true), ("nonmonotonic", false)])?,
        None => kind == ScheduleKind::Static,
    };
    Some(RuntimeSchedule::new(kind, count(chunk)?, is_monotonic))
}

pub(super) fn stack_size(text: &str) -> Option<usize> {
    parse_size(text, 1024)?.try_into().ok().filter(|&size| size >= libc::PTHREAD_STACK_MIN)
}

pub(super) fn spin_count(text: &str) -> Option<u64> {
    parse_keyword(text, &[("infinite", u64::MAX), ("infinity", u64::MAX)]).or_else(|| {
        let (number, unit) = split_unit(text)?;
        let power = parse_keyword(unit, &[("", 0), ("k", 1), ("m", 2), ("g", 3), ("t", 4)])?;
        Some(number.saturating_mul(1000u64.pow(power)))
    })
}

/// The value says whether to show all settings, if any are to be shown.
pub(super) fn display(text: &str) -> Option<Option<bool>> {
    parse_keyword(text, &[("verbose", Some(true))]).or_else(|| Some(parse_bool(text)?.then_some(false)))
}
