//! Unpacks Debian packages into plain folders: no root, and the system's package state is left alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::RunWithin;

/// The release that has GCC 12 to 16 and LLVM 22's libomp.
const NEWER_RELEASE: &str = "forky";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
pub const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// The cache's folder `name`, filled by `fill` unless an earlier call finished doing so.
pub fn once(name: &str, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let tools = crate::cache("tools")?;
    let folder = tools.join(name);
    let finished = folder.join("finished");
    if finished.exists() {
        return Ok(folder);
    }
    let lock = File::create(tools.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !finished.exists() {
        let start = Instant::now();
        eprintln!("Setting up {what} in {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fill(&folder)?;
        File::create(finished)?;
        eprintln!("  done in {} s", start.elapsed().as_secs());
    }
    Ok(folder)
}

/// The output of a set-up step that must succeed.
pub fn checked(command: &mut Command) -> Result<String> {
    let outcome = command.run_within(Duration::from_secs(3600))?;
    ensure!(outcome.succeeded(), "{} failed:\n{outcome}", command.get_program().display());
    Ok(outcome.stdout)
}

/// apt with the machine's own mirror and settings, but a private state.
pub struct Apt {
    state: tempfile::TempDir,
    options: Vec<String>,
}

impl Apt {
    /// The newer release, with nothing counted as installed: packages come with all that they need, libc included.
    pub fn newer_release() -> Result<Apt> {
        let targets = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
        let mirrors = checked(Command::new("apt-get").args(targets))?;
        let mirror = mirrors.lines().find(|uri| uri.ends_with("/debian/")).context("apt knows no Debian mirror")?;
        let mut apt = Apt::private()?;
        let state = apt.state.path();
        fs::write(state.join("sources.list"), format!("deb [signed-by={KEYRING}] {mirror} {NEWER_RELEASE} main\n"))?;
        File::create(state.join("status"))?;
        apt.options.extend([
            format!("Dir::Etc::sourcelist={}/sources.list", state.display()),
            "Dir::Etc::sourceparts=-".to_owned(),
            format!("Dir::State::status={}/status", state.display()),
        ]);
        apt.updated()
    }

    /// The machine's own release: only what is not installed is fetched.
    pub fn own_release() -> Result<Apt> {
        Apt::private()?.updated()
    }

    fn private() -> Result<Apt> {
        let state = tempfile::tempdir_in(crate::cache("tools")?)?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        fs::create_dir_all(state.path().join("archives/partial"))?;
        let options = vec![
            format!("Dir::State::lists={}/lists", state.path().display()),
            format!("Dir::Cache={}", state.path().display()),
            "Debug::NoLocking=1".to_owned(),
            "APT::Install-Recommends=false".to_owned(),
            "APT::Sandbox::User=root".to_owned(),
            "Acquire::Retries=3".to_owned(),
        ];
        Ok(Apt { state, options })
    }

    fn updated(self) -> Result<Apt> {
        eprintln!("  reading Debian's package lists");
        checked(self.command().arg("update"))?;
        Ok(self)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        command.arg("-qq").current_dir(self.state.path().join("archives"));
        command.args(self.options.iter().flat_map(|option| ["-o", option]));
        command
    }

    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) -> Result<()> {
        self.unpack(&["install", "-y", "--download-only", "--reinstall"], packages, root)
    }

    pub fn unpack_alone(&self, package: &str, root: &Path) -> Result<()> {
        self.unpack(&["download"], &[package], root)
    }

    fn unpack(&self, action: &[&str], packages: &[&str], root: &Path) -> Result<()> {
        eprintln!("  downloading {}", packages.join(", "));
        checked(self.command().args(action).args(packages))?;
        let mut archives = files_under(&self.state.path().join("archives"))?;
        archives.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
        eprintln!("  unpacking");
        for archive in archives {
            checked(Command::new("dpkg-deb").arg("-x").arg(&archive).arg(root))?;
            fs::remove_file(archive)?;
        }
        Ok(())
    }
}

/// The regular files in a folder and below it, sorted.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries: Vec<_> = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().collect::<Result<_, _>>()?;
    Ok(entries.into_iter().filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect())
}
