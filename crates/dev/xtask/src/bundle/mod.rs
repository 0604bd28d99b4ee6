//! One folder that tests and measures ferry on a GPU machine that has no compiler and no network.
//!
//! | in the folder | what it is |
//! |---|---|
//! | `run` | starts `xtask`, which is this program, on the loader in `system/` |
//! | `programs.tar.zst` | a folder for each test and each benchmark, with its program and its runs |
//! | `ferry/`, `stock/` | the two runtimes |
//! | `system/` | the loader, the C, C++ and Fortran libraries, and GCC's nvptx plugin |

mod measure;
pub mod run;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use testkit::{Build, Toolchain, checked, files_under, repository};

use crate::demo::EXAMPLES;
use crate::runtime::{self, Device, Profile, target_folder};
use crate::{conformance, programs};

const MOST_BYTES: u64 = 50_000_000;
/// Every test of libgomp's suite would neither fit nor finish.
const SUITE_STEP: usize = 10;
const LOADER: &str = "system/ld-linux-x86-64.so.2";
const ARCHIVE: &str = "programs.tar.zst";
/// In each test's folder, in the form of a test program's comment lines.
const RUNS: &str = "runs.txt";
const PROGRAM: &str = "program";
/// Each one's folder under `bench`, its source and its flags. The kernels' arrays are far larger than a card's cache.
const BENCHMARKS: [(&str, &str, &[&str]); 7] = [
    ("offload", "offload.c", &[]),
    ("calls", "calls.c", &[]),
    ("empty", "empty.c", &[]),
    ("host", "host.c", &[]),
    ("peak", "peak.c", &[]),
    ("kernels", "kernels.c", &["-fno-math-errno", "-DSIDE=4096"]),
    ("simd", "kernels.c", &["-fno-math-errno", "-DSIDE=4096", "-DSIMD"]),
];
/// In `tests/warps`. Each checks its own results.
const WARP_TESTS: [&str; 5] = ["filled.c", "filled.f90", "filled.cpp", "left.c", "rejected.c"];
/// NVIDIA's driver needs the last three, and they must be those of the same C library.
const LIBRARIES: [&str; 10] = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libm.so.6",
    "libgcc_s.so.1",
    "libstdc++.so.6",
    "libgfortran.so.5",
    "libatomic.so.1",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
];

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file lies in a folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

fn copy_stripped(from: &Path, to: &Path) -> Result<()> {
    copy(from, to)?;
    checked(Command::new("strip").arg(to)).map(drop)
}

/// A script that starts one of the bundle's own programs. `up` leads from the script's folder to the bundle's.
fn write_starter(script: &Path, up: &str, command: &str) -> Result<()> {
    let text = format!(
        "#!/bin/sh\nhere=$(dirname \"$(readlink -f \"$0\")\"){up}\n\
         exec \"$here/{LOADER}\" --library-path \"$here/system${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\" {command} \"$@\"\n"
    );
    fs::write(script, text)?;
    Ok(fs::set_permissions(script, fs::Permissions::from_mode(0o755))?)
}

fn add_runtimes(gcc: &Toolchain, bundle: &Path) -> Result<()> {
    let (_, folders) = gcc.loader()?;
    for name in LIBRARIES {
        let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
        copy(&found.with_context(|| format!("the compiler has no {name}"))?, &bundle.join("system").join(name))?;
    }
    let plugin = "libgomp-plugin-nvptx.so.1";
    copy(&gcc.plugins()?.join(plugin), &bundle.join("system").join(plugin))?;
    copy(&gcc.stock_libgomp()?, &bundle.join("stock/libgomp.so.1"))?;
    let libdir = runtime::libdir(Profile::Release, &[])?;
    for name in ["libgomp.so.1", "ptx/libcuda.so.1"] {
        copy_stripped(&libdir.join(name), &bundle.join("ferry").join(name))?;
    }
    copy_stripped(&runtime::ferry(Profile::Release)?, &bundle.join("ferry/command"))?;
    write_starter(&bundle.join("ferry/ferry"), "/..", "\"$here/ferry/command\"")?;
    copy_stripped(&std::env::current_exe()?, &bundle.join("xtask"))?;
    write_starter(&bundle.join("run"), "", "\"$here/xtask\" run-bundle \"$here\"")
}

