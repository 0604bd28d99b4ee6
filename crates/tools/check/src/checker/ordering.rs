//! Gives the model of order the program's queued work and waits, and reports the work that nothing orders.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use events::{Direction, Frame, Origin, Payload, Transfer};
use map::{HostRange, Site};
use sys::host_memory::own_stack;
use sys::raw::thread_pointer;

use crate::checker::Checker;
use crate::frames::LiveFrame;
use crate::model::Side::Device;
use crate::model::order::{Owner, Space, TimelineId, Use};
use crate::ranges::{common, span};

/// Tracing is slow, so a directive's later kernels are traced only if work that is not ordered with it names its data.
const FIRST_TRACES: u32 = 2;
/// GCC maps scalars that the program has not asked for, and takes `firstprivate` ones for mapped.
const LARGEST_SCALAR: usize = 16;
/// Tracing this much takes about as long as a step.
const TRACED_BYTES_PER_STEP: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub site: Site,
    /// The frame that it copies back into.
    pub frame: Option<LiveFrame>,
}

/// The construct that one thread is carrying out.
#[derive(Default)]
pub struct Construct {
    pub task: Option<TimelineId>,
    /// Where a task may map the compiler's own data, which the program need not wait for.
    temporaries: HostRange,
    /// The data that its last change to the map has named.
    pub named: Vec<HostRange>,
    /// The device on which it has done synchronous work, which comes after all queues.
    has_synchronised: Option<usize>,
    /// Where its kernel first met the data of work that it is not ordered with.
    pub conflict: Option<Vec<Frame>>,
    /// What a task has sent, with the device's address. It counts once its kernel has shown what it does with that.
    uploads: Vec<(Origin, HostRange, usize)>,
    /// The device's bytes that a task's kernel has changed atomically. Two tasks may both map such data: they share one
    /// copy if they overlap in time.
    atomic: Vec<Range<usize>>,
    /// What a scalar held before its download.
    scalar: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Ordering {
    pub constructs: BTreeMap<usize, Construct>,
    traces: BTreeMap<Site, u32>,
    /// Directives that have met unordered work on data that they name.
    contended: BTreeSet<Site>,
    /// Those of which that has been reported. More traces would only repeat it.
    reported: BTreeSet<Site>,
}

impl Checker {
    pub fn construct(&mut self) -> &mut Construct {
        self.ordering.constructs.entry(thread_pointer()).or_default()
    }

    fn timeline(&mut self, origin: Origin) -> Option<TimelineId> {
        let (device, construct) = (origin.device.number(), self.construct());
        if origin.queue.is_none() && construct.task.is_none() {
            construct.has_synchronised = Some(device);
        }
        construct.task.or_else(|| Some(self.order.queue(device, origin.queue?)))
    }

    pub fn begin_task(&mut self, dependences: &[(usize, bool)], may_map_temporaries: bool) {
        self.construct().temporaries = if may_map_temporaries { own_stack() } else { HostRange::default() };
        self.construct().task = Some(self.order.begin_task(thread_pointer(), dependences));
    }

    pub fn end_task(&mut self) {
        for (origin, host, device) in std::mem::take(&mut self.construct().uploads) {
            let kind = self.atomic_or(Use::Read, device..device + host.len);
            self.unawaited(origin, host, kind);
        }
        (self.construct().task, self.construct().atomic) = (None, Vec::new());
    }

    fn atomic_or(&mut self, kind: Use, device: Range<usize>) -> Use {
        let is_atomic = self.construct().atomic.iter().any(|range| !common(range, &device).is_empty());
        if is_atomic { Use::Atomic } else { kind }
    }

    pub fn tasks_awaited(&mut self) {
        self.order.host_waits(|_, owner| owner == Owner::Tasks { thread: thread_pointer() });
    }

    /// `waiter` (`None`: the host) has waited for `queue` (`None`: all queues).
    pub fn waited(&mut self, device: usize, queue: Option<i32>, waiter: Option<i32>) {
        let is_it = |_, owner| matches!(owner, Owner::Queue { device: on, queue: it } if on == device && queue.is_none_or(|queue| queue == it));
        match waiter.map(|waiter| self.order.queue(device, waiter)) {
            Some(waiter) => self.order.waits(waiter, is_it),
            None => self.order.host_waits(is_it),
        }
    }

    pub fn end_construct(&mut self) {
        if let Some(device) = self.construct().has_synchronised.take().filter(|_| !self.order.is_empty()) {
            self.waited(device, None, None);
        }
    }

