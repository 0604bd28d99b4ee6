//! The errors of constructs.

use std::fmt;

use device::Error;
use events::Cause;
use map::{Clause, MapError, Site};

#[cold]
pub(crate) fn of_map(error: MapError, device: impl fmt::Display) -> Error {
    let help = match error {
        MapError::PartialOverlap { .. } => "map the whole array first, or keep the section inside what is mapped",
        MapError::SeparateMembers { .. } => "map all the members that the device needs in one directive",
        MapError::NotPresent(_) | MapError::TargetNotPresent { .. } | MapError::HolderNotPresent(_) => {
            "map the data first, with a data region or `enter data`"
        }
        _ => "",
    };
    let mut this = Error::new(format_args!("{error} on {device}")).caused_by(Cause::Map(error));
    if let Some(neighbour) = error.neighbour() {
        this = match neighbour.site {
            Site(0) => this.note(format_args!("it meets a `declare target` variable of {}", neighbour.host)),
            site => this.related(format_args!("it meets {}, mapped at", neighbour.host), site),
        };
    }
    if help.is_empty() { this } else { this.help(help) }
}

#[cold]
pub(crate) fn no_image(device: impl fmt::Display) -> Error {
    Error::new(format_args!("the program has no code for this region that {device} can run"))
        .help("build all of its parts with `ferry flags` and without -foffload=disable, or run it with `--device twin`")
}

/// Says of an error in device code which region it was in, and what that had mapped.
#[cold]
pub(crate) fn in_region(error: Error, site: Site, clauses: &[Clause]) -> Error {
    const MOST_SHOWN: usize = 8;
    let section = |clause: &Clause| match clause {
        Clause::Data { section, .. } if !section.is_empty() => Some(section.to_string()),
        _ => None,
    };
    let mut sections: Vec<String> = clauses.iter().filter_map(section).collect();
    if sections.len() > MOST_SHOWN {
        let more = sections.drain(MOST_SHOWN..).count();
        sections.push(format!("{more} more"));
    }
    let is_fault = matches!(error.failure().cause, Cause::Access(_));
    let this = if error.failure().stack.iter().all(|&known| known == site) {
        error.at(site)
    } else {
        error.related("in the region at", site)
    };
    match sections.as_slice() {
        _ if !is_fault => this,
        [] => this.note("the region's clauses map nothing"),
        sections => this.note(format_args!("the region's clauses map {}", sections.join(", "))),
    }
}
