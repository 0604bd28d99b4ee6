//! Simplifies a kernel, so that a team with one iteration costs little more than that iteration.

mod blocks;
mod form;
mod numbering;

use std::collections::HashSet;

use self::blocks::Blocks;
use crate::ir::{Statement, width};

/// Register `team` gets a team number below [`crate::schedule::MOST_TEAMS`] wherever it is written.
pub fn simplify(statements: Vec<Statement>, team: &str) -> Vec<Statement> {
    let (mut declarations, mut code): (Vec<_>, Vec<_>) = statements.into_iter().partition(Statement::is_directive);
    let registers = Registers::of(&declarations);
    // An address is built on another only once the dead ones have gone.
    for shares_addresses in [false, true] {
        let mut blocks = Blocks::of(code);
        numbering::fold(&mut blocks, &registers, team, shares_addresses);
        blocks = Blocks::of(blocks.into_statements());
        blocks.remove_dead_code(&registers);
        code = blocks.into_statements();
    }
    let instructions = code.iter().filter_map(Statement::instruction);
    let used: HashSet<&str> = instructions.flat_map(|it| it.read().chain(it.written())).collect();
    declarations.retain(|it| it.declared().is_none_or(|(_, name)| used.contains(name)));
    declarations.extend(code);
    declarations
}

/// The registers whose values may still be needed at any of these labels.
pub fn live_at(statements: &[Statement], labels: &[String]) -> HashSet<String> {
    let registers = Registers::of(statements);
    let blocks = Blocks::of(statements.iter().filter(|it| !it.is_directive()).cloned().collect());
    let live = blocks.live_in(&registers);
    let wanted = || blocks.list.iter().zip(&live).filter(|(block, _)| labels.contains(&block.label));
    let is_live = |number| wanted().any(|(_, live)| live.has(number));
    registers.list.iter().enumerate().filter(|&(number, _)| is_live(number)).map(|(_, it)| it.name.clone()).collect()
}

struct Register {
    name: String,
    kind: String,
    bits: u32,
}

/// The declared registers, by number.
struct Registers {
    list: Vec<Register>,
    numbers: rustc_hash::FxHashMap<String, usize>,
}

impl Registers {
    fn of(statements: &[Statement]) -> Self {
        let register =
            |(kind, name): (&str, &str)| Register { name: name.into(), kind: kind.into(), bits: width(kind) };
        let list: Vec<_> = statements.iter().filter_map(Statement::declared).map(register).collect();
        Self { numbers: list.iter().enumerate().map(|(number, it)| (it.name.clone(), number)).collect(), list }
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }
}
