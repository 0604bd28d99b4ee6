//! Loads and stores, each behind a check that it lies in a span that the interpreter's own rules have allowed.
//!
//! A check is a subtraction, a rotation and a comparison with its site's cache entry. One check covers a block's
//! accesses at constant offsets from the same register, and two cover all lanes of an affine address.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_codegen::isa::CallConv;

use super::formula::{Bits, clif_type};
use super::lanes::{Node, Turn};
use super::{Emitter, Held, MEMORY, WORD};
use crate::code::{Kind, ZERO};
use crate::jit::shape::{Shape, UNIFORM};
use crate::jit::version::Reason;
use crate::jit::workspace::{CACHE_OFFSET, CacheEntry, MAX_SITES, Site, State};
use crate::limits::WARP_SIZE;
use crate::memory::LOCAL_WINDOW;
use crate::syntax::Type;

/// How far apart the accesses that share a check may be.
const MAX_DISTANCE: u64 = 1 << 20;
/// How far ahead to look for them.
const MAX_GROUP_OPERATIONS: usize = 512;

/// Where an access goes.
#[derive(Clone, Copy)]
pub enum Address {
    /// The first lane's address on the host, and the stride.
    Checked(Value, i32),
    /// Each lane's device address, and the site that will check it.
    Scattered(Held, usize),
    /// Each lane's address in local memory, for the operation with this number.
    Local(Held, u32),
}

impl Address {
    pub(super) fn unchecked(self) -> Option<Held> {
        match self {
            Address::Checked(..) => None,
            Address::Scattered(held, _) | Address::Local(held, _) => Some(held),
        }
    }
}

/// The code for a check that fails, which is emitted after all blocks.
pub struct Miss {
    block: Block,
    site: usize,
    addresses: [Value; 2],
    passed: Block,
    restart: Block,
}

