//! A signal's frame.

use std::ffi::{c_int, c_void};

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

    /// The instruction that raised `signal`. A trap leaves the instruction pointer after itself.
    pub fn cause_of(&self, signal: c_int) -> usize {
        self.instruction() - usize::from(signal == libc::SIGTRAP)
    }

    pub fn stack(&self) -> usize {
        self.0[libc::REG_RSP as usize] as usize
    }

    pub(super) fn get(&self, register: c_int) -> u64 {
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
