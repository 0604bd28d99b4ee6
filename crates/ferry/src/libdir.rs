//! Unpacks the libraries that the command carries into a folder that only the user can write.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

pub const REDIRECT: &str = "libferry-redirect.so";
const LIBGOMP: &str = "libgomp.so.1";

macro_rules! built {
    ($file:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $file))
    };
}

static FILES: [(&str, &[u8]); 3] =
    [(LIBGOMP, built!("libgomp.so")), ("ptx/libcuda.so.1", built!("libptx.so")), (REDIRECT, built!("libredirect.so"))];

/// A folder that holds this build's libraries, and a link `ferry` through which they reach the command.
pub struct Libdir(PathBuf);

impl Libdir {
    /// In the user's cache or, where that is not usable, in a temporary folder.
    pub fn unpack() -> Result<Libdir> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let temporary = |folder: PathBuf| folder.join(format!("ferry-{}", geteuid().as_raw()));
        let bases = [
            cache.map(|cache| cache.join("ferry/lib")),
            variable("TMPDIR").map(temporary),
            Some(temporary("/tmp".into())),
        ];
        let mut reasons = String::new();
        for base in bases.into_iter().flatten() {
            match Libdir::unpack_in(&base) {
                Ok(libdir) => return Ok(libdir),
                Err(error) => reasons += &format!("\n  note: {}: {error}", base.display()),
            }
        }
        bail!(
            "found no folder for ferry's libraries{reasons}\n  help: set XDG_CACHE_HOME to a folder that you can write"
        )
    }

    fn unpack_in(base: &Path) -> Result<Libdir> {
        ensure!(
            !base.as_os_str().as_bytes().iter().any(|byte| b":; $".contains(byte)),
            "the loader's lists cannot hold this name"
        );
        DirBuilder::new().recursive(true).mode(0o700).create(base)?;
        // Whoever can write here can run code as the user.
        let metadata = base.symlink_metadata()?;
        ensure!(
            metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0,
            "it is not private"
        );
        let is_noexec = statvfs(base).is_ok_and(|status| status.f_flag.contains(StatVfsMountFlags::NOEXEC));
        ensure!(!is_noexec, "its file system is mounted noexec");

        let folder = base.join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("FERRY_LIBRARIES_HASH")));
        for (name, bytes) in FILES {
            let is_whole = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.len() == bytes.len() as u64);
            provide(&folder.join(name), is_whole, |new| fs::write(new, bytes))?;
        }
        provide(&folder.join("ferry"), Path::exists, |new| symlink(std::env::current_exe()?, new))?;
        Ok(Libdir(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Puts a file beside the libraries, and returns its path.
    pub fn add(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let (path, is_whole) = (self.0.join(name), |path: &Path| fs::read(path).is_ok_and(|it| it == text.as_bytes()));
        provide(&path, is_whole, |new| fs::write(new, text)).map(|()| path)
    }

    pub fn libgomp(&self) -> PathBuf {
        self.0.join(LIBGOMP)
    }

    /// Apart from the rest, so that it does not hide a real driver.
    pub fn ptx(&self) -> PathBuf {
        self.0.join("ptx")
    }
}

/// A file appears at once, so concurrent first runs never see half of one. The first to finish wins: its program may
/// have loaded the library already, and could not start a twin from a file that has been replaced.
fn provide(
    path: &Path,
    is_whole: impl Fn(&Path) -> bool,
    create: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    if is_whole(path) {
        return Ok(());
    }
    let folder = path.parent().expect("the path lies in a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let new = scratch.path().join("new");
    create(&new)?;
    if fs::hard_link(&new, path).is_ok() || is_whole(path) { Ok(()) } else { fs::rename(new, path) }
}
