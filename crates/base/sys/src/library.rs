//! Libraries that are loaded at run time: drivers, plugins and tools. None is ever closed.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::ManuallyDrop;

use libloading::os::unix;

/// The process's own definition of a symbol, or null. It waits for any library that is being loaded.
pub fn global_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // A failed lookup must not show in the program's own `dlerror`.
        libc::dlerror();
        symbol
    }
}

pub struct Library(ManuallyDrop<unix::Library>);

impl Library {
    /// The error is the loader's message.
    ///
    /// # Safety
    /// The library's initialisers run.
    pub unsafe fn open(name: impl AsRef<OsStr>) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { unix::Library::new(name) }.map(ManuallyDrop::new).map(Self).map_err(|error| error.to_string())
    }

    /// # Safety
    /// `F` is a function pointer type, and the right one.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get(name.as_bytes()) }.ok().map(|function| *function)
    }
}

/// Declares a table of a library's functions, with a `load` that names the first that is missing. Those after
/// `optional` may be missing. Each symbol is `$prefix` and the field's name.
#[macro_export]
macro_rules! function_table {
    ($(#[$about:meta])* $table:ident, $prefix:literal {
        $($(#[$doc:meta])* $name:ident: fn($($arg:ty),*) $(-> $result:ty)?;)+
    } optional {
        $($(#[$optional_doc:meta])* $optional:ident: fn($($optional_arg:ty),*) $(-> $optional_result:ty)?;)*
    }) => {
        $(#[$about])*
        #[allow(non_snake_case)]
        pub struct $table {
            $($(#[$doc])* pub $name: unsafe extern "C" fn($($arg),*) $(-> $result)?,)+
            $($(#[$optional_doc])* pub $optional: Option<unsafe extern "C" fn($($optional_arg),*) $(-> $optional_result)?>,)*
        }

        impl $table {
            /// # Safety
            /// The library's functions have the types that the table gives them.
            pub unsafe fn load(library: &$crate::library::Library) -> std::result::Result<Self, &'static str> {
                // SAFETY: the caller's promise.
                unsafe {
                    Ok(Self {
                        $($name: library.function(concat!($prefix, stringify!($name))).ok_or(concat!($prefix, stringify!($name)))?,)+
                        $($optional: library.function(concat!($prefix, stringify!($optional))),)*
                    })
                }
            }
        }
    };
}
