//! Handing out the iterations of a loop.

use super::slots::Slot;
use super::{Iterations, Shares};
use crate::icv::{Icvs, ScheduleKind};
use crate::sync::parker::Reason;
use crate::sync::span::SPAN_LIMIT;
use crate::team::Member;
use crate::thread::Thread;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use sys::sanitizer;

/// With fewer chunks than this for each thread, batching cannot gain much.
const CHUNKS_WORTH_BATCHING: u64 = 16;

/// A `schedule` clause, with its chunk size or 0.
#[derive(Clone, Copy)]
pub enum Schedule {
    Static(u64),
    Dynamic(u64),
    Guided(u64),
    Runtime,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Any,
    /// Each thread gets its chunks in ascending order.
    Monotonic,
    /// The loop has `ordered` regions.
    Ordered,
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub iterations: Iterations,
    pub schedule: Schedule,
    pub order: Order,
}

#[derive(Clone, Copy, PartialEq, Default)]
pub(super) enum Method {
    /// Member `n` takes part `n`, and then every team-size-th.
    #[default]
    RoundRobin,
    /// Members take one part at a time from a shared counter.
    Counter,
    /// Likewise, but several at a time if they turn out to be very short.
    Batches,
    /// Members take a share of what is left, but at least a part's size.
    Guided,
}

/// A loop as one team will run it.
#[derive(Clone, Copy, PartialEq, Default)]
pub(crate) struct Plan {
    pub(super) iterations: Iterations,
    pub(super) shares: Shares,
    pub(super) method: Method,
    is_ordered: bool,
}

impl Plan {
    #[inline]
    pub fn new(Loop { iterations, mut schedule, mut order }: Loop, icvs: &Icvs, team_size: u32) -> Self {
        if matches!(schedule, Schedule::Runtime) {
            let chunk = icvs.schedule.chunk.into();
            schedule = match icvs.schedule.kind {
                ScheduleKind::Static => Schedule::Static(chunk),
                ScheduleKind::Dynamic => Schedule::Dynamic(chunk),
                ScheduleKind::Guided => Schedule::Guided(chunk),
                ScheduleKind::Auto => Schedule::Static(0),
            };
            if icvs.schedule.is_monotonic && order == Order::Any {
                order = Order::Monotonic;
            }
        }
        let (count, threads) = (iterations.count(), u64::from(team_size));
        let shares = match schedule {
            Schedule::Static(0) | Schedule::Runtime => Shares::even(count, threads.min(count)),
            Schedule::Guided(_) if threads == 1 => Shares::even(count, count.min(1)),
            Schedule::Static(chunk) | Schedule::Dynamic(chunk) | Schedule::Guided(chunk) => {
                Shares::of_size(count, chunk.max(1))
            }
        };
        let can_batch = order == Order::Any && (CHUNKS_WORTH_BATCHING * threads..SPAN_LIMIT).contains(&shares.parts());
        let method = match schedule {
            _ if threads == 1 => Method::RoundRobin,
            Schedule::Static(_) | Schedule::Runtime => Method::RoundRobin,
            Schedule::Dynamic(_) if can_batch => Method::Batches,
            Schedule::Dynamic(_) => Method::Counter,
            Schedule::Guided(_) => Method::Guided,
        };
        Self { iterations, shares, method, is_ordered: order == Order::Ordered && threads > 1 }
    }

    #[inline]
    pub fn begin(&self, member: &Member) {
        let progress = &member.local.progress;
        progress.plan.set(*self);
        progress.next_part.set(member.number.into());
        progress.ordered.set(None);
        progress.batches.restart();
        progress.slot.set(None);
        if self.method != Method::RoundRobin || self.is_ordered {
            member.next_slot();
        }
    }
}

impl Loop {
    #[inline]
    pub fn begin(self) {
        let thread = Thread::current();
        let member = thread.member.get();
        Plan::new(self, &thread.task.get().icvs.get(), member.team.size()).begin(&member);
    }
}

/// The bounds of the calling thread's next chunk, as bit patterns of the loop variable.
#[inline(always)]
pub fn next_chunk() -> Option<(u64, u64)> {
    let member = Thread::current().member.get();
    let progress = &member.local.progress;
    let numbers = match progress.batches.take_own() {
        Some(part) => progress.plan.get().shares.part(part),
        None => member.next_iterations()?,
    };
    Some(progress.plan.get().iterations.bounds(numbers))
}

impl Member {
    #[inline(never)]
    fn next_iterations(&self) -> Option<Range<u64>> {
        let progress = &self.local.progress;
        let (Plan { iterations, shares, method, is_ordered }, threads) = (progress.plan.get(), self.team.size());
        if is_ordered {
            self.pass_turn();
        }
        let part = |index: u64| (index < shares.parts()).then(|| shares.part(index));
        let numbers = match (method, progress.slot.get()) {
            (Method::RoundRobin, _) | (_, None) => {
                part(progress.next_part.replace(progress.next_part.get().saturating_add(threads.into())))
            }
            (Method::Counter, Some(slot)) => part(slot.dispenser.next.fetch_add(1, Relaxed)),
            (Method::Batches, Some(slot)) => {
                part(progress.batches.refill(&slot, shares.parts(), self.number, threads)?)
            }
            (Method::Guided, Some(slot)) => guided(&slot, iterations.count(), shares.size(), threads.into()),
        }?;
        if is_ordered {
            progress.ordered.set(Some((numbers.start, numbers.end)));
        }
        Some(numbers)
    }

    #[inline]
    fn await_turn(&self) {
        let progress = &self.local.progress;
        if let (Some(slot), Some((first, _))) = (progress.slot.get(), progress.ordered.get()) {
            self.wait_until(Reason::turn(first), || slot.turn.load(Acquire) == first || self.team.is_broken());
            sanitizer::acquire(&slot.turn);
        }
    }

    /// The turn moves a chunk at a time, whether or not its iterations had `ordered` regions.
    #[inline]
    fn pass_turn(&self) {
        self.await_turn();
        let progress = &self.local.progress;
        if let (Some(slot), Some((_, end))) = (progress.slot.get(), progress.ordered.take()) {
            sanitizer::release(&slot.turn);
            slot.turn.swap(end, AcqRel);
            self.team.wake(|reason| reason == Reason::turn(end));
        }
    }
}

fn guided(slot: &Slot, count: u64, least: u64, threads: u64) -> Option<Range<u64>> {
    let end = |start: u64| start + (count - start).div_ceil(threads).max(least).min(count - start);
    let start = slot.dispenser.next.fetch_update(Relaxed, Relaxed, |start| (start < count).then(|| end(start))).ok()?;
    Some(start..end(start))
}

/// Waits until the `ordered` regions of all earlier iterations have run.
pub fn begin_ordered() {
    Thread::current().member.get().await_turn();
}

/// Ends the calling thread's part in a loop or in sections, without a barrier.
#[inline]
pub fn end_loop() {
    Thread::current().member.get().local.progress.batches.discard();
}
