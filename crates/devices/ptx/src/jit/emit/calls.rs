//! What compiled code takes from outside its function: other functions and special registers.

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use fixedbitset::FixedBitSet;

use super::lanes::Node;
use super::{Emitter, Held, MEMORY, WORD};
use crate::code::{FIRST_PARAMETER, RESULT, Special};
use crate::jit::MAX_CALLEE_REGISTERS;
use crate::jit::ledger::FRAME_WORK;
use crate::jit::shape::{Layout, Shape};
use crate::jit::version::Reason;
use crate::jit::workspace::{FRAME_BYTES, State};
use crate::limits::WARP_SIZE;
use crate::syntax::Type;

impl Emitter<'_> {
    pub(super) fn special(&mut self, special: Special, shape: Shape) -> Held {
        let offset = match special {
            Special::Thread(axis) => offset_of!(State, thread) + usize::from(axis) * WARP_SIZE * WORD,
            Special::BlockSize(axis) => offset_of!(State, block_size) + usize::from(axis) * WORD,
            Special::Block(axis) => offset_of!(State, block) + usize::from(axis) * WORD,
            Special::GridSize(axis) => offset_of!(State, grid_size) + usize::from(axis) * WORD,
            Special::Lane => offset_of!(State, lane),
            Special::StackFloor => offset_of!(State, stack_floor),
            Special::Warp => offset_of!(State, warp),
            Special::ActiveLanes => offset_of!(State, active),
            _ => unreachable!("the plan leaves the others to the interpreter"),
        };
        match shape {
            Shape::Affine(stride) => Held::Affine(self.state_field(offset).into(), stride),
            Shape::Varying => self.add_node(Node::Copy(Held::Array(self.state, offset, Type::U64))),
        }
    }

    /// Calls the callee's compiled code, if it has any and there is a frame for it.
    pub(super) fn call(&mut self, pc: u32, before: &FixedBitSet, after: &FixedBitSet) -> Held {
        let (op, linkage) = (self.source.op(pc), self.function.linkage);
        self.run_lanes(before, None);
        self.begin_segment(pc, before);
        let address = self.uniform(op.sources[0], Type::U64);
        // The rotation makes an address between two items too large.
        let offset = self.builder.ins().iadd_imm_s(address, -(linkage.code_start as i64));
        let item = self.builder.ins().rotr_imm_u(offset, i64::from(linkage.code_stride.ilog2()));
        let items = (linkage.callees.len() / Layout::COUNT) as i64;
        let is_item = self.builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, item, items);
        self.restart_unless(is_item, Reason::Interpret);
        let row = self.builder.ins().imul_imm_u(item, (Layout::COUNT * WORD) as i64);
        let cell = self.builder.ins().iadd_imm_u(row, linkage.callees[self.source.key.layout.index()].as_ptr() as i64);
        let code = self.builder.ins().load(I64, MEMORY, cell, 0);
        self.restart_unless(code, Reason::Interpret);
        let limit = self.state_field(offset_of!(State, frame_limit));
        let has_frame = self.builder.ins().icmp(IntCC::UnsignedLessThan, self.frame, limit);
        self.restart_unless(has_frame, Reason::Interpret);

        let arguments = self.source.code.arguments[op.detail as usize].iter();
        for (reg, &argument) in (FIRST_PARAMETER..MAX_CALLEE_REGISTERS).zip(arguments) {
            let Held::Affine(value, 0) = self.operand(argument) else { unreachable!("the plan has the same shapes") };
            self.store_word(value, self.frame, FRAME_BYTES + reg as usize * WORD);
        }
        let frame = self.builder.ins().iadd_imm_u(self.frame, FRAME_BYTES as i64);
        let exit = self.call_at(None, code, &[self.state, frame], 1)[0];
        let mut kept = self.snapshot(after);
        kept.retain(|&(reg, _)| reg != op.destination);
        self.exit_unless_returned(pc, exit, kept);
        self.work += FRAME_WORK;
        Held::Affine(self.load_word(self.frame, FRAME_BYTES + RESULT as usize * WORD, self.type_of(op.destination)), 0)
    }
}
