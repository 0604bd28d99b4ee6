//! The symbols of a PTX unit as GCC writes it: which it defines and imports, and renaming them.

use std::collections::BTreeSet;
use std::ops::Range;

pub type Names<'a> = BTreeSet<&'a [u8]>;

#[derive(Default)]
pub struct Symbols<'a> {
    /// Defined here for all units.
    pub exported: Names<'a>,
    pub private: Names<'a>,
    /// Declared here, for any unit to define. The exported ones may be among them.
    pub declared: Names<'a>,
}

impl<'a> Symbols<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let mut this = Self::default();
        let (mut braces, mut parentheses) = (0, 0);
        // The statement so far: its linkage, what it introduces, and its name.
        let (mut linkage, mut kind, mut name): (&[u8], &[u8], &[u8]) = Default::default();
        for token in tokens(text).map(|range| &text[range]) {
            let is_top = braces == 0 && parentheses == 0;
            match token {
                b"(" => parentheses += 1,
                b")" => parentheses -= 1,
                b"}" => braces -= 1,
                b";" | b"{" => {
                    braces += i32::from(token == b"{");
                    if is_top && !name.is_empty() {
                        let is_prototype = token == b";" && matches!(kind, b".func" | b".entry");
                        let is_exported = kind == b".alias" && this.declared.contains(name);
                        match linkage {
                            b".extern" => this.declared.insert(name),
                            b"" if !is_exported => this.private.insert(name),
                            _ if is_prototype => this.declared.insert(name),
                            _ => this.exported.insert(name),
                        };
                    }
                    (linkage, kind, name) = Default::default();
                }
                _ if !is_top => {}
                b".extern" | b".visible" | b".weak" | b".common" if linkage.is_empty() => linkage = token,
                b".func" | b".entry" | b".global" | b".shared" | b".const" | b".alias" => kind = token,
                _ if !kind.is_empty() && name.is_empty() && is_identifier(token) => name = token,
                _ => {}
            }
        }
        this
    }

    pub fn links_to(&self, names: &Names) -> bool {
        !(self.exported.is_disjoint(names) && self.declared.is_disjoint(names))
    }
}

/// Appends `suffix` to each use of the symbols that `is_renamed` picks.
pub fn rename(text: &[u8], is_renamed: impl Fn(&[u8]) -> bool, suffix: &[u8]) -> Vec<u8> {
    let (mut renamed, mut copied, mut before) = (Vec::with_capacity(text.len()), 0, &b""[..]);
    for range in tokens(text) {
        let token = &text[range.clone()];
        // A function may be called `add` or `exit`. An instruction has a type, or is one of the few without.
        let is_operand = matches!(before, b"," | b"(" | b")" | b"[" | b"call" | b".uni" | b".func");
        let is_instruction = text.get(range.end) == Some(&b'.')
            || matches!(token, b"call" | b"ret" | b"bra" | b"exit" | b"trap" | b"brkpt") && !is_operand;
        if is_identifier(token) && !is_instruction && is_renamed(token) {
            renamed.extend_from_slice(&text[copied..range.end]);
            renamed.extend_from_slice(suffix);
            copied = range.end;
        }
        before = token;
    }
    renamed.extend_from_slice(&text[copied..]);
    renamed
}

fn is_identifier(token: &[u8]) -> bool {
    matches!(token[0], b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$')
}

/// Words, with the `.` or `%` before them, strings, and single signs. Comments are left out.
fn tokens(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    let end_of =
        |from: usize, is_inside: fn(&u8) -> bool| from + text[from..].iter().take_while(|it| is_inside(it)).count();
    std::iter::from_fn(move || {
        loop {
            let start = end_of(at, u8::is_ascii_whitespace);
            let is_in_word: fn(&u8) -> bool = |byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
            at = match text[start..] {
                [] => return None,
                [b'/', b'/', ..] => {
                    at = end_of(start, |&byte| byte != b'\n');
                    continue;
                }
                [b'"', ..] => (end_of(start + 1, |&byte| byte != b'"') + 1).min(text.len()),
                [first, ..] if is_in_word(&first) || b".%".contains(&first) => end_of(start + 1, is_in_word),
                _ => start + 1,
            };
            return Some(start..at);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: &str = r#".version 7.3 .target sm_52 .file 1 "add.c"
        // .visible .func comment;
        .visible .func (.param .u32 %out) add (.param .u32 %in);
        .extern .func exit (.param .u32 %in);
        .weak .func optional;
        .global .align 8 .u64 table$0[2] = { add, generic(count) };
        .weak .global .align 4 .u32 count[1];
        .visible .func (.param .u32 %out) add (.param .u32 %in)
        { .shared .u32 inner; add.u32 %r1,%r1,1; call exit,(%a); @%p exit; mov.u64 %r2,add; ret; }
        .visible .func other (.param .u32 %in);
        .alias other,add;"#;

    #[test]
    fn symbols_are_sorted_by_their_linkage() {
        let Symbols { exported, private, declared } = Symbols::of(UNIT.as_bytes());
        let names = |names: &'static str| names.split(' ').map(str::as_bytes).collect::<Names>();
        assert_eq!([exported, private, declared], ["add count other", "table$0", "add exit optional other"].map(names));
    }

    #[test]
    fn instructions_and_strings_keep_a_renamed_symbols_spelling() {
        let renamed = rename(UNIT.as_bytes(), |name| matches!(name, b"add" | b"exit"), b"$2");
        let renamed = String::from_utf8(renamed).unwrap();
        assert!(renamed.contains("add.u32 %r1,%r1,1; call exit$2,(%a); @%p exit; mov.u64 %r2,add$2;"), "{renamed}");
        assert_eq!((renamed.matches("add$2").count(), renamed.matches("exit$2").count()), (5, 2));
    }
}
