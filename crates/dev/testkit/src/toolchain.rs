//! Finds a GCC that has an nvptx offload compiler, or unpacks Debian's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Language;
use crate::debian::{self, Apt, LIBRARIES, checked, files_under};

const NEWEST: u32 = 16;
/// Reverse offload needs GCC 13, and `indirect` GCC 14.
const OLDEST_COMPLETE: u32 = 14;
const COMPILERS: [&str; 3] = ["gcc", "g++", "gfortran"];
/// libgomp's tests, and what they include from elsewhere in GCC's sources.
const SUITE_FILES: [&str; 4] =
    ["*/libgomp/*", "*/include/gomp-constants.h", "*/gcc/testsuite/*/goacc/*", "*/gcc/testsuite/*/execute/math.f90"];

#[derive(Debug)]
pub struct Toolchain {
    version: u32,
    /// For C, C++ and Fortran.
    compilers: [PathBuf; 3],
    /// Changes whenever the compilers or their place do.
    identity: String,
}

impl Toolchain {
    /// The newest suitable installed GCC, else Debian's newest.
    pub fn find() -> Result<Toolchain> {
        let installed = (OLDEST_COMPLETE..=NEWEST).rev().find_map(|version| Toolchain::installed(version).ok());
        installed.map_or_else(|| Toolchain::unpacked(NEWEST), Ok)
    }

