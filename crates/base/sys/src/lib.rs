//! What ferry needs of Linux and of the processor. Only `arch` knows which processor that is.

mod access;
mod address;
pub mod arch;
pub mod biased;
pub mod cpus;
pub mod deadlock;
pub mod diagnostics;
pub mod elf;
pub mod env;
pub mod fork;
pub mod functions;
pub mod futex;
pub mod host_memory;
pub mod imports;
pub mod library;
pub mod loaded;
pub mod sanitizer;
pub mod signals;
pub mod source;
mod strings;
pub mod sync;
pub mod thread;

pub use access::{Access, Accesses};
pub use address::{DeviceAddr, HostAddr, HostRange, Site};
pub use arch::decode::{accesses, warm_up};
pub use arch::{PAGE, raw};
pub use sync::lock;

/// The `si_code` of a fault on a page that exists but is protected.
pub const PROTECTED: libc::c_int = 2;
