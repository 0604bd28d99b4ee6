//! A program that is loaded into a context: its variables exist, and its functions are decoded when first called.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::code::{Code, Origin};
use crate::counters::{self, Tally};
use crate::decode::Extras;
use crate::error::Result;
use crate::inspect::Line;
use crate::jit;
use crate::link::{BUILTINS, Builtin, Program, Target};
use crate::memory::{self, CODE_START, Kind, Owner, Region};
use crate::races::{self, Sites};
use crate::syntax::{Definition, Function, Space};

/// The distance between two functions' addresses.
const STRIDE: u64 = 16;

pub struct Module {
    program: Program,
    code_start: u64,
    /// For each item.
    regions: Vec<Option<Arc<Region>>>,
    code: Vec<OnceLock<Option<(Code, jit::Compiled)>>>,
    linkage: jit::Linkage,
    /// If the module counts.
    tally: Option<Tally>,
    /// If it is traced for races.
    sites: Option<Sites>,
}

#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub module: &'a Module,
    pub item: usize,
    pub code: &'a Code,
    compiled: &'a jit::Compiled,
}

pub fn builtin_at(address: u64) -> Option<Builtin> {
    BUILTINS.get(index_at(CODE_START, address)?).map(|&(_, builtin)| builtin)
}

fn index_at(start: u64, address: u64) -> Option<usize> {
    address.checked_sub(start).filter(|offset| offset % STRIDE == 0).map(|offset| (offset / STRIDE) as usize)
}

impl Module {
    pub fn load(program: Program, owner: Owner) -> Result<Module> {
        static NEXT_CODE: AtomicU64 = AtomicU64::new(CODE_START + STRIDE * BUILTINS.len() as u64);
        let count = program.items.len();
        let code_start = NEXT_CODE.fetch_add(STRIDE * count as u64, Ordering::Relaxed);
        let code = std::iter::repeat_with(OnceLock::new).take(count).collect();
        let linkage = jit::Linkage::new(code_start, STRIDE, count);
        let tally = counters::is_on().then(Tally::default);
        let sites = races::is_on().then(Sites::default);
        let mut module = Module { program, code_start, regions: vec![None; count], code, linkage, tally, sites };
        for item in 0..count {
            if let Definition::Variable(variable) = &module.program.symbol(item).definition
                && variable.space != Space::Shared
            {
                let kind = if variable.space == Space::Const { Kind::Constant } else { Kind::Variable };
                module.regions[item] = Some(memory::allocate(owner, kind, variable.size.unwrap_or(0), variable.align)?);
            }
        }
        (0..count).for_each(|item| module.initialise(item));
        Ok(module)
    }

