//! Goes through the functions that a region can reach.

use super::code::{Callee, Code, Graph};
use super::{Forks, imports};
use rustc_hash::{FxHashMap, FxHashSet};
use sys::arch::steps::{ARGUMENTS, Address, FRAME_POINTER, Flow, Outcome, Place, STACK_POINTER, Step, Target};

/// Bounds the time that a region's first run loses. What lies beyond counts as unknown code.
const MOST_STEPS: usize = 50_000;

#[derive(Default)]
pub struct Findings {
    pub has_unknown_code: bool,
    /// Other than by the region's own atomic updates.
    pub synchronises: bool,
    pub depends_on_thread: bool,
    /// In the region itself, whose graph leaves the handlers out.
    pub catches_exceptions: bool,
    pub asks_for_team: bool,
    pub forks: Forks,
    pub fork_calls: Vec<usize>,
    pub backward_jumps: Vec<usize>,
    /// The sum of the frames of fixed size.
    pub stack_bytes: usize,
    /// By recursion, or by a frame of variable size.
    pub may_need_more_stack: bool,
}

struct Walk<'a> {
    code: &'a Code,
    region: Option<&'a Graph>,
    found: Findings,
    /// With whether jumps alone lead there from the region's entry.
    pending: Vec<(usize, bool)>,
    /// From the start of one part of a function to an address, and whether by a call.
    edges: Vec<(usize, usize, bool)>,
}

pub fn walk(code: &Code, region: Option<&Graph>, entry: usize) -> Findings {
    let mut walk = Walk { code, region, found: Findings::default(), pending: vec![(entry, true)], edges: Vec::new() };
    let mut part_of: FxHashMap<usize, usize> = FxHashMap::default();
    while let Some((addr, is_own)) = walk.pending.pop() {
        if part_of.contains_key(&addr) {
            continue;
        }
        match if part_of.len() < MOST_STEPS { code.steps_around(addr) } else { None } {
            Some(part) => {
                part_of.extend(part.iter().map(|step| (step.addr, part[0].addr)));
                (0..part.len()).for_each(|index| walk.visit(&part, index, is_own));
            }
            None => walk.found.has_unknown_code = true,
        }
    }
    walk.found.may_need_more_stack |= is_recursive(&walk.edges, &part_of);
    walk.found
}

fn is_recursive(edges: &[(usize, usize, bool)], part_of: &FxHashMap<usize, usize>) -> bool {
    let mut onwards: FxHashMap<usize, FxHashSet<usize>> = FxHashMap::default();
    edges.iter().for_each(|(from, to, _)| onwards.entry(*from).or_default().extend(part_of.get(to)));
    let calls: FxHashSet<_> =
        edges.iter().filter(|(.., is_call)| *is_call).map(|(from, to, _)| (*from, part_of.get(to))).collect();
    calls.into_iter().any(|(caller, callee)| {
        let (mut reached, mut pending) = (FxHashSet::default(), Vec::from_iter(callee.copied()));
        while let Some(part) = pending.pop() {
            if reached.insert(part) {
                pending.extend(onwards.get(&part).into_iter().flatten());
            }
        }
        reached.contains(&caller)
    })
}

impl Walk<'_> {
    fn visit(&mut self, part: &[Step], index: usize, is_own: bool) {
        let (step, found) = (&part[index], &mut self.found);
        found.synchronises |= step.is_atomic && !self.region.is_some_and(|graph| graph.0.contains_key(&step.addr));
        found.depends_on_thread |= step.depends_on_thread;
        let [stack_pointer, frame_pointer] = [STACK_POINTER, FRAME_POINTER].map(Place::Register);
        let mentioned = match step.outcome {
            Outcome::AddressOf(Address { base: None, offset, .. }) => Some(offset as usize),
            Outcome::Constant(value) => Some(value as usize),
            Outcome::AddressOf(Address { base: Some(STACK_POINTER), offset: offset @ ..0, .. }) => {
                found.stack_bytes += offset.unsigned_abs() as usize;
                None
            }
            _ => None,
        };
        found.may_need_more_stack |= step.outcome == Outcome::Computed
            && step.writes.contains(&stack_pointer)
            && !step.writes.contains(&frame_pointer);
        // A function whose address is taken, such as the body of a parallel region.
        if let Some(function) = mentioned.filter(|&addr| self.code.is_function(addr)) {
            self.follow(part, function, true, false);
        }
        let (target, is_call) = match step.flow {
            Flow::Jump(target @ (Target::Table(_) | Target::Computed)) => {
                let cases = self.code.cases(part, index, target);
                self.found.has_unknown_code |= cases.is_empty();
                return cases.into_iter().for_each(|case| self.follow(part, case, false, is_own));
            }
            Flow::Call(target) => (target, true),
            Flow::Jump(target) => (target, false),
            Flow::Branch(target) => (Target::Code(target), false),
            Flow::Next | Flow::Return | Flow::Trap => return,
        };
        match self.code.callee(target) {
            Callee::Function(addr) if !is_call && (part[0].addr..=step.addr).contains(&addr) => {
                self.found.backward_jumps.push(step.addr);
            }
            Callee::Function(addr) if !is_call || self.code.is_function(addr) => {
                self.follow(part, addr, is_call, is_own && !is_call)
            }
            // A call into the middle of a function is a thunk's way to make one through a pointer.
            Callee::Function(_) | Callee::Unknown => self.found.has_unknown_code = true,
            Callee::Import(name) => self.note_import(name, part, index, is_own),
        }
    }

    fn follow(&mut self, from: &[Step], to: usize, is_call: bool, is_own: bool) {
        self.pending.push((to, is_own));
        self.edges.push((from[0].addr, to, is_call));
    }

    fn note_import(&mut self, name: &str, part: &[Step], index: usize, is_own: bool) {
        let found = &mut self.found;
        let may_synchronise = imports::may_synchronise(name);
        found.synchronises |= may_synchronise;
        found.may_need_more_stack |= may_synchronise && !name.starts_with("GOMP_");
        found.depends_on_thread |= !imports::is_portable(name);
        found.catches_exceptions |= is_own && name == "__cxa_begin_catch";
        found.asks_for_team |= name.starts_with("omp_get_team_num");
        if name.starts_with("GOMP_parallel") && name != "GOMP_parallel_end" {
            found.forks = found.forks.max(threads_asked(part, index));
            found.fork_calls.push(part[index].addr);
        }
    }
}

/// The third argument of the call at `index`.
fn threads_asked(function: &[Step], index: usize) -> Forks {
    let is_joined_at = |addr| function.iter().any(|step| step.flow.destination() == Some(addr));
    let mut block =
        function[..index].iter().rev().take_while(|step| step.flow == Flow::Next && !is_joined_at(step.next));
    match block.find(|step| step.writes.contains(&Place::Register(ARGUMENTS[2]))).map(|step| step.outcome) {
        Some(Outcome::Constant(0)) => Forks::WithoutClause,
        Some(Outcome::Constant(threads)) => Forks::AtMost(threads as u32),
        _ => Forks::Computed,
    }
}
