//! How many accesses may be single-stepped. It counts work and not time, so a run's findings repeat.
//!
//! All data draws on one credit, which grows with the program's own work. An account may spend only while it has spent
//! less than is left. So data that is costly to watch gets at most half, and other data is never starved by it.

use std::collections::BTreeMap;

/// About a second's worth.
const FIRST_CREDIT: u64 = 64_000;
/// A kernel or a copy takes about as long over this many bytes as two steps do.
const BYTES_PER_STEP: u64 = 256 << 10;
const LAUNCHES_PER_STEP: u64 = 4;

/// A directive, and which of its items.
pub type Account = (usize, usize);

#[derive(Default)]
pub struct Budget {
    earned_bytes: u64,
    spent: u64,
    accounts: BTreeMap<Account, u64>,
    mappings: BTreeMap<Account, u64>,
}

impl Budget {
    pub fn earn_for_launch(&mut self, named_bytes: usize) {
        self.earned_bytes += BYTES_PER_STEP / LAUNCHES_PER_STEP + named_bytes as u64;
    }

    pub fn charge(&mut self, account: Account, steps: u64) {
        self.spent += steps;
        *self.accounts.entry(account).or_default() += steps;
    }

    /// Whether the account has had few steps so far.
    pub fn is_young(&self, account: Account) -> bool {
        self.accounts.get(&account).is_none_or(|&spent| spent < FIRST_CREDIT / 16)
    }

    /// Whether to watch the data that a directive maps once more. If that is costly, it is done ever more rarely.
    pub fn admits_mapping(&mut self, account: Account) -> bool {
        let count = *self.mappings.entry(account).and_modify(|count| *count += 1).or_insert(1);
        self.is_young(account) || count.is_power_of_two()
    }

    /// How many more steps the account can have now.
    pub fn allowance(&self, account: Account) -> u64 {
        let left = (FIRST_CREDIT + self.earned_bytes / BYTES_PER_STEP).saturating_sub(self.spent);
        left.saturating_sub(self.accounts.get(&account).copied().unwrap_or(0)) / 2
    }
}
