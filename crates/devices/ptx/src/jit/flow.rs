//! What is known of a function whoever calls it: its basic blocks, and which bits of which registers are still needed.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::arithmetic::Opcode;
use crate::code::{Code, Kind, Op, Operand, RESULT, Reg, ZERO};
use crate::races::Trace;
use crate::syntax::Type;

pub struct Flow {
    /// Each block's first operation, and then the function's end.
    starts: Vec<u32>,
    /// For each block, the registers that are live at its start.
    live: Vec<FixedBitSet>,
    /// For each register: `Pred`, a 32-bit or a 64-bit type. No instruction reads the bits above that type's.
    types: Vec<Type>,
    has_result: bool,
    /// A branch leads back to the first operation, so a warp that is there may not have just been called.
    pub loops_to_start: bool,
}

impl Flow {
    pub fn of(code: &Code) -> Flow {
        let starts = code.block_starts();
        let loops_to_start =
            code.ops.iter().any(|op| matches!(op.kind, Kind::Branch { target: 0, .. } | Kind::Jump { target: 0 }));
        let has_result = code.ops.iter().any(|op| op.destination == RESULT);
        let mut flow = Flow { starts, live: Vec::new(), types: Vec::new(), has_result, loops_to_start };
        flow.types = flow.infer_types(code);
        flow.find_live(code);
        flow
    }

    pub fn block_at(&self, pc: u32) -> Option<usize> {
        self.starts.binary_search(&pc).ok()
    }

    pub fn range(&self, block: usize) -> Range<u32> {
        self.starts[block]..self.starts[block + 1]
    }

    pub fn live_in(&self, block: usize) -> &FixedBitSet {
        &self.live[block]
    }

    pub fn type_of(&self, reg: Reg) -> Type {
        self.types[reg as usize]
    }

    pub fn successors(&self, code: &Code, block: usize) -> impl Iterator<Item = usize> {
        let end = self.starts[block + 1];
        let next = match code.ops[end as usize - 1].kind {
            Kind::Branch { target, .. } => [Some(target), Some(end)],
            Kind::Jump { target } => [Some(target), None],
            Kind::Return | Kind::Exit | Kind::Trap | Kind::SoftStackOverflow => [None, None],
            _ => [Some(end), None],
        };
        next.into_iter().flatten().filter_map(|pc| self.block_at(pc))
    }

    /// The registers that are live before each of a block's operations, and after its last.
    pub fn live_within(&self, code: &Code, block: usize) -> Vec<FixedBitSet> {
        let mut sets = vec![self.live_out(code, block)];
        for pc in self.range(block).rev() {
            let mut live = sets[sets.len() - 1].clone();
            self.step_back(code, &code.ops[pc as usize], &mut live);
            sets.push(live);
        }
        sets.reverse();
        sets
    }

    /// What an operation reads, and as which type.
    pub fn reads<'a>(&self, code: &'a Code, op: &Op) -> impl Iterator<Item = (Reg, Type)> + use<'a> {
        use Type::{Pred, U32, U64};
        let mut sources = op.sources;
        let (types, arguments): (&[Type], &[Operand]) = match &op.kind {
            Kind::Compute(operation) => (operation.inputs, &[]),
            Kind::Load(_) | Kind::Count(_) | Kind::Alloca | Kind::StackRestore => (&[U64], &[]),
            Kind::Store(ty) if ty.size() < 8 => (&[U64, U32], &[]),
            Kind::Store(_) | Kind::Atomic(..) => (&[U64; 3], &[]),
            Kind::Trace if Trace(op.detail).size_log2() < 3 => (&[U64, U32], &[]),
            Kind::Trace => (&[U64; 2], &[]),
            Kind::Branch { .. } => (&[Pred], &[]),
            Kind::Converge => (&[U32], &[]),
            Kind::Shuffle(_) => (&[U64, U32, U32], &[]),
            Kind::Vote(_) => (&[Pred, U32], &[]),
            Kind::Barrier(_) => (&[U32, U32, Pred], &[]),
            Kind::Call => (&[U64], &code.arguments[op.detail as usize]),
            Kind::Return if self.has_result => {
                sources[0] = Operand::of(RESULT);
                (&[U64], &[])
            }
            Kind::Return | Kind::Jump { .. } | Kind::Special(_) | Kind::Fence | Kind::Poll => (&[], &[]),
            Kind::Exit | Kind::Trap | Kind::SoftStackOverflow => (&[], &[]),
        };
        let operands = sources.into_iter().zip(types.iter().copied()).chain(arguments.iter().map(|&it| (it, U64)));
        operands.map(|(operand, ty)| (operand.reg, ty))
    }

    fn step_back(&self, code: &Code, op: &Op, live: &mut FixedBitSet) {
        op.results().for_each(|reg| live.remove(reg as usize));
        live.extend(self.reads(code, op).filter(|&(reg, _)| reg != ZERO).map(|(reg, _)| reg as usize));
    }

    fn live_out(&self, code: &Code, block: usize) -> FixedBitSet {
        let mut live = FixedBitSet::with_capacity(code.registers as usize);
        self.successors(code, block).for_each(|next| live.union_with(&self.live[next]));
        live
    }

    fn find_live(&mut self, code: &Code) {
        self.live = vec![FixedBitSet::with_capacity(code.registers as usize); self.starts.len() - 1];
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for block in (0..self.live.len()).rev() {
                let mut live = self.live_out(code, block);
                self.range(block).rev().for_each(|pc| self.step_back(code, &code.ops[pc as usize], &mut live));
                changed |= live != self.live[block];
                self.live[block] = live;
            }
        }
    }

    /// From how registers are used, since their declarations are not checked.
    fn infer_types(&self, code: &Code) -> Vec<Type> {
        // Sizes in bytes, where a predicate has none.
        let size_of = |ty: Type| if ty == Type::Pred { 0 } else { ty.size().max(4) };
        let (mut sizes, mut floats) = (vec![0; code.registers as usize], vec![None; code.registers as usize]);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for op in code.ops.iter().rev() {
                // These pass on as many bits of their first inputs as are wanted of their result.
                let passed_on = match op.kind {
                    Kind::Compute(operation) if operation.opcode == Opcode::Select => 2,
                    Kind::Compute(operation) if operation.opcode == Opcode::Copy => 1,
                    Kind::Shuffle(_) => 1,
                    _ => 0,
                };
                for (index, (reg, ty)) in self.reads(code, op).enumerate() {
                    let wanted = if index < passed_on { sizes[op.destination as usize] } else { size_of(ty) };
                    changed |= wanted > sizes[reg as usize];
                    sizes[reg as usize] = wanted.max(sizes[reg as usize]);
                    if ty.is_float() {
                        floats[reg as usize] = Some(ty);
                    }
                }
                if let Kind::Compute(operation) = op.kind
                    && operation.output.is_float()
                {
                    floats[op.destination as usize] = Some(operation.output);
                }
            }
        }
        let type_of = |(size, float): (u8, Option<Type>)| match size {
            0 => Type::Pred,
            _ => float.filter(|float| float.size() == size).unwrap_or(if size == 4 { Type::U32 } else { Type::U64 }),
        };
        sizes.into_iter().zip(floats).map(type_of).collect()
    }
}
