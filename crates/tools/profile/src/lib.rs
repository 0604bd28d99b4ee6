//! `ferry profile` and `FERRY_LOG`, inside the program.
//!
//! `follow` pairs each thread's events into timed pieces of work, `waste` judges the transfers among them, and
//! `recorder` adds both to the process's `journal`. The command reads that afterwards, and knows the source lines.

mod follow;
mod journal;
mod log;
mod memory;
mod recorder;
mod waste;

use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, Ordering};

use offload::events::{Event, Listener};
use sys::env;

use recorder::Recorder;

/// The file that the journal is added to. Setting it switches the profiler on.
const FILE_VARIABLE: &str = "FERRY_PROFILE";
const USUAL_EVENTS: u64 = 1_000_000;

/// Null until the first event, and again in the child of a `fork`. A recorder is never freed.
static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());

#[derive(Clone)]
struct Settings {
    file: PathBuf,
    /// The timeline's length.
    most_events: u64,
    searches_for_waste: bool,
}

fn file() -> Option<PathBuf> {
    // The program may change its own folder.
    std::path::absolute(std::env::var_os(FILE_VARIABLE)?).ok()
}

pub fn is_wanted() -> bool {
    file().is_some()
}

pub fn listeners() -> impl Iterator<Item = Box<dyn Listener>> {
    let profiler = file().map(|file| {
        let profiler = Profiler(Settings {
            file,
            most_events: env::setting("FERRY_PROFILE_EVENTS", |text| text.parse().ok()).unwrap_or(USUAL_EVENTS),
            searches_for_waste: env::setting("FERRY_PROFILE_WASTE", env::parse_bool).unwrap_or(true),
        });
        // This starts the clock.
        profiler.recorder();
        Box::new(profiler) as _
    });
    log::listener().into_iter().chain(profiler)
}

/// The child gets a journal of its own, and locks that no vanished thread holds.
pub fn after_fork_in_child() {
    RECORDER.store(std::ptr::null_mut(), Ordering::Release);
}

struct Profiler(Settings);

impl Profiler {
    fn recorder(&self) -> &'static Recorder {
        let mut recorder = RECORDER.load(Ordering::Acquire);
        if recorder.is_null() {
            let fresh = Box::into_raw(Box::new(Recorder::new(self.0.clone())));
            let raced = RECORDER.compare_exchange(recorder, fresh, Ordering::AcqRel, Ordering::Acquire);
            recorder = raced.err().unwrap_or(fresh);
        }
        // SAFETY: the pointer came from a box that is never freed.
        unsafe { &*recorder }
    }
}

impl Listener for Profiler {
    fn event(&self, event: Event) {
        if !matches!(event, Event::Entered | Event::Left | Event::Lent { .. }) {
            follow::event(self.recorder(), event);
        }
    }
}
