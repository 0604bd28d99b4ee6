//! Describes an allocator: its memory space and traits, from `omp_init_allocator` and from `OMP_ALLOCATOR`.

use std::sync::atomic::AtomicUsize;
use sys::env::{parse_keyword, parse_size, unwrap};

pub(crate) const ALLOCATOR_SYNTAX: &str = "a predefined allocator such as omp_default_mem_alloc, or a memory space \
                                           with valid traits such as omp_default_mem_space:alignment=64,pinned=true";

/// `omp_null_allocator` and `omp_default_mem_alloc`.
pub const NULL_ALLOCATOR: usize = 0;
pub const DEFAULT_ALLOCATOR: usize = 1;
const MANAGED_SPACE: usize = 200;
pub(crate) const PINNED_ALLOCATOR: usize = 200;
pub(crate) const MANAGED_ALLOCATOR: usize = 201;
pub(crate) const LAST_STANDARD_ALLOCATOR: usize = 8;

const SPACES: &[(&str, usize)] = &[
    ("omp_default_mem_space", 0),
    ("omp_large_cap_mem_space", 1),
    ("omp_const_mem_space", 2),
    ("omp_high_bw_mem_space", 3),
    ("omp_low_lat_mem_space", 4),
    ("ompx_gnu_managed_mem_space", MANAGED_SPACE),
];

const ALLOCATORS: &[(&str, usize)] = &[
    ("omp_default_mem_alloc", DEFAULT_ALLOCATOR),
    ("omp_large_cap_mem_alloc", 2),
    ("omp_const_mem_alloc", 3),
    ("omp_high_bw_mem_alloc", 4),
    ("omp_low_lat_mem_alloc", 5),
    ("omp_cgroup_mem_alloc", 6),
    ("omp_pteam_mem_alloc", 7),
    ("omp_thread_mem_alloc", LAST_STANDARD_ALLOCATOR),
    ("ompx_gnu_pinned_mem_alloc", PINNED_ALLOCATOR),
    ("ompx_gnu_managed_mem_alloc", MANAGED_ALLOCATOR),
];

type Names = &'static [(&'static str, usize)];

/// Each key's name and the names of its values, in the order of `omp_alloctrait_key_t`. Sizes have no names.
const KEYS: [(&str, Names); 8] = [
    ("sync_hint", &[("contended", 3), ("uncontended", 4), ("serialized", 5), ("private", 6)]),
    ("alignment", &[]),
    ("access", &[("all", 7), ("thread", 8), ("pteam", 9), ("cgroup", 10)]),
    ("pool_size", &[]),
    ("fallback", &[("default_mem_fb", 11), ("null_fb", 12), ("abort_fb", 13), ("allocator_fb", 14)]),
    ("fb_data", ALLOCATORS),
    ("pinned", &[("false", 0), ("true", 1)]),
    ("partition", &[("environment", 15), ("nearest", 16), ("blocked", 17), ("interleaved", 18)]),
];

/// `omp_atv_default`
const DEFAULT_VALUE: usize = usize::MAX;

/// `omp_alloctrait_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Trait {
    key: u32,
    value: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fallback {
    DefaultMemory,
    Null,
    Abort,
    Allocator,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Partition {
    Environment,
    Nearest,
    Blocked,
    Interleaved,
}

#[derive(Clone, Copy)]
pub(crate) struct Traits {
    pub is_managed: bool,
    pub alignment: usize,
    pub pool_size: usize,
    pub fallback: Fallback,
    pub fallback_allocator: usize,
    pub is_pinned: bool,
    pub partition: Partition,
}

impl Traits {
    pub const DEFAULT: Self = Self {
        is_managed: false,
        alignment: 1,
        pool_size: usize::MAX,
        fallback: Fallback::DefaultMemory,
        fallback_allocator: DEFAULT_ALLOCATOR,
        is_pinned: false,
        partition: Partition::Environment,
    };

    /// None if the space, a key or a value is not valid.
    pub fn new(space: usize, traits: &[Trait]) -> Option<Self> {
        SPACES.iter().find(|&&(_, known)| known == space)?;
        let mut all = Self { is_managed: space == MANAGED_SPACE, ..Self::DEFAULT };
        for &Trait { key, value } in traits {
            let (key, names) = *KEYS.get((key as usize).checked_sub(1)?)?;
            let is_default = value == DEFAULT_VALUE;
            // The first name of each key is its default.
            let choice = || if is_default { Some(0) } else { names.iter().position(|&(_, named)| named == value) };
            match key {
                "alignment" => {
                    all.alignment = Some(if is_default { 1 } else { value }).filter(|a| a.is_power_of_two())?
                }
                "pool_size" => all.pool_size = value,
                "fb_data" => all.fallback_allocator = if is_default || value == 0 { DEFAULT_ALLOCATOR } else { value },
                "pinned" => all.is_pinned = choice()? == 1,
                "fallback" => {
                    all.fallback =
                        [Fallback::DefaultMemory, Fallback::Null, Fallback::Abort, Fallback::Allocator][choice()?];
                }
                "partition" => {
                    use Partition::{Blocked, Environment, Interleaved, Nearest};
                    all.partition = [Environment, Nearest, Blocked, Interleaved][choice()?];
                }
                // Any thread may use any memory, and no allocator has a lock to do without.
                _ => _ = choice()?,
            }
        }
        (!(all.is_managed && all.is_pinned)).then_some(all)
    }
}

pub struct Allocator {
    pub(crate) traits: Traits,
    /// Counted only if the pool has a size.
    pub(crate) used: AtomicUsize,
}

impl Allocator {
    pub(crate) const fn new(traits: Traits) -> Self {
        Self { traits, used: AtomicUsize::new(0) }
    }

    /// A new allocator's handle, if the space and the traits are valid.
    pub fn create(space: usize, traits: &[Trait]) -> Option<usize> {
        Some(Box::into_raw(Box::new(Self::new(Traits::new(space, traits)?))).expose_provenance())
    }
}

fn parse_trait(text: &str) -> Option<Trait> {
    let (key, value) = text.split_once('=')?;
    let index = KEYS.iter().position(|(name, _)| name.eq_ignore_ascii_case(key.trim()))?;
    let value = match KEYS[index].1 {
        [] => parse_size(value, 1)? as usize,
        names => parse_keyword(value, names)?,
    };
    Some(Trait { key: index as u32 + 1, value })
}

/// The value of `OMP_ALLOCATOR`.
#[derive(Clone)]
pub(crate) struct AllocatorSetting {
    pub handle: usize,
    pub text: String,
}

impl Default for AllocatorSetting {
    fn default() -> Self {
        Self { handle: DEFAULT_ALLOCATOR, text: ALLOCATORS[0].0.into() }
    }
}

impl AllocatorSetting {
    pub fn parse(text: &str) -> Option<Self> {
        let value = unwrap(text);
        if let Some((space, traits)) = value.split_once(':') {
            let traits: Vec<_> = traits.split(',').map(parse_trait).collect::<Option<_>>()?;
            let handle = Allocator::create(parse_keyword(space, SPACES)?, &traits)?;
            return Some(Self { handle, text: text.trim_end_matches(['\r', '\n']).into() });
        }
        // A space alone stands for its predefined allocator, whose handle is one higher.
        let handle = parse_keyword(value, ALLOCATORS).or_else(|| Some(parse_keyword(value, SPACES)? + 1))?;
        ALLOCATORS.iter().find(|&&(_, named)| named == handle).map(|&(name, _)| Self { handle, text: name.into() })
    }
}
