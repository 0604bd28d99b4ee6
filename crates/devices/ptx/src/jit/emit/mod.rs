//! Turns a plan into Cranelift's IR.
//!
//! A block is cut into *segments*, each of which ends at the next store. Within one, an affine register is a single
//! value, and is computed at once. Work on varying registers is collected, and done at the segment's end in one loop over
//! the lanes. Nothing that the interpreter could see changes until the segment's last check has passed, so a check
//! or guard that fails has the interpreter run the whole segment again.

mod access;
mod formula;
mod lanes;

use std::collections::VecDeque;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, Block, InstBuilder, MemFlagsData, SigRef, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use self::access::Miss;
use self::formula::{Bits, clif_type};
use self::lanes::Node;
use super::backend::{Backend, signature};
use super::ledger::{FRAME_WORK, work_on, work_to_move};
use super::plan::{Plan, Source};
use super::shape::{Guards, Layout, Shape, UNIFORM};
use super::version::{Binding, CALLEE_EXIT, Exit, HAS_RETURNED, Reason, Tables};
use super::workspace::{self, FRAME_BYTES, IN_ARRAY, MAX_SITES, State};
use super::{Function, LANE_LOOP_FUEL};
use crate::arithmetic::{Opcode, Operation};
use crate::code::{Code, FIRST_PARAMETER, Kind, Operand, RESULT, Reg, Special, ZERO};
use crate::limits::WARP_SIZE;
use crate::syntax::Type;

const WORD: usize = size_of::<u64>();
/// Every access is checked first. Vectors need not be aligned.
const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

/// Where a value is, at one point of a block.
#[derive(Clone, Copy)]
enum Held {
    /// An affine one with this stride, still in its register's variable.
    Unread(i32),
    /// An affine one: the first lane's value, and the stride.
    Affine(Bits, i32),
    /// A word for each lane, from this offset on, of which the bits of this type matter.
    Array(Value, usize, Type),
    /// It will be computed by this node of the segment's loop.
    Pending(usize),
}

impl Held {
    fn shape(self) -> Shape {
        match self {
            Held::Unread(stride) | Held::Affine(_, stride) => Shape::Affine(stride),
            Held::Array(..) | Held::Pending(_) => Shape::Varying,
        }
    }
}

/// The registers that an exit must hand back.
type Snapshot = Vec<(Reg, Held)>;

/// An exit's code, which is emitted after all blocks.
struct Stub {
    block: Block,
    pc: u32,
    reason: Reason,
    registers: Snapshot,
    callee_exit: Option<Value>,
    work: i32,
}

#[derive(Default)]
struct Segment {
    pc: u32,
    at_start: Snapshot,
    /// The stubs that hand it to the interpreter.
    restarts: Vec<(Reason, Block)>,
    nodes: Vec<Node>,
}

struct Emitter<'a> {
    builder: FunctionBuilder<'a>,
    backend: &'a Backend,
    function: Function<'a>,
    source: &'a Source<'a>,
    plan: &'a Plan,
    /// Of a version, a formula and the refill.
    signatures: [SigRef; 3],
    state: Value,
    frame: Value,
    frame_words: usize,
    arrays: FxHashMap<Reg, usize>,
    variables: FxHashMap<Reg, Variable>,
    blocks: FxHashMap<usize, Block>,
    /// Blocks that have a predecessor and no code yet, each with the work on the way there.
    unemitted: VecDeque<(usize, i32)>,
    stubs: Vec<Stub>,
    misses: Vec<Miss>,
    tables: Tables,

    /// For each register.
    held: Vec<Held>,
    segment: Segment,
    /// The first lane's host address, for accesses of this block that an earlier check has covered.
    checked: FxHashMap<u32, Value>,
    has_lane_loop: bool,
    /// What the interpreter would have done since the entry, on the way with the fewest blocks.
    work: i32,
    /// Values are pairs of lanes.
    is_vector: bool,
}

/// Gives each input its place in the frame.
pub fn bind_inputs(code: &Code, inputs: &[(Reg, Shape)]) -> Vec<Binding> {
    let mut arrays = ((code.registers as usize).next_multiple_of(WORD)..).step_by(WARP_SIZE);
    let bind = |&(reg, shape)| {
        let word = if shape == Shape::Varying { arrays.next().unwrap_or_default() } else { reg as usize };
        Binding { reg, shape, word }
    };
    inputs.iter().map(bind).collect()
}

