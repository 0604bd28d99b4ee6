//! ferry's `libgomp.so.1`: the C and Fortran ABI that GCC-compiled programs call.
//!
//! An entry point only decodes its arguments into typed values and calls in. Each one trusts its pointers to be what
//! GCC's code generator, or the OpenMP and OpenACC specifications, promise for that argument.
#![allow(non_snake_case)]

#[macro_use]
extern crate sys;

#[macro_use]
mod host;

mod fork;
mod hooks;
mod offloading;
