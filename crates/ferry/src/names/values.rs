//! Where a variable lies in the running program, and what shape an array has there.

use std::fs::File;
use std::os::unix::fs::FileExt;

use gimli::constants::*;
use gimli::{AttributeValue, EvaluationResult, Expression, Value};
use report::live::Frame;

use super::dwarf::{Die, Reader};

#[derive(Clone, Copy)]
pub enum Location {
    Memory(u64),
    /// It is in a register, or has been optimised to this.
    Value(u64),
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The process's.
    pub memory: &'a File,
    pub bias: u64,
    /// Without one, only static variables lie anywhere.
    pub frame: Option<&'a Frame>,
}

pub struct Array {
    pub start: u64,
    pub element: Die,
    /// In the order of the source. `None` where the compiler has not kept the bounds.
    pub dimensions: Option<Vec<Dimension>>,
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub first: i64,
    pub count: u64,
    /// In bytes.
    pub stride: u64,
}

impl Context<'_> {
    pub fn number(self, location: Location, bytes: usize) -> Option<u64> {
        let mut word = [0; 8];
        match location {
            Location::Value(value) => Some(value),
            Location::Memory(address) => {
                self.memory.read_exact_at(word.get_mut(..bytes)?, address).ok().map(|()| u64::from_le_bytes(word))
            }
        }
    }

    fn register(self, register: gimli::Register) -> Option<u64> {
        self.frame?.registers.iter().find(|(number, _)| *number == register.0).map(|&(_, value)| value)
    }

    /// `object` is the address of a descriptor that the expression may look into.
    fn evaluate(self, die: Die, expression: Expression<Reader>, object: Option<u64>) -> Option<Location> {
        let mut evaluation = expression.evaluation(die.unit.raw.encoding());
        evaluation.set_max_iterations(1000);
        object.inspect(|&address| evaluation.set_object_address(address));
        let mut step = evaluation.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.number(Location::Memory(address), size.into())?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                // GCC's frame base is always the canonical frame address.
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame?.base),
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
        let [piece] = evaluation.as_result() else { return None };
        match piece.location {
            gimli::Location::Address { address } => Some(Location::Memory(address)),
            gimli::Location::Register { register } => self.register(register).map(Location::Value),
            gimli::Location::Value { value } => value.to_u64(u64::MAX).ok().map(Location::Value),
            _ => None,
        }
    }

    pub fn locate(self, variable: Die) -> Option<Location> {
        let location = variable.own(DW_AT_location)?;
        let listed = || {
            let (mut list, at) =
                (variable.info.dwarf.attr_locations(&variable.unit.raw, location).ok()??, self.frame?.address);
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            entries.find(|entry| (entry.range.begin..entry.range.end).contains(&at)).map(|entry| entry.data)
        };
        self.evaluate(variable, location.exprloc_value().or_else(listed)?, None)
    }

    /// An attribute that is a constant, an expression or a variable.
    fn quantity(self, die: Die, name: DwAt, object: Option<u64>) -> Option<i64> {
        match die.own(name)? {
            AttributeValue::Sdata(value) => Some(value),
            AttributeValue::Exprloc(expression) => {
                self.evaluate(die, expression, object).map(|(Location::Memory(it) | Location::Value(it))| it as i64)
            }
            other => other.udata_value().map(|value| value as i64).or_else(|| {
                let variable = die.follow(other)?;
                let bytes = self.size(variable.plain_type()?)?.clamp(1, 8) as usize;
                let unused = 64 - 8 * bytes;
                Some((self.number(self.locate(variable)?, bytes)? as i64) << unused >> unused)
            }),
        }
    }

    pub fn size(self, ty: Die) -> Option<u64> {
        match ty.tag() {
            gimli::DW_TAG_array_type => self.array(ty, 0).filter(|_| !has_descriptor(ty))?.len(),
            _ => ty.own(DW_AT_byte_size)?.udata_value(),
        }
    }

    /// `at` is the address of the array, or of its descriptor.
    pub fn array(self, ty: Die, at: u64) -> Option<Array> {
        let (element, object) = (ty.plain_type()?, Some(at));
        let start = if has_descriptor(ty) { self.quantity(ty, DW_AT_data_location, object)? as u64 } else { at };
        let dimensions = || {
            let (mut stride, mut ranges, mut dimensions) = (self.size(element)?, ty.children(), Vec::new());
            let is_fortran = ty.is_fortran();
            while let Some(range) = if is_fortran && !ranges.is_empty() { Some(ranges.remove(0)) } else { ranges.pop() }
            {
                let or = |name, usual| range.own(name).map_or(Some(usual), |_| self.quantity(range, name, object));
                let first = or(DW_AT_lower_bound, is_fortran.into())?;
                let count =
                    u64::try_from(self.quantity(range, DW_AT_upper_bound, object)?.checked_sub(first)?).ok()? + 1;
                stride = u64::try_from(or(DW_AT_byte_stride, stride as i64)?).ok()?;
                dimensions.insert(if is_fortran { dimensions.len() } else { 0 }, Dimension { first, count, stride });
                stride = stride.checked_mul(count)?;
            }
            Some(dimensions)
        };
        Some(Array { start, element, dimensions: dimensions() })
    }
}

fn has_descriptor(array: Die) -> bool {
    array.own(DW_AT_data_location).is_some()
}

impl Array {
    /// The one with the longest stride.
    pub fn outermost(&self) -> Option<Dimension> {
        let dimensions = self.dimensions.as_ref()?;
        if self.element.is_fortran() { dimensions.last() } else { dimensions.first() }.copied()
    }

    /// Each dimension's first subscript and count.
    pub fn fastest_first(&self) -> Option<Vec<(i64, u64)>> {
        let mut dimensions = self.dimensions.clone()?;
        if !self.element.is_fortran() {
            dimensions.reverse();
        }
        Some(dimensions.iter().map(|it| (it.first, it.count)).collect())
    }

    pub fn len(&self) -> Option<u64> {
        self.outermost().and_then(|it| it.stride.checked_mul(it.count))
    }
}
