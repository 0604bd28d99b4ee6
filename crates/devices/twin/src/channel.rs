//! One direction of a mailbox: a cache line through which one process hands a few words to another.
//!
//! The two sides alternate, so a message is never overwritten before it is read. The receiver spins for a while and
//! then sleeps. The wake-up that must not be lost is this one: the receiver sees no message, the sender posts and sees
//! no sleeper, and the receiver sleeps. So the count of messages and the sleeper's mark share one word. The receiver
//! can only mark the count that it has seen, and the sender learns of the mark from the exchange that posts.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(all(loom, test)))]
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

#[cfg(all(loom, test))]
use loom::sync::atomic::{AtomicU32, AtomicU64};
use sys::futex::SHARED;

pub type Words = [u64; 5];

const ASLEEP: u32 = 1;
const STEP: u32 = 2;
/// Enough polls to cover a round trip between two cores.
const POLLS: u32 = 96;
/// How long a waiter goes on offering its core to others before it sleeps, which costs it tens of microseconds.
const YIELDING_TIME: Duration = Duration::from_micros(150);
/// A yield that lasts this long has given a whole time slice away. A sleeper would have been woken sooner.
const LOST_SLICE: Duration = Duration::from_micros(700);
/// After that, this many waits sleep at once, and twice as many each time that it happens again soon.
const SLEEPS: std::ops::RangeInclusive<u32> = 16..=8192;

/// How long to sleep at a time, and a function to call after each sleep. Its error ends the wait.
pub type Check<'a, E> = (Duration, &'a dyn Fn() -> Result<(), E>);

/// Alone in its pair of cache lines, because processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Channel {
    state: AtomicU32,
    /// Where the sender last ran.
    core: AtomicU32,
    words: [AtomicU64; 5],
}

/// What one side knows about the two channels of a mailbox.
#[derive(Default)]
pub struct Endpoint {
    sent: u32,
    received: u32,
    /// The last wait ended in sleep, so the next one most likely will.
    is_slow: bool,
    sender_core: Option<u32>,
    sleeps_left: u32,
    /// What `sleeps_left` becomes after a slow yield. It doubles with each slow one, and drops by one with each quick one.
    penalty: u32,
}

impl Endpoint {
    fn offer_core(&mut self) {
        let start = Instant::now();
        std::thread::yield_now();
        if start.elapsed() < LOST_SLICE {
            self.penalty = self.penalty.saturating_sub(1);
        } else {
            self.penalty = (2 * self.penalty).clamp(*SLEEPS.start(), *SLEEPS.end());
            self.sleeps_left = self.penalty;
        }
    }
}

#[inline]
fn current_core() -> u32 {
    // SAFETY: has no preconditions.
    unsafe { libc::sched_getcpu() as u32 }
}

impl Channel {
    #[inline]
    pub fn send(&self, endpoint: &mut Endpoint, words: Words) {
        self.core.store(current_core(), Relaxed);
        if self.post(endpoint, words) {
            SHARED.wake_one(self.word());
        }
    }

    /// loom's models never sleep in the kernel.
    fn word(&self) -> &std::sync::atomic::AtomicU32 {
        cfg_select! { all(loom, test) => unreachable!(), _ => &self.state }
    }

    /// Returns whether the receiver must be woken.
    #[inline]
    fn post(&self, endpoint: &mut Endpoint, words: Words) -> bool {
        self.words.iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
        endpoint.sent = endpoint.sent.wrapping_add(STEP);
        self.state.swap(endpoint.sent, Release) & ASLEEP != 0
    }

    #[inline]
    fn take(&self, endpoint: &mut Endpoint) -> Option<Words> {
        let state = self.state.load(Acquire) & !ASLEEP;
        if std::mem::replace(&mut endpoint.received, state) == state {
            return None;
        }
        endpoint.sender_core = Some(self.core.load(Relaxed));
        Some(self.words.each_ref().map(|word| word.load(Relaxed)))
    }

    /// The value to sleep on. If a message has come, the state differs from it and the sleep returns at once.
    fn mark_asleep(&self, endpoint: &Endpoint) -> u32 {
        let _ = self.state.compare_exchange(endpoint.received, endpoint.received | ASLEEP, Relaxed, Relaxed);
        endpoint.received | ASLEEP
    }

    /// Waits for the next message. `check` is called whenever a sleep has lasted for its interval, and can give up.
    #[inline]
    pub fn receive<E>(&self, endpoint: &mut Endpoint, check: Option<Check<'_, E>>) -> Result<Words, E> {
        // A sender that shares this core cannot answer until it gets it.
        let polls = if endpoint.sender_core == Some(current_core()) { 0 } else { POLLS };
        for _ in 0..polls {
            if let Some(words) = self.take(endpoint) {
                return Ok(words);
            }
            std::hint::spin_loop();
        }
        self.receive_slowly(endpoint, check)
    }

    fn receive_slowly<E>(&self, endpoint: &mut Endpoint, check: Option<Check<'_, E>>) -> Result<Words, E> {
        let start = Instant::now();
        let limit = if endpoint.is_slow { YIELDING_TIME / 16 } else { YIELDING_TIME };
        endpoint.sleeps_left = endpoint.sleeps_left.saturating_sub(1);
        loop {
            if let Some(words) = self.take(endpoint) {
                endpoint.is_slow = start.elapsed() > YIELDING_TIME;
                return Ok(words);
            }
            if endpoint.sleeps_left == 0 && start.elapsed() < limit {
                endpoint.offer_core();
            } else if !SHARED.wait(self.word(), self.mark_asleep(endpoint), check.map(|(interval, _)| interval))
                && let Some((_, check)) = check
            {
                check()?;
            }
        }
    }
}

#[cfg(all(loom, test))]
mod loom_model {
    use super::*;
    use loom::sync::{Arc, Condvar, Mutex};

    /// A channel with the kernel's part of a futex.
    #[derive(Default)]
    struct Modelled {
        channel: Channel,
        kernel: Mutex<()>,
        sleepers: Condvar,
    }

    impl Modelled {
        fn send(&self, endpoint: &mut Endpoint, word: u64) {
            if self.channel.post(endpoint, [word; 5]) {
                let _kernel = self.kernel.lock().unwrap();
                self.sleepers.notify_one();
            }
        }

        fn receive(&self, endpoint: &mut Endpoint) -> Words {
            loop {
                if let Some(words) = self.channel.take(endpoint) {
                    return words;
                }
                let expected = self.channel.mark_asleep(endpoint);
                let kernel = self.kernel.lock().unwrap();
                if self.channel.state.fetch_add(0, Relaxed) == expected {
                    drop(self.sleepers.wait(kernel).unwrap());
                }
            }
        }
    }

    #[test]
    fn no_message_or_wake_up_is_lost() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let host = Arc::new([Modelled::default(), Modelled::default()]);
            let twin = host.clone();
            let server = loom::thread::spawn(move || {
                let mut endpoint = Endpoint::default();
                for _ in 0..2 {
                    let request = twin[0].receive(&mut endpoint);
                    twin[1].send(&mut endpoint, request.iter().sum());
                }
            });
            let mut endpoint = Endpoint::default();
            for word in [1, 2] {
                host[0].send(&mut endpoint, word);
                assert_eq!(host[1].receive(&mut endpoint), [5 * word; 5]);
            }
            server.join().unwrap();
        });
    }
}
