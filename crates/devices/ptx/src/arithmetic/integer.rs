//! Integer, bit and predicate instructions.

use super::{Opcode, Operation, for_type, formula};
use crate::decode::Modifiers;
use crate::syntax::Type;

macro_rules! integer {
    ($ty:expr, $($formula:tt)+) => {
        for_type!($ty, T in [u16, u32, u64, i16, i32, i64], formula!($($formula)+))
    };
}

macro_rules! logic {
    ($ty:expr, $($formula:tt)+) => {
        for_type!($ty, T in [bool, u16, u32, u64], formula!($($formula)+))
    };
}

macro_rules! words {
    ($ty:expr, $($formula:tt)+) => {
        for_type!($ty, T in [u32, u64, i32, i64], formula!($($formula)+))
    };
}

pub fn select(name: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match name {
        "add" if ty == Type::S32 && modifiers.take("sat") => formula!(|a: i32, b: i32| -> i32 { a.saturating_add(b) }),
        "sub" if ty == Type::S32 && modifiers.take("sat") => formula!(|a: i32, b: i32| -> i32 { a.saturating_sub(b) }),
        "mul" | "mad" => multiply(name == "mad", ty, modifiers)?,
        "setp" => compare(ty, modifiers)?,
        _ => plain(name, ty, modifiers)?.known_as(Opcode::named(name)),
    })
}

fn plain(name: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match name {
        "add" => integer!(ty, |a: T, b: T| -> T { a.wrapping_add(b) }),
        "sub" => integer!(ty, |a: T, b: T| -> T { a.wrapping_sub(b) }),
        // PTX leaves division by zero to the machine, and it does not trap.
        "div" => integer!(ty, |a: T, b: T| -> T { if b == 0 { !0 } else { a.wrapping_div(b) } }),
        "rem" => integer!(ty, |a: T, b: T| -> T { if b == 0 { !0 } else { a.wrapping_rem(b) } }),
        "min" => integer!(ty, |a: T, b: T| -> T { a.min(b) }),
        "max" => integer!(ty, |a: T, b: T| -> T { a.max(b) }),
        "abs" => for_type!(ty, T in [i16, i32, i64], formula!(|a: T| -> T { a.wrapping_abs() })),
        "neg" => for_type!(ty, T in [i16, i32, i64], formula!(|a: T| -> T { a.wrapping_neg() })),
        "sad" => integer!(ty, |a: T, b: T, c: T| -> T { c.wrapping_add(a.abs_diff(b) as T) }),
        "vadd" | "vsub" => {
            // Only the form with which GCC adds three values.
            let is_plain = [Some(ty), modifiers.take_type(), modifiers.take_type()] == [Some(Type::U32); 3];
            match (is_plain && modifiers.take("add")).then_some(name)? {
                "vadd" => formula!(|a: u32, b: u32, c: u32| -> u32 { a.wrapping_add(b).wrapping_add(c) }),
                _ => formula!(|a: u32, b: u32, c: u32| -> u32 { a.wrapping_sub(b).wrapping_add(c) }),
            }
        }
        _ => bits(name, ty, modifiers)?,
    })
}

fn multiply(adds: bool, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    macro_rules! wide {
        ($narrow:ty, $wide:ty) => {
            if adds {
                formula!(|a: $narrow, b: $narrow, c: $wide| -> $wide { (a as $wide * b as $wide).wrapping_add(c) })
            } else {
                formula!(|a: $narrow, b: $narrow| -> $wide { a as $wide * b as $wide })
            }
        };
    }
    macro_rules! high {
        ($a:ident, $b:ident) => {
            (($a as i128).wrapping_mul($b as i128) >> T::BITS) as T
        };
    }
    let part = modifiers.take_any(&["lo", "hi", "wide"])?;
    let operation = match (part, ty) {
        ("lo", _) if adds => integer!(ty, |a: T, b: T, c: T| -> T { a.wrapping_mul(b).wrapping_add(c) }),
        ("lo", _) => integer!(ty, |a: T, b: T| -> T { a.wrapping_mul(b) }),
        ("hi", _) if adds => integer!(ty, |a: T, b: T, c: T| -> T { high!(a, b).wrapping_add(c) }),
        ("hi", _) => integer!(ty, |a: T, b: T| -> T { high!(a, b) }),
        (_, Type::U16) => wide!(u16, u32),
        (_, Type::S16) => wide!(i16, i32),
        (_, Type::U32) => wide!(u32, u64),
        (_, Type::S32) => wide!(i32, i64),
        _ => return None,
    };
    Some(operation.known_as(if part == "hi" { Opcode::MulHigh } else { Opcode::Mul }))
}

