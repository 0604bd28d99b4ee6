//! The text of each kind of finding.

use events::{Cause, Failure, Frame, Origin};
use map::{DeviceAddr, HostAddr, HostRange, MapError, Model, Site};
use report::findings::{Data, Finding, Kind, Related, Severity, SourceLocation};
use sys::{Access, source};

use crate::area::Side;
use crate::blocks::BlockInfo;
use crate::checker::{Checker, Pending};
use crate::pages::Problem;

/// A fault further than this from every block has nothing to do with any.
const FURTHEST_OVERRUN: u64 = 1 << 30;

fn place(frame: &Frame) -> Option<SourceLocation> {
    match frame {
        Frame::Line(file, line) => {
            Some(SourceLocation { file: Some(file.clone()), line: Some(*line), ..SourceLocation::default() })
        }
        Frame::Code(site) => {
            source::position_of_call(*site).filter(|position| !source::is_runtime(&position.object)).map(place_of)
        }
    }
}

fn place_of(position: source::Position) -> SourceLocation {
    let object = Some(report::path::encode(&position.object));
    SourceLocation { object, address: Some(position.address as u64), ..SourceLocation::default() }
}

/// A finding that is being put together.
struct Draft {
    finding: Finding,
    stack: Vec<Frame>,
}

impl Draft {
    fn new(kind: Kind, message: impl Into<String>, stack: Vec<Frame>) -> Self {
        Self { finding: Finding::new(kind, Severity::Error, message.into(), Vec::new()), stack }
    }

    fn at(kind: Kind, message: impl Into<String>, site: Site) -> Self {
        Self::new(kind, message, vec![Frame::Code(site)])
    }

    fn warning(mut self) -> Self {
        self.finding.severity = Severity::Warning;
        self
    }

    fn about(mut self, host: HostRange) -> Self {
        let data = || Data {
            start: host.start.0 as u64,
            bytes: host.len as u64,
            symbol: source::position(host.start).map(place_of),
        };
        self.finding.data = (!host.is_empty()).then(data);
        self
    }

    fn related(mut self, message: &str, site: impl Into<Option<Site>>) -> Self {
        let place = site.into().and_then(|site| place(&Frame::Code(site)));
        self.finding.related.extend(place.map(|place| Related { message: message.into(), place }));
        self
    }

    fn of_block(self, block: &BlockInfo) -> Self {
        let made = if block.entry.is_some() { "mapped here" } else { "allocated here" };
        self.about(block.host()).related(made, block.mapped_at).related("released here", block.released_at)
    }

    fn help(mut self, help: impl Into<String>) -> Self {
        self.finding.help = Some(help.into());
        self
    }
}

impl Checker {
    fn report(&mut self, draft: Draft) {
        let Draft { mut finding, stack } = draft;
        finding.stack = stack.iter().filter_map(place).collect();
        let is_error = finding.severity == Severity::Error;
        if self.log.add(&finding, stack) && is_error && std::mem::take(&mut self.log.stops_at_error) {
            self.stop_for_debugger(&finding.message);
        }
    }

    fn stop_for_debugger(&mut self, message: &str) {
        self.stop_watching_host();
        let devices = self.devices.values().filter_map(|device| device.inspector()?.process());
        let devices: String = devices.map(|process| format!(", or `gdb -p {process}` for device code")).collect();
        let own = std::process::id();
        sys::diagnostics::warn(format_args!(
            "stopped because {message}\n  attach with `gdb -p {own}`{devices}; `kill -CONT {own}` goes on"
        ));
        // SAFETY: has no preconditions.
        unsafe { libc::raise(libc::SIGSTOP) };
    }

