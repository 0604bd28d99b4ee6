//! Reading `OMP_PLACES` and `GOMP_CPU_AFFINITY`, and finding their places in the machine.

use crate::sync::hierarchy::Location;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use sys::cpus::{self, Cpus, MAX_CPUS};
use sys::env::parse_keyword;

pub(crate) type Places = Vec<Cpus>;
type Place = BTreeSet<u32>;

pub(crate) const PLACES_SYNTAX: &str = "threads, cores, ll_caches, numa_domains, sockets, or a list such as \
                                        {0:4},{4:4} with a processor that this process may use";
pub(crate) const CPU_LIST_SYNTAX: &str = "a list such as \"0 3 4-15:2\" with a processor that this process may use";

#[derive(Clone, Copy)]
enum Unit {
    Threads,
    Cores,
    LastLevelCaches,
    NumaDomains,
    Sockets,
}

const UNITS: &[(&str, Unit)] = &[
    ("threads", Unit::Threads),
    ("cores", Unit::Cores),
    ("ll_caches", Unit::LastLevelCaches),
    ("numa_domains", Unit::NumaDomains),
    ("sockets", Unit::Sockets),
];

struct Machine<'a> {
    /// Where Linux describes each processor.
    folder: &'a Path,
    allowed: &'a [u32],
}

impl Machine<'_> {
    fn this() -> Self {
        Self { folder: Path::new("/sys/devices/system/cpu"), allowed: cpus::at_start() }
    }

    fn parse(&self, text: &str) -> Option<Places> {
        let text: String = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let (name, limit) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, "65536"));
        match parse_keyword(name, UNITS) {
            Some(unit) => self.usable(self.divide(unit).into_iter().take(limit.trim().parse().ok()?)),
            None => self.usable(Parser(&text).places()?),
        }
    }

    /// Drops the processors that the process may not use, and the places that this empties.
    fn usable(&self, places: impl IntoIterator<Item = Place>) -> Option<Places> {
        let allowed = |place: Place| place.into_iter().filter(|cpu| self.allowed.binary_search(cpu).is_ok()).collect();
        let places: Places = places.into_iter().map(allowed).filter(|place: &Cpus| !place.is_empty()).collect();
        (!places.is_empty()).then_some(places)
    }

    /// Places that are neighbours in the list are close in the machine.
    fn divide(&self, unit: Unit) -> Vec<Place> {
        let mut order = self.allowed.to_vec();
        order.sort_by_cached_key(|&cpu| (self.locate(cpu), self.first_sibling(cpu, Unit::Cores)));
        let mut places: Vec<Place> = Vec::new();
        for cpu in order {
            if !places.iter().any(|place| place.contains(&cpu)) {
                places.push(self.siblings(cpu, unit));
            }
        }
        places
    }

    /// Each domain goes by its first processor.
    fn locate(&self, cpu: u32) -> Location {
        let [socket, node] = [Unit::Sockets, Unit::NumaDomains].map(|unit| self.first_sibling(cpu, unit));
        let cache = self.siblings(cpu, Unit::LastLevelCaches);
        // Caches that are not shared divide nothing.
        [socket, node, cache.first().copied().filter(|_| cache.len() > 1).unwrap_or(socket)]
    }

    fn first_sibling(&self, cpu: u32, unit: Unit) -> u32 {
        self.siblings(cpu, unit).first().copied().unwrap_or(cpu)
    }

    /// Where Linux does not say, a processor is taken to share nothing but its memory.
    fn siblings(&self, cpu: u32, unit: Unit) -> Place {
        let folder = self.folder.join(format!("cpu{cpu}"));
        let file = match unit {
            Unit::Threads => None,
            Unit::Cores => Some(folder.join("topology/thread_siblings_list")),
            Unit::Sockets => Some(folder.join("topology/core_siblings_list")),
            Unit::LastLevelCaches => {
                last_numbered(&folder.join("cache"), "index").map(|cache| cache.join("shared_cpu_list"))
            }
            Unit::NumaDomains => last_numbered(&folder, "node").map(|node| node.join("cpulist")),
        };
        match file.and_then(|file| cpu_list(&std::fs::read_to_string(file).ok()?)) {
            Some(siblings) => siblings.into_iter().chain([cpu]).collect(),
            None if matches!(unit, Unit::NumaDomains) => self.allowed.iter().copied().collect(),
            None => Place::from([cpu]),
        }
    }
}

fn last_numbered(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let number = |entry: &std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
    folder
        .read_dir()
        .ok()?
        .flatten()
        .filter_map(|entry| Some((number(&entry)?, entry.path())))
        .max()
        .map(|(_, path)| path)
}

/// `0 3,4-15:2`, in the order given.
fn cpu_list(text: &str) -> Option<Vec<u32>> {
    let number = |text: &str| text.parse::<u32>().ok().filter(|&number| number < MAX_CPUS);
    let mut cpus = Vec::new();
    for item in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()) {
        let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, stride) = (number(first)?, number(last)?, number(stride)?);
        (first <= last && stride > 0).then(|| cpus.extend((first..=last).step_by(stride as usize)))?;
    }
    Some(cpus)
}