fn compare(ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let relation = modifiers.take_any(&["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"])?;
    let operation = match relation {
        "eq" => integer!(ty, |a: T, b: T| -> bool { a == b }),
        "ne" => integer!(ty, |a: T, b: T| -> bool { a != b }),
        "lo" | "ls" | "hi" | "hs" if !matches!(ty, Type::U16 | Type::U32 | Type::U64) => return None,
        "lt" | "lo" => integer!(ty, |a: T, b: T| -> bool { a < b }),
        "le" | "ls" => integer!(ty, |a: T, b: T| -> bool { a <= b }),
        "gt" | "hi" => integer!(ty, |a: T, b: T| -> bool { a > b }),
        _ => integer!(ty, |a: T, b: T| -> bool { a >= b }),
    };
    Some(operation.known_as(Opcode::comparison(relation)))
}

fn bits(name: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match name {
        "and" => logic!(ty, |a: T, b: T| -> T { a & b }),
        "or" => logic!(ty, |a: T, b: T| -> T { a | b }),
        "xor" => logic!(ty, |a: T, b: T| -> T { a ^ b }),
        "not" => logic!(ty, |a: T| -> T { !a }),
        "cnot" => integer!(ty, |a: T| -> T { (a == 0) as T }),
        // A count past the width shifts everything out.
        "shl" => integer!(ty, |a: T, count: u32| -> T { a.unbounded_shl(count) }),
        "shr" => integer!(ty, |a: T, count: u32| -> T { a.unbounded_shr(count) }),
        "popc" => words!(ty, |a: T| -> u32 { a.count_ones() }),
        "clz" => words!(ty, |a: T| -> u32 { a.leading_zeros() }),
        "brev" => words!(ty, |a: T| -> T { a.reverse_bits() }),
        "bfind" => words!(ty, |a: T; as_shift| -> u32 {
            let magnitude = if (a as i128) < 0 { !a } else { a };
            match magnitude.leading_zeros() {
                T::BITS => u32::MAX,
                zeros if as_shift != 0 => zeros,
                zeros => T::BITS - 1 - zeros,
            }
        })
        .with(modifiers.take("shiftamt").into()),
        "bfe" => words!(ty, |a: T, position: u8, length: u8| -> T {
            let unused = T::BITS.saturating_sub(length.into());
            a.unbounded_shr(position.into()).unbounded_shl(unused).unbounded_shr(unused)
        }),
        "shf" if ty == Type::U32 => {
            fn count(count: u32, clamps: u32) -> u32 {
                if clamps != 0 { count.min(32) } else { count & 31 }
            }
            let operation = match modifiers.take_any(&["l", "r"])? {
                "l" => formula!(|low: u32, high: u32, by: u32; clamps| -> u32 {
                    (joined(low, high) << count(by, clamps) >> 32) as u32
                }),
                _ => formula!(|low: u32, high: u32, by: u32; clamps| -> u32 {
                    (joined(low, high) >> count(by, clamps)) as u32
                }),
            };
            operation.with((modifiers.take_any(&["wrap", "clamp"])? == "clamp").into())
        }
        "prmt" if ty == Type::U32 => formula!(|low: u32, high: u32, selectors: u32| -> u32 {
            u32::from_le_bytes([0, 4, 8, 12].map(|at| {
                let selector = selectors >> at;
                let byte = (joined(low, high) >> (8 * (selector & 7))) as i8;
                (if selector & 8 != 0 { byte >> 7 } else { byte }) as u8
            }))
        }),
        _ => return None,
    })
}

fn joined(low: u32, high: u32) -> u64 {
    (u64::from(high) << 32) | u64::from(low)
}
