//! Ranges of addresses, and their pages.

use std::ops::Range;

use map::{HostAddr, HostRange};
use rangemap::RangeSet;
use sys::{Access, PAGE};

pub fn span(range: HostRange) -> Range<usize> {
    range.start.0..range.end().0
}

pub fn host_range(range: &Range<usize>) -> HostRange {
    HostAddr(range.start).span(range.len())
}

pub fn span_of(access: &Access) -> Range<usize> {
    access.addr as usize..access.addr.saturating_add(access.len) as usize
}

pub fn whole_pages(range: &Range<usize>) -> Range<usize> {
    if range.is_empty() { 0..0 } else { span(host_range(range).whole_pages()) }
}

pub fn pages(range: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    whole_pages(range).step_by(PAGE)
}

pub fn common(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

pub fn insert(set: &mut RangeSet<usize>, range: Range<usize>) {
    Some(range).filter(|range| !range.is_empty()).into_iter().for_each(|range| set.insert(range));
}

/// The parts of `range` that are in `set`.
pub fn parts(set: &RangeSet<usize>, range: &Range<usize>) -> Vec<Range<usize>> {
    set.overlapping(range).map(|part| common(part, range)).filter(|part| !part.is_empty()).collect()
}
