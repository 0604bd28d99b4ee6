//! The control-flow graph, and liveness.

use rustc_hash::FxHashMap;

use super::Registers;
use crate::ir::{Instruction, Statement};

/// Control leaves a block only by its branches, and its last instruction never falls through.
pub struct Block {
    pub label: String,
    pub code: Vec<Instruction>,
}

/// The blocks that can be reached, in reverse postorder.
pub struct Blocks {
    pub list: Vec<Block>,
    numbers: FxHashMap<String, usize>,
}

#[derive(Clone, PartialEq)]
pub struct Set(Vec<u64>);

impl Set {
    pub fn has(&self, number: usize) -> bool {
        self.0[number / 64] >> (number % 64) & 1 != 0
    }

    fn set(&mut self, number: usize, is_in: bool) {
        self.0[number / 64] = self.0[number / 64] & !(1 << (number % 64)) | u64::from(is_in) << (number % 64);
    }
}

impl Blocks {
    /// `statements` are labels and instructions. They start with a label, and do not run off their end.
    pub fn of(statements: Vec<Statement>) -> Self {
        let mut all: Vec<Block> = Vec::new();
        for statement in statements {
            let open = all.last_mut().filter(|block| !block.code.last().is_some_and(Instruction::ends_block));
            match (statement, open) {
                (Statement::Label(label), open) => {
                    open.into_iter().for_each(|block| block.code.push(Instruction::jump(&label)));
                    all.push(Block { label, code: Vec::new() });
                }
                (Statement::Instruction(it), Some(block)) => block.code.push(it),
                _ => {}
            }
        }
        let all = Self::numbered(all);
        // The last branch of a block is taken up last, so that its target comes next if it can.
        let successors = |number: usize| all.list[number].code.iter().filter_map(|it| all.target(it));
        let (mut order, mut is_seen, mut path) = (Vec::new(), vec![false; all.list.len()], vec![(0, successors(0))]);
        is_seen[0] = true;
        while let Some((number, rest)) = path.last_mut() {
            match rest.next() {
                Some(next) if !std::mem::replace(&mut is_seen[next], true) => path.push((next, successors(next))),
                Some(_) => {}
                None => {
                    order.push(*number);
                    path.pop();
                }
            }
        }
        drop(path);
        let mut all: Vec<_> = all.list.into_iter().map(Some).collect();
        Self::numbered(order.into_iter().rev().filter_map(|number| all[number].take()).collect())
    }

    fn numbered(list: Vec<Block>) -> Self {
        Self { numbers: list.iter().enumerate().map(|(number, it)| (it.label.clone(), number)).collect(), list }
    }

    pub fn target(&self, instruction: &Instruction) -> Option<usize> {
        self.numbers.get(instruction.operand(0)).copied().filter(|_| instruction.name() == "bra")
    }

    /// Without the jumps to the next block, and the labels that nothing jumps to.
    pub fn into_statements(mut self) -> Vec<Statement> {
        let mut is_target = vec![false; self.list.len()];
        is_target[0] = true;
        for number in 0..self.list.len() {
            if self.list[number].code.last().and_then(|it| self.target(it)) == Some(number + 1) {
                self.list[number].code.pop();
            }
            self.list[number].code.iter().filter_map(|it| self.target(it)).for_each(|it| is_target[it] = true);
        }
        let statements = |(block, is_target): (Block, bool)| {
            let label = is_target.then_some(Statement::Label(block.label));
            label.into_iter().chain(block.code.into_iter().map(Statement::Instruction))
        };
        self.list.into_iter().zip(is_target).flat_map(statements).collect()
    }

    /// A value that only dead instructions read is not live.
    pub fn live_in(&self, registers: &Registers) -> Vec<Set> {
        let mut live = vec![Set(vec![0; registers.list.len().div_ceil(64)]); self.list.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for number in (0..self.list.len()).rev() {
                let before = self.walk_back(number, &live, registers, |_| {});
                has_changed |= before != live[number];
                live[number] = before;
            }
        }
        live
    }

    pub fn remove_dead_code(&mut self, registers: &Registers) {
        let live = self.live_in(registers);
        for number in 0..self.list.len() {
            let mut is_needed = Vec::new();
            self.walk_back(number, &live, registers, |it| is_needed.push(it));
            self.list[number].code.retain(|_| is_needed.pop() == Some(true));
        }
    }

    fn walk_back(&self, number: usize, live_in: &[Set], registers: &Registers, mut tell: impl FnMut(bool)) -> Set {
        let mut live = Set(vec![0; live_in[number].0.len()]);
        for it in self.list[number].code.iter().rev() {
            if let Some(target) = self.target(it) {
                live.0.iter_mut().zip(&live_in[target].0).for_each(|(word, more)| *word |= more);
            }
            let written = || it.written().filter_map(|name| registers.number(name));
            let is_needed = !it.only_computes() || written().any(|register| live.has(register));
            if is_needed {
                written().filter(|_| it.guard.is_none()).for_each(|register| live.set(register, false));
                it.read().filter_map(|name| registers.number(name)).for_each(|register| live.set(register, true));
            }
            tell(is_needed);
        }
        live
    }
}
