//! The names that a function's nested blocks declare.

use rustc_hash::FxHashMap;

use super::operand::Argument;
use crate::code::Reg;

#[derive(Clone)]
pub enum Binding<'a> {
    One(Argument<'a>),
    /// `%r<count>`: the registers `%r0` and on.
    Numbered {
        first: Reg,
        count: u32,
        is_parameter: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockId(usize);

/// A name, and whether it is the prefix of numbered registers.
type Key<'a> = (&'a str, bool);

pub struct Scopes<'a> {
    bindings: FxHashMap<Key<'a>, Binding<'a>>,
    /// What each declaration hid, to restore when its block ends.
    hidden: Vec<(Key<'a>, Option<Binding<'a>>)>,
    /// Each block so far: its parent, and the length of `hidden` at its start.
    blocks: Vec<(Option<BlockId>, usize)>,
    current: BlockId,
    labels: FxHashMap<(BlockId, &'a str), u32>,
}

impl<'a> Scopes<'a> {
    pub fn new() -> Scopes<'a> {
        let (bindings, labels) = Default::default();
        Scopes { bindings, hidden: Vec::new(), blocks: vec![(None, 0)], current: BlockId(0), labels }
    }

    pub fn current(&self) -> BlockId {
        self.current
    }

    pub fn open(&mut self) {
        self.blocks.push((Some(self.current), self.hidden.len()));
        self.current = BlockId(self.blocks.len() - 1);
    }

    pub fn close(&mut self) {
        let (parent, start) = self.blocks[self.current.0];
        for (key, binding) in self.hidden.drain(start..).rev() {
            match binding {
                Some(binding) => self.bindings.insert(key, binding),
                None => self.bindings.remove(&key),
            };
        }
        self.current = parent.unwrap_or(self.current);
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding<'a>) {
        let key = (name, matches!(binding, Binding::Numbered { .. }));
        self.hidden.push((key, self.bindings.insert(key, binding)));
    }

    pub fn find(&self, name: &'a str) -> Option<Argument<'a>> {
        if let Some(Binding::One(argument)) = self.bindings.get(&(name, false)) {
            return Some(argument.clone());
        }
        let (prefix, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let &Binding::Numbered { first, count, is_parameter } = self.bindings.get(&(prefix, true))? else {
            return None;
        };
        let reg = first + digits.parse().ok().filter(|&index: &u32| index < count)?;
        Some(if is_parameter { Argument::Parameter(reg) } else { Argument::Register(reg) })
    }

    /// `false` if this block already has the label.
    pub fn add_label(&mut self, name: &'a str, op: u32) -> bool {
        self.labels.insert((self.current, name), op).is_none()
    }

    pub fn label(&self, from: BlockId, name: &'a str) -> Option<u32> {
        let mut blocks = std::iter::successors(Some(from), |block| self.blocks[block.0].0);
        blocks.find_map(|block| self.labels.get(&(block, name)).copied())
    }
}
