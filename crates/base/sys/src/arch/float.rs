//! The floating-point and vector units.

use std::arch::{asm, is_x86_feature_detected};

/// Compiles a function for wide vectors and fused multiply-add. Call it only if [`has_wide_vectors`].
#[macro_export]
macro_rules! for_wide_vectors {
    ($function:item) => {
        #[target_feature(enable = "avx2,fma")]
        $function
    };
}

#[inline]
pub fn has_wide_vectors() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Runs `work`, which is compiled a second time for wide vectors where it is inlined.
#[inline(always)]
pub fn with_widest_vectors<T>(work: impl FnOnce() -> T) -> T {
    for_wide_vectors! {
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
    }
    // SAFETY: the processor has the instructions.
    if has_wide_vectors() { unsafe { wide(work) } } else { work() }
}

/// The flags of exceptions, in the vector unit's word.
const RAISED: u32 = 0x3f;

/// How the calling thread rounds, flushes and traps, without what it has raised.
#[inline]
pub fn control() -> u64 {
    let (mut vector, mut legacy) = (0u32, 0u16);
    // SAFETY: this only writes the two variables.
    unsafe { asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut vector, in(reg) &mut legacy, options(nostack)) };
    u64::from(vector & !RAISED) << u16::BITS | u64::from(legacy)
}

/// Takes on what `control` gave on some thread. What this one has raised stays.
#[cold]
pub fn set_control(control: u64) {
    let (mut vector, legacy) = (0u32, control as u16);
    // SAFETY: these are control words that a thread of the program has had.
    unsafe {
        asm!("stmxcsr [{}]", in(reg) &mut vector, options(nostack));
        vector = vector & RAISED | (control >> u16::BITS) as u32;
        asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &vector, in(reg) &legacy, options(nostack));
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
