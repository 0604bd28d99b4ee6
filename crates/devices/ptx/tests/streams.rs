//! loom models of a stream. They compile the crate's own source file against loom's locks.

// That file asks for `sys::sync` and `sys::thread`.
extern crate self as sys;

#[expect(dead_code, reason = "the models have one error, and no legacy stream")]
#[path = "../src/error.rs"]
mod error;
#[expect(dead_code, reason = "likewise")]
#[path = "../src/stream.rs"]
mod stream;
#[path = "../../../base/sys/tests/models/sync.rs"]
mod sync;

mod thread {
    pub fn spawn(_name: &std::ffi::CStr, _stack: usize, body: impl FnOnce() + 'static) -> std::io::Result<()> {
        crate::sync::spawn(body)
    }
}

mod threads {
    pub const STACK: usize = 0;
}

use loom::cell::Cell;
use std::sync::Arc;
use stream::{Stream, Work};
use sync::model_with_time;

/// How many pieces of work have run. loom reports any two uses that are not ordered.
struct Steps(Cell<u32>);

// SAFETY: loom checks each use.
unsafe impl Sync for Steps {}

impl Steps {
    fn new() -> &'static Self {
        Box::leak(Box::new(Self(Cell::new(0))))
    }

    fn step(&'static self, number: u32) -> Box<dyn FnOnce() + Send> {
        Box::new(move || assert_eq!(self.0.replace(number + 1), number))
    }
}

fn new_stream() -> &'static Arc<Stream> {
    Box::leak(Box::new(Stream::new(false)))
}

#[test]
fn work_runs_once_and_in_order_whoever_runs_it() {
    model_with_time(1, || {
        let (stream, steps) = (new_stream(), Steps::new());
        let first = stream.submit(Vec::new(), Work::Device(steps.step(0))).unwrap();
        let second = stream.submit(Vec::new(), Work::Host(steps.step(1))).unwrap();
        let other = loom::thread::spawn(move || first.wait());
        second.wait();
        assert!(steps.0.get() == 2 && second.is_reached() && stream.pending().is_none());
        other.join().unwrap();
    });
}

#[test]
fn work_follows_the_marks_of_another_stream() {
    model_with_time(1, || {
        let steps = Steps::new();
        let first = new_stream().submit(Vec::new(), Work::Host(steps.step(0))).unwrap();
        new_stream().submit(vec![first], Work::Device(steps.step(1))).unwrap().wait();
        assert_eq!(steps.0.get(), 2);
    });
}

#[test]
fn a_host_function_finds_a_thread_even_as_the_last_one_ends() {
    model_with_time(2, || {
        let (stream, steps) = (new_stream(), Steps::new());
        (0..2).for_each(|number| stream.submit(Vec::new(), Work::Host(steps.step(number))).unwrap().wait());
        assert_eq!(steps.0.get(), 2);
    });
}
