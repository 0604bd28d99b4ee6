//! The text of the findings that end a run.

use std::ops::ControlFlow;

use events::{Cause, Failure, Frame};
use map::{DeviceAddr, HostAddr, HostRange, MapError};
use report::findings::Kind;
use sys::PAGE;

use super::{Draft, out_of_bounds};
use crate::blocks::BlockInfo;
use crate::checker::Checker;
use crate::ranges::span;

/// A fault further than this from every block has nothing to do with any.
const FURTHEST_OVERRUN: u64 = 1 << 30;

fn is_member(name: &str) -> bool {
    name != "..." && (name.contains(['.', '%']) || name.contains("->"))
}

impl Checker {
    /// `address` is the one that a fault was about.
    pub fn report_crash(&mut self, signal: libc::c_int, address: Option<usize>, stack_pointer: usize) {
        self.protection.turn_off();
        let what = match (signal, address) {
            (libc::SIGSEGV, Some(address)) if address.abs_diff(stack_pointer) < 16 * PAGE => {
                "overflows its stack".into()
            }
            (libc::SIGSEGV | libc::SIGBUS, Some(address)) => format!("uses the address {address:#x}, where it may not"),
            (libc::SIGSEGV, None) => "has a segmentation fault".into(),
            (libc::SIGFPE, _) => "divides by zero, or has another arithmetic fault".into(),
            (libc::SIGABRT, _) => "calls `abort`".into(),
            _ => format!("ends with signal {signal}"),
        };
        let stack = sys::source::stack().into_iter().map(Frame::Code).collect();
        self.report(Draft::new(Kind::Crash, format!("the host {what}"), stack));
        _ = self.end();
    }

    pub fn report_failure(&mut self, failure: &Failure) -> ControlFlow<()> {
        let stack: Vec<Frame> =
            failure.device_stack.iter().cloned().chain(failure.stack.iter().copied().map(Frame::Code)).collect();
        let draft = match failure.cause {
            Cause::Access(addr) => self.bad_access(addr, stack.clone()),
            Cause::DeviceAddressOnHost(addr) => {
                let draft = Draft::new(
                    Kind::DevicePointerOnHost,
                    format!("the host uses {addr}, which is a device address"),
                    stack.clone(),
                );
                let draft =
                    self.blocks.holding(addr).into_iter().fold(draft, |draft, (_, block)| draft.of_block(block));
                Some(draft.plain_help("use it only in device code, and the host's own copy on the host"))
            }
            // That has been reported at its directive.
            Cause::NoHostMemory(section) if self.protection.constants.overlaps(&span(section)) => return self.end(),
            Cause::HostVariable(addr) => {
                let draft = Draft::new(
                    Kind::UnmappedAccess,
                    "the device uses a static variable that is not `declare target`",
                    stack.clone(),
                );
                Some(draft.about(addr.span(1)).help(
                    "declare it with `{#}declare target({name})`, or pass it as an argument",
                    "declare it with `{#}declare copyin({name})`, or pass it as an argument",
                ))
            }
            Cause::NoHostMemory(section) => {
                let draft = Draft::new(Kind::OutOfBounds, &failure.message, stack.clone()).about(section);
                Some(
                    draft
                        .precisely(section.start.0..section.start.0 + 1)
                        .plain_help("a section is {section}, in elements and not in bytes"),
                )
            }
            Cause::HostCall(function) => Some(
                Draft::new(Kind::NotIndirect, "the device calls a host function that is not `indirect`", stack.clone())
                    .related("the function", function)
                    .help(
                        "declare the function with `indirect`, on its `declare target` directive",
                        "OpenACC has no calls through pointers: call the function by its name",
                    ),
            ),
            Cause::Map(error) if error.neighbour().is_some_and(|other| self.report_if_left_behind(other.host)) => {
                return self.end();
            }
            Cause::Map(error) => map_error(error, failure, stack.clone()),
            Cause::Other => None,
        };
        let is_explained = draft.is_some() || report::live::is_served();
        let mut draft = draft.unwrap_or_else(|| {
            let message = [&failure.message].into_iter().chain(&failure.notes).cloned().collect::<Vec<_>>().join("; ");
            failure.help.iter().fold(Draft::new(Kind::Crash, message, stack), |draft, help| draft.plain_help(help))
        });
        for (_, site) in failure.related.iter().filter(|(text, _)| text.starts_with("in the region")) {
            draft = draft.related("in this region", *site);
        }
        self.report(draft);
        let flow = self.end();
        if is_explained { flow } else { ControlFlow::Continue(()) }
    }

