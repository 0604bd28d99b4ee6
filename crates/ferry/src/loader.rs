//! Questions for the dynamic loader that a program names.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use report::path;

pub struct Loader(PathBuf);

impl Loader {
    /// `None` for a statically linked program or a library.
    pub fn of<'a>(elf: &ElfFile64<'a, LittleEndian, &'a ReadCache<File>>) -> Option<Self> {
        let name = elf.elf_program_headers().iter().find_map(|it| it.interpreter(LittleEndian, elf.data()).ok()?)?;
        Some(Self(OsStr::from_bytes(name).into()))
    }

    /// All of a program's libraries, as `ldd` lists them, with `library_path` in place of the inherited one.
    pub fn libraries(&self, program: &Path, library_path: Option<&OsStr>) -> Option<Vec<PathBuf>> {
        let mut command = Command::new(&self.0);
        command.arg("--list").arg(program).env_remove("LD_AUDIT");
        let output = command.envs(library_path.map(|folders| ("LD_LIBRARY_PATH", folders))).output().ok()?;
        let listing = path::encode(OsStr::from_bytes(&output.stdout).as_ref());
        let file = |line: &str| Some(path::decode(line.rsplit(" => ").next()?.trim().rsplit_once(" (")?.0));
        output.status.success().then(|| listing.lines().filter_map(file).collect())
    }

    /// Before glibc 2.35, any audit library sends every call between libraries through the loader's profiling code.
    pub fn is_slowed_by_auditing(&self) -> bool {
        let Ok(file) = File::open(&self.0).map(ReadCache::new) else { return false };
        // The loader has this symbol from the same release on.
        let is_recent =
            |elf: ElfFile64<LittleEndian, _>| elf.dynamic_symbols().any(|symbol| symbol.name() == Ok("__rseq_offset"));
        ElfFile64::parse(&file).is_ok_and(|elf| !is_recent(elf))
    }
}
