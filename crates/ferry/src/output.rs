//! The files that the command writes: named for each rank of a job, and never seen half written.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use report::job::Rank;
use rustix::fs::{AtFlags, CWD, MemfdFlags, linkat, memfd_create};
use tempfile::NamedTempFile;

pub struct Output(PathBuf);

enum Draft {
    /// Nothing of it is left if ferry is killed.
    Nameless(File),
    /// For a file system that has no such files, as NFS has not.
    Named(NamedTempFile),
}

/// A file that neither a full disk can cut short nor a kill leave behind.
pub fn in_memory() -> io::Result<File> {
    Ok(memfd_create("ferry", MemfdFlags::CLOEXEC)?.into())
}

/// The name by which any of the user's processes can open `file`, for as long as this one has it.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

impl Output {
    /// Tries the folder at once, since the run that comes first may be long.
    pub fn named(pattern: &Path) -> Result<Self> {
        let rank = Rank::own().filter(|_| !is_special(pattern));
        let output = Self(expand(pattern, rank, std::process::id()));
        ensure!(!output.0.is_dir(), "cannot write {}: it is a folder", output.0.display());
        if !is_special(&output.0) {
            output.draft().with_context(|| output.failure())?;
        }
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }

    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }

    fn draft(&self) -> io::Result<Draft> {
        let nameless = File::options().write(true).custom_flags(libc::O_TMPFILE).open(self.folder());
        nameless.map(Draft::Nameless).or_else(|_| {
            let named =
                tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(self.folder());
            // The error would name the temporary file.
            named.map(Draft::Named).map_err(|error| error.kind().into())
        })
    }

    /// A link cannot replace a file, so one that is there already is replaced by way of another name.
    fn give_name(&self, file: &File) -> io::Result<()> {
        let link = |name: &Path| Ok(linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        link(&self.0).or_else(|_| Ok(tempfile::Builder::new().make_in(self.folder(), link)?.persist(&self.0)?))
    }

    pub fn write_with(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::with_capacity(1 << 16, file);
            fill(&mut buffered).and_then(|()| Ok(buffered.flush()?))
        };
        let write = || {
            if is_special(&self.0) {
                return fill(&std::fs::OpenOptions::new().append(true).open(&self.0)?);
            }
            match self.draft()? {
                Draft::Named(file) => fill(file.as_file()).and_then(|()| Ok(file.persist(&self.0).map(drop)?)),
                Draft::Nameless(file) => fill(&file).and_then(|()| Ok(self.give_name(&file)?)),
            }
        };
        write().with_context(|| self.failure())
    }

    pub fn write(&self, text: impl AsRef<[u8]>) -> Result<()> {
        self.write_with(|out| Ok(out.write_all(text.as_ref())?))
    }

    pub fn write_json(&self, value: &impl serde::Serialize) -> Result<()> {
        self.write(serde_json::to_string_pretty(value)? + "\n")
    }
}

/// A device or a pipe is written in place. So is /dev/stdout, even where that leads to a file.
pub fn is_special(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|stream| path.starts_with(stream))
        || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Without `%r` or `%p` the ranks of a job would write over each other, so the rank then goes before the extension.
fn expand(pattern: &Path, rank: Option<Rank>, pid: u32) -> PathBuf {
    let (mut name, mut rest, mut is_unique) = (Vec::new(), pattern.as_os_str().as_bytes(), false);
    while let [first, after @ ..] = rest {
        rest = match (first, after) {
            (b'%', [letter @ (b'r' | b'p'), after @ ..]) => {
                name.extend(if *letter == b'p' { pid } else { rank.map_or(0, |it| it.rank) }.to_string().bytes());
                is_unique = true;
                after
            }
            (b'%', [b'%', after @ ..]) | (_, after) => {
                name.push(*first);
                after
            }
        };
    }
    let path = PathBuf::from(OsString::from_vec(name));
    match rank.filter(|rank| rank.has_company() && !is_unique) {
        Some(Rank { rank, .. }) => {
            path.with_extension(rank.to_string()).with_added_extension(path.extension().unwrap_or_default())
        }
        None => path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIRD: Option<Rank> = Some(Rank { rank: 2, size: Some(4), local: 0 });

    #[test]
    fn names_take_the_rank_and_the_process() {
        assert_eq!(expand("out/%r-%p 100%% %x%".as_ref(), THIRD, 77), Path::new("out/2-77 100% %x%"));
        assert_eq!(expand("p.%r.json".as_ref(), None, 77), Path::new("p.0.json"));
    }

    #[test]
    fn ranks_never_share_a_name() {
        assert_eq!(expand("a.b/p.json".as_ref(), THIRD, 77), Path::new("a.b/p.2.json"));
        assert_eq!(expand("p".as_ref(), THIRD, 77), Path::new("p.2"));
        assert_eq!(expand("p.json".as_ref(), None, 77), Path::new("p.json"));
    }
}