fn add_test(stage: &Path, name: &str, program: &Path, runs: &str) -> Result<()> {
    copy(program, &stage.join(name).join(PROGRAM))?;
    Ok(fs::write(stage.join(name).join(RUNS), runs)?)
}

fn add_programs(gcc: &Toolchain, stage: &Path) -> Result<()> {
    let build = |source: PathBuf, more: &[&str]| {
        let flags = ["-O2", "-g", "-foffload=nvptx-none", "-foffload-options=-lm", "-lm"];
        Build::new(gcc, source).flags(flags).flags(more.iter().copied()).program()
    };
    for (file, model, _) in EXAMPLES {
        let program = build(repository().join("examples").join(file), &[model])?;
        add_test(stage, &format!("examples/{file}"), &program, "// run: -- small\n// prints: : ok\n")?;
    }
    for file in WARP_TESTS {
        let program = build(repository().join("tests/warps").join(file), &["-fopenmp", "-foffload-options=-latomic"])?;
        add_test(stage, &format!("warps/{file}"), &program, "// run: OMP_TARGET_OFFLOAD=mandatory\n")?;
    }
    for (name, file, flags) in BENCHMARKS {
        let program = build(repository().join("bench").join(file), &[&["-fopenmp"], flags].concat())?;
        copy(&program, &stage.join("bench").join(name).join(PROGRAM))?;
    }
    let mut own = programs::discover()?;
    own.retain(|program| !program.is_for_host() && program.applies_to("cuda").is_ok_and(|applies| applies));
    let add_own = |program: &programs::Program| {
        let folder = stage.join(&program.name);
        fs::create_dir_all(&folder)?;
        fs::rename(program.build_in(&folder, gcc, Device::Ptx)?, folder.join(PROGRAM))?;
        copy(&program.source, &folder.join(RUNS))
    };
    own.par_iter().try_for_each(add_own)?;
    let suite = gcc.suite()?;
    let add_from_suite =
        |(name, build): &(String, Build)| add_test(stage, name, &build.program()?, "// run: ACC_DEVICE_TYPE=nvidia\n");
    conformance::plain_tests(gcc, &suite, SUITE_STEP)?.par_iter().try_for_each(add_from_suite)
}

/// Every program has a copy of GCC's device libraries, which only a long window finds.
fn pack(folder: &Path, archive: &Path) -> Result<()> {
    let plain = tempfile::NamedTempFile::new_in(testkit::cache("runs")?)?;
    checked(Command::new("tar").arg("-cf").arg(plain.path()).arg("-C").arg(folder).arg("."))?;
    let mut encoder = zstd::Encoder::new(fs::File::create(archive)?, 0)?;
    encoder.long_distance_matching(true)?;
    std::io::copy(&mut plain.as_file(), &mut encoder)?;
    Ok(encoder.finish().map(drop)?)
}

fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let plain = tempfile::NamedTempFile::new()?;
    zstd::stream::copy_decode(fs::File::open(archive)?, plain.as_file())?;
    checked(Command::new("tar").arg("-xf").arg(plain.path()).arg("-C").arg(folder)).map(drop)
}

pub fn make() -> Result<()> {
    let (gcc, bundle) = (Toolchain::find()?, target_folder()?.join("gpu-bundle"));
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    add_runtimes(&gcc, &bundle)?;
    let stage = tempfile::tempdir_in(testkit::cache("runs")?)?;
    add_programs(&gcc, stage.path())?;
    pack(stage.path(), &bundle.join(ARCHIVE))?;
    let bytes = files_under(&bundle)?.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    ensure!(bytes < MOST_BYTES, "the bundle has {bytes} bytes, and may have {MOST_BYTES}");
    println!(
        "{} has {} MB. Copy it to a machine with a GPU, and start `run` in it.",
        bundle.display(),
        bytes / 1_000_000
    );
    println!("`run --ptx` tries it without one.");
    Ok(())
}