    pub fn report_read(&mut self, index: usize, side: Side, problem: Problem, offset: usize, stack: Vec<Frame>) {
        let area = &self.areas[index];
        let byte = format!("byte {offset} of {}", area.len);
        let reader = stack
            .iter()
            .find_map(|frame| if let Frame::Code(site) = frame { place(frame).map(|_| *site) } else { None });
        let draft = match (side, problem, area.undone_exit) {
            (Side::Host, Problem::Stale, Some(exit)) => {
                Draft::at(Kind::Refcount, "this exit copies nothing back, because the data is still held, and the host goes on to read it", exit)
                    .related("the host reads the old value here", reader)
                    .help("match each enter with one exit, or fetch the data with `update`")
            }
            (Side::Host, Problem::Stale, None) => Draft::new(Kind::StaleOnHost, format!("the host reads a value that the device has since changed ({byte})"), stack)
                .related("the last region to run", area.last_launch.filter(|&site| site != area.mapped_at))
                .help(match area.last_bytes {
                    Some(_) => "map it `tofrom` or `from` (OpenACC: `copy` or `copyout`), so that the results come back",
                    None => "fetch it first, with `target update from` (OpenACC: `update self`)",
                }),
            (Side::Device, Problem::Stale, _) => Draft::new(Kind::StaleOnDevice, format!("the device reads a value that the host has since changed ({byte})"), stack)
                .help("send it first, with `target update to` or `map(always, to: ...)` (OpenACC: `update device`): mapping data that is present copies nothing"),
            (Side::Device, Problem::Unwritten, _) => Draft::new(Kind::Uninitialized, format!("the device reads memory that nothing has written ({byte})"), stack)
                .help("map it `to` or `tofrom` (OpenACC: `copyin` or `copy`), or set it on the device first"),
            (Side::Host, Problem::Unwritten, _) => {
                let message = format!("this copies memory that the device never wrote over the host's data ({byte})");
                Draft::at(Kind::Uninitialized, message, area.last_copy_out.unwrap_or(area.mapped_at))
                    .related("the host reads it here", reader)
                    .help("map it `tofrom` (OpenACC: `copy`), or copy back only what the device writes")
            }
        };
        let made = if area.host.is_some() { "mapped here" } else { "allocated here" };
        let transfer = area.last_transfer.filter(|&site| site != area.mapped_at);
        let draft = draft.about(area.host_range()).related(made, area.mapped_at);
        self.report(draft.related("last transferred here", transfer));
    }

    pub fn report_out_of_bounds(&mut self, origin: Origin, addr: DeviceAddr, access: &Access, stack: Vec<Frame>) {
        if let Some(&block) = self.blocks.nearest(origin.device.number(), addr) {
            self.report(out_of_bounds(&block, addr, Some(access), stack));
        }
    }

    pub fn report_missing_wait(&mut self, pending: Pending, access: &Access, stack: Vec<Frame>) {
        let (verb, work) =
            (if access.writes { "writes" } else { "reads" }, if pending.is_download { "write" } else { "read" });
        let help = match pending.queue {
            Some(id @ 0..) => format!("put `acc wait({id})` before it"),
            Some(_) => "put `acc wait` before it".into(),
            None => "put `taskwait`, or a task with a `depend` clause, before it".into(),
        };
        let draft =
            Draft::new(Kind::MissingWait, format!("the host {verb} data that queued work has yet to {work}"), stack);
        self.report(draft.about(pending.host).related("queued here", pending.site).help(help));
    }

    pub fn report_absent(&mut self, section: HostRange, origin: Origin) {
        let draft =
            Draft::at(Kind::NotPresent, "this names data that is not mapped, and so does nothing with it", origin.site);
        self.report(draft.warning().about(section).help("move it to where the data is mapped"));
    }

    pub fn report_idle_exit(&mut self, section: HostRange, origin: Origin) {
        let help = match origin.model {
            Model::OpenAcc => "`exit data` undoes only `enter data`, never a data region",
            Model::OpenMp => "remove it, or look for an earlier exit that was one too many",
        };
        let draft = Draft::at(Kind::Refcount, "this exit has no enter to undo", origin.site);
        self.report(draft.warning().about(section).help(help));
    }

    pub fn report_freed(&mut self, block: BlockInfo, stack: Vec<Site>) {
        let stack = stack.into_iter().map(Frame::Code).collect();
        let message = "this frees memory that is still mapped, so new data at its address will pass for present";
        let draft = Draft::new(Kind::FreedWhileMapped, message, stack);
        self.report(draft.of_block(&block).help("unmap it first, with `exit data`"));
    }

    pub fn report_leaks(&mut self) {
        let blocks: Vec<BlockInfo> =
            self.blocks.mapped().copied().filter(|_| !sys::diagnostics::is_failing()).collect();
        for block in blocks {
            let message = format!("the {} bytes that this maps are still mapped when the program ends", block.len);
            let draft = Draft::at(Kind::Leak, message, block.mapped_at).warning().about(block.host());
            self.report(draft.help("unmap them on every path, with `exit data`"));
        }
    }