    fn initialise(&self, item: usize) {
        let (Definition::Variable(variable), Some(region)) =
            (&self.program.symbol(item).definition, &self.regions[item])
        else {
            return;
        };
        // SAFETY: the parser checked that the value fits the variable, and nothing else knows the region yet.
        let bytes = unsafe { std::slice::from_raw_parts_mut(region.pointer(region.start), variable.bytes.len()) };
        bytes.copy_from_slice(&variable.bytes);
        for place in &variable.relocations {
            let (target, space) = self.program.resolve(item, &place.symbol).unwrap_or((Target::Missing, None));
            let window = space.filter(|_| place.generic).map_or(0, memory::window);
            let address = (self.address_of(target) + window).wrapping_add(place.addend);
            bytes[place.offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
    }

    fn address_of(&self, target: Target) -> u64 {
        match target {
            Target::Item(item) => match (&self.program.symbol(item).definition, &self.regions[item]) {
                (Definition::Function(_), _) => self.code_start + STRIDE * item as u64,
                (_, Some(region)) => region.start,
                (_, None) => self.program.items[item].offset,
            },
            Target::Builtin(index) => CODE_START + STRIDE * index as u64,
            Target::DynamicShared => self.static_shared_size(),
            Target::Missing => 0,
        }
    }

    pub fn static_shared_size(&self) -> u64 {
        self.program.static_shared_size
    }

    pub fn variable(&self, name: &str) -> Option<&Region> {
        self.regions[self.program.find(name)?].as_deref()
    }

    pub fn function(&self, name: &str) -> Option<(usize, &Function)> {
        let item = self.program.find(name)?;
        match &self.program.symbol(item).definition {
            Definition::Function(function) => Some((item, function)),
            _ => None,
        }
    }

    /// GCC's OpenMP kernels take their stacks' address and size as parameters with these names.
    pub fn soft_stacks(&self, kernel: usize, arguments: &[u64]) -> Option<(u64, u64)> {
        let Definition::Function(function) = &self.program.symbol(kernel).definition else { return None };
        let argument =
            |wanted| arguments.get(function.parameters.iter().position(|(name, _)| name == wanted)?).copied();
        argument("%stack").zip(argument("%sz"))
    }

    pub fn callee(&self, item: usize) -> Option<Callee<'_>> {
        let decode = || {
            let extras = Extras { counts: self.tally.is_some(), role: self.sites().map(|_| self.program.role(item)) };
            let mut code = self.program.code(item, extras, |target| self.address_of(target))?;
            self.sites.iter().for_each(|sites| sites.number(&mut code, |origin| self.line(item, origin)));
            self.tally.iter().for_each(|tally| tally.number(&mut code, |origin| self.line(item, origin)));
            let compiled = jit::Compiled::new(&code);
            Some((code, compiled))
        };
        let (code, compiled) = self.code.get(item)?.get_or_init(decode).as_ref()?;
        Some(Callee { module: self, item, code, compiled })
    }

    pub fn tally(&self) -> Option<&Tally> {
        self.tally.as_ref()
    }

    pub fn sites(&self) -> Option<&Sites> {
        self.sites.as_ref()
    }

    /// The generic addresses of each variable in shared memory, with its name.
    pub fn shared_variables(&self) -> impl Iterator<Item = (&str, std::ops::Range<u64>)> {
        self.program.shared.iter().filter_map(|&item| {
            let (symbol, start) = (self.program.symbol(item), memory::SHARED_WINDOW + self.program.items[item].offset);
            let Definition::Variable(variable) = &symbol.definition else { return None };
            Some((&*symbol.name, start..start + variable.size?))
        })
    }

    /// Where GCC's 32 `SimdFlag`s lie in shared memory, if the module counts.
    pub fn simd_flags(&self) -> Option<u64> {
        let item = self.tally().and_then(|_| self.program.find("__nvptx_uni"))?;
        let Definition::Variable(variable) = &self.program.symbol(item).definition else { return None };
        let offset = self.program.items[item].offset;
        (variable.space == Space::Shared && variable.size == Some(32 * 4) && offset.is_multiple_of(4)).then_some(offset)
    }

    fn line(&self, item: usize, Origin { file, line, .. }: Origin) -> Option<Line> {
        Some(Line { file: self.program.file(item, file).filter(|_| line != 0)?.into(), number: line })
    }

    pub fn callee_at(&self, address: u64) -> Option<Callee<'_>> {
        self.callee(index_at(self.code_start, address)?)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.regions.iter().flatten().for_each(|region| _ = memory::release(region));
    }
}

impl<'a> Callee<'a> {
    pub fn for_jit(self) -> jit::Function<'a> {
        jit::Function { linkage: &self.module.linkage, item: self.item, code: self.code, compiled: self.compiled }
    }

    /// The function's name, and the source line of one of its operations.
    pub fn describe(&self, op: usize) -> String {
        let name = &self.module.program.symbol(self.item).name;
        match self.line(op) {
            Some(Line { file, number }) => format!("{file}:{number} in {name}"),
            None => format!("PTX line {} in {name}", self.code.origins[op].ptx_line),
        }
    }

    pub fn copies_a_piece(&self, op: usize) -> bool {
        ["memcpy", "memmove"].contains(&&*self.module.program.symbol(self.item).name) || self.code.copies_a_piece(op)
    }

    pub fn line(&self, op: usize) -> Option<Line> {
        self.module.line(self.item, self.code.origins[op])
    }
}
