//! Keeps each region's survey, which is made when it is first needed.

use super::process::with_globals;
use crate::Body;
use crate::survey::{Code, Survey};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use sys::loaded;
use sys::sanitizer::Unwatched;

#[derive(Default)]
pub(crate) struct Surveys {
    /// With how many objects had been unloaded, for a region whose address may be used again.
    by_entry: FxHashMap<usize, (Survey, Option<u64>)>,
    last_read: Option<(Arc<Code>, u64)>,
}

impl Body {
    #[inline]
    pub(crate) fn survey(self) -> Survey {
        let entry = self.function as usize;
        let known = with_globals(|globals| globals.surveys.by_entry.get(&entry).copied());
        match known.filter(|(_, unloads)| unloads.is_none_or(|unloads| unloads == loaded::history().1)) {
            Some((survey, _)) => survey,
            None => make_and_keep(entry),
        }
    }
}

#[cold]
fn make_and_keep(entry: usize) -> Survey {
    let (_unwatched, unloads) = (Unwatched::begin(), loaded::history().1);
    let code = match with_globals(|globals| globals.surveys.last_read.clone()) {
        Some((code, then)) if then == unloads && code.holds(entry) => Some(code),
        _ => Code::holding(entry).map(Arc::new),
    };
    let unknown = Survey { may_need_more_stack: true, ..Survey::default() };
    let survey = code.as_ref().map_or(unknown, |code| Survey::of(code, entry));
    let may_go = !code.as_ref().is_some_and(|code| code.is_permanent());
    with_globals(|globals| {
        globals.surveys.by_entry.insert(entry, (survey, may_go.then_some(unloads)));
        globals.surveys.last_read = code.map(|code| (code, unloads));
    });
    survey
}
