//! What the twin needs to know about one of the host's objects: from its file, and from its unwinding table.

use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};
use map::{HostAddr, HostRange};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as Little, elf};
use sys::host_memory;
use sys::loaded::Object;

/// Where an object's sections lie in the host. One that it does not have is empty.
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
}

impl Sections {
    /// Sections are not loaded as such, so their table has to come from the file.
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
        let mut imports =
            symbols.iter().filter(|it| it.is_undefined(Little)).filter_map(|it| symbols.symbol_name(Little, it).ok());
        Some(Self {
            functions: find(".gnu.offload_funcs").unwrap_or_default(),
            variables: find(".gnu.offload_vars").unwrap_or_default(),
            indirect: find(".gnu.offload_ind_funcs").unwrap_or_default(),
            initialisers: find(".init_array").unwrap_or_default(),
            data: find(".data").unwrap_or_default(),
            offset_table: find(".got").unwrap_or_default(),
            has_regions: imports
                .any(|name| matches!(name, b"GOMP_target_ext" | b"GOMP_target" | b"GOACC_parallel_keyed")),
        })
    }
}

/// Where an object's functions start, which survives `strip` because unwinding needs it.
pub struct Functions {
    starts: Vec<HostAddr>,
    code: Vec<HostRange>,
}

impl Functions {
    pub fn of(object: &Object) -> Self {
        let (header, _) = object.segments(libc::PT_GNU_EH_FRAME).next().unwrap_or_default();
        // SAFETY: it is a segment of a loaded object.
        let bytes = unsafe { host_memory::bytes(header) };
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.start.0 as u64);
        let parsed = EhFrameHdr::new(&bytes, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok();
        let table = parsed.as_ref().and_then(|parsed| parsed.table());
        let entries = table.iter().flat_map(|table| table.iter(&bases).map_while(Result::ok));
        let starts = entries.map(|(start, _)| HostAddr(start.pointer() as usize)).collect();
        let code = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_X != 0).map(|(range, _)| range);
        Self { starts, code: code.collect() }
    }

    /// The bytes from `start` to the next function, if a function is known to start there.
    pub fn at(&self, start: HostAddr) -> Option<HostRange> {
        let index = self.starts.binary_search(&start).ok()?;
        let end = self.code.iter().find(|code| code.contains(start))?.end();
        Some(HostRange::between(start, self.starts.get(index + 1).map_or(end, |&next| next.min(end))))
    }
}
