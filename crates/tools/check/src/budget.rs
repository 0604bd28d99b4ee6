//! Limits the time that a run spends on watching pages.

use std::time::{Duration, Instant};

/// About what the kernel takes for a fault, a step and their four system calls, which the stopwatch cannot measure.
const STEP_COST: Duration = Duration::from_micros(16);
/// What any run may spend, so that small ones are checked exactly.
const ALLOWANCE: Duration = Duration::from_millis(800);
/// The part of the allowance that stepping may not use. It pays for checking the first access to each page.
const RESERVE: Duration = Duration::from_millis(350);
/// Once this much of the allowance is spent, a sweep over a large array is only sampled.
const FOR_WHOLE_SWEEPS: Duration = Duration::from_millis(150);
/// Sampling is cheap, and may exceed the allowance by this much.
const OVERDRAFT: Duration = Duration::from_millis(200);
/// A longer pause between two steps is the program's own work.
const LONGEST_STEP: Duration = Duration::from_millis(2);
/// On a busy machine a step mostly waits for a core. Wall time counts too, divided by this factor.
const MOST_STRETCH: u32 = 4;

/// Counts this thread's processor time, so that a busy machine does not use the budget up.
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(sys::raw::thread_time())
    }

    fn elapsed(self) -> Duration {
        sys::raw::thread_time().saturating_sub(self.0)
    }
}

pub struct Budget {
    /// `FERRY_WATCH=all`.
    pub is_unlimited: bool,
    start: Instant,
    spent: Duration,
    last_step: Instant,
    /// The wall time that steps have taken. It does not count as the program's own running time.
    stepping: Duration,
}

impl Budget {
    pub fn new() -> Self {
        let parse = |text: &str| sys::env::parse_keyword(text, &[("all", true), ("budget", false)]);
        Self {
            is_unlimited: sys::env::setting("FERRY_WATCH", parse).unwrap_or(false),
            start: Instant::now(),
            spent: Duration::ZERO,
            last_step: Instant::now(),
            stepping: Duration::ZERO,
        }
    }

    pub fn charge(&mut self, since: Stopwatch) {
        self.spent += since.elapsed();
    }

    pub fn charge_step(&mut self, since: Stopwatch) {
        self.spent += since.elapsed() + STEP_COST;
        self.stepping += std::mem::replace(&mut self.last_step, Instant::now()).elapsed().min(LONGEST_STEP);
    }

    /// The allowance, the overdraft and half of the program's own running time, less what is spent.
    fn left(&self) -> Duration {
        let earned = ALLOWANCE + OVERDRAFT + self.start.elapsed().saturating_sub(self.spent + self.stepping) / 2;
        if self.is_unlimited {
            Duration::MAX
        } else {
            earned.saturating_sub(self.spent.max(self.stepping / MOST_STRETCH))
        }
    }

    /// Whether to go on looking at a page after its first access.
    pub fn allows_stepping(&self) -> bool {
        self.left() > OVERDRAFT + RESERVE
    }

    pub fn allows_whole_sweeps(&self) -> bool {
        self.left() > OVERDRAFT + ALLOWANCE - FOR_WHOLE_SWEEPS
    }

    pub fn is_spent(&self) -> bool {
        self.left() <= OVERDRAFT
    }

    pub fn is_overdrawn(&self) -> bool {
        self.left().is_zero()
    }
}
