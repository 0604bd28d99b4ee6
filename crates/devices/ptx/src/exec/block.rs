//! One block: its shared memory, its barriers, and the turns that its warps take.

use std::time::Instant;

use super::access::View;
use super::registers::Scratch;
use super::step::{Budget, POLL_COST};
use super::warp::{BarrierArrival, Stop, Warp};
use super::{Launch, Step, coordinates, fault, members};
use crate::code::Arrival;
use crate::error::Error;
use crate::limits::{BARRIERS, WARP_SIZE};
use crate::memory::Storage;
use crate::module::Callee;
use crate::races::{BlockState, Monitor};

/// A warp's turn, in taken branches.
const TURN: i32 = 256;
/// A block's time slice, in taken branches: up to a few milliseconds.
const SLICE: i32 = 64 * TURN;
const WARP_THREADS: u32 = WARP_SIZE as u32;

/// Sets of warps are masks. A warp counts as 32 threads, however many of its lanes are left.
#[derive(Clone, Copy, Default)]
struct Barrier {
    /// Zero for the whole block.
    expected: u32,
    threads: u32,
    arrived: u32,
    waiting: u32,
    voters: u32,
    true_votes: u32,
}

pub enum Progress {
    Finished,
    Unfinished,
    /// It spent its slice polling, and reads the host's memory.
    WaitsForHost,
}

pub struct Block<'a> {
    launch: &'a Launch,
    shared: Storage,
    scheduler: Scheduler<'a>,
    races: Option<BlockState>,
}

/// The warps of a block, and what they wait for.
struct Scheduler<'a> {
    warps: Vec<Warp<'a>>,
    /// What each warp that waits has asked for.
    arrivals: [Arrival; 32],
    live: u32,
    waiting: u32,
    barriers: [Barrier; BARRIERS],
    next: usize,
}

impl<'a> Block<'a> {
    pub fn new(launch: &'a Launch, scratch: &mut Scratch) -> Step<Block<'a>> {
        let shared =
            Storage::fresh(launch.shared_size()).or_else(|error| fault(error, None, "for a block's shared memory"))?;
        let warps = (0..launch.threads().div_ceil(WARP_THREADS))
            .map(|index| Warp::new(launch, index, &shared, scratch))
            .collect();
        let scheduler = Scheduler {
            warps,
            arrivals: [Arrival::Wait; 32],
            live: 0,
            waiting: 0,
            barriers: Default::default(),
            next: 0,
        };
        Ok(Block { launch, shared, scheduler, races: None })
    }

    /// Makes a new or finished block the `index`th of the grid.
    pub fn start(&mut self, index: u64, kernel: Callee<'a>) -> Step {
        let (scheduler, place) = (&mut self.scheduler, coordinates(index, self.launch.grid));
        (scheduler.live, scheduler.barriers, scheduler.next) = (scheduler.all(), Default::default(), 0);
        self.races =
            self.launch.detector.as_ref().map(|detector| BlockState::new(detector, index, scheduler.warps.len()));
        scheduler.warps.iter_mut().try_for_each(|warp| warp.start(place, kernel))
    }

    /// With a deadline, the slice ends with the first full turn after that.
    pub fn run_slice(&mut self, scratch: &mut Scratch, deadline: Option<Instant>) -> Step<Progress> {
        let monitor = self.launch.detector.as_ref().zip(self.races.as_mut()).map(|(all, own)| Monitor::new(all, own));
        let mut view = View::new(self.launch, &self.shared, monitor);
        let (mut spent, mut budget) = (0, Budget { left: 0, polls: 0, may_compile: crate::jit::is_on() });
        while self.scheduler.live != 0 {
            if spent >= SLICE {
                let polled = budget.polls as i32 * POLL_COST > spent / 2;
                return Ok(if polled && view.reached_host { Progress::WaitsForHost } else { Progress::Unfinished });
            }
            budget.left = TURN;
            self.scheduler.take_turn(&mut view, scratch, &mut budget)?;
            spent += TURN - budget.left;
            if budget.left <= 0
                && self.scheduler.live != 0
                && deadline.is_some_and(|deadline| deadline < Instant::now())
            {
                return Ok(Progress::Unfinished);
            }
        }
        Ok(Progress::Finished)
    }
}

impl Scheduler<'_> {
    fn all(&self) -> u32 {
        !u32::MAX.unbounded_shl(self.warps.len() as u32)
    }

