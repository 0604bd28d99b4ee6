//! What is particular to x86-64.

use std::arch::{asm, is_x86_feature_detected};

use crate::arithmetic::{self, Formula};
use crate::code::Op;
use crate::exec::Registers;

/// Carries out one operation for a warp.
#[derive(Clone, Copy)]
pub struct Handler(unsafe fn(&mut Registers, &Op));

impl Handler {
    /// Compiled for AVX2 and FMA where the processor has them.
    pub fn of<F: Formula>() -> Handler {
        #[target_feature(enable = "avx2,fma")]
        fn accelerated<F: Formula>(registers: &mut Registers, op: &Op) {
            arithmetic::compute::<F>(registers, op, |[a, b, c], detail, out| {
                for (lane, out) in out.iter_mut().enumerate() {
                    *out = F::apply([a[lane], b[lane], c[lane]], detail);
                }
            });
        }

        fn portable<F: Formula>(registers: &mut Registers, op: &Op) {
            registers.compute_each_lane(op, F::apply);
        }

        let has_features = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        Handler(if has_features { accelerated::<F> } else { portable::<F> })
    }

    #[inline(always)]
    pub fn run(self, registers: &mut Registers, op: &Op) {
        // SAFETY: `of` chose a function that this processor can run.
        unsafe { self.0(registers, op) }
    }
}

/// Gives this thread IEEE arithmetic while it lives: a program built with `-ffast-math` or `-ffpe-trap` flushes or
/// traps on the host, which must not reach device code.
pub struct IeeeArithmetic(u32);

impl IeeeArithmetic {
    pub fn begin() -> IeeeArithmetic {
        const DEFAULT: u32 = 0x1f80;
        let mut saved = 0;
        // SAFETY: this sets the control word that Rust assumes.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut saved, in(reg) &DEFAULT, options(nostack)) };
        IeeeArithmetic(saved)
    }
}

impl Drop for IeeeArithmetic {
    fn drop(&mut self) {
        // SAFETY: this restores the caller's control word.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) };
    }
}
