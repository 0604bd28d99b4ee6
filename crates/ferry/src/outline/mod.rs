//! A source file's regions, functions and directives, as far as they can be told without preprocessing it.

pub mod c;
mod fortran;
pub mod statements;

use std::ops::RangeInclusive;
use std::path::Path;

/// A name, a number or one sign. Comments and strings leave none.
#[derive(Clone, Debug)]
pub struct Token {
    pub text: String,
    pub line: u32,
    /// It is inside an `#if`, so the compiler may not have seen it.
    pub is_conditional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It runs on a device.
    Region,
    /// `device(ancestor: 1)`, which runs on the host again.
    ReverseRegion,
    Function(String),
    Macro(String),
}

#[derive(Debug)]
pub struct Scope {
    pub kind: Kind,
    pub lines: RangeInclusive<u32>,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub is_fortran: bool,
    /// The statements, and the bodies of macros. Fortran's statements end in `;` too.
    pub code: Vec<Token>,
    /// Each starts with `omp` or `acc`.
    pub directives: Vec<Vec<Token>>,
    pub scopes: Vec<Scope>,
    /// The lines of each loop whose iterations may run side by side, from its directive on.
    pub parallel_loops: Vec<RangeInclusive<u32>>,
    pub atomics: Vec<Atomic>,
}

#[derive(Debug)]
pub struct Atomic {
    pub lines: RangeInclusive<u32>,
    /// It is `atomic read` or `atomic write`, which may be a plain load or store in PTX.
    pub is_plain: bool,
    pub is_conditional: bool,
}

pub fn read(file: &Path) -> Option<String> {
    let bytes = Some(file).filter(|file| file.is_file()).and_then(|file| std::fs::read(file).ok())?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

impl Outline {
    pub fn of(path: &Path, text: &str) -> Outline {
        let has_fortrans_directives = || ["!$omp", "!$acc"].iter().any(|it| text.to_ascii_lowercase().contains(it));
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "f" | "for" | "ftn" | "fpp" => fortran::outline(text, true),
            "f90" | "f95" | "f03" | "f08" | "fypp" => fortran::outline(text, false),
            _ if has_fortrans_directives() => fortran::outline(text, false),
            _ => c::outline(text),
        }
    }

    /// `lines` gives those of the construct that the directive starts.
    fn add_construct(&mut self, directive: &[Token], lines: impl Fn() -> RangeInclusive<u32>) {
        let words = texts(directive);
        let has = |wanted: &[&str]| statements::outside_clauses(&words).any(|word| wanted.contains(&word));
        self.scopes.extend(region_of(directive).map(|kind| Scope { kind, lines: lines() }));
        if has(&["for", "do", "loop", "distribute", "simd", "taskloop"]) && !has(&["seq", "end", "declare", "ordered"])
        {
            self.parallel_loops.push(lines());
        }
        if words.get(1) == Some(&"atomic") {
            let (is_plain, is_conditional) = (has(&["read", "write"]), directive[0].is_conditional);
            self.atomics.push(Atomic { lines: lines(), is_plain, is_conditional });
        }
    }

    pub fn innermost(&self, line: u32) -> Option<&Scope> {
        self.scopes.iter().filter(|scope| scope.lines.contains(&line)).max_by_key(|scope| scope.lines.start())
    }
}

pub fn texts(tokens: &[Token]) -> Vec<&str> {
    tokens.iter().map(|token| &*token.text).collect()
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
}

/// `text` has no comments or strings left.
pub fn tokens(text: &str, line: u32, is_conditional: bool) -> impl Iterator<Item = Token> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let word = rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(rest.len());
        let text;
        (text, rest) = rest.split_at(word.max(rest.chars().next()?.len_utf8()));
        Some(Token { text: text.into(), line, is_conditional })
    })
}

/// The kind of region that a directive starts.
pub fn region_of(directive: &[Token]) -> Option<Kind> {
    match texts(directive)[..] {
        ["omp", "target", "data" | "enter" | "exit" | "update", ..] => None,
        ["omp", "target", ref clauses @ ..] if clauses.contains(&"ancestor") => Some(Kind::ReverseRegion),
        ["omp", "target", ..] | ["acc", "parallel" | "kernels" | "serial", ..] => Some(Kind::Region),
        _ => None,
    }
}

/// For each open `#if`, whether its present branch is sure to be compiled.
#[derive(Default)]
pub struct Conditions {
    open: Vec<bool>,
    /// What the line before has asked to be undefined, as an include guard does.
    guard: Option<String>,
}

impl Conditions {
    pub fn are_open(&self) -> bool {
        self.open.contains(&false)
    }

    /// `words` follow a `#`.
    pub fn follow(&mut self, words: &[&str]) {
        let guard = self.guard.take();
        match *words {
            ["ifdef", "_OPENMP" | "_OPENACC"] | ["if", "defined", "(", "_OPENMP" | "_OPENACC", ")"] => {
                self.open.push(true)
            }
            ["ifndef", name] => {
                self.open.push(false);
                self.guard = Some(name.into());
            }
            ["if" | "ifdef", ..] => self.open.push(false),
            ["define", name] if guard.as_deref() == Some(name) => self.set_branch(true),
            ["else" | "elif" | "elifdef" | "elifndef", ..] => self.set_branch(false),
            ["endif", ..] => _ = self.open.pop(),
            _ => {}
        }
    }

    fn set_branch(&mut self, is_sure: bool) {
        self.open.last_mut().into_iter().for_each(|branch| *branch = is_sure);
    }
}
