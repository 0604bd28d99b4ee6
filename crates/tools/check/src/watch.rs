//! `FERRY_WATCH`: which data is watched whatever that costs.

use std::collections::BTreeMap;

use report::findings::watched_names;

use crate::model::budget::Account;

#[derive(Default)]
pub struct Watch {
    pub is_all: bool,
    names: Vec<String>,
    /// Whether an item of a directive is one of those, for the data that it has mapped at this address.
    known: BTreeMap<(Account, usize), bool>,
}

impl Watch {
    pub fn from_environment() -> Self {
        let names = watched_names(&std::env::var("FERRY_WATCH").unwrap_or_default());
        Self { is_all: names.iter().any(|name| name == "all"), names, known: BTreeMap::new() }
    }

    pub fn is_any(&self) -> bool {
        !self.names.is_empty()
    }

    /// `name` is slow, and is asked once. A name also stands for its variable's members, and for any member so named.
    pub fn covers(
        &mut self,
        item: (Account, usize),
        name: impl FnOnce() -> Option<String>,
        matched: &mut Vec<String>,
    ) -> bool {
        let is_named = || {
            let name = watched_names(&name().unwrap_or_default()).concat();
            let is_it = |wanted: &&String| format!(".{name}.").contains(&format!(".{wanted}."));
            let before = matched.len();
            matched.extend(self.names.iter().filter(is_it).cloned());
            matched.len() > before
        };
        self.is_all || !self.names.is_empty() && *self.known.entry(item).or_insert_with(is_named)
    }
}
