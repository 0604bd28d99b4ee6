//! A run of numbers in one word. Its owner takes them from the front, and thieves take the back half.
//!
//! The word says all there is to know, so an update that finds an old value again is still right: there is no ABA.

use crate::platform::AtomicU64;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Numbers must stay below this, so that taking from an empty span cannot carry into its end.
pub const SPAN_LIMIT: u64 = 1 << 31;

#[derive(Default)]
pub struct Span(AtomicU64);

fn pack(numbers: Range<u64>) -> u64 {
    numbers.end << 32 | numbers.start
}

fn unpack(word: u64) -> Range<u64> {
    word & 0xffff_ffff..word >> 32
}

impl Span {
    /// For the owner only. What was left is dropped.
    #[inline]
    pub fn fill(&self, numbers: Range<u64>) {
        self.0.store(pack(numbers), Relaxed);
    }

    /// For the owner only.
    #[inline]
    pub fn take(&self) -> Option<u64> {
        unpack(self.0.fetch_add(1, Relaxed)).next()
    }

    pub fn steal(&self) -> Option<Range<u64>> {
        let middle = |left: &Range<u64>| left.start.midpoint(left.end);
        let keep =
            |word| Some(unpack(word)).filter(|left| !left.is_empty()).map(|left| pack(left.start..middle(&left)));
        let before = unpack(self.0.fetch_update(Relaxed, Relaxed, keep).ok()?);
        Some(middle(&before)..before.end)
    }
}
