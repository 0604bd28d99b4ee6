//! The descriptors that the host opens for a twin.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{MemfdFlags, memfd_create};

/// Moves a descriptor off the number of a standard stream that the program has closed, and may yet write to or reopen.
pub fn above_streams(file: impl Into<OwnedFd>) -> io::Result<File> {
    let file: OwnedFd = file.into();
    if file.as_raw_fd() > libc::STDERR_FILENO {
        return Ok(file.into());
    }
    Ok(rustix::io::fcntl_dupfd_cloexec(file, libc::STDERR_FILENO + 1)?.into())
}

pub fn in_memory(name: &CStr) -> io::Result<File> {
    above_streams(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?)
}

/// A descriptor that stays open while the program runs. The program may close it and give its number to a file of its
/// own, which must then be left alone.
pub struct Kept {
    file: std::mem::ManuallyDrop<File>,
    identity: (u64, u64),
}

impl Kept {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { identity: identity(&file)?, file: std::mem::ManuallyDrop::new(file) })
    }

    pub fn get(&self) -> io::Result<&File> {
        if identity(&self.file).is_ok_and(|now| now == self.identity) {
            return Ok(&self.file);
        }
        Err(io::Error::other(format!("the program has closed descriptor {}, which is ferry's", self.as_raw_fd())))
    }

    pub fn close(&self) {
        // SAFETY: the number is still ours, and `get` refuses it from now on.
        _ = self.get().map(|file| unsafe { libc::close(file.as_raw_fd()) });
    }
}

impl AsRawFd for Kept {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.close();
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