/// `None` if the version needs more of a frame or of the cache than there is.
pub fn function(
    backend: &Backend,
    function: Function,
    source: &Source,
    plan: &Plan,
    inputs: &[Binding],
) -> Option<(ir::Function, Tables)> {
    let convention = backend.isa.default_call_conv();
    let mut clif = ir::Function::with_name_signature(Default::default(), signature(convention, 2, 1));
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut clif, &mut context);
    let signatures = [signature(convention, 2, 1), signature(convention, 4, 1), signature(CallConv::PreserveAll, 1, 0)]
        .map(|signature| builder.import_signature(signature));
    let start = builder.create_block();
    builder.append_block_params_for_function_params(start);
    builder.switch_to_block(start);
    let (state, frame) = (builder.block_params(start)[0], builder.block_params(start)[1]);
    let arrays: FxHashMap<_, _> =
        inputs.iter().filter(|input| input.shape == Shape::Varying).map(|input| (input.reg, input.word)).collect();
    let frame_words = (source.code.registers as usize).next_multiple_of(WORD) + arrays.len() * WARP_SIZE;
    let (variables, blocks, unemitted, stubs, misses, tables, segment, checked) = Default::default();
    let mut emitter = Emitter {
        builder,
        backend,
        function,
        source,
        plan,
        signatures,
        state,
        frame,
        frame_words,
        arrays,
        variables,
        blocks,
        unemitted,
        stubs,
        misses,
        tables,
        held: vec![Held::Unread(0); source.code.registers as usize],
        segment,
        checked,
        has_lane_loop: false,
        work: 0,
        is_vector: false,
    };
    emitter.all(inputs);
    let Emitter { mut builder, tables, frame_words, .. } = emitter;
    builder.seal_all_blocks();
    builder.finalize(backend.isa.frontend_config());
    let fits = frame_words * WORD <= FRAME_BYTES && tables.sites.iter().all(|site| site.index < MAX_SITES);
    fits.then_some((clif, tables))
}

