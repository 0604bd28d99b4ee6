//! What ferry needs of Linux and of the processor. Only `arch` knows which processor that is.

mod access;
pub mod arch;
pub mod cpus;
pub mod deadlock;
pub mod diagnostics;
pub mod env;
pub mod futex;
pub mod sanitizer;
pub mod signals;
mod strings;
pub mod thread;

pub use access::{Access, Accesses};
pub use arch::decode::{accesses, warm_up};
pub use arch::{PAGE, raw};

/// The `si_code` of a fault on a page that exists but is protected.
pub const PROTECTED: libc::c_int = 2;
