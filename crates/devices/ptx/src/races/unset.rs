//! Finds reads of private variables that nothing has set.
//!
//! Stack frames, shared memory and blocks from `malloc` start as [`FRESH`]. The compiler copies such variables whether they
//! are set or not, and the pattern goes with them. So it is a mistake only to compute with it, or to assign it to a result.

use std::sync::atomic::Ordering::Relaxed;

use super::monitor::{Monitor, is_local, is_shared};
use super::trace::{Kind, Trace};
use crate::memory::FRESH;

/// Whether either half of a value has the pattern.
#[inline(always)]
pub fn is_in(value: u64) -> bool {
    (value as u32 == FRESH as u32) | ((value >> 32) as u32 == FRESH as u32)
}

#[inline(always)]
pub fn is_among(values: &[u64]) -> bool {
    values.iter().fold(false, |any, &value| any | is_in(value))
}

pub fn check(monitor: &mut Monitor, trace: Trace, lane: usize, (address, is_heap): (u64, bool), value: u64) {
    let (is_wide, detector) = (trace.size_log2() == 3, monitor.detector);
    let has_word = trace.size_log2() >= 2 || trace.has(Trace::HAS_WORD);
    if !has_word || !is_in(if is_wide { value } else { u64::from(value as u32) }) {
        return;
    }
    let is_private = is_heap || is_local(address) || is_shared(address) || detector.layout.stacks.contains(&address);
    let site = match (trace.kind(), monitor.state().copied_unset) {
        (Some(Kind::Read), _) if is_private && trace.has(Trace::IS_USED) => trace.site(),
        (Some(Kind::Read), _) if is_private => return monitor.state().copied_unset = Some(trace.site()),
        (Some(Kind::Write), Some(_)) if trace.has(Trace::IS_ASSIGNED) && !is_private => trace.site(),
        (Some(Kind::Write), Some(_)) if !trace.has(Trace::IS_COMPUTED) => return,
        (Some(Kind::Atomic), _) => return,
        // One integer in four billion has the pattern.
        _ => return detector.uses_fresh_pattern.store(true, Relaxed),
    };
    if if is_wide { value == FRESH } else { !detector.uses_fresh_pattern.load(Relaxed) } {
        monitor.tell_of_unset(site, lane, address);
    }
}
