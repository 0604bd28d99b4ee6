//! Reads an instruction's arguments, and turns them into operands.

use super::Decoder;
use crate::arithmetic;
use crate::code::{Kind, Operand, Reg, SINK, Special};
use crate::limits::WARP_SIZE;
use crate::syntax::{Literal, Parsed, Space, Token, Type};

#[derive(Clone, Debug)]
pub enum Argument<'a> {
    Register(Reg),
    /// A `.param` variable, which lives in a register too.
    Parameter(Reg),
    /// `!p`
    Negated(Reg),
    /// `d|p`
    Pair(Reg, Reg),
    Literal(Literal),
    Special(Special),
    /// A variable's address in its space, or a function's.
    Address(Operand, Option<Space>),
    /// `[address]`, with the space of the variable that it names.
    Memory(Operand, Option<Space>),
    /// `{a, b}`, `(a, b)` or a vector register.
    List(Vec<Argument<'a>>),
    /// A label, unless it is a mistake.
    Unknown(&'a str),
}

fn component(name: &str) -> Option<u8> {
    ["x", "y", "z", "w"].iter().position(|&axis| axis == name).map(|index| index as u8)
}

fn special(name: &str) -> Option<Special> {
    let (name, axis) = name.split_once('.').map_or((name, None), |(name, axis)| (name, Some(component(axis))));
    Some(match (name, axis) {
        ("%tid", Some(Some(axis @ 0..3))) => Special::Thread(axis),
        ("%ntid", Some(Some(axis @ 0..3))) => Special::BlockSize(axis),
        ("%ctaid", Some(Some(axis @ 0..3))) => Special::Block(axis),
        ("%nctaid", Some(Some(axis @ 0..3))) => Special::GridSize(axis),
        ("%laneid", None) => Special::Lane,
        ("%warpid", None) => Special::Warp,
        ("%smid", None) => Special::Multiprocessor,
        ("%dynamic_smem_size", None) => Special::DynamicSharedSize,
        ("%clock" | "%clock64" | "%globaltimer", None) => Special::Clock,
        _ => return None,
    })
}

impl<'a> Decoder<'a> {
    pub(super) fn argument(&mut self) -> Parsed<Argument<'a>> {
        let close = match self.lexer.peek() {
            Token::Mark(b'{') => b'}',
            Token::Mark(b'(') => b')',
            Token::Mark(b'[') => return self.memory(),
            _ => return self.scalar_argument(),
        };
        self.lexer.advance();
        let mut items = Vec::new();
        while !self.lexer.take_mark(close) {
            if !items.is_empty() {
                self.lexer.mark(b',')?;
            }
            items.push(self.scalar_argument()?);
        }
        Ok(Argument::List(items))
    }

    fn memory(&mut self) -> Parsed<Argument<'a>> {
        self.lexer.mark(b'[')?;
        let (base, offset) = (self.scalar_argument()?, self.lexer.offset()?);
        self.lexer.mark(b']')?;
        match base {
            Argument::Parameter(_) if offset == 0 => Ok(base),
            Argument::Parameter(_) => Err(self.error("only whole scalar parameters are supported")),
            Argument::Address(address, space) => Ok(Argument::Memory(address.plus(offset), space)),
            _ => Ok(Argument::Memory(self.source(&base, Type::U64)?.plus(offset), None)),
        }
    }

    fn scalar_argument(&mut self) -> Parsed<Argument<'a>> {
        if self.lexer.take_mark(b'!') {
            return Ok(Argument::Negated(self.register()?));
        }
        if !matches!(self.lexer.peek(), Token::Word(_)) {
            return self.lexer.literal().map(Argument::Literal);
        }
        let name = self.lexer.word()?;
        Ok(match self.named(name) {
            Argument::Address(address, space) => Argument::Address(address.plus(self.lexer.offset()?), space),
            Argument::Register(first) if self.lexer.take_mark(b'|') => Argument::Pair(first, self.register()?),
            // No label has an offset.
            unknown @ Argument::Unknown(_) if self.lexer.offset()? != 0 => return self.misfit(&unknown, "an address"),
            other => other,
        })
    }

    pub(super) fn register(&mut self) -> Parsed<Reg> {
        let name = self.lexer.word()?;
        let argument = self.named(name);
        self.destination(&argument)
    }

    pub(super) fn symbol(&mut self, name: &str) -> Option<Argument<'a>> {
        let (address, space) = (self.resolve)(name)?;
        Some(Argument::Address(Operand::constant(address), space))
    }

    fn named(&mut self, name: &'a str) -> Argument<'a> {
        let element = || {
            let (vector, axis) = name.split_once('.')?;
            let Argument::List(elements) = self.scopes.find(vector)? else { return None };
            elements.get(usize::from(component(axis)?)).cloned()
        };
        let predefined = || match name {
            "_" => Some(Argument::Register(SINK)),
            "WARP_SZ" => Some(Argument::Literal(Literal::Integer(WARP_SIZE as u64))),
            _ => special(name).map(Argument::Special),
        };
        let found = self.scopes.find(name).or_else(element).or_else(predefined);
        found
            .or_else(|| self.symbol(name).inspect(|_| self.last_symbol = Some(name)))
            .unwrap_or(Argument::Unknown(name))
    }

    fn misfit<T>(&self, argument: &Argument, wanted: &str) -> Parsed<T> {
        Err(self.error(match argument {
            Argument::Unknown(name) => format!("`{name:.200}` is not declared"),
            _ => format!("expected {wanted}"),
        }))
    }

    pub(super) fn destination(&self, argument: &Argument) -> Parsed<Reg> {
        match *argument {
            Argument::Register(reg) => Ok(reg),
            _ => self.misfit(argument, "a register"),
        }
    }

    /// The two destinations of `d|p`, or `d` and the sink.
    pub(super) fn destinations(&self, argument: &Argument) -> Parsed<(Reg, Reg)> {
        match *argument {
            Argument::Pair(first, second) => Ok((first, second)),
            _ => Ok((self.destination(argument)?, SINK)),
        }
    }

    pub(super) fn source(&mut self, argument: &Argument, ty: Type) -> Parsed<Operand> {
        match *argument {
            Argument::Register(reg) => Ok(Operand::of(reg)),
            Argument::Literal(literal) => Ok(Operand::constant(literal.bits(ty))),
            Argument::Address(address, _) => Ok(address),
            Argument::Negated(reg) => self.computed(arithmetic::not(), &[Operand::of(reg)]),
            Argument::Special(special) => {
                let value = self.temporary()?;
                self.emit(Kind::Special(special), value, 0, &[]);
                Ok(Operand::of(value))
            }
            _ => self.misfit(argument, "a value"),
        }
    }

    /// The `count` elements of a vector, or the one argument itself.
    pub(super) fn elements<'b>(&self, argument: &'b Argument<'a>, count: usize) -> Parsed<&'b [Argument<'a>]> {
        match argument {
            Argument::List(items) if items.len() == count => Ok(items),
            _ if count == 1 => Ok(std::slice::from_ref(argument)),
            _ => self.misfit(argument, &format!("a vector of {count}")),
        }
    }

    /// The generic address that `[...]` names, for an instruction on this space.
    pub(super) fn address(&self, argument: &Argument, space: Option<Space>) -> Parsed<Operand> {
        match *argument {
            Argument::Memory(address, own) => Ok(address.plus(space.or(own).map_or(0, crate::memory::window))),
            _ => self.misfit(argument, "an address in brackets"),
        }
    }
}
