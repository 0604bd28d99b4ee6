//! Finds what a region's host version can reach: input and output, and static variables.
//!
//! It follows calls and the addresses of functions through the machine code, but not calls through pointers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use map::{HostAddr, HostRange};
use sys::arch::references::{Use, jump_slot, references};
use sys::functions::Functions;
use sys::loaded::{self, Object};
use sys::{host_memory, imports, library, source};

/// Parts of the names of routines whose effects would happen twice.
const EFFECTS: [&str; 15] = [
    "printf",
    "puts",
    "putc",
    "write",
    "scanf",
    "fread",
    "fgets",
    "_gfortran_st_",
    "basic_ostream",
    "__ostream_insert",
    "_ZNSo",
    "GOMP_target",
    "GOMP_warning",
    "omp_display_",
    "MPI_",
];
/// An entry of the table through which a program calls its imports.
const STUB_BYTES: usize = 16;

#[derive(Default)]
pub struct Reach {
    /// It does input or output, or calls the host.
    pub has_effects: bool,
    /// The addresses of data that it mentions.
    pub statics: BTreeSet<HostAddr>,
}

#[derive(Default)]
pub struct Code(BTreeMap<HostAddr, Arc<Reach>>);

struct Loaded {
    object: Object,
    functions: Functions,
    /// The name in each slot of its table of imports.
    imports: BTreeMap<HostAddr, std::ffi::CString>,
}

impl Code {
    pub fn known(&self, function: HostAddr) -> Option<Arc<Reach>> {
        self.0.get(&function).cloned()
    }

    pub fn remember(&mut self, function: HostAddr, reach: &Arc<Reach>) {
        self.0.entry(function).or_insert_with(|| reach.clone());
    }

    /// It calls the loader, so no lock may be held.
    ///
    /// # Safety
    /// The function's object stays loaded, and so do those that it uses.
    pub unsafe fn scan(function: HostAddr) -> Arc<Reach> {
        let objects = loaded::objects().into_iter().filter(|object| !source::is_runtime(&object.name));
        let mut objects: Vec<(HostRange, Object, Option<Loaded>)> = objects.map(|it| (it.extent(), it, None)).collect();
        let (mut reach, mut pending, mut seen) = (Reach::default(), vec![function], BTreeSet::new());
        while let Some(addr) = pending.pop() {
            let Some((_, object, loaded)) = objects.iter_mut().find(|(extent, ..)| extent.contains(addr)) else {
                continue;
            };
            // SAFETY: the caller's promise.
            let Loaded { object, functions, imports } = loaded.get_or_insert_with(|| unsafe {
                Loaded {
                    functions: Functions::of(object),
                    imports: imports::slots(object).into_iter().collect(),
                    object: object.clone(),
                }
            });
            if let Some(name) = imports.get(&addr) {
                let text = name.to_string_lossy();
                reach.has_effects |= EFFECTS.iter().any(|part| text.contains(part))
                    && !text.contains("sprintf")
                    && !text.contains("snprintf");
                pending.extend(Some(HostAddr::of(library::global_symbol(name))).filter(|&target| seen.insert(target)));
                continue;
            }
            let Some((segment, _)) =
                object.segments(libc::PT_LOAD).find(|(it, flags)| flags & libc::PF_X != 0 && it.contains(addr))
            else {
                reach.statics.insert(addr);
                continue;
            };
            // SAFETY: the ranges lie in the object's code.
            let mentions =
                |range: HostRange| unsafe { references(&host_memory::bytes(range), range.start.0).collect::<Vec<_>>() };
            let stub = addr.span(STUB_BYTES).intersection(segment);
            // SAFETY: as above.
            let slot = jump_slot(&unsafe { host_memory::bytes(stub) }, addr.0);
            let found = match (slot, functions.holding(addr)) {
                (Some(slot), _) => vec![slot],
                (_, Some(whole)) if whole.start == addr || seen.insert(whole.start) => mentions(whole),
                _ => Vec::new(),
            };
            let targets =
                found.into_iter().filter(|it| it.kind != Use::Number || object.bias == 0).map(|it| HostAddr(it.target));
            pending.extend(targets.filter(|&target| seen.insert(target)));
        }
        Arc::new(reach)
    }
}
