//! What an object's debug information says of how it was compiled, and from which files.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, AttributeValue, EndianSlice, LittleEndian};
use anyhow::Result;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ReadCache};

use super::needs::Folded;
use crate::flags;
use crate::locations::is_system_file;

/// One source that was compiled with OpenMP or OpenACC.
pub struct Unit {
    pub source: PathBuf,
    /// It and its headers, without the system's.
    pub files: Vec<PathBuf>,
    pub has_flags: bool,
    pub folded: Folded,
}

type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub fn of(object: &Path) -> Result<Vec<Unit>> {
    let file = ReadCache::new(std::fs::File::open(object)?);
    let elf = ElfFile64::<Endianness, _>::parse(&file)?;
    let sections = gimli::DwarfSections::load(|id| {
        elf.section_by_name(id.name()).map_or(Ok(Cow::Borrowed(&[][..])), |section| section.uncompressed_data())
    })?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let (mut headers, mut units) = (dwarf.units(), Vec::new());
    while let Some(header) = headers.next()? {
        units.extend(unit(dwarf.unit(header)?.unit_ref(&dwarf)));
    }
    Ok(units)
}

fn unit<'a>(unit: gimli::UnitRef<Slice<'a>>) -> Option<Unit> {
    let producer = unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_producer)?;
    let producer = unit.attr_string(producer).ok()?.to_string_lossy();
    let words: Vec<&str> = producer.split(' ').collect();
    // Link-time optimisation adds units that have no source of their own.
    if !words.iter().any(|word| ["-fopenmp", "-fopenacc"].contains(word)) || words.get(1) == Some(&"GIMPLE") {
        return None;
    }
    let path = |name: Slice| PathBuf::from(OsStr::from_bytes(name.slice()));
    let named = |name: AttributeValue<Slice<'a>>| unit.attr_string(name).map(path).unwrap_or_default();
    let folder = unit.comp_dir.map(path).unwrap_or_default();
    let source = folder.join(path(unit.name?));
    let headers = unit.line_program.iter().map(|lines| lines.header()).flat_map(|header| {
        let full = |file: &gimli::FileEntry<Slice<'a>>| {
            folder.join(file.directory(header).map(named).unwrap_or_default()).join(named(file.path_name()))
        };
        header.file_names().iter().map(full).filter(|file| !is_system_file(&file.to_string_lossy())).collect::<Vec<_>>()
    });
    let files = [source.clone()].into_iter().chain(headers).collect();
    Some(Unit { source, files, has_flags: words.contains(&flags::ASK_IF_INITIAL_DEVICE), folded: folded(&words) })
}

/// `words` are as in `GNU C23 16.2.0 -g -O2`.
fn folded(words: &[&str]) -> Folded {
    let is_optimised = words.iter().rfind(|word| word.starts_with("-O")).is_some_and(|&level| level != "-O0");
    let is_fortran = words.get(1).is_some_and(|language| language.starts_with("Fortran"));
    let is_recent =
        words.get(2).and_then(|version| version.split('.').next()?.parse::<u32>().ok()).is_none_or(|it| it >= 15);
    let is_built_in = |flag| is_optimised && !words.contains(&flag) && (is_fortran || !words.contains(&"-fno-builtin"));
    Folded {
        omp_is_initial_device: is_recent && is_built_in(flags::ASK_IF_INITIAL_DEVICE),
        acc_on_device: (is_recent || !is_fortran) && is_built_in(flags::ASK_IF_ON_DEVICE),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_folded_depends_on_the_version_the_language_and_the_flags() {
        for (producer, expected) in [
            ("GNU C23 16.2.0 -g -O2", (true, true)),
            ("GNU C23 16.2.0 -g -O2 -O0", (false, false)),
            ("GNU C++20 16.2.0 -Os -fno-builtin-omp_is_initial_device", (false, true)),
            ("GNU C17 12.2.0 -O1", (false, true)),
            ("GNU Fortran2008 12.2.0 -O2", (false, false)),
            ("GNU Fortran2008 16.2.0 -O2 -fno-builtin-acc_on_device", (true, false)),
        ] {
            let folded = super::folded(&producer.split(' ').collect::<Vec<_>>());
            assert_eq!((folded.omp_is_initial_device, folded.acc_on_device), expected, "{producer}");
        }
    }
}
