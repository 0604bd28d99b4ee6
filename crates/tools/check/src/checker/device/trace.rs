//! Records which bytes one kernel reads and writes, so that work which nothing orders can be compared with it.

use std::ops::Range;

use events::{Frame, Origin, Touch};
use map::Site;
use rangemap::RangeSet;
use sys::{Access, PAGE};

use crate::checker::Checker;
use crate::model::Side::Device;
use crate::model::flag::{NOT_READ, NOT_WRITTEN, WRITTEN};
use crate::model::order::{TimelineId, Use};
use crate::ranges::{insert, pages, parts, span_of, whole_pages};

/// Of large data whose accesses are slow to see, this many pages are traced, and the last.
const SAMPLE_PAGES: usize = 16;

pub struct Trace {
    pub site: Site,
    pub timeline: Option<TimelineId>,
    /// Where the kernel first met data of such work.
    pub conflict: Option<Vec<Frame>>,
    /// Those on which every access is seen.
    pub pages: RangeSet<usize>,
    read: RangeSet<usize>,
    written: RangeSet<usize>,
    atomic: RangeSet<usize>,
    is_abandoned: bool,
}

impl Trace {
    pub fn lose(&mut self, page: usize) {
        self.pages.remove(page..page + PAGE);
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub fn note_flags(&mut self, page: usize, flags: &[u8]) {
        const ATOMIC: u8 = NOT_WRITTEN | WRITTEN;
        let sets =
            [(NOT_READ, 0, &mut self.read), (NOT_WRITTEN, 0, &mut self.written), (ATOMIC, ATOMIC, &mut self.atomic)];
        for (bits, wanted, used) in sets {
            let mut start = page;
            for run in flags.chunk_by(|one, next| (one ^ next) & bits == 0).filter(|_| self.pages.contains(&page)) {
                start += run.len();
                insert(used, if run[0] & bits == wanted { start - run.len()..start } else { 0..0 });
            }
        }
    }

    pub fn note_accesses(&mut self, page: usize, touch: &Touch) {
        for access in touch.accesses {
            insert(&mut self.read, if access.reads { span_of(access) } else { 0..0 });
            let is_write = access.writes && access.is_exact && !access.is_atomic;
            insert(&mut self.written, if is_write { span_of(access) } else { 0..0 });
            insert(&mut self.atomic, if access.is_atomic { span_of(access) } else { 0..0 });
        }
        if !touch.is_alone {
            self.lose(page);
        }
    }
}

impl Checker {
    /// `is_whole` asks for large data to be traced whole, however slow that is.
    pub fn begin_trace(&mut self, origin: Origin, timeline: Option<TimelineId>, is_whole: bool) {
        let (device, mut traced) = (origin.device.number(), RangeSet::new());
        let watch = &self.devices[&device];
        if watch.running > 0 {
            return;
        }
        for area in self.areas.iter().filter(|area| area.place.on.number() == device) {
            let range = whole_pages(&area.place.range(Device));
            if area.is_small() || area.is_exact || is_whole {
                insert(&mut traced, range);
            } else {
                let sample = pages(&range).step_by((range.len() / PAGE).div_ceil(SAMPLE_PAGES).max(1));
                traced.extend(sample.chain(pages(&range).last()).map(|page| page..page + PAGE));
            }
        }
        traced.iter().for_each(|range| self.mark_due(device, range));
        let (site, (conflict, read, written, atomic, is_abandoned)) = (origin.site, Default::default());
        self.device(device).trace =
            Some(Trace { site, timeline, conflict, pages: traced, read, written, atomic, is_abandoned });
    }

    /// Whether this is the traced kernel's first access that needs an order which it does not have.
    pub fn is_first_conflict(&self, device: usize, access: &Access) -> bool {
        let trace = self.devices[&device].trace.as_ref().filter(|trace| trace.conflict.is_none());
        let kind = if access.writes && access.is_exact { Use::Write } else { Use::Read };
        trace.is_some_and(|trace| {
            self.order.unordered(trace.timeline, Some(device), span_of(access)).any(|it| it.conflicts_with(kind))
        })
    }

    /// What the kernel has done with the device's memory. It names the ranges in `named`.
    pub fn end_trace(&mut self, origin: Origin, named: &[Range<usize>]) -> Vec<(Range<usize>, Use)> {
        let device = origin.device.number();
        let mut uses = Vec::new();
        let mut known = RangeSet::new();
        if let Some(mut trace) = self.device(device).trace.take_if(|trace| trace.site == origin.site) {
            let flagged: Vec<_> = self.devices[&device].watched.keys().map(|&page| page..page + PAGE).collect();
            flagged.iter().for_each(|page| self.mark_due(device, page));
            if !trace.is_abandoned {
                // An atomic update may be a plain load and then an exchange.
                trace.atomic.iter().for_each(|range| trace.read.remove(range.clone()));
                for (used, kind) in
                    [(&trace.written, Use::Write), (&trace.atomic, Use::Atomic), (&trace.read, Use::Read)]
                {
                    let in_areas = self.areas.iter().filter(|area| area.place.on.number() == device);
                    uses.extend(in_areas.flat_map(|area| parts(used, &area.place.range(Device))).map(|it| (it, kind)));
                }
                known = trace.pages;
                self.construct().conflict = trace.conflict;
            }
        }
        uses.extend(named.iter().flat_map(|range| known.gaps(range)).map(|range| (range, Use::Unknown)));
        uses
    }
}
