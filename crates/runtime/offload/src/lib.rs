//! OpenMP's and OpenACC's device constructs, on any back end.
//!
//! Each module uses only those below it:
//!
//! | module | its job |
//! |---|---|
//! | [`omp`], [`acc`] | the two programming interfaces |
//! | [`devices`] | which devices there are, from first use to exit |
//! | `construct` | one construct on one device: asks the map, and acts on its plan |
//! | `reverse` | a kernel's calls to the host |
//! | `order` | makes work wait for the operations in flight that it must follow |
//! | `state` | an open device: its map, memory and operations in flight, under one lock |
//! | `transfer` | gives copies and kernels to a back end's stream |
//! | [`clauses`] | GCC's arrays as typed clauses, and a region's argument block |
//!
//! A host address enters only through an `unsafe` function, whose caller promises that it is valid as the program's
//! construct or routine says, until that has completed. Every access inside relies on that promise.

pub mod acc;
mod buffer;
pub mod clauses;
mod construct;
pub mod devices;
mod errors;
pub mod omp;
mod order;
mod reverse;
mod state;
mod transfer;
mod workers;

pub use construct::{DataConstruct, DeviceAddresses};
