//! Lowers the instructions that compute and move data.

use super::operand::Argument;
use super::{Decoder, Instruction, Modifiers, vector_width};
use crate::arithmetic::{self, Operation};
use crate::code::{Kind, Operand, Reg, SINK};
use crate::memory::window;
use crate::syntax::{Parsed, Space, Type};

const SCOPES: [&str; 3] = ["cta", "gpu", "sys"];

/// What `ld` and `st` have in common.
struct Transfer {
    ty: Type,
    count: usize,
    space: Option<Space>,
    is_parameter: bool,
    /// Its modifiers say that another thread may write the place meanwhile.
    synchronises: bool,
}

impl Transfer {
    /// Every access here is coherent and ordered, so the modifiers that ask for that or allow less need no code.
    fn take(modifiers: &mut Modifiers) -> Option<Transfer> {
        let ty = modifiers.take_type().filter(|&ty| ty != Type::Pred)?;
        let (space, is_parameter) = (modifiers.take_with(Space::named), modifiers.take("param"));
        let synchronises = modifiers.take_any(&["volatile", "relaxed", "acquire", "release", "cg", "cv"]).is_some();
        modifiers.take_any(&SCOPES);
        while modifiers.take_any(&["weak", "ca", "cs", "lu", "nc", "wb", "wt"]).is_some() {}
        Some(Transfer { ty, count: modifiers.take_with(vector_width).unwrap_or(1), space, is_parameter, synchronises })
    }

    fn bytes(&self) -> usize {
        usize::from(self.ty.size()) * self.count
    }

