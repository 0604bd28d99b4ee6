//! Finds the `declare target` variables that have dynamic initialisers.
//!
//! The twin must not run the program's constructors, which do other things too. So such a variable gets the host's
//! bytes, and every other one keeps its static value. They are told apart by whether start-up code mentions them.

use std::collections::BTreeSet;

use map::{HostAddr, HostRange};
use sys::arch::jumps::{Reference, possible_references};
use sys::host_memory;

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
    // SAFETY: the table lies in a loaded object.
    let mut level = unsafe { host_memory::words(initialisers) };
    for _ in 0..CALL_DEPTH {
        for function in std::mem::take(&mut level)
            .into_iter()
            .filter(|&start| seen.insert(start))
            .filter_map(|start| functions.at(start))
        {
            // SAFETY: so does each function that its unwind table lists.
            let code = unsafe { host_memory::bytes(function) };
            for reference in possible_references(&code, function.start.0) {
                let target = match reference {
                    Reference::Branch(callee) => {
                        level.push(HostAddr(callee));
                        continue;
                    }
                    Reference::Relative(addr) => HostAddr(addr),
                    Reference::Absolute(addr) if bias == 0 => HostAddr(addr),
                    Reference::Absolute(_) => continue,
                };
                // A library reaches a variable that it exports through its global offset table.
                let slot =
                    Some(target).filter(|&slot| offset_table.contains(slot) && offset_table.contains(slot.plus(7)));
                // SAFETY: the slot lies in its offset table.
                let target = slot.and_then(|slot| unsafe { host_memory::words(slot.span(8)) }.pop()).unwrap_or(target);
                let index = variables.partition_point(|variable| variable.end() <= target);
                mentioned.extend(variables.get(index).filter(|variable| variable.contains(target)).map(|_| index));
            }
        }
    }
    mentioned
}
