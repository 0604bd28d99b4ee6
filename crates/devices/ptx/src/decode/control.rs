//! Lowers calls, and the instructions with which threads work together.

use super::operand::Argument;
use super::{Decoder, Instruction, operation};
use crate::code::{Arrival, Kind, NO_JOIN, Operand, SINK, Shuffle, Special, Vote};
use crate::races::Role;
use crate::races::trace::Event;
use crate::syntax::{Literal, Parsed, Type};

const ALL_LANES: u64 = u32::MAX as u64;

impl<'a> Decoder<'a> {
    pub(super) fn simple(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let modifiers = &mut instruction.modifiers;
        match (instruction.name, instruction.arguments) {
            ("ret", []) => {
                modifiers.take("uni");
                self.emit(Kind::Return, SINK, 0, &[]);
            }
            ("exit", []) => self.emit(Kind::Exit, SINK, 0, &[]),
            ("trap", []) => self.emit(Kind::Trap, SINK, 0, &[]),
            ("membar" | "fence", []) if modifiers.take_any(&["cta", "gl", "gpu", "sys"]).is_some() => {
                modifiers.take_any(&["sc", "acq_rel"]);
                self.emit(Kind::Fence, SINK, 0, &[]);
                self.trace_event(Event::Fence);
                self.emit(Kind::Poll, SINK, 0, &[]);
            }
            // A sleep may be as short as zero.
            ("nanosleep", [_]) if modifiers.take("u32") => self.emit(Kind::Poll, SINK, 0, &[]),
            ("activemask", [mask]) if modifiers.take("b32") => {
                self.emit(Kind::Special(Special::ActiveLanes), self.destination(mask)?, 0, &[]);
            }
            _ => return Err(self.unknown(instruction)),
        }
        Ok(())
    }

    /// `call (result), function, (arguments), prototype`, where only the function is always there.
    pub(super) fn call(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        instruction.modifiers.take("uni");
        let (results, rest) = match instruction.arguments {
            [Argument::List(results), rest @ ..] => (&results[..], rest),
            all => (&[][..], all),
        };
        let (function, arguments) = match rest {
            [function] | [function, Argument::Unknown(_)] => (function, &[][..]),
            [function, Argument::List(arguments)] | [function, Argument::List(arguments), Argument::Unknown(_)] => {
                (function, &arguments[..])
            }
            _ => return Err(self.error("expected `call (result), function, (arguments)`")),
        };
        let result = match *results {
            [] => SINK,
            [Argument::Parameter(reg) | Argument::Register(reg)] => reg,
            _ => return Err(self.error("a call's result goes to one declared parameter")),
        };
        let is_traced = self.last_symbol.take().is_some_and(|name| Role::of_library(name) == Role::MemoryRoutine);
        let mut operand = |argument: &Argument| match *argument {
            Argument::Parameter(reg) => Ok(Operand::of(reg)),
            _ => self.source(argument, Type::U64),
        };
        let function = operand(function)?;
        let arguments = arguments.iter().map(operand).collect::<Parsed<_>>()?;
        if is_traced {
            self.trace_event(Event::Call);
        }
        self.emit(Kind::Call, result, self.code.arguments.len() as u32, &[function]);
        self.code.arguments.push(arguments);
        if is_traced {
            self.trace_event(Event::Return);
        }
        Ok(())
    }

    pub(super) fn stack(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        if !instruction.modifiers.take("u64") {
            return Err(self.unknown(instruction));
        }
        let (destination, size, align) = match (instruction.name, instruction.arguments) {
            ("stackrestore", [top]) => {
                let top = self.source(top, Type::U64)?;
                self.emit(Kind::StackRestore, SINK, 0, &[top]);
                return Ok(());
            }
            ("stacksave", [top]) => (top, Operand::constant(0), 1),
            ("alloca", [address, size]) => (address, self.source(size, Type::U64)?, 8),
            ("alloca", [address, size, Argument::Literal(Literal::Integer(align @ ..=0x80_0000))])
                if align.is_power_of_two() =>
            {
                (address, self.source(size, Type::U64)?, *align as u32)
            }
            _ => return Err(self.unknown(instruction)),
        };
        self.emit(Kind::Alloca, self.destination(destination)?, align, &[size]);
        Ok(())
    }

