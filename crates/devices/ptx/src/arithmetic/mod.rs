//! The instructions that compute one value from up to three others.

mod convert;
mod float;
mod integer;

use crate::code::Op;
use crate::decode::Modifiers;
use crate::exec::{LaneKernel, Registers};
use crate::syntax::Type;

pub use convert::extension;
pub use float::{flush_subnormal, saturate};

/// A formula for one lane. Inputs may have anything above their own bits.
pub type Scalar = fn([u64; 3], u32) -> u64;

/// Must be total: it also runs on whatever inactive lanes hold.
pub trait Formula {
    const INPUTS: &[Type];
    fn apply(inputs: [u64; 3], detail: u32) -> u64;
}

/// What an operation computes from inputs of its types, for passes that cannot just call its formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Copy,
    /// The first input if the third holds, else the second.
    Select,
    /// Between any two types. It rounds to the nearest float, and to an integer by the mode in `detail`.
    Convert,
    /// To a whole number of the same type, by the mode in `detail`.
    Round,
    /// With the bit's position in `detail`, as is the next.
    Pack,
    Unpack,
    Add,
    Sub,
    /// Integer inputs are first extended to the output's type. A third input is added, in floats without rounding twice.
    Mul,
    MulHigh,
    Div,
    Rem,
    Reciprocal,
    Sqrt,
    Min,
    Max,
    Abs,
    Neg,
    CopySign,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    Compare(Outcomes),
    /// Known only by its formula.
    Other,
}