    fn end(&mut self) -> ControlFlow<()> {
        self.log.blind("the program did not run to its end: mend the error that stopped it, and check again");
        self.log.finish();
        ControlFlow::Break(())
    }

    /// `None` for a null or wild pointer, which is a bug of another kind.
    fn bad_access(&mut self, addr: DeviceAddr, stack: Vec<Frame>) -> Option<Draft> {
        let nearest = self
            .devices
            .keys()
            .filter_map(|&device| self.blocks.nearest(device, addr))
            .min_by_key(|block| block.distance(addr));
        // The host reserves the device's address range too, so an address counts as the host's only far from any block.
        let is_near = |block: &BlockInfo| block.distance(addr) < FURTHEST_OVERRUN;
        Some(match nearest.copied().filter(is_near) {
            Some(block) if block.released_at.is_some() => {
                Draft::new(Kind::UseAfterUnmap, "the device uses memory that has been released", stack)
                    .of_block(&block)
                    .plain_help("keep the data mapped for as long as the device has a pointer to it")
            }
            Some(block) if block.distance(addr) == 0 => {
                Draft::new(Kind::UnmappedAccess, "the device uses an address of another device", stack)
                    .of_block(&block)
                    .plain_help("map the data on this device too")
            }
            Some(block) => out_of_bounds(&block, addr, None, stack),
            None if self.protection.is_readable(addr.0 as usize) => self.host_address(addr.untranslated(), stack),
            None => return None,
        })
    }

    fn host_address(&mut self, addr: HostAddr, stack: Vec<Frame>) -> Draft {
        let Some(block) = self.blocks.mapped_in(addr.span(1)) else {
            return Draft::new(Kind::UnmappedAccess, format!("the device uses the host address {addr}"), stack)
                .about_all_around(addr)
                .help(
                    "map the data that the pointer leads to, with `map({item})`",
                    "put the data that the pointer leads to on the device, with `copy({item})` or `copyin({item})`",
                );
        };
        Draft::new(Kind::UnmappedAccess, format!("the device uses the host address {addr}, of data that is mapped"), stack)
            .of_block(block)
            .help(
                "the pointer reached the device untranslated: name the data on the region, with `map({item})`",
                "a pointer that no clause names goes to the device as it is: name the data on the region, with `present({item})`",
            )
            .help_if(
                is_member,
                "the pointer is not attached: map its struct first, and then the data, with `map({item})`",
                "the pointer is not attached: put its struct on the device before the data, or use `{#}enter data attach({name})`",
            )
    }
}

fn map_error(error: MapError, failure: &Failure, stack: Vec<Frame>) -> Option<Draft> {
    let (kind, section): (Kind, HostRange) = match error {
        MapError::PartialOverlap { section, .. }
        | MapError::SeparateMembers { section, .. }
        | MapError::AlreadyMapped { section, .. } => (Kind::PartialOverlap, section),
        MapError::NotPresent(section) => (Kind::NotPresent, section),
        MapError::TargetNotPresent { target: at, .. } | MapError::HolderNotPresent(at) => {
            (Kind::NotPresent, at.span(1))
        }
        MapError::NotAttached(at) => (Kind::Refcount, at.span(8)),
        _ => return None,
    };
    let draft =
        Draft::new(kind, error.to_string(), stack).about(section).precisely(section.start.0..section.start.0 + 1);
    let draft = match error {
        MapError::PartialOverlap { neighbour, .. } if neighbour.host.len == section.len && neighbour.host.start < section.start => draft.plain_help(
            "the section has the mapped array's length, but starts later. GCC maps a Fortran section that is not contiguous like that: pass the whole array, or a contiguous copy",
        ),
        MapError::PartialOverlap { .. } => draft.plain_help("map the whole array first, or keep the section inside what is mapped: a section is {section}"),
        MapError::NotPresent(_) => draft.help(
            "map it first, with `{#}target enter data map(to: {item})`",
            "put it on the device first, with `copyin({item})` on a data region or an `enter data`",
        ),
        _ => failure.help.iter().fold(draft, |draft, help| draft.plain_help(help)),
    };
    Some(
        error
            .neighbour()
            .into_iter()
            .fold(draft, |draft, other| draft.related(&format!("{} were mapped here", other.host), other.site)),
    )
}
