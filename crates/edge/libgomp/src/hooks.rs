//! What GCC calls in code that was built with `ferry flags --check`. The names are ThreadSanitizer's, whose library
//! comes before this one in a program that really has it.
#![expect(unsafe_op_in_unsafe_fn, reason = "an address is that of the access which the program was compiled to make")]

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use check::hooks::{access, access_range, atomic_write};

entry_points! { "FERRY_1.0":
    fn __tsan_init() {}
    fn __tsan_read1(address: usize) { access::<1>(address, false) }
    fn __tsan_read2(address: usize) { access::<2>(address, false) }
    fn __tsan_read4(address: usize) { access::<4>(address, false) }
    fn __tsan_read8(address: usize) { access::<8>(address, false) }
    fn __tsan_read16(address: usize) { access::<16>(address, false) }
    fn __tsan_write1(address: usize) { access::<1>(address, true) }
    fn __tsan_write2(address: usize) { access::<2>(address, true) }
    fn __tsan_write4(address: usize) { access::<4>(address, true) }
    fn __tsan_write8 | __tsan_vptr_update(address: usize) { access::<8>(address, true) }
    fn __tsan_write16(address: usize) { access::<16>(address, true) }
    fn __tsan_read_range(address: usize, len: usize) { access_range(address, len, false) }
    fn __tsan_write_range(address: usize, len: usize) { access_range(address, len, true) }
    fn __tsan_atomic_thread_fence | __tsan_atomic_signal_fence() { std::sync::atomic::fence(SeqCst) }
}

/// These stand in the place of the atomic operations, and must do them. The strongest order serves for all.
macro_rules! atomics {
    ($module:ident, $bits:literal, $word:ty, $load:expr, $compare_exchange:expr) => {
        mod $module {
            use super::*;

            /// Returns the old value, which stays if `change` gives `None`.
            unsafe fn update(at: *mut $word, change: impl Fn($word) -> Option<$word>) -> $word {
                let mut old = $load(at);
                while let Some(new) = change(old) {
                    atomic_write(at.addr(), $bits / 8);
                    match $compare_exchange(at, old, new) {
                        found if found == old => break,
                        found => old = found,
                    }
                }
                old
            }

            unsafe fn modify(at: *mut $word, change: impl Fn($word) -> Option<$word>) -> $word {
                access::<{ $bits / 8 }>(at.addr(), false);
                update(at, change)
            }

            atomics!(@ $bits, load(at: *mut $word) -> $word = modify(at, |_| None));
            // Its old value is often unused, as that of a store is.
            atomics!(@ $bits, exchange | store(at: *mut $word, new: $word) -> $word = update(at, |_| Some(new)));
            atomics!(@ $bits, fetch_add(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(old.wrapping_add(by))));
            atomics!(@ $bits, fetch_sub(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(old.wrapping_sub(by))));
            atomics!(@ $bits, fetch_and(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(old & by)));
            atomics!(@ $bits, fetch_or(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(old | by)));
            atomics!(@ $bits, fetch_xor(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(old ^ by)));
            atomics!(@ $bits, fetch_nand(at: *mut $word, by: $word) -> $word = modify(at, |old| Some(!(old & by))));
            atomics!(@ $bits,
                compare_exchange_strong | compare_exchange_weak(at: *mut $word, expected: *mut $word, new: $word) -> c_int = {
                    let wanted = *expected;
                    *expected = modify(at, |old| (old == wanted).then_some(new));
                    (*expected == wanted).into()
                }
            );
        }
    };
    (@ $bits:literal, $name:ident $(| $alias:ident)? ($($arg:ident: $type:ty),*) -> $result:ty = $body:expr) => {
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            $body
        }
        export!($name as concat!("__tsan_atomic", $bits, "_", stringify!($name), "@@FERRY_1.0")
            $(, concat!("__tsan_atomic", $bits, "_", stringify!($alias), "@@FERRY_1.0"))?);
    };
    ($module:ident, $bits:literal, $word:ty, $atomic:ty) => {
        atomics!(
            $module,
            $bits,
            $word,
            |at| <$atomic>::from_ptr(at).load(SeqCst),
            |at, old, new| <$atomic>::from_ptr(at).compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
        );
    };
}

atomics!(bytes, 8, u8, AtomicU8);
atomics!(halves, 16, u16, AtomicU16);
atomics!(words, 32, u32, AtomicU32);
atomics!(doubles, 64, u64, AtomicU64);
atomics!(quads, 128, u128, |at| sys::arch::compare_exchange_128(at, 0, 0), sys::arch::compare_exchange_128);
