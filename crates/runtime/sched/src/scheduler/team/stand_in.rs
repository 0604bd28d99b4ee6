//! Where changes of thread cost more than a team gains, its leader runs all members itself, one after another.
//!
//! That happens beside other busy processes, with more threads than cores, and on the twin, whose host waits on one of the
//! same cores. It is done only for code that [cannot tell](crate::survey::Survey::is_portable) which thread runs it.
//!
//! The workers rest meanwhile. One of them looks now and then, and starts those whose members are still waiting if a
//! region turns out long or its members wait for each other.

use super::ledger::Ledger;
use super::worker::{self, Mail};
use super::{Member, Team};
use crate::Body;
use crate::machine::ticks;
use crate::scheduler::thread::Thread;
use crate::sync::offer::{LARGEST_TEAM, Offer};
use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;
use sys::arch::float;

/// Longer than the leader is usually kept from its core.
const WATCH_INTERVAL: Duration = Duration::from_millis(8);
/// The leader may have far less stack left than a worker has.
const MOST_STACK: usize = 32 << 10;

#[derive(Default)]
pub(super) struct StandIn {
    offer: Offer,
    /// The order that the workers would have got. Written before the offer opens.
    order: Cell<(u64, Mail)>,
    /// Only the leader uses the rest.
    is_active: Cell<bool>,
    /// How the workers round, and what they trap.
    float_control: Cell<u64>,
    ledger: Ledger,
}

impl Team {
    /// Before each region of a team with workers.
    #[inline]
    pub(super) fn decide_who_runs(&self, body: Body) {
        if self.stand_in.is_active.get() || self.stand_in.ledger.favours_standing_in() {
            self.decide_slowly(body);
        }
    }

    #[inline(never)]
    fn decide_slowly(&self, body: Body) {
        let stand_in = &self.stand_in;
        let survey = body.survey();
        let is_light = !survey.may_need_more_stack && survey.stack_bytes <= MOST_STACK;
        let is_possible =
            survey.is_portable && is_light && self.region().binding.is_none() && self.size() <= LARGEST_TEAM;
        if is_possible && !stand_in.is_active.replace(true) {
            stand_in.offer.begin_watch();
            worker::send_to_rest(self, true);
            stand_in.ledger.open(ticks());
            let mut controls = self.members()[1..].iter().map(|worker| worker.mailbox.float_control.get());
            stand_in
                .float_control
                .set(controls.find(|&control| control != float::control()).unwrap_or(float::control()));
        }
        if !is_possible || stand_in.float_control.get() != float::control() {
            self.stop_standing_in();
            stand_in.ledger.note_failure();
        }
    }

    /// Starts a region's workers, unless the leader may get there first.
    #[inline]
    pub(super) fn start_or_offer(&self, order: u64, mail: Mail) {
        let stand_in = &self.stand_in;
        if stand_in.is_active.get() {
            stand_in.order.set((order, mail));
            stand_in.is_active.set(stand_in.offer.open(self.size()));
        }
        let is_timed = stand_in.is_active.get() || stand_in.ledger.wants_sample(order);
        stand_in.ledger.begin_region(if is_timed { ticks() } else { 0 });
        if !stand_in.is_active.get() {
            worker::pass_on(&self.leader(), order, mail);
            if is_timed {
                stand_in.ledger.begin_own_part(ticks());
            }
        }
    }

    /// When the leader has done its own part. `join` waits for the others.
    #[inline]
    pub(super) fn finish_members(&self, thread: &Thread, join: impl FnOnce()) {
        let ledger = &self.stand_in.ledger;
        if self.stand_in.is_active.get() {
            self.stand_in_for_workers(thread);
            return join();
        }
        let own_end = ledger.is_timing().then(ticks);
        join();
        if let Some(own_end) = own_end {
            ledger.note_region_with_workers(own_end, ticks(), self.size());
        }
    }

    #[inline(never)]
    fn stand_in_for_workers(&self, thread: &Thread) {
        let (stand_in, size, leader) = (&self.stand_in, self.size(), self.leader());
        let (order, mail) = stand_in.order.get();
        let is_affordable = stand_in.ledger.can_afford_members(ticks(), size);
        while is_affordable && let Some(number) = stand_in.offer.take(size) {
            worker::run_member(thread, self.members()[number as usize], order, mail);
        }
        thread.switch_to(leader, leader.implicit_task());
        if !is_affordable || !stand_in.offer.look().is_watched() {
            self.stop_standing_in();
            stand_in.ledger.note_failure();
        } else if !stand_in.ledger.note_region_alone(ticks()) {
            self.stop_standing_in();
        }
    }

    /// For the leader. Members that are still on offer go to their workers.
    pub(super) fn stop_standing_in(&self) {
        let stand_in = &self.stand_in;
        stand_in.ledger.restart();
        if stand_in.is_active.replace(false)
            && let Some(left) = stand_in.offer.end_watch(stand_in.offer.look(), self.size())
        {
            self.start_directly(left);
        }
    }

    fn start_directly(&self, numbers: Range<u32>) {
        for number in numbers {
            let (order, mail) = self.stand_in.order.get();
            self.members()[number as usize].mailbox.send(order, Mail { is_passed_on: false, ..mail });
        }
    }
}

impl Member {
    /// For a resting worker of a team of `size`. Returns when it `has_mail`, or when the leader has made no progress.
    pub(super) fn watch_leader(&self, size: u32, has_mail: impl Fn() -> bool) {
        let offer = &self.team.stand_in.offer;
        let mut seen = offer.look();
        while seen.is_watched() && !has_mail() {
            self.mailbox.bed.park(Some(WATCH_INTERVAL), &has_mail);
            if !has_mail()
                && let Some(left) = offer.end_watch(seen, size)
            {
                return self.team.start_directly(left);
            }
            seen = offer.look();
        }
    }
}
