//! Which pages of an area are worth watching, and whether a read of one is a mistake. It serves host and device alike.

use std::ops::Range;

use sys::{Access, PAGE};

use crate::area::{Area, Page, Side};
use crate::budget::Budget;

/// Any fewer bytes could match the pattern by chance.
const SHORTEST_UNWRITTEN: usize = 4;
/// Only the start of a long copy is checked, in pieces of a vector register's size.
const LONGEST_CHECKED: usize = 64 << 10;
const WIDEST_READ: usize = 64;
/// Steps on one page between launches. They are enough to read and write every `int` of a small area twice over.
const STEPS_IF_SMALL: u32 = 6000;
/// A page shared with other data, such as the stack, also faults for all the unrelated accesses before the read.
const STEPS_IF_SHARED: u32 = 15_000;
const STEPS_IF_LARGE: u32 = 6;
/// The rest of the data's first and last page, its red zone, is watched for overruns for this many launches.
const RED_ZONE_LAUNCHES: u32 = 3;
/// A sample has this many pages that are spread evenly, and those at either end, where most mistakes lie.
const SAMPLE_PAGES: usize = 16;
const END_PAGES: usize = 2;
/// The gaps in a sampled sweep grow by a page each time that this many have been looked at.
const PAGES_PER_GAP: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Stale,
    Unwritten,
}

impl Area {
    pub fn has_red_zone(&self, page: usize) -> bool {
        self.is_guarded && self.offsets_of(Side::Device, page).len() < PAGE
    }

    pub fn is_in_sample(&self, page: usize) -> bool {
        let count = self.pages[Side::Device as usize].len();
        page < END_PAGES || page + END_PAGES >= count || page.is_multiple_of(count.div_ceil(SAMPLE_PAGES))
    }

    /// Called when `page` had no mistake. If the budget is low, stops watching some of the pages after it, which a loop
    /// over the array would touch next. Returns how many.
    pub fn skip_after(&mut self, side: Side, page: usize, budget: &Budget) -> usize {
        if self.is_small() || budget.allows_whole_sweeps() {
            return 0;
        }
        self.opened[side as usize] += 1;
        let end = page + 1 + self.opened[side as usize] / PAGES_PER_GAP;
        let skipped = page + 1..end.min(self.pages[side as usize].len() - END_PAGES).max(page + 1);
        let count = self.pages[side as usize][skipped].iter().take_while(|page| page.is_watched).count();
        (page + 1..=page + count).for_each(|page| self.unwatch(side, page));
        count
    }

    /// Compares one page's bytes to decide whether it is watched. Returns whether that decision has changed.
    pub fn compare(&mut self, side: Side, page: usize, budget: &Budget) -> bool {
        let state = *self.page(side, page);
        let is_new = self.launches < RED_ZONE_LAUNCHES || budget.is_unlimited;
        let is_watched = side == Side::Device && !state.was_unwatched && is_new && self.has_red_zone(page)
            || self.view(self.offsets_of(side, page)).is_some_and(|view| {
                let run = SHORTEST_UNWRITTEN;
                self.stale_byte(side, &view).is_some() || !state.was_unwatched && self.has_unwritten(side, &view, run)
            });
        *self.page(side, page) = Page { is_watched, needs_compare: false, steps: 0, ..state };
        is_watched != state.is_watched
    }

    /// Stops watching a page, and so forgets what was stale there.
    pub fn unwatch(&mut self, side: Side, page: usize) {
        self.note_written(side, self.offsets_of(side, page));
        *self.page(side, page) = Page { is_dirty: true, was_unwatched: true, ..Page::default() };
    }

    /// Counts a step, and returns whether the page can have more.
    pub fn may_step(&mut self, side: Side, page: usize, budget: &Budget) -> bool {
        let is_shared = self.offsets_of(side, page).len() < PAGE;
        let most = match side {
            Side::Host if is_shared => STEPS_IF_SHARED,
            _ if is_shared || self.is_small() => STEPS_IF_SMALL,
            _ => STEPS_IF_LARGE,
        };
        let state = self.page(side, page);
        state.steps += 1;
        budget.is_unlimited || state.steps < most && (state.steps < STEPS_IF_LARGE || budget.allows_stepping())
    }

    /// What is wrong with reading these bytes, and at which offset.
    pub fn check_read(&self, side: Side, offsets: Range<usize>) -> Option<(Problem, usize)> {
        let offsets = offsets.start..offsets.end.min(offsets.start + LONGEST_CHECKED);
        let view = self.view(offsets.clone())?;
        if let Some(offset) = self.stale_byte(side, &view) {
            return Some((Problem::Stale, offset));
        }
        // A read that takes in any written byte may be a copy of a struct with its padding.
        let run = offsets.len().clamp(SHORTEST_UNWRITTEN, WIDEST_READ);
        let start = if offsets.len() < run { offsets.start / run * run } else { offsets.start };
        let view = if offsets.len() < run { self.view(start..self.len.min(start + run))? } else { view };
        self.has_unwritten(side, &view, run).then_some((Problem::Unwritten, offsets.start))
    }

    /// The same for one piece of a longer copy. It may be padding, so it counts as unwritten only among 64 such bytes.
    pub fn check_piece(&self, side: Side, offsets: Range<usize>) -> Option<(Problem, usize)> {
        let run = self.len.min(WIDEST_READ);
        let start = (offsets.start / run * run).min(self.len - run);
        let is_more_than_padding =
            || self.view(start..start + run).is_some_and(|it| self.has_unwritten(side, &it, run));
        self.check_read(side, offsets).filter(|&(problem, _)| problem == Problem::Stale || is_more_than_padding())
    }

    /// The offsets that an access reads. A vector load that starts before the data is a string routine's over-read.
    pub fn read_by(&self, side: Side, access: &Access) -> Option<Range<usize>> {
        let (addr, len) = (access.addr as usize, access.len as usize);
        self.offsets(side, addr, len).filter(|_| access.reads && (addr >= self.start(side) || len > WIDEST_READ))
    }

    /// Splits `pages` into runs that are all watched or all open, as (address, length, is watched).
    pub fn runs(&self, side: Side, pages: Range<usize>) -> impl Iterator<Item = (usize, usize, bool)> {
        let mut start = self.page_start(side, pages.start);
        self.pages[side as usize][pages].chunk_by(|left, right| left.is_watched == right.is_watched).map(move |run| {
            start += run.len() * PAGE;
            (start - run.len() * PAGE, run.len() * PAGE, run[0].is_watched)
        })
    }
}