impl Emitter<'_> {
    /// `end` is that of the operation's block, as below.
    pub(super) fn load(&mut self, pc: u32, end: u32, ty: Type, shape: Shape) -> Held {
        let register = self.type_of(self.source.op(pc).destination);
        match self.address(pc, end) {
            Address::Checked(host, _) if shape == UNIFORM => Held::Affine(self.read_memory(host, ty, register), 0),
            address => self.add_node(Node::Load(address, ty, register)),
        }
    }

    pub(super) fn store(&mut self, pc: u32, end: u32, ty: Type) {
        match (self.address(pc, end), self.operand(self.source.op(pc).sources[1])) {
            (Address::Checked(host, 0), Held::Affine(value, 0)) => self.write_memory(host, ty, value),
            (address, value) => {
                if let (Address::Checked(host, _), false) = (address, self.source.is_local[pc as usize]) {
                    self.guard_against_overtaking(host, ty);
                }
                self.add_node(Node::Store(address, ty, value));
            }
        }
    }

    /// Whether a load takes the warp's next elements after one of this segment's, as in an unrolled loop. One loop over
    /// the lanes for both would jump about in memory, which the processor's prefetcher cannot follow.
    pub(super) fn starts_iteration(&self, pc: u32) -> bool {
        let address = self.source.op(pc).sources[0];
        let Shape::Affine(stride @ 1..=8) = self.shape_of(address) else { return false };
        let earlier = (address.reg, address.constant.wrapping_sub(stride as u64 * WARP_SIZE as u64));
        let mut ops = (self.segment.pc..pc).rev().take(MAX_GROUP_OPERATIONS).map(|pc| self.source.op(pc));
        ops.any(|op| matches!(op.kind, Kind::Load(_)) && (op.sources[0].reg, op.sources[0].constant) == earlier)
    }

    /// Whether a store may be part of the loop that computes its value, so that one lane stores before the next loads.
    /// It must have been checked by then, and must not cost the loop its vectors.
    pub(super) fn can_join_loop(&self, pc: u32, ty: Type) -> bool {
        let (op, nodes, key) = (self.source.op(pc), &self.segment.nodes, self.source.key);
        let is_dense = |node: &Node| match *node {
            Node::Load(address, ty, _) => matches!(address, Address::Checked(_, stride) if stride == ty.size().into()),
            _ => true,
        };
        let is_safe = match (self.source.is_local[pc as usize], self.shape_of(op.sources[0])) {
            // No lane sees another's local memory.
            (true, shape) => {
                (shape, key.layout.lane()) == (UNIFORM, Shape::Affine(1)) && !nodes.iter().any(Node::can_fail)
            }
            (false, shape) => {
                let size = u32::from(ty.size());
                (shape, op.detail, key.is_fallback) == (Shape::Affine(size as i32), size, false)
                    && nodes.iter().all(is_dense)
            }
        };
        is_safe && (ty == Type::U64 || nodes.len() < 2 || !nodes.iter().all(|node| self.has_vector_form(node)))
    }

    /// Guards that no lane stores what a later one has yet to load. All these accesses are dense.
    fn guard_against_overtaking(&mut self, store: Value, ty: Type) {
        let loads = self.segment.nodes.iter().filter_map(|node| match *node {
            Node::Load(Address::Checked(host, stride), ..) => Some((host, i64::from(stride))),
            _ => None,
        });
        let size = i64::from(ty.size());
        for (load, load_size) in loads.collect::<Vec<_>>() {
            let lanes = self.state_field(offset_of!(State, lane_count));
            // A store that is no wider than the load stays behind it, if it starts there or below.
            let below = self.builder.ins().imul_imm_s(lanes, if size > load_size { size } else { 0 });
            let above = self.builder.ins().imul_imm_s(lanes, load_size);
            let (distance, width) = (self.builder.ins().isub(store, load), self.builder.ins().iadd(below, above));
            let distance = self.builder.ins().iadd(distance, below);
            let [distance, width] = [distance, width].map(|it| self.builder.ins().iadd_imm_s(it, -1));
            let is_clear = self.builder.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, distance, width);
            self.restart_unless(is_clear, Reason::GuardFailed);
        }
    }

    fn address(&mut self, pc: u32, end: u32) -> Address {
        let op = self.source.op(pc);
        let held = self.operand(op.sources[0]);
        if self.source.is_local[pc as usize] {
            let (Held::Affine(address, 0), Shape::Affine(stride)) = (held, self.source.key.layout.lane()) else {
                return Address::Local(held, pc);
            };
            let lane = self.state_field(offset_of!(State, lane));
            return Address::Checked(self.check_local(pc, address, lane), stride * WORD as i32);
        }
        match held {
            Held::Affine(first, stride) if stride % op.detail as i32 == 0 => {
                if !self.checked.contains_key(&pc) {
                    self.check_group(pc, end, first, stride);
                }
                Address::Checked(self.checked[&pc], stride)
            }
            _ => Address::Scattered(held, self.site(pc, &[(pc, 0)])),
        }
    }

    fn size_of_access(&self, pc: u32) -> Option<u64> {
        match self.source.op(pc).kind {
            Kind::Load(ty) | Kind::Store(ty) => Some(ty.size().into()),
            _ => None,
        }
    }

    /// A site for accesses at these distances from the first one's address.
    fn site(&mut self, first: u32, accesses: &[(u32, i64)]) -> usize {
        let end = |&(pc, distance): &(u32, i64)| distance + self.size_of_access(pc).unwrap_or(0) as i64;
        let next = |count: u32| Some((count + 1).min(MAX_SITES));
        let site = Site {
            index: self.function.linkage.sites.try_update(Relaxed, Relaxed, next).unwrap_or(MAX_SITES),
            bytes_below: accesses.iter().map(|&(_, distance)| -distance).max().unwrap_or(0) as u64,
            bytes_from: accesses.iter().map(end).max().unwrap_or(0) as u64,
            align: self.source.op(first).detail.into(),
            reads: accesses.iter().any(|&(pc, _)| !matches!(self.source.op(pc).kind, Kind::Store(_))),
            writes: accesses.iter().any(|&(pc, _)| matches!(self.source.op(pc).kind, Kind::Store(_))),
        };
        self.tables.sites.push(Box::new(site));
        self.tables.sites.len() - 1
    }

    /// Checks an access, together with the block's later ones whose alignment follows from it.
    fn check_group(&mut self, pc: u32, end: u32, first: Bits, stride: i32) {
        let (leader, mut accesses) = (self.source.op(pc), Vec::new());
        let base = leader.sources[0];
        for later in (pc..end).take(MAX_GROUP_OPERATIONS) {
            let op = self.source.op(later);
            let distance = op.sources[0].constant.wrapping_sub(base.constant) as i64;
            // Constant addresses are those of different variables.
            let is_near = if base.reg == ZERO { distance == 0 } else { distance.unsigned_abs() < MAX_DISTANCE };
            if self.size_of_access(later).is_some()
                && { op.sources[0].reg } == { base.reg }
                && is_near
                && op.detail <= leader.detail
                && distance % i64::from(op.detail) == 0
                && !self.source.is_local[later as usize]
                && !self.checked.contains_key(&later)
            {
                accesses.push((later, distance));
            }
            if op.results().any(|reg| reg == base.reg) {
                break;
            }
        }
        let (site, last) = (self.site(pc, &accesses), self.last(first, stride));
        let addresses = [first, last].map(|address| self.read_as(address, Type::U64));
        let host = self.check(site, addresses);
        for (pc, distance) in accesses {
            let host = self.builder.ins().iadd_imm_s(host, distance);
            self.checked.insert(pc, host);
        }
    }

    /// Checks the first and the last lane's address, and returns the first's on the host.
    fn check(&mut self, site: usize, addresses: [Value; 2]) -> Value {
        let Site { index, align, .. } = *self.tables.sites[site];
        let entry = CACHE_OFFSET + index as usize * size_of::<CacheEntry>();
        let (block, passed) = (self.builder.create_block(), self.builder.create_block());
        let distinct = if addresses[0] == addresses[1] { 1 } else { 2 };
        for (number, &address) in (1..).zip(&addresses[..distinct]) {
            let first = self.state_field(entry + offset_of!(CacheEntry, first));
            let offset = self.builder.ins().isub(address, first);
            // The rotation makes a misaligned address too large.
            let position = self.builder.ins().rotr_imm_u(offset, i64::from(align.ilog2()));
            let count = self.state_field(entry + offset_of!(CacheEntry, count));
            let is_inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, position, count);
            let next = if number == distinct { passed } else { self.builder.create_block() };
            self.builder.ins().brif(is_inside, next, &[], block, &[]);
            self.builder.switch_to_block(next);
        }
        let restart = self.restart(Reason::Interpret);
        self.misses.push(Miss { block, site, addresses, passed, restart });
        let to_host = self.state_field(entry + offset_of!(CacheEntry, to_host));
        self.builder.ins().iadd(addresses[0], to_host)
    }

    pub(super) fn emit_miss(&mut self, Miss { block, site, addresses: [first, last], passed, restart }: Miss) {
        self.builder.switch_to_block(block);
        self.builder.set_cold_block(block);
        let site = self.word(&raw const *self.tables.sites[site] as usize);
        let refill = self.word(self.backend.refill.as_ptr() as usize);
        // Arguments in fixed registers would disturb the allocation of those around the check.
        let addresses = offset_of!(State, missed_addresses);
        for (value, offset) in [(site, offset_of!(State, missed_site)), (first, addresses), (last, addresses + WORD)] {
            self.builder.ins().store(MEMORY, value, self.state, offset as i32);
        }
        self.call_at(Some(CallConv::PreserveAll), refill, &[self.state], 0);
        let is_refilled = self.builder.ins().load(I32, MEMORY, self.state, offset_of!(State, is_refilled) as i32);
        self.builder.ins().brif(is_refilled, passed, &[], restart, &[]);
    }

    /// Returns the host's address of a lane's local memory. A row holds one word of every lane.
    fn check_local(&mut self, pc: u32, address: Bits, lane: Value) -> Value {
        let address = self.read_as(address, Type::U64);
        let offset = self.builder.ins().iadd_imm_s(address, -(LOCAL_WINDOW as i64));
        let (top, size) = (self.state_field(offset_of!(State, local_top)), self.size_of_access(pc).unwrap_or(0));
        let end = self.builder.ins().iadd_imm_u(offset, size as i64);
        let misalignment = self.builder.ins().band_imm_u(offset, i64::from(self.source.op(pc).detail) - 1);
        let conditions = [
            self.builder.ins().icmp(IntCC::UnsignedLessThan, offset, top),
            self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, end, top),
            self.builder.ins().icmp_imm_u(IntCC::Equal, misalignment, 0),
        ];
        conditions.into_iter().for_each(|condition| self.restart_unless(condition, Reason::Interpret));
        let (rows, row) = (self.state_field(offset_of!(State, local_rows)), self.builder.ins().ushr_imm_u(offset, 3));
        let row = self.lane_address(rows, (WARP_SIZE * WORD) as i32, row);
        let (word, byte) = (self.lane_address(row, WORD as i32, lane), self.builder.ins().band_imm_u(offset, 7));
        self.builder.ins().iadd(word, byte)
    }

    pub(super) fn host_address(&mut self, address: Address, turn: &Turn) -> Value {
        match address {
            Address::Checked(first, stride) => self.lane_address(first, stride, turn.lane),
            Address::Scattered(held, site) => {
                let address = self.in_lane(held, turn);
                let address = self.read_as(address, Type::U64);
                self.check(site, [address; 2])
            }
            Address::Local(held, pc) => {
                let lane = match self.source.key.layout.lane() {
                    Shape::Affine(stride) => Held::Affine(self.state_field(offset_of!(State, lane)).into(), stride),
                    Shape::Varying => Held::Array(self.state, offset_of!(State, lane), Type::U64),
                };
                let [address, lane] = [held, lane].map(|held| self.in_lane(held, turn));
                self.check_local(pc, address, lane.value)
            }
        }
    }

    /// Loads a value of type `ty` for a register of another.
    pub(super) fn read_memory(&mut self, host: Value, ty: Type, register: Type) -> Bits {
        let as_type = if register.is_float() && register.size() == ty.size() { register } else { ty };
        let value = self.builder.ins().load(clif_type(as_type), MEMORY, host, 0);
        self.extend(value, as_type, register)
    }

    pub(super) fn write_memory(&mut self, host: Value, ty: Type, value: Bits) {
        if ty.size() == 8 {
            return self.store_word(value, host, 0);
        }
        let is_single = ty.size() == 4 && self.clif_type_of(value.value).is_float();
        let value = self.read_as(value, if is_single { Type::F32 } else { ty });
        self.builder.ins().store(MEMORY, value, host, 0);
    }
}