    /// Compares one piece of work with all that it is not ordered with, and records it.
    fn perform(&mut self, origin: Origin, space: Space, uses: Vec<(Range<usize>, Use)>, frame: Option<LiveFrame>) {
        let timeline = self.timeline(origin);
        let mut is_unknown = false;
        for (range, kind) in &uses {
            let unordered: Vec<_> = self.order.unordered(timeline, space, range.clone()).collect();
            if let Some(earlier) = unordered.iter().find(|earlier| earlier.conflicts_with(*kind)) {
                self.report_unordered(
                    origin,
                    timeline.is_some(),
                    space,
                    (range.start.max(earlier.range.start), *kind),
                    earlier,
                );
                self.ordering.reported.extend([earlier.what.site, origin.site]);
                // One missing wait is one mistake.
                let is_it = |id, _| id == earlier.timeline;
                match timeline {
                    Some(timeline) => self.order.waits(timeline, is_it),
                    None => self.order.host_waits(is_it),
                }
            } else if let Some(earlier) = unordered.iter().find(|earlier| [earlier.kind, *kind].contains(&Use::Unknown))
            {
                self.ordering.contended.extend([earlier.what.site, origin.site]);
                is_unknown = true;
            }
        }
        self.log.summary.untraced_work += u64::from(is_unknown);
        for ((range, kind), timeline) in uses.into_iter().zip(timeline.into_iter().cycle()) {
            self.order.record(timeline, space, range, kind, Work { site: origin.site, frame });
        }
    }

    /// A queue or a task uses this memory of the host's until the program waits for it.
    pub fn unawaited(&mut self, origin: Origin, host: HostRange, kind: Use) {
        if !self.protection.constants.overlaps(&span(host)) && !host.is_empty() {
            let frame = (kind != Use::Read).then(|| LiveFrame::holding(host.start)).flatten();
            self.perform(origin, None, vec![(span(host), kind)], frame);
            self.protection.arm(&span(host));
        }
    }

    pub fn before_ordered_transfer(&mut self, transfer: &Transfer) {
        let is_scalar = transfer.direction == Direction::ToHost && transfer.host.len <= LARGEST_SCALAR;
        if is_scalar && self.construct().task.is_some() && self.protection.is_readable(transfer.host.start.0) {
            self.construct().scalar = self.protection.read(transfer.host);
        }
    }

    pub fn order_transfer(&mut self, origin: Origin, &Transfer { direction, payload, host, device, .. }: &Transfer) {
        let (start, is_download) = (device.0 as usize, direction == Direction::ToHost);
        let uses = vec![(start..start + host.len, if is_download { Use::Read } else { Use::Write })];
        // A pointer is written for whichever construct comes first, which the program cannot know.
        self.perform(
            origin,
            Some(origin.device.number()),
            if payload == Payload::Data { uses } else { Vec::new() },
            None,
        );
        let before = self.construct().scalar.take();
        let is_programs =
            host.len > LARGEST_SCALAR || is_download && before.is_none_or(|it| Some(it) != self.protection.read(host));
        let is_programs = is_programs && !self.construct().temporaries.contains(host.start);
        if self.construct().task.is_some() && payload == Payload::Data && direction != Direction::Within && is_programs
        {
            if is_download {
                let kind = self.atomic_or(Use::Write, start..start + host.len);
                self.unawaited(origin, host, kind);
            } else {
                self.construct().uploads.push((origin, host, start));
            }
        }
    }

    /// Releasing memory is like writing it.
    pub fn order_release(&mut self, origin: Origin, range: Range<usize>) {
        let space = Some(origin.device.number());
        self.perform(origin, space, vec![(range.clone(), Use::Write)], None);
        self.order.forget(space, range);
    }

    fn named_on_device(&mut self, device: usize) -> Vec<Range<usize>> {
        let named = self.construct().named.clone();
        let places =
            named.into_iter().flat_map(|host| self.areas.find(None, &span(host))).map(|id| self.areas[id].place);
        places.filter(|place| place.is_mapped && place.on.number() == device).map(|place| place.range(Device)).collect()
    }

    pub fn before_ordered_kernel(&mut self, origin: Origin) {
        let (device, timeline) = (origin.device.number(), self.timeline(origin));
        let bytes = self.construct().named.iter().map(|host| host.len).sum();
        self.budget.earn_for_launch(bytes);
        if timeline.is_none() && self.order.unordered(None, Some(device), 0..usize::MAX).next().is_none() {
            return;
        }
        let count =
            *self.ordering.traces.entry(origin.site).and_modify(|count| *count = count.saturating_add(1)).or_insert(1);
        let (is_contended, has_hooks) = (
            self.ordering.contended.contains(&origin.site) && !self.ordering.reported.contains(&origin.site),
            self.protection.masks.is_some(),
        );
        let (account, cost) = ((origin.site.0, usize::MAX), (bytes / TRACED_BYTES_PER_STEP) as u64 + 1);
        let is_affordable = is_contended && !has_hooks && self.budget.allowance(account) >= cost;
        self.budget.charge(account, if is_affordable { cost } else { 0 });
        if count <= FIRST_TRACES || is_affordable || is_contended && (has_hooks || self.watch.is_all) {
            self.begin_trace(
                origin,
                timeline,
                is_affordable || has_hooks && (is_contended || self.devices[&device].has_hooks()),
            );
        }
    }

    pub fn after_ordered_kernel(&mut self, origin: Origin) {
        let device = origin.device.number();
        let named = if self.order.is_empty() { Vec::new() } else { self.named_on_device(device) };
        let uses = self.end_trace(origin, &named);
        let atomic = uses.iter().filter(|(_, kind)| *kind == Use::Atomic && self.construct().task.is_some());
        let atomic = atomic.map(|(range, _)| range.clone()).collect();
        self.construct().atomic = atomic;
        self.perform(origin, Some(device), uses, None);
        self.construct().conflict = None;
    }
}
