//! The loop over the active lanes that ends a segment. What only the segment needs stays in the processor's registers.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F64X2, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Value};
use fixedbitset::FixedBitSet;

use super::access::Address;
use super::formula::Bits;
use super::{Emitter, Held, MEMORY, WORD};
use crate::code::{Kind, Reg};
use crate::jit::workspace::State;
use crate::syntax::Type;

/// A step of the loop. Its inputs are affine, arrays or earlier nodes.
#[derive(Clone, Copy)]
pub enum Node {
    Copy(Held),
    Offset(Held, u64),
    /// The operation with this number.
    Compute(u32, [Held; 3]),
    /// A value of the first type, for a register of the second.
    Load(Address, Type, Type),
    Store(Address, Type, Held),
}

impl Node {
    fn inputs(&self) -> impl Iterator<Item = Held> {
        let inputs = match *self {
            Node::Copy(input) | Node::Offset(input, _) => [Some(input), None, None],
            Node::Compute(_, inputs) => inputs.map(Some),
            Node::Load(address, ..) => [address.unchecked(), None, None],
            Node::Store(address, _, value) => [address.unchecked(), Some(value), None],
        };
        inputs.into_iter().flatten()
    }

    pub(super) fn can_fail(&self) -> bool {
        matches!(self, Node::Load(address, ..) | Node::Store(address, ..) if address.unchecked().is_some())
    }
}

/// One turn of the loop.
pub struct Turn {
    /// The lane's number among the active ones.
    pub lane: Value,
    /// For each node so far.
    values: Vec<Option<Bits>>,
}

