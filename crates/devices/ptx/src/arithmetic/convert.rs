//! The `cvt` instruction.

use rustc_apfloat::{Float, FloatConvert};

use super::float::{ROUNDINGS, Real, rounding};
use super::{Opcode, Operation, for_type, formula};
use crate::decode::Modifiers;
use crate::syntax::Type;

const INTEGER_ROUNDINGS: [&str; 4] = ["rni", "rzi", "rmi", "rpi"];

macro_rules! for_integer {
    ($ty:expr, $alias:ident, $body:expr) => {
        for_type!($ty, $alias in [u8, u16, u32, u64, i8, i16, i32, i64], $body)
    };
}

macro_rules! to_whole {
    ($value:expr, $mode:expr) => {
        match $mode {
            0 => $value.round_ties_even(),
            1 => $value.trunc(),
            2 => $value.floor(),
            _ => $value.ceil(),
        }
    };
}

/// A value of this type, extended to fill a register of any width.
pub fn extension(ty: Type) -> Option<Operation> {
    select(ty, ty, &mut Modifiers::default())
}

pub fn select(to: Type, from: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match (to, from) {
        (Type::F64, Type::F32) => formula!(|a: f32| -> f64 { a.into() }).known_as(Opcode::Convert),
        (Type::F32, Type::F64) => match modifiers.take_index(&ROUNDINGS)? {
            0 => formula!(|a: f64| -> f32 { (a as f32).result() }).known_as(Opcode::Convert),
            mode => formula!(|a: f64; mode| -> f32 {
                f32::from_soft(a.soft().convert_r(rounding(mode), &mut false).value)
            })
            .with(mode),
        },
        (Type::F32, Type::F32) | (Type::F64, Type::F64) => match modifiers.take_index(&INTEGER_ROUNDINGS) {
            Some(mode) => for_type!(to, T in [f32, f64], formula!(|a: T; mode| -> T { to_whole!(a, mode).result() }))
                .with(mode)
                .known_as(Opcode::Round),
            None => for_type!(to, T in [f32, f64], formula!(|a: T| -> T { a })).known_as(Opcode::Convert),
        },
        (Type::F32 | Type::F64, _) => from_integer(to, from, modifiers.take_index(&ROUNDINGS)?)?,
        (_, Type::F32 | Type::F64) => {
            // It saturates either way.
            modifiers.take("sat");
            to_integer(to, from)?.with(modifiers.take_index(&INTEGER_ROUNDINGS)?).known_as(Opcode::Convert)
        }
        _ if modifiers.take("sat") => for_integer!(
            to,
            To,
            for_integer!(from, T, formula!(|a: T| -> To { (a as i128).clamp(To::MIN as i128, To::MAX as i128) as To }))
        ),
        _ => for_integer!(to, To, for_integer!(from, T, formula!(|a: T| -> To { a as To }))).known_as(Opcode::Convert),
    })
}

fn from_integer(to: Type, from: Type, mode: u32) -> Option<Operation> {
    Some(for_type!(to, To in [f32, f64], for_integer!(from, T, match mode {
        0 => formula!(|a: T| -> To { a as To }).known_as(Opcode::Convert),
        _ => formula!(|a: T; mode| -> To {
            To::from_soft(Float::from_i128_r(a as i128, rounding(mode)).value)
        }).with(mode),
    })))
}

fn to_integer(to: Type, from: Type) -> Option<Operation> {
    Some(for_integer!(
        to,
        To,
        for_type!(from, T in [f32, f64], formula!(|a: T; mode| -> To {
            // A NaN gives the top bit alone where either side has 64 bits, and else zero.
            let is_wide = To::BITS == 64 || size_of::<T>() == 8;
        if a.is_nan() && is_wide { 1 << (To::BITS - 1) } else { to_whole!(a, mode) as To }
        }))
    ))
}
