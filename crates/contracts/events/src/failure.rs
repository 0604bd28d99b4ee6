//! An error that ends the process, as data.

use map::{DeviceAddr, HostAddr, HostRange, MapError, Site};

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
    /// A transfer met memory that the host does not have, or may not write, in this section.
    NoHostMemory(HostRange),
    /// Device code used a static variable that is not `declare target`, at this address of the host's.
    HostVariable(HostAddr),
    /// Device code called a host function that is not `indirect`.
    HostCall(Site),
    Other,
}
