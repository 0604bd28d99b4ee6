//! Lets a checker in the same process look at device memory, and hear of accesses to pages that it watches.
//!
//! The checker protects pages of the program's heap, and its signal handlers call in here. So under inspection the
//! driver takes its memory from the checker, and nobody sleeps on a lock that such a handler needs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::limits::WARP_SIZE;
use crate::races::{Accessor, Hazard, Kind, Problem, Sites};

/// The checker's allocator. Its memory is zeroed on request.
#[repr(C)]
pub struct Heap {
    allocate: unsafe extern "C" fn(size: usize, align: usize, is_zeroed: bool) -> *mut u8,
    release: unsafe extern "C" fn(block: *mut u8, size: usize, align: usize),
}

/// A source line of device code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    pub file: String,
    pub number: u32,
}

/// Takes the lines of a call stack, innermost first.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LineSink {
    take: unsafe extern "C" fn(context: *mut c_void, file: *const u8, file_len: usize, line: u32),
    context: *mut c_void,
}

impl LineSink {
    /// # Safety
    /// The sink is the checker's, from a call that has not returned.
    pub unsafe fn give(self, lines: &[Line]) {
        // SAFETY: the caller's promise.
        lines.iter().for_each(|it| unsafe { (self.take)(self.context, it.file.as_ptr(), it.file.len(), it.number) });
    }
}

/// An access to a watched page, which has not happened yet.
#[repr(C)]
pub struct Use {
    pub address: u64,
    pub size: u8,
    pub reads: bool,
    pub writes: bool,
    /// It loads one piece of a longer copy.
    pub is_piece: bool,
}

#[repr(C)]
struct Touch<'a> {
    access: Use,
    describe: unsafe extern "C" fn(&Touch, LineSink),
    stack: &'a &'a dyn Fn() -> Vec<Line>,
}

/// One of the two accesses of a [`Hazard`].
#[repr(C)]
struct Side {
    file: *const u8,
    file_len: usize,
    /// Zero for none.
    line: u32,
    is_own_line: bool,
    kind: Kind,
    block: u64,
    /// `%tid.y`, and `%tid.x` or else `u32::MAX` for several lanes of one warp.
    thread: [u32; 2],
}

#[repr(C)]
struct Told {
    problem: Problem,
    address: u64,
    sides: [Side; 2],
}

/// Who hears of one launch's accesses, on any thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Observer {
    report: unsafe extern "C" fn(context: usize, touch: &Touch),
    tell: unsafe extern "C" fn(context: usize, hazard: &Told),
    context: usize,
}

impl Observer {
    pub fn tell(self, &Hazard { problem, address, accesses }: &Hazard, sites: &Sites, [width, ..]: [u32; 3]) {
        let lines = accesses.map(|access| sites.get(access.site));
        let sides = std::array::from_fn(|index| {
            let Accessor { kind, block, warp, lane, .. } = accesses[index];
            let (file, line, is_own_line) =
                lines[index].as_ref().map_or(("", 0, false), |(it, own)| (&it.file, it.number, *own));
            let thread = warp * WARP_SIZE as u32 + u32::from(lane.unwrap_or(0));
            let thread = [thread / width, lane.map_or(u32::MAX, |_| thread % width)];
            Side { file: file.as_ptr(), file_len: file.len(), line, is_own_line, kind, block, thread }
        });
        // SAFETY: the checker keeps its context until the launch has ended.
        unsafe { (self.tell)(self.context, &Told { problem, address, sides }) }
    }

    pub fn report(self, access: Use, stack: &dyn Fn() -> Vec<Line>) {
        unsafe extern "C" fn describe(touch: &Touch, sink: LineSink) {
            // SAFETY: the checker calls this from within `report`.
            unsafe { sink.give(&(touch.stack)()) }
        }
        let touch = Touch { access, describe, stack: &stack };
        // SAFETY: the checker keeps its context until the launch has ended.
        unsafe { (self.report)(self.context, &touch) }
    }
}

/// Gives the offsets around `offset` in a watched page at which reads, or writes, need not be reported. `bytes` is what
/// the page holds. A range beyond the page says that nothing in it need be reported any more.
pub type Filter = unsafe extern "C" fn(page: u64, bytes: *const u8, offset: usize, writes: bool) -> Offsets;

#[repr(C)]
pub struct Offsets(pub usize, pub usize);

pub static FILTER: OnceLock<Filter> = OnceLock::new();

/// Counts the changes to what is watched.
pub static WATCH_CHANGES: AtomicU64 = AtomicU64::new(0);

/// Null until the first allocation, which settles it for good.
static HEAP: AtomicPtr<Heap> = AtomicPtr::new(std::ptr::null_mut());
const SYSTEM: *mut Heap = std::ptr::dangling_mut();

#[inline]
fn settle(wish: *mut Heap) -> Option<&'static Heap> {
    let mut heap = HEAP.load(Acquire);
    if heap.is_null() {
        heap = HEAP.compare_exchange(heap, wish, AcqRel, Acquire).map_or_else(|first| first, |_| wish);
    }
    // SAFETY: any other pointer came from `begin`.
    (heap != SYSTEM).then(|| unsafe { &*heap })
}

/// False if the driver has been used already.
pub fn begin(heap: &'static Heap) -> bool {
    settle(std::ptr::from_ref(heap).cast_mut()).is_some()
}

#[inline]
pub fn is_on() -> bool {
    settle(SYSTEM).is_some()
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: the choice between the two heaps never changes, and each keeps an allocator's contract.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, here and below.
        unsafe {
            settle(SYSTEM)
                .map_or_else(|| System.alloc(layout), |it| (it.allocate)(layout.size(), layout.align(), false))
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            settle(SYSTEM)
                .map_or_else(|| System.alloc_zeroed(layout), |it| (it.allocate)(layout.size(), layout.align(), true))
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match settle(SYSTEM) {
                None => System.dealloc(block, layout),
                Some(heap) => (heap.release)(block, layout.size(), layout.align()),
            }
        }
    }
}
