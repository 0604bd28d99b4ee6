//! Joins translation units into a program, and saves it as an image.

use rustc_hash::FxHashMap;

use crate::code::{Code, Kind};
use crate::decode::{Extras, Resolve, decode, find_joins, find_temporaries};
use crate::limits::{IMAGE_BYTES, STATIC_SHARED_MEMORY};
use crate::races::{self, Role};
use crate::syntax::{Definition, Linkage, Parsed, PtxError, Space, Symbol, Unit};

/// An image is this, a checksum and the units' texts. It has no zero byte but its last, because
/// `cuModuleLoadData` is not told its size: so a truncated one ends early, and fails the checksum.
const IMAGE_MAGIC: &str = "ferry-ptx-image-1 ";
/// The lexer accepts it only in comments and strings, from which `Linker::add` removes it.
const UNIT_SEPARATOR: char = '\x1e';

/// The functions that the driver provides.
#[derive(Clone, Copy, Debug)]
pub enum Builtin {
    Malloc,
    Free,
    Vprintf,
}

pub const BUILTINS: [(&str, Builtin); 3] =
    [("malloc", Builtin::Malloc), ("free", Builtin::Free), ("vprintf", Builtin::Vprintf)];

/// What a name in a unit stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// An index into `Program::items`.
    Item(usize),
    /// An index into `BUILTINS`.
    Builtin(usize),
    DynamicShared,
    /// Null if it is weak; else nothing uses it.
    Missing,
}

/// A defined function or variable.
#[derive(Debug)]
pub(crate) struct Item {
    unit: usize,
    symbol: usize,
    /// For a shared variable.
    pub offset: u64,
}

#[derive(Default)]
pub struct Linker {
    units: Vec<Unit>,
    /// For each unit, the symbols that it uses.
    uses: Vec<Vec<usize>>,
    bytes: usize,
}

#[derive(Debug)]
pub struct Program {
    units: Vec<Unit>,
    pub(crate) items: Vec<Item>,
    /// For each unit, for each of its symbols.
    targets: Vec<Vec<Target>>,
    /// The items in shared memory.
    pub(crate) shared: Vec<usize>,
    /// Where dynamic shared memory starts.
    pub(crate) static_shared_size: u64,
}

fn space(symbol: &Symbol) -> Option<Space> {
    match &symbol.definition {
        Definition::Variable(variable) => Some(variable.space),
        Definition::Function(_) => None,
    }
}

fn decode_symbol<'a>(unit: &'a Unit, symbol: &'a Symbol, resolve: Resolve<'a>, extras: Extras) -> Option<Parsed<Code>> {
    let Definition::Function(function) = &symbol.definition else { return None };
    Some(decode(unit, &symbol.name, function, function.body?, resolve, extras))
}

impl Linker {
    /// Checks every instruction of a unit.
    pub fn add(&mut self, bytes: &[u8]) -> Parsed {
        if bytes.len() >= IMAGE_BYTES - self.bytes {
            return Err(PtxError { line: 0, message: format!("a program has at most {IMAGE_BYTES} bytes of PTX") });
        }
        let end = std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes.len(), |text| text.count_bytes());
        let unit = Unit::parse(String::from_utf8_lossy(&bytes[..end]).replace(UNIT_SEPARATOR, "?"))?;
        let mut uses = Vec::new();
        let mut resolve = |name: &str| {
            let index = unit.find(name)?;
            uses.push(index);
            Some((0, space(&unit.symbols[index])))
        };
        for symbol in &unit.symbols {
            decode_symbol(&unit, symbol, &mut resolve, Extras::default()).transpose()?;
            if let Definition::Variable(variable) = &symbol.definition
                && let Some(unknown) = variable.relocations.iter().find(|place| resolve(&place.symbol).is_none())
            {
                return Err(PtxError { line: symbol.line, message: format!("`{}` is not declared", unknown.symbol) });
            }
        }
        self.bytes += bytes.len();
        self.units.push(unit);
        self.uses.push(uses);
        Ok(())
    }

    pub fn link(self) -> Result<Program, String> {
        if self.units.is_empty() {
            return Err("there is nothing to link".to_owned());
        }
        let program = Program::new(self.units)?;
        for ((unit, targets), uses) in program.units.iter().zip(&program.targets).zip(self.uses) {
            let is_undefined = |&index: &usize| {
                matches!(targets[index], Target::Missing) && unit.symbols[index].linkage != Linkage::Weak
            };
            if let Some(index) = uses.into_iter().find(is_undefined) {
                return Err(format!("undefined reference to `{}`", unit.symbols[index].name));
            }
        }
        Ok(program)
    }
}

