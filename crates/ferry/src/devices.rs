//! Asks the library which devices it finds.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::libdir::Libdir;

type Each = unsafe extern "C" fn(context: *mut c_void, backend: *const c_char, count: c_int, text: *const c_char);
type Describe = unsafe extern "C" fn(each: Each, context: *mut c_void);

fn row(backend: &str, count: &str, text: &str) -> String {
    format!("{backend:<8}{count:>5}  {}\n", text.replace('\n', &format!("\n{:15}", "")))
}

unsafe extern "C" fn add_row(table: *mut c_void, backend: *const c_char, count: c_int, text: *const c_char) {
    // SAFETY: the context is the string that `table` passed, and the library passes two C strings.
    let (table, backend, text) =
        unsafe { (&mut *table.cast::<String>(), CStr::from_ptr(backend), CStr::from_ptr(text)) };
    *table += &row(&backend.to_string_lossy(), &count.to_string(), &text.to_string_lossy());
}

/// It stays loaded, and a plugin that it loads finds its symbols.
fn open(library: &Path) -> Result<ManuallyDrop<Library>> {
    // SAFETY: the library is one that this command carries.
    let library = unsafe { Library::open(Some(library), RTLD_NOW | RTLD_GLOBAL) };
    library.map(ManuallyDrop::new).context("cannot load ferry's library")
}

pub fn table(libdir: &Libdir) -> Result<String> {
    let mut table = row("device", "count", "details");
    let library = open(&libdir.libgomp())?;
    // SAFETY: the library defines the function with this signature.
    unsafe { library.get::<Describe>(b"FERRY_describe_devices")?(add_row, (&raw mut table).cast()) };
    Ok(table)
}
