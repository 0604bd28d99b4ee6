//! The `Count` operations. A segment adds to the counters when it can no longer be run again.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};
use fixedbitset::FixedBitSet;

use super::formula::Bits;
use super::{Emitter, Held, MEMORY, WORD};
use crate::code::{Counter, ZERO};
use crate::counters::{Counts, SECTOR, SimdFlag, WINDOWS};
use crate::jit::workspace::{COUNTS_OFFSET, State};
use crate::syntax::Type;

/// # Safety
/// `addresses` has a word for each of the lanes.
unsafe extern "C" fn add_request(counts: &mut Counts, size: u64, addresses: *const u64, lanes: usize) {
    // SAFETY: the caller's promise.
    counts.add_request(size as u32, unsafe { std::slice::from_raw_parts(addresses, lanes) });
}

impl Emitter<'_> {
    /// `live` is the same before the operation and after it, but for its address.
    pub(super) fn count(&mut self, pc: u32, counter: Counter, live: &FixedBitSet) {
        let op = self.source.op(pc);
        let counts = COUNTS_OFFSET + op.sources[1].constant as usize * size_of::<Counts>();
        let (amount, lanes) = (self.word(op.detail), self.state_field(offset_of!(State, lane_count)));
        if counter == Counter::Instructions {
            let flag = self.state_field(offset_of!(State, simd_flag));
            let flag = self.builder.ins().load(I32, MEMORY, flag, 0);
            let is_in_loop = self.builder.ins().icmp_imm_u(IntCC::Equal, flag, i64::from(SimdFlag::IN_LOOP));
            let for_all = self.builder.ins().imul(amount, lanes);
            let by_lane = self.builder.ins().select(is_in_loop, for_all, amount);
            self.add_later(counts + offset_of!(Counts, warp_instructions), amount);
            return self.add_later(counts + offset_of!(Counts, lane_instructions), by_lane);
        }
        if let Held::Affine(first, stride) = self.operand(op.sources[0]) {
            return self.count_affine_request(counts, op.detail, first, stride);
        }
        self.run_lanes(live, None);
        // No value lives in this register's array.
        let (addresses, word) = (self.operand(op.sources[0]), self.array_of(ZERO));
        self.spill(addresses, word);
        let addresses = self.builder.ins().iadd_imm_u(self.frame, (word * WORD) as i64);
        let counts = self.builder.ins().iadd_imm_u(self.state, counts as i64);
        let callee = self.word(add_request as *const () as usize);
        self.call_at(None, callee, &[counts, amount, addresses, lanes], 0);
        self.begin_segment(pc + 1, live);
    }

    /// What `Counts::add_request` would find.
    fn count_affine_request(&mut self, counts: usize, size: u32, first: Bits, stride: i32) {
        let last = self.last(first, stride);
        let [low, high] = if stride < 0 { [last, first] } else { [first, last] }.map(|it| self.read_as(it, Type::U64));
        let lanes = if stride == 0 { self.word(1) } else { self.state_field(offset_of!(State, lane_count)) };
        let sectors = if (1..SECTOR).contains(&stride.unsigned_abs().into()) {
            let [low, high] = [low, high].map(|it| self.builder.ins().ushr_imm_u(it, i64::from(SECTOR.ilog2())));
            let further = self.builder.ins().isub(high, low);
            self.builder.ins().iadd_imm_u(further, 1)
        } else {
            lanes
        };
        let bytes = self.builder.ins().imul_imm_u(lanes, i64::from(size));
        let bytes = self.builder.ins().iadd_imm_u(bytes, SECTOR as i64 - 1);
        let ideal = self.builder.ins().ushr_imm_u(bytes, i64::from(SECTOR.ilog2()));

        let offset = self.builder.ins().iadd_imm_s(low, -(WINDOWS.start as i64));
        let is_global = self.builder.ins().icmp_imm_u(
            IntCC::UnsignedGreaterThanOrEqual,
            offset,
            (WINDOWS.end - WINDOWS.start) as i64,
        );
        let (one, zero) = (self.word(1), self.word(0));
        for (field, amount) in [
            (offset_of!(Counts, global_requests), one),
            (offset_of!(Counts, global_sectors), sectors),
            (offset_of!(Counts, ideal_sectors), ideal),
        ] {
            let amount = self.builder.ins().select(is_global, amount, zero);
            self.add_later(counts + field, amount);
        }
    }

    fn add_later(&mut self, offset: usize, amount: Value) {
        match self.segment.counts.iter_mut().find(|(known, _)| *known == offset) {
            Some((_, sum)) => *sum = self.builder.ins().iadd(*sum, amount),
            None => self.segment.counts.push((offset, amount)),
        }
    }

    pub(super) fn add_counts(&mut self) {
        self.extend_log();
        for (offset, amount) in std::mem::take(&mut self.segment.counts) {
            let count = self.state_field(offset);
            let count = self.builder.ins().iadd(count, amount);
            self.builder.ins().store(MEMORY, count, self.state, offset as i32);
        }
    }
}
