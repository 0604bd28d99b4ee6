//! Gives the library libgomp's name and version nodes.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg=-Wl,--version-script={folder}/versions.map");
    // Worker threads may still be inside the library when a program closes it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgomp.so.1,-z,nodelete");
}
