//! The variables in a function's frame.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::flow::{Edits, Flow};
use crate::ir::{Statement, ptx, registers, width};
use crate::obstacle::Result;

/// One element of a load or store.
struct Access {
    index: usize,
    offset: i64,
    bits: u32,
    register: String,
    is_store: bool,
}

/// The offsets from `data` at which a function stores pointers into its own frame, and nothing else.
pub fn own_pointers(flow: &Flow, data: &str) -> Vec<i64> {
    let (frame, mut holds_pointer) = (flow.offsets("%stack"), BTreeMap::new());
    for (index, store) in flow.sites().filter(|(_, it)| it.name() == "st") {
        let offset = store.address().and_then(|(base, offset)| Some(frame.get(base)? + offset - frame.get(data)?));
        let Some(offset) = offset else { continue };
        for (value, offset) in registers(store.operand(1)).zip((offset..).step_by(8)) {
            *holds_pointer.entry(offset).or_insert(true) &=
                flow.copied_from(index, value).any(|it| frame.contains_key(it));
        }
    }
    holds_pointer.into_iter().filter_map(|(offset, is_pointer)| is_pointer.then_some(offset)).collect()
}

/// Moves the variables into registers, if the frame's address, which is in `root`, goes nowhere else.
pub fn promote(statements: Vec<Statement>, root: &str) -> Result<Vec<Statement>> {
    let flow = Flow::of(&statements);
    let Some(accesses) = accesses(&flow, &flow.offsets(root)) else { return Ok(statements) };
    let slots: BTreeSet<(i64, u32)> = accesses.iter().map(|it| (it.offset, it.bits)).collect();
    let overlap = |(low, high): (&(i64, u32), &(i64, u32))| low.0 + i64::from(low.1 / 8) > high.0;
    if slots.iter().zip(slots.iter().skip(1)).any(overlap) {
        return Ok(statements);
    }
    let (mut edits, mut code) = (Edits::new(), Vec::new());
    for Access { index, offset, bits, register, is_store } in accesses {
        let slot = format!("{root}_at{offset}");
        let (to, from) = if is_store { (&slot, &register) } else { (&register, &slot) };
        edits.entry(index).or_default().extend(ptx!("mov.b{bits} {to},{from};"));
    }
    for (offset, bits) in slots {
        code.extend(ptx!(".reg .b{bits} {root}_at{offset};"));
    }
    code.extend(flow.apply(edits));
    Ok(code)
}

/// None if a pointer escapes, or an access is not a plain copy of a register.
fn accesses(flow: &Flow, pointers: &HashMap<&str, i64>) -> Option<Vec<Access>> {
    let widths: HashMap<&str, u32> =
        flow.statements.iter().filter_map(Statement::declared).map(|(kind, name)| (name, width(kind))).collect();
    let mut accesses = Vec::new();
    for (index, it) in flow.sites() {
        let uses = it.read().filter(|register| pointers.contains_key(register)).count();
        if uses == 0 || pointers.contains_key(it.operand(0)) {
            continue;
        }
        let (base, offset) = it.address()?;
        let (offset, bits, is_store) = (pointers.get(base)? + offset, width(it.kind()), it.name() == "st");
        let elements = Vec::from_iter(registers(it.operand(is_store.into())));
        let is_copy = uses == 1 && it.guard.is_none() && matches!(it.name(), "ld" | "st");
        let is_whole = elements.len() == it.operand(is_store.into()).split(',').count();
        if !is_copy || !is_whole || offset < 0 || elements.iter().any(|it| widths.get(it) != Some(&bits)) {
            return None;
        }
        accesses.extend(elements.into_iter().zip(0..).map(|(register, number)| Access {
            index,
            offset: offset + number * i64::from(bits / 8),
            bits,
            register: register.into(),
            is_store,
        }));
    }
    Some(accesses)
}
