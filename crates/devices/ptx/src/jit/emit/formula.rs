//! The arithmetic, for one lane or a pair of lanes. It must give what the formulas in `arithmetic` give.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I8, I16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, Value};

use super::{Emitter, MEMORY};
use crate::arithmetic::{Opcode, Operation, Outcomes};
use crate::code::{Kind, Op};
use crate::syntax::Type;

/// The one NaN that a GPU's single-precision arithmetic gives.
const SINGLE_NAN: i64 = 0x7fff_ffff;

/// A register's 64 bits, in whichever type they were computed. Those that the type lacks are zeros, and an `I8` is a
/// predicate. A vector has 64 bits for each lane, of which an `F32X4` uses the lower half.
#[derive(Clone, Copy)]
pub struct Bits {
    pub value: Value,
    /// A single-precision result whose NaN is still the host's. Further arithmetic does not care.
    has_raw_nan: bool,
}

impl From<Value> for Bits {
    fn from(value: Value) -> Bits {
        Bits { value, has_raw_nan: false }
    }
}

pub fn clif_type(ty: Type) -> ir::Type {
    match (ty, ty.size()) {
        (Type::F32, _) => F32,
        (Type::F64, _) => F64,
        (_, 1) => I8,
        (_, 2) => I16,
        (_, 4) => I32,
        _ => I64,
    }
}

fn vector_type(ty: Type) -> ir::Type {
    match ty {
        Type::F32 => F32X4,
        Type::F64 => F64X2,
        _ => I64X2,
    }
}

/// For operations that have no code of their own.
extern "C" fn apply(op: &Op, a: u64, b: u64, c: u64) -> u64 {
    let Kind::Compute(operation) = &op.kind else { unreachable!("compiled code calls this for computations") };
    (operation.scalar)([a, b, c], op.detail)
}

fn integer_relation(Outcomes { less, equal, greater, .. }: Outcomes, ty: Type) -> IntCC {
    let relation = match (less, equal, greater) {
        (false, _, false) => IntCC::Equal,
        (true, _, true) => IntCC::NotEqual,
        (true, false, _) => IntCC::SignedLessThan,
        (true, true, _) => IntCC::SignedLessThanOrEqual,
        (_, false, _) => IntCC::SignedGreaterThan,
        (_, true, _) => IntCC::SignedGreaterThanOrEqual,
    };
    if ty.is_signed() { relation } else { relation.unsigned() }
}

fn float_relation(Outcomes { less, equal, greater, unordered }: Outcomes) -> FloatCC {
    use FloatCC::*;
    let [if_ordered, or_unordered] = match (less, equal, greater) {
        (false, false, false) => [Unordered; 2],
        (true, true, true) => [Ordered; 2],
        (false, true, false) => [Equal, UnorderedOrEqual],
        (true, false, true) => [OrderedNotEqual, NotEqual],
        (true, false, false) => [LessThan, UnorderedOrLessThan],
        (true, true, false) => [LessThanOrEqual, UnorderedOrLessThanOrEqual],
        (false, false, true) => [GreaterThan, UnorderedOrGreaterThan],
        (false, true, true) => [GreaterThanOrEqual, UnorderedOrGreaterThanOrEqual],
    };
    if unordered { or_unordered } else { if_ordered }
}

/// Without the instructions, Cranelift would call the C library for these.
fn is_supported(operation: &Operation) -> bool {
    let from_float = operation.inputs[0].is_float();
    let needs_more = match operation.opcode {
        Opcode::Mul => from_float && operation.inputs.len() == 3,
        Opcode::Round => true,
        Opcode::Convert => from_float && !operation.output.is_float(),
        _ => false,
    };
    !needs_more || sys::arch::float::has_wide_vectors()
}

