//! Errors and warnings, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

/// The thread that is reporting a fatal error, or 0.
static FAILING: AtomicI32 = AtomicI32::new(0);
/// How long the program's exit handlers get, since one may wait for a thread that will never answer.
const EXIT_TIME_LIMIT: Duration = Duration::from_secs(2);

/// Writes `text` in one piece and without a lock, so that threads do not interleave and a forked child cannot hang.
pub fn print(text: &[u8]) {
    // SAFETY: the descriptor is only borrowed.
    let mut stderr = std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(libc::STDERR_FILENO) });
    // There is nowhere left to report a failure.
    let _ = stderr.write_all(text);
}

pub fn warn(message: impl Display) {
    print(format!("ferry: warning: {message}\n").as_bytes());
}

/// Reports an error and ends the process with status 1. Of several threads that fail at once, one is heard.
#[cold]
pub fn fatal(message: impl Display) -> ! {
    fail(Some(&message), 1)
}

/// Ends the process as `fatal` does, for a cause that has been reported already.
#[cold]
pub fn exit_quietly(status: i32) -> ! {
    fail(None, status)
}

fn fail(message: Option<&dyn Display>, status: i32) -> ! {
    let me = crate::thread::id();
    match FAILING.compare_exchange(0, me, Relaxed, Relaxed) {
        Ok(_) => {
            message.inspect(|message| print(format!("ferry: error: {message}\n").as_bytes()));
            crate::sanitizer::set_hidden(false);
            // Without the watchdog the exit merely has no time limit.
            let _ = crate::thread::spawn(c"ferry-exit", crate::thread::USUAL_STACK, || exit_after(EXIT_TIME_LIMIT));
            // SAFETY: only one thread gets here. `exit` flushes what the program has written.
            unsafe { libc::exit(status) }
        }
        Err(first) if first == me => exit_after(Duration::ZERO),
        Err(_) => exit_after(EXIT_TIME_LIMIT),
    }
}

fn exit_after(delay: Duration) -> ! {
    std::thread::sleep(delay);
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(1) }
}

/// Whether the process is ending because of `fatal`, so that exit handlers should wait for nothing.
pub fn is_failing() -> bool {
    FAILING.load(Relaxed) != 0
}
