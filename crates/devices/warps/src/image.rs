//! Where the functions of an image are.

use std::borrow::Cow;
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Linkage {
    Strong,
    Weak,
    Private,
}

/// A function's definition.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub unit: usize,
    pub name: &'a str,
    /// From `.func` to the last parameter.
    pub header: &'a str,
    /// What is between its braces.
    pub body: &'a str,
    linkage: Linkage,
}

#[derive(Default)]
pub struct Image<'a> {
    functions: HashMap<&'a str, Vec<Code<'a>>>,
    entries: Vec<(usize, &'a str)>,
    /// The major PTX version of each unit.
    pub versions: Vec<u32>,
}

impl<'a> Image<'a> {
    pub fn index(units: &'a [Cow<str>]) -> Self {
        let mut this = Self::default();
        for (unit, text) in units.iter().enumerate() {
            let version = text.split_once(".version").and_then(|(_, rest)| rest.split('.').next()?.trim().parse().ok());
            this.versions.push(version.unwrap_or(0));
            let entries = text.split("\n.visible .entry ").skip(1);
            this.entries.extend(entries.filter_map(|rest| Some((unit, rest.split([' ', '(']).next()?))));
            for code in text.match_indices(".func ").filter_map(|(at, _)| definition(unit, text, at)) {
                this.functions.entry(code.name).or_default().push(code);
            }
        }
        this.entries.dedup();
        this
    }

    /// Each OpenMP kernel's name, and the function that has its region's code.
    pub fn kernels(&self) -> impl Iterator<Item = (&'a str, Code<'a>)> {
        let mut seen = std::collections::HashSet::new();
        let entries = self.entries.iter().filter(move |&&entry| seen.insert(entry));
        entries.filter_map(|&(unit, name)| Some((name, self.resolve(unit, &format!("{name}$impl"))?)))
    }

    /// The function that the linker takes for a call from `unit`.
    pub fn resolve(&self, unit: usize, name: &str) -> Option<Code<'a>> {
        let all = self.functions.get(name)?;
        let own = all.iter().find(|code| code.unit == unit && code.linkage == Linkage::Private);
        let exported = all.iter().filter(|code| code.linkage != Linkage::Private).min_by_key(|code| code.linkage);
        own.or(exported).copied()
    }
}

/// `at` is where `.func` stands. GCC writes a header on one line, and ends a body with a brace of its own.
fn definition(unit: usize, text: &str, at: usize) -> Option<Code<'_>> {
    let linkage = match text[..at].rsplit('\n').next()?.trim() {
        "" => Linkage::Private,
        ".visible" => Linkage::Strong,
        ".weak" => Linkage::Weak,
        _ => return None,
    };
    let (header, rest) = text[at..].split_at(text[at..].find(['{', ';'])?);
    let rest = rest.strip_prefix('{')?;
    let signature = header[".func ".len()..].trim_start();
    let signature = if signature.starts_with('(') { signature.split_once(')')?.1 } else { signature };
    let name = signature.trim_start().split([' ', '(', '\n']).next()?;
    let (mut depth, mut len) = (1, 0);
    for line in rest.split_inclusive('\n') {
        if !line.trim_start().starts_with("//") {
            depth += line.matches('{').count();
            depth = depth.checked_sub(line.matches('}').count())?;
        }
        if depth == 0 {
            let body = &rest[..len + line.rfind('}')?];
            return Some(Code { unit, name, header: header.trim_end(), body, linkage });
        }
        len += line.len();
    }
    None
}
