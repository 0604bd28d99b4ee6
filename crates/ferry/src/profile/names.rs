//! Names wasted data. Static data has a symbol. Other data is named only where the directive leaves no doubt, since
//! advice about the wrong array would break the program.

use std::collections::BTreeSet;

use report::findings::Data;
use report::journal::Wasted;
use report::profile::WasteKind;

use super::recording::Row;
use crate::directive::{self, Clause};
use crate::locations::Locations;
use crate::show;

/// An item of a data clause.
pub struct Item {
    pub text: String,
    pub is_sent: bool,
    pub is_fetched: bool,
}

/// Whether a clause sends and fetches its items, if it is a data clause.
fn motion(clause: &Clause, is_openacc: bool) -> Option<(bool, bool)> {
    const MAP_TYPES: [&str; 6] = ["to", "from", "tofrom", "alloc", "release", "delete"];
    let name = clause.name.trim_start_matches("present_or_");
    let name = match name {
        "map" => clause.modifiers.iter().map(String::as_str).find(|it| MAP_TYPES.contains(it)).unwrap_or("tofrom"),
        _ => name,
    };
    match name {
        "tofrom" | "copy" | "pcopy" => Some((true, true)),
        "to" | "copyin" | "pcopyin" => Some((true, false)),
        "device" if is_openacc => Some((true, false)),
        "from" | "copyout" | "pcopyout" | "self" | "host" => Some((false, true)),
        "alloc" | "create" | "pcreate" => Some((false, false)),
        _ => None,
    }
}

/// The items of a row's data clauses, less its reductions' variables.
pub fn items(row: &Row) -> Vec<Item> {
    let clauses = directive::clauses(&row.text);
    let is_reduced = |text: &String| clauses.iter().any(|it| it.name == "reduction" && it.items.contains(text));
    let mut items = Vec::new();
    for clause in &clauses {
        if let Some((is_sent, is_fetched)) = motion(clause, row.is_openacc) {
            let texts = clause.items.iter().filter(|text| !is_reduced(text)).cloned();
            items.extend(texts.map(|text| Item { text, is_sent, is_fetched }));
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
    /// The names that those are likely among.
    candidates: BTreeSet<String>,
    /// The data that has been looked at, by its start and length.
    seen: BTreeSet<(u64, u64)>,
}

impl Names {
    /// Adds the data that one row wastes.
    pub fn add(&mut self, row: &Row, wastes: &[&Wasted], places: &mut Locations) {
        let mut data: Vec<&Data> = wastes.iter().filter_map(|waste| waste.data.as_ref()).collect();
        data.sort_by_key(|data| (data.start, data.bytes));
        data.dedup();
        let new: Vec<&Data> = data.iter().copied().filter(|data| self.seen.insert((data.start, data.bytes))).collect();
        if new.is_empty() {
            return;
        }
        let mut items = items(row);
        let mut is_all = true;
        match wastes[0].kind {
            WasteKind::AllocatedAgain => {}
            WasteKind::FetchedUnchanged => items.retain(|item| item.is_fetched),
            _ => {
                items.retain(|item| item.is_sent);
                // Otherwise the waste may be of data that no clause names.
                is_all = row.most_sent <= data.len() as u64;
            }
        }
        // Beside as many sections as there are arrays, the bare names are scalars.
        if items.iter().filter(|item| item.text.contains(['[', '('])).count() == data.len() {
            items.retain(|item| item.text.contains(['[', '(']));
        }
        // A lone item that is a different section each time is still that item.
        if is_all && (items.len() == data.len() || items.len() == 1 && row.most_sent == 1) {
            return items.into_iter().for_each(|item| self.know(item.text));
        }
        for data in new {
            let Some(name) = places.variable(data) else {
                self.unknown.push(data.bytes);
                self.candidates.extend(items.iter().map(|item| directive::variable(&item.text)));
                continue;
            };
            let written = items.iter().find(|item| directive::variable(&item.text).eq_ignore_ascii_case(&name));
            self.know(written.map_or(name, |item| item.text.clone()));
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
            let candidates: Vec<_> = self.candidates.iter().filter(|it| !known.contains(it)).map(quoted).collect();
            let among = if candidates.is_empty() { String::new() } else { format!(" (see {})", candidates.join(", ")) };
            parts.push(format!("{arrays} of {up_to}{}{among}", show::bytes(largest)));
        }
        match parts.split_last() {
            None => "this memory".into(),
            Some((last, [])) => last.clone(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        }
    }
}