    /// False if the error is not a mapping mistake.
    pub fn report_failure(&mut self, failure: &Failure) -> bool {
        let stack: Vec<Frame> =
            failure.device_stack.iter().cloned().chain(failure.stack.iter().copied().map(Frame::Code)).collect();
        let mut draft = match failure.cause {
            Cause::Access(addr) => match self.bad_access(addr, stack) {
                Some(draft) => draft,
                None => return false,
            },
            Cause::DeviceAddressOnHost(addr) => {
                let message = format!("the host uses {addr}, which is a device address");
                let draft = Draft::new(Kind::DevicePointerOnHost, message, stack);
                let draft =
                    self.blocks.holding(addr).into_iter().fold(draft, |draft, (_, block)| draft.of_block(block));
                draft.help("use it only in device code, or fetch the data with `update` and use the host's copy")
            }
            Cause::HostVariable(addr) => {
                let message = "the device uses a static variable that is not `declare target`";
                Draft::new(Kind::UnmappedAccess, message, stack)
                    .about(addr.span(1))
                    .help(failure.help.as_deref().unwrap_or_default())
            }
            Cause::HostCall(function) => {
                Draft::new(Kind::NotIndirect, "the device calls a host function that is not `indirect`", stack)
                    .related("the function", function)
                    .help("name it in `declare target enter(...) indirect`")
            }
            Cause::Map(error) => {
                let (kind, section) = match error {
                    MapError::PartialOverlap { section, .. }
                    | MapError::SeparateMembers { section, .. }
                    | MapError::AlreadyMapped { section, .. } => (Kind::PartialOverlap, section),
                    MapError::NotPresent(section) => (Kind::NotPresent, section),
                    MapError::TargetNotPresent { target: at, .. } | MapError::HolderNotPresent(at) => {
                        (Kind::NotPresent, at.span(1))
                    }
                    MapError::NotAttached(at) => (Kind::Refcount, at.span(8)),
                    _ => return false,
                };
                let mut draft = Draft::new(kind, error.to_string(), stack).about(section);
                draft.finding.help = failure.help.clone();
                error
                    .neighbour()
                    .into_iter()
                    .fold(draft, |draft, other| draft.related(&format!("{} were mapped here", other.host), other.site))
            }
            Cause::Other => return false,
        };
        for (_, site) in failure.related.iter().filter(|(text, _)| text.starts_with("in the region")) {
            draft = draft.related("in this region", *site);
        }
        self.report(draft);
        true
    }

    /// `None` for a null or wild pointer, which is a bug of another kind.
    fn bad_access(&self, addr: DeviceAddr, stack: Vec<Frame>) -> Option<Draft> {
        let devices = self.devices.keys().copied();
        let nearest =
            devices.filter_map(|device| self.blocks.nearest(device, addr)).min_by_key(|block| block.distance(addr));
        // The host reserves the device's address range too, so an address counts as the host's only far from any block.
        let is_near = |block: &&BlockInfo| block.distance(addr) < FURTHEST_OVERRUN;
        let is_on_host = sys::raw::read_memory(self.host.memory, addr.0 as usize, &mut [0]);
        Some(match nearest.filter(is_near) {
            Some(block) if block.released_at.is_some() => Draft::new(Kind::UseAfterUnmap, "the device uses memory that has been released", stack)
                .of_block(block)
                .help("keep the data mapped for as long as the device has a pointer to it"),
            Some(block) if block.distance(addr) == 0 => {
                Draft::new(Kind::UnmappedAccess, "the device uses an address of another device", stack).of_block(block).help("map the data on this device too")
            }
            Some(block) => out_of_bounds(block, addr, None, stack),
            None if is_on_host => Draft::new(Kind::UnmappedAccess, format!("the device uses the host address {addr}"), stack)
                .about(HostAddr(addr.0 as usize).span(1))
                .help("map the data that the pointer leads to, as in `map(s.p[0:n])`: mapping a struct copies only its pointers. A program that is written for unified shared memory runs with `--device host`"),
            None => return None,
        })
    }
}

fn out_of_bounds(block: &BlockInfo, addr: DeviceAddr, access: Option<&Access>, stack: Vec<Frame>) -> Draft {
    let verb = access.map_or("uses", |access| if access.writes { "writes" } else { "reads" });
    let (distance, side) =
        if addr < block.device { (block.distance(addr), "before") } else { (block.distance(addr) - 1, "after") };
    let distance = if distance == 0 { "just".into() } else { format!("{distance} bytes") };
    let message = format!("the device {verb} memory {distance} {side} a section of {} bytes", block.len);
    let help = "map every element that the region uses: a section is [start:length] in C, and (first:last) in Fortran";
    Draft::new(Kind::OutOfBounds, message, stack).of_block(block).help(help)
}
