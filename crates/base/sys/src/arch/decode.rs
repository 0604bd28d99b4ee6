//! Which memory the instruction that faulted was going to read and write.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, InstructionInfoOptions, OpAccess, Register,
};

use super::Registers;
use crate::{Access, Accesses, PAGE, strings};

const LONGEST_INSTRUCTION: usize = 15;

/// Builds the decoder's tables, which must not happen first in a signal handler.
pub fn warm_up() {
    strings::find();
    let instruction = Decoder::new(64, &[0x48, 0x8b, 0x07], DecoderOptions::NONE).decode();
    let _ = InstructionInfoFactory::new().info(&instruction);
}

/// If the instruction is beyond the decoder, the result is a possible write at `fault`, which can cause no false alarm.
pub fn accesses(registers: &Registers, fault: usize) -> Accesses {
    let unknown = [Access { addr: fault as u64, len: 64, writes: true, ..Access::default() }, Access::default()];
    let start = registers.instruction();
    let decode = |len| {
        // SAFETY: the processor has fetched this instruction. The next page is read only if it runs on into that.
        let code = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), len) };
        Some(Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE).decode()).filter(|it| !it.is_invalid())
    };
    let in_page = LONGEST_INSTRUCTION.min(PAGE - start % PAGE);
    let instruction = decode(in_page).or_else(|| decode(LONGEST_INSTRUCTION));
    let found = instruction.and_then(|instruction| of(&instruction, &|register| value(registers, register)));
    let found = found.filter(|found| found.iter().any(|access| (fault as u64).wrapping_sub(access.addr) < access.len));
    found.map_or(unknown, |found| {
        found.map(|access| if strings::is_scanning(start) { as_scan(access, registers) } else { access })
    })
}

/// Of a string routine's vector loads, only the byte that an argument points to is certain to be wanted.
fn as_scan(access: Access, registers: &Registers) -> Access {
    let is_first = [libc::REG_RDI, libc::REG_RSI].into_iter().any(|register| registers.get(register) == access.addr);
    if access.writes || access.len <= 1 { access } else { Access { len: is_first.into(), ..access } }
}

fn of(instruction: &Instruction, value: &dyn Fn(Register) -> Option<u64>) -> Option<Accesses> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info_options(instruction, InstructionInfoOptions::NO_REGISTER_USAGE).used_memory();
    let is_repeated = instruction.is_string_instruction() && instruction.has_rep_prefix();
    let mut found = Accesses::default();
    for (slot, memory) in found.iter_mut().zip(used) {
        let element = if is_repeated { instruction.memory_size() } else { memory.memory_size() }.size() as u64;
        let access = memory.access();
        let is_masked = instruction.op_mask() != Register::None;
        let addr = memory.virtual_address(0, |register, _, _| value(register))?;
        let is_needed = access == OpAccess::Write || element <= 8 || !addr.is_multiple_of(element);
        *slot = Access {
            addr,
            is_atomic: instruction.has_lock_prefix() || instruction.mnemonic() == iced_x86::Mnemonic::Xchg,
            is_exact: !is_masked
                && is_needed
                && (is_repeated || matches!(access, OpAccess::Read | OpAccess::Write | OpAccess::ReadWrite)),
            len: if is_repeated { element.saturating_mul(value(Register::RCX)?) } else { element },
            reads: !is_masked && matches!(access, OpAccess::Read | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
                || is_repeated && access == OpAccess::CondRead,
            writes: !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess),
        };
    }
    Some(found)
}

fn value(registers: &Registers, register: Register) -> Option<u64> {
    use libc::*;
    const GENERAL: [c_int; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11,
        REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    match register {
        Register::FS => Some(super::raw::thread_pointer() as u64),
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr64() || register.is_gpr32() => Some(registers.get(GENERAL[register.number()])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With rsi at 0x100, rdi at 0x200 and 3 in every other register.
    fn decoded(code: &[u8]) -> Vec<(u64, u64, bool, bool)> {
        let value = |register| match register {
            Register::RSI => Some(0x100),
            Register::RDI => Some(0x200),
            _ => Some(if Register::is_segment_register(register) { 0 } else { 3 }),
        };
        let found = of(&Decoder::new(64, code, DecoderOptions::NONE).decode(), &value).unwrap();
        found.iter().filter(|it| it.len > 0).map(|it| (it.addr, it.len, it.reads, it.writes)).collect()
    }

    #[test]
    fn an_update_in_place_both_reads_and_writes() {
        // add dword [rdi + 4 * rax], 1
        assert_eq!(decoded(&[0x83, 0x04, 0x87, 0x01]), [(0x20c, 4, true, true)]);
    }

    #[test]
    fn a_repeated_move_covers_all_of_its_elements() {
        // rep movsq
        assert_eq!(decoded(&[0xf3, 0x48, 0xa5]), [(0x200, 24, false, true), (0x100, 24, true, false)]);
    }

    #[test]
    fn a_masked_load_is_not_certain_to_read() {
        // vmovdqu8 ymm0{k1}, [rsi]
        assert_eq!(decoded(&[0x62, 0xf1, 0x7f, 0x29, 0x6f, 0x06]), [(0x100, 32, false, false)]);
    }
}
