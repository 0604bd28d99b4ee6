//! What a region and the functions that it calls do, read from their machine code.

mod code;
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

/// The beginnings of the names of imports that only compute, or stop the program.
const COMPUTING: &str = "__stack_chk_fail __assert_fail abort _gfortran_runtime_error _gfortran_pow_ memcpy memmove memset \
    memcmp sqrt cbrt hypot exp log1 log2 pow __powi sincos sinh cosh tanh asin acos atan tgamma fabs fmax fmin fmod floor \
    ceil round lround cabs cexp csqrt __muldc3 __mulsc3 __divdc3 __divsc3 _ZGV";
/// The same, by their whole names.
const COMPUTING_EXACTLY: &str =
    "log logf sin sinf cos cosf tan tanf erf erff erfc erfcf fma fmaf trunc truncf rint rintf";
/// The beginnings of others through which teams cannot synchronise.
const NOT_SYNCHRONISING: &str = "omp_get_ omp_is_ omp_in_ GOMP_teams4 GOMP_parallel GOMP_loop_ GOMP_barrier GOMP_single_ \
    _gfortran_ printf __printf_chk puts malloc calloc realloc free";
/// The beginnings of others that answer for a member whichever thread runs it, and wait for no other member.
const PER_MEMBER: &str = "omp_get_thread_num omp_get_num_threads omp_get_team_num omp_get_num_teams GOMP_teams4 \
    GOMP_atomic_ GOMP_critical_ GOMP_loop_end_nowait GOMP_loop_nonmonotonic_ GOMP_loop_maybe_nonmonotonic_ \
    GOMP_loop_ull_nonmonotonic_ GOMP_loop_ull_maybe_nonmonotonic_";

fn starts_with_any(name: &str, beginnings: &str) -> bool {
    beginnings.split_whitespace().any(|beginning| name.starts_with(beginning))
}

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
    /// It asks for its team's number, as `distribute` does. Otherwise more teams would only repeat the same work.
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
        Self { forks_once, can_rerun, ..walk.survey }
    }
}

/// Goes through the functions that a region can reach.
struct Walk<'a> {
    code: &'a Code,
    region: Option<&'a Graph>,
    survey: Survey,
    fork_calls: Vec<usize>,
    /// Other than by the region's own atomic updates.
    may_synchronise: bool,
    /// In the region itself, whose graph leaves the handlers out.
    catches_exceptions: bool,
    pending: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn new(code: &'a Code, region: Option<&'a Graph>) -> Self {
        let (survey, (fork_calls, pending)) = (Survey { is_portable: true, ..Survey::default() }, Default::default());
        Self { code, region, survey, fork_calls, may_synchronise: false, catches_exceptions: false, pending }
    }

    fn visit_all(&mut self, entry: usize) {
        let (mut visited, mut budget) = (FxHashSet::default(), MOST_STEPS);
        self.pending.push(entry);
        while let Some(addr) = self.pending.pop() {
            if visited.contains(&addr) {
                continue;
            }
            match if budget > 0 { self.code.steps_around(addr) } else { None } {
                Some(function) => {
                    budget = budget.saturating_sub(function.len());
                    visited.extend(function.iter().map(|step| step.addr));
                    (0..function.len()).for_each(|index| self.visit(&function, index, addr));
                }
                None => self.note_unknown_code(),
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
            Callee::Function(addr) => self.pending.push(addr),
            Callee::Unknown => self.note_unknown_code(),
            Callee::Import(name) => {
                let computes =
                    starts_with_any(name, COMPUTING) || COMPUTING_EXACTLY.split(' ').any(|known| known == name);
                self.may_synchronise |= !computes && !starts_with_any(name, NOT_SYNCHRONISING);
                self.survey.is_portable &= computes || starts_with_any(name, PER_MEMBER);
                self.catches_exceptions |= name == "__cxa_begin_catch" && is_in_region(entered_at);
                self.survey.divides_work |= name.starts_with("omp_get_team_num");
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
