//! Builds the libraries that the command carries, with a nested cargo.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each library's package and file.
const LIBRARIES: [(&str, &str); 3] =
    [("libgomp", "libgomp.so"), ("ferry-ptx", "libptx.so"), ("ferry-redirect", "libredirect.so")];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    // Every build but a release gets the same optimised libraries from one folder, so they compile only once.
    let profile_folder = out.ancestors().nth(3).expect("OUT_DIR lies in the profile's folder");
    let profile = if profile_folder.ends_with("release") { "release" } else { "quick" };
    let folder = profile_folder.with_file_name("embedded");

    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for (package, file) in LIBRARIES {
        let only_linting = env::var_os("CLIPPY_ARGS").is_some();
        let bytes = if only_linting { Vec::new() } else { build(package, file, profile, &folder) };
        hash.update(&bytes);
        fs::write(out.join(file), bytes).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-env=FERRY_LIBRARIES_HASH={:016x}", hash.digest());
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    for path in ["../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
    }
    for member in fs::read_dir("..").expect("the crates' folder is readable").flatten() {
        if !["ferry", "dev"].iter().any(|tool| member.file_name() == *tool) {
            println!("cargo::rerun-if-changed={}", member.path().display());
        }
    }
}

fn build(package: &str, file: &str, profile: &str, folder: &Path) -> Vec<u8> {
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--package", package, "--profile", profile, "--target", &target, "--target-dir"]).arg(folder);
    // Sharing a user's build-dir with the outer cargo would deadlock.
    cargo.env("CARGO_BUILD_BUILD_DIR", folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().is_ok_and(|status| status.success()), "{package} does not build");
    fs::read(folder.join(target).join(profile).join(file)).expect("cargo has built the library")
}