    fn take_turn(&mut self, view: &mut View, scratch: &mut Scratch, budget: &mut Budget) -> Step {
        let ready = self.live & !self.waiting;
        if ready == 0 {
            return self.break_stall(view, scratch);
        }
        let index = (self.next + ready.rotate_right(self.next as u32).trailing_zeros() as usize) % 32;
        self.next = index + 1;
        view.monitor.iter_mut().for_each(|monitor| monitor.begin_turn(index));
        let stop = self.warps[index].run(view, scratch, budget);
        // Also after a fault, which an unset variable may have caused.
        view.read_log(scratch);
        match stop? {
            Stop::Preempted => {}
            Stop::AtBarrier(arriving) => self.arrive(index, &arriving, view, scratch)?,
            Stop::Finished => {
                self.live &= !(1 << index);
                view.monitor.iter_mut().for_each(|monitor| monitor.block().arrive(index, None));
                (0..BARRIERS).for_each(|barrier| self.release_if_complete(barrier, view, scratch));
            }
        }
        Ok(())
    }

    fn fail(&self, warp: usize, error: Error, text: String) -> Step {
        fault(error, None, text).map_err(|mut fault| {
            self.warps[warp].add_backtrace(&mut fault);
            fault
        })
    }

    fn arrive(&mut self, warp: usize, arriving: &BarrierArrival, view: &mut View, scratch: &mut Scratch) -> Step {
        let &BarrierArrival { barrier: number, threads, arrival, lanes, true_votes } = arriving;
        let Some(barrier) = self.barriers.get_mut(number as usize).filter(|_| threads % WARP_THREADS == 0) else {
            let text = format!("there is no barrier {number} for {threads} threads");
            return self.fail(warp, Error::IllegalInstruction, text);
        };
        view.monitor.iter_mut().for_each(|monitor| monitor.block().arrive(warp, Some(number as usize)));
        barrier.expected = threads;
        barrier.threads += WARP_THREADS;
        barrier.arrived |= 1 << warp;
        barrier.voters += lanes.count_ones();
        barrier.true_votes += true_votes.count_ones();
        if arrival == Arrival::Continue {
            self.warps[warp].pass_barrier(0, scratch);
        } else {
            barrier.waiting |= 1 << warp;
            self.waiting |= 1 << warp;
            self.arrivals[warp] = arrival;
        }
        self.release_if_complete(number as usize, view, scratch);
        Ok(())
    }

    /// Warps that have exited do not hold a barrier up.
    fn release_if_complete(&mut self, number: usize, view: &mut View, scratch: &mut Scratch) {
        let Barrier { expected, threads, arrived, .. } = self.barriers[number];
        let fits_the_block = expected <= self.warps.len() as u32 * WARP_THREADS;
        if (expected != 0 && threads >= expected) || (self.live & !arrived == 0 && fits_the_block) {
            self.release(number, view, scratch);
        }
    }

    fn release(&mut self, number: usize, view: &mut View, scratch: &mut Scratch) {
        let Barrier { waiting, voters, true_votes, .. } = std::mem::take(&mut self.barriers[number]);
        self.waiting &= !waiting;
        view.monitor.iter_mut().for_each(|monitor| monitor.block().release(number, waiting));
        for warp in members(waiting) {
            let result = match self.arrivals[warp] {
                Arrival::And => (true_votes == voters).into(),
                Arrival::Or => (true_votes != 0).into(),
                _ => true_votes,
            };
            self.warps[warp].pass_barrier(result.into(), scratch);
        }
    }

    /// Every warp waits. A barrier for a part of the block may be waiting for warps that exited; else it is a deadlock.
    fn break_stall(&mut self, view: &mut View, scratch: &mut Scratch) -> Step {
        let exited = self.all() & !self.live;
        let lacks_only_exited = |barrier: &Barrier| {
            let missing = (exited & !barrier.arrived).count_ones() * WARP_THREADS;
            barrier.waiting != 0 && barrier.expected != 0 && barrier.threads + missing >= barrier.expected
        };
        let Some(number) = self.barriers.iter().position(lacks_only_exited) else {
            let text = "deadlock: every warp of the block waits at a barrier that cannot complete".to_owned();
            return self.fail(self.waiting.trailing_zeros() as usize, Error::LaunchFailed, text);
        };
        self.release(number, view, scratch);
        Ok(())
    }
}