fn checksum(body: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(body.as_bytes()))
}

impl Program {
    /// With its final zero.
    pub fn image(&self) -> Vec<u8> {
        let texts: Vec<&str> = self.units.iter().map(|unit| unit.text.as_str()).collect();
        let body = texts.join(&UNIT_SEPARATOR.to_string());
        format!("{IMAGE_MAGIC}{}\n{body}\0", checksum(&body)).into_bytes()
    }

    pub fn is_image(bytes: &[u8]) -> bool {
        bytes.starts_with(IMAGE_MAGIC.as_bytes())
    }

    /// From an image without its final zero; `None` if it is damaged. Its instructions were checked when it was made.
    pub fn from_image(image: &[u8]) -> Option<Program> {
        let (sum, body) = std::str::from_utf8(image).ok()?.strip_prefix(IMAGE_MAGIC)?.split_once('\n')?;
        (sum == checksum(body)).then_some(())?;
        let units = body.split(UNIT_SEPARATOR).map(|text| Unit::parse(text.to_owned()).ok());
        Program::new(units.collect::<Option<_>>()?).ok()
    }

    fn new(units: Vec<Unit>) -> Result<Program, String> {
        let exported = strongest_definitions(&units)?;
        let (mut items, mut numbers, mut shared_size) = (Vec::new(), FxHashMap::default(), 0u64);
        let mut shared = Vec::new();
        let mut add_item = |(unit, symbol): (usize, usize)| {
            let mut offset = 0;
            if let Definition::Variable(variable) = &units[unit].symbols[symbol].definition
                && variable.space == Space::Shared
            {
                shared.push(items.len());
                offset = shared_size.next_multiple_of(variable.align);
                shared_size = offset + variable.size.unwrap_or(0);
            }
            items.push(Item { unit, symbol, offset });
            items.len() - 1
        };
        let mut targets = Vec::new();
        for (unit_index, unit) in units.iter().enumerate() {
            let target_of = |(index, symbol): (usize, &Symbol)| {
                let place = match symbol.linkage {
                    Linkage::Private => Some((unit_index, index)),
                    _ => exported.get(symbol.name.as_str()).copied(),
                };
                match place.and_then(|(unit, index)| Some((unit, definition(&units[unit], index)?))) {
                    Some(place) => Target::Item(*numbers.entry(place).or_insert_with(|| add_item(place))),
                    None => undefined(symbol),
                }
            };
            targets.push(unit.symbols.iter().enumerate().map(target_of).collect());
        }
        if shared_size > STATIC_SHARED_MEMORY {
            return Err(format!("a program has at most {STATIC_SHARED_MEMORY} bytes of shared variables"));
        }
        Ok(Program { units, items, targets, shared, static_shared_size: shared_size.next_multiple_of(16) })
    }

    pub(crate) fn symbol(&self, item: usize) -> &Symbol {
        &self.units[self.items[item].unit].symbols[self.items[item].symbol]
    }

    pub(crate) fn file(&self, item: usize, number: u32) -> Option<&str> {
        self.units[self.items[item].unit].files.get(&number.into()).map(String::as_str)
    }

    /// What a name means in the unit that defines `item`.
    pub(crate) fn resolve(&self, item: usize, name: &str) -> Option<(Target, Option<Space>)> {
        let unit = self.items[item].unit;
        let index = self.units[unit].find(name)?;
        Some((self.targets[unit][index], space(&self.units[unit].symbols[index])))
    }

