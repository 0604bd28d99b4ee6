//! Stops device code that uses the twin's own copy of a variable which is not `declare target`.
//!
//! Such variables share pages with what device code may use, so those pages cannot simply be closed. An instruction
//! that accesses one by name gets a trap. One that computes an address among them gets a trap too, but may be after a
//! neighbour. So that trap only closes the pages for a while, and the access itself decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use device::images::HostTables;
use events::Verdict;
use map::{HostAddr, HostRange};
use sys::arch::jumps::TRAP;
use sys::arch::references::{Reference, Use, references};
use sys::loaded::{self, Object};
use sys::{PAGE, host_memory, lock, raw};

use crate::elf::{self, Sections};

/// How many rightful accesses are stepped on a page before it opens again. It halves each time, down to the second.
const STEPS: [u32; 2] = [2048, 64];

#[derive(Clone, Copy)]
struct Trap {
    /// The byte that it has replaced.
    original: u8,
    /// What the instruction accesses, if that is known.
    access: Option<HostAddr>,
}

struct Guard {
    /// The variables that are the host's alone, by their start.
    forbidden: BTreeMap<HostAddr, usize>,
    /// The pages that they lie in, each with the steps that it has left. At zero it is open.
    pages: BTreeMap<usize, u32>,
    /// Those of the pages that hold `declare target` variables too.
    shared_pages: BTreeSet<usize>,
    /// Those that the checker has closed, and that it alone opens.
    watched_pages: BTreeSet<usize>,
    /// The program's own objects, as against the language runtimes.
    objects: Vec<HostRange>,
    traps: BTreeMap<HostAddr, Trap>,
    steps: u32,
}

/// Signal handlers take the lock, so nothing that holds it touches the program's variables.
static GUARD: Mutex<Guard> = Mutex::new(Guard {
    forbidden: BTreeMap::new(),
    pages: BTreeMap::new(),
    shared_pages: BTreeSet::new(),
    watched_pages: BTreeSet::new(),
    objects: Vec::new(),
    traps: BTreeMap::new(),
    steps: STEPS[0],
});

pub enum Fault {
    /// The instruction may run again.
    Handled,
    Forbidden(HostAddr),
}

/// Whether the source has this variable. The compiler and the linker add others, which device code may need.
fn is_programs_own(symbol: &[u8]) -> bool {
    const MADE: [&str; 12] = [
        ".",
        "_ZG",
        "_ZT",
        "_F.",
        "DW.ref.",
        "A.",
        "C.",
        "jumptable.",
        "is_recursive.",
        "slen.",
        "completed.",
        "CSWTCH.",
    ];
    let name = String::from_utf8_lossy(symbol);
    let own = name.split_once("_MOD_").filter(|(module, _)| !module.contains('.')).map_or(&*name, |(_, own)| own);
    !own.starts_with("__") && !MADE.iter().any(|prefix| name.starts_with(prefix))
}

fn pages_of(range: HostRange) -> impl Iterator<Item = usize> {
    let pages = range.whole_pages();
    (pages.start.0..pages.end().0).step_by(PAGE)
}

fn holder(variables: &BTreeMap<HostAddr, usize>, addr: HostAddr) -> Option<HostAddr> {
    variables.range(..=addr).next_back().filter(|(start, len)| start.span(**len).contains(addr)).map(|it| *it.0)
}

