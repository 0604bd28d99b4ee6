//! The routines that list places and describe a thread's affinity. Fortran passes each string's length at the end.

use super::{narrow, slice};
use sched::affinity;
use std::ffi::{CStr, c_char, c_int};

/// # Safety
/// `array` has room for all the numbers.
unsafe fn fill<T: From<c_int>>(array: *mut T, numbers: impl Iterator<Item = u32>) {
    // SAFETY: the caller's promise.
    numbers.enumerate().for_each(|(index, number)| unsafe { array.add(index).write((number as c_int).into()) });
}

fn processors(place: c_int) -> impl Iterator<Item = u32> {
    affinity::processors_of(place as u32).iter().copied()
}

/// # Safety
/// `text` is null or a C string.
unsafe fn c_string<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Copies what fits before a zero, and returns the whole length.
///
/// # Safety
/// `buffer` is null or has `size` bytes.
unsafe fn give_to_c(text: &[u8], buffer: *mut u8, size: usize) -> usize {
    if let Some(room) = size.checked_sub(1).filter(|_| !buffer.is_null()) {
        let len = text.len().min(room);
        // SAFETY: the caller's promise.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    text.len()
}

/// Copies what fits, pads with blanks, and returns the whole length.
///
/// # Safety
/// `buffer` has `size` bytes.
unsafe fn give_to_fortran(text: &[u8], buffer: *mut u8, size: usize) -> c_int {
    // SAFETY: the caller's promise.
    (0..size).for_each(|index| unsafe { buffer.add(index).write(text.get(index).copied().unwrap_or(b' ')) });
    text.len() as c_int
}

entry_points! { "OMP_4.5":
    fn omp_get_place_proc_ids(place: c_int, ids: *mut c_int) {
        fill(ids, processors(place));
    }
    fn omp_get_place_proc_ids_(place: &c_int, ids: *mut c_int) {
        fill(ids, processors(*place));
    }
    fn omp_get_place_proc_ids_8_(place: &i64, ids: *mut i64) {
        fill(ids, processors(narrow(*place)));
    }
    fn omp_get_partition_place_nums | omp_get_partition_place_nums_(places: *mut c_int) {
        fill(places, affinity::partition());
    }
    fn omp_get_partition_place_nums_8_(places: *mut i64) {
        fill(places, affinity::partition());
    }
}

entry_points! { "OMP_5.0":
    fn omp_set_affinity_format(format: *const c_char) {
        affinity::set_format(c_string(format));
    }
    fn omp_set_affinity_format_(format: *const u8, len: usize) {
        affinity::set_format(slice(format, len));
    }
    fn omp_get_affinity_format(buffer: *mut u8, size: usize) -> usize {
        give_to_c(&affinity::format(), buffer, size)
    }
    fn omp_get_affinity_format_(buffer: *mut u8, size: usize) -> c_int {
        give_to_fortran(&affinity::format(), buffer, size)
    }
    fn omp_display_affinity(format: *const c_char) {
        affinity::display(c_string(format));
    }
    fn omp_display_affinity_(format: *const u8, len: usize) {
        affinity::display(slice(format, len));
    }
    fn omp_capture_affinity(buffer: *mut u8, size: usize, format: *const c_char) -> usize {
        give_to_c(&affinity::capture(c_string(format)), buffer, size)
    }
    fn omp_capture_affinity_(buffer: *mut u8, format: *const u8, size: usize, len: usize) -> c_int {
        give_to_fortran(&affinity::capture(slice(format, len)), buffer, size)
    }
}