impl Emitter<'_> {
    pub(super) fn clif_type_of(&self, value: Value) -> ir::Type {
        self.builder.func.dfg.value_type(value)
    }

    fn cast(&mut self, value: Value, to: ir::Type) -> Value {
        if self.clif_type_of(value) == to {
            return value;
        }
        self.builder.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn resize(&mut self, value: Value, to: ir::Type, is_signed: bool) -> Value {
        match self.clif_type_of(value).bits() {
            bits if bits == to.bits() => value,
            bits if bits > to.bits() => self.builder.ins().ireduce(to, value),
            _ if is_signed => self.builder.ins().sextend(to, value),
            _ => self.builder.ins().uextend(to, value),
        }
    }

    fn with_gpu_nan(&mut self, Bits { value, has_raw_nan }: Bits) -> Value {
        if !has_raw_nan {
            return value;
        }
        let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, value, value);
        let nan = self.builder.ins().iconst(I32, SINGLE_NAN);
        if self.is_vector {
            let (nan, bits) = (self.builder.ins().splat(I32X4, nan), self.cast(value, I32X4));
            let bits = self.builder.ins().bitselect(is_nan, nan, bits);
            return self.cast(bits, F32X4);
        }
        let nan = self.cast(nan, F32);
        self.builder.ins().select(is_nan, nan, value)
    }

    /// The value that an instruction of this type reads from a register.
    pub(super) fn read_as(&mut self, bits: Bits, ty: Type) -> Value {
        let value = self.with_gpu_nan(bits);
        let from = self.clif_type_of(value);
        if from.is_vector() {
            let mut value = value;
            if from == F32X4 && ty != Type::F32 {
                let (words, low_half) = (self.cast(value, I64X2), self.word(u32::MAX));
                let low_halves = self.builder.ins().splat(I64X2, low_half);
                value = self.builder.ins().band(words, low_halves);
            }
            return self.cast(value, vector_type(ty));
        }
        let to = clif_type(ty);
        if from == to {
            return value;
        }
        let integer = self.cast(value, from.as_int());
        let integer = self.resize(integer, to.as_int(), false);
        if ty == Type::Pred { self.builder.ins().band_imm_u(integer, 1) } else { self.cast(integer, to) }
    }

    /// What a register of type `register` holds after an instruction has written a value of type `ty` to it.
    pub(super) fn extend(&mut self, value: Value, ty: Type, register: Type) -> Bits {
        if ty.is_float() || ty == Type::Pred || ty.size() == 8 {
            return value.into();
        }
        self.resize(value, if ty.is_signed() && register.size() == 8 { I64 } else { I32 }, ty.is_signed()).into()
    }

    /// Loads the bits that matter of a word that holds a register of this type.
    pub(super) fn load_word(&mut self, address: Value, offset: usize, ty: Type) -> Bits {
        let ty = match ty {
            Type::F32 | Type::Pred if self.is_vector => I64X2,
            _ if self.is_vector => vector_type(ty),
            Type::Pred => I32,
            _ => clif_type(ty),
        };
        self.builder.ins().load(ty, MEMORY, address, offset as i32).into()
    }

    pub(super) fn store_word(&mut self, bits: Bits, address: Value, offset: usize) {
        let is_double = self.clif_type_of(bits.value).lane_type() == F64;
        let value = self.read_as(bits, if is_double { Type::F64 } else { Type::U64 });
        self.builder.ins().store(MEMORY, value, address, offset as i32);
    }

    fn operation(&self, pc: u32) -> Operation {
        let Kind::Compute(operation) = self.source.op(pc).kind else { unreachable!("only computations get here") };
        operation
    }

    pub(super) fn computes_vectors(&self, pc: u32) -> bool {
        use Opcode::*;
        let operation = self.operation(pc);
        match (operation.opcode, operation.output) {
            (Copy, _) => true,
            (Add | Sub | Mul | Div | Sqrt | Abs | Neg, Type::F32 | Type::F64) => is_supported(&operation),
            (Add | Sub | And | Or | Xor, Type::U64 | Type::S64) => true,
            _ => false,
        }
    }

    /// The operation with this number, or another `opcode` on the same types.
    pub(super) fn compute(&mut self, pc: u32, opcode: Opcode, inputs: [Bits; 3]) -> Bits {
        let (op, operation) = (self.source.op(pc), Operation { opcode, ..self.operation(pc) });
        let register = self.type_of(op.destination);
        let result = match opcode {
            Opcode::Copy => Some(inputs[0]),
            Opcode::Select => {
                let ty = if register.size() == 8 { Type::U64 } else { Type::U32 };
                let (first, second) = (self.read_as(inputs[0], ty), self.read_as(inputs[1], ty));
                let condition = self.read_as(inputs[2], Type::Pred);
                Some(self.builder.ins().select(condition, first, second).into())
            }
            Opcode::Other => None,
            _ if !is_supported(&operation) => None,
            Opcode::Convert => self.convert(&operation, inputs[0], register),
            _ if operation.inputs[0].is_float() => self.float(&operation, inputs),
            _ => self.integer(&operation, inputs).map(|value| self.extend(value, operation.output, register)),
        };
        result.unwrap_or_else(|| {
            let [a, b, c] = inputs.map(|input| self.read_as(input, Type::U64));
            let (callee, op) = (self.word(apply as *const () as usize), self.word(&raw const *op as usize));
            self.call_at(None, callee, &[op, a, b, c], 1)[0].into()
        })
    }

    fn integer(&mut self, operation: &Operation, inputs: [Bits; 3]) -> Option<Value> {
        let (ty, is_signed) = (operation.inputs[0], operation.inputs[0].is_signed());
        let mut index = 0..;
        let [a, b, c] = inputs.map(|input| {
            let ty = index.next().and_then(|index| operation.inputs.get(index));
            ty.map_or(input.value, |&ty| self.read_as(input, ty))
        });
        let (clif, position) = (clif_type(ty), i64::from(operation.detail));
        Some(match operation.opcode {
            Opcode::Add => self.builder.ins().iadd(a, b),
            Opcode::Sub => self.builder.ins().isub(a, b),
            Opcode::Mul | Opcode::MulHigh => {
                let [a, b] = [a, b].map(|factor| self.resize(factor, clif_type(operation.output), is_signed));
                let product = match operation.opcode {
                    Opcode::Mul => self.builder.ins().imul(a, b),
                    _ if is_signed => self.builder.ins().smulhi(a, b),
                    _ => self.builder.ins().umulhi(a, b),
                };
                if operation.inputs.len() == 3 { self.builder.ins().iadd(product, c) } else { product }
            }
            Opcode::Div | Opcode::Rem => self.divide(operation.opcode, ty, a, b),
            Opcode::Min if is_signed => self.builder.ins().smin(a, b),
            Opcode::Min => self.builder.ins().umin(a, b),
            Opcode::Max if is_signed => self.builder.ins().smax(a, b),
            Opcode::Max => self.builder.ins().umax(a, b),
            Opcode::Abs => self.builder.ins().iabs(a),
            Opcode::Neg => self.builder.ins().ineg(a),
            Opcode::And => self.builder.ins().band(a, b),
            Opcode::Or => self.builder.ins().bor(a, b),
            Opcode::Xor => self.builder.ins().bxor(a, b),
            Opcode::Not if ty == Type::Pred => self.builder.ins().bxor_imm_u(a, 1),
            Opcode::Not => self.builder.ins().bnot(a),
            Opcode::Shr if is_signed => {
                let most = self.builder.ins().iconst(I32, i64::from(clif.bits()) - 1);
                let count = self.builder.ins().umin(b, most);
                self.builder.ins().sshr(a, count)
            }
            Opcode::Shl | Opcode::Shr => {
                let is_left = operation.opcode == Opcode::Shl;
                let shifted = if is_left { self.builder.ins().ishl(a, b) } else { self.builder.ins().ushr(a, b) };
                let keeps_bits = self.builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, b, i64::from(clif.bits()));
                let zero = self.builder.ins().iconst(clif, 0);
                self.builder.ins().select(keeps_bits, shifted, zero)
            }
            Opcode::Pack => {
                let low = self.builder.ins().band_imm_u(a, !(-1 << position));
                let high = self.builder.ins().ishl_imm_u(b, position);
                self.builder.ins().bor(low, high)
            }
            Opcode::Unpack => self.builder.ins().ushr_imm_u(a, position),
            Opcode::Compare(outcomes) => self.builder.ins().icmp(integer_relation(outcomes, ty), a, b),
            _ => return None,
        })
    }

    /// The processor would trap on a divisor of zero, and on -1 with the lowest number.
    fn divide(&mut self, opcode: Opcode, ty: Type, a: Value, b: Value) -> Value {
        let (zero, one) = (self.builder.ins().iconst(clif_type(ty), 0), self.builder.ins().iconst(clif_type(ty), 1));
        let (all_ones, by_zero) = (self.builder.ins().bnot(zero), self.builder.ins().icmp(IntCC::Equal, b, zero));
        let mut divisor = self.builder.ins().select(by_zero, one, b);
        let mut dividend = a;
        if ty.is_signed() {
            let (negates, negated) = (self.builder.ins().icmp(IntCC::Equal, b, all_ones), self.builder.ins().ineg(a));
            divisor = self.builder.ins().select(negates, one, divisor);
            dividend = self.builder.ins().select(negates, negated, a);
        }
        let quotient = match ty.is_signed() {
            true => self.builder.ins().sdiv(dividend, divisor),
            false => self.builder.ins().udiv(dividend, divisor),
        };
        // A quotient and a remainder of the same numbers then share one division.
        let result = match opcode {
            Opcode::Div => quotient,
            _ => {
                let multiple = self.builder.ins().imul(quotient, b);
                self.builder.ins().isub(a, multiple)
            }
        };
        self.builder.ins().select(by_zero, all_ones, result)
    }

    /// An input of arithmetic, to which all NaNs are alike.
    fn real(&mut self, input: Bits, ty: Type) -> Value {
        self.read_as(if ty == Type::F32 { input.value.into() } else { input }, ty)
    }

    fn whole(&mut self, value: Value, mode: u32) -> Value {
        match mode {
            0 => self.builder.ins().nearest(value),
            1 => self.builder.ins().trunc(value),
            2 => self.builder.ins().floor(value),
            _ => self.builder.ins().ceil(value),
        }
    }

    fn float(&mut self, operation: &Operation, inputs: [Bits; 3]) -> Option<Bits> {
        let ty = operation.inputs[0];
        if let Opcode::Abs | Opcode::Neg | Opcode::CopySign = operation.opcode {
            let [a, b, _] = inputs.map(|input| self.read_as(input, ty));
            return Some(Bits::from(match operation.opcode {
                Opcode::Abs => self.builder.ins().fabs(a),
                Opcode::Neg => self.builder.ins().fneg(a),
                _ => self.builder.ins().fcopysign(b, a),
            }));
        }
        let [a, b, c] = inputs.map(|input| self.real(input, ty));
        let value = match operation.opcode {
            Opcode::Add => self.builder.ins().fadd(a, b),
            Opcode::Sub => self.builder.ins().fsub(a, b),
            Opcode::Mul if operation.inputs.len() == 3 => self.builder.ins().fma(a, b, c),
            Opcode::Mul => self.builder.ins().fmul(a, b),
            Opcode::Div => self.builder.ins().fdiv(a, b),
            Opcode::Sqrt => self.builder.ins().sqrt(a),
            Opcode::Round => self.whole(a, operation.detail),
            Opcode::Reciprocal => {
                let one =
                    if ty == Type::F32 { self.builder.ins().f32const(1.0) } else { self.builder.ins().f64const(1.0) };
                self.builder.ins().fdiv(one, a)
            }
            Opcode::Min | Opcode::Max => {
                let is_min = operation.opcode == Opcode::Min;
                let best = if is_min { self.builder.ins().fmin(a, b) } else { self.builder.ins().fmax(a, b) };
                // Cranelift's let a NaN win.
                let [a_is_nan, b_is_nan] = [a, b].map(|it| self.builder.ins().fcmp(FloatCC::Unordered, it, it));
                let best = self.builder.ins().select(b_is_nan, a, best);
                self.builder.ins().select(a_is_nan, b, best)
            }
            Opcode::Compare(outcomes) => return Some(self.builder.ins().fcmp(float_relation(outcomes), a, b).into()),
            _ => return None,
        };
        Some(Bits { value, has_raw_nan: ty == Type::F32 })
    }

    fn convert(&mut self, operation: &Operation, input: Bits, register: Type) -> Option<Bits> {
        let (from, to) = (operation.inputs[0], operation.output);
        let value = self.read_as(input, from);
        let value = match (from.is_float(), to.is_float()) {
            _ if from == to => value,
            (true, true) if to == Type::F64 => self.builder.ins().fpromote(F64, value),
            (true, true) => return Some(Bits { value: self.builder.ins().fdemote(F32, value), has_raw_nan: true }),
            (false, false) => self.resize(value, clif_type(to), from.is_signed()),
            (false, true) if from == Type::U64 => self.builder.ins().fcvt_from_uint(clif_type(to), value),
            (false, true) => {
                let value = self.resize(value, I64, from.is_signed());
                self.builder.ins().fcvt_from_sint(clif_type(to), value)
            }
            (true, false) if to.size() < 4 => return None,
            (true, false) => {
                let (whole, clif) = (self.whole(value, operation.detail), clif_type(to));
                let integer = match to.is_signed() {
                    true => self.builder.ins().fcvt_to_sint_sat(clif, whole),
                    false => self.builder.ins().fcvt_to_uint_sat(clif, whole),
                };
                let is_wide = to.size() == 8 || from == Type::F64;
                let for_nan = self.builder.ins().iconst(clif, i64::from(is_wide) << (clif.bits() - 1));
                let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, value, value);
                self.builder.ins().select(is_nan, for_nan, integer)
            }
        };
        Some(self.extend(value, to, register))
    }
}
