//! One environment variable, with its forms for devices.

use std::collections::BTreeMap;
use sys::env::unwrap;

/// Which devices a value is for: the suffix of its name. The order is that of `OMP_DISPLAY_ENV`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) enum Scope {
    Host,
    /// `_ALL`
    All,
    /// `_DEV`
    Devices,
    /// `_DEV_n`
    Device(u32),
}

pub(super) struct Variable<T> {
    pub name: &'static str,
    pub values: BTreeMap<Scope, T>,
}

impl<T> Variable<T> {
    /// The most specific value for a device, or for the host.
    pub fn get(&self, device: Option<u32>) -> Option<&T> {
        let value = |scope| self.values.get(&scope);
        match device {
            None => value(Scope::Host),
            Some(number) => value(Scope::Device(number)).or_else(|| value(Scope::Devices)),
        }
        .or_else(|| value(Scope::All))
    }

    /// For what concerns the whole program: a device with no value of its own takes the host's.
    pub fn get_or_hosts(&self, device: Option<u32>) -> Option<&T> {
        self.get(device).or_else(|| self.get(None))
    }
}

/// The variables that were set, and the complaints about them so far.
pub(super) struct Environment {
    pub variables: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Environment {
    /// `expected` describes a valid value.
    pub fn read<T>(&mut self, name: &'static str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Variable<T> {
        self.read_raw(name, expected, |value| parse(unwrap(value)))
    }

    /// Gives `parse` the value exactly as it was set.
    pub fn read_raw<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Variable<T> {
        let mut values = BTreeMap::new();
        for (full_name, value) in &self.variables {
            let scope = match full_name.strip_prefix(name) {
                Some("") => Some(Scope::Host),
                Some("_ALL") => Some(Scope::All),
                Some("_DEV") => Some(Scope::Devices),
                Some(suffix) if suffix.starts_with("_DEV_") => {
                    device_number(&suffix["_DEV_".len()..]).map(Scope::Device)
                }
                _ => continue,
            };
            match scope.map(|scope| (scope, parse(value))) {
                Some((scope, Some(parsed))) => _ = values.insert(scope, parsed),
                Some((_, None)) => self.warnings.push(format!("ignoring {full_name}={value:?}: expected {expected}")),
                None => {
                    self.warnings.push(format!("ignoring {full_name}={value:?}: the name ends in no device number"))
                }
            }
        }
        Variable { name, values }
    }
}

fn device_number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&number: &u32| number <= i32::MAX as u32 && number.to_string() == text)
}
