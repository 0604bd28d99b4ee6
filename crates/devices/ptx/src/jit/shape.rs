//! How a register's values differ between the active lanes, and what each operation makes of that.

use crate::arithmetic::{Opcode, Operation};
use crate::code::{Op, ZERO};
use crate::limits::WARP_SIZE;
use crate::syntax::Type;

/// Small enough that a warp's first and last values are less than half of the 32-bit range apart.
const MAX_STRIDE: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each active lane has this much more than the one before, in the bits of the register's type.
    Affine(i32),
    Varying,
}

pub const UNIFORM: Shape = Shape::Affine(0);

impl Shape {
    fn with_stride(stride: i64) -> Shape {
        if stride.unsigned_abs() <= MAX_STRIDE { Shape::Affine(stride as i32) } else { Shape::Varying }
    }

    pub fn join(self, other: Shape) -> Shape {
        if self == other { self } else { Shape::Varying }
    }

    /// Of the active lanes' values.
    pub fn of(values: &[u64], ty: Type) -> Shape {
        let unused = if ty.size() == 8 { 0 } else { 32 };
        let step = |(before, after): (&u64, &u64)| after.wrapping_sub(*before) << unused;
        let steps = values.iter().zip(&values[1..]).map(step);
        let first = steps.clone().next().unwrap_or(0);
        let stride = first as i64 >> unused;
        // Any two numbers have a stride. Among so few lanes, only that of an array's neighbours is likely to come again.
        let is_chance = values.len() < 4 && stride.unsigned_abs() > 8;
        let is_even = || steps.fold(0, |differences, step| differences | (step ^ first)) == 0;
        if is_chance || stride.unsigned_abs() > MAX_STRIDE || !is_even() {
            return Shape::Varying;
        }
        Shape::with_stride(stride)
    }
}

/// What compiled code may assume about the active lanes. It numbers them from zero, without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub is_single: bool,
    pub is_even: bool,
    /// No inactive lane lies between two active ones.
    pub is_contiguous: bool,
    /// The warp's threads differ only in `%tid.x`.
    pub is_one_row: bool,
}

impl Layout {
    pub const COUNT: usize = 16;

    pub fn of(active: u32, is_one_row: bool) -> Layout {
        let (count, run) = (active.count_ones(), (active >> active.trailing_zeros()).trailing_ones());
        let is_single = count == 1;
        Layout { is_single, is_even: count % 2 == 0, is_contiguous: run == count, is_one_row: is_one_row || is_single }
    }

    pub fn index(self) -> usize {
        let bits = [self.is_single, self.is_even, self.is_contiguous, self.is_one_row];
        bits.into_iter().fold(0, |index, bit| 2 * index + usize::from(bit))
    }

    /// The shape of `%laneid`.
    pub fn lane(self) -> Shape {
        if self.is_contiguous { Shape::Affine((!self.is_single).into()) } else { Shape::Varying }
    }

    /// The shape of `%tid` on one axis.
    pub fn thread(self, axis: u8) -> Shape {
        match (self.is_one_row, axis) {
            (true, 0) => self.lane(),
            (true, _) => UNIFORM,
            (false, _) => Shape::Varying,
        }
    }
}

const _: () = assert!(MAX_STRIDE * (WARP_SIZE as u64) < 1 << 31);

/// What compiled code must test before it takes an operation's result to be affine.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Guards {
    /// No input wraps around between the first lane and the last.
    pub inputs_in_order: bool,
    /// Nor does the result, whose upper bits are read.
    pub result_in_order: bool,
    /// This operation, which is monotonic, gives the same in the first lane and the last.
    pub same_at_ends: Option<Opcode>,
}

/// How a computation's result is used.
#[derive(Clone, Copy)]
pub struct Usage {
    pub ty: Type,
    /// It is the condition of its block's branch, where lanes that differ leave compiled code anyway.
    pub decides_branch: bool,
}

/// The shape of a computation's result, which holds if the guards do.
pub fn of_result(op: &Op, operation: &Operation, shapes: [Shape; 3], usage: Usage) -> (Shape, Guards) {
    affine_result(op, operation, shapes, usage).unwrap_or((Shape::Varying, Guards::default()))
}

fn affine_result(op: &Op, operation: &Operation, shapes: [Shape; 3], usage: Usage) -> Option<(Shape, Guards)> {
    let [a, b, c] = shapes.map(|shape| if let Shape::Affine(stride) = shape { Some(i64::from(stride)) } else { None });
    let (a, b, c, mut guards) = (a?, b?, c?, Guards::default());
    if [a, b, c] == [0; 3] {
        return Some((UNIFORM, guards));
    }
    let (input, output) = (operation.inputs[0], operation.output);
    let is_word = |ty: Type| ty.size() >= 4 && !ty.is_float();
    if !is_word(input) || !(is_word(output) || output == Type::Pred) {
        return None;
    }
    let constant = |index: usize| {
        let (reg, bits) = (op.sources[index].reg, op.sources[index].constant);
        (reg == ZERO).then_some(match operation.inputs[index] {
            Type::U32 if output.size() == 8 => (bits as u32).into(),
            Type::U32 | Type::S32 => (bits as i32).into(),
            _ => bits as i64,
        })
    };
    let power = || constant(1).filter(|count| (0..32).contains(count)).map(|count| 1i64 << count);
    guards.inputs_in_order = input.size() < output.size();
    let stride = match operation.opcode {
        Opcode::Copy | Opcode::Convert => a,
        Opcode::Add => a + b,
        Opcode::Sub => a - b,
        Opcode::Neg | Opcode::Not => -a,
        Opcode::Mul if (a, b) == (0, 0) => c,
        Opcode::Mul if a == 0 => b.checked_mul(constant(0)?)?.checked_add(c)?,
        Opcode::Mul => a.checked_mul(constant(1)?)?.checked_add(c)?,
        Opcode::Shl => a * power()?,
        Opcode::Shr if a % power()? == 0 => {
            guards.inputs_in_order = true;
            a / power()?
        }
        // A collapsed loop nest finds its indices by division, and a warp is mostly within one row.
        Opcode::Div | Opcode::Rem if b == 0 => {
            (guards.inputs_in_order, guards.same_at_ends) = (true, Some(Opcode::Div));
            if operation.opcode == Opcode::Div { 0 } else { a }
        }
        Opcode::Compare(outcomes) if outcomes.less == outcomes.greater => (a == b).then_some(0)?,
        Opcode::Compare(_) if usage.decides_branch => {
            (guards.inputs_in_order, guards.same_at_ends) = (true, Some(operation.opcode));
            0
        }
        _ => return None,
    };
    guards.result_in_order = stride != 0 && output.size() < usage.ty.size();
    Some((Shape::with_stride(stride), guards)).filter(|&(shape, _)| shape != Shape::Varying)
}