    /// Each element's offset and alignment: the first answers for the whole vector's.
    fn parts(&self) -> impl Iterator<Item = (u64, u32)> + use<> {
        let (size, count) = (u32::from(self.ty.size()), self.count as u32);
        (0..count).map(move |index| (u64::from(index * size), if index == 0 { size * count } else { size }))
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn arithmetic(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let operation = arithmetic::select(instruction.name, &mut instruction.modifiers)
            .ok_or_else(|| self.unknown(instruction))?;
        match instruction.arguments {
            [destination, inputs @ ..] if inputs.len() == operation.inputs.len() => {
                self.apply(operation, self.destination(destination)?, inputs, &mut instruction.modifiers)
            }
            _ => Err(self.miscounted(instruction)),
        }
    }

    /// `.ftz` and `.sat` become operations of their own around the plain one.
    fn apply(
        &mut self,
        operation: Operation,
        destination: Reg,
        inputs: &[Argument],
        modifiers: &mut Modifiers,
    ) -> Parsed {
        let flushes = (operation.output == Type::F32 || operation.inputs.contains(&Type::F32)) && modifiers.take("ftz");
        let mut sources = [Operand::default(); 3];
        for ((source, input), &ty) in sources.iter_mut().zip(inputs).zip(operation.inputs) {
            *source = self.source(input, ty)?;
            if flushes && ty == Type::F32 {
                *source = self.computed(arithmetic::flush_subnormal(), &[*source])?;
            }
        }
        self.compute(operation, destination, &sources);
        if flushes && operation.output == Type::F32 {
            self.compute(arithmetic::flush_subnormal(), destination, &[Operand::of(destination)]);
        }
        if let Some(saturate) = arithmetic::saturate(operation.output).filter(|_| modifiers.take("sat")) {
            self.compute(saturate, destination, &[Operand::of(destination)]);
        }
        Ok(())
    }

    pub(super) fn compare(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let modifiers = &mut instruction.modifiers;
        let value_type = if instruction.name == "set" { modifiers.take_type() } else { None };
        let combine = modifiers
            .take_any(&["and", "or", "xor"])
            .and_then(|name| arithmetic::select(name, &mut Modifiers::split(".pred").1));
        let test = arithmetic::select("setp", modifiers).ok_or_else(|| self.unknown(instruction))?;
        let arguments: &[_] =
            if combine.is_some() { self.arguments::<4>(instruction)? } else { self.arguments::<3>(instruction)? };
        let (destination, opposite) = self.destinations(&arguments[0])?;
        if value_type.is_none() && combine.is_none() && opposite == SINK {
            return self.apply(test, destination, &arguments[1..3], &mut instruction.modifiers);
        }

        let holds = self.temporary()?;
        self.apply(test, holds, &arguments[1..3], &mut instruction.modifiers)?;
        let mut results = vec![(destination, Operand::of(holds))];
        if opposite != SINK {
            results.push((opposite, self.computed(arithmetic::not(), &[Operand::of(holds)])?));
        }
        if let Some(combine) = combine {
            let other = self.source(&arguments[3], Type::Pred)?;
            for (_, result) in &mut results {
                *result = self.computed(combine, &[*result, other])?;
            }
        }
        let truth = match value_type {
            None => 1,
            Some(Type::F32) => 1f32.to_bits(),
            Some(Type::U32 | Type::S32) => u32::MAX,
            Some(_) => return Err(self.unknown(instruction)),
        };
        for (destination, result) in results {
            self.compute(
                arithmetic::choose(Type::U32),
                destination,
                &[Operand::constant(truth.into()), Operand::constant(0), result],
            );
        }
        Ok(())
    }

    pub(super) fn mov(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let ty = instruction.modifiers.take_type().ok_or_else(|| self.unknown(instruction))?;
        let count = instruction.modifiers.take_with(vector_width).unwrap_or(1);
        let [destination, source] = self.arguments(instruction)?;
        let positions = |parts: &[Argument]| (0..).step_by(usize::from(ty.size()) * 8 / parts.len());
        match (destination, source, count) {
            (Argument::List(parts), _, 1) if matches!(parts.len(), 2 | 4) => {
                let whole = self.source(source, ty)?;
                for (part, position) in parts.iter().zip(positions(parts)) {
                    self.compute(arithmetic::unpack(position), self.destination(part)?, &[whole]);
                }
            }
            (_, Argument::List(parts), 1) if matches!(parts.len(), 2 | 4) => {
                let mut whole = self.source(&parts[0], Type::U64)?;
                let destination = self.destination(destination)?;
                for (part, position) in parts.iter().zip(positions(parts)).skip(1) {
                    let part = self.source(part, Type::U64)?;
                    self.compute(arithmetic::pack(position), destination, &[whole, part]);
                    whole = Operand::of(destination);
                }
            }
            (_, &Argument::Special(special), 1) => {
                self.emit(Kind::Special(special), self.destination(destination)?, 0, &[])
            }
            (_, _, 1) => {
                let source = self.source(source, ty)?;
                self.compute(arithmetic::copy(), self.destination(destination)?, &[source]);
            }
            _ => {
                // All are read first, since a vector may be built from its own elements.
                let mut values = Vec::new();
                for source in self.elements(source, count)? {
                    let source = self.source(source, ty)?;
                    values.push(self.computed(arithmetic::copy(), &[source])?);
                }
                for (destination, value) in self.elements(destination, count)?.iter().zip(values) {
                    self.compute(arithmetic::copy(), self.destination(destination)?, &[value]);
                }
            }
        }
        Ok(())
    }

    pub(super) fn convert_address(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let modifiers = &mut instruction.modifiers;
        let (to_space, space, ty) = (modifiers.take("to"), modifiers.take_with(Space::named), modifiers.take_type());
        let (Some(space), Some(Type::U64)) = (space, ty) else { return Err(self.unknown(instruction)) };
        let [destination, source] = self.arguments(instruction)?;
        let shift = Operand::constant(if to_space { window(space).wrapping_neg() } else { window(space) });
        let source = self.source(source, Type::U64)?;
        self.compute(arithmetic::add_addresses(), self.destination(destination)?, &[source, shift]);
        Ok(())
    }

    /// Only the spaces that have a window of their own.
    pub(super) fn test_space(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let Some(space @ (Space::Local | Space::Shared)) = instruction.modifiers.take_with(Space::named) else {
            return Err(self.unknown(instruction));
        };
        let [destination, source] = self.arguments(instruction)?;
        let (source, shift) = (self.source(source, Type::U64)?, Operand::constant(window(space).wrapping_neg()));
        let offset = self.computed(arithmetic::add_addresses(), &[source, shift])?;
        let size = Operand::constant(crate::memory::WINDOW_SIZE);
        self.compute(super::operation("setp.lt.u64"), self.destination(destination)?, &[offset, size]);
        Ok(())
    }

    fn parameter(&self, argument: &Argument, transfer: &Transfer) -> Parsed<Reg> {
        match *argument {
            Argument::Parameter(reg) if transfer.count == 1 => Ok(reg),
            _ => Err(self.error("expected a scalar parameter in brackets")),
        }
    }

    pub(super) fn load(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let transfer = Transfer::take(&mut instruction.modifiers).ok_or_else(|| self.unknown(instruction))?;
        let [destination, place] = self.arguments(instruction)?;
        if transfer.is_parameter {
            let extend = arithmetic::extension(transfer.ty).ok_or_else(|| self.unknown(instruction))?;
            self.compute(extend, self.destination(destination)?, &[Operand::of(self.parameter(place, &transfer)?)]);
            return Ok(());
        }
        let mut address = self.address(place, transfer.space)?;
        self.count_request(address, transfer.bytes());
        let (destinations, base) = (self.elements(destination, transfer.count)?, address.reg);
        let needs_address_later = transfer.count > 1 || self.role.is_some();
        if needs_address_later
            && destinations.iter().any(|part| matches!(*part, Argument::Register(reg) if reg == base))
        {
            address = self.computed(arithmetic::copy(), &[Operand::of(base)])?.plus(address.constant);
        }
        for (destination, (offset, align)) in destinations.iter().zip(transfer.parts()) {
            self.traced_load(transfer.ty.in_memory(), self.destination(destination)?, align, address.plus(offset))?;
        }
        if transfer.synchronises {
            self.emit(Kind::Poll, SINK, 0, &[]);
        }
        Ok(())
    }

    pub(super) fn store(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let transfer =
            Transfer::take(&mut instruction.modifiers).filter(|transfer| transfer.space != Some(Space::Const));
        let transfer = transfer.ok_or_else(|| self.unknown(instruction))?;
        let [place, value] = self.arguments(instruction)?;
        if transfer.is_parameter {
            let value = self.source(value, transfer.ty)?;
            self.compute(arithmetic::copy(), self.parameter(place, &transfer)?, &[value]);
            return Ok(());
        }
        let (address, is_atomic) = (self.address(place, transfer.space)?, instruction.opcode.contains(".b"));
        self.count_request(address, transfer.bytes());
        for (value, (offset, align)) in self.elements(value, transfer.count)?.iter().zip(transfer.parts()) {
            let value = self.source(value, transfer.ty)?;
            self.trace_store(transfer.ty, is_atomic, address.plus(offset), value);
            self.emit(Kind::Store(transfer.ty.in_memory()), SINK, align, &[address.plus(offset), value]);
        }
        Ok(())
    }

    pub(super) fn atomic(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let modifiers = &mut instruction.modifiers;
        modifiers.take_any(&["relaxed", "acquire", "release", "acq_rel"]);
        modifiers.take_any(&SCOPES);
        let space = modifiers.take_any(&["global", "shared"]).and_then(Space::named);
        let ty = modifiers.take_type().filter(|ty| ty.size() > 1);
        let update = modifiers.take_with(|name| arithmetic::atomic(name, ty?));
        let (ty, update) = ty.zip(update).ok_or_else(|| self.unknown(instruction))?;
        let (destination, rest) = match instruction.arguments {
            [first, rest @ ..] if instruction.name == "atom" => (self.destination(first)?, rest),
            all => (SINK, all),
        };
        if rest.len() != update.inputs.len() {
            return Err(self.miscounted(instruction));
        }
        let mut sources = vec![self.address(&rest[0], space)?];
        for operand in &rest[1..] {
            sources.push(self.source(operand, ty)?);
        }
        self.count_request(sources[0], ty.size().into());
        self.trace_atomic(ty, sources[0]);
        self.emit(Kind::Atomic(ty, update.scalar), destination, ty.size().into(), &sources);
        self.emit(Kind::Poll, SINK, 0, &[]);
        Ok(())
    }
}
