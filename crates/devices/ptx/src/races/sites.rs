//! Which functions are traced, the lines of their accesses, and what becomes of the values that they load and store.

use std::sync::Mutex;

use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::{Kind as Access, Trace};
use crate::arithmetic::Opcode;
use crate::code::{Code, Kind, Op, Origin, Reg};
use crate::inspect::Line;

/// How many operations a value is followed for.
const REACH: usize = 64;

/// What the detector wants to know of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// All its accesses.
    Program,
    /// Its accesses when the program has called it.
    MemoryRoutine,
    /// Only how it synchronises. GCC's runtime and libraries have races of their own, which do no harm.
    Runtime,
    /// Nothing: it has no fence, or it hands out iterations, which gives the program no order to rely on.
    Untraced,
}

impl Role {
    pub fn of_library(name: &str) -> Role {
        const SCHEDULING: [&str; 8] = [
            "gomp_iter_",
            "GOMP_loop_",
            "gomp_loop_",
            "GOMP_sections",
            "GOMP_single_start",
            "gomp_work_share_",
            "gomp_barrier_wait",
            "gomp_team_barrier_wait",
        ];
        match name {
            "memcpy" | "memmove" | "memset" => Role::MemoryRoutine,
            _ if SCHEDULING.iter().any(|start| name.starts_with(start)) && !name.contains("ordered") => Role::Untraced,
            _ => Role::Runtime,
        }
    }
}

/// A line, and whether it is the access's own. GCC gives none to code that it has moved, which then has the last one.
pub type Site = Option<(Line, bool)>;

/// Numbers a module's sites. Once the numbers run out, the rest have no line.
pub struct Sites(Mutex<(Vec<Site>, FxHashMap<Site, u16>)>);

impl Default for Sites {
    fn default() -> Sites {
        Sites(Mutex::new((vec![None], FxHashMap::from_iter([(None, 0)]))))
    }
}

impl Sites {
    pub fn number(&self, code: &mut Code, line_of: impl Fn(Origin) -> Option<Line>) {
        let (sites, numbers) = &mut *self.0.lock().unwrap();
        for (op, &origin) in code.ops.iter_mut().zip(&code.origins).filter(|(op, _)| matches!(op.kind, Kind::Trace)) {
            let site = line_of(origin).map(|line| (line, !origin.is_inherited));
            let add = |site: &Site| u16::try_from(sites.len()).inspect(|_| sites.push(site.clone())).unwrap_or(0);
            op.detail |= u32::from(*numbers.entry(site).or_insert_with_key(add));
        }
    }

    pub fn get(&self, number: u16) -> Site {
        self.0.lock().unwrap().0.get(usize::from(number)).cloned().flatten()
    }
}

/// The registers whose bits an operation passes on, or some of them.
fn copied(op: &Op) -> impl Iterator<Item = Reg> {
    use Opcode::*;
    let count = match op.kind {
        Kind::Compute(operation) => match operation.opcode {
            Copy | Unpack => 1,
            Convert if !operation.output.is_float() && !operation.inputs[0].is_float() => 1,
            // Setting a bit-field loads and stores the word around it.
            Select | Pack | And | Or | Xor | Shl | Shr => 2,
            _ => 0,
        },
        Kind::Shuffle(_) => 1,
        _ => 0,
    };
    op.sources.into_iter().take(count).map(|source| source.reg)
}

/// Whether the code that is sure to follow a load computes with its value.
fn is_used(code: &Code, mut at: usize, value: Reg) -> bool {
    let mut holders = vec![value];
    for _ in 0..REACH {
        let Some(op) = code.ops.get(at) else { break };
        let (holds, passed) = (|reg: Reg| holders.contains(&reg), copied(op).count());
        let is_use = match op.kind {
            Kind::Jump { target } => {
                at = target as usize;
                continue;
            }
            Kind::Branch { .. } => return holds(op.sources[0].reg),
            Kind::Return | Kind::Exit | Kind::Trap => return false,
            Kind::Compute(_) | Kind::Atomic(..) => op.sources[passed..].iter().any(|source| holds(source.reg)),
            Kind::Load(_) | Kind::Store(_) | Kind::Alloca => holds(op.sources[0].reg),
            Kind::Call => code.arguments[op.detail as usize].iter().any(|argument| holds(argument.reg)),
            _ => false,
        };
        if is_use {
            return true;
        }
        let is_passed_on = copied(op).any(holds);
        holders.retain(|&reg| op.results().all(|result| result != reg));
        holders.extend(is_passed_on.then_some(op.destination));
        at += 1;
    }
    false
}

/// The operation just before `at` that has made the value of a register, past any that only copy it.
fn source_of(code: &Code, at: usize, mut value: Reg) -> Option<usize> {
    let is_straight =
        |&at: &usize| !matches!(code.ops[at].kind, Kind::Branch { .. } | Kind::Jump { .. } | Kind::Return);
    (0..at).rev().take(REACH).take_while(is_straight).find(|&at| {
        let op = &code.ops[at];
        let is_copy = matches!(op.kind, Kind::Compute(operation) if operation.opcode == Opcode::Copy);
        let is_found = op.destination == value && !is_copy;
        if op.destination == value && is_copy {
            value = op.sources[0].reg;
        }
        is_found
    })
}

/// The registers whose values may be what a compare-and-swap expects. Their loads are a part of the atomic operation.
fn expected_values(code: &Code) -> FxHashSet<Reg> {
    let is_swap = |op: &&Op| matches!(op.kind, Kind::Atomic(..)) && { op.sources[2].reg } != crate::code::ZERO;
    let mut expected: FxHashSet<Reg> = code.ops.iter().filter(is_swap).map(|op| op.sources[1].reg).collect();
    loop {
        let count = expected.len();
        for op in code.ops.iter().rev() {
            if expected.contains(&op.destination) {
                expected.extend(copied(op));
            }
        }
        if expected.len() == count {
            return expected;
        }
    }
}

/// Completes the traces of a function of the program.
pub fn classify(code: &mut Code) {
    let expected = expected_values(code);
    for at in 0..code.ops.len() {
        let Op { kind: Kind::Trace, detail, sources: [_, value, _], .. } = code.ops[at] else { continue };
        let trace = Trace(detail);
        let loaded = || code.ops[..at].iter().rfind(|op| matches!(op.kind, Kind::Load(_))).map(|op| op.destination);
        let Trace(detail) = match trace.kind() {
            Some(Access::Read) if expected.contains(&{ value.reg }) => trace.as_atomic(),
            Some(Access::Read) if loaded().is_some_and(|reg| is_used(code, at + 1, reg)) => trace.with(Trace::IS_USED),
            Some(Access::Write) => match source_of(code, at, value.reg).map(|at| (at, &code.ops[at])) {
                Some((at, Op { kind: Kind::Load(_), .. })) if code.copies_a_piece(at) => trace,
                Some((_, op @ Op { kind: Kind::Compute(_), .. })) if copied(op).next().is_none() => {
                    trace.with(Trace::IS_COMPUTED)
                }
                _ => trace.with(Trace::IS_ASSIGNED),
            },
            _ => trace,
        };
        code.ops[at].detail = detail;
    }
}
