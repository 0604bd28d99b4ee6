//! loom models of the pool of workers. They compile the crate's own source file against loom's locks.

// That file asks for these.
extern crate self as sched;
extern crate self as sys;

/// loom's threads share one of the system's, and its own macro takes no `const` block.
macro_rules! thread_local {
    ($(#[$meta:meta])* static $name:ident: Cell<bool> = const $value:block;) => {
        loom::thread_local!(static FLAG: Cell<bool> = $value);
        const $name: crate::Flag = crate::Flag(&FLAG);
    };
}

#[path = "../../../base/sys/tests/models/sync.rs"]
mod sync;
#[expect(dead_code, reason = "each run of a model has a pool of its own")]
#[path = "../src/workers.rs"]
mod workers;

mod fork {
    pub use std::sync::OnceLock as Lazy;
}

mod sanitizer {
    pub fn set_hidden(_: bool) {}
}

mod thread {
    pub fn spawn(_name: &std::ffi::CStr, body: impl FnOnce() + 'static) -> std::io::Result<()> {
        crate::sync::spawn(body)
    }
}

use std::cell::Cell;
use sync::{Condvar, Mutex, lock, model_with_time, wait};
use workers::Workers;

struct Flag(&'static loom::thread::LocalKey<Cell<bool>>);

impl Flag {
    fn set(&self, value: bool) {
        self.replace(value);
    }

    fn replace(&self, value: bool) -> bool {
        self.0.with(|flag| flag.replace(value))
    }
}

/// A pool, and a count of what its jobs have done.
#[derive(Default)]
struct Scene {
    workers: Workers,
    done: Mutex<u32>,
    has_grown: Condvar,
}

impl Scene {
    fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    fn count(&self) {
        *lock(&self.done) += 1;
        self.has_grown.notify_all();
    }

    fn await_count(&self, least: u32) {
        let mut done = lock(&self.done);
        while *done < least {
            done = wait(&self.has_grown, done);
        }
    }
}

#[test]
fn a_job_runs_whether_the_last_ones_worker_is_busy_asleep_or_gone() {
    model_with_time(2, || {
        let scene = Scene::new();
        for jobs in 1..=2 {
            scene.workers.run(|| scene.count());
            scene.await_count(jobs);
        }
    });
}

#[test]
fn a_job_that_waits_for_a_later_one_does_not_hold_it_up() {
    model_with_time(2, || {
        let scene = Scene::new();
        scene.workers.run(|| {
            scene.await_count(1);
            scene.count();
        });
        scene.workers.run(|| scene.count());
        scene.await_count(2);
    });
}

#[test]
fn a_job_that_is_queued_while_its_predecessor_winds_down_runs() {
    model_with_time(2, || {
        let scene = Scene::new();
        scene.workers.run(|| {
            scene.workers.wind_down();
            scene.workers.run(|| scene.count());
        });
        scene.workers.run(|| scene.count());
        scene.await_count(2);
    });
}
