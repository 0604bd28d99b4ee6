//! The reference counts of one entry.
//!
//! Two counts are not enough for both models. OpenMP has a single count, so its `exit data` may take the reference of
//! a region that is still open, which OpenACC forbids. Here that shows as a negative `entered`.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Open regions of either model.
    pub structured: u32,
    /// OpenACC's enters that no exit has undone.
    pub dynamic: u64,
    /// OpenMP's enters less its exits.
    pub entered: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    RegionStart,
    RegionEnd,
    AccEnter,
    AccExit,
    AccFinalize,
    OmpEnter,
    OmpExit,
    OmpDelete,
}

impl Tally {
    /// Whether the data stays on the device.
    #[inline]
    pub fn holds(self) -> bool {
        self.sum() > 0
    }

    /// The single count that OpenMP speaks of.
    #[inline]
    pub fn sum(self) -> i64 {
        i64::from(self.structured) + self.dynamic as i64 + self.entered
    }

    #[inline]
    pub(crate) fn after(self, change: Change) -> Self {
        match change {
            Change::RegionStart => Self { structured: self.structured + 1, ..self },
            Change::RegionEnd => Self { structured: self.structured - 1, ..self },
            Change::AccEnter => Self { dynamic: self.dynamic + 1, ..self },
            // An exit without its enter is legal.
            Change::AccExit => Self { dynamic: self.dynamic.saturating_sub(1), ..self },
            Change::AccFinalize => Self { dynamic: 0, ..self },
            Change::OmpEnter => Self { entered: self.entered + 1, ..self },
            Change::OmpExit => Self { entered: self.entered - 1, ..self },
            Change::OmpDelete => Self { entered: self.entered - self.sum(), ..self },
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "structured {}, dynamic {}, entered {}", self.structured, self.dynamic, self.entered)
    }
}
