//! Keeps the command's output files off its inputs, and off each other.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::output::Output;

const SOURCE_EXTENSIONS: [&str; 18] = [
    "c", "cc", "cpp", "cxx", "c++", "cu", "h", "hh", "hpp", "hxx", "f", "for", "ftn", "f77", "f90", "f95", "f03", "f08",
];

/// The same for all names of a regular file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()))
}

/// A run also reads the program's libraries, its children and their sources, which no argument names.
fn is_code(path: &Path) -> bool {
    let is_source = path.extension().is_some_and(|own| SOURCE_EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)));
    let mut start = [0; 4];
    is_source || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF"
}

pub fn ensure_kept<'a>(inputs: &[PathBuf], outputs: impl IntoIterator<Item = &'a Output>) -> Result<()> {
    for path in outputs.into_iter().map(Output::path) {
        let Some(file) = identity(path) else { continue };
        let is_input = inputs.iter().any(|input| identity(input) == Some(file));
        ensure!(!is_input, "{} is both read and written: give the result another name", path.display());
        ensure!(!is_code(path), "{} is a program, a library or a source: give the result another name", path.display());
    }
    Ok(())
}

pub fn ensure_distinct<'a>(outputs: impl IntoIterator<Item = &'a Output>) -> Result<()> {
    let mut places = Vec::new();
    for output in outputs {
        // The file need not exist yet.
        let place = (output.folder().canonicalize().ok(), output.path().file_name());
        ensure!(!places.contains(&place), "two options name {}", output.path().display());
        places.push(place);
    }
    Ok(())
}
