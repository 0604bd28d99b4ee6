//! Adds the operations that the race detector needs.

use super::operand::Argument;
use super::{Decoder, operation};
use crate::arithmetic;
use crate::code::{Kind, NO_JOIN, Op, Operand, Reg, SINK, Special};
use crate::memory::FRESH;
use crate::races::trace::Event;
use crate::races::{Kind as Access, Role, Trace};
use crate::syntax::{Parsed, Type};

/// The bits of GCC's `// forked` and `// joining` comments that stand for vector lanes, and for a call.
const VECTOR: u32 = 4;
const CALL: u32 = 8;

impl Decoder<'_> {
    fn is_program(&self) -> bool {
        self.role == Some(Role::Program)
    }

    fn synchronises(&self) -> bool {
        matches!(self.role, Some(Role::Program | Role::Runtime))
    }

    fn is_named(&self, name: &'static str, operand: Operand) -> bool {
        matches!(self.scopes.find(name), Some(Argument::Register(reg)) if reg == { operand.reg })
    }

    fn trace(&mut self, trace: Trace, address: Operand, value: Operand) {
        self.emit(Kind::Trace, SINK, trace.0, &[address, value]);
    }

    fn trace_access(&mut self, trace: Trace, address: Operand, value: Operand) {
        match self.role {
            Some(Role::Program) if !self.is_named("%sspslot", address) => self.trace(trace, address, value),
            Some(Role::MemoryRoutine) => self.trace(trace.with(Trace::IN_LIBRARY), address, value),
            _ => {}
        }
    }

    pub(super) fn trace_event(&mut self, event: Event) {
        if self.is_program() || event == Event::Fence && self.synchronises() {
            self.trace(Trace::of(event), Operand::default(), Operand::default());
        }
    }

    /// OpenACC's lanes part and meet where GCC's comments say so, without always having an instruction for it.
    pub(super) fn trace_comment(&mut self) {
        let marks = self.lexer.skipped().lines().filter_map(|line| {
            let rest = line.trim().strip_prefix("// forked ").or_else(|| line.trim().strip_prefix("// joining "))?;
            rest.trim_end_matches(';').parse::<u32>().ok()
        });
        if self.is_program() && marks.into_iter().any(|levels| levels & (VECTOR | CALL) == VECTOR) {
            self.trace_event(Event::LanesMeet);
        }
    }

    /// Emits a load that leaves its address as it is.
    pub(super) fn traced_load(&mut self, ty: Type, destination: Reg, align: u32, address: Operand) -> Parsed {
        let (mut trace, mut value) = (Trace::access(Access::Read, ty.size()), Operand::of(destination));
        // A byte has the pattern of unset memory by chance too often, but a word does not.
        if self.is_program() && ty.size() < 4 && self.is_named("%frame", address) {
            (trace, value) = (trace.with(Trace::HAS_WORD), Operand::of(self.temporary()?));
            self.emit(Kind::Load(Type::U32), value.reg, 4, &[Operand { constant: address.constant & !3, ..address }]);
        }
        self.emit(Kind::Load(ty), destination, align, &[address]);
        if self.is_program()
            && let Some(word) = self.word_of_last_bytes()?
        {
            (trace, value) = (trace.with(Trace::HAS_WORD), word);
        }
        if self.role == Some(Role::Runtime) {
            self.trace(Trace::of(Event::Observe), address, Operand::default());
        }
        self.trace_access(trace, address, value);
        Ok(())
    }

    /// GCC loads byte by byte what it does not know to be aligned, such as a gang's private array at -O0.
    fn word_of_last_bytes(&mut self) -> Parsed<Option<Operand>> {
        let loads = self.code.ops.iter().rev().take(16).filter(|op| matches!(op.kind, Kind::Load(_))).take(4);
        let bytes: Vec<_> = loads.filter(|op| matches!(op.kind, Kind::Load(Type::U8))).copied().collect();
        let follows = |[later, earlier]: &[Op; 2]| {
            let [later, earlier] = [later, earlier].map(|op| op.sources[0]);
            (later.reg, later.constant) == (earlier.reg, earlier.constant.wrapping_add(1))
        };
        if bytes.len() < 4 || !bytes.array_windows().all(follows) {
            return Ok(None);
        }
        let mut word = Operand::of(bytes[3].destination);
        for (byte, position) in bytes[..3].iter().rev().zip([8, 16, 24]) {
            word = self.computed(arithmetic::pack(position), &[word, Operand::of(byte.destination)])?;
        }
        Ok(Some(word))
    }

    /// GCC writes an atomic store with an untyped size, or as a plain one after a fence.
    pub(super) fn trace_store(&mut self, ty: Type, is_atomic: bool, address: Operand, value: Operand) {
        let mut earlier = self.code.ops.iter().rev().map(|op| op.kind);
        let is_other_access =
            |kind: &Kind| !matches!(kind, Kind::Compute(_) | Kind::Poll | Kind::Trace | Kind::Branch { .. });
        let follows_fence = self.role.is_some() && matches!(earlier.find(is_other_access), Some(Kind::Fence));
        let is_atomic = (is_atomic || follows_fence) && !self.is_named("%frame", address);
        self.trace_access(
            Trace::access(if is_atomic { Access::Atomic } else { Access::Write }, ty.size()),
            address,
            value,
        );
        if is_atomic && self.synchronises() && !self.is_named("%sspslot", address) {
            self.trace(Trace::of(Event::Release), address, Operand::default());
        }
    }

    pub(super) fn trace_atomic(&mut self, ty: Type, address: Operand) {
        self.trace_access(Trace::access(Access::Atomic, ty.size()), address, Operand::default());
        self.code.synchronises = self.synchronises();
    }

    /// Fills what a function has just added to its soft stack with the pattern of unset memory. In a `simd` loop the stack
    /// is in local memory, which is filled as a whole.
    pub(super) fn fill_soft_stack(&mut self, pointer: Reg) -> Parsed {
        /// No stack is as large.
        const FAR: u64 = 1 << 30;
        let Some(Argument::Register(top)) = self.scopes.find("%sspprev").filter(|_| self.is_program()) else {
            return Ok(());
        };
        let (pointer, is_first) = (Operand::of(pointer), self.filled_stack.is_none());
        let filled = match self.filled_stack {
            Some(filled) => filled,
            None => self.temporary()?,
        };
        self.filled_stack = Some(filled);
        if is_first {
            self.compute(arithmetic::copy(), filled, &[Operand::of(top)]);
        }
        let floor = self.source(&Argument::Special(Special::StackFloor), Type::U64)?;
        let (start, mut exits) = (self.code.ops.len() as u32, Vec::new());
        let next = self.computed(operation("sub.u64"), &[Operand::of(filled), Operand::constant(8)])?;
        for lowest in [floor, pointer] {
            let height = self.computed(operation("sub.u64"), &[next, lowest])?;
            let is_above = self.computed(operation("setp.lt.u64"), &[height, Operand::constant(FAR)])?;
            exits.push(self.code.ops.len());
            self.emit(Kind::Branch { when: false, target: 0 }, SINK, NO_JOIN, &[is_above]);
        }
        self.emit(Kind::Store(Type::U64), SINK, 8, &[next, Operand::constant(FRESH)]);
        self.compute(arithmetic::copy(), filled, &[next]);
        self.emit(Kind::Jump { target: start }, SINK, 0, &[]);
        exits.into_iter().for_each(|exit| self.aim(exit, self.code.ops.len() as u32));
        self.compute(arithmetic::copy(), filled, &[pointer]);
        Ok(())
    }
}
