//! Values as sums of unknowns with constant factors, modulo their width.

use std::ops::RangeInclusive;

use crate::ir::{Instruction, width};

/// A value that an instruction made, or found in a register.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unknown {
    pub number: u32,
    pub is_team: bool,
}

/// A predicate has no bits, and is 0 or 1.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub bits: u32,
    pub terms: Vec<(Unknown, i64)>,
    pub constant: i64,
}

impl Form {
    pub fn number(bits: u32, constant: i64) -> Self {
        Self { bits, terms: Vec::new(), constant }.wrapped(bits)
    }

    pub fn unknown(bits: u32, unknown: Unknown) -> Self {
        Self { bits, terms: vec![(unknown, 1)], constant: 0 }
    }

    /// An immediate operand. A floating-point one stands for its bits, if it has `kind`'s width.
    pub fn parse(kind: &str, text: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok().map(u64::cast_signed);
        let value = match (kind, text.split_at_checked(2)) {
            ("f64", Some(("0d", digits))) | ("f32", Some(("0f", digits))) => hex(digits)?,
            _ if kind.starts_with('f') => return None,
            (_, Some(("0x", digits))) => hex(digits)?,
            _ if text.starts_with('0') && text != "0" => return None,
            _ => text.parse().ok()?,
        };
        Some(Self::number(width(kind), value))
    }

    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    fn wrapped(mut self, bits: u32) -> Self {
        let wrap = |value: i64| if bits == 0 { value & 1 } else { value << (64 - bits) >> (64 - bits) };
        self.terms.iter_mut().for_each(|term| term.1 = wrap(term.1));
        self.terms.retain(|term| term.1 != 0);
        Self { bits, terms: self.terms, constant: wrap(self.constant) }
    }

    /// `self + factor * other`
    fn plus(&self, factor: i64, other: &Self) -> Self {
        let mut sum = self.clone();
        for &(unknown, weight) in &other.terms {
            match sum.terms.binary_search_by_key(&unknown, |term| term.0) {
                Ok(at) => sum.terms[at].1 = sum.terms[at].1.wrapping_add(weight.wrapping_mul(factor)),
                Err(at) => sum.terms.insert(at, (unknown, weight.wrapping_mul(factor))),
            }
        }
        sum.constant = sum.constant.wrapping_add(other.constant.wrapping_mul(factor));
        sum.wrapped(self.bits)
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let (factor, form) = other.as_number().zip(Some(self)).or(self.as_number().zip(Some(other)))?;
        Some(Self::number(self.bits, 0).plus(factor, form))
    }

    /// What the sum can be if it is not wrapped.
    fn range(&self) -> Option<RangeInclusive<i128>> {
        let spread = match self.terms[..] {
            [] => 0,
            [(Unknown { is_team: true, .. }, factor)] => i128::from(factor) * i128::from(crate::schedule::MOST_TEAMS),
            _ => return None,
        };
        Some(i128::from(self.constant) + spread.min(0)..=i128::from(self.constant) + spread.max(0))
    }

    /// The same in 64 bits, if it is known not to have wrapped when read as `kind`.
    fn extended(&self, kind: &str) -> Option<Self> {
        let (range, limit) = (self.range()?, 1i128 << (self.bits.checked_sub(1)?));
        let least = if kind.starts_with('s') { -limit } else { 0 };
        (least <= *range.start() && *range.end() < limit).then(|| Self { bits: 64, ..self.clone() })
    }

    fn compare(&self, relation: &str, kind: &str, other: &Self) -> Option<bool> {
        let difference = self.plus(-1, other);
        let range = match (difference.as_number(), relation) {
            (Some(0), _) | (Some(_), "eq" | "ne") => difference.range()?,
            _ => {
                // Half of 64 bits cannot wrap in a difference.
                let halves = [self.extended(kind)?, other.extended(kind)?];
                let is_small = |it: RangeInclusive<i128>| it.start().abs().max(it.end().abs()) < 1 << 62;
                halves
                    .iter()
                    .all(|it| it.range().is_some_and(is_small))
                    .then(|| halves[0].plus(-1, &halves[1]).range())??
            }
        };
        let holds = |sign: i128| match relation {
            "eq" => Some(sign == 0),
            "ne" => Some(sign != 0),
            "lt" | "lo" => Some(sign < 0),
            "le" | "ls" => Some(sign <= 0),
            "gt" | "hi" => Some(sign > 0),
            "ge" | "hs" => Some(sign >= 0),
            _ => None,
        };
        let mut outcomes = (range.start().signum()..=range.end().signum()).map(holds);
        let first = outcomes.next()??;
        outcomes.all(|it| it == Some(first)).then_some(first)
    }

    /// The result of an instruction, in a register of `bits` bits. `inputs` are its other operands.
    pub fn of(it: &Instruction, bits: u32, inputs: &[Self]) -> Option<Self> {
        let (kind, parts) = (it.kind(), Vec::from_iter(it.opcode.split('.')));
        let is_integer = |kind: &str| kind.starts_with(['u', 's', 'b']) && width(kind) > 0;
        let is_whole = |form: &Self| form.bits == width(kind);
        let form = match (&parts[..], inputs) {
            (["mov", _], [a]) if is_whole(a) => a.clone(),
            (["selp", _], [a, b, choice]) => if choice.as_number()? != 0 { a } else { b }.clone(),
            _ if !is_integer(kind) || !inputs.first().is_some_and(is_whole) => return None,
            (["cvt", to, _], [a]) if is_integer(to) && width(to) == bits => {
                if bits <= a.bits { a.clone() } else { a.extended(kind)? }.wrapped(bits)
            }
            (["setp", relation, _], [a, b]) => Self::number(0, a.compare(relation, kind, b)?.into()),
            (["add", _], [a, b]) => a.plus(1, b),
            (["sub", _], [a, b]) => a.plus(-1, b),
            (["neg", _], [a]) => Self::number(bits, 0).plus(-1, a),
            (["not", _], [a]) => Self::number(bits, -1).plus(-1, a),
            (["mul", "lo", _], [a, b]) => a.times(b)?,
            (["mul", "wide", _], [a, b]) => a.extended(kind)?.times(&b.extended(kind)?)?.wrapped(bits),
            (["mad", "lo", _], [a, b, c]) => a.times(b)?.plus(1, c),
            (["shl", _], [a, b]) => {
                a.times(&Self::number(64, 1 << b.as_number().filter(|it| (0..32).contains(it))?))?
            }
            ([name, _], [a, b]) => {
                // For numbers that are not negative, signs do not matter.
                let [a, b] = [a, b].map(|it| it.as_number().filter(|&it| it >= 0));
                let (a, b) = (a?, b?);
                let value = match *name {
                    "and" => a & b,
                    "or" => a | b,
                    "xor" => a ^ b,
                    "shr" => a >> b.min(63),
                    "div" => a.checked_div(b)?,
                    "rem" => a.checked_rem(b)?,
                    _ => return None,
                };
                Self::number(bits, value)
            }
            _ => return None,
        };
        (form.bits == bits).then_some(form)
    }
}
