//! Handing out the iterations of a loop.

use crate::dispatch::{Loop, LoopPlan, Method, Slot};
use crate::scheduler::team::Member;
use crate::scheduler::thread::Thread;
use crate::sync::parker::Reason;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use sys::sanitizer;

impl Loop {
    #[inline]
    pub fn begin(self) {
        let thread = Thread::current();
        let member = thread.member.get();
        member.begin_loop(&LoopPlan::new(self, &thread.task.get().icvs.get(), member.team.size()));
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
        let (LoopPlan { iterations, shares, method, is_ordered }, threads) = (progress.plan.get(), self.team.size());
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

/// `depend(source)`. `index(depth)` gives the iteration's number, from 0, in each loop of the nest.
pub fn doacross_post(index: impl Fn(usize) -> u64) {
    if let Some(doacross) = Thread::current().member.get().local.progress.doacross.get() {
        let (word, posted) = doacross.locate(index);
        sanitizer::release(word);
        word.store(posted, Release);
    }
}

/// `depend(sink: ...)`. Posting wakes nobody, since a fence there would stall every iteration of the pipeline.
pub fn doacross_wait(index: impl Fn(usize) -> u64) {
    let member = Thread::current().member.get();
    if let Some(doacross) = member.local.progress.doacross.get() {
        let (word, posted) = doacross.locate(index);
        let mut spin_wait = member.spin_wait();
        while word.load(Acquire) < posted && !member.team.is_broken() {
            spin_wait.pause_or_nap();
        }
        sanitizer::acquire(word);
    }
}