/// The rest of an explicit list of places.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn eat(&mut self, token: char) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self) -> Option<i32> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(text.len()));
        self.0 = rest;
        digits.parse().ok().filter(|number: &i32| number.unsigned_abs() < MAX_CPUS)
    }

    /// `[:length[:stride]]`, as the shifts that it stands for.
    fn shifts(&mut self) -> Option<impl Iterator<Item = i32> + use<>> {
        let length = if self.eat(':') { self.number().filter(|&length| length > 0)? } else { 1 };
        let stride = if self.eat(':') { self.number()? } else { 1 };
        Some((0..length).map(move |index| index * stride))
    }

    /// `item, item:length:stride, !item`: the shape of both a place and the list of places.
    fn list<T: PartialEq>(
        &mut self,
        item: fn(&mut Self) -> Option<T>,
        shift: fn(&T, i32) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        loop {
            if self.eat('!') {
                let excluded = item(self)?;
                items.remove(items.iter().position(|other| *other == excluded)?);
            } else {
                let first = item(self)?;
                for by in self.shifts()? {
                    items.push(shift(&first, by)?);
                }
            }
            if !self.eat(',') {
                return Some(items);
            }
        }
    }

    fn cpu(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn place(&mut self) -> Option<Place> {
        if !self.eat('{') {
            return Some(Place::from([self.cpu()?]));
        }
        let cpus = self.list(Self::cpu, |cpu, by| cpu.checked_add_signed(by))?;
        self.eat('}').then(|| cpus.into_iter().collect())
    }

    fn places(&mut self) -> Option<Vec<Place>> {
        let places =
            self.list(Self::place, |place, by| place.iter().map(|cpu| cpu.checked_add_signed(by)).collect())?;
        self.0.trim().is_empty().then_some(places)
    }
}

pub(crate) fn parse_places(text: &str) -> Option<Places> {
    Machine::this().parse(text)
}

pub(crate) fn parse_cpu_affinity(text: &str) -> Option<Places> {
    Machine::this().usable(cpu_list(text)?.into_iter().map(|cpu| Place::from([cpu])))
}

pub(crate) fn default_places() -> Places {
    parse_places("threads").unwrap_or_default()
}

/// A place counts as being where its first processor is.
pub(crate) fn locations(places: &Places) -> Vec<Location> {
    let machine = Machine::this();
    places.iter().map(|place| machine.locate(place[0])).collect()
}

/// The runs of consecutive numbers.
pub(crate) fn runs(cpus: &[u32]) -> impl Iterator<Item = &[u32]> {
    cpus.chunk_by(|&a, &b| a + 1 == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores, whose second threads are numbered from 4. Processor 7 is not ours.
    fn parse(text: &str) -> Option<Places> {
        let root = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let topology = root.path().join(format!("cpu{cpu}/topology"));
            std::fs::create_dir_all(&topology).unwrap();
            std::fs::write(topology.join("thread_siblings_list"), format!("{},{}\n", cpu % 4, cpu % 4 + 4)).unwrap();
            std::fs::write(topology.join("core_siblings_list"), ["0-1,4-5\n", "2-3,6-7\n"][cpu % 4 / 2]).unwrap();
        }
        Machine { folder: root.path(), allowed: &[0, 1, 2, 3, 4, 5, 6] }.parse(text)
    }

    #[test]
    fn processors_that_share_a_node_or_a_cache_are_neighbours() {
        let root = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let (node, cache) = (["0-7:2", "1-7:2"][cpu % 2], format!("{},{}", cpu % 4, cpu % 4 + 4));
            let files = [
                ("topology/core_siblings_list", "0-7"),
                ("node0/cpulist", node),
                ("cache/index3/shared_cpu_list", &cache),
            ];
            for (file, text) in files.map(|(file, text)| (root.path().join(format!("cpu{cpu}/{file}")), text)) {
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, text).unwrap();
            }
        }
        let machine = Machine { folder: root.path(), allowed: &[0, 1, 2, 3, 4, 5, 6, 7] };
        assert_eq!(machine.parse("threads").unwrap().concat(), [0, 4, 2, 6, 1, 5, 3, 7]);
        assert_eq!([machine.locate(6), machine.locate(7)], [[0, 0, 2], [0, 1, 3]]);
    }

    #[test]
    fn abstract_names_follow_the_topology() {
        assert_eq!(parse("Threads(4)").unwrap(), [[0], [4], [1], [5]]);
        assert_eq!(parse("cores").unwrap(), [&[0, 4][..], &[1, 5], &[2, 6], &[3]]);
        assert_eq!(parse("sockets ( 9 )").unwrap(), [&[0, 1, 4, 5][..], &[2, 3, 6]]);
    }

    #[test]
    fn lists_have_intervals_strides_and_exclusions() {
        assert_eq!(parse("{0:2}:3:2").unwrap(), [[0, 1], [2, 3], [4, 5]]);
        assert_eq!(parse("{4, 5}:3:-2, !{2,3}").unwrap(), [[4, 5], [0, 1]]);
        assert_eq!(parse("{0:4,!2},7,6").unwrap(), [&[0, 1, 3][..], &[6]]);
    }

    #[test]
    fn a_list_that_is_malformed_or_has_nothing_usable_is_refused() {
        for text in ["", "{0", "{0}x", "{}", "{0}:0", "{1}:3:-1", "0,!1", "{7}", "cores(0)", "cores(x)", "{-1}"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_gnu_list_keeps_its_order() {
        assert_eq!(cpu_list("3 0,4-9:2").unwrap(), [3, 0, 4, 6, 8]);
        assert_eq!([cpu_list("3-1"), cpu_list("0-4:0")], [None, None]);
    }
}
