//! Errors that say what happened, where, and what to do.

use std::fmt::{self, Write};

use map::{Clause, DeviceAddr, MapError, Site};

use crate::events::{self, Event};
use crate::source;

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that a `Result` costs the paths that succeed one word.
#[derive(Debug)]
pub struct Error(Box<Failure>);

/// A place in device code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frame {
    /// The same code is at this place in the host.
    Code(Site),
    /// A file and a line, from a device image.
    Line(String, u32),
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// Where it happened, innermost first. The first that has a source line is shown.
    pub stack: Vec<Site>,
    /// Where in a device image it happened, innermost first, for a device that knows.
    pub device_stack: Vec<Frame>,
    /// Sentences that end in a place.
    pub related: Vec<(String, Site)>,
    pub notes: Vec<String>,
    pub help: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Map(MapError),
    /// Device code read or wrote an address that it does not have.
    Access(DeviceAddr),
    /// The host followed a device address.
    DeviceAddressOnHost(DeviceAddr),
    /// Device code called a host function that is not `indirect`.
    HostCall(Site),
    Other,
}

impl Error {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        let (stack, device_stack, related, notes) = Default::default();
        Self(Box::new(Failure { cause: Cause::Other, message, stack, device_stack, related, notes, help: None }))
    }

    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.0.cause = cause;
        self
    }

    pub fn with_stack(mut self, stack: Vec<Site>) -> Self {
        self.0.stack = stack;
        self
    }

    pub fn with_device_stack(mut self, stack: Vec<Frame>) -> Self {
        self.0.device_stack = stack;
        self
    }

    pub fn related(mut self, text: impl fmt::Display, site: Site) -> Self {
        if site != Site::default() {
            self.0.related.push((text.to_string(), site));
        }
        self
    }

    pub fn note(mut self, text: impl fmt::Display) -> Self {
        self.0.notes.push(text.to_string());
        self
    }

    pub fn help(mut self, text: impl fmt::Display) -> Self {
        self.0.help = Some(text.to_string());
        self
    }

    /// Names the construct during which it happened, unless an inner one is named already.
    #[cold]
    pub fn at(mut self, site: Site) -> Self {
        if self.0.stack.is_empty() {
            self.0.stack.push(site);
        }
        self
    }

    #[cold]
    pub(crate) fn of_map(error: MapError, device: impl fmt::Display) -> Self {
        let help = match error {
            MapError::PartialOverlap { .. } => "map the whole array first, or keep the section inside what is mapped",
            MapError::SeparateMembers { .. } => "map all the members that the device needs in one directive",
            MapError::NotPresent(_) | MapError::TargetNotPresent { .. } | MapError::HolderNotPresent(_) => {
                "map the data first, with a data region or `enter data`"
            }
            _ => "",
        };
        let mut this = Self::new(format_args!("{error} on {device}")).caused_by(Cause::Map(error));
        if let Some(neighbour) = error.neighbour() {
            this = match neighbour.site {
                Site(0) => this.note(format_args!("it meets a `declare target` variable of {}", neighbour.host)),
                site => this.related(format_args!("it meets {}, mapped at", neighbour.host), site),
            };
        }
        if help.is_empty() { this } else { this.help(help) }
    }

    #[cold]
    pub(crate) fn no_image(device: impl fmt::Display) -> Self {
        Self::new(format_args!("the program has no code for this region that {device} can run"))
            .help("build it with the -foffload option that `ferry flags` prints, or run it with `--device twin`")
    }

    /// Says of an error in device code which region it was in, and what that had mapped.
    #[cold]
    pub(crate) fn in_region(self, site: Site, clauses: &[Clause]) -> Self {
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
        let is_fault = matches!(self.0.cause, Cause::Access(_));
        let this = if self.0.stack.iter().all(|&known| known == site) {
            self.at(site)
        } else {
            self.related("in the region at", site)
        };
        match sections.as_slice() {
            _ if !is_fault => this,
            [] => this.note("the region's clauses map nothing"),
            sections => this.note(format_args!("the region's clauses map {}", sections.join(", "))),
        }
    }

    pub(crate) fn is_absence(&self) -> bool {
        matches!(self.0.cause, Cause::Map(MapError::NotPresent(_)))
    }

    pub fn failure(&self) -> &Failure {
        &self.0
    }

    /// Prints the error and ends the process.
    #[cold]
    pub fn stop(self) -> ! {
        events::emit(|| Event::Failed(self.failure()));
        sys::diagnostics::fatal(self)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Failure { message, stack, related, notes, help, .. } = self.failure();
        let mut text = message.clone();
        if let Some(place) = source::describe(stack) {
            write!(text, "\n  --> {place}")?;
        }
        for (sentence, site) in related {
            write!(
                text,
                "\n  note: {sentence} {}",
                source::describe(&[*site]).unwrap_or_else(|| "an unknown place".into())
            )?;
        }
        notes.iter().try_for_each(|note| write!(text, "\n  note: {note}"))?;
        help.iter().try_for_each(|help| write!(text, "\n  help: {help}"))?;
        out.write_str(&text)
    }
}

/// For entry points and threads that have nobody to return an error to.
pub trait OrStop<T> {
    fn or_stop(self, site: Site) -> T;
}

impl<T> OrStop<T> for Result<T> {
    #[inline]
    fn or_stop(self, site: Site) -> T {
        self.unwrap_or_else(|error| error.at(site).stop())
    }
}
