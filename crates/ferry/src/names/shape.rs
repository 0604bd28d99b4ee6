//! Lists the numbers in a type, for comparing two copies of some data. Pointers, padding, bit-fields and unions are left out.

use gimli::AttributeValue;
use gimli::constants::*;
use report::live::{Class, Field, Shape};

use super::dwarf::Die;
use super::paths::Path;
use super::values::Context;

/// A type with more is compared without its type.
const MOST_FIELDS: usize = 4096;

pub fn of(path: &Path, context: Context) -> Option<Shape> {
    let (mut element, mut fields) = (path.element?, Vec::new());
    let mut dimensions: Vec<(i64, u64)> = path.dimensions.clone();
    // What a pointer to an array leads to.
    while element.tag() == DW_TAG_array_type {
        let array = context.array(element, path.start)?;
        dimensions.splice(..0, array.fastest_first()?);
        element = array.element;
    }
    add_fields(element, 0, String::new(), context, &mut fields)?;
    fields.sort_by_key(|field| field.offset);
    Some(Shape { start: path.start, stride: context.size(element).filter(|&size| size > 0)?, fields, dimensions })
}

fn add_fields(ty: Die, offset: u64, name: String, context: Context, fields: &mut Vec<Field>) -> Option<()> {
    let mut add = |class, size, count, name| fields.push(Field { offset, class, size, count, name });
    match ty.tag() {
        gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
            let size = context.size(ty).filter(|&size| size > 0)?;
            let encoding =
                if let Some(AttributeValue::Encoding(it)) = ty.own(DW_AT_encoding) { it } else { DW_ATE_signed };
            let is_extended = ty.name().is_some_and(|name| name.ends_with("long double") || name.ends_with("=10)"));
            let parts: &[_] = if encoding == DW_ATE_complex_float { &["re", "im"] } else { &[""] };
            for (index, part) in (0..).zip(parts) {
                let size = size / parts.len() as u64;
                let (class, used) = match encoding {
                    gimli::DW_ATE_float | gimli::DW_ATE_complex_float if is_extended => (Class::Extended, 10),
                    gimli::DW_ATE_float | gimli::DW_ATE_complex_float if size >= 4 => (Class::Float, size),
                    gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => (Class::Signed, size),
                    _ => (Class::Unsigned, size),
                };
                let name = if part.is_empty() { name.clone() } else { format!("{name}{}{part}", joint(ty)) };
                fields.push(Field { offset: offset + index * size, class, size: used.min(16), count: 1, name });
            }
        }
        gimli::DW_TAG_string_type => add(Class::Unsigned, 1, context.size(ty)?, name + "[]"),
        // An array with a descriptor is data of its own.
        gimli::DW_TAG_array_type if let Some(len) = context.size(ty) => {
            let (element, mut own) = (ty.plain_type()?, Vec::new());
            let stride = context.size(element).filter(|&size| size > 0)?;
            add_fields(element, 0, String::new(), context, &mut own)?;
            match own[..] {
                [Field { class, size, count, .. }] if size * count == stride => {
                    add(class, size, len / size, name + "[]")
                }
                _ => {
                    for index in (0..len / stride).take_while(|_| !own.is_empty()).take(MOST_FIELDS + 1) {
                        let name =
                            if ty.is_fortran() { format!("{name}({})", index + 1) } else { format!("{name}[{index}]") };
                        add_fields(element, offset + index * stride, name, context, fields)?;
                    }
                }
            }
        }
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
            for member in ty.children().into_iter().filter(|it| it.own(DW_AT_bit_size).is_none()) {
                let Some(at) = member.own(DW_AT_data_member_location).and_then(|it| it.udata_value()) else { continue };
                let own = member.name().filter(|own| !own.starts_with("_M_")).map(|own| format!("{}{own}", joint(ty)));
                add_fields(
                    member.plain_type()?,
                    offset + at,
                    name.clone() + &own.unwrap_or_default(),
                    context,
                    fields,
                )?;
            }
        }
        _ => {}
    }
    (fields.len() <= MOST_FIELDS).then_some(())
}

fn joint(ty: Die) -> char {
    if ty.is_fortran() { '%' } else { '.' }
}