/// Covers the objects that are loaded now. Under a debugger, which would stop at every step, it closes no pages.
pub fn guard(is_debugged: bool) {
    open_pages();
    let objects: Vec<(Object, Sections)> =
        loaded::objects().into_iter().filter_map(|it| Sections::of(&it).map(|sections| (it, sections))).collect();
    let tables: Vec<HostTables> = objects.iter().map(|(_, sections)| sections.tables()).collect();
    let declared = tables.iter().flat_map(|tables| &tables.variables).map(|it| (it.host.start, it.host.len));
    let declared: BTreeMap<HostAddr, usize> = declared.collect();
    // Without its tables, any variable may be `declare target`.
    let is_blind = objects.iter().zip(&tables).any(|((_, it), tables)| it.has_regions && tables.functions.is_empty());
    let symbols: Vec<_> =
        objects.iter().map(|(it, _)| elf::symbols(it).filter(|_| !is_blind).unwrap_or_default()).collect();

    let (mut forbidden, mut allowed) = (BTreeMap::new(), BTreeSet::new());
    for (name, variable) in symbols.iter().flat_map(|symbols| &symbols.variables) {
        if is_programs_own(name) && holder(&declared, variable.start).is_none() {
            forbidden.insert(variable.start, variable.len);
        } else {
            allowed.insert(variable.start);
        }
    }
    let shared_pages: BTreeSet<usize> = declared.iter().flat_map(|(start, &len)| pages_of(start.span(len))).collect();
    let pages: BTreeSet<usize> =
        forbidden.iter().flat_map(|(start, &len)| pages_of(start.span(len))).filter(|_| !is_debugged).collect();

    let mut guard = lock(&GUARD);
    let extents: Vec<HostRange> = objects.iter().map(|(object, _)| object.extent()).collect();
    guard.undo();
    let mut traps = Vec::new();
    for ((object, sections), symbols) in objects.iter().zip(&symbols).filter(|_| !forbidden.is_empty()) {
        let data: Vec<_> = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_W != 0).collect();
        let is_suspect = |addr: HostAddr| {
            let is_data = data.iter().any(|(segment, _)| segment.contains(addr)) && !elf::is_constant(object, addr);
            !pages.is_empty() && is_data && !allowed.contains(&addr) && holder(&symbols.imported, addr).is_none()
        };
        for function in &symbols.functions {
            // SAFETY: the function lies in a loaded object.
            let code = unsafe { host_memory::bytes(*function) };
            for Reference { instruction, target, kind } in references(&code, function.start.0) {
                let (target, pointee) = (HostAddr(target), sections.through_offset_table(HostAddr(target)));
                let access = match kind {
                    Use::Access if holder(&forbidden, target).is_some() => Some(target),
                    // The table has the address of the very variable that the source names.
                    Use::Access if pointee != target && holder(&forbidden, pointee).is_some() => Some(pointee),
                    Use::Address if is_suspect(target) => None,
                    Use::Number if object.bias == 0 && is_suspect(target) => None,
                    _ => continue,
                };
                traps.push((HostAddr(instruction), Trap { original: code[instruction - function.start.0], access }));
            }
        }
    }
    // Of an instruction's two operands, the one that is accessed counts.
    traps.sort_by_key(|&(instruction, trap)| (instruction, trap.access.is_some()));
    guard.traps = traps.into_iter().collect();
    patch(guard.traps.keys().map(|&instruction| (instruction, TRAP)));
    guard.pages = pages.into_iter().map(|page| (page, 0)).collect();
    (guard.forbidden, guard.shared_pages, guard.objects) = (forbidden, shared_pages, extents);
    // Here the host's pointers to its variables lead to the twin's, with no instruction to give that away.
    if objects.first().is_some_and(|(program, _)| program.bias == 0) {
        guard.close_pages();
    }
}

/// Writes bytes of code, which are in the order of their addresses. The system may forbid it.
fn patch(bytes: impl Iterator<Item = (HostAddr, u8)>) {
    const CODE: libc::c_int = libc::PROT_READ | libc::PROT_EXEC;
    let mut bytes = bytes.peekable();
    while let Some(page) = bytes.peek().map(|(addr, _)| addr.0 & !(PAGE - 1)) {
        // SAFETY: the page stays executable, and each byte is the first of an instruction.
        unsafe {
            let is_open = raw::set_protection(page, PAGE, CODE | libc::PROT_WRITE);
            while let Some((addr, byte)) = bytes.next_if(|(addr, _)| addr.0 < page + PAGE) {
                is_open.then(|| addr.as_ptr::<u8>().write_volatile(byte));
            }
            raw::set_protection(page, PAGE, CODE);
        }
    }
}

impl Guard {
    /// Leaves the objects as they were.
    fn undo(&mut self) {
        patch(self.traps.iter().map(|(&instruction, trap)| (instruction, trap.original)));
        self.open_pages();
    }

