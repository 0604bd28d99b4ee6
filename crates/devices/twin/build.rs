//! Builds the audit library that the twin starts with. The crate carries it, so that `libgomp.so.1` stays one file.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/no_constructors.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    // It must need nothing from libc.
    rustc.args(["-Clink-arg=-nostartfiles", "-Clink-arg=-Wl,-z,defs"]);
    rustc.args(env::var_os("RUSTC_LINKER").map(|linker| OsString::from_iter(["-Clinker=".into(), linker])));
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("no_constructors.so"));
    assert!(rustc.status().is_ok_and(|status| status.success()), "{SOURCE} does not build");
}
