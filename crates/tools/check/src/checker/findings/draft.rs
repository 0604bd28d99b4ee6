//! A finding that is being put together, and how it gets its names and its help.

use std::ops::Range;

use events::Frame;
use map::{HostAddr, HostRange, Model, Site};
use report::findings::{Data, Finding, Kind, Related, Severity, SourceLocation};
use report::live::{self, Answer, Subject, place_of};
use sys::source;

use crate::blocks::BlockInfo;
use crate::checker::Checker;
use crate::checker::host::allocations;
use crate::ranges::span;

/// For which names it holds, and its text for OpenMP and for OpenACC.
type Help = (fn(&str) -> bool, [String; 2]);

const MOST_FINDINGS: usize = 1000;

/// A finding's kind, severity and place, and what has mapped its data.
pub type Seen = (Kind, Severity, Vec<Frame>, Option<Frame>);

pub struct Draft {
    finding: Finding,
    stack: Vec<Frame>,
    subject: Subject,
    /// Tells it from a finding at the same place about other data.
    item: Option<Frame>,
    pub model: Option<Model>,
    /// The directive that the help would change. Of the data's names, one that this uses is best.
    pub named_at: Option<Site>,
    /// The last that applies to the data's name is given.
    help: Vec<Help>,
}

pub fn place(frame: &Frame) -> Option<SourceLocation> {
    match frame {
        Frame::Line(file, line) => {
            Some(SourceLocation { file: Some(file.clone()), line: Some(*line), ..SourceLocation::default() })
        }
        Frame::Code(site) => live::place_of_call(*site),
    }
}

pub fn subject_of(host: HostRange) -> Subject {
    let whole = Subject::whole(span(host));
    Subject { block: allocations::try_holding(host.start.0).unwrap_or(span(host)), ..whole }
}

impl Draft {
    pub fn new(kind: Kind, message: impl Into<String>, stack: Vec<Frame>) -> Self {
        let finding = Finding::new(kind, Severity::Error, message.into(), Vec::new());
        Self { finding, stack, subject: Subject::default(), item: None, model: None, named_at: None, help: Vec::new() }
    }

    pub fn at(kind: Kind, message: impl Into<String>, site: Site) -> Self {
        Self::new(kind, message, vec![Frame::Code(site)])
    }

    pub fn warning_if(mut self, is_warning: bool) -> Self {
        self.finding.severity = if is_warning { Severity::Warning } else { Severity::Error };
        self
    }

    pub fn about(mut self, host: HostRange) -> Self {
        let symbol = || source::position(host.start).map(place_of);
        self.finding.data =
            (!host.is_empty()).then(|| Data { start: host.start.0 as u64, bytes: host.len as u64, symbol: symbol() });
        self.subject = subject_of(host);
        self
    }

    /// Narrows what is named to these bytes, such as a member's.
    pub fn precisely(mut self, bytes: Range<usize>) -> Self {
        self.subject.bytes = bytes;
        self
    }

    /// For a stray access, which tells nothing of how much the program means.
    pub fn about_all_around(self, addr: HostAddr) -> Self {
        let mut draft = self.about(addr.span(1));
        draft.subject.section = draft.subject.block.clone();
        draft
    }

    pub fn of_item(mut self, (site, item): (usize, usize)) -> Self {
        self.item = Some(Frame::Code(Site(site.wrapping_add(item << 48))));
        self
    }

    pub fn related(self, message: &str, site: impl Into<Option<Site>>) -> Self {
        self.related_to(message, site.into().map(Frame::Code).as_ref())
    }

    pub fn related_to(mut self, message: &str, frame: Option<&Frame>) -> Self {
        self.finding.related.extend(frame.and_then(place).map(|place| Related { message: message.into(), place }));
        self
    }

    /// For data that the host's debug information may not know.
    pub fn named(mut self, name: Option<String>) -> Self {
        self.finding.variable = name;
        self
    }

    pub fn of_block(mut self, block: &BlockInfo) -> Self {
        let made = if block.entry.is_some() { "mapped here" } else { "allocated here" };
        self.model = Some(block.model);
        self.about(block.host()).related(made, block.mapped_at).related("released here", block.released_at)
    }

