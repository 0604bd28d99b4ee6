//! Groups a process's waste by the change that would remove it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use report::journal::Wasted;
use report::profile::{Advice, Remedy, Waste, WasteKind};

use super::names::{self, Names};
use super::recording::{Recording, Row};
use crate::directive;
use crate::locations::Locations;

/// Fewer repeats of an allocation than this are not a loop.
const LEAST_REALLOCATIONS: u64 = 8;

pub fn of(recording: &Recording, places: &mut Locations) -> Vec<Advice> {
    let Recording { rows, wastes, .. } = recording;
    // A line that was inlined twice has two rows.
    let mut firsts = BTreeMap::new();
    let first: Vec<u32> =
        rows.iter().zip(0..).map(|(row, index)| *firsts.entry(row.place.spot()).or_insert(index)).collect();
    let on_lines = |waste: &Wasted| Wasted {
        row: first[waste.row as usize],
        other_row: first[waste.other_row as usize],
        ..waste.clone()
    };
    let wastes: Vec<Wasted> = wastes.iter().map(on_lines).collect();
    let groups = group(&wastes, rows.len());
    groups.into_iter().filter_map(|((remedy, _), wastes)| advise(remedy, &wastes, rows, places)).collect()
}

fn is_cured_by_region(waste: &Wasted) -> bool {
    waste.was_unmapped && matches!(waste.kind, WasteKind::SentAgain | WasteKind::RoundTrip)
}

/// Lines that pass data to each other by way of the host want one region around them all, which also ends the other
/// waste of that data there. Any other waste is a matter for its own line.
fn group(wastes: &[Wasted], rows: usize) -> BTreeMap<(Remedy, u32), Vec<&Wasted>> {
    let mut region_of: Vec<u32> = (0..rows as u32).collect();
    for waste in wastes.iter().filter(|waste| is_cured_by_region(waste)) {
        let (kept, joined) = (region_of[waste.row as usize], region_of[waste.other_row as usize]);
        region_of.iter_mut().filter(|region| **region == joined).for_each(|region| *region = kept);
    }
    let key =
        |waste: &Wasted| (region_of[waste.row as usize], waste.data.as_ref().map(|data| (data.start, data.bytes)));
    let kept: BTreeSet<_> = wastes.iter().filter(|waste| is_cured_by_region(waste)).map(key).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for waste in wastes {
        let group = match waste.kind {
            _ if is_cured_by_region(waste) => (Remedy::DataRegion, key(waste).0),
            WasteKind::AllocatedAgain | WasteKind::FetchedUnchanged if kept.contains(&key(waste)) => {
                (Remedy::DataRegion, key(waste).0)
            }
            WasteKind::AllocatedAgain => (Remedy::AllocateOnce, waste.row),
            WasteKind::FetchedUnchanged => (Remedy::DoNotFetch, waste.row),
            _ => (Remedy::DoNotSend, waste.row),
        };
        groups.entry(group).or_default().push(waste);
    }
    groups
}

fn advise(remedy: Remedy, wastes: &[&Wasted], rows: &[Row], places: &mut Locations) -> Option<Advice> {
    if remedy == Remedy::AllocateOnce && wastes.iter().map(|waste| waste.count).sum::<u64>() < LEAST_REALLOCATIONS {
        return None;
    }
    let mut totals = Vec::new();
    wastes.iter().for_each(|it| Waste { kind: it.kind, count: it.count, bytes: it.bytes }.add_to(&mut totals));
    let is_moved = |kind| kind != WasteKind::AllocatedAgain || remedy == Remedy::AllocateOnce;

    let mut by_row = BTreeMap::<u32, Vec<&Wasted>>::new();
    for waste in wastes.iter().filter(|waste| remedy != Remedy::DataRegion || is_cured_by_region(waste)) {
        by_row.entry(waste.row).or_default().push(waste);
    }
    let mut by_row = Vec::from_iter(by_row);
    by_row.sort_by_key(|(_, wastes)| Reverse(wastes.iter().map(|waste| waste.bytes).sum::<u64>()));
    let mut names = Names::default();
    by_row.iter().for_each(|(row, wastes)| names.add(&rows[*row as usize], wastes, places));

    let mut involved: Vec<&Row> = Vec::new();
    for index in by_row.iter().map(|(row, _)| *row).chain(wastes.iter().map(|waste| waste.other_row)) {
        let row = &rows[index as usize];
        if !involved.iter().any(|known| std::ptr::eq(*known, row)) {
            involved.push(row);
        }
    }
    let case = Case { rows: &involved, wastes, names };
    let (message, directive, help) = match remedy {
        Remedy::DataRegion => case.data_region(),
        Remedy::DoNotSend => case.do_not_send(),
        Remedy::DoNotFetch => case.do_not_fetch(),
        Remedy::AllocateOnce => case.allocate_once(),
        Remedy::Coalesce | Remedy::FillWarps => unreachable!("no waste has these remedies"),
    };
    Some(Advice {
        remedy,
        message,
        directive,
        help: help.into(),
        bytes: totals.iter().filter(|total| is_moved(total.kind)).map(|total| total.bytes).sum(),
        place: involved[0].place.clone(),
        related: involved[1..].iter().map(|row| row.place.clone()).collect(),
        callers: involved[0].callers.clone(),
        waste: totals,
        source_lines: Vec::new(),
        ranks: Vec::new(),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MapType {
    Both,
    To,
    From,
    Neither,
}

struct Case<'a> {
    /// The one that wastes most comes first.
    rows: &'a [&'a Row],
    wastes: &'a [&'a Wasted],
    names: Names,
}

