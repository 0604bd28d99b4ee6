//! Finds the addresses that machine code mentions.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// A call or a jump.
    Branch,
    /// The instruction reads or writes the byte there.
    Access,
    /// It computes the address, or one near it.
    Address,
    /// It has this number, which is an address only in code that is not position independent, and may be none there.
    Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub instruction: usize,
    pub target: usize,
    pub kind: Use,
}

/// Those of `code`, which lies at `start` and begins with an instruction.
pub fn references(code: &[u8], start: usize) -> impl Iterator<Item = Reference> {
    Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE).into_iter().flat_map(|instruction| {
        (0..instruction.op_count()).filter_map(move |operand| {
            let (target, kind) = of_operand(&instruction, operand)?;
            Some(Reference { instruction: instruction.ip() as usize, target: target as usize, kind })
        })
    })
}

/// The word through which `code` jumps at once, if it is a stub for an imported function.
pub fn jump_slot(code: &[u8], start: usize) -> Option<Reference> {
    let mut instructions = Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE).into_iter();
    let jump =
        instructions.find(|it| it.mnemonic() != Mnemonic::Endbr64).filter(|it| it.mnemonic() == Mnemonic::Jmp)?;
    let (target, kind) = of_operand(&jump, 0).filter(|&(_, kind)| kind == Use::Access)?;
    Some(Reference { instruction: jump.ip() as usize, target: target as usize, kind })
}

fn of_operand(instruction: &Instruction, operand: u32) -> Option<(u64, Use)> {
    Some(match instruction.op_kind(operand) {
        OpKind::NearBranch64 => (instruction.near_branch64(), Use::Branch),
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            (instruction.immediate(operand), Use::Number)
        }
        OpKind::Memory => {
            use Mnemonic::{Lea, Prefetchnta, Prefetcht0, Prefetcht1, Prefetcht2, Prefetchw};
            let kind = match instruction.mnemonic() {
                _ if instruction.memory_base() != Register::RIP => Use::Number,
                Lea | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw => Use::Address,
                _ => Use::Access,
            };
            (instruction.memory_displacement64(), kind)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_operand_is_told_apart() {
        // mov dword [rip + 0x100], 7; lea rax, [rip + 0x100]; call +0x100; mov eax, [4 * rax + 0x4000]
        let code = b"\xc7\x05\0\x01\0\0\x07\0\0\0\x48\x8d\x05\0\x01\0\0\xe8\0\x01\0\0\x8b\x04\x85\0\x40\0\0";
        let found: Vec<_> = references(code, 0x1000).map(|it| (it.instruction, it.target, it.kind)).collect();
        let expected = [
            (0x1000, 0x110a, Use::Access),
            (0x1000, 7, Use::Number),
            (0x100a, 0x1111, Use::Address),
            (0x1011, 0x1116, Use::Branch),
            (0x1016, 0x4000, Use::Number),
        ];
        assert_eq!(found, expected);
    }
}
