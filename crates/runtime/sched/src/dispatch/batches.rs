//! `schedule(nonmonotonic: dynamic)` for chunks so short that the shared counter would be the bottleneck.
//!
//! A member times its chunks. While they are long it takes one at a time, in order, which is what programs that put
//! their largest jobs first rely on. When they are short it takes a batch, and keeps that in a `Span` of its own. A
//! member that finds the counter used up steals from the spans, so a batch that turns out slow is still shared.
//!
//! GCC's code for `lastprivate` looks at the last chunk that each thread ran. So the loop's last chunk never enters a
//! span, and whoever draws it runs it after all else.

use super::slots::{Slot, Spans};
use crate::link::Link;
use crate::machine::ticks;
use crate::sync::hierarchy::Hierarchy;
use crate::sync::span::Span;
use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use sys::arch::TICKS_PER_MICROSECOND as MICROSECOND;

/// How long a batch should take for each member of the team, to keep the counter's line mostly free.
const BATCH_TIME_PER_THREAD: u64 = MICROSECOND;
const GROWTH: u64 = 8;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Drawing,
    Stealing,
    StealingBeforeLast,
    Finished,
}

#[derive(Default)]
pub(crate) struct Batches {
    /// The member's span, while it may hold something.
    span: Cell<Option<Link<Span>>>,
    /// The spans among whose holders the member is.
    listed_in: Cell<Option<Link<Spans>>>,
    stage: Cell<Stage>,
    /// The last batch drawn, and when.
    size: Cell<u64>,
    end: Cell<u64>,
    drawn_at: Cell<u64>,
}

impl Batches {
    #[inline]
    pub fn restart(&self, number: u32, hierarchy: &Hierarchy) {
        self.discard(number, hierarchy);
        self.stage.set(Stage::Drawing);
        self.size.set(0);
        self.end.set(0);
    }

    /// Empties the span after a cancellation, since a later loop will use it.
    #[inline]
    pub fn discard(&self, number: u32, hierarchy: &Hierarchy) {
        if let Some(span) = self.span.take() {
            span.fill(0..0);
        }
        if let Some(spans) = self.listed_in.take() {
            spans.holders.remove(hierarchy, number);
        }
    }

    #[inline(always)]
    pub fn take_own(&self) -> Option<u64> {
        self.span.get()?.take()
    }

    /// Finds the next of `parts` chunks when the member's own span is empty.
    pub fn refill(&self, slot: &Slot, parts: u64, number: u32, hierarchy: &Hierarchy) -> Option<u64> {
        self.span.set(None);
        let drawn = self.draw(slot, parts - 1, hierarchy.seats().len() as u64);
        let Some(batch) = drawn.or_else(|| self.steal(slot, number, hierarchy)) else {
            return (self.stage.replace(Stage::Finished) == Stage::StealingBeforeLast).then_some(parts - 1);
        };
        if batch.end - batch.start > 1 {
            let spans = slot.spans(hierarchy);
            let span = &*spans.each[number as usize];
            span.fill(batch.start + 1..batch.end);
            // SAFETY: the slot keeps its spans until the team changes shape, which is after the loop's end.
            let (span, spans) = unsafe { (Link::new(NonNull::from(span)), Link::new(NonNull::from(spans))) };
            self.span.set(Some(span));
            if self.listed_in.replace(Some(spans)).is_none() {
                spans.holders.insert(hierarchy, number);
            }
        }
        Some(batch.start)
    }

    fn draw(&self, slot: &Slot, last: u64, threads: u64) -> Option<Range<u64>> {
        if self.stage.get() != Stage::Drawing {
            return None;
        }
        let size = self.next_size(threads).min((last - self.end.get()) / threads).max(1);
        let start = slot.next.fetch_add(size, Relaxed);
        if start + size > last {
            self.stage.set(if start <= last { Stage::StealingBeforeLast } else { Stage::Stealing });
        }
        self.size.set(size);
        self.end.set(last.min(start + size));
        Some(start..self.end.get()).filter(|batch| !batch.is_empty())
    }

    /// As many chunks as would have fitted in the time for one batch.
    fn next_size(&self, threads: u64) -> u64 {
        let now = ticks();
        let took = now.wrapping_sub(self.drawn_at.replace(now)).max(1);
        (self.size.get() * BATCH_TIME_PER_THREAD * threads / took).min(self.size.get() * GROWTH)
    }

    fn steal(&self, slot: &Slot, number: u32, hierarchy: &Hierarchy) -> Option<Range<u64>> {
        if self.stage.get() == Stage::Finished {
            return None;
        }
        self.discard(number, hierarchy);
        let spans = slot.spans(hierarchy);
        spans.holders.find_near(hierarchy, number, |holder| spans.each[holder as usize].steal())
    }
}
