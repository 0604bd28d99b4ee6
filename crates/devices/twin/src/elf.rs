//! What both sides need to know about an object of the program's, from its file.

use std::collections::BTreeMap;

use device::images::HostTables;
use map::{HostAddr, HostRange};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as Little, elf};
use sys::host_memory;
use sys::loaded::Object;

/// How the names begin of the routines that a program has no use for without devices.
const DEVICE_ROUTINES: [&str; 5] = ["GOMP_target", "GOACC_", "acc_", "omp_target_", "omp_get_num_devices"];
/// Beside the languages' own.
const RUNTIMES: [&str; 6] = ["libubsan", "libatomic", "libquadmath", "libmvec", "libpthread", "libdl."];
/// An allocator, a sanitizer or a tracer replaces some of these, and so gets the calls of the twin's runtime too.
const INTERPOSED: [&str; 6] = ["malloc", "mmap", "read", "write", "memcpy", "pthread_create"];

/// Where an object's sections lie in this process. One that it does not have is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections {
    pub functions: HostRange,
    pub variables: HostRange,
    pub indirect: HostRange,
    pub initialisers: HostRange,
    pub data: HostRange,
    pub offset_table: HostRange,
    /// Whether the object calls the runtime to start regions.
    pub has_regions: bool,
    pub uses_devices: bool,
    pub has_debug_information: bool,
}

impl Sections {
    /// Sections are not loaded as such, so their table has to come from the file. `None` for a language's runtime.
    pub fn of(object: &Object) -> Option<Self> {
        let path = Some(object).filter(|it| !sys::source::is_runtime(&it.name))?.path()?;
        Self::parse(&sys::elf::contents(&path)?, object.bias)
    }

    pub fn parse(file: &[u8], bias: usize) -> Option<Self> {
        let table = FileHeader64::<Little>::parse(file).ok()?.sections(Little, file).ok()?;
        let find = |name: &str| {
            // mold keeps the empty sections of GCC's start files apart, under the same names.
            let named = table.iter().filter(|section| table.section_name(Little, section) == Ok(name.as_bytes()));
            let section = named.max_by_key(|section| section.sh_size(Little))?;
            let start = HostAddr(bias).plus(section.sh_addr(Little) as usize);
            (section.sh_addr(Little) != 0).then(|| start.span(section.sh_size(Little) as usize))
        };
        let symbols = table.symbols(Little, file, elf::SHT_DYNSYM).ok()?;
        let imports =
            symbols.iter().filter(|it| it.is_undefined(Little)).filter_map(|it| symbols.symbol_name(Little, it).ok());
        let imports: Vec<&[u8]> = imports.collect();
        Some(Self {
            functions: find(".gnu.offload_funcs").unwrap_or_default(),
            variables: find(".gnu.offload_vars").unwrap_or_default(),
            indirect: find(".gnu.offload_ind_funcs").unwrap_or_default(),
            initialisers: find(".init_array").unwrap_or_default(),
            data: find(".data").unwrap_or_default(),
            offset_table: find(".got").unwrap_or_default(),
            has_regions: imports
                .iter()
                .any(|&name| matches!(name, b"GOMP_target_ext" | b"GOMP_target" | b"GOACC_parallel_keyed")),
            uses_devices: DEVICE_ROUTINES.iter().any(|it| imports.iter().any(|name| name.starts_with(it.as_bytes()))),
            has_debug_information: table.section_by_name(Little, b".debug_info").is_some(),
        })
    }

    /// Only while the object is loaded.
    pub fn tables(&self) -> HostTables {
        // SAFETY: the sections are those of a loaded object.
        unsafe { HostTables::read([self.functions, self.variables, self.indirect]) }
    }

    /// What a slot of the global offset table points to, through which code reaches exported variables. Any other
    /// address stays as it is.
    pub fn through_offset_table(&self, addr: HostAddr) -> HostAddr {
        // SAFETY: the slot lies in the table of a loaded object.
        if self.offset_table.covers(addr.span(8)) { unsafe { host_memory::read_pointer(addr) } } else { addr }
    }
}

/// Whether `addr` lies in a part of the object that does not change once it is loaded.
pub fn is_constant(object: &Object, addr: HostAddr) -> bool {
    let is_in = |kind, test: fn(u32) -> bool| object.segments(kind).any(|(it, flags)| test(flags) && it.contains(addr));
    is_in(libc::PT_LOAD, |flags| flags & libc::PF_W == 0) || is_in(libc::PT_GNU_RELRO, |_| true)
}

#[derive(Default)]
pub struct Symbols {
    pub functions: Vec<HostRange>,
    /// Those that can be written.
    pub variables: Vec<(Vec<u8>, HostRange)>,
    /// The lengths, by their start, of the variables such as `stdout` that a program keeps for a versioned library.
    pub imported: BTreeMap<HostAddr, usize>,
}

/// A stripped object has none. `None` for one that serves as a runtime, whose variables are each process's own.
pub fn symbols(object: &Object) -> Option<Symbols> {
    let file = &*sys::elf::contents(&object.path()?)?;
    let table = FileHeader64::<Little>::parse(file).ok()?.sections(Little, file).ok()?;
    let place = |it: &elf::Sym64<Little>| {
        HostAddr(object.bias).plus(it.st_value(Little) as usize).span(it.st_size(Little) as usize)
    };
    let mut found = Symbols::default();
    if RUNTIMES.iter().any(|name| object.is_named(name)) {
        return None;
    }
    let versions = table.versions(Little, file).ok()?.unwrap_or_default();
    let dynamic = table.symbols(Little, file, elf::SHT_DYNSYM).ok()?;
    for (index, symbol) in dynamic.enumerate().filter(|(_, symbol)| !symbol.is_undefined(Little)) {
        if INTERPOSED.iter().any(|name| dynamic.symbol_name(Little, symbol) == Ok(name.as_bytes())) {
            return None;
        }
        let version = versions.version(versions.version_index(Little, index).index()).ok().flatten();
        if version.is_some_and(|version| version.file().is_some()) {
            found.imported.insert(place(symbol).start, place(symbol).len);
        }
    }
    let symbols = table.symbols(Little, file, elf::SHT_SYMTAB).ok()?;
    for symbol in symbols.iter().filter(|it| it.is_definition(Little, symbols.strings()) && it.st_size(Little) > 0) {
        let range = place(symbol);
        match symbol.st_type() {
            elf::STT_FUNC => found.functions.push(range),
            elf::STT_OBJECT if !is_constant(object, range.start) && !found.imported.contains_key(&range.start) => {
                found.variables.push((symbols.symbol_name(Little, symbol).ok()?.into(), range))
            }
            _ => {}
        }
    }
    Some(found)
}
