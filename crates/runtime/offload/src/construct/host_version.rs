//! Lets a tool run a region's host version too.

use device::{Geometry, Kernel, Result};
use events::Region;
use map::Clause;
use sched::Body;

use super::Session;
use crate::clauses::Clauses;
use crate::clauses::arguments::Arguments;
use crate::order;
use crate::transfer::KernelCall;

impl Session {
    #[cold]
    pub(super) fn launch_beside_host_version(
        &mut self,
        kernel: Kernel,
        clauses: &Clauses,
        call: &mut KernelCall,
    ) -> Result<()> {
        let (origin, device, function) = (self.directive.origin(), self.directive.device, call.function);
        let mut on_host = KernelCall { arguments: Arguments::new(), ..*call };
        on_host.arguments.capture(clauses);
        let (sections, arguments) =
            (Vec::from_iter(clauses.items.iter().filter_map(Clause::section)), on_host.arguments.to_vec());
        // A deferred construct's pointers and descriptors may lie in a frame that has gone.
        let has_own_data = !device.shares_host_memory() && self.snapshot.is_none();
        let mut outcome = order::wait_all(device);
        let run_on_device = &mut || {
            outcome = std::mem::replace(&mut outcome, Ok(()))
                .and_then(|()| self.launch_alone(kernel, clauses, call))
                .and_then(|()| order::wait_all(device));
            outcome.is_ok()
        };
        let run_on_host: &mut dyn FnMut() -> bool = &mut || on_host.run_on_host().is_ok();
        let run_on_host = has_own_data.then_some(run_on_host);
        events::run_region(
            origin,
            Region { function, sections: &sections, arguments: &arguments, run_on_device, run_on_host },
        );
        outcome
    }
}

impl KernelCall {
    pub fn run_on_host(&mut self) -> Result<()> {
        let (function, geometry) = (self.function, self.geometry);
        // SAFETY: the function is a region, and the block was made from its clauses.
        self.arguments.with_host_block(|block| unsafe {
            match geometry {
                Geometry::OpenMp { thread_limit, .. } => {
                    sched::target::run_region(Body::at(function, block), thread_limit, 0)
                }
                Geometry::OpenAcc(_) => device::region::call(function, block),
            }
        })
    }
}
