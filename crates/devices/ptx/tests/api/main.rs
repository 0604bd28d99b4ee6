//! The driver through its C interface, with kernels written in PTX.

mod arithmetic;
mod cuda;
mod extensions;
mod faults;
mod images;
mod jit;
mod machine;
mod races;
mod random;
mod rules;
mod streams;
mod table;