impl Emitter<'_> {
    fn all(&mut self, inputs: &[Binding]) {
        // A register that is read before it is written gets no value here, and Cranelift then makes it zero.
        for input in inputs.iter().filter(|input| input.shape != Shape::Varying) {
            let value = self.load_word(self.frame, input.word * WORD, self.type_of(input.reg));
            self.define(input.reg, value);
        }
        let entry = self.block_for(self.plan.entry);
        self.builder.ins().jump(entry, &[]);
        while let Some((block, work)) = self.unemitted.pop_front() {
            self.work = work;
            self.builder.switch_to_block(self.blocks[&block]);
            self.block(block);
        }
        std::mem::take(&mut self.misses).into_iter().for_each(|miss| self.emit_miss(miss));
        std::mem::take(&mut self.stubs).into_iter().for_each(|stub| self.emit_stub(stub));
    }

    fn block_for(&mut self, block: usize) -> Block {
        *self.blocks.entry(block).or_insert_with(|| {
            self.unemitted.push_back((block, self.work));
            self.builder.create_block()
        })
    }

    fn type_of(&self, reg: Reg) -> Type {
        self.source.flow.type_of(reg)
    }

    fn shape_of(&self, operand: Operand) -> Shape {
        self.held[operand.reg as usize].shape()
    }

    fn word(&mut self, value: impl TryInto<i64>) -> Value {
        self.builder.ins().iconst(I64, value.try_into().unwrap_or_default())
    }

    fn state_field(&mut self, offset: usize) -> Value {
        self.builder.ins().load(I64, MEMORY, self.state, offset as i32)
    }

    fn new_array(&mut self) -> usize {
        self.frame_words += WARP_SIZE;
        self.frame_words - WARP_SIZE
    }

    /// The first word of a register's array.
    fn array_of(&mut self, reg: Reg) -> usize {
        let word = self.arrays.get(&reg).copied().unwrap_or_else(|| self.new_array());
        *self.arrays.entry(reg).or_insert(word)
    }

    fn in_array(&mut self, reg: Reg) -> Held {
        Held::Array(self.frame, self.array_of(reg) * WORD, self.type_of(reg))
    }

    fn variable(&mut self, reg: Reg) -> Variable {
        let ty = clif_type(self.type_of(reg));
        *self.variables.entry(reg).or_insert_with(|| self.builder.declare_var(ty))
    }

    fn define(&mut self, reg: Reg, value: Bits) {
        let (variable, value) = (self.variable(reg), self.read_as(value, self.type_of(reg)));
        self.builder.def_var(variable, value);
    }

    /// Never `Unread`.
    fn fetch(&mut self, reg: Reg, held: Held) -> Held {
        let Held::Unread(stride) = held else { return held };
        let variable = self.variable(reg);
        Held::Affine(self.builder.use_var(variable).into(), stride)
    }

    fn operand(&mut self, Operand { reg, constant }: Operand) -> Held {
        if reg == ZERO {
            return Held::Affine(self.word(constant as i64).into(), 0);
        }
        let held = self.fetch(reg, self.held[reg as usize]);
        if constant == 0 { held } else { self.offset(held, constant) }
    }

    fn offset(&mut self, held: Held, constant: u64) -> Held {
        match held {
            Held::Affine(first, stride) => {
                let first = self.read_as(first, Type::U64);
                Held::Affine(self.builder.ins().iadd_imm_s(first, constant as i64).into(), stride)
            }
            _ => self.add_node(Node::Offset(held, constant)),
        }
    }

    /// An operand that the plan has found uniform.
    fn uniform(&mut self, operand: Operand, ty: Type) -> Value {
        let Held::Affine(value, 0) = self.operand(operand) else { unreachable!("the plan has the same shapes") };
        self.read_as(value, ty)
    }

    /// The last lane's value.
    fn last(&mut self, first: Bits, stride: i32) -> Bits {
        if stride == 0 {
            return first;
        }
        let count = self.state_field(offset_of!(State, lane_count));
        let index = self.builder.ins().iadd_imm_s(count, -1);
        self.affine_at(first, stride, index)
    }

    fn affine_at(&mut self, first: Bits, stride: i32, lane: Value) -> Bits {
        let (first, steps) = (self.read_as(first, Type::U64), self.builder.ins().imul_imm_s(lane, i64::from(stride)));
        self.builder.ins().iadd(first, steps).into()
    }

    fn snapshot(&self, live: &FixedBitSet) -> Snapshot {
        live.intersection(&self.plan.written).map(|reg| (reg as Reg, self.held[reg])).collect()
    }

    fn stub(&mut self, pc: u32, reason: Reason, registers: Snapshot) -> Block {
        let block = self.builder.create_block();
        self.stubs.push(Stub { block, pc, reason, registers, callee_exit: None, work: self.work });
        block
    }

    fn emit_stub(&mut self, Stub { block, pc, reason, registers, callee_exit, work }: Stub) {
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

    fn exit(&mut self, pc: u32, reason: Reason, live: &FixedBitSet) {
        let stub = self.stub(pc, reason, self.snapshot(live));
        self.builder.ins().jump(stub, &[]);
    }

    /// Goes on if `condition` holds, and else to a stub.
    fn exit_unless(&mut self, condition: Value, stub: Block) {
        let next = self.builder.create_block();
        self.builder.ins().brif(condition, next, &[], stub, &[]);
        self.builder.switch_to_block(next);
        self.builder.seal_block(next);
    }

    fn begin_segment(&mut self, pc: u32, live: &FixedBitSet) {
        self.segment = Segment { pc, at_start: self.snapshot(live), ..Segment::default() };
    }

    fn restart(&mut self, reason: Reason) -> Block {
        let known = self.segment.restarts.iter().find(|(known, _)| *known == reason).map(|&(_, stub)| stub);
        known.unwrap_or_else(|| {
            let stub = self.stub(self.segment.pc, reason, self.segment.at_start.clone());
            self.segment.restarts.push_mut((reason, stub)).1
        })
    }

    fn restart_unless(&mut self, condition: Value, reason: Reason) {
        let stub = self.restart(reason);
        self.exit_unless(condition, stub);
    }

    fn block(&mut self, block: usize) {
        let (source, plan) = (self.source, self.plan);
        for (reg, shape) in plan.held_at(source.flow, block) {
            self.held[reg as usize] =
                if let Shape::Affine(stride) = shape { Held::Unread(stride) } else { self.in_array(reg) };
        }
        let (range, live) = (source.flow.range(block), source.flow.live_within(source.code, block));
        (self.checked, self.has_lane_loop) = Default::default();
        self.begin_segment(range.start, &live[0]);
        for (pc, [before, after]) in range.clone().zip(live.array_windows()) {
            let op = source.op(pc);
            let Some((shape, guards)) = source.result(pc, range.end - 1, |reg| self.held[reg as usize].shape()) else {
                self.run_lanes(before, None);
                return self.exit(pc, Reason::Interpret, before);
            };
            self.work += work_on(shape, source.key);
            let result = match &op.kind {
                Kind::Compute(_) if !after.contains(op.destination as usize) => continue,
                Kind::Compute(operation) => self.computation(pc, operation, shape, guards),
                &Kind::Load(ty) => self.load(pc, range.end, ty, shape),
                &Kind::Store(ty) => {
                    // A store that fails in a later lane has changed memory, so it must be all that is run again.
                    if !self.segment.nodes.is_empty()
                        || self.shape_of(op.sources[0]) != UNIFORM
                        || source.is_local[pc as usize]
                    {
                        self.run_lanes(before, None);
                        self.begin_segment(pc, before);
                    }
                    self.store(pc, range.end, ty);
                    self.run_lanes(after, None);
                    self.begin_segment(pc + 1, after);
                    continue;
                }
                &Kind::Special(special) => self.special(special, shape),
                Kind::Count(_) => {
                    self.count(pc, before);
                    self.begin_segment(pc + 1, after);
                    continue;
                }
                Kind::Shuffle(_) => self.operand(op.sources[0]),
                Kind::Call => self.call(pc, before, after),
                &Kind::Branch { when, target } => return self.branch(pc, when, target, before),
                &Kind::Jump { target } => {
                    self.run_lanes(after, None);
                    self.define_all(after);
                    return self.go_to(pc, target);
                }
                _ => continue,
            };
            self.held[op.destination as usize] = result;
        }
        self.run_lanes(&live[range.len()], None);
        self.define_all(&live[range.len()]);
        self.go_to(range.end - 1, range.end);
    }

    /// Hands the block's affine results to its successors.
    fn define_all(&mut self, live: &FixedBitSet) {
        for reg in live.intersection(&self.plan.written) {
            if let Held::Affine(first, _) = self.held[reg] {
                self.define(reg as Reg, first);
            }
        }
    }

    fn go_to(&mut self, from: u32, target: u32) {
        let (flow, plan) = (self.source.flow, self.plan);
        let block = flow.block_at(target).expect("a branch's target starts a block");
        let live = flow.live_in(block);
        if !self.source.key.follows(from, target) || !plan.blocks.contains_key(&block) {
            return self.exit(target, Reason::Paused, live);
        }
        if target <= from {
            let fuel = self.state_field(offset_of!(State, fuel));
            let fuel = self.builder.ins().iadd_imm_s(fuel, if self.has_lane_loop { -LANE_LOOP_FUEL } else { -1 });
            self.builder.ins().store(MEMORY, fuel, self.state, offset_of!(State, fuel) as i32);
            let has_fuel = self.builder.ins().icmp_imm_s(IntCC::SignedGreaterThan, fuel, 0);
            let stub = self.stub(target, Reason::Paused, self.snapshot(live));
            self.exit_unless(has_fuel, stub);
        }
        for (reg, shape) in plan.held_at(flow, block) {
            if shape != self.held[reg as usize].shape() {
                let affine = self.operand(Operand::of(reg));
                self.held[reg as usize] = self.add_node(Node::Copy(affine));
            }
        }
        self.run_lanes(live, None);
        let next = self.block_for(block);
        self.builder.ins().jump(next, &[]);
    }

    fn branch(&mut self, pc: u32, when: bool, target: u32, live: &FixedBitSet) {
        let condition = match self.operand(self.source.op(pc).sources[0]) {
            Held::Affine(condition, 0) => {
                self.run_lanes(live, None);
                self.read_as(condition, Type::Pred)
            }
            varying => {
                let votes = self.run_lanes(live, Some(varying)).expect("a vote has a count");
                let count = self.state_field(offset_of!(State, lane_count));
                let (all, none) = (
                    self.builder.ins().icmp(IntCC::Equal, votes, count),
                    self.builder.ins().icmp_imm_u(IntCC::Equal, votes, 0),
                );
                let agree = self.builder.ins().bor(all, none);
                let stub = self.stub(pc, Reason::Interpret, self.snapshot(live));
                self.exit_unless(agree, stub);
                votes
            }
        };
        self.define_all(live);
        let [holds, fails] = [(); 2].map(|()| self.builder.create_block());
        self.builder.ins().brif(condition, holds, &[], fails, &[]);
        let (before, has_lane_loop): (Vec<_>, _) =
            (live.ones().map(|reg| (reg, self.held[reg])).collect(), self.has_lane_loop);
        for (side, is_taken) in [(holds, when), (fails, !when)] {
            self.builder.switch_to_block(side);
            self.builder.seal_block(side);
            before.iter().for_each(|&(reg, held)| self.held[reg] = held);
            self.has_lane_loop = has_lane_loop;
            self.go_to(pc, if is_taken { target } else { pc + 1 });
        }
    }

    fn computation(&mut self, pc: u32, operation: &Operation, shape: Shape, guards: Guards) -> Held {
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

    fn special(&mut self, special: Special, shape: Shape) -> Held {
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

    /// It ends its segment, because it must not be run again.
    fn count(&mut self, pc: u32, live: &FixedBitSet) {
        self.run_lanes(live, None);
        let op = self.source.op(pc);
        let (first, stride) = match self.operand(op.sources[0]) {
            Held::Affine(first, stride) => (self.read_as(first, Type::U64), stride.into()),
            varying => {
                // No value lives in this register's array.
                let word = self.array_of(ZERO);
                self.spill(varying, word);
                (self.builder.ins().iadd_imm_u(self.frame, (word * WORD) as i64), IN_ARRAY)
            }
        };
        let place = (self.function.item << 32) + pc as usize;
        let [callee, op, place] =
            [workspace::count as *const () as usize, &raw const *op as usize, place].map(|it| self.word(it));
        let (stride, convention) = (self.word(stride), self.backend.isa.default_call_conv());
        let signature = self.builder.import_signature(signature(convention, 5, 0));
        self.builder.ins().call_indirect(signature, callee, &[self.state, op, place, first, stride]);
    }

    /// Calls the callee's compiled code, if it has any and there is a frame for it.
    fn call(&mut self, pc: u32, before: &FixedBitSet, after: &FixedBitSet) -> Held {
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
        for (reg, &argument) in (FIRST_PARAMETER..super::MAX_CALLEE_REGISTERS).zip(arguments) {
            let Held::Affine(value, 0) = self.operand(argument) else { unreachable!("the plan has the same shapes") };
            self.store_word(value, self.frame, FRAME_BYTES + reg as usize * WORD);
        }
        let frame = self.builder.ins().iadd_imm_u(self.frame, FRAME_BYTES as i64);
        let call = self.builder.ins().call_indirect(self.signatures[0], code, &[self.state, frame]);
        let exit = self.builder.inst_results(call)[0];
        let mut kept = self.snapshot(after);
        kept.retain(|&(reg, _)| reg != op.destination);
        let stub = self.builder.create_block();
        self.stubs.push(Stub {
            block: stub,
            pc,
            reason: Reason::InCall,
            registers: kept,
            callee_exit: Some(exit),
            work: self.work,
        });
        let has_returned = self.builder.ins().band_imm_u(exit, HAS_RETURNED as i64);
        self.exit_unless(has_returned, stub);
        self.work += FRAME_WORK;
        Held::Affine(self.load_word(self.frame, FRAME_BYTES + RESULT as usize * WORD, self.type_of(op.destination)), 0)
    }
}
