//! Weighs the time that a team's regions take with its workers against the time that the leader would take alone.

use std::cell::Cell;
use sys::arch::TICKS_PER_MICROSECOND as MICROSECOND;

/// A region counts as lost if its workers made it this much longer: about a change of thread, and far more than a fork.
const LOSS: u64 = 2 * MICROSECOND;
/// What it costs to become a member and to stop.
const CHANGE_OF_MEMBER: u64 = MICROSECOND / 16;
/// While none is being lost, one region in so many is timed.
const SAMPLE_INTERVAL: u64 = 8;
/// A lost region scores one, and any other takes two off. Each trial that fails doubles the score for the next.
const FIRST_SCORE: u32 = 64;
const MOST_DOUBLINGS: u32 = 12;
/// A trial fails when it has cost this much more than it has saved, which allows for a time slice or two.
const CREDIT: u64 = 8_000 * MICROSECOND;
/// After a trial the workers get another chance. The first is short, since often they only had to be woken on another
/// core. Each that follows at once is longer.
const SHORTEST_TRIAL: u64 = 250 * MICROSECOND;
const LONGEST_TRIAL: u64 = 256_000 * MICROSECOND;
const TRIAL_GROWTH: u64 = 4;

/// Times are in ticks.
#[derive(Default)]
pub(super) struct Ledger {
    /// Zero if the region is not timed.
    began: Cell<u64>,
    own_part_began: Cell<u64>,
    score: Cell<u32>,
    doublings: Cell<u32>,
    /// The regions since the score was zero, and their time.
    regions: Cell<u64>,
    total: Cell<u64>,
    /// During a trial: what a region took before it, what is left to lose, its length and its end.
    usual: Cell<u64>,
    credit: Cell<u64>,
    length: Cell<u64>,
    end: Cell<u64>,
}

impl Ledger {
    #[inline]
    pub fn wants_sample(&self, order: u64) -> bool {
        self.score.get() > 0 || order.is_multiple_of(SAMPLE_INTERVAL)
    }

    #[inline]
    pub fn begin_region(&self, now: u64) {
        self.began.set(now);
    }

    #[inline]
    pub fn begin_own_part(&self, now: u64) {
        self.own_part_began.set(now);
    }

    #[inline]
    pub fn is_timing(&self) -> bool {
        self.began.get() != 0
    }

    pub fn note_region_with_workers(&self, own_end: u64, end: u64, size: u32) {
        let alone = (own_end.saturating_sub(self.own_part_began.get()) + CHANGE_OF_MEMBER).saturating_mul(size.into());
        let took = end.saturating_sub(self.began.get());
        self.score.update(|score| if took > alone.saturating_add(LOSS) { score + 1 } else { score.saturating_sub(2) });
        self.regions.update(|regions| regions + 1);
        self.total.update(|total| total + took);
        if self.score.get() == 0 {
            self.restart();
        }
    }

    #[inline]
    pub fn favours_standing_in(&self) -> bool {
        self.score.get() >= FIRST_SCORE << self.doublings.get()
    }

    /// Starts a trial.
    pub fn open(&self, now: u64) {
        self.usual.set(self.total.get() / self.regions.get().max(1));
        self.credit.set(CREDIT);
        let follows_at_once = now.saturating_sub(self.end.get()) < TRIAL_GROWTH * self.total.get();
        let length = if follows_at_once { TRIAL_GROWTH * self.length.get() } else { 0 };
        self.length.set(length.max(self.total.get()).clamp(SHORTEST_TRIAL, LONGEST_TRIAL));
        self.end.set(now + self.length.get());
        self.restart();
    }

    /// Whether the credit covers the other members, if each takes as long as the leader has.
    pub fn can_afford_members(&self, now: u64, size: u32) -> bool {
        let own = now.saturating_sub(self.began.get());
        // More than a region usually takes is more likely a time slice that went to somebody else.
        let others = own.min(self.usual.get()).saturating_mul((size - 1).into());
        own.saturating_add(others) <= self.credit.get() + self.usual.get()
    }

    /// Returns whether the trial goes on.
    pub fn note_region_alone(&self, now: u64) -> bool {
        let left = (self.credit.get() + self.usual.get()).checked_sub(now.saturating_sub(self.began.get()));
        self.credit.set(left.unwrap_or(0).min(CREDIT));
        match left {
            None => self.note_failure(),
            Some(_) if now >= self.end.get() => self.doublings.set(0),
            Some(_) => return true,
        }
        false
    }

    pub fn note_failure(&self) {
        self.doublings.update(|doublings| MOST_DOUBLINGS.min(doublings + 1));
    }

    pub fn restart(&self) {
        self.score.set(0);
        self.regions.set(0);
        self.total.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time for 100,000 regions of two members, over that with workers throughout. Times are in microseconds.
    fn slowdown(own: u64, with_workers: impl Fn(u64) -> u64, alone: u64) -> f64 {
        let (ledger, mut now, mut is_alone, mut plain) = (Ledger::default(), 1, false, 0);
        for order in 0..100_000 {
            plain += with_workers(order) * MICROSECOND;
            if ledger.favours_standing_in() {
                ledger.open(now);
                is_alone = true;
            }
            ledger.begin_region(now);
            ledger.begin_own_part(now);
            let own_end = now + own * MICROSECOND;
            now += if is_alone { alone } else { with_workers(order) } * MICROSECOND;
            if is_alone {
                is_alone = ledger.note_region_alone(now);
            } else if ledger.wants_sample(order) {
                ledger.note_region_with_workers(own_end, now, 2);
            }
        }
        now as f64 / plain as f64
    }

    #[test]
    fn workers_that_are_slow_to_come_are_done_without() {
        assert!(slowdown(5, |_| 200, 10) < 0.07);
    }

    #[test]
    fn a_rare_stall_changes_nothing() {
        assert!(slowdown(5, |order| if order % 1000 == 0 { 5000 } else { 6 }, 10) < 1.000_001);
    }

    #[test]
    fn a_leader_whose_part_is_the_smallest_soon_stops_trying() {
        assert!(slowdown(20, |_| 100, 120) < 1.02);
    }
}