    /// GCC keeps an OpenMP thread's stack in global memory, next to other threads', and never checks it. A function
    /// that uses it declares `%sspslot`, and has the stack pointer in `%stack`.
    pub(super) fn check_soft_stack(&mut self, instruction: &Instruction<'a, '_>) -> Parsed {
        /// In a `simd` loop the pointer is in local memory, which is farther than this from any other.
        const FAR: u64 = 1 << 40;
        let ("sub" | "add" | "and" | "mov", [Argument::Register(written), ..]) =
            (instruction.name, instruction.arguments)
        else {
            return Ok(());
        };
        if self.soft_stack_pointer != Some(*written) || self.scopes.find("%sspslot").is_none() {
            return Ok(());
        }
        let floor = self.source(&Argument::Special(Special::StackFloor), Type::U64)?;
        let excess = self.computed(operation("sub.u64"), &[floor, Operand::of(*written)])?;
        let excess = self.computed(operation("sub.u64"), &[excess, Operand::constant(1)])?;
        let overflows = self.computed(operation("setp.lt.u64"), &[excess, Operand::constant(FAR)])?;
        let target = self.code.ops.len() as u32 + 2;
        self.emit(Kind::Branch { when: false, target }, SINK, NO_JOIN, &[overflows]);
        self.emit(Kind::SoftStackOverflow, SINK, 0, &[]);
        self.fill_soft_stack(*written)
    }

    /// Splits off the mask of a `.sync` form, whose lanes wait for each other first.
    fn members<'b>(&mut self, instruction: &mut Instruction<'a, 'b>) -> Parsed<(Operand, &'b [Argument<'a>])> {
        match instruction.arguments.split_last().filter(|_| instruction.modifiers.take("sync")) {
            Some((members, rest)) => {
                let members = self.source(members, Type::U32)?;
                self.emit(Kind::Converge, SINK, 0, &[members]);
                Ok((members, rest))
            }
            None => Ok((Operand::constant(ALL_LANES), instruction.arguments)),
        }
    }

    pub(super) fn shuffle(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let mode = instruction
            .modifiers
            .take_index(&["up", "down", "bfly", "idx"])
            .filter(|_| instruction.modifiers.take("b32"));
        let (Some(mode), (_, [destination, value, lane, bounds])) = (mode, self.members(instruction)?) else {
            return Err(self.unknown(instruction));
        };
        let mode = [Shuffle::Up, Shuffle::Down, Shuffle::Butterfly, Shuffle::Index][mode as usize];
        let (destination, in_range) = self.destinations(destination)?;
        let sources = [self.source(value, Type::U32)?, self.source(lane, Type::U32)?, self.source(bounds, Type::U32)?];
        self.emit(Kind::Shuffle(mode), destination, in_range, &sources);
        if matches!(mode, Shuffle::Butterfly) {
            self.trace_event(Event::LanesCombine);
        }
        Ok(())
    }

    pub(super) fn vote(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        let mode =
            match (instruction.modifiers.take_any(&["all", "any", "uni", "ballot"]), instruction.modifiers.take_type())
            {
                (Some("all"), Some(Type::Pred)) => Vote::All,
                (Some("any"), Some(Type::Pred)) => Vote::Any,
                (Some("uni"), Some(Type::Pred)) => Vote::Uniform,
                (Some("ballot"), Some(Type::U32)) => Vote::Ballot,
                _ => return Err(self.unknown(instruction)),
            };
        let (members, [destination, predicate]) = self.members(instruction)? else {
            return Err(self.miscounted(instruction));
        };
        let predicate = self.source(predicate, Type::Pred)?;
        self.emit(Kind::Vote(mode), self.destination(destination)?, 0, &[predicate, members]);
        self.trace_event(Event::LanesCombine);
        Ok(())
    }

    pub(super) fn barrier(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        if instruction.modifiers.take("warp") {
            let is_plain = instruction.arguments.len() == 1 && self.members(instruction)?.1.is_empty();
            self.trace_event(Event::LanesMeet);
            return if is_plain { Ok(()) } else { Err(self.unknown(instruction)) };
        }
        let modifiers = &mut instruction.modifiers;
        modifiers.take("cta");
        modifiers.take("aligned");
        let action = modifiers.take_any(&["sync", "arrive", "red"]);
        let arrival = match (action, modifiers.take_any(&["popc", "and", "or"]), modifiers.take_type()) {
            (Some("sync"), None, None) => Arrival::Wait,
            (Some("arrive"), None, None) => Arrival::Continue,
            (Some("red"), Some("popc"), Some(Type::U32)) => Arrival::Count,
            (Some("red"), Some("and"), Some(Type::Pred)) => Arrival::And,
            (Some("red"), Some("or"), Some(Type::Pred)) => Arrival::Or,
            _ => return Err(self.unknown(instruction)),
        };
        let (destination, rest, predicate) = match instruction.arguments {
            [result, rest @ .., predicate] if action == Some("red") => {
                (self.destination(result)?, rest, self.source(predicate, Type::Pred)?)
            }
            all => (SINK, all, Operand::default()),
        };
        let (barrier, threads) = match rest {
            [barrier] if arrival != Arrival::Continue => (barrier, Operand::default()),
            [barrier, threads] => (barrier, self.source(threads, Type::U32)?),
            _ => return Err(self.miscounted(instruction)),
        };
        let barrier = self.source(barrier, Type::U32)?;
        self.emit(Kind::Converge, SINK, 0, &[Operand::constant(ALL_LANES)]);
        self.emit(Kind::Barrier(arrival), destination, 0, &[barrier, threads, predicate]);
        Ok(())
    }
}
