//! Recognises the C library's string routines, which load whole vectors beyond the end of what they were asked to read.

use std::ffi::CStr;
use std::sync::OnceLock;

/// None of them has more code than this.
const LONGEST_ROUTINE: usize = 8192;
const SCANNING: [&CStr; 19] = [
    c"strlen",
    c"strnlen",
    c"strchr",
    c"strchrnul",
    c"strrchr",
    c"strcmp",
    c"strncmp",
    c"strcasecmp",
    c"strncasecmp",
    c"strcpy",
    c"stpcpy",
    c"strncpy",
    c"stpncpy",
    c"strcat",
    c"strncat",
    c"strstr",
    c"strspn",
    c"strcspn",
    c"memchr",
];
/// These lie among them, and use exactly what they are given.
const EXACT: [&CStr; 4] = [c"memcmp", c"memcpy", c"memmove", c"memset"];

/// Where each routine's variant for this processor starts, in order, and whether it scans.
static STARTS: OnceLock<Vec<(usize, bool)>> = OnceLock::new();

pub fn find() {
    STARTS.get_or_init(|| {
        // SAFETY: the name is a C string. The library is loaded, and stays so.
        let library = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // SAFETY: as above.
        let start = |name: &CStr| unsafe { libc::dlsym(library, name.as_ptr()) }.addr();
        let mut starts = Vec::from(SCANNING.map(|name| (start(name), true)));
        starts.extend(EXACT.map(|name| (start(name), false)));
        starts.sort_unstable();
        starts
    });
}

pub fn is_scanning(instruction: usize) -> bool {
    let starts = STARTS.get().map_or(&[][..], Vec::as_slice);
    let before = starts[..starts.partition_point(|&(start, _)| start <= instruction)].last();
    before.is_some_and(|&(start, scans)| scans && instruction - start < LONGEST_ROUTINE)
}
