//! Floating-point instructions. Rounding to nearest is the host's; the directed modes are done in software.

use rustc_apfloat::ieee::{Double, Single};
use rustc_apfloat::{Float, Round};

use super::{Opcode, Operation, Value, for_type, formula};
use crate::decode::Modifiers;
use crate::syntax::Type;

/// Nearest, toward zero, down and up. A mode's index is its operation's `detail`.
pub const ROUNDINGS: [&str; 4] = ["rn", "rz", "rm", "rp"];

pub fn rounding(detail: u32) -> Round {
    [Round::NearestTiesToEven, Round::TowardZero, Round::TowardNegative, Round::TowardPositive][detail as usize % 4]
}

pub trait Real: Value {
    type Soft: Float;

    /// With the NaN that the GPU would give.
    fn result(self) -> Self;

    fn soft(self) -> Self::Soft {
        Self::Soft::from_bits(self.to_register().into())
    }

    fn from_soft(value: Self::Soft) -> Self {
        Self::from_register(value.to_bits() as u64).result()
    }
}

impl Real for f32 {
    type Soft = Single;

    #[inline(always)]
    fn result(self) -> f32 {
        if self.is_nan() { f32::from_bits(0x7fff_ffff) } else { self }
    }
}

impl Real for f64 {
    type Soft = Double;

    #[inline(always)]
    fn result(self) -> f64 {
        self
    }
}

macro_rules! real {
    ($ty:expr, $($formula:tt)+) => {
        for_type!($ty, T in [f32, f64], formula!($($formula)+))
    };
}

pub fn select(name: &str, ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    Some(match name {
        "add" | "sub" | "mul" | "fma" | "mad" | "div" | "rcp" | "sqrt" => {
            // An exact result is within the error that the approximate forms allow.
            let approximates =
                matches!(name, "div" | "rcp" | "sqrt") && modifiers.take_any(&["approx", "full"]).is_some();
            match modifiers.take_index(&ROUNDINGS) {
                None if !approximates && !matches!(name, "add" | "sub" | "mul") => return None,
                None | Some(0) => nearest(name, ty)?.known_as(Opcode::named(name)),
                Some(mode) => directed(name, ty)?.with(mode),
            }
        }
        "abs" => real!(ty, |a: T| -> T { a.abs() }).known_as(Opcode::Abs),
        "neg" => real!(ty, |a: T| -> T { -a }).known_as(Opcode::Neg),
        "copysign" => real!(ty, |sign: T, magnitude: T| -> T { magnitude.copysign(sign) }).known_as(Opcode::CopySign),
        // A NaN loses to a number, and -0 is below +0.
        "min" => real!(ty, |a: T, b: T| -> T {
            if a.is_nan() || b < a || (a == b && b.is_sign_negative()) { b.result() } else { a }
        })
        .known_as(Opcode::Min),
        "max" => real!(ty, |a: T, b: T| -> T {
            if a.is_nan() || b > a || (a == b && b.is_sign_positive()) { b.result() } else { a }
        })
        .known_as(Opcode::Max),
        "setp" => compare(ty, modifiers)?,
        "testp" => match modifiers.take_any(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])? {
            "finite" => real!(ty, |a: T| -> bool { a.is_finite() }),
            "infinite" => real!(ty, |a: T| -> bool { a.is_infinite() }),
            "number" => real!(ty, |a: T| -> bool { !a.is_nan() }),
            "notanumber" => real!(ty, |a: T| -> bool { a.is_nan() }),
            "normal" => real!(ty, |a: T| -> bool { a.is_normal() || a == 0.0 }),
            _ => real!(ty, |a: T| -> bool { a.is_subnormal() }),
        },
        _ => match (modifiers.take("approx").then_some(name)?, ty) {
            ("rsqrt", _) => real!(ty, |a: T| -> T { (1.0 / a.sqrt()).result() }),
            ("sin", Type::F32) => formula!(|a: f32| -> f32 { a.sin().result() }),
            ("cos", Type::F32) => formula!(|a: f32| -> f32 { a.cos().result() }),
            ("lg2", Type::F32) => formula!(|a: f32| -> f32 { a.log2().result() }),
            ("ex2", Type::F32) => formula!(|a: f32| -> f32 { a.exp2().result() }),
            ("tanh", Type::F32) => formula!(|a: f32| -> f32 { a.tanh().result() }),
            _ => return None,
        },
    })
}

