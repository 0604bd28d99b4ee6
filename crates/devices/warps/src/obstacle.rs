//! Why a kernel is left as it is.

pub type Result<T> = std::result::Result<T, Obstacle>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has `simd` or `loop`, for which GCC uses the lanes itself")]
    Simd,
    #[error("it is not one combined `teams distribute parallel for`")]
    NotCombined,
    #[error("it has `num_teams`")]
    NumTeams,
    #[error("it has a schedule other than plain `static`, or reads the number of its team or thread")]
    Schedule,
    #[error("its loop variable is narrower than `int`")]
    NarrowCounter,
    #[error("it has a loop or a call between `teams` and `parallel`, as for an array in `firstprivate` or `reduction`")]
    TeamCode,
    #[error("it reduces a type narrower than 32 bits, or with an operator other than + * min max & | ^")]
    Reduction,
    #[error("it has a lock, a wait, a `flush`, or an `atomic` that is not a relaxed update of up to 64 bits")]
    Synchronization,
    #[error("it calls `{0}`, which needs the device's runtime")]
    Runtime(String),
    #[error("it calls through a pointer")]
    IndirectCall,
    #[error("`{0}` is recursive")]
    Recursion(String),
    #[error("it has an array of variable length")]
    VariableFrame,
    #[error("its private variables take {0} bytes, and the limit is {limit}", limit = crate::lane::MOST_STACK_BYTES)]
    LargeFrame(u64),
    #[error("it has data that a team shares")]
    TeamShared,
    #[error("it was compiled for a PTX version before 6.0")]
    OldPtx,
    #[error("it has the PTX `{0}`, which is not known to be safe")]
    Unknown(String),
}

impl Obstacle {
    /// `callee` as the source spells it.
    pub fn runtime(callee: &str) -> Self {
        Self::Runtime(callee.trim_start_matches("__nvptx_").into())
    }
}