/// The outcomes of a comparison for which it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcomes {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Opcode {
    /// For an instruction without a modifier that changes its result.
    fn named(name: &str) -> Opcode {
        match name {
            "add" => Opcode::Add,
            "sub" => Opcode::Sub,
            "mul" | "mad" | "fma" => Opcode::Mul,
            "div" => Opcode::Div,
            "rem" => Opcode::Rem,
            "rcp" => Opcode::Reciprocal,
            "sqrt" => Opcode::Sqrt,
            "min" => Opcode::Min,
            "max" => Opcode::Max,
            "abs" => Opcode::Abs,
            "neg" => Opcode::Neg,
            "copysign" => Opcode::CopySign,
            "and" => Opcode::And,
            "or" => Opcode::Or,
            "xor" => Opcode::Xor,
            "not" => Opcode::Not,
            "shl" => Opcode::Shl,
            "shr" => Opcode::Shr,
            _ => Opcode::Other,
        }
    }

    /// For one of `setp`'s relations.
    fn comparison(name: &str) -> Opcode {
        let relation = name.strip_suffix('u').unwrap_or(name);
        Opcode::Compare(Outcomes {
            less: matches!(relation, "ne" | "lt" | "le" | "lo" | "ls" | "num"),
            equal: matches!(relation, "eq" | "le" | "ge" | "ls" | "hs" | "num"),
            greater: matches!(relation, "ne" | "gt" | "ge" | "hi" | "hs" | "num"),
            unordered: relation != name || name == "nan",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub opcode: Opcode,
    pub handler: Handler,
    pub scalar: Scalar,
    pub inputs: &'static [Type],
    pub output: Type,
    pub detail: u32,
}

impl Operation {
    fn with(self, detail: u32) -> Operation {
        Operation { detail, ..self }
    }

    fn known_as(self, opcode: Opcode) -> Operation {
        Operation { opcode, ..self }
    }
}

/// A value that a register can hold.
pub trait Value: Copy {
    const TYPE: Type;
    fn from_register(bits: u64) -> Self;
    /// Signed values are sign-extended, because a destination may be wider than its instruction.
    fn to_register(self) -> u64;
}

macro_rules! values {
    ($($ty:ty, $name:ident, |$bits:ident| $from:expr, |$value:ident| $to:expr;)+) => {$(
        impl Value for $ty {
            const TYPE: Type = Type::$name;
            #[inline(always)]
            fn from_register($bits: u64) -> $ty {
                $from
            }
            #[inline(always)]
            fn to_register(self) -> u64 {
                let $value = self;
                $to
            }
        }
    )+};
}

values! {
    bool, Pred, |bits| bits & 1 != 0, |value| value as u64;
    u8, U8, |bits| bits as u8, |value| value as u64;
    u16, U16, |bits| bits as u16, |value| value as u64;
    u32, U32, |bits| bits as u32, |value| value as u64;
    u64, U64, |bits| bits, |value| value;
    i8, S8, |bits| bits as i8, |value| value as u64;
    i16, S16, |bits| bits as i16, |value| value as u64;
    i32, S32, |bits| bits as i32, |value| value as u64;
    i64, S64, |bits| bits as i64, |value| value as u64;
    f32, F32, |bits| f32::from_bits(bits as u32), |value| value.to_bits() as u64;
    f64, F64, |bits| f64::from_bits(bits), |value| value.to_bits();
}

/// An `Operation` from a closure's syntax. A name after `;` is bound to the operation's `detail`.
macro_rules! formula {
    (|$($name:ident: $ty:ty),+ $(; $detail:ident)?| -> $output:ty $body:block) => {{
        use $crate::arithmetic::{Formula, Operation, Value};
        struct This;
        impl Formula for This {
            const INPUTS: &[$crate::syntax::Type] = &[$(<$ty>::TYPE),+];
            #[inline(always)]
            fn apply([$($name,)+ ..]: [u64; 3], _detail: u32) -> u64 {
                $(let $name = <$ty>::from_register($name);)+
                $(let $detail = _detail;)?
                let result: $output = $body;
                result.to_register()
            }
        }
        let (opcode, handler) = ($crate::arithmetic::Opcode::Other, $crate::arithmetic::Handler::of::<This>());
        Operation { opcode, handler, scalar: This::apply, inputs: This::INPUTS, output: <$output>::TYPE, detail: 0 }
    }};
}
use formula;

/// Evaluates the expression with `$alias` naming whichever of the listed types `$ty` is; else returns `None`.
macro_rules! for_type {
    ($ty:expr, $alias:ident in [$($candidate:ty),+], $body:expr) => {
        match $ty {
            $(<$candidate as $crate::arithmetic::Value>::TYPE => {
                type $alias = $candidate;
                $body
            })+
            _ => return None,
        }
    };
}
use for_type;

/// Carries out one operation for a warp.
#[derive(Clone, Copy)]
pub struct Handler(unsafe fn(&mut Registers, &Op));

impl Handler {
    pub fn of<F: Formula>() -> Handler {
        sys::for_wide_vectors! {
            fn vectorised<F: Formula>(registers: &mut Registers, op: &Op) {
                compute::<F>(registers, op, |[a, b, c], detail, out| {
                    for (lane, out) in out.iter_mut().enumerate() {
                        *out = F::apply([a[lane], b[lane], c[lane]], detail);
                    }
                });
            }
        }
        let portable = |registers: &mut Registers, op: &Op| registers.compute_each_lane(op, F::apply);
        Handler(if sys::arch::float::has_wide_vectors() { vectorised::<F> } else { portable })
    }

    #[inline(always)]
    pub fn run(self, registers: &mut Registers, op: &Op) {
        // SAFETY: `of` chose a function that this processor can run.
        unsafe { self.0(registers, op) }
    }
}

/// Does the work once when no input differs between the lanes.
#[inline(always)]
fn compute<F: Formula>(registers: &mut Registers, op: &Op, all_lanes: LaneKernel) {
    let (mut inputs, mut varying) = ([0; 3], false);
    for (input, &source) in inputs.iter_mut().zip(&op.sources).take(F::INPUTS.len()) {
        let (value, varies) = registers.peek(source);
        (*input, varying) = (value, varying | varies);
    }
    if varying {
        registers.compute_lanes(op, F::INPUTS.len(), F::apply, all_lanes);
    } else {
        registers.set(op.destination, F::apply(inputs, op.detail));
    }
}

pub fn copy() -> Operation {
    formula!(|a: u64| -> u64 { a }).known_as(Opcode::Copy)
}

pub fn add_addresses() -> Operation {
    formula!(|a: u64, b: u64| -> u64 { a.wrapping_add(b) }).known_as(Opcode::Add)
}

pub fn not() -> Operation {
    formula!(|a: bool| -> bool { !a }).known_as(Opcode::Not)
}

/// `a` with its bits from `position` on replaced by `b`'s.
pub fn pack(position: u32) -> Operation {
    formula!(|a: u64, b: u64; at| -> u64 { (a & !(u64::MAX << at)) | (b << at) }).with(position).known_as(Opcode::Pack)
}

pub fn unpack(position: u32) -> Operation {
    formula!(|a: u64; at| -> u64 { a >> at }).with(position).known_as(Opcode::Unpack)
}

pub fn choose(ty: Type) -> Operation {
    let inputs: &[Type] = match ty {
        Type::F32 => &[Type::F32, Type::F32, Type::Pred],
        Type::F64 => &[Type::F64, Type::F64, Type::Pred],
        _ => &[Type::U64, Type::U64, Type::Pred],
    };
    Operation {
        inputs,
        opcode: Opcode::Select,
        ..formula!(|a: u64, b: u64, first: bool| -> u64 { if first { a } else { b } })
    }
}

/// The operation that an opcode names. It takes the modifiers that it understands, and leaves the others.
pub fn select(name: &str, modifiers: &mut Modifiers) -> Option<Operation> {
    let ty = modifiers.take_type()?;
    match name {
        "cvt" => convert::select(ty, modifiers.take_type()?, modifiers),
        "selp" => Some(choose(ty)),
        _ if ty.is_float() => float::select(name, ty, modifiers),
        _ => integer::select(name, ty, modifiers),
    }
}

/// What `atom` and `red` make of the old value and their operands.
pub fn atomic(name: &str, ty: Type) -> Option<Operation> {
    Some(match (name, ty) {
        ("exch", _) => formula!(|_old: u64, new: u64| -> u64 { new }),
        ("cas", _) => {
            for_type!(ty, T in [u16, u32, u64], formula!(|old: T, b: T, c: T| -> T { if old == b { c } else { old } }))
        }
        ("inc", Type::U32) => formula!(|old: u32, b: u32| -> u32 { if old >= b { 0 } else { old + 1 } }),
        ("dec", Type::U32) => formula!(|old: u32, b: u32| -> u32 { if old == 0 || old > b { b } else { old - 1 } }),
        ("add", Type::F32) => float::flushing_add(),
        ("add", Type::F64) => float::select(name, ty, &mut Modifiers::default())?,
        ("add" | "and" | "or" | "xor" | "min" | "max", _) => integer::select(name, ty, &mut Modifiers::default())?,
        _ => return None,
    })
}
