//! The dotted parts of an opcode. Each is taken by what gives it a meaning, and one that is left is an error.

use crate::syntax::Type;

const MAX: usize = 8;

#[derive(Default)]
pub struct Modifiers<'a> {
    parts: [Option<&'a str>; MAX],
}

impl<'a> Modifiers<'a> {
    /// An opcode's name and its modifiers.
    pub fn split(opcode: &'a str) -> (&'a str, Modifiers<'a>) {
        let mut pieces = opcode.splitn(MAX + 1, ['.']);
        (pieces.next().unwrap_or_default(), Modifiers { parts: std::array::from_fn(|_| pieces.next()) })
    }

    /// Takes the first to which `meaning` gives a value.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        self.parts.iter_mut().find_map(|part| meaning((*part)?).inspect(|_| *part = None))
    }

    pub fn take_type(&mut self) -> Option<Type> {
        self.take_with(Type::named)
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|part| names.contains(&part).then_some(part))
    }

    pub fn take_index(&mut self, names: &[&str]) -> Option<u32> {
        self.take_with(|part| names.iter().position(|&name| name == part).map(|index| index as u32))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    pub fn all_taken(&self) -> bool {
        self.parts.iter().all(Option::is_none)
    }
}
