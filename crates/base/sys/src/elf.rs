//! What only a loaded object's file has: its sections' names and its local symbols.

use std::fs::File;
use std::path::Path;

use memmap2::{Mmap, MmapOptions};
use object::LittleEndian as Little;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionTable, Sym};

use crate::HostAddr;
use crate::loaded::Object;

type Sections<'a> = SectionTable<'a, FileHeader64<Little>>;

/// The bytes of a loaded object's file.
pub fn contents(path: &Path) -> Option<Mmap> {
    // SAFETY: the loader has mapped the file too, so the program already relies on its not changing.
    unsafe { MmapOptions::new().map_copy_read_only(&File::open(path).ok()?) }.ok()
}

fn with_sections<T>(object: &Object, look: impl FnOnce(&[u8], Sections) -> Option<T>) -> Option<T> {
    let bytes = &*contents(&object.path()?)?;
    look(bytes, FileHeader64::<Little>::parse(bytes).ok()?.sections(Little, bytes).ok()?)
}

/// Whether the object has a section with one of these names.
pub fn has_section(object: &Object, names: &[&str]) -> bool {
    let find = |_: &[u8], sections: Sections| {
        names.iter().find_map(|name| sections.section_by_name(Little, name.as_bytes()).map(drop))
    };
    with_sections(object, find).is_some()
}

/// The names of the function at each address. Merged functions have several, and those of a stripped file none.
pub fn function_names(object: &Object, functions: &[HostAddr]) -> Vec<Vec<String>> {
    let mut sorted: Vec<(HostAddr, usize)> = functions.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut names = vec![Vec::new(); functions.len()];
    with_sections(object, |bytes, sections| {
        let symbols = sections.symbols(Little, bytes, elf::SHT_SYMTAB).ok()?;
        for symbol in symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC) {
            let addr = HostAddr(object.bias).plus(symbol.st_value(Little) as usize);
            let from = sorted.partition_point(|&(function, _)| function < addr);
            for &(_, index) in sorted[from..].iter().take_while(|&&(function, _)| function == addr) {
                names[index].push(String::from_utf8_lossy(symbols.symbol_name(Little, symbol).ok()?).into_owned());
            }
        }
        Some(())
    });
    names
}
