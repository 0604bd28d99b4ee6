//! The workers' side of a parallel region.
//!
//! Each worker watches a mailbox of its own, and passes the start of a region on to a few others. At the end it
//! reports to the join tree and goes straight back to its mailbox, so a region costs one line out and one line back.
//! It still runs the team's tasks from there.

use super::{Member, Team};
use crate::link::Link;
use crate::scheduler::thread::Thread;
use crate::sync::parker::{Parker, Reason};
use crate::{Body, settings, spin};
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use sys::diagnostics::fatal;
use sys::{arch, sanitizer};

const FAN_OUT: usize = 4;

/// Orders other than the serial number of a region to run.
const REST: u64 = 0;
const EXIT: u64 = u64::MAX;

/// The cache line that a member watches when it has nothing to do.
#[derive(Default)]
pub(super) struct Mailbox {
    order: AtomicU64,
    /// Written before an order to run, which the join acknowledges before the next can come.
    body: Cell<Option<Body>>,
    pub parker: Parker,
}

#[inline]
fn send(members: &[Link<Member>], order: u64, body: Option<Body>) {
    prefetch_mailboxes(members);
    for member in members {
        if body.is_some() {
            member.mailbox.body.set(body);
        }
        member.mailbox.order.swap(order, AcqRel);
        arch::fence_after_update();
        member.wake_if(|_| true);
    }
}

#[inline]
fn prefetch_mailboxes(members: &[Link<Member>]) {
    members.iter().for_each(|member| arch::prefetch_for_write(&member.mailbox));
}

/// The workers to which member `number` passes the start of a region.
#[inline]
fn children(team: &Team, number: u32) -> &[Link<Member>] {
    let later = team.members().get(number as usize * FAN_OUT + 1..).unwrap_or_default();
    &later[..later.len().min(FAN_OUT)]
}

/// For the leader at the end of a region, since the next one often follows at once.
#[inline]
pub(super) fn prefetch_for_next_region(team: &Team) {
    prefetch_mailboxes(children(team, 0));
}

/// Starts region number `serial` on the children of member `number`.
#[inline]
pub(super) fn pass_on(team: &Team, number: u32, serial: u64, body: Body) {
    send(children(team, number), serial, Some(body));
}

/// Tells workers that the team goes on without them.
pub(super) fn send_to_rest(members: &[Link<Member>]) {
    send(members, REST, None);
}

pub(super) fn dismiss(members: &[Link<Member>], workers: &[libc::pthread_t]) {
    send(members, EXIT, None);
    for &worker in workers {
        // SAFETY: each worker is joinable, and is joined once.
        unsafe { libc::pthread_join(worker, std::ptr::null_mut()) };
    }
}

pub(super) fn start(member: Link<Member>, team_size: usize) -> libc::pthread_t {
    struct SendMember(Link<Member>);
    // SAFETY: the member is made for the new thread, and outlives it.
    unsafe impl Send for SendMember {}

    // The first worker of a thread's outermost team also counts its leader as awake, which nothing else does.
    let weight = if member.number == 1 && super::active_level() == 0 { 2 } else { 1 };
    let sent = SendMember(member);
    let started = sys::thread::start(c"ferry-worker", settings::get().stack_size(), move || {
        let sent = sent;
        spin::set_weight(weight);
        work(sent.0);
        spin::set_weight(0);
    });
    started.unwrap_or_else(|error| {
        fatal(format_args!(
            "cannot start thread {} of a team of {team_size}: {error}; lower OMP_NUM_THREADS or OMP_STACKSIZE",
            member.number
        ))
    })
}

fn work(member: Link<Member>) {
    let thread = Thread::install(member);
    let mailbox = &member.mailbox;
    let (mut order, is_device) = (REST, settings::get().is_device());
    while order != EXIT && !member.team.is_abandoned() {
        let has_mail = || mailbox.order.load(Acquire) != order;
        if order == REST {
            member.wait_until(Reason::RESTING, has_mail);
        } else {
            thread.help_team_until(Reason::IDLE, has_mail);
        }
        order = mailbox.order.load(Acquire);
        if order != REST
            && order != EXIT
            && let Some(body) = mailbox.body.get()
        {
            run_region(thread, member, order, body);
            // The next order cannot come before the join's cache line has gone to the leader, and the mailbox's back.
            spin::hold_off(2);
            // Between two of a device's regions the host process needs these cores, so a waiting worker yields.
            member.local.crowded.update(|crowded| crowded || is_device);
        }
    }
    // SAFETY: this was the thread's last use of its state.
    unsafe { thread.uninstall() };
}

#[inline]
fn run_region(thread: &Thread, member: Link<Member>, serial: u64, body: Body) {
    arch::prefetch(body.data);
    let team = member.team;
    sanitizer::acquire(team.region());
    pass_on(&team, member.number, serial, body);
    thread.enter_region(member, serial);
    body.call();
    thread.finish_implicit_task();

    sanitizer::release(&team.lead);
    let (shape, leader) = (team.shape(), team.leader());
    // From here on the leader may reshape the team.
    if shape.join.arrive(member.number - 1, shape.join_episode(serial)).completed {
        arch::fence_after_update();
        if team.signals.sleepers.any() {
            leader.wake_if(|_| true);
        }
    }
}
