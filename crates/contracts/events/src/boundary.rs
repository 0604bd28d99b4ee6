//! Where a thread passes between the program's code and the runtime's.

use map::Site;

use crate::{Event, announce, is_observed};

/// Marks a stretch of the runtime's own work, or of the program's inside that, until it is dropped.
pub struct Boundary {
    /// What to say at its end.
    later: &'static [Event<'static>],
    /// From ThreadSanitizer, which cannot see the runtime's locks.
    was_hidden: bool,
}

impl Boundary {
    /// For an entry point.
    #[inline]
    pub fn call(site: Site, routine: &'static str) -> Self {
        Self::cross(true, || [Event::Called { site, routine }, Event::Entered], &[Event::Left, Event::Returned])
    }

    #[inline]
    pub fn enter() -> Self {
        Self::cross(true, || [Event::Entered], &[Event::Left])
    }

    #[inline]
    pub fn leave() -> Self {
        Self::cross(false, || [Event::Left], &[Event::Entered])
    }

    #[inline]
    fn cross<const N: usize>(
        is_entry: bool,
        now: impl FnOnce() -> [Event<'static>; N],
        later: &'static [Event],
    ) -> Self {
        let was_hidden = sys::sanitizer::set_hidden(is_entry);
        if !is_observed() {
            return Self { later: &[], was_hidden };
        }
        announce(&now());
        Self { later, was_hidden }
    }
}

impl Drop for Boundary {
    #[inline]
    fn drop(&mut self) {
        if !self.later.is_empty() {
            announce(self.later);
        }
        sys::sanitizer::set_hidden(self.was_hidden);
    }
}