impl Emitter<'_> {
    pub(super) fn add_node(&mut self, node: Node) -> Held {
        self.segment.nodes.push(node);
        Held::Pending(self.segment.nodes.len() - 1)
    }

    /// Does the segment's pending work, and puts the live results in their registers' arrays. With a `vote`, it returns
    /// the number of lanes in which that holds.
    pub(super) fn run_lanes(&mut self, live: &FixedBitSet, vote: Option<Held>) -> Option<Value> {
        let nodes = std::mem::take(&mut self.segment.nodes);
        if nodes.is_empty() && vote.is_none() {
            self.add_counts();
            return None;
        }
        let can_fail = nodes.iter().any(Node::can_fail);
        let (mut outputs, mut moves) = (Vec::new(), Vec::new());
        for reg in live.intersection(&self.plan.used) {
            let (reg, result @ Held::Pending(_)) = (reg as Reg, self.held[reg]) else { continue };
            // If a later lane fails, the interpreter needs the earlier lanes' old values.
            let is_needed = |&(old, held): &(Reg, Held)| old == reg && matches!(held, Held::Array(..));
            let mut word = self.array_of(reg);
            if can_fail && self.segment.at_start.iter().any(is_needed) {
                let spare = self.new_array();
                moves.push((Held::Array(self.frame, spare * WORD, Type::U64), std::mem::replace(&mut word, spare)));
            }
            outputs.push((result, word));
            self.held[reg as usize] = self.in_array(reg);
        }
        let votes = self.lane_loop(&nodes, &outputs, vote);
        self.lane_loop(&[], &moves, None);
        self.add_counts();
        votes
    }

    /// Does the pending work for one value alone, which goes to the array at this word.
    pub(super) fn spill(&mut self, value: Held, word: usize) {
        let nodes = std::mem::take(&mut self.segment.nodes);
        self.lane_loop(&nodes, &[(value, word)], None);
    }

    /// Each output is a value, and the first word of the array that it goes to.
    fn lane_loop(&mut self, nodes: &[Node], outputs: &[(Held, usize)], vote: Option<Held>) -> Option<Value> {
        let mut is_needed: Vec<_> =
            nodes.iter().map(|node| node.can_fail() || matches!(node, Node::Store(..))).collect();
        let need = |is_needed: &mut [bool], held| {
            if let Held::Pending(index) = held {
                is_needed[index] = true;
            }
        };
        outputs.iter().map(|&(held, _)| held).chain(vote).for_each(|held| need(&mut is_needed, held));
        for (index, node) in nodes.iter().enumerate().rev() {
            if is_needed[index] {
                node.inputs().for_each(|held| need(&mut is_needed, held));
            }
        }
        let needed = || nodes.iter().enumerate().filter(|&(index, _)| is_needed[index]);
        if outputs.is_empty() && vote.is_none() && needed().next().is_none() {
            return None;
        }
        self.has_lane_loop = true;
        let in_pairs = self.source.key.layout.is_even && vote.is_none();
        self.is_vector = in_pairs && needed().all(|(_, node)| self.has_vector_form(node));

        let (count, zero) = (self.state_field(offset_of!(State, lane_count)), self.word(0));
        let (body, after) = (self.builder.create_block(), self.builder.create_block());
        let [lane, mut votes] = [(); 2].map(|()| self.builder.append_block_param(body, I64));
        self.builder.ins().jump(body, &[zero.into(), zero.into()]);
        self.builder.switch_to_block(body);
        let mut turn = Turn { lane, values: vec![None; nodes.len()] };
        for (index, node) in needed() {
            turn.values[index] = self.node(node, &turn);
        }
        if let Some(vote) = vote {
            let vote = self.in_lane(vote, &turn);
            let holds = self.read_as(vote, Type::Pred);
            let holds = self.builder.ins().uextend(I64, holds);
            votes = self.builder.ins().iadd(votes, holds);
        }
        // All are read before any is written, because an output's array may be another's input.
        let results: Vec<_> = outputs.iter().map(|&(held, word)| (self.in_lane(held, &turn), word)).collect();
        for (value, word) in results {
            let address = self.lane_address(self.frame, WORD as i32, lane);
            self.store_word(value, address, word * WORD);
        }
        let next = self.builder.ins().iadd_imm_u(lane, if self.is_vector { 2 } else { 1 });
        let goes_on = self.builder.ins().icmp(IntCC::NotEqual, next, count);
        self.builder.ins().brif(goes_on, body, &[next.into(), votes.into()], after, &[]);
        self.builder.switch_to_block(after);
        self.builder.seal_block(after);
        self.is_vector = false;
        Some(votes)
    }

    pub(super) fn has_vector_form(&self, node: &Node) -> bool {
        let is_dense = |address, size: u8| matches!(address, Address::Checked(_, stride) if stride == size.into());
        let has_form = match *node {
            Node::Copy(_) => true,
            Node::Offset(..) => false,
            Node::Compute(pc, _) => self.computes_vectors(pc),
            Node::Load(address, ty, _) => matches!(ty, Type::U32 | Type::U64) && is_dense(address, ty.size()),
            Node::Store(address, ty, _) => ty == Type::U64 && is_dense(address, ty.size()),
        };
        has_form && node.inputs().all(|input| !matches!(input, Held::Affine(_, stride) if stride != 0))
    }

    pub(super) fn lane_address(&mut self, first: Value, stride: i32, lane: Value) -> Value {
        self.affine_at(first.into(), stride, lane).value
    }

    pub(super) fn in_lane(&mut self, held: Held, turn: &Turn) -> Bits {
        match held {
            Held::Affine(value, 0) if self.is_vector => {
                self.is_vector = false;
                let is_double = self.clif_type_of(value.value) == F64X2.lane_type();
                let (ty, pair) = if is_double { (Type::F64, F64X2) } else { (Type::U64, I64X2) };
                let value = self.read_as(value, ty);
                self.is_vector = true;
                self.builder.ins().splat(pair, value).into()
            }
            Held::Affine(value, 0) => value,
            Held::Affine(first, stride) => self.affine_at(first, stride, turn.lane),
            Held::Array(base, offset, ty) => {
                let address = self.lane_address(base, WORD as i32, turn.lane);
                self.load_word(address, offset, ty)
            }
            Held::Pending(index) => turn.values[index].expect("a node's inputs come before it"),
            Held::Unread(_) => unreachable!("operands have been fetched"),
        }
    }

    fn node(&mut self, node: &Node, turn: &Turn) -> Option<Bits> {
        Some(match *node {
            Node::Copy(input) => self.in_lane(input, turn),
            Node::Offset(input, constant) => {
                let input = self.in_lane(input, turn);
                let input = self.read_as(input, Type::U64);
                self.builder.ins().iadd_imm_s(input, constant as i64).into()
            }
            Node::Compute(pc, inputs) => {
                let Kind::Compute(operation) = self.source.op(pc).kind else {
                    unreachable!("the node was made from it")
                };
                let inputs = inputs.map(|input| self.in_lane(input, turn));
                self.compute(pc, operation.opcode, inputs)
            }
            Node::Load(address, ty, register) => {
                let host = self.host_address(address, turn);
                match (self.is_vector, ty) {
                    (true, Type::U32) => self.builder.ins().uload32x2(MEMORY, host, 0).into(),
                    (true, _) => self.load_word(host, 0, register),
                    (false, _) => self.read_memory(host, ty, register),
                }
            }
            Node::Store(address, ty, value) => {
                let (host, value) = (self.host_address(address, turn), self.in_lane(value, turn));
                self.write_memory(host, ty, value);
                return None;
            }
        })
    }
}