fn nearest(name: &str, ty: Type) -> Option<Operation> {
    Some(match name {
        "add" => real!(ty, |a: T, b: T| -> T { (a + b).result() }),
        "sub" => real!(ty, |a: T, b: T| -> T { (a - b).result() }),
        "mul" => real!(ty, |a: T, b: T| -> T { (a * b).result() }),
        "div" => real!(ty, |a: T, b: T| -> T { (a / b).result() }),
        "rcp" => real!(ty, |a: T| -> T { (1.0 / a).result() }),
        "sqrt" => real!(ty, |a: T| -> T { a.sqrt().result() }),
        _ => real!(ty, |a: T, b: T, c: T| -> T { a.mul_add(b, c).result() }),
    })
}

fn directed(name: &str, ty: Type) -> Option<Operation> {
    Some(match name {
        "add" => real!(ty, |a: T, b: T; mode| -> T { T::from_soft(a.soft().add_r(b.soft(), rounding(mode)).value) }),
        "sub" => real!(ty, |a: T, b: T; mode| -> T { T::from_soft(a.soft().sub_r(b.soft(), rounding(mode)).value) }),
        "mul" => real!(ty, |a: T, b: T; mode| -> T { T::from_soft(a.soft().mul_r(b.soft(), rounding(mode)).value) }),
        "div" => real!(ty, |a: T, b: T; mode| -> T { T::from_soft(a.soft().div_r(b.soft(), rounding(mode)).value) }),
        "rcp" => real!(ty, |a: T; mode| -> T { T::from_soft(T::soft(1.0).div_r(a.soft(), rounding(mode)).value) }),
        "sqrt" => real!(ty, |a: T; mode| -> T {
            // The nearest root is at most one step off, and its square, rounded the other way, shows whether it is.
            let root = a.sqrt();
            let square = |round| T::from_soft(root.soft().mul_r(root.soft(), round).value);
            match rounding(mode) {
                Round::TowardPositive if square(Round::TowardNegative) < a => root.next_up(),
                Round::TowardZero | Round::TowardNegative if square(Round::TowardPositive) > a => root.next_down(),
                _ => root.result(),
            }
        }),
        _ => real!(ty, |a: T, b: T, c: T; mode| -> T {
            T::from_soft(a.soft().mul_add_r(b.soft(), c.soft(), rounding(mode)).value)
        }),
    })
}

/// The names that end in `u` also hold when an input is a NaN.
#[allow(clippy::neg_cmp_op_on_partial_ord, clippy::double_comparisons)]
fn compare(ty: Type, modifiers: &mut Modifiers) -> Option<Operation> {
    let names = ["eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"];
    let relation = modifiers.take_any(&names)?;
    let operation = match relation {
        "eq" => real!(ty, |a: T, b: T| -> bool { a == b }),
        "ne" => real!(ty, |a: T, b: T| -> bool { a < b || a > b }),
        "lt" => real!(ty, |a: T, b: T| -> bool { a < b }),
        "le" => real!(ty, |a: T, b: T| -> bool { a <= b }),
        "gt" => real!(ty, |a: T, b: T| -> bool { a > b }),
        "ge" => real!(ty, |a: T, b: T| -> bool { a >= b }),
        "equ" => real!(ty, |a: T, b: T| -> bool { !(a < b || a > b) }),
        "neu" => real!(ty, |a: T, b: T| -> bool { a != b }),
        "ltu" => real!(ty, |a: T, b: T| -> bool { !(a >= b) }),
        "leu" => real!(ty, |a: T, b: T| -> bool { !(a > b) }),
        "gtu" => real!(ty, |a: T, b: T| -> bool { !(a <= b) }),
        "geu" => real!(ty, |a: T, b: T| -> bool { !(a < b) }),
        "num" => real!(ty, |a: T, b: T| -> bool { !a.is_nan() && !b.is_nan() }),
        _ => real!(ty, |a: T, b: T| -> bool { a.is_nan() || b.is_nan() }),
    };
    Some(operation.known_as(Opcode::comparison(relation)))
}

fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

/// What `.ftz` does to each single-precision input and result.
pub fn flush_subnormal() -> Operation {
    formula!(|a: f32| -> f32 { flushed(a) })
}

pub fn flushing_add() -> Operation {
    formula!(|a: f32, b: f32| -> f32 { flushed(flushed(a) + flushed(b)).result() })
}

/// What `.sat` does to a floating-point result.
pub fn saturate(ty: Type) -> Option<Operation> {
    Some(real!(ty, |a: T| -> T { if a > 0.0 { a.min(1.0) } else { 0.0 } }))
}
