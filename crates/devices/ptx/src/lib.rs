//! A `libcuda.so.1` that executes PTX on the CPU.
//!
//! | module | its job |
//! |---|---|
//! | `syntax` | text → the symbols of one translation unit |
//! | `decode`, `arithmetic` | a function's body → `code`, a flat list of operations |
//! | `link`, `module` | units → a program → a program with addresses |
//! | `memory`, `host` | the one address space of all devices, its live regions, and the host's part in it |
//! | `exec` | grids, blocks and warps; `exec::access` checks every access |
//! | `jit` | native code for the parts of a function that run often |
//! | `stream`, `context`, `threads` | the order of work, who runs it, and what a fault does to it |
//! | `inspect`, `counters` | what a checker and a profiler in the same process may see |
//! | `races` | the race detector |
//! | `driver` | the C entry points |

mod arithmetic;
mod code;
mod context;
mod counters;
mod decode;
mod driver;
mod error;
mod exec;
mod host;
mod inspect;
mod jit;
mod limits;
mod link;
mod memory;
mod module;
mod races;
mod stream;
mod syntax;
mod threads;

pub use link::{Linker, Program};
pub use syntax::PtxError;
