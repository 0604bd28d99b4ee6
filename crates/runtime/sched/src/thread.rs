//! What the runtime keeps for each thread, and how it starts its own.

use crate::link::Link;
use crate::memory::SmallBlocks;
use crate::task::Task;
use crate::team::{Member, Pool};
use crate::{arch, cpus, process, settings};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::io;
use std::ptr;

/// Made at a thread's first call, and freed when the thread ends. No other thread touches it.
#[repr(align(128))]
pub(crate) struct Thread {
    /// A copy of the member's number.
    pub number: Cell<u32>,
    pub member: Cell<Link<Member>>,
    pub task: Cell<Link<Task>>,
    /// Teams with workers, which this thread has led and may lead again.
    pub teams: Pool,
    /// Teams of one. They are kept apart so that an inactive region does not change which workers the next one gets.
    pub solo_teams: Pool,
    /// The place that the thread is bound to.
    pub place: Cell<Option<u32>>,
    pub small_blocks: SmallBlocks,
}

impl Thread {
    #[inline(always)]
    pub fn current() -> &'static Self {
        Self::at_hand().unwrap_or_else(Self::find_or_adopt)
    }

    /// Asks about the calling thread without giving it any state, since allocators and signal handlers ask too.
    #[inline(always)]
    pub fn query(ask: fn(&Self) -> u32, outside_openmp: u32) -> u32 {
        #[cold]
        #[inline(never)]
        fn slowly(ask: fn(&Thread) -> u32, outside_openmp: u32) -> u32 {
            Thread::existing().map_or(outside_openmp, ask)
        }
        Self::at_hand().map_or_else(|| slowly(ask, outside_openmp), ask)
    }

    #[inline(always)]
    fn at_hand() -> Option<&'static Self> {
        // SAFETY: the slot is null or holds this thread's state, which lasts until the thread's last call.
        unsafe { arch::thread_slot_if_quick().cast::<Self>().as_ref() }
    }

    /// The state of the calling thread, if it has any.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: as in `at_hand`.
        unsafe { arch::thread_slot().cast::<Self>().as_ref() }
    }

    #[cold]
    #[inline(never)]
    fn find_or_adopt() -> &'static Self {
        Self::existing().unwrap_or_else(process::adopt_thread)
    }

    /// Gives the calling thread its state.
    pub fn install(member: Link<Member>) -> &'static Self {
        let thread = Box::leak(Box::new(Self {
            number: Cell::new(member.number),
            member: Cell::new(member),
            task: Cell::new(member.implicit_task()),
            teams: Pool::default(),
            solo_teams: Pool::default(),
            place: Cell::new(None),
            small_blocks: SmallBlocks::default(),
        }));
        arch::set_thread_slot(ptr::from_ref(thread).cast());
        thread
    }

    /// Frees the calling thread's state, and ends its workers.
    ///
    /// # Safety
    /// No reference to it is used again.
    pub unsafe fn uninstall(&self) {
        arch::set_thread_slot(ptr::null());
        // SAFETY: `install` leaked this box.
        drop(unsafe { Box::from_raw(ptr::from_ref(self).cast_mut()) });
    }

    #[inline]
    pub fn switch_to(&self, member: Link<Member>, task: Link<Task>) {
        self.number.set(member.number);
        self.member.set(member);
        self.task.set(task);
    }
}

/// Enough for a region's code, and no larger than a usual default.
pub(crate) const EXPLICIT_STACK: usize = 8 << 20;

/// Starts a detached thread for the runtime's own work. It takes none of the program's signals, its stack does not
/// depend on `RLIMIT_STACK`, nor its processors on the caller's place. A process outlives its main thread for as long
/// as this one runs, so `body` must return when it runs out of work.
pub fn spawn(name: &CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let stack = settings::get().stack_size().unwrap_or(0).max(EXPLICIT_STACK);
    let is_bound = Thread::existing().is_some_and(|thread| thread.place.get().is_some());
    let run = move || {
        if is_bound {
            // Staying in the caller's place is only slower.
            let _ = cpus::confine_this_thread(cpus::at_start());
        }
        body();
    };
    let id = with_signals_blocked(|| start(name, Some(stack), run))?;
    // SAFETY: the thread is joinable, and nobody else knows of it.
    unsafe { libc::pthread_detach(id) };
    Ok(())
}

/// A thread that `start` makes inherits the mask, so it has no moment without it. Faults stay open: the kernel sends
/// them to the thread that caused them, and kills the process if that thread blocks them.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: the sets are initialised before use, and only this thread's mask changes.
    unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}

/// The kernel's number for the calling thread. glibc has `gettid` only from 2.30.
pub fn id() -> libc::pid_t {
    // SAFETY: the call has no arguments, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t }
}

/// Starts a joinable thread. Not through `std`, whose threads abort the process when C code calls `pthread_exit`.
pub(crate) fn start<F: FnOnce() + Send + 'static>(
    name: &CStr,
    stack: Option<usize>,
    body: F,
) -> io::Result<libc::pthread_t> {
    extern "C" fn enter<F: FnOnce()>(packet: *mut c_void) -> *mut c_void {
        // SAFETY: `start` made this box for this thread.
        let (name, body) = *unsafe { Box::from_raw(packet.cast::<(CString, F)>()) };
        // SAFETY: the name is a C string, and the kernel truncates it.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
        drop(name);
        body();
        ptr::null_mut()
    }
    let packet = Box::into_raw(Box::new((name.to_owned(), body)));
    let mut id = 0;
    // SAFETY: the attributes are initialised before use, and the packet belongs to the thread only if it starts.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let mut error = stack.map_or(0, |size| libc::pthread_attr_setstacksize(&mut attributes, size));
        if error == 0 {
            error = libc::pthread_create(&mut id, &attributes, enter::<F>, packet.cast());
        }
        libc::pthread_attr_destroy(&mut attributes);
        if error != 0 {
            drop(Box::from_raw(packet));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(id)
}
