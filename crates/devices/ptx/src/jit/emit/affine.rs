//! Computations whose result is affine: the first lane's value, behind the guards that make it stand for all.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::formula::Bits;
use super::lanes::Node;
use super::{Emitter, Held};
use crate::arithmetic::{Opcode, Operation};
use crate::jit::shape::{Guards, Shape};
use crate::jit::version::Reason;
use crate::jit::workspace::State;
use crate::syntax::Type;

impl Emitter<'_> {
    /// The last lane's value.
    pub(super) fn last(&mut self, first: Bits, stride: i32) -> Bits {
        if stride == 0 {
            return first;
        }
        let count = self.state_field(offset_of!(State, lane_count));
        let index = self.builder.ins().iadd_imm_s(count, -1);
        self.affine_at(first, stride, index)
    }

    pub(super) fn affine_at(&mut self, first: Bits, stride: i32, lane: Value) -> Bits {
        let (first, steps) = (self.read_as(first, Type::U64), self.builder.ins().imul_imm_s(lane, i64::from(stride)));
        self.builder.ins().iadd(first, steps).into()
    }

    pub(super) fn computation(&mut self, pc: u32, operation: &Operation, shape: Shape, guards: Guards) -> Held {
        let inputs = self.source.op(pc).sources.map(|operand| self.operand(operand));
        let Shape::Affine(stride) = shape else { return self.add_node(Node::Compute(pc, inputs)) };
        let inputs = inputs.map(|input| match input {
            Held::Affine(first, stride) => (first, stride),
            _ => unreachable!("an affine result has affine inputs"),
        });
        let firsts = inputs.map(|(first, _)| first);
        if guards.inputs_in_order {
            inputs.iter().zip(operation.inputs).for_each(|(&(first, stride), &ty)| self.in_order(first, stride, ty));
        }
        if let Some(opcode) = guards.same_at_ends {
            let ty = operation.output;
            if opcode == Opcode::Div {
                // By zero, the remainders do not follow the dividends.
                let divisor = self.read_as(firsts[1], ty);
                self.restart_unless(divisor, Reason::GuardFailed);
            }
            let lasts = inputs.map(|(first, stride)| self.last(first, stride));
            let [first, last] = [firsts, lasts].map(|inputs| {
                let result = self.compute(pc, opcode, inputs);
                self.read_as(result, ty)
            });
            let is_same = self.builder.ins().icmp(IntCC::Equal, first, last);
            self.restart_unless(is_same, Reason::GuardFailed);
        }
        let first = self.compute(pc, operation.opcode, firsts);
        if guards.result_in_order {
            self.in_order(first, stride, operation.output);
        }
        Held::Affine(first, stride)
    }

    /// Guards that an affine value of this type does not wrap around.
    fn in_order(&mut self, first: Bits, stride: i32, ty: Type) {
        if stride != 0 {
            let last = self.last(first, stride);
            let [low, high] = if stride > 0 { [first, last] } else { [last, first] }.map(|it| self.read_as(it, ty));
            let relation = if ty.is_signed() { IntCC::SignedLessThanOrEqual } else { IntCC::UnsignedLessThanOrEqual };
            let is_in_order = self.builder.ins().icmp(relation, low, high);
            self.restart_unless(is_in_order, Reason::GuardFailed);
        }
    }
}