/// The message, what to write, and where.
type Words = (String, Option<String>, &'static str);

impl Case<'_> {
    fn has(&self, kind: WasteKind) -> bool {
        self.wastes.iter().any(|waste| waste.kind == kind)
    }

    /// A clause for each map type that the data needs. Data without a name is `...`, and gets `unnamed`.
    fn clauses(&self, unnamed: MapType, type_of: impl Fn(&str) -> MapType) -> String {
        const SPELLINGS: [(MapType, &str, &str); 4] = [
            (MapType::Both, "copy(", "map(tofrom: "),
            (MapType::To, "copyin(", "map(to: "),
            (MapType::From, "copyout(", "map(from: "),
            (MapType::Neither, "create(", "map(alloc: "),
        ];
        let clause = |&(map_type, openacc, openmp): &(MapType, &str, &str)| {
            let named = self.names.known.iter().map(String::as_str).filter(|name| type_of(name) == map_type);
            let items: Vec<_> = named.chain((self.names.has_gaps() && unnamed == map_type).then_some("...")).collect();
            let opening = if self.rows[0].is_openacc { openacc } else { openmp };
            (!items.is_empty()).then(|| format!("{opening}{})", items.join(", ")))
        };
        SPELLINGS.iter().filter_map(clause).collect::<Vec<_>>().join(" ")
    }

    fn region(&self, clauses: &str) -> Option<String> {
        let sentinel = if self.rows[0].place.is_fortran() { "!$" } else { "#pragma " };
        Some(format!("{sentinel}{} data {clauses}", if self.rows[0].is_openacc { "acc" } else { "omp target" }))
    }

    /// Whether the first line has a clause that maps, rather than being an update or a call.
    fn maps(&self) -> bool {
        let text = self.rows[0].text.to_lowercase();
        let has_word = |word| text.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word);
        (has_word("omp") || has_word("acc")) && !has_word("update") && !has_word("always")
    }

    fn data_region(&self) -> Words {
        let items: Vec<_> = self.rows.iter().flat_map(|row| names::items(row)).collect();
        let may_come_back = self.has(WasteKind::RoundTrip) || items.iter().any(|item| item.is_fetched);
        let unnamed = if may_come_back { MapType::Both } else { MapType::To };
        let type_of = |name: &str| {
            let is_it = |item: &&names::Item| directive::variable(&item.text) == directive::variable(name);
            let fetched = items.iter().filter(is_it).map(|item| item.is_fetched).max();
            if fetched.unwrap_or(self.has(WasteKind::RoundTrip)) { MapType::Both } else { MapType::To }
        };
        let help = "put this data region around the loop or the calls that run these lines, \
                    with an `update` wherever the host uses the data inside it";
        (format!("keep {} on the device", self.names.phrase()), self.region(&self.clauses(unnamed, type_of)), help)
    }

    fn do_not_send(&self) -> Words {
        let data = self.names.phrase();
        if !self.has(WasteKind::Overwritten) {
            let help = "remove this copy, or make it only after the host has changed the data";
            return (format!("do not send {data} while the device has the same bytes"), None, help);
        }
        let message = format!("do not send {data} before the device needs the bytes");
        if !self.maps() {
            return (message, None, "remove this copy, or move it to just before the kernel that reads the data");
        }
        let items = names::items(self.rows[0]);
        let is_fetched = |name: &str| items.iter().any(|item| item.text == name && item.is_fetched);
        let clauses =
            self.clauses(MapType::Neither, |name| if is_fetched(name) { MapType::From } else { MapType::Neither });
        (message, Some(clauses), "map it with this clause instead")
    }

    fn do_not_fetch(&self) -> Words {
        let message = format!("do not fetch {} while the host has the same bytes", self.names.phrase());
        if !self.maps() || self.rows[0].counts.to_device_bytes == 0 {
            return (message, None, "remove this copy, or make it only after a kernel has changed the data");
        }
        (
            message,
            Some(self.clauses(MapType::To, |_| MapType::To)),
            "if no kernel is meant to change it, map it with this clause instead",
        )
    }

    fn allocate_once(&self) -> Words {
        let message = format!("allocate {} once, not each time round", self.names.phrase());
        if !self.wastes.iter().any(|waste| waste.was_unmapped) {
            return (message, None, "allocate it before the loop, and free it afterwards");
        }
        let help = "put this data region around the loop, and make the copies that are needed with `update`";
        (message, self.region(&self.clauses(MapType::Neither, |_| MapType::Neither)), help)
    }
}
