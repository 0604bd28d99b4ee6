//! Where a function's values and control go.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::ir::{Instruction, Statement};

/// An instruction and its index among the statements.
pub type Site<'a> = (usize, &'a Instruction);
/// What takes the place of some statements, by index.
pub type Edits = BTreeMap<usize, Vec<Statement>>;

pub struct Flow<'a> {
    pub statements: &'a [Statement],
    writers: HashMap<&'a str, Vec<Site<'a>>>,
    readers: HashMap<&'a str, Vec<Site<'a>>>,
    labels: HashMap<&'a str, usize>,
}

impl<'a> Flow<'a> {
    pub fn of(statements: &'a [Statement]) -> Self {
        let (writers, readers, labels) = Default::default();
        let mut this = Self { statements, writers, readers, labels };
        for (index, statement) in statements.iter().enumerate() {
            match statement {
                Statement::Label(name) => drop(this.labels.insert(name, index)),
                Statement::Instruction(it) => {
                    it.written().for_each(|register| this.writers.entry(register).or_default().push((index, it)));
                    it.read().for_each(|register| this.readers.entry(register).or_default().push((index, it)));
                }
                _ => {}
            }
        }
        this
    }

    pub fn sites(&self) -> impl Iterator<Item = Site<'a>> + use<'a> {
        self.statements.iter().enumerate().filter_map(|(index, it)| Some((index, it.instruction()?)))
    }

    pub fn calls(&self, callee: &str) -> Vec<Site<'a>> {
        self.sites().filter(|(_, it)| it.callee() == Some(callee)).collect()
    }

    pub fn writers(&self, register: &str) -> &[Site<'a>] {
        self.writers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn readers(&self, register: &str) -> &[Site<'a>] {
        self.readers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn only_writer(&self, register: &str) -> Option<Site<'a>> {
        if let &[site] = self.writers(register) { Some(site).filter(|(_, it)| it.guard.is_none()) } else { None }
    }

    /// The number or symbol that an operand of the statement at `index` always is.
    pub fn constant(&self, index: usize, operand: &'a str) -> Option<&'a str> {
        self.copied_from(index, operand).find(|it| !it.starts_with('%'))
    }

    /// An operand of the statement at `index`, what that is a copy of, and so on.
    pub fn copied_from(&self, index: usize, operand: &'a str) -> impl Iterator<Item = &'a str> {
        let source = |&(index, operand): &(usize, &str)| {
            let label = self.statements[..index].iter().rposition(|it| matches!(it, Statement::Label(_)));
            let writers = self.writers(operand);
            let nearest = writers.iter().rfind(|&&(at, _)| at < index && Some(at) > label);
            let last = writers
                .last()
                .filter(|last| self.is_straight(writers[0].0, last.0) && !(writers[0].0..last.0).contains(&index));
            let &(at, writer) = nearest.or(last)?;
            (writer.name() == "mov" && writer.guard.is_none()).then(|| (at, writer.operand(1)))
        };
        std::iter::successors(Some((index, operand)), source).map(|it| it.1).take(self.statements.len())
    }

    /// `roots`, and the registers that instructions picked by `carries` compute from them.
    pub fn closure(
        &self,
        roots: impl IntoIterator<Item = &'a str>,
        carries: impl Fn(&Instruction) -> bool,
    ) -> HashSet<&'a str> {
        let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(roots));
        while let Some(register) = pending.pop() {
            if found.insert(register) {
                let carriers = self.readers(register).iter().filter(|(_, it)| carries(it));
                pending.extend(carriers.flat_map(|(_, it)| it.written()));
            }
        }
        found
    }

    /// The registers that always point a fixed number of bytes from `root`, which is written once.
    pub fn offsets(&self, root: &'a str) -> HashMap<&'a str, i64> {
        let (mut found, mut pending) = (HashMap::new(), vec![(root, 0)]);
        while let Some((register, offset)) = pending.pop() {
            if self.only_writer(register).is_none() || found.insert(register, offset).is_some() {
                continue;
            }
            for (_, it) in self.readers(register).iter().filter(|(_, it)| it.operand(1) == register) {
                let step = match &*it.opcode {
                    "mov.u64" => Some(0),
                    "add.u64" => it.operand(2).parse::<i32>().ok(),
                    _ => None,
                };
                pending.extend(step.map(|step| (it.operand(0), offset + i64::from(step))));
            }
        }
        found
    }

    /// Whether control can come back to a statement without passing one that `is_barrier` picks.
    pub fn is_in_cycle(&self, index: usize, is_barrier: impl Fn(&Instruction) -> bool) -> bool {
        let (mut seen, mut pending) = (vec![false; self.statements.len() + 1], self.successors(index));
        while let Some(next) = pending.pop() {
            let is_open = self.statements.get(next).is_some_and(|it| !it.instruction().is_some_and(&is_barrier));
            if !std::mem::replace(&mut seen[next], true) && is_open {
                pending.extend(self.successors(next));
            }
        }
        seen[index]
    }

    fn successors(&self, index: usize) -> Vec<usize> {
        let Some(it) = self.statements[index].instruction() else { return vec![index + 1] };
        let target = self.labels.get(it.operand(0)).copied().filter(|_| it.name() == "bra");
        let goes_on = it.guard.is_some() || !matches!(it.name(), "bra" | "ret" | "trap" | "exit");
        target.into_iter().chain(goes_on.then_some(index + 1)).collect()
    }

    pub fn has_label_between(&self, first: usize, last: usize) -> bool {
        self.statements[first..last].iter().any(|it| matches!(it, Statement::Label(_)))
    }

    /// Whether the statements from `first` to `last` always run together, and call nothing.
    pub fn is_straight(&self, first: usize, last: usize) -> bool {
        let is_plain = |it: &Instruction| it.guard.is_none() && !matches!(it.name(), "bra" | "ret" | "call");
        first <= last
            && !self.has_label_between(first, last)
            && self.statements[first..last].iter().skip(1).filter_map(Statement::instruction).all(is_plain)
    }

    pub fn apply(&self, mut edits: Edits) -> Vec<Statement> {
        let edited = |(index, statement): (usize, &Statement)| {
            let mut code = edits.remove(&index).unwrap_or_else(|| vec![statement.clone()]);
            for new in &mut code {
                if let (Statement::Instruction(new), Some(old)) = (new, statement.instruction()) {
                    new.location = new.location.take().or(old.location.clone());
                }
            }
            code
        };
        self.statements.iter().enumerate().flat_map(edited).collect()
    }
}
