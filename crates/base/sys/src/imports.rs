//! Puts functions of ours in a loaded object's table of imports.

use std::ffi::{CStr, CString};

use crate::HostAddr;
use crate::{PAGE, arch, raw};

use crate::host_memory;
use crate::loaded::Object;

/// The tags of the dynamic section.
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];

/// Makes `object` call what `substitute` gives for an import's name, where it gives anything.
///
/// # Safety
/// The object stays loaded meanwhile, and each substitute has the type of its import.
pub unsafe fn replace(object: &Object, mut substitute: impl FnMut(&CStr) -> Option<HostAddr>) {
    // SAFETY: the caller's promise.
    unsafe { change_slots(object, &arch::IMPORT_RELOCATIONS, |name, _| substitute(name)) }
}

/// The same, for the function that a call leads to now. Pointers to functions keep their values.
///
/// # Safety
/// As for [`replace`].
pub unsafe fn wrap_calls(object: &Object, mut wrapper: impl FnMut(HostAddr) -> Option<HostAddr>) {
    // SAFETY: the caller's promise, and a relocation names the slot.
    unsafe { change_slots(object, &[arch::CALL_RELOCATION], |_, slot| wrapper(host_memory::read_pointer(slot))) }
}

/// Each slot of the table, with the name of what it holds.
///
/// # Safety
/// The object stays loaded meanwhile.
pub unsafe fn slots(object: &Object) -> Vec<(HostAddr, CString)> {
    let mut slots = Vec::new();
    let note = |name: &CStr, slot| {
        slots.push((slot, name.into()));
        None
    };
    // SAFETY: the caller's promise, and nothing is changed.
    unsafe { change_slots(object, &arch::IMPORT_RELOCATIONS, note) };
    slots
}

/// # Safety
/// As for [`replace`].
unsafe fn change_slots(object: &Object, kinds: &[u32], mut change: impl FnMut(&CStr, HostAddr) -> Option<HostAddr>) {
    let Some((dynamic, _)) = object.segments(libc::PT_DYNAMIC).next() else { return };
    // SAFETY: the caller's promise. All the tables lie in the object.
    let words = |table| unsafe { host_memory::words(table) };
    let dynamic = words(dynamic);
    let tag = |wanted| dynamic.chunks_exact(2).find(|pair| pair[0].0 == wanted).map(|pair| pair[1]);
    // The loader has added the bias, unless the section is read-only.
    let table = |wanted| tag(wanted).map(|addr| if addr.0 < object.bias { addr.plus(object.bias) } else { addr });
    let (Some(strings), Some(symbols)) = (table(STRINGS), table(SYMBOLS)) else { return };
    let relocations = RELOCATIONS.into_iter().filter_map(|(start, len)| Some(table(start)?.span(tag(len)?.0)));
    let relocations: Vec<_> = relocations.flat_map(words).collect();
    for relocation in relocations.chunks_exact(3).filter(|it| kinds.contains(&(it[1].0 as u32))) {
        let symbol = symbols.plus((relocation[1].0 >> 32) * size_of::<libc::Elf64_Sym>());
        // SAFETY: a relocation names a symbol of its object, and that names a string.
        let name =
            unsafe { CStr::from_ptr(strings.plus((*symbol.as_ptr::<libc::Elf64_Sym>()).st_name as usize).as_ptr()) };
        let slot = relocation[0].plus(object.bias);
        if let Some(function) = change(name, slot) {
            write_slot(object, slot, function);
        }
    }
}

fn write_slot(object: &Object, slot: HostAddr, function: HostAddr) {
    let page = slot.0 & !(PAGE - 1);
    let is_sealed =
        object.segments(libc::PT_GNU_RELRO).any(|(range, _)| range.contains(slot) && page + PAGE <= range.end().0);
    let protect = |protection: libc::c_int| {
        // SAFETY: only lets this one word be written, and then puts the loader's protection back.
        !is_sealed || unsafe { raw::set_protection(page, PAGE, protection) }
    };
    // Another thread may be sealing the same page again.
    static WRITING: crate::fork::Inherited<()> = crate::fork::Inherited::new(());
    WRITING.with(|()| {
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            // SAFETY: a relocation names the slot, and it is writable now.
            unsafe { host_memory::write(slot, &function.0.to_ne_bytes()) };
            protect(libc::PROT_READ);
        }
    });
}
