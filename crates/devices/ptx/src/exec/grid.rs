//! One launch: spreads its blocks over the cores.
//!
//! As on a GPU, as many blocks as fit the multiprocessors are resident at once and all make progress, so they may
//! wait for each other. The launching thread starts alone, and each thread that stays busy calls in one more.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::block::{Block, Progress};
use super::registers::Scratch;
use super::{Step, fault, printf};
use crate::context::Context;
use crate::error::Error;
use crate::inspect::Observer;
use crate::jit::Workspace;
use crate::limits::{self, WARP_SIZE};
use crate::module::{Callee, Module};
use crate::races::{Detector, Layout};
use crate::threads::{self, Scope};

/// Several times what starting a thread costs.
const WORTH_A_THREAD: Duration = Duration::from_micros(200);

pub struct Launch {
    pub context: Arc<Context>,
    pub module: Arc<Module>,
    /// The kernel's item in its module.
    pub kernel: usize,
    /// The context's, to tell a call into another module from a wild one.
    pub modules: Vec<Arc<Module>>,
    pub stack_limit: u64,
    /// For an OpenMP kernel of GCC's: where its threads' stacks start, and the size of each.
    pub soft_stacks: Option<(u64, u64)>,
    /// For such a kernel, if it counts: where its threads' `SimdFlag`s are in shared memory.
    pub simd_flags: Option<u64>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_size: u32,
    pub arguments: Vec<u64>,
    /// What `vprintf` has written.
    pub output: Mutex<Vec<u8>>,
    pub observer: Option<Observer>,
    /// If the module is traced, while the kernel runs.
    pub detector: Option<Detector>,
}

struct Queue<'a> {
    unstarted: std::ops::Range<u64>,
    /// How many more blocks may be resident.
    room: u32,
    /// Resident blocks that no thread is running.
    paused: VecDeque<Block<'a>>,
    idle_cores: u32,
}

impl Queue<'_> {
    /// A core is idle while a block waits.
    fn wants_help(&self) -> bool {
        self.idle_cores > 0 && (!self.paused.is_empty() || (self.room > 0 && !self.unstarted.is_empty()))
    }
}

struct Grid<'a> {
    launch: &'a Launch,
    kernel: Callee<'a>,
    queue: Mutex<Queue<'a>>,
}

impl Launch {
    pub(super) fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub(super) fn shared_size(&self) -> u64 {
        self.module.static_shared_size() + u64::from(self.dynamic_shared_size)
    }

    /// Returns when the kernel has ended. A fault goes to the context.
    pub fn run(mut self) {
        let blocks = self.grid.iter().map(|&size| u64::from(size)).product();
        let warps = self.threads().div_ceil(WARP_SIZE as u32);
        self.detector = self.module.sites().map(|_| Detector::new(self.layout(blocks), blocks, warps));
        self.run_grid(blocks);
        if let Some(((detector, sites), observer)) = self.detector.zip(self.module.sites()).zip(self.observer) {
            detector.into_hazards().iter().for_each(|hazard| observer.tell(hazard, sites, self.block));
        }
    }

    fn layout(&self, blocks: u64) -> Layout {
        let is_internal = |name: &str| {
            ["__nvptx_", "nvptx_", "__gomp_", "__oacc_bcast", "__worker_red", "__vector_red"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        let variables = || self.module.shared_variables();
        let stacks = |(start, size): (u64, u64)| {
            start..start.saturating_add(size.saturating_mul(blocks * u64::from(self.block[1])))
        };
        Layout {
            internal: variables().filter(|(name, _)| is_internal(name)).map(|(_, range)| range).collect(),
            simd_flags: self
                .soft_stacks
                .and(variables().find(|&(name, _)| name == "__nvptx_uni"))
                .map(|(_, range)| range),
            stacks: self.soft_stacks.map(stacks).unwrap_or_default(),
            shared_size: self.shared_size(),
        }
    }

    fn run_grid(&self, blocks: u64) {
        let Some(kernel) = self.module.callee(self.kernel) else {
            return self.report(fault(Error::IllegalInstruction, None, "the kernel cannot be decoded"));
        };
        let queue = Queue {
            unstarted: 0..blocks,
            room: limits::multiprocessors() * limits::occupancy(self.threads()),
            paused: VecDeque::new(),
            idle_cores: limits::cores() - 1,
        };
        let grid = Grid { launch: self, kernel, queue: Mutex::new(queue) };
        threads::scope(|scope| self.report(grid.work(scope)));
        printf::flush(&mut self.output.lock().unwrap());
    }

    fn report(&self, outcome: Step) {
        if let Err(fault) = outcome {
            self.context.fail(fault);
        }
    }
}

impl<'a> Grid<'a> {
    /// One thread's part in the launch.
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Step {
        let _ieee = sys::arch::float::IeeeArithmetic::begin();
        let (mut scratch, tally) = (Scratch::new(), self.launch.module.tally());
        if tally.is_some() || self.launch.detector.is_some() {
            let Some(workspace) = Workspace::take() else {
                return fault(Error::OutOfMemory, None, "for the counters or the race detector");
            };
            scratch.workspace = Some(workspace);
        }
        let outcome = self.run_blocks(scope, &mut scratch);
        if let Some((tally, workspace)) = tally.zip(scratch.workspace.as_mut()) {
            tally.absorb(self.launch.kernel, workspace.counts());
        }
        outcome
    }

    /// Runs blocks until no more is waiting. A thread that pauses one takes one, so none is left behind.
    fn run_blocks<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, scratch: &mut Scratch) -> Step {
        let (mut finished, mut last_added) = (None, Instant::now());
        while self.launch.context.health().is_ok() {
            let Some(mut block) = self.next_block(&mut finished, scratch)? else { break };
            let wants_help = self.queue.lock().unwrap().wants_help();
            let progress = block.run_slice(scratch, wants_help.then_some(last_added + WORTH_A_THREAD))?;

            let mut queue = self.queue.lock().unwrap();
            let adds_thread = queue.wants_help() && last_added.elapsed() > WORTH_A_THREAD;
            queue.idle_cores -= u32::from(adds_thread);
            if let Progress::Finished = progress {
                queue.room += 1;
                finished = Some(block);
            } else {
                queue.paused.push_back(block);
            }
            drop(queue);

            if adds_thread {
                // Without the new thread, this one does the work.
                scope.try_spawn(c"ptx-core", threads::STACK, || self.launch.report(self.work(scope)));
                last_added = Instant::now();
            }
            if let Progress::WaitsForHost = progress {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// A new block if there is room, made from the finished one if there is that; else the longest paused.
    fn next_block(&self, finished: &mut Option<Block<'a>>, scratch: &mut Scratch) -> Step<Option<Block<'a>>> {
        let mut queue = self.queue.lock().unwrap();
        let Some(index) = (queue.room > 0).then(|| queue.unstarted.next()).flatten() else {
            return Ok(queue.paused.pop_front());
        };
        queue.room -= 1;
        drop(queue);
        let mut block = finished.take().map_or_else(|| Block::new(self.launch, scratch), Ok)?;
        block.start(index, self.kernel)?;
        Ok(Some(block))
    }
}
