//! Joins the PTX of several images, so that they link into one module.
//!
//! A kernel cannot call into another module: the callee would run with the registers and shared memory that were set
//! aside for the caller's. Each image carries its own copy of GCC's device libraries, and must share one with the others,
//! since that holds a thread's stack and team. Whatever else two images both define is renamed, and stays apart.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};

use device::gpu::Nvptx;

use crate::symbols::{self, Names, Symbols};

/// What the host calls an image's symbols by.
#[derive(Default)]
pub struct Renaming {
    /// `None` for an image that is alone in its module.
    defined: Option<BTreeSet<Vec<u8>>>,
    renamed: BTreeSet<Vec<u8>>,
    suffix: Vec<u8>,
}

impl Renaming {
    /// `None` if the module can have the name only from another image.
    pub fn of(&self, name: &CStr) -> Option<CString> {
        let name = name.to_bytes();
        let suffix = if self.renamed.contains(name) { &self.suffix[..] } else { &[] };
        self.defined.as_ref().is_none_or(|defined| defined.contains(name)).then_some(())?;
        CString::new([name, suffix].concat()).ok()
    }
}

#[derive(Default)]
pub struct Merged<'a> {
    pub units: Vec<Cow<'a, [u8]>>,
    images: usize,
    /// The units that were taken as they are, which a later image need not bring again.
    shared: BTreeSet<&'a [u8]>,
    /// The names that units link by, or that the host looks up.
    taken: Names<'a>,
}

/// The state of GCC's device runtime, which a kernel sets up for whatever it calls.
fn is_runtime_state(name: &[u8]) -> bool {
    name.starts_with(b"__gomp_") || matches!(name, b"__nvptx_stacks" | b"__nvptx_uni" | b"nvptx_thrs")
}

impl<'a> Merged<'a> {
    /// `None`, and no change, if the image's runtime is not the others': another GCC or `-march` has built it.
    pub fn add(&mut self, image: &Nvptx<'a>) -> Option<Renaming> {
        let units: Vec<_> = image.objects.iter().map(|&text| (text, Symbols::of(text))).collect();
        let kernels = image.kernels.iter().map(|&(name, _)| name);
        let looked_up: Names = kernels.chain(image.variables.iter().copied()).map(CStr::to_bytes).collect();
        // The first unit is the program's own. Two libraries may be alike there, and still each have their variables and tables.
        let is_table = |unit: &Symbols| unit.exported.iter().any(|name| name.starts_with(b"$offload_"));
        let mut is_own: Vec<bool> = (0..)
            .zip(&units)
            .map(|(index, (text, unit))| index == 0 || is_table(unit) || !self.shared.contains(text))
            .collect();
        let mut renamed = if self.images > 0 { looked_up.clone() } else { Names::new() };
        // A unit that refers to a renamed symbol is no longer the others' unit, and so its own symbols clash in turn.
        loop {
            let own = units.iter().zip(&is_own).filter(|&(_, &is_own)| is_own);
            own.for_each(|((_, unit), _)| renamed.extend(unit.exported.intersection(&self.taken)));
            let Some(next) = (0..units.len()).find(|&index| !is_own[index] && units[index].1.links_to(&renamed)) else {
                break;
            };
            is_own[next] = true;
        }
        if renamed.iter().any(|name| is_runtime_state(name)) {
            return None;
        }
        self.images += 1;
        let suffix = format!("$image{}", self.images).into_bytes();
        let (mut defined, mut taken) = (looked_up.clone(), looked_up.clone());
        for ((text, unit), _) in units.iter().zip(is_own).filter(|&(_, is_own)| is_own) {
            defined.extend(&unit.exported);
            taken.extend(&unit.exported);
            // The host's lookup of an earlier image's private variable must find no second one.
            let is_renamed = |name: &[u8]| match unit.private.contains(name) {
                true => self.taken.contains(name) || renamed.contains(name) && looked_up.contains(name),
                false => renamed.contains(name) && (unit.exported.contains(name) || unit.declared.contains(name)),
            };
            self.units.push(match unit.links_to(&renamed) || unit.private.iter().any(|name| is_renamed(name)) {
                true => symbols::rename(text, is_renamed, &suffix).into(),
                false => Cow::Borrowed(*text),
            });
            if !unit.links_to(&renamed) {
                self.shared.insert(text);
            }
        }
        self.taken.extend(taken);
        let owned = |names: Names| names.into_iter().map(<[u8]>::to_vec).collect();
        Some(Renaming { defined: Some(owned(defined)), renamed: owned(renamed), suffix })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNTIME: &str = ".visible .shared .u64 __nvptx_stacks[32];";
    const STARTER: &str = ".extern .global .u64 list[]; .visible .entry start { ld.u64 %r,[list]; }";
    const PROGRAM: &str = ".global .u32 n$0[1]; .visible .global .u64 list[1]; .visible .entry k { ld.u32 %r,[n$0]; }";

    fn image(units: &[&'static str]) -> Nvptx<'static> {
        let objects = units.iter().map(|unit| unit.as_bytes()).collect();
        Nvptx { objects, variables: vec![c"n$0"], kernels: vec![(c"k", [0; 3])] }
    }

    #[test]
    fn images_share_the_runtime_and_keep_all_else_apart() {
        let mut merged = Merged::default();
        let [first, second] = [(); 2].map(|()| merged.add(&image(&[PROGRAM, STARTER, RUNTIME])).unwrap());
        let third = merged.add(&image(&[PROGRAM, RUNTIME])).unwrap();
        assert_eq!(merged.units.len(), 6);
        assert_eq!(
            &*merged.units[4],
            b".extern .global .u64 list$image2[]; .visible .entry start$image2 { ld.u64 %r,[list$image2]; }"
        );
        assert_eq!([&first, &second].map(|it| it.of(c"n$0").unwrap()), [c"n$0", c"n$0$image2"].map(CString::from));
        assert_eq!((second.of(c"start"), third.of(c"start")), (Some(c"start$image2".into()), None));
    }

    #[test]
    fn an_image_with_another_runtime_stays_out() {
        let mut merged = Merged::default();
        merged.add(&image(&[PROGRAM, RUNTIME])).unwrap();
        assert!(merged.add(&image(&[PROGRAM, ".target sm_80 .visible .shared .u64 __nvptx_stacks[32];"])).is_none());
        assert_eq!(merged.units.len(), 2);
    }
}
