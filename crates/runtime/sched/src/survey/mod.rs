//! What a region and the functions that it calls do, read from their machine code.

mod code;
mod imports;
mod rerun;

use crate::scheduler::process::with_globals;
use code::{Callee, Code, Graph};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use sys::arch::steps::{ARGUMENTS, Address, Flow, Outcome, Place, STACK_POINTER, Step, Target};
use sys::loaded;
use sys::sanitizer::Unwatched;

/// Bounds the time that a region's first run loses. What lies beyond counts as unknown code.
const MOST_STEPS: usize = 50_000;

/// The `num_threads` clauses of a region's `parallel` constructs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Debug)]
pub enum Forks {
    #[default]
    None,
    WithoutClause,
    AtMost(u32),
    Computed,
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Survey {
    /// It asks for its team's number and has a loop, as with `distribute`. Otherwise more teams would gain nothing.
    pub divides_work: bool,
    pub forks: Forks,
    /// Each team has one parallel region and little else, as in `teams distribute parallel for`.
    pub forks_once: bool,
    /// The sum of the frames of fixed size.
    pub stack_bytes: usize,
    /// For a target region: several threads may each run all of it.
    pub can_rerun: bool,
    /// All that it can reach is known, and has no thread-local data, system call or other way to tell threads apart.
    pub is_portable: bool,
}

/// The regions that have been surveyed.
#[derive(Default)]
pub(crate) struct Surveys {
    /// With how many objects had been unloaded, for a region whose address may be used again.
    by_entry: FxHashMap<usize, (Survey, Option<u64>)>,
    last_read: Option<(Arc<Code>, u64)>,
}

impl Survey {
    #[inline]
    pub fn of(entry: usize) -> Self {
        let known = with_globals(|globals| globals.surveys.by_entry.get(&entry).copied());
        match known.filter(|(_, unloads)| unloads.is_none_or(|unloads| unloads == loaded::history().1)) {
            Some((survey, _)) => survey,
            None => Self::make_and_keep(entry),
        }
    }

    #[cold]
    fn make_and_keep(entry: usize) -> Self {
        let (_unwatched, unloads) = (Unwatched::begin(), loaded::history().1);
        let code = match with_globals(|globals| globals.surveys.last_read.clone()) {
            Some((code, then)) if then == unloads && code.holds(entry) => Some(code),
            _ => Code::holding(entry).map(Arc::new),
        };
        let survey = code.as_ref().map(|code| Self::make(code, entry)).unwrap_or_default();
        let may_go = !code.as_ref().is_some_and(|code| code.is_permanent());
        with_globals(|globals| {
            globals.surveys.by_entry.insert(entry, (survey, may_go.then_some(unloads)));
            globals.surveys.last_read = code.map(|code| (code, unloads));
        });
        survey
    }

    fn make(code: &Code, entry: usize) -> Self {
        let graph = Graph::of(code, entry);
        let mut walk = Walk::new(code, graph.as_ref());
        walk.visit_all(entry);
        let starts_team = |graph: &Graph, addr| code.import_called(&graph.0[&addr].step) == Some(rerun::NEXT_TEAM);
        let is_once = |&addr: &usize| {
            graph
                .as_ref()
                .is_none_or(|graph| graph.0.contains_key(&addr) && !graph.repeats(addr, |at| starts_team(graph, at)))
        };
        let forks_once = !walk.fork_calls.is_empty() && walk.fork_calls.iter().all(is_once);
        let can_rerun = graph
            .as_ref()
            .is_some_and(|graph| rerun::is_safe(code, graph, entry, walk.may_synchronise) && !walk.catches_exceptions);
        let is_loop = |&addr: &usize| !is_once(&addr);
        let divides_work = walk.asks_for_team && walk.backward_jumps.iter().any(is_loop);
        Self { divides_work, forks_once, can_rerun, ..walk.survey }
    }
}

/// Goes through the functions that a region can reach.
struct Walk<'a> {
    code: &'a Code,
    region: Option<&'a Graph>,
    survey: Survey,
    fork_calls: Vec<usize>,
    backward_jumps: Vec<usize>,
    asks_for_team: bool,
    /// Other than by the region's own atomic updates.
    may_synchronise: bool,
    /// In the region itself, whose graph leaves the handlers out.
    catches_exceptions: bool,
    pending: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn new(code: &'a Code, region: Option<&'a Graph>) -> Self {
        Self {
            code,
            region,
            survey: Survey { is_portable: true, ..Survey::default() },
            fork_calls: Vec::new(),
            backward_jumps: Vec::new(),
            asks_for_team: false,
            may_synchronise: false,
            catches_exceptions: false,
            pending: Vec::new(),
        }
    }