    fn open_pages(&mut self) {
        for (&page, steps) in self.pages.iter_mut().filter(|(_, steps)| **steps > 0) {
            *steps = 0;
            // SAFETY: opens a page of data.
            _ = self.watched_pages.contains(&page) || unsafe { raw::protect(page, PAGE, false) };
        }
    }

    fn close_pages(&mut self) {
        let mut runs: Vec<HostRange> = Vec::new();
        for (&page, steps) in &mut self.pages {
            *steps = self.steps;
            match runs.last_mut().filter(|run| run.end().0 == page) {
                Some(run) => run.len += PAGE,
                None => runs.push(HostAddr(page).span(PAGE)),
            }
        }
        // SAFETY: `on_closed_page` opens them again.
        runs.iter().for_each(|run| _ = unsafe { raw::protect(run.start.0, run.len, true) });
        self.steps = (self.steps / 2).max(STEPS[1]);
    }
}

/// Before an object is unloaded, since another may come in its place.
pub fn release() {
    let mut guard = lock(&GUARD);
    guard.undo();
    guard.traps.clear();
    guard.pages.clear();
    guard.forbidden.clear();
}

/// The checker is closing or opening these pages.
pub fn note_watched(pages: HostRange, is_watched: bool) {
    let Guard { shared_pages, watched_pages, .. } = &mut *lock(&GUARD);
    for &page in shared_pages.range(pages.start.0..pages.end().0) {
        _ = if is_watched { watched_pages.insert(page) } else { watched_pages.remove(&page) };
    }
}

/// For the last steps of a twin that has faulted.
pub fn open_pages() {
    lock(&GUARD).open_pages();
}

/// `None` if the trap is none of these.
pub fn on_trap(instruction: HostAddr) -> Option<Fault> {
    let mut guard = lock(&GUARD);
    let Trap { original, access } = *guard.traps.get(&instruction)?;
    if access.is_none() {
        patch(std::iter::once((instruction, original)));
        guard.close_pages();
    }
    Some(access.map_or(Fault::Handled, Fault::Forbidden))
}

/// Whether an access that has run into a closed page is to one of the variables.
pub fn is_forbidden(addr: HostAddr, instruction: HostAddr) -> bool {
    let guard = lock(&GUARD);
    holder(&guard.forbidden, addr).is_some() && !guard.is_runtime_on_shared_page(addr, instruction)
}

/// What becomes of any other access. `None` if the page is not one of these, or is for the checker to decide about.
pub fn on_closed_page(addr: HostAddr, instruction: HostAddr) -> Option<Verdict> {
    let (mut guard, page) = (lock(&GUARD), addr.0 & !(PAGE - 1));
    // What the C library has looked at, it may be about to hand to the kernel, which cannot be stepped.
    let cost = if guard.is_runtime_on_shared_page(addr, instruction) { u32::MAX } else { 1 };
    let is_watched = guard.watched_pages.contains(&page);
    let steps = guard.pages.get_mut(&page).filter(|_| !is_watched)?;
    *steps = steps.saturating_sub(cost);
    // SAFETY: opens a page of data.
    Some(if *steps == 0 && unsafe { raw::protect(page, PAGE, false) } { Verdict::Open } else { Verdict::Step })
}

impl Guard {
    /// The C library's string routines read past their argument, though never past its page.
    fn is_runtime_on_shared_page(&self, addr: HostAddr, instruction: HostAddr) -> bool {
        self.shared_pages.contains(&(addr.0 & !(PAGE - 1))) && !self.objects.iter().any(|it| it.contains(instruction))
    }
}

#[cfg(test)]
mod tests {
    use super::is_programs_own;

    #[test]
    fn only_variables_of_the_source_are_guarded() {
        for name in ["gravity", "calls.1", "__physics_MOD_calls", "block_", "_ZN2ns5levelE", "_ZL5level", "A"] {
            assert!(is_programs_own(name.as_bytes()), "{name}");
        }
        for name in
            [".omp_data_kinds.3", "__m_MOD___vtab_m_T", "__gcov0.__m_MOD_f", "_ZGVZ1fvE1x", "A.2", "__dso_handle"]
        {
            assert!(!is_programs_own(name.as_bytes()), "{name}");
        }
    }
}
