//! The `Trace` operations. A segment writes its entries past the log's end, and moves that when it can no longer be run again.

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;

use super::access::Address;
use super::lanes::Node;
use super::{Emitter, Held, MEMORY, WORD};
use crate::jit::version::Reason;
use crate::jit::workspace::{LOG_OFFSET, State};
use crate::limits::WARP_SIZE;
use crate::races::Trace;
use crate::races::trace::{Form, LOG_WORDS, SPARE_WORDS};
use crate::syntax::Type;

impl Emitter<'_> {
    pub(super) fn trace(&mut self, pc: u32) {
        let op = self.source.op(pc);
        let (end, mut used) = self.segment.log.unwrap_or_else(|| {
            let length = self.state_field(offset_of!(State, log_bytes));
            let has_room = self.builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, length, (LOG_WORDS * WORD) as i64);
            self.restart_unless(has_room, Reason::LogIsFull);
            (self.builder.ins().iadd(self.state, length), 0)
        });
        let (address, value) = (self.operand(op.sources[0]), self.operand(op.sources[1]));
        let form = match (address, value) {
            (Held::Affine(_, 0), Held::Affine(_, 0)) => Form::Uniform,
            (Held::Affine(..), _) => Form::Affine,
            _ => Form::Scattered,
        };
        let start = LOG_OFFSET + used * WORD;
        used += form.words();
        self.overruns_log |= used > SPARE_WORDS / 2;
        self.segment.log = Some((end, used));

        let lanes = self.state_field(offset_of!(State, active));
        let lanes = self.builder.ins().ishl_imm_u(lanes, 32);
        let head = self.builder.ins().bor_imm_u(lanes, i64::from(Trace(op.detail).in_form(form).0));
        self.builder.ins().store(MEMORY, head, end, start as i32);
        let mut list = |held: Held, word: usize| {
            let first = self.builder.ins().iadd_imm_u(end, (start + word * WORD) as i64);
            self.add_node(Node::Store(Address::Checked(first, WORD as i32), Type::U64, held));
        };
        match (form, address, value) {
            (Form::Uniform, Held::Affine(address, _), Held::Affine(value, _)) => {
                self.store_word(address, end, start + WORD);
                self.store_word(value, end, start + 2 * WORD);
            }
            (_, Held::Affine(first, stride), _) => {
                list(value, 3);
                let stride = self.word(stride);
                self.store_word(first, end, start + WORD);
                self.builder.ins().store(MEMORY, stride, end, (start + 2 * WORD) as i32);
            }
            _ => [(address, 1), (value, 1 + WARP_SIZE)].into_iter().for_each(|(held, word)| list(held, word)),
        }
    }

    pub(super) fn extend_log(&mut self) {
        if let Some((end, used)) = self.segment.log.take() {
            let length = self.builder.ins().isub(end, self.state);
            let length = self.builder.ins().iadd_imm_u(length, (used * WORD) as i64);
            self.builder.ins().store(MEMORY, length, self.state, offset_of!(State, log_bytes) as i32);
        }
    }
}