    fn visit_all(&mut self, entry: usize) {
        let (mut visited, mut budget) = (FxHashSet::default(), MOST_STEPS);
        self.pending.push(entry);
        while let Some(addr) = self.pending.pop() {
            if visited.contains(&addr) {
                continue;
            }
            match if budget > 0 { self.code.steps_around(addr) } else { None } {
                Some(function) if function.iter().any(|step| step.addr == addr) => {
                    budget = budget.saturating_sub(function.len());
                    visited.extend(function.iter().map(|step| step.addr));
                    (0..function.len()).for_each(|index| self.visit(&function, index, addr));
                }
                _ => self.note_unknown_code(),
            }
        }
    }

    fn note_unknown_code(&mut self) {
        (self.may_synchronise, self.survey.is_portable) = (true, false);
    }

    fn visit(&mut self, function: &[Step], index: usize, entered_at: usize) {
        let step = &function[index];
        let is_in_region = |addr| self.region.is_some_and(|graph| graph.0.contains_key(&addr));
        self.may_synchronise |= step.is_atomic && !is_in_region(step.addr);
        self.survey.is_portable &= !step.depends_on_thread;
        match step.outcome {
            Outcome::AddressOf(Address { base: Some(STACK_POINTER), offset: offset @ ..0, .. }) => {
                self.survey.stack_bytes += offset.unsigned_abs() as usize;
            }
            // A function whose address is taken, such as the body of a parallel region.
            Outcome::AddressOf(Address { base: None, offset, .. }) if self.code.is_function(offset as usize) => {
                self.pending.push(offset as usize);
            }
            Outcome::Constant(value) if self.code.is_function(value as usize) => self.pending.push(value as usize),
            _ => {}
        }
        let target = match step.flow {
            Flow::Jump(target @ (Target::Table(_) | Target::Computed))
                if !self.code.cases(function, index, target).is_empty() =>
            {
                return;
            }
            Flow::Jump(target) | Flow::Call(target) => target,
            Flow::Branch(target) => Target::Code(target),
            Flow::Next | Flow::Return | Flow::Trap => return,
        };
        match self.code.callee(target) {
            Callee::Function(addr) if (function[0].addr..=step.addr).contains(&addr) => {
                self.backward_jumps.push(step.addr)
            }
            Callee::Function(addr) => self.pending.push(addr),
            Callee::Unknown => self.note_unknown_code(),
            Callee::Import(name) => {
                self.may_synchronise |= imports::may_synchronise(name);
                self.survey.is_portable &= imports::is_portable(name);
                self.catches_exceptions |= name == "__cxa_begin_catch" && is_in_region(entered_at);
                self.asks_for_team |= name.starts_with("omp_get_team_num");
                if name.starts_with("GOMP_parallel") && name != "GOMP_parallel_end" {
                    self.survey.forks = self.survey.forks.max(threads_asked(function, index));
                    self.fork_calls.push(step.addr);
                }
            }
        }
    }
}

/// The third argument of the call at `index`.
fn threads_asked(function: &[Step], index: usize) -> Forks {
    let is_joined_at = |addr| {
        function.iter().any(|step| matches!(step.flow, Flow::Branch(to) | Flow::Jump(Target::Code(to)) if to == addr))
    };
    let mut block =
        function[..index].iter().rev().take_while(|step| step.flow == Flow::Next && !is_joined_at(step.next));
    match block.find(|step| step.writes.contains(&Place::Register(ARGUMENTS[2]))).map(|step| step.outcome) {
        Some(Outcome::Constant(0)) => Forks::WithoutClause,
        Some(Outcome::Constant(threads)) => Forks::AtMost(threads as u32),
        _ => Forks::Computed,
    }
}
