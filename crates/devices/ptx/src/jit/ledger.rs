//! Keeps the interpreter on code that would leave its compiled form too soon to gain from it.
//!
//! That is code whose lanes keep parting, or that is full of atomic operations. Amounts are estimates, in the time that
//! the interpreter takes for one operation on uniform values.

use super::plan::Key;
use super::shape::{Shape, UNIFORM};

/// An operation on all lanes.
const LANE_WORK: i32 = 5;
/// What one unit of fuel stands for.
pub const FUEL_WORK: i32 = 10;
/// Entering compiled code, or taking a frame back from it.
pub const FRAME_WORK: i32 = 30;
/// Finding a span for a check.
pub const REFILL_WORK: i32 = 8;

/// What past gains may make up for.
const MOST_CREDIT: i32 = 2000;
const MOST_DEBT: i32 = 300;
/// How many visits a place leaves to the interpreter before it gets another try.
const REST: u16 = 2000;
const ACCOUNTS: usize = 512;

/// An operation with a result of this shape. Unless the path is whole, the interpreter keeps even a uniform one by lane.
pub fn work_on(shape: Shape, key: Key) -> i32 {
    if shape == UNIFORM && key.is_whole { 1 } else { LANE_WORK }
}

/// Moving a register into compiled code or out of it. Lanes with gaps between them move one by one.
pub fn work_to_move(shape: Shape, key: Key) -> i32 {
    work_on(shape, key) * if key.layout.is_contiguous { 1 } else { 4 }
}

#[derive(Clone, Copy, Default)]
struct Account {
    balance: i16,
    rest: u16,
}

/// One thread's accounts, each for the operations at which paths start that have the same hash.
pub struct Ledger([Account; ACCOUNTS]);

impl Ledger {
    pub fn new() -> Ledger {
        Ledger([Account::default(); ACCOUNTS])
    }

    fn account(&mut self, item: usize, pc: u32) -> &mut Account {
        &mut self.0[(item * 101 + pc as usize) % ACCOUNTS]
    }

    /// Whether this visit is to look for compiled code.
    #[inline]
    pub fn admits(&mut self, item: usize, pc: u32) -> bool {
        let account = self.account(item, pc);
        account.rest = account.rest.saturating_sub(1);
        account.rest == 0
    }

    pub fn record(&mut self, item: usize, pc: u32, gain: i32) {
        let account = self.account(item, pc);
        let balance = (i32::from(account.balance) + gain).clamp(-MOST_DEBT, MOST_CREDIT);
        account.balance = balance as i16;
        if balance == -MOST_DEBT && *super::MODE != super::Mode::Eager {
            account.rest = REST;
        }
    }
}
