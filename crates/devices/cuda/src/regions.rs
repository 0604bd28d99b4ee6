//! Pairs the host's regions with an image's.
//!
//! The two tables are meant to be in the same order. But a region inherits `indirect` from the function around it, and
//! GCC then lists it at the start of the image's `indirect` functions instead. Where it belongs shows only in the names.

use device::gpu::{self, Nvptx};
use device::images::HostTables;
use device::{Error, Result};
use sys::{elf, loaded};

/// Where the image lists one of the host's regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Kernel(usize),
    Indirect(usize),
}

/// One item for each of the host's regions.
pub fn pair(parts: &Nvptx, tables: &HostTables) -> Result<Vec<Listed>> {
    let differ = || gpu::mismatch("they have different numbers of regions");
    let strays = tables.functions.len().checked_sub(parts.kernels.len()).ok_or_else(differ)?;
    if strays == 0 {
        return Ok((0..parts.kernels.len()).map(Listed::Kernel).collect());
    }
    let indirect = parts.indirect_names();
    if indirect.len() != strays + tables.indirect.len() {
        return Err(differ());
    }
    if parts.kernels.is_empty() {
        return Ok((0..strays).map(Listed::Indirect).collect());
    }
    let object = loaded::objects().into_iter().find(|object| object.extent().contains(tables.functions[0]));
    let on_host = object.map(|object| elf::function_names(&object, &tables.functions)).unwrap_or_default();
    let kernels: Vec<_> = parts.kernels.iter().map(|(name, _)| name.to_str().unwrap_or_default()).collect();
    interleave(&on_host, &kernels, &indirect[..strays]).ok_or_else(|| {
        Error::new("an `indirect` function holds a `target` construct, and the host's symbols do not say which")
            .note(format_args!("GCC lists {} apart from the other regions, so only its name can place it", indirect[0]))
            .help("do not strip that program or library, and give its static functions distinct names")
    })
}

/// `f._omp_fn.2` on the host is `f$_omp_fn$2` on the device, and either may have suffixes.
fn stem(name: &str) -> Option<String> {
    let name = name.replace('.', "$");
    let (function, rest) = name.split_once("$_omp_fn$")?;
    Some(format!("{function} {}", rest.split('$').next()?))
}

/// Both of the image's lists are in the host's order. `None` unless the names leave one way to merge them.
fn interleave(on_host: &[Vec<String>], kernels: &[&str], strays: &[&str]) -> Option<Vec<Listed>> {
    let (mut kernel, mut stray) = (0, 0);
    let place = |names: &Vec<String>| {
        let is_next = |list: &[&str], index: usize| {
            list.get(index)
                .and_then(|it| stem(it))
                .is_some_and(|it| names.iter().any(|name| stem(name).as_ref() == Some(&it)))
        };
        let (listed, count) = match (is_next(kernels, kernel), is_next(strays, stray)) {
            (true, false) => (Listed::Kernel(kernel), &mut kernel),
            (false, true) => (Listed::Indirect(stray), &mut stray),
            _ => return None,
        };
        *count += 1;
        Some(listed)
    };
    on_host.iter().map(place).collect::<Option<Vec<_>>>().filter(|all| all.len() == kernels.len() + strays.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(names: &[&str]) -> Vec<Vec<String>> {
        names.iter().map(|names| names.split_whitespace().map(Into::into).collect()).collect()
    }

    #[test]
    fn a_stray_region_goes_where_the_host_has_its_name() {
        let on_host = host(&["f._omp_fn.1", "g._omp_fn.0 f._omp_fn.10", "f._omp_fn.2.lto_priv.0"]);
        let listed = interleave(&on_host, &["f$_omp_fn$1", "f$_omp_fn$2"], &["f$_omp_fn$10$nohost$0"]);
        assert_eq!(listed, Some(vec![Listed::Kernel(0), Listed::Indirect(0), Listed::Kernel(1)]));
    }

    #[test]
    fn missing_or_ambiguous_names_are_not_guessed_at() {
        let (kernels, strays) = (["f$_omp_fn$0"], ["f$_omp_fn$0$nohost$0"]);
        assert_eq!(interleave(&host(&["", ""]), &kernels, &strays), None);
        assert_eq!(interleave(&host(&["f._omp_fn.0", "f._omp_fn.0"]), &kernels, &strays), None);
    }
}