    /// In the text, `{#}` begins a directive, `{item}` is the data as a clause would have it, and `{name}` its variable.
    /// `{section}` is the language's form of a section.
    pub fn help(self, openmp: impl Into<String>, openacc: impl Into<String>) -> Self {
        self.help_if(|_| true, openmp, openacc)
    }

    pub fn help_if(mut self, applies: fn(&str) -> bool, openmp: impl Into<String>, openacc: impl Into<String>) -> Self {
        self.help.push((applies, [openmp.into(), openacc.into()]));
        self
    }

    pub fn plain_help(self, text: impl Into<String> + Clone) -> Self {
        self.help(text.clone(), text)
    }

    pub fn ask_name(&self) -> Answer {
        let subject = if self.finding.data.is_some() { self.subject.clone() } else { Subject::default() };
        let directive = self.named_at.and_then(|site| place(&Frame::Code(site))).map(|place| vec![place]);
        live::name(subject, &directive.unwrap_or_else(|| self.stack.iter().filter_map(place).collect()))
    }

    fn finish(self, model: Model) -> Finding {
        let Answer { name, item, is_fortran, .. } = self.ask_name();
        let Self { mut finding, stack, help, .. } = self;
        finding.stack = stack.iter().filter_map(place).collect();
        let name = finding.variable.take().or(name);
        let (is_openacc, shown) = (model == Model::OpenAcc, name.as_deref().unwrap_or("..."));
        let sentinel =
            [["#pragma omp ", "#pragma acc "], ["!$omp ", "!$acc "]][usize::from(is_fortran)][usize::from(is_openacc)];
        finding.help = help.iter().rfind(|(applies, _)| applies(shown)).map(|(_, texts)| {
            let text = texts[usize::from(is_openacc)].replace("{#}", sentinel);
            let text = text.replace("{section}", if is_fortran { "(first:last)" } else { "[start:length]" });
            text.replace("{item}", item.as_deref().unwrap_or("...")).replace("{name}", shown)
        });
        Finding { variable: name, ..finding }
    }
}

impl Checker {
    /// Whether a finding is the first of its kind at its place, about the data of that item.
    fn is_new(&mut self, Draft { finding, stack, item, .. }: &Draft) -> bool {
        if self.seen.len() == MOST_FINDINGS {
            self.log.blind("only the first 1,000 findings were kept: mend those, and check again");
        }
        self.seen.len() < MOST_FINDINGS
            && self.seen.insert((finding.kind, finding.severity, stack.clone(), item.clone()))
    }

    /// For a finding that a thread of the device may have made, whose stack has none of the program's variables.
    pub fn report_from_device(&mut self, draft: Draft) {
        if self.protection.is_inside_runtime() {
            self.report(draft);
        } else if self.is_new(&draft) {
            self.undelivered.push(draft);
        }
    }

    pub fn deliver(&mut self) {
        std::mem::take(&mut self.undelivered).into_iter().for_each(|draft| self.publish(draft));
    }

    pub fn report(&mut self, draft: Draft) {
        if self.is_new(&draft) {
            self.publish(draft);
        }
    }

    fn publish(&mut self, draft: Draft) {
        let model = draft.model.unwrap_or(self.last_model);
        let finding = draft.finish(model);
        let stop = (finding.severity == Severity::Error).then(|| finding.message.clone());
        self.log.add(finding);
        self.log.publish_counts();
        if let Some(message) = stop {
            live::show_error();
            if std::mem::take(&mut self.stops_at_error) {
                self.stop_for_debugger(&message);
            }
        }
    }

    fn stop_for_debugger(&mut self, message: &str) {
        self.protection.turn_off();
        let devices = self.devices.values().filter_map(|device| device.view.inspector()?.process());
        let devices: String = devices.map(|process| format!(", or `gdb -p {process}` for device code")).collect();
        let own = std::process::id();
        sys::diagnostics::warn(format_args!(
            "stopped because {message}\n  attach with `gdb -p {own}`{devices}; `kill -CONT {own}` goes on"
        ));
        // SAFETY: has no preconditions.
        unsafe { libc::raise(libc::SIGSTOP) };
    }
}
