//! ferry's `libgomp.so.1`: the C and Fortran ABI that GCC-compiled programs call.
//!
//! An entry point only decodes its arguments into typed values and calls in. Each one trusts its pointers to be what
//! GCC's code generator, or the OpenMP and OpenACC specifications, promise for that argument.
#![allow(non_snake_case)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_pointer_width = "64")))]
compile_error!("ferry runs on 64-bit x86 Linux only");

#[macro_use]
mod export;
#[macro_use]
mod host;

mod device;
