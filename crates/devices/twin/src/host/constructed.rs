//! The `declare target` variables that constructors give their values.
//!
//! The twin must not run the program's constructors, which do other things too. But the host has run the same code on
//! its own copies, so the twin gets what those held when `main` began.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::OnceLock;

use device::images::HostTables;
use map::{HostAddr, HostRange};
use sys::arch::references::{Use, references};
use sys::loaded::{self, Object};
use sys::{host_memory, imports};

use crate::elf::Sections;
use sys::functions::Functions;

/// A variable's bytes, by its start.
pub type Values = BTreeMap<HostAddr, Vec<u8>>;

static MAIN: OnceLock<usize> = OnceLock::new();
/// By the bias and name of the object that lists the variables.
static AT_MAIN: OnceLock<BTreeMap<(usize, PathBuf), Values>> = OnceLock::new();

unsafe extern "C" {
    fn __libc_start_main();
}

// The C library's start, and `main`. A stub leaves no frame behind.
sys::intercepting_stubs!(ferry_start_stubs, 2, on_the_way_to_main);

fn stub(number: usize) -> HostAddr {
    HostAddr::of(&raw const ferry_start_stubs).plus(number * sys::arch::STUB_BYTES)
}

extern "C" fn on_the_way_to_main(arguments: &mut [usize; 6], number: usize) -> usize {
    if number == 0 {
        MAIN.get_or_init(|| std::mem::replace(&mut arguments[0], stub(1).0));
        return __libc_start_main as unsafe extern "C" fn() as usize;
    }
    let _inside = events::Boundary::enter();
    let of_object = |object: &Object| {
        let sections = Sections::of(object)?;
        Some(((object.bias, object.name.clone()), present_values(object, &sections, &sections.tables())))
    };
    AT_MAIN.get_or_init(|| loaded::objects().iter().filter_map(of_object).collect());
    MAIN.get().copied().unwrap_or_default()
}

/// To be called from the library's constructor. It is too late for that if the library has been opened with `dlopen`.
pub fn keep_constructed_values() {
    if let Some(program) = loaded::objects().first() {
        // SAFETY: the program stays loaded, and the stub passes all arguments on.
        unsafe { imports::replace(program, |name| (name == c"__libc_start_main").then(|| stub(0))) };
    }
}

/// Nothing if constructors have no part in the object's variables, and `None` if their work is no longer known.
pub fn values(object: &Object, sections: &Sections, tables: &HostTables) -> Option<Values> {
    let kept = AT_MAIN.get().and_then(|kept| kept.get(&(object.bias, object.name.clone()))).cloned();
    kept.or_else(|| mentioned(object, sections, tables).is_empty().then(Values::new))
}

/// The next best thing: the variables that start-up code mentions, as they are now.
pub fn guessed_values(object: &Object, sections: &Sections, tables: &HostTables) -> Values {
    copies(object, mentioned(object, sections, tables))
}

/// All of the variables if any is mentioned, since a constructor may reach the others through pointers.
fn present_values(object: &Object, sections: &Sections, tables: &HostTables) -> Values {
    let is_constructed = !mentioned(object, sections, tables).is_empty();
    copies(object, tables.variables.iter().map(|variable| variable.host).filter(|_| is_constructed))
}

fn copies(object: &Object, variables: impl IntoIterator<Item = HostRange>) -> Values {
    // SAFETY: the variables lie in loaded objects.
    let copy = |variable: HostRange| (variable.start, unsafe { host_memory::bytes(variable) });
    variables.into_iter().filter(|variable| !crate::elf::is_constant(object, variable.start)).map(copy).collect()
}

/// The variables that the object's initialisers refer to, or the functions that they call.
pub fn mentioned(object: &Object, sections: &Sections, tables: &HostTables) -> Vec<HostRange> {
    // SAFETY: the table lies in a loaded object.
    let mut pending = unsafe { host_memory::words(sections.initialisers) };
    // GCC's start files have one of their own.
    if tables.variables.is_empty() || pending.len() <= 1 {
        return Vec::new();
    }
    let (functions, mut seen, mut targets) = (Functions::of(object), BTreeSet::new(), BTreeSet::new());
    while let Some(start) = pending.pop() {
        let Some(function) = functions.holding(start).filter(|function| seen.insert(function.start)) else { continue };
        // SAFETY: so does each function that its unwind table lists.
        let code = unsafe { host_memory::bytes(function) };
        for reference in references(&code, function.start.0) {
            let target = HostAddr(reference.target);
            match reference.kind {
                Use::Branch => pending.push(target),
                Use::Number if object.bias != 0 => {}
                _ => _ = targets.insert(sections.through_offset_table(target)),
            }
        }
    }
    let variables = tables.variables.iter().map(|variable| variable.host);
    variables.filter(|variable| targets.range(variable.start..variable.end()).next().is_some()).collect()
}
