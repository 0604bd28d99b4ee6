//! The data that the compiler maps for a `nowait` region out of its routine's frame.
//!
//! A routine may start a region and return, as long as the data that the program has named stays alive. But GCC adds
//! data of its own, which does not stay: an assumed-shape array's bounds, the counters of a `simd` loop, and the frame
//! and static chain of a procedure that contains others. Its clauses look like the program's. So all that could be one
//! of those is either taken at the directive, or makes the region run there, as every region does with libgomp on CUDA.

use map::{Clause, HostRange};
use sched::target::Dependences;
use smallvec::SmallVec;
use sys::host_memory;

use super::{deferred, fortran};
use crate::clauses::arguments::stands_alone;
use crate::state::DeviceState;

const LARGEST_SCALAR: usize = 8;

type Scalars = SmallVec<[HostRange; 4]>;

/// The scalars on this thread's stack that a region only copies in, or `None` if it cannot be deferred.
#[inline]
pub(super) fn scalars_to_take(
    clauses: &[Clause],
    device: Option<&DeviceState>,
    dependences: Dependences,
) -> Option<Scalars> {
    let scalars = unmapped_scalars(clauses, device)?;
    if scalars.is_empty() {
        return Some(scalars);
    }
    // A task that the region depends on may still write one, or map it.
    if !scalars.iter().all(|&scalar| deferred::predecessors_leave_alone(dependences, scalar)) {
        sched::target::wait_for(dependences);
    }
    unmapped_scalars(clauses, device)
}

/// Whether a region may copy the compiler's own data back to the stack.
pub(super) fn has_temporaries(clauses: &[Clause], device: Option<&DeviceState>) -> bool {
    unmapped_scalars(clauses, device).is_none()
}

#[inline]
fn unmapped_scalars(clauses: &[Clause], device: Option<&DeviceState>) -> Option<Scalars> {
    let (stack, mut scalars) = (host_memory::own_stack(), SmallVec::new());
    let is_mapped = |section| device.is_some_and(|device| device.lock().map.entry_overlapping(section).is_some());
    for (index, clause) in clauses.iter().enumerate() {
        let &Clause::Data { section, motion, .. } = clause else { continue };
        if section.is_empty() || !stack.contains(section.start) || !stands_alone(clauses, index) || is_mapped(section) {
        } else if !motion.from && section.len <= LARGEST_SCALAR && device.is_some() {
            // Not on the host, where what a region writes to mapped data stays, and no map says what is mapped.
            scalars.push(section);
        } else if motion.implicit || fortran::is_present() {
            // Only gfortran maps a frame without marking the clause as its own.
            return None;
        }
    }
    Some(scalars)
}
