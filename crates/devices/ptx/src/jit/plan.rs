//! Chooses the blocks that one version covers, and finds each register's shape in them.

use std::collections::{BTreeMap, VecDeque};

use fixedbitset::FixedBitSet;

use super::flow::Flow;
use super::shape::{self, Guards, Layout, Shape, UNIFORM, Usage};
use crate::code::{Code, Kind, Op, Operand, Reg, SINK, Special, ZERO};
use crate::races::Trace;

/// Bounds the time of one compilation. What lies beyond gets a version of its own.
const MAX_OPERATIONS: usize = 3000;

/// The path of a warp that a version is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub pc: u32,
    pub join: u32,
    /// The path has all the lanes of its call.
    pub is_whole: bool,
    pub layout: Layout,
    /// A guard has just failed here. The version has none, and ends at the first backward branch.
    pub is_fallback: bool,
}

impl Key {
    /// Whether compiled code may go on from one operation to another.
    pub fn follows(self, from: u32, to: u32) -> bool {
        to != self.join && !(self.is_fallback && to <= from)
    }
}

/// What a version is compiled from.
pub struct Source<'a> {
    pub code: &'a Code,
    pub flow: &'a Flow,
    /// For each operation, whether it has been seen to use local memory.
    pub is_local: Vec<bool>,
    pub key: Key,
}

impl Source<'_> {
    pub fn op(&self, pc: u32) -> &Op {
        &self.code.ops[pc as usize]
    }

    /// The shape of an operation's result, or `None` if it is left to the interpreter. `last` ends its block.
    pub fn result(&self, pc: u32, last: u32, shape_of: impl Fn(Reg) -> Shape) -> Option<(Shape, Guards)> {
        let (op, layout) = (self.op(pc), self.key.layout);
        let shape_of = |operand: Operand| if operand.reg == ZERO { UNIFORM } else { shape_of(operand.reg) };
        let shapes = op.sources.map(shape_of);
        let shape = match &op.kind {
            Kind::Compute(operation) => {
                let branch = self.op(last);
                let decides_branch =
                    matches!(branch.kind, Kind::Branch { .. }) && { branch.sources[0].reg } == op.destination;
                let usage = Usage { ty: self.flow.type_of(op.destination), decides_branch };
                match shape::of_result(op, operation, shapes, usage) {
                    (_, guards) if self.key.is_fallback && guards != Guards::default() => Shape::Varying,
                    result => return Some(result),
                }
            }
            Kind::Load(_) if shapes[0] == UNIFORM && (layout.is_single || !self.is_local[pc as usize]) => UNIFORM,
            Kind::Load(_) => Shape::Varying,
            Kind::Special(Special::Lane) => layout.lane(),
            &Kind::Special(Special::Thread(axis)) => layout.thread(axis),
            Kind::Special(Special::Clock | Special::Multiprocessor | Special::DynamicSharedSize) => return None,
            Kind::Special(_) | Kind::Count(_) | Kind::Store(_) | Kind::Branch { .. } | Kind::Jump { .. } => UNIFORM,
            Kind::Trace if !Trace(op.detail).is_urgent() => UNIFORM,
            Kind::Converge if self.key.is_whole => UNIFORM,
            Kind::Shuffle(_) if self.key.is_whole && shapes[0] == UNIFORM && op.detail == SINK => UNIFORM,
            Kind::Call if shapes[0] == UNIFORM => {
                let mut arguments = self.code.arguments[op.detail as usize].iter();
                arguments.all(|&argument| shape_of(argument) == UNIFORM).then_some(UNIFORM)?
            }
            _ => return None,
        };
        Some((shape, Guards::default()))
    }
}

pub struct Plan {
    pub entry: usize,
    /// Each covered block, with the shapes of its live registers in rising order.
    pub blocks: BTreeMap<usize, Vec<Shape>>,
    /// The registers that compiled code writes, and those that it reads or writes.
    pub written: FixedBitSet,
    pub used: FixedBitSet,
    pub operations: usize,
    pub has_loop: bool,
}

impl Plan {
    pub fn new(source: &Source, entry: usize, shape_at_entry: impl Fn(Reg) -> Shape) -> Plan {
        let Source { code, flow, key, .. } = *source;
        let first_shapes = flow.live_in(entry).ones().map(|reg| shape_at_entry(reg as Reg)).collect();
        let [written, used] = [(); 2].map(|()| FixedBitSet::with_capacity(code.registers as usize));
        let blocks = BTreeMap::from([(entry, first_shapes)]);
        let mut plan = Plan { entry, blocks, written, used, operations: 0, has_loop: false };
        let (mut queue, mut shapes) = (VecDeque::from([entry]), vec![UNIFORM; code.registers as usize]);
        let (mut size, mut compiled) = (flow.range(entry).len(), FixedBitSet::with_capacity(code.ops.len()));
        'blocks: while let Some(block) = queue.pop_front() {
            flow.live_in(block).ones().zip(&plan.blocks[&block]).for_each(|(reg, &shape)| shapes[reg] = shape);
            let range = flow.range(block);
            for pc in range.clone() {
                let op = source.op(pc);
                let result = source.result(pc, range.end - 1, |reg| shapes[reg as usize]);
                // Whether these two are compiled depends on their operands' shapes.
                if result.is_some() || matches!(op.kind, Kind::Call | Kind::Shuffle(_)) {
                    plan.used.extend(flow.reads(code, op).map(|(reg, _)| reg as usize));
                }
                let Some((shape, _)) = result else { continue 'blocks };
                shapes[op.destination as usize] = shape;
                compiled.insert(pc as usize);
                plan.written.insert(op.destination as usize);
            }
            for next in flow.successors(code, block).filter(|&next| key.follows(range.end - 1, flow.range(next).start))
            {
                let arriving = flow.live_in(next).ones().map(|reg| shapes[reg]);
                let joined: Vec<_> = match plan.blocks.get(&next) {
                    Some(known) => arriving.zip(known).map(|(shape, &known)| shape.join(known)).collect(),
                    None if size >= MAX_OPERATIONS => continue,
                    None => {
                        size += flow.range(next).len();
                        arriving.collect()
                    }
                };
                plan.has_loop |= next <= block && plan.blocks.contains_key(&next);
                if plan.blocks.get(&next) != Some(&joined) {
                    plan.blocks.insert(next, joined);
                    queue.retain(|&queued| queued != next);
                    queue.push_back(next);
                }
            }
        }
        plan.used.union_with(&plan.written);
        plan.operations = compiled.count_ones(..);
        plan
    }

    /// The registers that compiled code holds at the start of a covered block.
    pub fn held_at<'a>(&'a self, flow: &'a Flow, block: usize) -> impl Iterator<Item = (Reg, Shape)> + 'a {
        let live = flow.live_in(block).ones().zip(&self.blocks[&block]);
        live.filter(|&(reg, _)| self.used.contains(reg)).map(|(reg, &shape)| (reg as Reg, shape))
    }
}
