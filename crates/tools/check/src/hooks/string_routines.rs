//! Gives hooks to the calls of `string.h`'s routines. Their own loads take in more than they mean, so no trap can judge
//! them, and the compiler makes calls of `memcpy` out of assignments too.

use std::ffi::CStr;

use map::HostAddr;
use sys::imports;
use sys::loaded::Object;

use super::{access, access_range};

const ANY: usize = usize::MAX;

/// # Safety
/// The program's call reads this byte.
unsafe fn byte(at: usize) -> u8 {
    access::<1>(at, false);
    // SAFETY: the caller's promise.
    unsafe { HostAddr(at).as_ptr::<u8>().read() }
}

/// How many bytes there are up to the first that `is_last` picks by its index, that one included.
fn count(most: usize, is_last: impl Fn(usize) -> bool) -> usize {
    (0..most).find(|&index| is_last(index)).map_or(most, |last| last + 1)
}

/// Each routine takes up to three words and returns one. Its block announces what it will read and write.
macro_rules! substitutes {
    ($name:expr, $($($routine:ident)|+ ($($argument:ident),*) $announce:block)*) => {
        substitutes!(@ $name, $($($routine)+ [($($argument),*) $announce])*)
    };
    (@ $name:expr, $($($routine:ident)+ [$rest:tt $announce:block])*) => {
        match $name {
            $($(stringify!($routine) => substitutes!(@one $routine $rest $announce),)+)*
            _ => None,
        }
    };
    (@one $routine:ident ($($argument:ident),*) $announce:block) => {{
        unsafe extern "C" fn substitute($($argument: usize),*) -> usize {
            let routine = libc::$routine as *const ();
            // SAFETY: the program's own call, whose arguments and result all lie in integer registers.
            unsafe {
                $announce;
                std::mem::transmute::<*const (), unsafe extern "C" fn($($argument: usize),*) -> usize>(routine)($($argument),*)
            }
        }
        Some(HostAddr(substitute as *const () as usize))
    }};
}

pub fn intercept_in(object: &Object) {
    let substitute = |name: &CStr| {
        substitutes!(name.to_str().ok()?,
            memcpy | memmove(to, from, len) {
                access_range(from, len, false);
                access_range(to, len, true)
            }
            memset(to, value, len) { access_range(to, len, true) }
            memchr(at, wanted, len) { count(len, |index| byte(at + index) == wanted as u8) }
            memcmp(one, other, len) { count(len, |index| byte(one + index) != byte(other + index)) }
            strlen | strdup | puts(at) { count(ANY, |index| byte(at + index) == 0) }
            strrchr | fputs(at, other) { count(ANY, |index| byte(at + index) == 0) }
            strnlen | strndup(at, most) { count(most, |index| byte(at + index) == 0) }
            strchr(at, wanted) { count(ANY, |index| [0, wanted as u8].contains(&byte(at + index))) }
            strcmp(one, other) { count(ANY, |index| byte(one + index) != byte(other + index) || byte(one + index) == 0) }
            strncmp(one, other, most) {
                count(most, |index| byte(one + index) != byte(other + index) || byte(one + index) == 0)
            }
            strcpy | stpcpy(to, from) { access_range(to, count(ANY, |index| byte(from + index) == 0), true) }
            strncpy(to, from, len) {
                count(len, |index| byte(from + index) == 0);
                access_range(to, len, true)
            }
            strcat(to, from) {
                let end = to + count(ANY, |index| byte(to + index) == 0) - 1;
                access_range(end, count(ANY, |index| byte(from + index) == 0), true)
            }
        )
    };
    // SAFETY: each substitute takes and returns the same words as the function that it stands for.
    unsafe { imports::replace(object, substitute) };
}
