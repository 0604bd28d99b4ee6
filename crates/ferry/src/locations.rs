//! Gives the addresses that the library has recorded their source lines, names and text.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use report::findings::{Data, SourceLocation};
use report::path;

use crate::directive;
use crate::show::printable;
use crate::symbolize::Symbols;

/// Reads each object and each source file once.
#[derive(Default)]
pub struct Locations {
    objects: HashMap<String, Option<Symbols>>,
    sources: HashMap<String, Vec<String>>,
}

impl Locations {
    fn symbols(&mut self, place: &SourceLocation) -> Option<(&Symbols, u64)> {
        let object = place.object.as_ref()?;
        let symbols = self.objects.entry(object.clone()).or_insert_with(|| Symbols::of(&path::decode(object)).ok());
        symbols.as_ref().zip(place.address)
    }

    /// One place for each function that is inlined there, innermost first.
    pub fn expand(&mut self, place: &SourceLocation) -> Vec<SourceLocation> {
        let Some((symbols, address)) = self.symbols(place) else { return vec![place.clone()] };
        let frames = symbols.places(address).into_iter().map(|frame| {
            let (file, line) = frame.line.unzip();
            let file = file.map(|file| path::encode(&spelt_as_on_disk(file.as_ref())));
            SourceLocation { file, line, function: frame.function, ..place.clone() }
        });
        frames.collect()
    }

    /// A device image has file names as the compiler was given them. The host's places show from which folder that was.
    pub fn expand_stack(&mut self, stack: &[SourceLocation]) -> Vec<SourceLocation> {
        let mut stack: Vec<_> = stack.iter().flat_map(|place| self.expand(place)).collect();
        let anchors: Vec<PathBuf> = stack
            .iter()
            .filter_map(|place| place.object.as_ref().and(place.file.as_deref()).map(path::decode))
            .collect();
        for file in stack.iter_mut().filter(|place| place.object.is_none()).filter_map(|place| place.file.as_mut()) {
            let folders = anchors.iter().flat_map(|anchor| anchor.ancestors());
            if let Some(found) =
                folders.map(|folder| spelt_as_on_disk(&folder.join(&*file))).find(|path| path.is_file())
            {
                *file = path::encode(&found);
            }
        }
        stack
    }

    /// The name of static data.
    pub fn variable(&mut self, data: &Data) -> Option<String> {
        let (symbols, address) = self.symbols(data.symbol.as_ref()?)?;
        symbols.variable(address)
    }

    /// The file's lines and the place's index in them. There are no lines if the file has gone.
    fn source(&mut self, place: &SourceLocation) -> Option<(&[String], usize)> {
        let read = |file: &String| {
            let bytes =
                Some(path::decode(file)).filter(|file| file.is_file()).and_then(|file| std::fs::read(file).ok());
            let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).replace('\t', "    ");
            text.lines().map(|line| printable(line.trim_end())).collect()
        };
        let lines = self.sources.entry(place.file.clone()?).or_insert_with_key(read);
        Some((lines, place.line?.checked_sub(1)? as usize))
    }

    pub fn line(&mut self, place: &SourceLocation) -> Option<String> {
        self.source(place).and_then(|(lines, index)| lines.get(index).cloned())
    }

    /// With its continuation lines.
    pub fn statement(&mut self, place: &SourceLocation) -> Option<String> {
        self.source(place).and_then(|(lines, index)| directive::joined(lines, index))
    }
}

/// The readers of DWARF and PTX put U+FFFD for bytes that are not UTF-8. This gets them back from the folders, where
/// just one name fits.
pub fn spelt_as_on_disk(lossy: &Path) -> PathBuf {
    let only_match = |folder: &Path, name: &str| {
        let names = Path::new(".").join(folder).read_dir().ok()?.flatten().map(|entry| entry.file_name());
        let mut matches = names.filter(|other| other.to_string_lossy() == name);
        matches.next().filter(|_| matches.next().is_none())
    };
    let is_damaged = |name: &&str| name.contains(char::REPLACEMENT_CHARACTER);
    if lossy.to_str().filter(is_damaged).is_none() {
        return lossy.into();
    }
    lossy.iter().fold(PathBuf::new(), |folder, name| {
        let found = name.to_str().filter(is_damaged).and_then(|name| only_match(&folder, name));
        folder.join(found.as_deref().unwrap_or(name))
    })
}

/// Code in a system header is the library's, and what matters is the program's call to it.
pub fn is_own(place: &SourceLocation) -> bool {
    place.file.as_ref().is_some_and(|file| !is_system_file(file))
}

pub fn is_system_file(file: &str) -> bool {
    const SYSTEM: [&str; 7] =
        ["/usr/include/", "/include/c++/", "/lib/gcc/", "/src/libg", "/src-nvptx/", "/newlib/", "/config/nvptx/"];
    SYSTEM.iter().any(|folder| file.contains(folder))
}

pub fn own_place(stack: &[SourceLocation]) -> SourceLocation {
    stack.iter().find(|place| is_own(place)).or(stack.first()).cloned().unwrap_or_default()
}
