//! OpenMP's and OpenACC's device constructs, on any back end.
//!
//! A construct arrives in [`omp`] or [`acc`] as typed clauses. It opens a [`session::Session`] on a [`Target`], whose
//! map turns the clauses into a plan, and a port carries the plan out through the back end's [`backend::Lane`].
//!
//! Host addresses in clauses and arguments are the program's own, and are trusted to be valid as its constructs say.
//! The `host_memory` module and the back ends' lanes are the only places that follow them.

pub mod acc;
mod arguments;
pub mod backend;
mod backlog;
mod biased;
mod bundles;
mod copies;
mod data_regions;
pub mod devices;
pub mod elf;
mod ended;
pub mod error;
pub mod events;
pub mod gcc;
pub mod gpu;
mod heap;
pub mod host_memory;
pub mod images;
pub mod imports;
pub mod library;
pub mod loaded;
pub mod omp;
mod order;
mod port;
mod reverse;
mod session;
mod snapshot;
pub mod source;
pub mod stray;
mod stream;
mod sync;
mod target;
pub mod window;
mod workers;

pub use biased::BiasedLock;
pub use error::{Error, Result};
pub use map::{DeviceAddr, HostAddr, HostRange, Site};
pub use sync::lock;
pub use target::{Target, configured_capacity};
