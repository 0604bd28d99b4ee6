//! Tells ThreadSanitizer of the orderings that OpenMP guarantees, and of no others.
//!
//! The sanitizer cannot see this library's atomics, so without these calls every correct program would seem to race.
//! It does see the library's calls of `malloc`, `free` and `memcpy`; `Unwatched` hides those.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

type Annotation = unsafe extern "C" fn(file: *const c_char, line: c_int, address: *const ());

struct Annotations {
    happens_before: Annotation,
    happens_after: Annotation,
    ignore_begin: Annotation,
    ignore_end: Annotation,
}

static WATCHING: AtomicBool = AtomicBool::new(false);
static TRACKS_HEAP: AtomicBool = AtomicBool::new(false);
static ANNOTATIONS: OnceLock<Annotations> = OnceLock::new();

fn find(name: &CStr) -> Option<Annotation> {
    // SAFETY: only annotations are called, and those take these arguments or the first two.
    unsafe { std::mem::transmute::<*mut libc::c_void, Option<Annotation>>(crate::library::global_symbol(name)) }
}

/// Looks for a sanitizer in the process. Must come before the first annotation.
pub fn detect() {
    static LOOKED: AtomicBool = AtomicBool::new(false);
    if LOOKED.load(Acquire) {
        return;
    }
    let annotations = || {
        find(c"__tsan_init")?;
        Some(Annotations {
            happens_before: find(c"AnnotateHappensBefore")?,
            happens_after: find(c"AnnotateHappensAfter")?,
            ignore_begin: find(c"AnnotateIgnoreWritesBegin")?,
            ignore_end: find(c"AnnotateIgnoreWritesEnd")?,
        })
    };
    if find(c"__sanitizer_print_stack_trace").is_some() {
        TRACKS_HEAP.store(true, Relaxed);
        if let Some(found) = annotations() {
            ANNOTATIONS.get_or_init(|| found);
            WATCHING.store(true, Relaxed);
        }
    }
    LOOKED.store(true, Release);
}

/// Whether a sanitizer needs to see each block allocated and freed, so that none may be cached.
#[inline]
pub fn tracks_heap() -> bool {
    TRACKS_HEAP.load(Relaxed)
}

#[inline]
fn annotate(pick: fn(&Annotations) -> Annotation, address: *const ()) {
    #[cold]
    #[inline(never)]
    fn call(pick: fn(&Annotations) -> Annotation, address: *const ()) {
        if let Some(annotations) = ANNOTATIONS.get() {
            // SAFETY: annotations use the address only as a key.
            unsafe { pick(annotations)(c"ferry".as_ptr(), 0, address) }
        }
    }
    if WATCHING.load(Relaxed) {
        call(pick, address);
    }
}

/// What this thread has done so far happens before whatever follows a later `acquire` of `key`.
#[inline]
pub fn release<T>(key: *const T) {
    annotate(|all| all.happens_before, key.cast());
}

#[inline]
pub fn acquire<T>(key: *const T) {
    annotate(|all| all.happens_after, key.cast());
}

/// Starts or stops hiding this thread's accesses, and returns whether they were hidden. Unlike [`Unwatched`], it suits a
/// long stretch of the runtime's work with calls of the program's code inside.
#[inline]
pub fn set_hidden(is_hidden: bool) -> bool {
    thread_local! {
        static IS_HIDDEN: Cell<bool> = const { Cell::new(false) };
    }
    #[cold]
    fn set(is_hidden: bool) -> bool {
        let was_hidden = IS_HIDDEN.replace(is_hidden);
        if was_hidden != is_hidden {
            annotate(if is_hidden { |all| all.ignore_begin } else { |all| all.ignore_end }, std::ptr::null());
        }
        was_hidden
    }
    WATCHING.load(Relaxed) && set(is_hidden)
}

/// While one exists, this thread's accesses go unrecorded. No code of the program may run meanwhile.
pub struct Unwatched {
    has_begun: bool,
}

impl Unwatched {
    #[inline]
    pub fn begin() -> Self {
        let has_begun = WATCHING.load(Relaxed);
        if has_begun {
            annotate(|all| all.ignore_begin, std::ptr::null());
        }
        Self { has_begun }
    }
}

impl Drop for Unwatched {
    #[inline]
    fn drop(&mut self) {
        if self.has_begun {
            annotate(|all| all.ignore_end, std::ptr::null());
        }
    }
}
