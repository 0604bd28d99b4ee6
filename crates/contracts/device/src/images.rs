//! The device images that the program's objects have registered, and what they require of a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use map::{HostAddr, HostRange};

use sys::fork::Inherited;
use sys::host_memory::words;

use crate::{Error, Result};

/// GCC's numbers for the machines that it builds images for.
pub const NVPTX: i32 = 5;
pub const GCN: i32 = 8;
/// The newest layout of the registration calls that is known.
const LIBRARY_VERSION: u32 = 3;

/// The clauses of a program's `requires` directives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requirements(pub u32);

impl Requirements {
    const NAMES: [(u32, &str); 4] =
        [(0x10, "unified_address"), (0x20, "unified_shared_memory"), (0x80, "reverse_offload"), (0x400, "self_maps")];
    const TARGET_USED: u32 = 0x200;

    /// Whether devices must follow host pointers.
    pub fn shared_memory(self) -> bool {
        self.0 & (0x20 | 0x400) != 0
    }

    pub fn reverse_offload(self) -> bool {
        self.0 & 0x80 != 0
    }

    /// Without the bit that only says that the mask is meaningful.
    pub fn clauses(self) -> u32 {
        self.0 & !Self::TARGET_USED
    }
}

impl std::fmt::Display for Requirements {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names: Vec<_> = Self::NAMES.iter().filter(|(bit, _)| self.0 & bit != 0).map(|(_, name)| *name).collect();
        out.write_str(&if names.is_empty() { "nothing".into() } else { names.join(", ") })
    }
}

/// The host's halves of an object's offload tables.
#[derive(Clone, Debug, Default)]
pub struct HostTables {
    pub functions: Vec<HostAddr>,
    pub variables: Vec<HostVariable>,
    pub indirect: Vec<HostAddr>,
}

#[derive(Clone, Copy, Debug)]
pub struct HostVariable {
    pub host: HostRange,
    pub is_link: bool,
}

impl HostTables {
    /// # Safety
    /// These are the three tables of an object that is loaded.
    pub unsafe fn read(tables: [HostRange; 3]) -> Self {
        const LINK: usize = 1 << 63;
        let variable =
            |pair: &[HostAddr]| HostVariable { host: pair[0].span(pair[1].0 & !LINK), is_link: pair[1].0 & LINK != 0 };
        // SAFETY: the caller's promise.
        let [functions, variables, indirect] = tables.map(|table| unsafe { words(table) });
        Self {
            functions,
            variables: variables.chunks_exact(2).map(variable).collect(),
            // GCC leaves nulls after each object file's functions for those that it has dropped. An image has none.
            indirect: indirect.into_iter().filter(|function| !function.is_null()).collect(),
        }
    }
}

#[derive(Debug)]
pub struct Image {
    pub machine: i32,
    /// The library's version in the upper half, the machine's in the lower.
    pub version: u32,
    /// The machine's own description of the image. Valid only while the image is registered.
    pub data: HostAddr,
    table: HostAddr,
}

impl Image {
    fn new(version: u32, table: HostAddr, machine: i32, data: HostAddr) -> Self {
        // From version 2 on, a word with the requirements comes first.
        Self { machine, version, data: if version >> 16 > 1 { data.plus(8) } else { data }, table }
    }

    pub fn has_indirect_table(&self) -> bool {
        self.version >> 16 >= 3
    }

    /// Only while the image is registered.
    pub fn tables(&self) -> HostTables {
        // SAFETY: the promise made to `register`.
        let edges = unsafe { words(self.table.span(if self.has_indirect_table() { 48 } else { 32 })) };
        let table = |first: usize| match edges.get(first..first + 2) {
            Some(&[start, end]) => HostRange::between(start, end),
            _ => HostRange::default(),
        };
        // SAFETY: as above.
        unsafe { HostTables::read([0, 2, 4].map(table)) }
    }
}

static IMAGES: Inherited<Vec<Arc<Image>>> = Inherited::new(Vec::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);
static REQUIREMENTS: AtomicU32 = AtomicU32::new(0);

/// # Safety
/// These are the arguments that GCC gives `GOMP_offload_register_ver`, and stay valid until `unregister`.
pub unsafe fn register(version: u32, table: HostAddr, machine: i32, data: HostAddr) -> Result<()> {
    if version >> 16 > LIBRARY_VERSION {
        let error = Error::new(format_args!(
            "a device image has version {}, and ferry knows up to {LIBRARY_VERSION}",
            version >> 16
        ));
        return Err(error.help("if a GCC newer than 16 built it, look for a newer ferry"));
    }
    // SAFETY: the caller's promise.
    let required = Requirements(if version >> 16 > 1 { unsafe { data.as_ptr::<u32>().read() } } else { 0 });
    IMAGES.with(|images| {
        let known = requirements();
        if known.0 != 0 && required.0 != 0 && known.clauses() != required.clauses() {
            return Err(Error::new(format_args!(
                "the program's parts disagree in their `requires` directives: one requires {known}, another {required}"
            )));
        }
        REQUIREMENTS.fetch_or(required.0, Ordering::Relaxed);
        images.push(Arc::new(Image::new(version, table, machine, data)));
        GENERATION.fetch_add(1, Ordering::Release);
        Ok(())
    })
}

pub fn unregister(version: u32, table: HostAddr, machine: i32, data: HostAddr) {
    let leaving = Image::new(version, table, machine, data);
    withdraw(|image| image.data == leaving.data);
}

/// Forgets the images that `is_leaving` picks, as if they had been unregistered. Devices drop them at their next refresh.
pub fn withdraw(is_leaving: impl Fn(&Image) -> bool) {
    IMAGES.with(|images| images.retain(|image| !is_leaving(image)));
    GENERATION.fetch_add(1, Ordering::Release);
}

/// Changes whenever the list does.
#[inline]
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Acquire)
}

pub fn registered(machine: i32) -> Vec<Arc<Image>> {
    IMAGES.with(|images| images.iter().filter(|image| image.machine == machine).cloned().collect())
}

pub fn requirements() -> Requirements {
    Requirements(REQUIREMENTS.load(Ordering::Relaxed))
}
