//! When kernels run with filled warps, and what a profile is told if one does not.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use events::Filling;

use crate::context::Context;
use crate::driver::Handle;
use crate::settings;

/// From this compute capability on, a lane that retries an atomic cannot hold up the others of its warp.
const LEAST_CAPABILITY: u32 = 7;

/// What keeps all kernels as they are.
pub fn hindrance(context: &Context, major_capability: u32) -> Option<&'static str> {
    let asked = settings::get().fills_warps;
    if asked == Some(false) {
        Some("FERRY_FILL_WARPS is off")
    } else if context.inspector.is_some() {
        Some("the checker looks at kernels as GCC wrote them")
    } else if asked.is_none() && context.is_stand_in && !events::needs(events::Needs::LINE_COUNTS) {
        // A core has no idle lanes, and runs most loops faster one chunk at a time.
        Some("ptx fills them only while it counts, or with FERRY_FILL_WARPS=on")
    } else {
        (major_capability < LEAST_CAPABILITY).then_some("the card's compute capability is below 7.0")
    }
}

/// For each OpenMP kernel of a module, why it would have no filled form.
pub struct Obstacles(BTreeMap<String, String>);

impl Obstacles {
    /// Only a profile asks, so other runs that find their image in the cache never read its PTX.
    pub fn new<'a>(hindrance: Option<&str>, kernels: impl FnOnce() -> &'a [(String, Option<warps::Obstacle>)]) -> Self {
        let kernels = if events::needs(events::Needs::TIMES) { kernels() } else { &[] };
        let reason = |obstacle: &Option<warps::Obstacle>| match obstacle {
            Some(obstacle) => obstacle.to_string(),
            None => hindrance.unwrap_or("the driver rejected its filled form").into(),
        };
        Self(kernels.iter().map(|(name, obstacle)| (name.clone(), reason(obstacle))).collect())
    }

    pub fn of(&self, kernel: &CStr) -> Option<String> {
        self.0.get(kernel.to_str().ok()?).cloned()
    }
}

/// The filled form of a kernel, with the shape in which it fills the card.
pub struct FilledKernel {
    pub function: Handle,
    pub blocks: u32,
    pub warps: u32,
    was_passed_over: AtomicBool,
}

impl FilledKernel {
    pub fn new(function: Handle, (blocks, warps): (u32, u32)) -> Self {
        Self { function, blocks, warps, was_passed_over: AtomicBool::new(false) }
    }

    /// It chooses the number of teams, so nobody else may have. 0 stands for that.
    #[inline]
    pub fn can_run(&self, teams: u32) -> bool {
        if teams != 0 {
            self.was_passed_over.store(true, Relaxed);
        }
        teams == 0
    }

    pub fn filling(&self) -> Filling<'static> {
        match self.was_passed_over.load(Relaxed) {
            true => Filling::Left("the number of teams was set, as by OMP_NUM_TEAMS"),
            false => Filling::Filled,
        }
    }
}
