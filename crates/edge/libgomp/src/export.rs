//! Exports functions under libgomp's symbol versions. `versions.map` holds the (empty) version nodes.

/// Exports functions of the current module under their own names.
///
/// `export!("GOMP_1.0": a, b)` gives them a default version. `export!(f as "name@OMP_1.0")` spells the symbol out, for
/// an older version or a second name.
macro_rules! export {
    ($version:literal: $($function:ident),+ $(,)?) => {
        $(std::arch::global_asm!(
            ".globl {function}",
            concat!(".symver {function}, ", stringify!($function), "@@", $version),
            function = sym $function,
        );)+
    };
    ($function:ident as $($symbol:expr),+ $(,)?) => {
        std::arch::global_asm!(
            ".globl {function}",
            $(concat!(".symver {function}, ", $symbol),)+
            function = sym $function,
        );
    };
}

/// Exports a variadic C function, whose body is an `unsafe extern "C" fn(Arguments)`. Stable Rust cannot define one,
/// so a stub spills the six integer registers. Floating-point arguments are not reachable.
macro_rules! export_variadic {
    ($version:literal: $name:literal => $body:path) => {
        std::arch::global_asm!(
            ".pushsection .text",
            concat!(".globl ", $name, "; .type ", $name, ",@function; .symver ", $name, ",", $name, "@@@", $version),
            concat!($name, ": .cfi_startproc"),
            "push r9; push r8; push rcx; push rdx; push rsi; push rdi; push rax",
            ".cfi_adjust_cfa_offset 56",
            "lea rdi, [rsp + 8]; lea rsi, [rsp + 64]; call {}; add rsp, 56",
            ".cfi_adjust_cfa_offset -56",
            "ret; .cfi_endproc; .popsection",
            sym $body,
        );
    };
}

/// Exports a function whose first parameter is a [`Caller`], under a name that takes only the others. A stub passes the
/// return address in a vector register, which leaves the integer arguments where they are.
macro_rules! export_with_caller {
    ($version:literal: $name:expr => $body:path) => {
        std::arch::global_asm!(
            ".pushsection .text",
            concat!(".globl ", $name, "; .type ", $name, ",@function; .symver ", $name, ",", $name, "@@@", $version),
            concat!($name, ": .cfi_startproc"),
            "movq xmm0, qword ptr [rsp]; jmp {}",
            ".cfi_endproc; .popsection",
            sym $body,
        );
    };
}

/// The return address of an entry point, which stable Rust has no other way to learn.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Caller(f64);

impl Caller {
    #[inline]
    pub fn site(self) -> offload::Site {
        offload::Site(self.0.to_bits() as usize)
    }
}

/// All the arguments of a variadic call, named ones included.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Arguments {
    pub registers: *const u64,
    pub stack: *const u64,
}

impl Arguments {
    pub fn site(self) -> offload::Site {
        // SAFETY: the return address lies just below the arguments on the stack.
        offload::Site(unsafe { *self.stack.sub(1) } as usize)
    }

    /// Argument number `index`, as a whole register: truncate it for an `int`.
    ///
    /// # Safety
    /// The caller passed that many integer or pointer arguments.
    pub unsafe fn get(self, index: usize) -> u64 {
        // SAFETY: the stub spilled the first six, and the rest lie on the caller's stack.
        unsafe { if index < 6 { *self.registers.add(index) } else { *self.stack.add(index - 6) } }
    }
}
