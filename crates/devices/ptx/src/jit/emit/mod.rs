//! Turns a plan into Cranelift's IR.
//!
//! A block is cut into *segments*, each of which ends at the next store. Within one, an affine register is a single
//! value, and is computed at once. Work on varying registers is collected, and done at the segment's end in one loop over
//! the lanes. Nothing that the interpreter could see changes until the segment's last check has passed, so a check
//! or guard that fails has the interpreter run the whole segment again.

mod access;
mod affine;
mod calls;
mod counts;
mod exits;
mod formula;
mod lanes;
mod traces;

use std::collections::VecDeque;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, Block, InstBuilder, MemFlagsData, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use self::access::Miss;
use self::exits::{Snapshot, Stub};
use self::formula::{Bits, clif_type};
use self::lanes::Node;
use super::backend::{Backend, signature};
use super::ledger::work_on;
use super::plan::{Key, Plan, Source};
use super::shape::{Shape, UNIFORM};
use super::version::{Binding, Reason, Tables};
use super::workspace::{FRAME_BYTES, MAX_SITES, State};
use super::{Function, LANE_LOOP_FUEL};
use crate::code::{Code, Kind, Operand, Reg, ZERO};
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

#[derive(Default)]
struct Segment {
    pc: u32,
    at_start: Snapshot,
    /// The stubs that hand it to the interpreter.
    restarts: Vec<(Reason, Block)>,
    nodes: Vec<Node>,
    /// What to add to the words at these offsets from the state.
    counts: Vec<(usize, Value)>,
    /// The state's address plus the log's length at its start, and how many words it has appended.
    log: Option<(Value, usize)>,
}

struct Emitter<'a> {
    builder: FunctionBuilder<'a>,
    backend: &'a Backend,
    function: Function<'a>,
    source: &'a Source<'a>,
    plan: &'a Plan,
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
    overruns_log: bool,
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
        overruns_log: false,
    };
    emitter.all(inputs);
    let Emitter { mut builder, tables, frame_words, overruns_log, .. } = emitter;
    builder.seal_all_blocks();
    builder.finalize(backend.isa.frontend_config());
    let fits = frame_words * WORD <= FRAME_BYTES && tables.sites.iter().all(|site| site.index < MAX_SITES);
    (fits && !overruns_log).then_some((clif, tables))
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

    /// Calls a function of words, and returns its results.
    fn call_at(&mut self, convention: Option<CallConv>, code: Value, arguments: &[Value], results: usize) -> &[Value] {
        let convention = convention.unwrap_or(self.backend.isa.default_call_conv());
        let signature = self.builder.import_signature(signature(convention, arguments.len(), results));
        let call = self.builder.ins().call_indirect(signature, code, arguments);
        self.builder.inst_results(call)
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
            self.work += work_on(shape, Key { is_whole: source.key.is_whole || op.is_temporary, ..source.key });
            let result = match &op.kind {
                Kind::Compute(_) if !after.contains(op.destination as usize) => continue,
                Kind::Compute(operation) => self.computation(pc, operation, shape, guards),
                &Kind::Load(ty) => {
                    if self.starts_iteration(pc) {
                        self.run_lanes(before, None);
                        self.begin_segment(pc, before);
                    }
                    self.load(pc, range.end, ty, shape)
                }
                &Kind::Store(ty) => {
                    // A store that fails in a later lane has changed memory, so it must be all that is run again.
                    let has_lanes = !self.segment.nodes.is_empty()
                        || self.shape_of(op.sources[0]) != UNIFORM
                        || source.is_local[pc as usize];
                    if has_lanes && !self.can_join_loop(pc, ty) {
                        self.run_lanes(before, None);
                        self.begin_segment(pc, before);
                    }
                    self.store(pc, range.end, ty);
                    self.run_lanes(after, None);
                    self.begin_segment(pc + 1, after);
                    continue;
                }
                &Kind::Special(special) => self.special(special, shape),
                &Kind::Count(counter) => {
                    self.count(pc, counter, before);
                    continue;
                }
                Kind::Trace => {
                    self.trace(pc);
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
}
