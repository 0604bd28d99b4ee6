//! Builds ferry, and sets up a program's environment for one runtime on one device.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tempfile::TempDir;
use testkit::{Toolchain, repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Device {
    Host,
    Twin,
    /// ferry's NVIDIA back end on the ptx driver
    Ptx,
    /// GCC's nvptx plugin on the ptx driver
    Plugin,
}

impl Device {
    pub fn name(self) -> &'static str {
        ["host", "twin", "ptx", "plugin"][self as usize]
    }

    pub fn runs_nvptx(self) -> bool {
        matches!(self, Device::Ptx | Device::Plugin)
    }

    pub fn offload_flag(self) -> &'static str {
        if self.runs_nvptx() { "-foffload=nvptx-none" } else { "-foffload=disable" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// The command is not optimised, but the libraries in it are.
    Dev,
    Release,
}

pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(repository());
    // `cargo run` describes xtask in these. Build scripts watch some, and would run again for the difference.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn target_folder() -> Result<PathBuf> {
    let xtask = std::env::current_exe()?;
    Ok(xtask.ancestors().nth(2).context("xtask does not lie in cargo's target folder")?.to_owned())
}

/// Builds the `ferry` command.
pub fn ferry(profile: Profile) -> Result<PathBuf> {
    static BUILT: [OnceLock<bool>; 2] = [const { OnceLock::new() }; 2];
    let (name, folder) = if profile == Profile::Dev { ("dev", "debug") } else { ("release", "release") };
    let build = || cargo().args(["build", "--package", "ferry", "--profile", name]).status().is_ok_and(|s| s.success());
    ensure!(*BUILT[profile as usize].get_or_init(build), "ferry does not build");
    Ok(target_folder()?.join(folder).join("ferry"))
}

/// Libraries that are already built, to use in place of the ones in a fresh `ferry`.
#[derive(Args, Default)]
pub struct Prebuilt {
    /// Use this build of ferry's libgomp
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
    /// Use this build of the ptx driver
    #[arg(long, value_name = "PATH")]
    driver: Option<PathBuf>,
}

impl Prebuilt {
    pub fn is_given(&self) -> bool {
        self.library.is_some() || self.driver.is_some()
    }
}

/// The variables that put a program on one runtime and device.
#[derive(Default)]
pub struct Runtime {
    folders: Vec<PathBuf>,
    variables: Vec<(&'static str, String)>,
    /// Private copies of prebuilt libraries, so that a rebuild cannot change them during a run.
    copies: Vec<TempDir>,
    /// Starts the programs, on a machine that lacks the one that they name.
    loader: Option<PathBuf>,
}

impl Runtime {
    pub fn ferry(gcc: &Toolchain, device: Device, prebuilt: &Prebuilt, profile: Profile) -> Result<Runtime> {
        let mut runtime = Runtime::default().with("FERRY_DEVICE", device.name());
        match &prebuilt.library {
            None => runtime.folders.push(libdir(profile, &[])?),
            Some(library) => {
                let folder = runtime.copy(library, "libgomp.so.1")?;
                // The library asks the command for source lines, and any build of it will do.
                let target = target_folder()?;
                let commands = ["debug", "quick", "release"].map(|profile| target.join(profile).join("ferry"));
                let command = commands.into_iter().find(|path| path.exists()).map_or_else(|| ferry(profile), Ok)?;
                std::os::unix::fs::symlink(command, folder.join("ferry"))?;
            }
        }
        runtime.with_driver_for(gcc, device, prebuilt, profile)
    }

    /// GCC's own libgomp, which the program finds by itself.
    pub fn stock(gcc: &Toolchain, device: Device, prebuilt: &Prebuilt, profile: Profile) -> Result<Runtime> {
        ensure!(device != Device::Twin, "stock libgomp has no twin device");
        Runtime::default().with_driver_for(gcc, device, prebuilt, profile)
    }

    fn with_driver_for(
        mut self,
        gcc: &Toolchain,
        device: Device,
        prebuilt: &Prebuilt,
        profile: Profile,
    ) -> Result<Runtime> {
        if device.runs_nvptx() {
            self.folders.push(gcc.plugins()?);
            match &prebuilt.driver {
                None => self.folders.push(libdir(profile, &["--ptx"])?),
                Some(driver) => drop(self.copy(driver, "libcuda.so.1")?),
            }
        }
        Ok(self)
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Runtime {
        self.variables.push((name, value.to_owned()));
        self
    }

    pub fn with_folder(mut self, folder: &Path) -> Runtime {
        self.folders.push(folder.to_owned());
        self
    }

    pub fn with_loader(self, loader: PathBuf) -> Runtime {
        Runtime { loader: Some(loader), ..self }
    }

    fn copy(&mut self, library: &Path, name: &str) -> Result<PathBuf> {
        let copy = tempfile::tempdir()?;
        let folder = copy.path().to_owned();
        fs::copy(library, folder.join(name)).with_context(|| format!("cannot read {}", library.display()))?;
        self.folders.push(folder.clone());
        self.copies.push(copy);
        Ok(folder)
    }

    pub fn command(&self, program: &Path) -> Command {
        let folders: Vec<_> = self.folders.iter().map(|folder| folder.as_os_str()).collect();
        let path: OsString = folders.join(":".as_ref());
        let mut command = Command::new(self.loader.as_deref().unwrap_or(program));
        match self.loader {
            Some(_) => command.arg("--library-path").arg(path).arg(program),
            None => command.env("LD_LIBRARY_PATH", path),
        };
        command.envs(self.variables.iter().cloned());
        command
    }
}

pub fn libdir(profile: Profile, options: &[&str]) -> Result<PathBuf> {
    let output = Command::new(ferry(profile)?).arg("libdir").args(options).output()?;
    ensure!(output.status.success(), "ferry libdir failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// A shell line that repeats `command`, for the log of a failure.
pub fn shell_line(command: &Command) -> String {
    let variables = command.get_envs().filter_map(|(name, value)| Some(format!("{}={:?} ", name.display(), value?)));
    let arguments = command.get_args().map(|argument| format!(" {argument:?}"));
    variables.chain([command.get_program().display().to_string()]).chain(arguments).collect()
}
