//! The processor's and the kernel's part in watching memory: a protected page faults, the instruction is decoded, and
//! it is stepped with the page open. This is the one crate that knows x86-64's signal frames and instructions.

pub mod arch;
mod decode;
pub mod raw;
pub mod signals;
mod strings;

pub use decode::{Access, Accesses, accesses, warm_up};

pub const PAGE: usize = 4096;
/// The `si_code` of a fault on a page that exists but is protected.
pub const PROTECTED: libc::c_int = 2;
