//! Recognises the C library's string routines, which load whole vectors beyond the end of what they were asked to read.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::OnceLock;

const SCANNING: &str = "strlen strnlen strchr strchrnul strrchr strcmp strncmp strcasecmp strcasecmp_l strncasecmp \
    strncasecmp_l strcpy stpcpy strncpy stpncpy strcat strncat strstr strspn strcspn strpbrk memchr memrchr rawmemchr \
    wcslen wcsnlen wcschr wcsrchr wcscmp wcsncmp wcscpy wcpcpy wcsncpy wcpncpy wcscat wcsncat wmemchr";

/// The code of each routine's variant for this processor.
static ROUTINES: OnceLock<Vec<Range<usize>>> = OnceLock::new();

pub fn find() {
    unsafe extern "C" {
        /// libgcc's. It takes a return address, and looks up the byte before it in the unwinding tables.
        safe fn _Unwind_FindEnclosingFunction(after: usize) -> *mut c_void;
    }
    let function_at = |addr: usize| _Unwind_FindEnclosingFunction(addr + 1);
    ROUTINES.get_or_init(|| {
        // SAFETY: the name is a C string. The library is loaded, and stays so.
        let library = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let extent = |name| {
            // SAFETY: as above.
            let start = unsafe { libc::dlsym(library, CString::new(name).ok()?.as_ptr()) }.addr();
            let function = Some(function_at(start)).filter(|function| !function.is_null())?;
            // The library aligns its functions to 16 bytes.
            Some(start..(start..).step_by(16).find(|&addr| function_at(addr) != function)?)
        };
        SCANNING.split(' ').filter_map(extent).collect()
    });
}

pub fn is_scanning(instruction: usize) -> bool {
    ROUTINES.get().into_iter().flatten().any(|code| code.contains(&instruction))
}

#[test]
fn each_routine_is_found_and_no_other() {
    find();
    assert_eq!(ROUTINES.get().unwrap().len(), SCANNING.split(' ').count());
    assert!(is_scanning(libc::strlen as *const () as usize + 32));
    assert!(!is_scanning(libc::memcpy as *const () as usize) && !is_scanning(libc::memcmp as *const () as usize));
}
