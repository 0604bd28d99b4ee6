//! The names of wasted data, as advice has them. Data that the debug information does not name stays without one.

use std::collections::BTreeSet;

use report::journal::Wasted;

use super::recording::Row;
use crate::directive::{self, Clause};
use crate::locations::Locations;
use crate::show;

/// An item of a data clause.
pub struct Item {
    pub text: String,
    pub is_fetched: bool,
}

/// Whether a clause fetches its items, if it is a data clause.
fn fetches(clause: &Clause, is_openacc: bool) -> Option<bool> {
    const MAP_TYPES: [&str; 6] = ["to", "from", "tofrom", "alloc", "release", "delete"];
    let name = clause.name.trim_start_matches("present_or_");
    let name = match name {
        "map" => clause.modifiers.iter().map(String::as_str).find(|it| MAP_TYPES.contains(it)).unwrap_or("tofrom"),
        _ => name,
    };
    match name {
        "tofrom" | "copy" | "pcopy" | "from" | "copyout" | "pcopyout" | "self" | "host" => Some(true),
        "to" | "copyin" | "pcopyin" | "alloc" | "create" | "pcreate" => Some(false),
        "device" if is_openacc => Some(false),
        _ => None,
    }
}

/// The items of a row's data clauses, less its reductions' variables.
pub fn items(row: &Row) -> Vec<Item> {
    let clauses = directive::clauses(&row.text);
    let is_reduced = |text: &String| clauses.iter().any(|it| it.name == "reduction" && it.items.contains(text));
    let mut items = Vec::new();
    for clause in &clauses {
        if let Some(is_fetched) = fetches(clause, row.is_openacc) {
            let texts = clause.items.iter().filter(|text| !is_reduced(text)).cloned();
            items.extend(texts.map(|text| Item { text, is_fetched }));
        }
    }
    items
}

#[derive(Default)]
pub struct Names {
    /// As a clause would have them.
    pub known: Vec<String>,
    /// The sizes of the other data.
    unknown: Vec<u64>,
    /// The data that has been looked at, by its start and length.
    seen: BTreeSet<(u64, u64)>,
}

impl Names {
    /// Adds the data that one row wastes.
    pub fn add(&mut self, row: &Row, wastes: &[&Wasted], places: &mut Locations) {
        let items = items(row);
        for (waste, data) in wastes.iter().filter_map(|waste| Some((waste, waste.data.as_ref()?))) {
            if !self.seen.insert((data.start, data.bytes)) {
                continue;
            }
            let Some(name) = waste.name.clone().or_else(|| places.variable(data)) else {
                self.unknown.push(data.bytes);
                continue;
            };
            // The directive's own words for the section hold for every size of the program's input.
            let is_it =
                |item: &&Item| directive::variable(&item.text).eq_ignore_ascii_case(&directive::variable(&name));
            self.know(items.iter().find(is_it).map(|item| item.text.clone()).or(waste.item.clone()).unwrap_or(name));
        }
    }

    fn know(&mut self, text: String) {
        if !self.known.contains(&text) {
            self.known.push(text);
        }
    }

    /// Whether a directive needs more names than the known ones.
    pub fn has_gaps(&self) -> bool {
        self.known.is_empty() || !self.unknown.is_empty()
    }

    /// As in "keep ... on the device".
    pub fn phrase(&self) -> String {
        let quoted = |name: &String| format!("`{name}`");
        let known: Vec<String> = self.known.iter().map(|text| directive::variable(text)).collect();
        let mut parts: Vec<String> = known.iter().map(quoted).collect();
        parts.dedup();
        if let Some(&largest) = self.unknown.iter().max() {
            let up_to = if self.unknown.iter().all(|&bytes| bytes == largest) { "" } else { "up to " };
            let arrays = show::counted(self.unknown.len() as u64, "array");
            parts.push(format!("{arrays} of {up_to}{}", show::bytes(largest)));
        }
        match parts.split_last() {
            None => "this memory".into(),
            Some((last, [])) => last.clone(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        }
    }
}