    /// The item that the host means by a name: the first unit's, which is the user's own code.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.units.iter().zip(&self.targets).find_map(|(unit, targets)| match targets[unit.find(name)?] {
            Target::Item(item) => Some(item),
            _ => None,
        })
    }

    /// An image starts with the program's own unit. Where several have been linked together, the others' have regions.
    pub(crate) fn role(&self, item: usize) -> Role {
        let unit = self.items[item].unit;
        let has_fence = || {
            self.code(item, Extras::default(), |_| 0)
                .is_some_and(|it| it.ops.iter().any(|op| matches!(op.kind, Kind::Fence)))
        };
        let is_region = |symbol: &Symbol| symbol.name.contains("$_omp_fn$") && symbol.is_defined();
        match Role::of_library(&self.symbol(item).name) {
            _ if unit == 0 || self.units[unit].symbols.iter().any(is_region) => Role::Program,
            Role::Runtime if !has_fence() => Role::Untraced,
            role => role,
        }
    }

    /// Decodes a function for running; `None` for a variable.
    pub(crate) fn code(&self, item: usize, extras: Extras, address_of: impl Fn(Target) -> u64) -> Option<Code> {
        let mut resolve = |name: &str| self.resolve(item, name).map(|(target, space)| (address_of(target), space));
        let symbol = self.symbol(item);
        let mut code = decode_symbol(&self.units[self.items[item].unit], symbol, &mut resolve, extras)?.ok()?;
        if extras.role == Some(Role::Program) {
            races::classify(&mut code);
        }
        find_joins(&mut code, matches!(&symbol.definition, Definition::Function(function) if function.is_kernel));
        find_temporaries(&mut code);
        Some(code)
    }

    /// Prepares every function as a launch would, and counts their operations.
    pub fn operations(&self) -> usize {
        (0..self.items.len())
            .filter_map(|item| self.code(item, Extras::default(), |_| 0))
            .map(|code| code.ops.len())
            .sum()
    }
}

/// The unit and symbol of each exported name.
fn strongest_definitions(units: &[Unit]) -> Result<FxHashMap<&str, (usize, usize)>, String> {
    // Among weak variables, one with a value wins, and then the largest: these are C's common symbols.
    let strength = |symbol: &Symbol| match &symbol.definition {
        Definition::Variable(variable) => (symbol.linkage, !variable.bytes.is_empty(), variable.size),
        Definition::Function(_) => (symbol.linkage, true, None),
    };
    let mut exported = FxHashMap::default();
    for (unit_index, unit) in units.iter().enumerate() {
        for (index, symbol) in unit.symbols.iter().enumerate() {
            if symbol.linkage == Linkage::Private || !symbol.is_defined() {
                continue;
            }
            let place = exported.entry(symbol.name.as_str()).or_insert((unit_index, index));
            let earlier = &units[place.0].symbols[place.1];
            if place.0 != unit_index && symbol.linkage == Linkage::Visible && earlier.linkage == Linkage::Visible {
                return Err(format!("`{}` is defined twice", symbol.name));
            }
            if strength(symbol) > strength(earlier) {
                *place = (unit_index, index);
            }
        }
    }
    Ok(exported)
}

/// The symbol that holds this one's definition, at the end of its aliases.
fn definition(unit: &Unit, start: usize) -> Option<usize> {
    const MAX_CHAIN: usize = 16;
    let mut chain = std::iter::successors(Some(start), |&index| unit.symbols[index].alias).take(MAX_CHAIN);
    chain.find(|&index| unit.symbols[index].alias.is_none()).filter(|&index| unit.symbols[index].is_defined())
}

fn undefined(symbol: &Symbol) -> Target {
    match &symbol.definition {
        Definition::Variable(variable) if variable.space == Space::Shared && variable.size.is_none() => {
            Target::DynamicShared
        }
        Definition::Variable(_) => Target::Missing,
        Definition::Function(_) => {
            BUILTINS.iter().position(|(name, _)| *name == symbol.name).map_or(Target::Missing, Target::Builtin)
        }
    }
}
