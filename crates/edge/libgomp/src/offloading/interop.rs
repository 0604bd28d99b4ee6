//! The `interop` construct and the routines that read its objects.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::NonNull;

use device::interop::{Foreign, PROPERTY_NAMES, Value, property_index};
use map::HostAddr;
use offload::omp;

use super::omp_constructs::order;
use super::{Pointer, c_text, return_to_fortran};
use crate::host::slice;

type Interop = Box<dyn Foreign>;
/// `omp_interop_t`. `omp_interop_none` is null.
type Handle = Option<NonNull<Interop>>;
type Variable = *mut Option<Box<Interop>>;
/// Where a routine leaves its `omp_interop_rc_t`.
type Code<'a> = Option<&'a mut c_int>;

/// What the codes from 1 down to -6 mean.
const CODE_TEXTS: [&CStr; 8] = [
    c"no meaningful value available",
    c"successful",
    c"provided interoperability object is equal to omp_interop_none",
    c"property ID is out of range",
    c"property type is integer; use omp_get_interop_int",
    c"property type is pointer; use omp_get_interop_ptr",
    c"property type is string; use omp_get_interop_str",
    c"obtaining properties is only supported on the initial device",
];

/// Reads a property that `pick` accepts, or says in `code` why not.
fn read<T>(object: Handle, property: c_int, code: Code, pick: fn(Value) -> Option<T>) -> Option<T> {
    if offload::devices::inside().is_some() && object.is_some() && property_index(property).is_some() {
        code.into_iter().for_each(|code| *code = -6);
        return None;
    }
    // SAFETY: on the host, the program passes only objects that it has made and not destroyed.
    let value = property_index(property).map(|index| object.map(|object| unsafe { object.as_ref() }.value(index)));
    let picked = value.flatten().and_then(pick);
    if let Some(code) = code {
        *code = match value {
            _ if picked.is_some() => 0,
            Some(Some(Value::None)) => 1,
            Some(None) => -1,
            None => -2,
            Some(Some(Value::Int(_))) => -3,
            Some(Some(Value::Pointer(_) | Value::Handle(_))) => -4,
            Some(Some(Value::Text(_))) => -5,
        };
    }
    picked
}

fallible_entry_points! { "GOMP_5.1.3":
    fn GOMP_interop(
        site, device: c_int, init_count: c_int, init: *const Variable, types: *const c_int,
        preferences: *const *const c_char, use_count: c_int, used: *const Handle, destroy_count: c_int,
        destroyed: *const Variable, flags: c_uint, depend: *mut Pointer,
    ) {
        const TARGETSYNC: c_int = 2;
        // The construct does next to nothing, so `nowait` is ignored, as it may be.
        order(flags, depend).wait();
        for &variable in slice(destroyed, destroy_count as usize) {
            (*variable).take().map(|object| object.synchronize()).transpose()?;
        }
        for (index, &variable) in slice(init, init_count as usize).iter().enumerate() {
            let preferences = if preferences.is_null() { HostAddr::NULL } else { HostAddr::of(*preferences.add(index)) };
            variable.write(omp::interop(device, *types.add(index) & TARGETSYNC != 0, preferences)?.map(Box::new));
        }
        slice(used, use_count as usize).iter().flatten().try_for_each(|object| object.as_ref().synchronize())?
    }
}

entry_points! { "GOMP_5.1.3":
    /// There are only the standard ones.
    fn omp_get_num_interop_properties(_object: Handle) -> c_int {
        0
    }
    fn omp_get_interop_int(object: Handle, property: c_int, code: Code) -> isize {
        let pick = |value| match value {
            Value::Int(number) => Some(number),
            Value::Handle(handle) => Some(HostAddr::of(handle).0 as isize),
            _ => None,
        };
        read(object, property, code, pick).unwrap_or(0)
    }
    fn omp_get_interop_ptr(object: Handle, property: c_int, code: Code) -> Pointer {
        let pick = |value| if let Value::Pointer(pointer) | Value::Handle(pointer) = value { Some(pointer) } else { None };
        read(object, property, code, pick).unwrap_or_default()
    }
    fn omp_get_interop_str(object: Handle, property: c_int, code: Code) -> *const c_char {
        c_text(read(object, property, code, |value| if let Value::Text(text) = value { Some(text) } else { None }))
    }
    fn omp_get_interop_name(_object: Handle, property: c_int) -> *const c_char {
        c_text(property_index(property).map(|index| PROPERTY_NAMES[index]))
    }
    fn omp_get_interop_type_desc(object: Handle, property: c_int) -> *const c_char {
        let object = object.filter(|_| offload::devices::inside().is_none());
        c_text(object.zip(property_index(property)).map(|(object, index)| object.as_ref().type_name(index)))
    }
    fn omp_get_interop_rc_desc(_object: Handle, code: c_int) -> *const c_char {
        // The last arises only on a device.
        let known = &CODE_TEXTS[..CODE_TEXTS.len() - usize::from(offload::devices::inside().is_none())];
        c_text(usize::try_from(1 - i64::from(code)).ok().and_then(|index| known.get(index).copied()))
    }
    fn omp_get_interop_str_(start: *mut *const c_char, len: *mut usize, object: Handle, property: c_int, code: Code) {
        return_to_fortran(start, len, omp_get_interop_str(object, property, code))
    }
    fn omp_get_interop_name_(start: *mut *const c_char, len: *mut usize, object: Handle, property: c_int) {
        return_to_fortran(start, len, omp_get_interop_name(object, property))
    }
    fn omp_get_interop_type_desc_(start: *mut *const c_char, len: *mut usize, object: Handle, property: c_int) {
        return_to_fortran(start, len, omp_get_interop_type_desc(object, property))
    }
    fn omp_get_interop_rc_desc_(start: *mut *const c_char, len: *mut usize, object: Handle, code: c_int) {
        return_to_fortran(start, len, omp_get_interop_rc_desc(object, code))
    }
}
