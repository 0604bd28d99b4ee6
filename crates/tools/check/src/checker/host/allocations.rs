//! Sees the program allocate and free memory, by putting functions of ours in each object's table of imports.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use map::HostAddr;
use sys::loaded::Object;
use sys::{PAGE, imports};

use crate::checker::CHECKER;
use crate::signal_lock::{Guard, SignalLock};

/// A block of such a size gets pages of its own, so that watching it slows nothing else.
const PADDED_SIZES: Range<usize> = 512..32 << 20;
/// Padding wastes a page or so.
const MOST_PADDED: usize = 512;

/// Each block's size and whether it is padded, by its start. The C library keeps its threads' heaps 64 MB apart.
type Blocks = BTreeMap<usize, (usize, bool)>;
static BLOCKS: [SignalLock<Blocks>; 16] = [const { SignalLock::holding(BTreeMap::new()) }; 16];
static PADDED: AtomicUsize = AtomicUsize::new(0);

fn blocks_near(address: usize) -> &'static SignalLock<Blocks> {
    &BLOCKS[(address >> 26) % BLOCKS.len()]
}

fn find(address: usize, tables: impl Iterator<Item = Guard<Blocks>>) -> Option<Range<usize>> {
    let last = |blocks: &Blocks| blocks.range(..=address).next_back().map(|(&start, &(len, _))| start..start + len);
    tables.filter_map(|mut table| last(table.slot().as_ref()?)).find(|block| block.contains(&address))
}

/// The block that holds `address`. The checker must not be locked, since a thread may trap while it holds a table.
pub fn holding(address: usize) -> Option<Range<usize>> {
    find(address, BLOCKS.iter().filter_map(SignalLock::lock))
}

/// The same under the checker's lock. It misses a block whose table another thread is using.
pub fn try_holding(address: usize) -> Option<Range<usize>> {
    find(address, BLOCKS.iter().filter_map(SignalLock::try_lock))
}

/// For `fork`, which must not copy a table that is half changed.
pub fn locks() -> impl Iterator<Item = &'static SignalLock<Blocks>> {
    BLOCKS.iter()
}

fn allocated(block: *mut c_void, len: usize, is_padded: bool) -> *mut c_void {
    let start = block.addr();
    blocks_near(start).with(|blocks| {
        if start != 0 {
            // Any that lay here were freed unseen, by the C library itself.
            let before = blocks.range(..start).next_back().filter(|(other, (len, _))| *other + len > start);
            let first = before.map_or(start, |(&other, _)| other);
            blocks.extract_if(first..start + len, |_, _| true).for_each(drop);
            blocks.insert(start, (len, is_padded));
            PADDED.fetch_add(is_padded.into(), Relaxed);
        }
    });
    block
}

fn padded(len: usize) -> Option<*mut c_void> {
    // SAFETY: it has no preconditions.
    let allocate = || allocated(unsafe { libc::memalign(PAGE, len.next_multiple_of(PAGE)) }, len, true);
    (PADDED_SIZES.contains(&len) && PADDED.load(Relaxed) < MOST_PADDED).then(allocate)
}

/// # Safety
/// `block` is null or one of the allocator's.
unsafe fn extent(block: *mut c_void) -> Range<usize> {
    // SAFETY: the caller's promise.
    block.addr()..block.addr() + if block.is_null() { 0 } else { unsafe { libc::malloc_usable_size(block) } }
}

fn forget(start: usize) {
    if let Some(Some((_, true))) = blocks_near(start).with(|blocks| blocks.remove(&start)) {
        PADDED.fetch_sub(1, Relaxed);
    }
}

extern "C" fn malloc(len: usize) -> *mut c_void {
    // SAFETY: the program's own call.
    padded(len).unwrap_or_else(|| allocated(unsafe { libc::malloc(len) }, len, false))
}

extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let len = count.saturating_mul(size);
    // SAFETY: the block has this length, and the other call is the program's own.
    unsafe {
        let zeroed = padded(len).filter(|block| !block.is_null()).map(|block| libc::memset(block, 0, len));
        zeroed.unwrap_or_else(|| allocated(libc::calloc(count, size), len, false))
    }
}

extern "C" fn aligned_alloc(align: usize, len: usize) -> *mut c_void {
    // SAFETY: the program's own call.
    allocated(unsafe { libc::aligned_alloc(align, len) }, len, false)
}

unsafe extern "C" fn posix_memalign(block: *mut *mut c_void, align: usize, len: usize) -> c_int {
    // SAFETY: the program's own call, which sets the block if it succeeds.
    unsafe {
        let error = libc::posix_memalign(block, align, len);
        (error == 0).then(|| allocated(*block, len, false));
        error
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the program's own call.
    unsafe {
        if !block.is_null() {
            let extent = extent(block);
            forget(extent.start);
            CHECKER.with(|checker| checker.freeing(&extent));
        }
        libc::free(block)
    }
}

/// A block that moves has been freed. Its bytes are copied first, which must not count as the program's reading them.
unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the program's own call.
    unsafe {
        let old = extent(block);
        forget(old.start);
        CHECKER.with(|checker| checker.protection.exempt(old.clone()));
        let moved = libc::realloc(block, len);
        CHECKER.with(|checker| {
            checker.protection.end_exemption(old.clone());
            match moved {
                _ if moved == block => checker.freeing(&(old.end.min(old.start + len)..old.end)),
                _ if !moved.is_null() || len == 0 => checker.freeing(&old),
                _ => {}
            }
            checker.flush_host();
        });
        allocated(moved, len, false)
    }
}

pub fn intercept_in(object: &Object) {
    // SAFETY: each substitute has the type of the function that it is named after.
    unsafe {
        imports::replace(object, |name| {
            Some(HostAddr(match name.to_bytes() {
                b"malloc" => malloc as extern "C" fn(_) -> _ as usize,
                b"calloc" => calloc as extern "C" fn(_, _) -> _ as usize,
                b"aligned_alloc" => aligned_alloc as extern "C" fn(_, _) -> _ as usize,
                b"posix_memalign" => posix_memalign as unsafe extern "C" fn(_, _, _) -> _ as usize,
                b"realloc" => realloc as unsafe extern "C" fn(_, _) -> _ as usize,
                b"free" => free as unsafe extern "C" fn(_) as usize,
                _ => return None,
            }))
        })
    };
}
