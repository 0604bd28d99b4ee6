//! Makes sure that the library needs nothing from libc.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only the optimised build is ever loaded: the other keeps calls to memcpy and its like.
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level != "0") {
        println!("cargo::rustc-link-arg-cdylib=-nostartfiles");
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");
    }
}
