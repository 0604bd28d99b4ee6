//! Gives the library the name of NVIDIA's driver.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Stream threads may still be inside the library when a program closes it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1,-z,nodelete");
}
