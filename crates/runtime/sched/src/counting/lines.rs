//! Which core holds each cache line, and who has used it.

use rustc_hash::{FxHashMap, FxHashSet};

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Also an update that fails, since that takes the line all the same.
    Write,
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Counts {
    /// The most lines that one thread touched and some other touched too.
    pub lines: usize,
    /// The most threads that wrote one line.
    pub writers: usize,
    /// The longest chain in which each thread went on from what the one before had written.
    pub hand_offs: usize,
}

#[derive(Default)]
struct Use {
    users: FxHashSet<usize>,
    writers: FxHashSet<usize>,
    /// The last writer, and the length of its chain then.
    last: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct Lines {
    holders: FxHashMap<usize, FxHashSet<usize>>,
    uses: FxHashMap<usize, Use>,
    /// The longest chain that ends at each core.
    chains: FxHashMap<usize, usize>,
}

impl Lines {
    pub fn would_miss(&self, address: usize, core: usize, access: Access) -> bool {
        let holders = self.holders.get(&(address / LINE_BYTES));
        !holders.is_some_and(|holders| holders.contains(&core) && (access == Access::Read || holders.len() == 1))
    }

    pub fn touch(&mut self, address: usize, core: usize, access: Access) {
        let line = address / LINE_BYTES;
        let (holders, used) = (self.holders.entry(line).or_default(), self.uses.entry(line).or_default());
        let chain = self.chains.entry(core).or_default();
        if let Some((_, before)) = used.last.filter(|&(writer, _)| writer != core) {
            *chain = (before + 1).max(*chain);
        }
        if access == Access::Write {
            holders.clear();
            used.writers.insert(core);
            used.last = Some((core, *chain));
        }
        holders.insert(core);
        used.users.insert(core);
    }

    /// The caches keep what they hold.
    pub fn restart(&mut self) {
        self.uses.clear();
        self.chains.clear();
    }

    pub fn counts(&self) -> Counts {
        let mut shared_lines = FxHashMap::<usize, usize>::default();
        for &core in self.uses.values().filter(|used| used.users.len() > 1).flat_map(|used| &used.users) {
            *shared_lines.entry(core).or_default() += 1;
        }
        Counts {
            lines: shared_lines.into_values().max().unwrap_or(0),
            writers: self.uses.values().map(|used| used.writers.len()).max().unwrap_or(0),
            hand_offs: self.chains.values().copied().max().unwrap_or(0),
        }
    }
}
