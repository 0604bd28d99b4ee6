//! Atomics that report each use to the simulated machine. They have the layout of the standard ones.
#![allow(dead_code, reason = "each type gets every method")]

use super::lines::Access::{Read, Write};
use super::touch;
use std::sync::atomic::{self, Ordering};

macro_rules! counted {
    ($name:ident $(<$target:ident>)?, $value:ty $(, $arithmetic:ident)*) => {
        #[repr(transparent)]
        pub struct $name$(<$target>)?(atomic::$name$(<$target>)?);

        impl$(<$target>)? Default for $name$(<$target>)? {
            fn default() -> Self {
                Self(Default::default())
            }
        }

        impl$(<$target>)? $name$(<$target>)? {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $value {
                touch(self, Read);
                self.0.load(order)
            }

            pub fn store(&self, value: $value, order: Ordering) {
                touch(self, Write);
                self.0.store(value, order);
            }

            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                touch(self, Write);
                self.0.swap(value, order)
            }

            pub fn compare_exchange(&self, old: $value, new: $value, set: Ordering, get: Ordering) -> Result<$value, $value> {
                touch(self, Write);
                self.0.compare_exchange(old, new, set, get)
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                get: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(get);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, set, get) {
                        Ok(old) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
            }

            pub fn update(&self, set: Ordering, get: Ordering, mut change: impl FnMut($value) -> $value) -> $value {
                self.fetch_update(set, get, |old| Some(change(old))).unwrap_or_else(|old| old)
            }

            $(pub fn $arithmetic(&self, operand: $value, order: Ordering) -> $value {
                touch(self, Write);
                self.0.$arithmetic(operand, order)
            })*
        }
    };
}

counted!(AtomicBool, bool);
counted!(AtomicPtr<T>, *mut T);
counted!(AtomicU8, u8, fetch_add, fetch_sub);
counted!(AtomicI32, i32, fetch_add, fetch_sub);
counted!(AtomicU32, u32, fetch_add, fetch_sub);
counted!(AtomicU64, u64, fetch_add, fetch_sub);
counted!(AtomicUsize, usize, fetch_add, fetch_sub);
