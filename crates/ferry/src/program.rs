//! Finds the program that the user named, and tells whether ferry can be its runtime.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, ElfFile64};
use object::{FileKind, LittleEndian, Object, ObjectKind, ObjectSymbol, ReadCache};
use sys::arch::{ELF_MACHINE, NAME};

use crate::loader::Loader;

/// Imports by which a program may reach libgomp later, or in a child, as interpreters and launchers do.
const LOADS_LATER: [&str; 6] = ["dlopen", "exec", "posix_spawn", "system", "popen", "Py_"];
const CALLS_LIBGOMP: [&str; 2] = ["GOMP_", "GOACC_"];

fn imports_any<'a>(elf: &impl Object<'a>, prefixes: &[&str]) -> bool {
    let mut imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined).filter_map(|symbol| symbol.name().ok());
    imports.any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

fn is_named(library: &Path, prefix: &str) -> bool {
    library.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

/// Why a program cannot start. The statuses are the shell's.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    CannotRun(String),
}

impl Unusable {
    pub fn status(&self) -> u8 {
        match self {
            Unusable::Missing(_) => 127,
            Unusable::CannotRun(_) => 126,
        }
    }

    pub fn from_exec(name: &OsStr, error: &io::Error) -> Unusable {
        let name = name.display();
        Unusable::CannotRun(match error.kind() {
            // The file itself was found before.
            io::ErrorKind::NotFound => format!("cannot run {name}: the interpreter or loader that it names is missing"),
            _ => format!("cannot run {name}: {error}"),
        })
    }
}

pub struct Program(PathBuf);

fn mode(path: &Path) -> u32 {
    path.metadata().map_or(0, |metadata| metadata.permissions().mode())
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && mode(path) & 0o111 != 0
}

impl Program {
    pub fn find(name: &OsStr) -> Result<Program, Unusable> {
        let (path, shown) = (Path::new(name), name.display());
        if !name.as_bytes().contains(&b'/') {
            let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
            // An empty entry means the current folder.
            let mut places = std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
            let help = if path.is_file() {
                format!("\n  help: for the one in this folder, write ./{shown}")
            } else {
                String::new()
            };
            let missing = || Unusable::Missing(format!("{shown} is not found in PATH{help}"));
            return places.find(|place| is_executable(place)).map(Program).ok_or_else(missing);
        }
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Unusable::Missing(format!("{shown} does not exist")))
            }
            Err(error) => Err(Unusable::from_exec(name, &error)),
            Ok(metadata) if metadata.is_dir() => Err(Unusable::CannotRun(format!("{shown} is a folder"))),
            Ok(_) if !is_executable(path) => Err(Unusable::CannotRun(format!(
                "{shown} is not executable\n  help: ferry runs compiled programs; `ferry flags` shows how to build one"
            ))),
            Ok(_) => Ok(Program(path.to_owned())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A warning, if the program will run but not on ferry. Scripts and unreadable files are left to the kernel.
    pub fn inspect(&self) -> Result<Option<String>, Unusable> {
        let shown = self.0.display();
        let cannot_run = |why: &str| Unusable::CannotRun(format!("{shown} {why}"));
        let Ok(file) = File::open(&self.0).map(ReadCache::new) else { return Ok(None) };
        let elf = match FileKind::parse(&file) {
            Ok(FileKind::Elf64) => {
                ElfFile64::<LittleEndian, _>::parse(&file).map_err(|_| cannot_run("is a damaged ELF file"))?
            }
            Ok(FileKind::Elf32) => {
                return Err(cannot_run(&format!("is a 32-bit program, and ferry runs only {NAME} ones")));
            }
            _ => return Ok(None),
        };
        if elf.elf_header().e_machine.get(LittleEndian).0 != ELF_MACHINE {
            return Err(cannot_run(&format!(
                "is built for {:?}, and ferry runs only {NAME} programs",
                elf.architecture()
            )));
        }
        let Some(loader) = Loader::of(&elf) else {
            let is_loader =
                elf.dynamic_symbols().any(|symbol| symbol.name() == Ok("_rtld_global") && !symbol.is_undefined());
            return match elf.kind() {
                _ if is_loader => Ok(None),
                ObjectKind::Dynamic if elf.entry() == 0 => {
                    Err(cannot_run("is a library: run the program that uses it"))
                }
                _ => Err(cannot_run(
                    "is statically linked, so its runtime cannot be replaced\n  help: link it without -static",
                )),
            };
        };
        if mode(&self.0) & 0o6000 != 0 {
            return Ok(Some(format!("{shown} is set-user-ID or set-group-ID, so the loader may refuse to load ferry")));
        }

        if imports_any(&elf, &["__kmpc_"]) {
            return Ok(Some(format!(
                "{shown} calls LLVM's OpenMP runtime, which ferry does not replace\n  help: build it with GCC"
            )));
        }
        if imports_any(&elf, &CALLS_LIBGOMP) || imports_any(&elf, &LOADS_LATER) || self.may_load_libgomp(&loader) {
            return Ok(None);
        }
        Ok(Some(format!(
            "{shown} is not linked to libgomp.so.1, so it runs without ferry\n  \
             help: compile and link it with GCC and -fopenmp or -fopenacc"
        )))
    }

    fn may_load_libgomp(&self, loader: &Loader) -> bool {
        // Open MPI's launcher leaves starting the ranks to a library.
        let leads_there =
            |library: &PathBuf| ["libgomp", "libopen-rte", "libprrte"].iter().any(|it| is_named(library, it));
        loader.libraries(&self.0, None).is_none_or(|libraries| libraries.iter().any(leads_there))
    }

    /// Whether an audit library would slow the program, while `library_path` alone makes `ferry` its only libgomp.
    pub fn does_better_without_audit(&self, library_path: &OsStr, ferry: &Path) -> bool {
        let Ok(file) = File::open(&self.0).map(ReadCache::new) else { return false };
        let Ok(elf) = ElfFile64::<LittleEndian, _>::parse(&file) else { return false };
        let Some(loader) = Loader::of(&elf).filter(Loader::is_slowed_by_auditing) else { return false };
        let is_only_ferry = |libraries: Vec<PathBuf>| libraries.iter().filter(|it| is_named(it, "libgomp")).eq([ferry]);
        !imports_any(&elf, &LOADS_LATER) && loader.libraries(&self.0, Some(library_path)).is_some_and(is_only_ferry)
    }

    /// The libraries that the program starts with. Asking takes a millisecond, so there is no answer for a program that
    /// has only the compiler's own.
    pub fn unusual_libraries(&self) -> Option<Vec<PathBuf>> {
        const USUAL: [&str; 7] = ["libc", "libm", "libgomp", "libgcc_s", "libstdc++", "libgfortran", "libquadmath"];
        let file = ReadCache::new(File::open(&self.0).ok()?);
        let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
        let (sections, endian) = (elf.elf_section_table(), LittleEndian);
        let (entries, names) = sections.dynamic(endian, &file).ok()??;
        let names = sections.strings(endian, &file, names).ok()?;
        let is_usual = |name: &[u8]| USUAL.iter().any(|usual| name.starts_with(format!("{usual}.so").as_bytes()));
        let mut needed = entries.iter().filter(|entry| entry.d_tag(endian) == object::elf::DT_NEEDED);
        if needed.all(|entry| entry.string(endian, names).is_ok_and(is_usual))
            && std::env::var_os("LD_PRELOAD").is_none()
        {
            return None;
        }
        Loader::of(&elf)?.libraries(&self.0, None)
    }
}
