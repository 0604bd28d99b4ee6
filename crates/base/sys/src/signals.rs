//! Signal handlers, and the registers of the code that they interrupt.

use std::ffi::{c_int, c_void};

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The registers of the code that a signal interrupted. Changes take effect when the handler returns.
pub struct Registers<'a>(&'a mut [libc::greg_t; 23]);

impl Registers<'_> {
    /// # Safety
    /// `context` is the third argument of a running signal handler.
    pub unsafe fn of(context: *mut c_void) -> Self {
        // SAFETY: by the contract.
        Self(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs })
    }

    pub fn instruction(&self) -> usize {
        self.0[libc::REG_RIP as usize] as usize
    }

    pub fn stack(&self) -> usize {
        self.0[libc::REG_RSP as usize] as usize
    }

    pub(crate) fn get(&self, register: c_int) -> u64 {
        self.0[register as usize] as u64
    }

    /// While this is on, the processor raises SIGTRAP after each instruction.
    pub fn set_stepping(&mut self, is_on: bool) {
        const TRAP_FLAG: libc::greg_t = 0x100;
        let flags = &mut self.0[libc::REG_EFL as usize];
        *flags = if is_on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }

    /// The number and arguments of a system call that a filter has stopped.
    pub fn system_call(&self) -> (libc::c_long, [usize; 6]) {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RDI, REG_RDX, REG_RSI};
        let arguments =
            [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(|register| self.get(register) as usize);
        (self.get(libc::REG_RAX) as libc::c_long, arguments)
    }

    pub fn set_result(&mut self, result: isize) {
        self.0[libc::REG_RAX as usize] = result as _;
    }

    pub fn jump(&mut self, to: usize) {
        self.0[libc::REG_RIP as usize] = to as _;
    }

    /// Goes back to the caller.
    ///
    /// # Safety
    /// The code was interrupted at the first instruction of a function.
    pub unsafe fn leave_function(&mut self) {
        let stack = self.stack();
        // SAFETY: the return address is then on top of the stack.
        let caller = unsafe { *std::ptr::with_exposed_provenance::<usize>(stack) };
        // Into the call itself, so that it is the call's line that is named.
        self.jump(caller - 1);
        self.0[libc::REG_RSP as usize] += 8;
    }
}

/// Installs `handler`, and returns what was there.
pub fn handle(signal: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: all zeros is an empty action, and both records outlive the call.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        // SA_SIGINFO for the address and the registers, SA_ONSTACK to survive an overflowed stack where one can,
        // and SA_NODEFER because a handler may itself touch a page that is being watched.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

/// Gives a signal that is not ours to whoever had it before.
///
/// # Safety
/// The arguments are those of a running handler, and `previous` came from [`handle`].
pub unsafe fn pass_on(previous: &libc::sigaction, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the flags say which of the two types the previous handler has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault happens again once we return. A signal that somebody sent must be sent again.
                libc::sigaction(signal, previous, std::ptr::null_mut());
                if (*info).si_code <= 0 {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
