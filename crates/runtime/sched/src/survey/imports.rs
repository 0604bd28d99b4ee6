//! What is known of the functions that a region imports. Any that is not listed may do anything.

/// Each also with `f` or `l` at the end, and in the C library's vector forms.
const MATHEMATICS: &str = "sqrt cbrt hypot exp exp2 exp10 expm1 log log2 log10 log1p pow sin cos tan sincos sinh cosh tanh \
    asin acos atan atan2 asinh acosh atanh erf erfc tgamma fabs fma fmax fmin fmod floor ceil round lround trunc rint \
    cabs cexp csqrt";
/// They only compute, or stop the program. A star stands for any ending.
const OTHER_COMPUTING: &str = "memcpy memmove memset memcmp abort __assert_fail __stack_chk_fail __powi* __muldc3 __mulsc3 \
    __divdc3 __divsc3 _gfortran_pow_* _gfortran_runtime_error*";
/// Teams cannot synchronise through these.
const NOT_SYNCHRONISING: &str = "omp_get_* omp_is_* omp_in_* GOMP_teams4 GOMP_parallel* GOMP_loop_* GOMP_barrier GOMP_single_* \
    _gfortran_* printf __printf_chk puts malloc calloc realloc free";
/// These answer for a member whichever thread runs it, and wait for no member that has yet to start.
const PER_MEMBER: &str = "omp_get_thread_num* omp_get_num_threads* omp_get_team_num* omp_get_num_teams* GOMP_teams4 \
    GOMP_atomic_* GOMP_critical_* GOMP_loop_end_nowait GOMP_loop_nonmonotonic_* GOMP_loop_maybe_nonmonotonic_* \
    GOMP_loop_ull_nonmonotonic_* GOMP_loop_ull_maybe_nonmonotonic_*";
const STOPPING: &str = "abort exit _exit __assert_fail __stack_chk_fail __cxa_throw _Unwind_Resume _gfortran_stop_* \
    _gfortran_error_stop_* _gfortran_os_error* _gfortran_runtime_error*";

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|entry| entry.strip_suffix('*').map_or(name == entry, |start| name.starts_with(start)))
}

fn computes(name: &str) -> bool {
    let scalar = name.strip_prefix("_ZGV").and_then(|rest| rest.split_once('_')).map_or(name, |(_, scalar)| scalar);
    let double = scalar.strip_suffix(['f', 'l']).unwrap_or(scalar);
    is_in(MATHEMATICS, scalar) || is_in(MATHEMATICS, double) || is_in(OTHER_COMPUTING, name)
}

pub fn may_synchronise(name: &str) -> bool {
    !computes(name) && !is_in(NOT_SYNCHRONISING, name)
}

pub fn is_portable(name: &str) -> bool {
    computes(name) || is_in(PER_MEMBER, name)
}

pub fn never_returns(name: &str) -> bool {
    is_in(STOPPING, name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_begins_like_a_known_one_is_unknown() {
        assert!(["expf", "erf", "ceill", "_ZGVdN4v_sin", "omp_get_thread_num_"].into_iter().all(is_portable));
        assert!(!["expand", "power", "_ZGVdN4v_step", "GOMP_barrier"].into_iter().any(is_portable));
        assert!(may_synchronise("free_slot") && !never_returns("exit_loop"));
    }
}
