//! Atomics and the lock of `atomic`, where their target may now be a lane's own memory.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::flow::{Edits, Flow};
use crate::ir::{Instruction, Statement, ptx, width};
use crate::obstacle::{Obstacle, Result};

/// A card has no atomics on local memory, and needs none. `private` has the registers that are known to point there.
pub fn allow_private_targets(statements: &[Statement], private: &HashMap<&str, i64>) -> Result<Vec<Statement>> {
    let (flow, mut edits) = (Flow::of(statements), Edits::new());
    for (index, atom) in flow.sites().filter(|(_, it)| it.name() == "atom") {
        let base = atom.address().ok_or_else(|| atom.unknown())?.0;
        let plain = plain_form(&flow, atom)?.replace('#', &index.to_string());
        if private.contains_key(base) {
            edits.insert(index, ptx!("{plain}"));
        } else if !atom.has("global") {
            let either = ptx!(
                ".reg .pred %own{index}; isspacep.local %own{index},{base}; @%own{index} bra $Lown{index};
                {atom} bra $Ldone{index}; $Lown{index}: {plain} $Ldone{index}:"
            );
            edits.insert(index, either);
        }
    }
    Ok(flow.apply(edits))
}

/// Only updates are allowed, which never wait for another lane. `#` stands for a number that makes names unique.
fn plain_form(flow: &Flow, atom: &Instruction) -> Result<String> {
    let (kind, [result, address, value, swapped]) = (atom.kind(), [0, 1, 2, 3].map(|index| atom.operand(index)));
    let update = match operator(atom) {
        _ if atom.guard.is_some() => return Err(atom.unknown()),
        Some(opcode) => format!("{opcode} %new#,%old#,{value};"),
        None if atom.has("cas") && is_retried(flow, atom) => {
            format!(".reg .pred %same#; setp.eq.{kind} %same#,%old#,{value}; selp.{kind} %new#,{swapped},%old#,%same#;")
        }
        None => return Err(Obstacle::Synchronization),
    };
    let bits = width(kind);
    let keep = if result == "_" { String::new() } else { format!("mov.b{bits} {result},%old#;") };
    Ok(format!(
        ".reg .b{bits} %old#; .reg .b{bits} %new#; ld.{kind} %old#,{address}; {update} st.{kind} {address},%new#; {keep}"
    ))
}

/// The opcode of the instruction that computes what an atomic stores.
pub fn operator(atom: &Instruction) -> Option<String> {
    let name = ["add", "min", "max", "and", "or", "xor"].into_iter().find(|name| atom.has(name))?;
    Some(format!("{name}.{}", atom.kind()))
}

/// Whether a compare-and-swap that fails expects what it found next time. A lock's expects a constant.
pub fn is_retried(flow: &Flow, swap: &Instruction) -> bool {
    let found = flow.closure([swap.operand(0)], |it| it.name() == "mov");
    found.contains(swap.operand(2))
}

/// From each call of `GOMP_atomic_start` to its `GOMP_atomic_end`.
pub fn locked_sections(flow: &Flow, otherwise: Obstacle) -> Result<Vec<RangeInclusive<usize>>> {
    let (starts, ends) = (flow.calls("GOMP_atomic_start"), flow.calls("GOMP_atomic_end"));
    let sections: Vec<_> = starts.iter().zip(&ends).map(|(start, end)| start.0..=end.0).collect();
    let are_straight = sections.iter().all(|section| flow.is_straight(*section.start(), *section.end()));
    if starts.len() == ends.len() && are_straight { Ok(sections) } else { Err(otherwise) }
}

/// Drops the lock around reductions into the team's variables, which `team` points to: a team has one thread now.
pub fn unlock(flow: &Flow, team: &HashMap<&str, i64>, edits: &mut Edits) -> Result<()> {
    for section in locked_sections(flow, Obstacle::Reduction)? {
        let mut accesses = flow.sites().filter(|(index, it)| section.contains(index) && it.address().is_some());
        if !accesses.all(|(_, it)| it.address().is_some_and(|(base, _)| team.contains_key(base))) {
            return Err(Obstacle::Synchronization);
        }
        edits.extend([*section.start(), *section.end()].map(|index| (index, Vec::new())));
    }
    Ok(())
}
