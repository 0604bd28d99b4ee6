//! Starts a program with ferry as its libgomp.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Error, Result};
use clap::{Args, ValueEnum};

use crate::libdir::{Libdir, REDIRECT};
use crate::program::{Program, Unusable};
use crate::{output, static_tls};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Device {
    /// A GPU or else ptx for a program with a device image; the twin for one that fits it; else the host
    Auto,
    /// The program's host code, in a second process with its own memory
    Twin,
    /// The program's NVIDIA code, on the CPU
    Ptx,
    /// An NVIDIA GPU
    Cuda,
    /// Whatever GCC's offload plugins drive, such as an AMD GPU
    Plugin,
    /// No device: regions run on the host, in its memory
    Host,
}

#[derive(Args)]
pub struct Launch {
    /// Where offloaded regions run
    #[arg(long, value_enum, ignore_case = true, env = "FERRY_DEVICE", default_value = "auto")]
    pub device: Device,
    /// How many twin or ptx devices there are [default: 1]
    #[arg(long, value_name = "N", env = "FERRY_DEVICES", value_parser = clap::value_parser!(u16).range(1..))]
    pub devices: Option<u16>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM [ARGS]", required = true, trailing_var_arg = true)]
    pub command_line: Vec<OsString>,
}

/// Rust ignores SIGPIPE before `main` and gives children the default, so what ferry inherited is noted earlier.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: ignoring a signal installs no code, and Rust's start-up is about to do the same.
        SIGPIPE_WAS_IGNORED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) } == libc::SIG_IGN, Relaxed);
    }
    note
};

impl Launch {
    /// The command that starts the program on ferry, once the program is found fit for it.
    pub fn command(&self) -> Result<Command> {
        let program = Program::find(&self.command_line[0])?;
        if let Some(warning) = program.inspect()? {
            crate::show::to_stderr(&format!("ferry: warning: {warning}\n"));
        }
        let mut command = Command::new(program.path());
        command.arg0(&self.command_line[0]).args(&self.command_line[1..]);
        let libdir = Libdir::unpack()?;
        let library_path = library_path(&libdir);
        // Only the audit library is sure to put ptx in the place of NVIDIA's driver.
        if self.device != Device::Ptx && program.does_better_without_audit(&library_path, &libdir.libgomp()) {
            command.env("LD_LIBRARY_PATH", library_path);
        } else {
            command.env("LD_AUDIT", audit_list(&libdir)?);
            command.env("GLIBC_TUNABLES", static_tls::tunables(&program.unusual_libraries().unwrap_or_default()));
        }
        command.env("FERRY_DEVICE", self.device.to_possible_value().expect("no device is hidden").get_name());
        if let Some(devices) = self.devices {
            command.env("FERRY_DEVICES", devices.to_string());
        }
        if SIGPIPE_WAS_IGNORED.load(Relaxed) {
            // SAFETY: `signal` is safe between fork and exec.
            unsafe {
                command.pre_exec(|| {
                    libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                    Ok(())
                })
            };
        }
        Ok(command)
    }

    /// The files that the program is known to read: itself, its standard input, and what its arguments name.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let program = Program::find(&self.command_line[0]).ok().map(|program| program.path().to_owned());
        let words = self.command_line[1..].iter().flat_map(|word| {
            let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(OsStr::from_bytes);
            [word.as_os_str()].into_iter().chain(value).map(PathBuf::from)
        });
        // An argument such as /dev/stdout is no input, even where it leads to a file.
        program.into_iter().chain(words.filter(|word| !output::is_special(word))).chain(["/dev/stdin".into()]).collect()
    }

    /// Becomes the program, so that its streams, signals and exit status are its own. Returns only on failure.
    pub fn exec(&self) -> Error {
        match self.command() {
            Ok(mut command) => Unusable::from_exec(&self.command_line[0], &command.exec()).into(),
            Err(error) => error,
        }
    }
}

fn library_path(libdir: &Libdir) -> OsString {
    // An empty entry would stand for the current folder.
    let inherited = std::env::var_os("LD_LIBRARY_PATH").filter(|folders| !folders.is_empty());
    let folders: Vec<OsString> = [libdir.path().into()].into_iter().chain(inherited).collect();
    folders.join(":".as_ref())
}

/// The user's audit libraries, then ours in place of any that an outer `ferry run` added.
fn audit_list(libdir: &Libdir) -> Result<OsString> {
    let inherited = std::env::var_os("LD_AUDIT").unwrap_or_default();
    let others = std::env::split_paths(&inherited).filter(|path| path.file_name().is_some_and(|name| name != REDIRECT));
    Ok(std::env::join_paths(others.chain([libdir.path().join(REDIRECT)]))?)
}
