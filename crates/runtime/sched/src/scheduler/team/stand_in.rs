//! On a device, the leader of a run of very short regions runs all members itself, one after another.
//!
//! The host waits for each kernel on one of the same cores, so waking the team costs changes of thread that take far longer
//! than such a region. Device code has no `threadprivate` data, and so cannot tell which thread runs a member.
//!
//! The workers rest meanwhile. One of them looks now and then, and starts those whose members are still waiting if a
//! region turns out long or its members wait for each other.

use super::worker::{self, Mail};
use super::{Member, Team};
use crate::machine::ticks;
use crate::scheduler::thread::Thread;
use crate::sync::offer::Offer;
use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;
use sys::arch::TICKS_PER_MICROSECOND as MICROSECOND;

/// About what two changes of thread cost.
const SHORT: u64 = 3 * MICROSECOND;
/// What it costs to become a member and to stop.
const CHANGE_OF_MEMBER: u64 = MICROSECOND / 16;
/// So many short regions in a row save more than the watcher's delay would cost. Each such delay doubles it.
const FIRST_STREAK: u32 = 256;
const LONGEST_STREAK: u32 = 1 << 16;
const WATCH_INTERVAL: Duration = Duration::from_micros(500);
/// A member that is still waiting this long after a look is started.
const PATIENCE: Duration = Duration::from_micros(20);
/// The watch ends when this many looks have found no new region.
const IDLE_LOOKS: u32 = 20;

#[derive(Default)]
pub(super) struct StandIn {
    offer: Offer,
    /// The order that the workers would have got. Written before the offer opens.
    order: Cell<(u64, Mail)>,
    /// Only the leader uses the rest.
    is_active: Cell<bool>,
    began: Cell<u64>,
    streak: Cell<u32>,
    needed_streak: Cell<u32>,
}

impl Team {
    /// Before a region, and after the team has taken its shape.
    #[inline]
    pub(super) fn consider_standing_in(&self) {
        let stand_in = &self.stand_in;
        if stand_in.streak.get() >= stand_in.needed_streak.get().max(FIRST_STREAK) {
            stand_in.streak.set(0);
            stand_in.offer.begin_watch();
            worker::send_to_rest(self, true);
            stand_in.is_active.set(true);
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
        if !stand_in.is_active.get() {
            worker::pass_on(&self.leader(), order, mail);
        }
        stand_in.began.set(ticks());
    }

    /// When the leader has done its own part.
    #[inline]
    pub(super) fn stand_in_for_workers(&self, thread: &Thread) {
        let (stand_in, size) = (&self.stand_in, self.size());
        let took = ticks().wrapping_sub(stand_in.began.get()).min(SHORT);
        let is_short = (took + CHANGE_OF_MEMBER) * u64::from(size - 1) < SHORT && self.region().binding.is_none();
        if !stand_in.is_active.get() {
            return stand_in.streak.update(|streak| if is_short { streak + 1 } else { 0 });
        }
        let ((order, mail), leader) = (stand_in.order.get(), self.leader());
        while is_short && let Some(number) = stand_in.offer.take(size) {
            worker::run_member(thread, self.members()[number as usize], order, mail);
        }
        thread.switch_to(leader, leader.implicit_task());
        if !stand_in.offer.look().is_watched() {
            stand_in.needed_streak.update(|streak| (2 * streak.max(FIRST_STREAK)).min(LONGEST_STREAK));
            stand_in.is_active.set(false);
        } else if !is_short {
            self.stop_standing_in();
        }
    }

    /// For the leader. Members that are still on offer go to their workers.
    pub(super) fn stop_standing_in(&self) {
        let stand_in = &self.stand_in;
        stand_in.streak.set(0);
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
    /// For a resting worker of a team of `size`. Returns when it `has_mail`, or when the watch has ended.
    pub(super) fn watch_leader(&self, size: u32, has_mail: impl Fn() -> bool) {
        let (offer, mut idle_looks) = (&self.team.stand_in.offer, 0);
        let mut seen = offer.look();
        while seen.is_watched() && !has_mail() {
            let is_open = seen.left() > 0;
            self.mailbox.bed.park(Some(if is_open { PATIENCE } else { WATCH_INTERVAL }), &has_mail);
            let before = std::mem::replace(&mut seen, offer.look());
            idle_looks = if seen == before { idle_looks + 1 } else { 0 };
            if seen == before
                && (is_open || idle_looks > IDLE_LOOKS)
                && let Some(left) = offer.end_watch(seen, size)
            {
                return self.team.start_directly(left);
            }
        }
    }
}
