//! The environment's variables for nvptx.

use std::sync::OnceLock;

use sys::env::{parse_bool, parse_size, setting};

pub struct Settings {
    /// Shared memory of each team for the low-latency allocators.
    pub low_latency_bytes: u32,
    pub native_stack_bytes: Option<u64>,
    pub optimization: Option<usize>,
    pub fills_warps: Option<bool>,
}

#[inline]
pub fn get() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings {
        low_latency_bytes: setting("GOMP_NVPTX_LOWLAT_POOL", |text| parse_size(text, 1)?.try_into().ok())
            .unwrap_or(8 << 10),
        native_stack_bytes: setting("GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE", |text| parse_size(text, 1))
            .filter(|&bytes| bytes > 0),
        optimization: setting("GOMP_NVPTX_JIT", optimization_level),
        fills_warps: setting("FERRY_FILL_WARPS", parse_bool),
    })
}

/// Of several `-O0` to `-O4`, the last counts.
fn optimization_level(text: &str) -> Option<usize> {
    let level = |word: &str| word.strip_prefix("-O")?.parse().ok().filter(|&level| level <= 4);
    text.split_whitespace().map(level).collect::<Option<Vec<_>>>()?.pop()
}
