//! Machine instructions, reduced to where control goes and what is read and written.

use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

/// The general registers come first, in the order of their encoding, then the vector registers.
pub const REGISTERS: usize = 48;
pub const STACK_POINTER: u8 = 4;
pub const FRAME_POINTER: u8 = 5;
/// Those of a call's first three arguments.
pub const ARGUMENTS: [u8; 3] = [7, 6, 2];
pub const KEPT_BY_CALLS: [u8; 7] = [3, 4, 5, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    /// None for a fixed address, or one in thread-local storage.
    pub base: Option<u8>,
    pub offset: i64,
    /// Some other distance is added.
    pub is_indexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Register(u8),
    Memory(Address, u32),
}

/// What an instruction writes, where that is simple to say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    CopyOf(Place),
    Constant(u64),
    AddressOf(Address),
    /// The stack pointer, rounded down.
    Aligned,
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Code(usize),
    /// What the word at this address holds.
    Slot(usize),
    /// One of the words from this address on.
    Table(usize),
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// There, or to the next.
    Branch(usize),
    Jump(Target),
    Call(Target),
    Return,
    Trap,
}

impl Flow {
    /// Where a direct jump or a branch leads.
    pub fn destination(self) -> Option<usize> {
        if let Self::Branch(addr) | Self::Jump(Target::Code(addr)) = self { Some(addr) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub addr: usize,
    pub next: usize,
    pub flow: Flow,
    /// With the registers that addresses are made of.
    pub reads: Vec<Place>,
    pub writes: Vec<Place>,
    pub outcome: Outcome,
    /// What a push or a pop then adds to the stack pointer.
    pub stack_change: i64,
    /// An atomic update, or a fence.
    pub is_atomic: bool,
    /// It uses thread-local storage, or state of the processor that threads keep between regions.
    pub depends_on_thread: bool,
}

/// Those of `code`, which lies at `start` and begins with an instruction.
pub fn steps(code: &[u8], start: usize) -> Vec<Step> {
    let mut factory = InstructionInfoFactory::new();
    let instructions = Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE).into_iter();
    instructions.map(|instruction| step(&instruction, &mut factory)).collect()
}

fn number(register: Register) -> Option<u8> {
    match register.full_register() {
        full if full.is_gpr64() => Some(full.number() as u8),
        full if full.is_zmm() => Some(16 + full.number() as u8),
        _ => None,
    }
}

fn step(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Step {
    let (info, flow) = (factory.info(instruction), flow(instruction));
    let stack_change = if flow == Flow::Next { instruction.stack_pointer_increment() } else { 0 };
    let is_implied = |number: u8| number == STACK_POINTER && (stack_change != 0 || flow != Flow::Next);
    let registers = info.used_registers().iter().filter_map(|used| {
        Some((Place::Register(number(used.register()).filter(|&number| !is_implied(number))?), used.access()))
    });
    let memory = info.used_memory().iter().map(|used| {
        let (len, base) = (used.memory_size().size() as u32, number(used.base()));
        let is_indexed = used.index() != Register::None || len == 0;
        (Place::Memory(Address { base, offset: used.displacement() as i64, is_indexed }, len), used.access())
    });
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for (place, access) in registers.chain(memory).filter(|(_, access)| *access != OpAccess::NoMemAccess) {
        if access != OpAccess::Write {
            reads.push(place);
        }
        if !matches!(access, OpAccess::Read | OpAccess::CondRead) && flow == Flow::Next {
            writes.push(place);
        }
    }
    let swaps_memory = instruction.mnemonic() == Mnemonic::Xchg && !info.used_memory().is_empty();
    Step {
        addr: instruction.ip() as usize,
        next: instruction.next_ip() as usize,
        flow,
        outcome: outcome(instruction, &reads),
        reads,
        writes,
        stack_change: stack_change.into(),
        depends_on_thread: depends_on_thread(instruction),
        is_atomic: instruction.has_lock_prefix() || swaps_memory || instruction.mnemonic() == Mnemonic::Mfence,
    }
}

fn depends_on_thread(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    use Mnemonic::{Fldcw, Fldenv, Fnclex, Fninit, Fnstenv, Fnstsw, Ldmxcsr, Stmxcsr, Vldmxcsr, Vstmxcsr};
    const STACK_CANARY: u64 = 0x28;
    let is_canary = instruction.memory_displacement64() == STACK_CANARY
        && (instruction.memory_base(), instruction.memory_index()) == (Register::None, Register::None);
    let is_special = |feature: &CpuidFeature| {
        matches!(feature, CPUID | TSC | RDTSCP | RDPID | RDPMC | FSGSBASE | FXSR | XSAVE | PKU | AMX_TILE)
    };
    (matches!(instruction.segment_prefix(), Register::FS | Register::GS) && !is_canary)
        || instruction.cpuid_features().iter().any(is_special)
        || matches!(
            instruction.mnemonic(),
            Fldcw | Fldenv | Fnclex | Fninit | Fnstenv | Fnstsw | Ldmxcsr | Stmxcsr | Vldmxcsr | Vstmxcsr
        )
}

fn outcome(instruction: &Instruction, reads: &[Place]) -> Outcome {
    use Mnemonic::*;
    let last = instruction.op_count().saturating_sub(1);
    let immediate = instruction.try_immediate(last).ok();
    let whole = Some(instruction.op0_register()).filter(|register| register.is_gpr64()).and_then(number);
    let moved = |base, offset: i64| Outcome::AddressOf(Address { base: Some(base), offset, is_indexed: false });
    let memory = reads.iter().find(|place| matches!(place, Place::Memory(..))).copied();
    match (instruction.mnemonic(), immediate, whole) {
        (Mov | Push, Some(value), _) => Outcome::Constant(value),
        (Xor, None, _) if reads.is_empty() => Outcome::Constant(0),
        (Add, Some(value), Some(register)) => moved(register, value as i64),
        (Sub, Some(value), Some(register)) => moved(register, (value as i64).wrapping_neg()),
        (And, Some(_), Some(STACK_POINTER)) => Outcome::Aligned,
        (Lea, ..) => Outcome::AddressOf(Address {
            base: number(instruction.memory_base()),
            offset: instruction.memory_displacement64() as i64,
            is_indexed: instruction.memory_index() != Register::None,
        }),
        (
            Mov | Push | Pop | Movzx | Movd | Movq | Movss | Movsd | Movaps | Movapd | Movups | Movupd | Movdqa
            | Movdqu | Vmovd | Vmovq | Vmovss | Vmovsd | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa | Vmovdqu,
            ..,
        ) if !instruction.is_string_instruction() => {
            let register = number(instruction.op_register(last)).map(Place::Register);
            memory.or(register).map_or(Outcome::Computed, Outcome::CopyOf)
        }
        _ => Outcome::Computed,
    }
}

fn flow(instruction: &Instruction) -> Flow {
    let (displacement, is_memory) =
        (instruction.memory_displacement64() as usize, instruction.op0_kind() == OpKind::Memory);
    let target = match instruction.memory_base() {
        _ if instruction.op0_kind() == OpKind::NearBranch64 => Target::Code(instruction.near_branch64() as usize),
        Register::RIP if is_memory => Target::Slot(displacement),
        Register::None if is_memory => Target::Table(displacement),
        _ => Target::Computed,
    };
    match (instruction.flow_control(), target) {
        (FlowControl::Next, _) => Flow::Next,
        (FlowControl::ConditionalBranch, Target::Code(addr)) => Flow::Branch(addr),
        (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => Flow::Jump(target),
        (FlowControl::Return, _) => Flow::Return,
        (FlowControl::Exception, _) => Flow::Trap,
        // System calls and transactions too, as calls that could do anything.
        _ => Flow::Call(target),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moves_are_told_from_computations() {
        // push rbx; sub rsp, 24; mov [rsp + 12], eax; xor edx, edx; lock xadd [rbx], eax; call [rip + 0x100]
        let code = b"\x53\x48\x83\xec\x18\x89\x44\x24\x0c\x31\xd2\xf0\x0f\xc1\x03\xff\x15\0\x01\0\0";
        let [push, sub, store, clear, add, call] = &steps(code, 0x1000)[..] else { panic!("not six instructions") };
        let at = |base, offset| Address { base: Some(base), offset, is_indexed: false };
        assert_eq!((&push.writes[..], push.stack_change), (&[Place::Memory(at(STACK_POINTER, -8), 8)][..], -8));
        assert_eq!(sub.outcome, Outcome::AddressOf(at(STACK_POINTER, -24)));
        assert_eq!(store.outcome, Outcome::CopyOf(Place::Register(0)));
        assert_eq!((clear.outcome, &clear.writes[..]), (Outcome::Constant(0), &[Place::Register(ARGUMENTS[2])][..]));
        assert!(add.is_atomic && add.outcome == Outcome::Computed && add.writes.contains(&Place::Memory(at(3, 0), 4)));
        assert_eq!((call.flow, call.writes.len()), (Flow::Call(Target::Slot(0x1115)), 0));
    }
}
