//! The arithmetic of loops. Whatever its type and direction, a loop is numbered from 0 and cut into parts.

use std::ops::Range;

/// Bounds and step are kept as bit patterns, since wrapping arithmetic is the same for signed and unsigned loops.
#[derive(Clone, Copy, PartialEq, Default, Debug)]
pub struct Iterations {
    start: u64,
    end: u64,
    step: u64,
    count: u64,
}

impl Iterations {
    #[inline]
    pub fn signed(start: i64, end: i64, step: i64) -> Self {
        let is_empty = if step > 0 { start >= end } else { start <= end };
        Self::new(
            start as u64,
            end as u64,
            step as u64,
            if is_empty { 0 } else { start.abs_diff(end) },
            step.unsigned_abs(),
        )
    }

    /// A loop that counts down has a negative step, in two's complement.
    #[inline]
    pub fn unsigned(counts_up: bool, start: u64, end: u64, step: u64) -> Self {
        if counts_up {
            Self::new(start, end, step, end.saturating_sub(start), step)
        } else {
            Self::new(start, end, step, start.saturating_sub(end), step.wrapping_neg())
        }
    }

    #[inline]
    pub fn up_to(count: u64) -> Self {
        Self::unsigned(true, 0, count, 1)
    }

    #[inline]
    fn new(start: u64, end: u64, step: u64, distance: u64, stride: u64) -> Self {
        let count = match stride {
            1 => distance,
            0 if distance > 0 => sys::diagnostics::fatal("the step of a loop is zero"),
            _ => distance.div_ceil(stride.max(1)),
        };
        Self { start, end, step, count }
    }

    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// The loop variable's first value for these iterations, and its bound.
    #[inline]
    pub(crate) fn bounds(&self, numbers: Range<u64>) -> (u64, u64) {
        let value = |number: u64| self.start.wrapping_add(number.wrapping_mul(self.step));
        // One step past the last iteration may not fit the type.
        (value(numbers.start), if numbers.end == self.count { self.end } else { value(numbers.end) })
    }
}

/// `0..count` cut into consecutive parts.
#[derive(Clone, Copy, PartialEq, Default, Debug)]
pub(crate) struct Shares {
    count: u64,
    parts: u64,
    size: u64,
    /// How many parts, at the front, have one more than `size`.
    longer: u64,
}

impl Shares {
    /// Parts that differ by at most one, as GCC's inline code for `schedule(static)` makes them. `parts <= count`.
    #[inline]
    pub fn even(count: u64, parts: u64) -> Self {
        Self { count, parts, size: count / parts.max(1), longer: count % parts.max(1) }
    }

    /// Parts of `size`, but for the last.
    #[inline]
    pub fn of_size(count: u64, size: u64) -> Self {
        Self { count, parts: if size == 1 { count } else { count.div_ceil(size) }, size, longer: 0 }
    }

    #[inline]
    pub fn parts(&self) -> u64 {
        self.parts
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    pub fn part(&self, index: u64) -> Range<u64> {
        let start = index * self.size + index.min(self.longer);
        start..start + (self.size + u64::from(index < self.longer)).min(self.count - start)
    }

    /// The index of the part that holds `number`.
    #[inline]
    pub fn part_of(&self, number: u64) -> u64 {
        if self.longer > 0 && number < self.longer * (self.size + 1) {
            number / (self.size + 1)
        } else {
            (number - self.longer) / self.size
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_that_span_their_whole_type_do_not_overflow() {
        let up = Iterations::signed(i64::MIN, i64::MAX, i64::MAX);
        assert_eq!((up.count(), up.bounds(2..3)), (3, (i64::MAX as u64 - 1, i64::MAX as u64)));
        let down = Iterations::unsigned(false, u64::MAX, 0, 2u64.wrapping_neg());
        assert_eq!((down.count(), down.bounds(0..1)), (1 << 63, (u64::MAX, u64::MAX - 2)));
        assert_eq!(Iterations::signed(5, 5, -1).count(), 0);
        assert_eq!(Shares::of_size(u64::MAX, 1 << 63).part(1), 1 << 63..u64::MAX);
    }

    #[test]
    fn parts_cover_every_number_once_and_know_their_members() {
        for count in 1..40 {
            for shares in (1..=count).flat_map(|n| [Shares::even(count, n), Shares::of_size(count, n + 1)]) {
                let numbers =
                    (0..shares.parts()).flat_map(|index| shares.part(index).map(move |number| (index, number)));
                assert!(numbers.eq((0..count).map(|number| (shares.part_of(number), number))), "{shares:?}");
            }
        }
    }
}
