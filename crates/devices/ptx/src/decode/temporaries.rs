//! Finds the registers that carry nothing from one block to another.
//!
//! Most do not. Some lanes can write such a register as if they were all, so a value that they share stays uniform.

use fixedbitset::FixedBitSet;

use crate::code::{Code, Kind, RESULT};

pub fn find_temporaries(code: &mut Code) {
    let mut is_kept = FixedBitSet::with_capacity(code.registers as usize);
    is_kept.insert(RESULT as usize);
    let mut last_writer = vec![usize::MAX; code.registers as usize];
    for (block, &[start, end]) in code.block_starts().array_windows().enumerate() {
        for op in &code.ops[start as usize..end as usize] {
            let arguments = if let Kind::Call = op.kind { &code.arguments[op.detail as usize][..] } else { &[] };
            // A shuffle may read a lane that waits.
            let is_shuffle = matches!(op.kind, Kind::Shuffle(_));
            let reads = op.sources.iter().chain(arguments).map(|operand| operand.reg as usize);
            is_kept.extend(reads.filter(|&reg| is_shuffle || last_writer[reg] != block));
            op.results().for_each(|reg| last_writer[reg as usize] = block);
        }
    }
    for op in code.ops.iter_mut().filter(|op| matches!(op.kind, Kind::Compute(_) | Kind::Load(_) | Kind::Special(_))) {
        op.is_temporary = !is_kept.contains(op.destination as usize);
    }
}