    /// Exactly this major version.
    pub fn of_version(version: u32) -> Result<Toolchain> {
        ensure!((12..=NEWEST).contains(&version), "ferry supports GCC 12 to {NEWEST}, not {version}");
        Toolchain::installed(version).or_else(|_| Toolchain::unpacked(version))
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn compiler(&self, language: Language) -> &Path {
        &self.compilers[language as usize]
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// GCC's own `libgomp.so.1`.
    pub fn stock_libgomp(&self) -> Result<PathBuf> {
        self.library("libgomp.so.1")
    }

    /// The dynamic loader of the programs that it builds, and the folders of the libraries that go with that.
    pub fn loader(&self) -> Result<(PathBuf, Vec<PathBuf>)> {
        let loader = self.library("libc.so.6")?.with_file_name("ld-linux-x86-64.so.2");
        let folders = [loader.with_file_name(""), self.stock_libgomp()?.with_file_name("")];
        Ok((loader, folders.into()))
    }

    /// A folder with nothing but GCC's offload plugins, which libgomp finds only through `LD_LIBRARY_PATH`.
    pub fn plugins(&self) -> Result<PathBuf> {
        let name = format!("plugins-{:x}", xxhash_rust::xxh3::xxh3_64(self.identity.as_bytes()));
        debian::once(&name, "links to GCC's plugins", |folder| {
            for plugin in ["libgomp-plugin-nvptx.so.1", "libgomp-plugin-gcn.so.1"] {
                if let Ok(path) = self.library(plugin) {
                    symlink(path, folder.join(plugin))?;
                }
            }
            Ok(())
        })
    }

    /// `libgomp/testsuite` of this version's sources.
    pub fn suite(&self) -> Result<PathBuf> {
        let version = self.version;
        let folder = debian::once(&format!("suite-{version}"), "libgomp's test suite", |folder| {
            let package = folder.join("package");
            Apt::newer_release()?.unpack_alone(&format!("gcc-{version}-source"), &package)?;
            let is_sources = |file: &PathBuf| {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                name.starts_with("gcc-") && name.ends_with(".tar.xz")
            };
            let archive = files_under(&package)?.into_iter().find(is_sources).context("no sources in the package")?;
            let mut tar = Command::new("tar");
            tar.arg("-xf").arg(archive).arg("-C").arg(folder).args(["--strip-components=1", "--wildcards"]);
            checked(tar.args(SUITE_FILES))?;
            // One test reads this from GCC's build folder.
            fs::write(folder.join("include/config.h"), "#define HAVE_PTHREAD_AFFINITY_NP 1\n")?;
            Ok(fs::remove_dir_all(package)?)
        });
        Ok(folder
            .context("libgomp's suite comes from Debian, and needs apt, dpkg, tar and xz")?
            .join("libgomp/testsuite"))
    }

    fn library(&self, name: &str) -> Result<PathBuf> {
        let path = checked(Command::new(self.compiler(Language::C)).arg(format!("-print-file-name={name}")))?;
        fs::canonicalize(path.trim()).with_context(|| format!("GCC {} has no {name}", self.version))
    }

    fn installed(version: u32) -> Result<Toolchain> {
        let at = |suffix: &str| Toolchain::at(version, COMPILERS.map(|name| format!("{name}{suffix}").into()));
        let toolchain = at(&format!("-{version}")).or_else(|_| at(""))?;
        let mkoffload = "-print-prog-name=accel/nvptx-none/mkoffload";
        let path = checked(Command::new(toolchain.compiler(Language::C)).arg(mkoffload))?;
        ensure!(Path::new(path.trim()).is_absolute(), "no nvptx offload compiler");
        Ok(toolchain)
    }

    fn at(version: u32, compilers: [PathBuf; 3]) -> Result<Toolchain> {
        let mut identity = String::new();
        for compiler in &compilers {
            let full = checked(Command::new(compiler).arg("-dumpfullversion"))?;
            ensure!(full.starts_with(&format!("{version}.")), "{} is GCC {full}", compiler.display());
            identity += &format!("{} {full}", compiler.display());
        }
        Ok(Toolchain { version, compilers, identity })
    }

    fn unpacked(version: u32) -> Result<Toolchain> {
        let what = format!("GCC {version} with its nvptx compiler (500 MB)");
        let folder = debian::once(&format!("gcc-{version}"), &what, |folder| unpack(version, folder));
        let folder = folder.with_context(|| {
            format!(
                "found no suitable GCC, and cannot unpack Debian's (that needs apt, dpkg and a Debian mirror).\n\
                 Install gcc, g++ and gfortran, {OLDEST_COMPLETE} or later, with the nvptx offload compiler:\n  \
                 Debian, Ubuntu: gcc-{version} g++-{version} gfortran-{version} gcc-{version}-offload-nvptx\n  \
                 Fedora: gcc gcc-c++ gcc-gfortran gcc-offload-nvptx"
            )
        })?;
        Toolchain::at(version, COMPILERS.map(|name| folder.join("bin").join(name)))
    }
}

/// These compilers need a newer libc than the machine may have, so they, and the programs that they link, start
/// through the folder's own loader. Programs get a RUNPATH, not an RPATH, so `LD_LIBRARY_PATH` can still swap libgomp.
fn unpack(version: u32, folder: &Path) -> Result<()> {
    let root = folder.join("root");
    let versioned = COMPILERS.map(|name| format!("{name}-{version}"));
    let offload = format!("gcc-{version}-offload-nvptx");
    let mut packages = vec![offload.as_str(), "libc6-dev", "libgomp-plugin-amdgcn1"];
    packages.extend(versioned.iter().map(String::as_str));
    Apt::newer_release()?.unpack_with_dependencies(&packages, &root)?;
    for name in ["lib", "lib64"] {
        if !root.join(name).exists() {
            symlink(format!("usr/{name}"), root.join(name))?;
        }
    }

    let libraries = root.join(LIBRARIES);
    let loader = libraries.join("ld-linux-x86-64.so.2");
    for place in ["usr/bin", "usr/libexec", "usr/lib/gcc"].map(|place| root.join(place)) {
        for program in files_under(&place).unwrap_or_default() {
            let is_library = program.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
            let is_executable = program.metadata()?.permissions().mode() & 0o100 != 0;
            if is_executable && !is_library && checked(Command::new(&loader).arg("--verify").arg(&program)).is_ok() {
                let moved = program.with_added_extension("elf");
                fs::rename(&program, &moved)?;
                // --argv0 lets GCC find its parts.
                let [loader, libraries, moved] = [&loader, &libraries, &moved].map(|path| quoted(path));
                write_script(&program, &format!("exec {loader} --library-path {libraries} --argv0 \"$0\" {moved}"))?;
            }
        }
    }

    fs::create_dir(folder.join("bin"))?;
    let [root, loader, libraries] = [&root, &loader, &libraries].map(|path| quoted(path));
    for name in COMPILERS {
        // libm and libgcc_s are always linked, so that no library pulls in the system's older ones beside this libc.
        let command = format!(
            "PATH={root}/usr/bin:\"$PATH\" exec {root}/usr/bin/x86_64-linux-gnu-{name}-{version} --sysroot={root} \
             -Wl,--dynamic-linker={loader},--enable-new-dtags,-rpath,{libraries},\
             --push-state,--no-as-needed,-lm,-l:libgcc_s.so.1,--pop-state"
        );
        write_script(&folder.join("bin").join(name), &command)?;
    }
    Ok(())
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// A script that runs `command` with its own arguments after it.
pub fn write_script(path: &Path, command: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}
