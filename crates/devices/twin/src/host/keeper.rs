//! Keeps the twin from being a child that the program can wait for.
//!
//! A program that waits until it has no children left would wait for its twin for ever. `wait` overlooks a child that
//! sends no signal when it ends, but an `exec` undoes that. So the twin's parent is a keeper: a small process that
//! shares the host's memory, never calls `exec`, and does nothing but wait for the twin.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

use sys::futex::SHARED;
use sys::raw;

const STACK_BYTES: usize = 256 << 10;
const STARTING: u32 = 1;
const KEEPING: u32 = 2;
/// No status that `wait` gives.
const NO_STATUS: c_int = -1;

type Spawn<'a> = &'a dyn Fn() -> io::Result<libc::pid_t>;

unsafe extern "C" {
    /// `clone`, by the name that sanitizers leave alone. They would take the keeper for the child of a `fork`.
    fn __clone(
        start: extern "C" fn(*mut c_void) -> c_int,
        stack: *mut c_void,
        flags: c_int,
        argument: *mut c_void,
        ...
    ) -> c_int;
}

struct Shared {
    /// The kernel clears it when the keeper ends.
    stage: AtomicU32,
    /// The twin's number, or the negated error.
    twin: AtomicI32,
    status: AtomicI32,
    stack: usize,
}

pub struct Pids {
    pub twin: libc::pid_t,
    /// The host's own child: the keeper or, if there is none, the twin.
    pub child: libc::pid_t,
    shared: Option<&'static Shared>,
}

impl Pids {
    pub fn without_keeper(spawn: Spawn) -> io::Result<Self> {
        spawn().map(|twin| Self { twin, child: twin, shared: None })
    }

    /// Calls `spawn` in a new keeper.
    pub fn start(spawn: Spawn) -> io::Result<Self> {
        let stack = raw::map(STACK_BYTES);
        if stack == 0 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let shared = Shared { stage: STARTING.into(), twin: (-libc::ECHILD).into(), status: NO_STATUS.into(), stack };
        let shared: &'static Shared = Box::leak(shared.into());
        let flags = libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID | libc::CLONE_UNTRACED;
        let mut packet = (shared, spawn);
        // SAFETY: the stack and `shared` outlive the keeper. Until it has started the twin, the keeper uses `packet` and
        // this thread's thread-local variables. So this thread blocks all signals, and does nothing but wait.
        let child = unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let (top, stage) = (std::ptr::with_exposed_provenance_mut(stack + STACK_BYTES), shared.stage.as_ptr());
            let child = __clone(keep, top, flags, (&raw mut packet).cast(), 0usize, 0usize, stage);
            let child = if child > 0 { Ok(child) } else { Err(io::Error::last_os_error()) };
            while child.is_ok() && shared.stage.load(Acquire) == STARTING {
                SHARED.wait(&shared.stage, STARTING, None);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            child?
        };
        match shared.twin.load(Acquire) {
            twin @ 1.. => Ok(Self { twin, child, shared: Some(shared) }),
            error => {
                Self { twin: 0, child, shared: Some(shared) }.finish();
                Err(io::Error::from_raw_os_error(-error))
            }
        }
    }

    /// Waits until the process has ended, and frees what its keeper has used.
    pub fn finish(self) {
        // SAFETY: the child is ours to wait for. Once it has gone, nothing uses its stack or its record.
        unsafe {
            while libc::waitpid(self.child, std::ptr::null_mut(), libc::__WALL) < 0 {
                if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                    return;
                }
            }
            if let Some(shared) = self.shared {
                raw::unmap(shared.stack, STACK_BYTES);
                drop(Box::from_raw(std::ptr::from_ref(shared).cast_mut()));
            }
        }
    }

    /// How the twin ended, given how `child` did. A twin does not outlive a keeper that is killed.
    pub fn status_of_twin(&self, of_child: c_int) -> c_int {
        self.shared.map(|shared| shared.status.load(Acquire)).filter(|&status| status != NO_STATUS).unwrap_or(of_child)
    }
}

extern "C" fn keep(packet: *mut c_void) -> c_int {
    // SAFETY: `start` is waiting.
    let (shared, spawn) = unsafe { *packet.cast::<(&'static Shared, Spawn)>() };
    let twin = spawn().unwrap_or_else(|error| -error.raw_os_error().unwrap_or(libc::EINVAL));
    shared.twin.store(twin, Release);
    if twin < 0 {
        return 0;
    }
    // These calls bypass the C library, whose variables belong to the host's thread again once it has been woken.
    // SAFETY: the keeper has copies of the host's files and signal actions, and needs neither.
    unsafe { raw::detach_process(c"ferry-keeper") };
    shared.stage.store(KEEPING, Release);
    SHARED.wake_one(&shared.stage);
    raw::wait_for_child(twin, &shared.status);
    0
}
