//! The ways out of compiled code. Each stores the affine registers that have changed; varying ones are in the frame already.

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use fixedbitset::FixedBitSet;

use super::{Emitter, Held, MEMORY, Segment, WORD};
use crate::code::{Kind, Reg};
use crate::jit::ledger::{FRAME_WORK, work_to_move};
use crate::jit::shape::UNIFORM;
use crate::jit::version::{Binding, CALLEE_EXIT, Exit, HAS_RETURNED, Reason};

/// The registers that an exit must hand back.
pub type Snapshot = Vec<(Reg, Held)>;

/// An exit's code, which is emitted after all blocks.
pub struct Stub {
    block: Block,
    pc: u32,
    reason: Reason,
    registers: Snapshot,
    callee_exit: Option<Value>,
    work: i32,
}

impl Emitter<'_> {
    pub(super) fn snapshot(&self, live: &FixedBitSet) -> Snapshot {
        live.intersection(&self.plan.written).map(|reg| (reg as Reg, self.held[reg])).collect()
    }

    pub(super) fn stub(&mut self, pc: u32, reason: Reason, registers: Snapshot) -> Block {
        let block = self.builder.create_block();
        self.stubs.push(Stub { block, pc, reason, registers, callee_exit: None, work: self.work });
        block
    }

    pub(super) fn emit_stub(&mut self, Stub { block, pc, reason, registers, callee_exit, work }: Stub) {
        self.builder.switch_to_block(block);
        let is_return = reason == Reason::Interpret && matches!(self.source.op(pc).kind, Kind::Return);
        if let Some(exit) = callee_exit {
            self.builder.ins().store(MEMORY, exit, self.frame, (CALLEE_EXIT * WORD) as i32);
        }
        if !is_return {
            self.builder.set_cold_block(block);
        }
        let mut outputs = Vec::new();
        for (reg, held) in registers {
            let word = match self.fetch(reg, held) {
                Held::Affine(first, _) => {
                    self.store_word(first, self.frame, reg as usize * WORD);
                    reg as usize
                }
                _ => self.array_of(reg),
            };
            outputs.push(Binding { reg, shape: held.shape(), word });
        }
        let has_returned = is_return && outputs.iter().all(|output| output.shape == UNIFORM);
        let gain =
            work - FRAME_WORK - outputs.iter().map(|output| work_to_move(output.shape, self.source.key)).sum::<i32>();
        let exit = self.tables.exits.push_mut(Box::new(Exit { item: self.function.item, pc, reason, outputs, gain }));
        let address = &raw const **exit as usize + if has_returned { HAS_RETURNED } else { 0 };
        let address = self.word(address);
        self.builder.ins().return_(&[address]);
    }

    pub(super) fn exit(&mut self, pc: u32, reason: Reason, live: &FixedBitSet) {
        let stub = self.stub(pc, reason, self.snapshot(live));
        self.builder.ins().jump(stub, &[]);
    }

    /// Goes on if `condition` holds, and else to a stub.
    pub(super) fn exit_unless(&mut self, condition: Value, stub: Block) {
        let next = self.builder.create_block();
        self.builder.ins().brif(condition, next, &[], stub, &[]);
        self.builder.switch_to_block(next);
        self.builder.seal_block(next);
    }

    pub(super) fn begin_segment(&mut self, pc: u32, live: &FixedBitSet) {
        self.segment = Segment { pc, at_start: self.snapshot(live), ..Segment::default() };
    }

    pub(super) fn restart(&mut self, reason: Reason) -> Block {
        let known = self.segment.restarts.iter().find(|(known, _)| *known == reason).map(|&(_, stub)| stub);
        known.unwrap_or_else(|| {
            let stub = self.stub(self.segment.pc, reason, self.segment.at_start.clone());
            self.segment.restarts.push_mut((reason, stub)).1
        })
    }

    pub(super) fn restart_unless(&mut self, condition: Value, reason: Reason) {
        let stub = self.restart(reason);
        self.exit_unless(condition, stub);
    }

    /// Goes on if a callee has returned, and else leaves this frame too.
    pub(super) fn exit_unless_returned(&mut self, pc: u32, exit: Value, registers: Snapshot) {
        let block = self.builder.create_block();
        self.stubs.push(Stub {
            block,
            pc,
            reason: Reason::InCall,
            registers,
            callee_exit: Some(exit),
            work: self.work,
        });
        let has_returned = self.builder.ins().band_imm_u(exit, HAS_RETURNED as i64);
        self.exit_unless(has_returned, block);
    }
}
