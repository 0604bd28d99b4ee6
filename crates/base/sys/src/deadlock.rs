//! Asks the kernel whether any other thread of the process can still run.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicU32;

use crate::arch::seccomp::Call;

/// Whether every other thread has ended, or sleeps until a thread of this process wakes it. A sleep on `polled` counts
/// even with a time limit. False where the kernel does not say.
pub fn other_threads_are_blocked(polled: &AtomicU32) -> bool {
    // A thread that was seen asleep may be woken by one that then falls asleep before it is seen. If no thread has run
    // between two looks, all were asleep at once.
    let polled = polled.as_ptr().addr();
    blocked_threads(polled).is_some_and(|first| blocked_threads(polled) == Some(first))
}

/// The other threads with their counts of context switches, if all are blocked.
fn blocked_threads(polled: usize) -> Option<Vec<(libc::pid_t, u64)>> {
    // /proc may belong to another PID namespace than `gettid` does.
    let own = fs::read_link("/proc/thread-self").ok()?;
    let mut threads = Vec::new();
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let entry = entry.ok()?;
        if Some(&*entry.file_name()) != own.file_name() {
            threads.push((entry.file_name().to_str()?.parse().ok()?, switches_if_blocked(&entry.path(), polled)?));
        }
    }
    Some(threads)
}

fn switches_if_blocked(thread: &Path, polled: usize) -> Option<u64> {
    let call = fs::read_to_string(thread.join("syscall")).unwrap_or_default();
    let status = fs::read(thread.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let is_blocked = match field("State:")?.as_bytes() {
        [b'Z', ..] => true,
        [b'S', ..] => is_endless_wait(&call, polled) == Some(true),
        _ => false,
    };
    field("voluntary_ctxt_switches:")?.parse().ok().filter(|_| is_blocked)
}

/// `call` has a system call's number, and then its arguments in hexadecimal.
fn is_endless_wait(call: &str, polled: usize) -> Option<bool> {
    let mut words = call.split_whitespace();
    let is_futex = Call::of(words.next()?.parse().ok()?) == Call::Futex;
    let mut argument = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (word, operation, _value, limit) = (argument()?, argument()?, argument()?, argument()?);
    // `pthread_join` does not mark its futex as private.
    let is_private = || operation & libc::FUTEX_PRIVATE_FLAG as usize != 0 || is_private_memory(word) == Some(true);
    Some(is_futex && (limit == 0 || word == polled) && is_private())
}

fn is_private_memory(address: usize) -> Option<bool> {
    String::from_utf8_lossy(&fs::read("/proc/thread-self/maps").ok()?).lines().find_map(|line| {
        let mut fields = line.split(['-', ' ']).map(|field| usize::from_str_radix(field, 16).ok());
        let range = fields.next()??..fields.next()??;
        range.contains(&address).then(|| line.split(' ').nth(1).is_some_and(|access| access.ends_with('p')))
    })
}
