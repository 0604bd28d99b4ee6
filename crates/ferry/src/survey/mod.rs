//! `ferry survey`: finds in a program's sources what the twin, which runs host-compiled code, cannot be true to.

mod needs;
mod units;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use report::survey::{self, Survey};

use crate::outline::read;
use crate::symbolize::Symbols;
use needs::{Folded, Source};

pub fn of(objects: &[PathBuf]) -> Result<Survey> {
    let (mut survey, mut sources) = (Survey::default(), BTreeMap::new());
    for object in objects {
        let units = units::of(object)?;
        survey.has_flags.push(units.iter().any(|unit| unit.has_flags));
        for unit in units {
            if read(&unit.source).is_none() {
                survey.unread.push(unit.source.display().to_string());
            }
            let folders: Vec<&Path> = unit.files.iter().filter_map(|file| file.parent()).collect();
            unit.files.iter().for_each(|file| add(&mut sources, file, unit.folded, &folders));
        }
    }
    let found = needs::of(&sources.into_values().collect::<Vec<_>>());
    let has_regions = found.iter().any(|need| !need.regions.is_empty());
    let regions: Vec<_> =
        objects.iter().filter(|_| has_regions).map(|it| Symbols::of(it)?.regions()).collect::<Result<_>>()?;
    let outlined = regions.iter().enumerate().flat_map(|(object, all)| all.iter().map(move |region| (object, region)));
    for need in found {
        let has_it =
            |file: &str, line| need.regions.iter().any(|(path, lines)| lines.contains(line) && is_same(path, file));
        let regions = outlined.clone().filter(|(_, (_, file, line))| has_it(file, line));
        let regions = regions.map(|(object, &(address, ..))| (object, address)).collect();
        survey.needs.push(survey::Need { text: need.text, is_shared_memory: need.is_shared_memory, regions });
    }
    Ok(survey)
}

fn is_same(canonical: &Path, other: &str) -> bool {
    crate::locations::spelt_as_on_disk(other.as_ref()).canonicalize().is_ok_and(|other| other == canonical)
}

/// Adds the files that it includes too: the debug information leaves out one that has only directives or macros.
fn add(sources: &mut BTreeMap<PathBuf, Source>, file: &Path, folded: Folded, folders: &[&Path]) {
    let Ok(path) = file.canonicalize() else { return };
    if sources.get(&path).is_some_and(|known| known.folded.or(folded) == known.folded) {
        return;
    }
    let source = match sources.remove(&path) {
        Some(known) => Source { folded: known.folded.or(folded), ..known },
        None => Source::new(path.clone(), read(&path).unwrap_or_default(), folded),
    };
    let find = |name: &str| {
        let places = file.parent().into_iter().chain(folders.iter().copied());
        places.map(|folder| folder.join(name)).find(|place| place.is_file())
    };
    let included: Vec<PathBuf> = source.text.lines().filter_map(included_name).filter_map(find).collect();
    sources.insert(path, source);
    included.iter().for_each(|file| add(sources, file, folded, folders));
}

/// The name in C's `#include "name"` or `#include <name>`, or in Fortran's `include 'name'`.
fn included_name(line: &str) -> Option<&str> {
    let (word, rest) = line.trim_start_matches([' ', '\t', '#']).split_at_checked("include".len())?;
    let rest = Some(rest).filter(|_| word.eq_ignore_ascii_case("include"))?;
    rest.trim_start().strip_prefix(['"', '\'', '<'])?.split(['"', '\'', '>']).next()
}
