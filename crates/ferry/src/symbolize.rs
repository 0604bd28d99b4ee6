//! Turns addresses into functions and source lines, so that the library needs no DWARF reader.

use std::borrow::Cow;
use std::num::ParseIntError;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Result, anyhow};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

pub struct Symbol {
    pub function: Option<String>,
    pub line: Option<(String, u32)>,
}

pub struct Symbols {
    loader: Loader,
    path: PathBuf,
}

impl Symbols {
    pub fn of(object: &Path) -> Result<Symbols> {
        let loader = Loader::new(object).map_err(|error| anyhow!("cannot read {}: {error}", object.display()))?;
        Ok(Symbols { loader, path: object.into() })
    }

    /// One place for each function that is inlined at a link-time `address`, innermost first. There is always one.
    pub fn places(&self, address: u64) -> Vec<Symbol> {
        let symbol = || self.loader.find_symbol(address).map(|name| demangled(name).into_owned());
        let mut frames = self.loader.find_frames(address).ok();
        let places = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).map(|frame| Symbol {
            function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())).or_else(symbol),
            line: frame.location.and_then(|location| Some((location.file?.to_owned(), location.line?))),
        });
        Some(places.collect::<Vec<_>>())
            .filter(|places| !places.is_empty())
            .unwrap_or_else(|| vec![Symbol { function: symbol(), line: None }])
    }

    /// The functions that GCC has made of constructs: each one's address, and the file and line that it starts at.
    pub fn regions(&self) -> Result<Vec<(u64, String, u32)>> {
        let bytes = std::fs::read(&self.path)?;
        let file = ElfFile64::<Endianness>::parse(&*bytes)?;
        let outlined = file.symbols().filter(|symbol| symbol.name().is_ok_and(|name| name.contains("._omp_fn.")));
        let place = |address| self.places(address).pop()?.line.map(|(file, line)| (address, file, line));
        Ok(outlined.filter_map(|symbol| place(symbol.address())).collect())
    }

    /// The name of the static variable at `address`, as the source has it.
    pub fn variable(&self, address: u64) -> Option<String> {
        let bytes = std::fs::read(&self.path).ok()?;
        let file = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
        let symbol = file
            .symbols()
            .find(|it| it.kind() == SymbolKind::Data && address.wrapping_sub(it.address()) < it.size())?;
        let name = demangled(symbol.name().ok()?);
        // GCC numbers a function's statics, and gfortran puts a module's name first.
        let name = name.rsplit("_MOD_").next()?.rsplit(")::").next()?;
        Some(name.rsplit("main::").next()?.split('.').next()?.into())
    }
}

/// A short C name can pass for a mangled type: `i` for `int`.
fn demangled(name: &str) -> Cow<'_, str> {
    if name.starts_with("_Z") { addr2line::demangle_auto(name.into(), None) } else { name.into() }
}

pub fn parse_address(text: &str) -> Result<u64, ParseIntError> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16)
}

pub fn lines(object: &Path, addresses: &[u64]) -> Result<String> {
    let symbols = Symbols::of(object)?;
    let line = |&address| {
        let Symbol { function, line } = symbols.places(address).swap_remove(0);
        let variable = if line.is_none() { symbols.variable(address) } else { None };
        let fields = [variable.or(function), line.map(|(file, line)| format!("{file}:{line}"))];
        fields.map(|field| field.unwrap_or_default().replace(char::is_control, " ")).join("\t") + "\n"
    };
    Ok(addresses.iter().map(line).collect())
}
