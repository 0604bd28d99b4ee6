//! Compiles test programs through a cache that is keyed by content.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use xxhash_rust::xxh3::Xxh3;

use crate::{RunWithin, Toolchain};

/// Generous, because a background build may get almost no processor time.
const COMPILE_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

impl Language {
    /// `None` for headers and everything else that is not compiled by itself.
    pub fn of(source: &Path) -> Option<Language> {
        match source.extension()?.to_str()? {
            "c" => Some(Language::C),
            "C" | "cc" | "cpp" => Some(Language::Cxx),
            "f" | "F" | "f90" | "F90" | "f95" | "F95" | "f03" | "F03" | "f08" | "F08" => Some(Language::Fortran),
            _ => None,
        }
    }
}

/// The compiler's messages about a program that it rejected.
#[derive(Debug, thiserror::Error)]
#[error("does not build:\n{0}")]
pub struct CompileError(pub String);

/// One run of the compiler. Paths in flags must be absolute, and include folders written as `-IFOLDER`.
#[derive(Clone)]
pub struct Build<'a> {
    toolchain: &'a Toolchain,
    language: Language,
    sources: Vec<PathBuf>,
    flags: Vec<String>,
}

impl<'a> Build<'a> {
    pub fn new(toolchain: &'a Toolchain, source: impl Into<PathBuf>) -> Build<'a> {
        let source = source.into();
        let language = Language::of(&source).unwrap_or(Language::C);
        Build { toolchain, language, sources: vec![source], flags: Vec::new() }
    }

    pub fn language(self, language: Language) -> Build<'a> {
        Build { language, ..self }
    }

    pub fn source(mut self, source: impl Into<PathBuf>) -> Build<'a> {
        self.sources.push(source.into());
        self
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Build<'a> {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// The program, named after the first source. The error is a [`CompileError`] when the compiler rejects it.
    pub fn program(&self) -> Result<PathBuf> {
        self.output(&self.sources[0].file_stem().unwrap_or_default().to_string_lossy())
    }

    /// A shared library with this file name and soname.
    pub fn library(self, name: &str) -> Result<PathBuf> {
        self.flags(["-shared", "-fPIC", &format!("-Wl,-soname,{name}")]).output(name)
    }

    /// The sources and every file that they include by a quoted name, joined.
    pub fn text(&self) -> Result<String> {
        let folders: Vec<&Path> = self.flags.iter().filter_map(|flag| flag.strip_prefix("-I")).map(Path::new).collect();
        let (mut pending, mut seen, mut all) = (self.sources.clone(), BTreeSet::new(), String::new());
        while let Some(file) = pending.pop() {
            let file = fs::canonicalize(&file).with_context(|| format!("cannot find {}", file.display()))?;
            if !seen.insert(file.clone()) {
                continue;
            }
            let text = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
            for name in text.lines().filter_map(included_name) {
                let places = file.parent().into_iter().chain(folders.iter().copied());
                pending.extend(places.map(|folder| folder.join(name)).find(|path| path.is_file()));
            }
            all += &text;
        }
        Ok(all)
    }

    fn entry(&self, name: &str) -> Result<PathBuf> {
        let mut hash = Xxh3::new();
        // Debug information records where the sources lie.
        let records_paths = self.flags.iter().any(|flag| flag.starts_with("-g"));
        let sources: Vec<_> =
            self.sources.iter().map(|s| if records_paths { Some(s.as_os_str()) } else { s.file_name() }).collect();
        hash.update(
            format!("{} {:?} {name} {sources:?} {:?}", self.toolchain.identity(), self.language, self.flags).as_bytes(),
        );
        hash.update(self.text()?.as_bytes());
        Ok(crate::cache("builds")?.join(format!("{:032x}", hash.digest128())))
    }

    fn output(&self, name: &str) -> Result<PathBuf> {
        let entry = self.entry(name)?;
        if !entry.exists() {
            self.compile(name, &entry)?;
        }
        match fs::read_to_string(entry.join("errors.txt")) {
            Ok(errors) => Err(CompileError(errors).into()),
            Err(_) => Ok(entry.join(name)),
        }
    }

    /// An entry appears by one rename, so that readers never see half of it, and the first of several writers wins.
    fn compile(&self, name: &str, entry: &Path) -> Result<()> {
        let scratch = tempfile::tempdir_in(crate::cache("builds")?)?;
        let result = scratch.path().join("result");
        fs::create_dir(&result)?;
        let mut command = Command::new(self.toolchain.compiler(self.language));
        for source in &self.sources {
            command.arg(std::path::absolute(source)?);
        }
        command.args(&self.flags).arg("-o").arg(scratch.path().join("output"));
        let outcome = command.current_dir(&scratch).env("TMPDIR", scratch.path()).run_merged_within(COMPILE_LIMIT)?;
        let blames_the_machine = ["No space left", "signal terminated", "Cannot allocate memory"];
        if outcome.succeeded() {
            fs::rename(scratch.path().join("output"), result.join(name))?;
        } else if outcome.code() == Some(1) && !blames_the_machine.iter().any(|text| outcome.stdout.contains(text)) {
            fs::write(result.join("errors.txt"), outcome.stdout)?;
        } else {
            bail!("the compiler did not finish {}: {outcome}", self.sources[0].display());
        }
        match fs::rename(result, entry) {
            Err(error) if !entry.exists() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// The name in C's `#include "name"` or `#include <name>`, or in Fortran's `include 'name'`.
fn included_name(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let line = line.strip_prefix('#').map_or(line, str::trim_start);
    let (word, rest) = line.split_at_checked("include".len())?;
    word.eq_ignore_ascii_case("include").then_some(())?;
    rest.trim_start().strip_prefix(['"', '\'', '<'])?.split(['"', '\'', '>']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_header_rebuilds_the_program() {
        let (gcc, folder) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
        let source = folder.path().join("answer.c");
        fs::write(&source, "# include \"answer.h\"\nint main(void) { return ANSWER; }\n").unwrap();
        let build_with = |header: &str| {
            fs::write(folder.path().join("answer.h"), header).unwrap();
            Build::new(&gcc, &source).program()
        };
        for answer in [3, 4] {
            let program = build_with(&format!("#define ANSWER {answer}\n")).unwrap();
            assert_eq!(Command::new(program).run_within(Duration::from_secs(60)).unwrap().code(), Some(answer));
        }
        assert!(build_with("").unwrap_err().is::<CompileError>());
    }
}
