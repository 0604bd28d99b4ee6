//! The machine that ptx presents.

use std::sync::LazyLock;

pub const WARP_SIZE: usize = 32;
/// The newest that GCC 16 generates code for.
pub const COMPUTE_CAPABILITY: u32 = 89;
pub const DRIVER_VERSION: i32 = 12_080;
pub const MAX_DEVICES: usize = 64;

pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const THREADS_PER_BLOCK: u32 = 1024;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 1536;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 16;
pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 65536;
/// What every kernel is said to use: the most that still allows a full block.
pub const REGISTERS_PER_THREAD: u32 = REGISTERS_PER_MULTIPROCESSOR / THREADS_PER_BLOCK;
pub const BARRIERS: usize = 16;

pub const DEVICE_MEMORY: u64 = 16 << 30;
pub const DYNAMIC_SHARED_MEMORY: u32 = 48 << 10;
/// For all of a program's kernels together.
pub const STATIC_SHARED_MEMORY: u64 = 4 << 20;
pub const LOCAL_MEMORY: u64 = 512 << 10;
pub const DEFAULT_HEAP: u64 = 8 << 20;

pub const IMAGE_BYTES: usize = 256 << 20;
pub const REGISTERS_PER_FUNCTION: u32 = 1 << 20;
/// For all of a warp's open calls together.
pub const REGISTERS_PER_WARP: usize = 1 << 21;

pub fn cores() -> u32 {
    static CORES: LazyLock<u32> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, |n| n.get() as u32));
    *CORES
}

/// Runtimes size their default grids by this, so it follows the cores that will run them.
pub fn multiprocessors() -> u32 {
    cores().clamp(2, 128)
}

/// How many blocks of this size one multiprocessor holds at once.
pub fn occupancy(threads: u32) -> u32 {
    (THREADS_PER_BLOCK / threads.max(1).next_multiple_of(WARP_SIZE as u32)).min(BLOCKS_PER_MULTIPROCESSOR)
}
