//! Why the map refuses a construct.

use crate::{Entry, HostAddr, HostRange, Site};

/// The entry that a request collides with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub host: HostRange,
    pub site: Site,
}

impl From<&Entry> for Neighbour {
    fn from(entry: &Entry) -> Self {
        Self { host: entry.host, site: entry.site }
    }
}

/// A request for device memory that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub len: usize,
    /// What the construct had mapped until then, and has given back.
    pub earlier: usize,
}

impl From<usize> for Shortfall {
    fn from(len: usize) -> Self {
        Self { len, earlier: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MapError {
    #[error("the section of {section} is only partly mapped")]
    PartialOverlap { section: HostRange, neighbour: Neighbour },
    #[error("the struct member of {section} was not mapped together with the members that are on the device")]
    SeparateMembers { section: HostRange, neighbour: Neighbour },
    #[error("the struct members at {first} and {second} are out of order: their array indexes must be the same")]
    UnorderedMembers { first: HostAddr, second: HostAddr },
    #[error("the section of {0} is not present")]
    NotPresent(HostRange),
    #[error("the pointer at {at} points to {target}, which is not present")]
    TargetNotPresent { at: HostAddr, target: HostAddr },
    #[error("the data that holds the pointer at {0} is not present")]
    HolderNotPresent(HostAddr),
    #[error("the pointer at {0} is detached more often than it was attached")]
    NotAttached(HostAddr),
    #[error("the section of {section} is already mapped")]
    AlreadyMapped { section: HostRange, neighbour: Neighbour },
    #[error("{addr} is not the start of data that this routine's counterpart mapped")]
    NotAssociated { addr: HostAddr, neighbour: Neighbour },
    #[error("the section of {0} runs past the end of memory: is its length negative?")]
    Wraps(HostRange),
    #[error("no room for {} bytes", .0.len)]
    OutOfMemory(Shortfall),
}

impl MapError {
    pub fn neighbour(&self) -> Option<Neighbour> {
        match *self {
            Self::PartialOverlap { neighbour, .. }
            | Self::SeparateMembers { neighbour, .. }
            | Self::AlreadyMapped { neighbour, .. }
            | Self::NotAssociated { neighbour, .. } => Some(neighbour),
            _ => None,
        }
    }
}
