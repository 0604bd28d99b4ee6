//! Finds the `declare target` variables that have dynamic initialisers.
//!
//! The twin must not run the program's constructors, which do other things too. So such a variable gets the host's
//! bytes, and every other one keeps its static value. They are told apart by whether start-up code mentions them.

use std::collections::BTreeSet;

use map::{HostAddr, HostRange};
use offload::host_memory;

use super::elf::Functions;

/// An initialiser calls GCC's `__static_initialization_and_destruction`, which calls the constructors.
const CALL_DEPTH: usize = 3;

/// `variables` is sorted. An address counts as mentioned if any four bytes of the code could be a reference to it.
pub fn dynamically_initialised(
    initialisers: HostRange,
    offset_table: HostRange,
    functions: &Functions,
    variables: &[HostRange],
    bias: usize,
) -> BTreeSet<usize> {
    let mut mentioned = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut level = host_memory::words(initialisers);
    for _ in 0..CALL_DEPTH {
        for function in std::mem::take(&mut level)
            .into_iter()
            .filter(|&start| seen.insert(start))
            .filter_map(|start| functions.at(start))
        {
            let code = host_memory::bytes(function);
            for (offset, &[before, a, b, c, d]) in code.array_windows().enumerate() {
                let field = i32::from_le_bytes([a, b, c, d]) as usize;
                let relative = function.start.plus(offset + 5).plus(field);
                if matches!(before, CALL | JUMP) && functions.at(relative).is_some() {
                    level.push(relative);
                    continue;
                }
                let target = match before {
                    _ if before & 0xc7 == RELATIVE_OPERAND => relative.plus(immediate_bytes(&code[..offset])),
                    // Code that is not position independent has a variable's address as a number.
                    _ if bias == 0 => HostAddr(field),
                    _ => continue,
                };
                // A library reaches a variable that it exports through its global offset table.
                let slot =
                    Some(target).filter(|&slot| offset_table.contains(slot) && offset_table.contains(slot.plus(7)));
                let target = slot.and_then(|slot| host_memory::words(slot.span(8)).pop()).unwrap_or(target);
                let index = variables.partition_point(|variable| variable.end() <= target);
                mentioned.extend(variables.get(index).filter(|variable| variable.contains(target)).map(|_| index));
            }
        }
    }
    mentioned
}

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The operand byte that means "at this distance from the end of the instruction".
const RELATIVE_OPERAND: u8 = 0x05;

/// How many bytes of a constant follow the distance, going by the instruction's first bytes.
fn immediate_bytes(head: &[u8]) -> usize {
    match head {
        [.., 0x66, 0xc7 | 0x81] => 2,
        [.., 0xc7 | 0x81] => 4,
        [.., 0xc6 | 0x80 | 0x83] => 1,
        _ => 0,
    }
}
