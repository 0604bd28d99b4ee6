//! The data regions that a thread has open. OpenMP and OpenACC each keep a stack of them.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use map::{Addresses, Clause, HostAddr, Lifetime, Model, RegionId, Site};

use crate::events::{self, Event};
use crate::gcc::Clauses;
use crate::session::Session;
use crate::{Result, Target, host_memory};

struct OpenRegion {
    /// `None` for a region that is on the host.
    held: Option<(&'static Target, RegionId, Site)>,
    outer: Option<Box<OpenRegion>>,
}

/// Has no destructor, so that a thread's stack can be used while the thread or the process is ending.
pub(crate) struct RegionStack(ManuallyDrop<Cell<Option<Box<OpenRegion>>>>);

impl RegionStack {
    pub const fn new() -> Self {
        Self(ManuallyDrop::new(Cell::new(None)))
    }

    pub fn is_empty(&self) -> bool {
        let top = self.0.take();
        let is_empty = top.is_none();
        self.0.set(top);
        is_empty
    }

    /// Opens a data region, and writes the answers to its `use_device` clauses over their items in `slots`.
    pub fn begin(&self, session: Option<&mut Session>, clauses: &Clauses, slots: HostAddr) -> Result<()> {
        let mut held = None;
        if let Some(session) = session {
            let mut addresses = Addresses::new();
            if let Some(region) = session.begin(&clauses.items, Lifetime::Open, &mut addresses)? {
                held = Some((session.origin.target, region, session.origin.site));
                for (slot, index) in (0..clauses.slot_count()).map(|slot| (slot, clauses.clause_of(slot))) {
                    if matches!(clauses.items[index], Clause::UseDevice { .. }) {
                        host_memory::write(slots.plus(slot * 8), &addresses[index].0.to_ne_bytes());
                        events::emit(|| Event::Exposed { target: session.origin.target, device: addresses[index] });
                    }
                }
            }
        }
        self.0.set(Some(Box::new(OpenRegion { held, outer: self.0.take() })));
        Ok(())
    }

    /// Closes the innermost region. Its copies count as the work of the directive that opened it.
    pub fn end(&self, model: Model, prepare: impl FnOnce(&mut Session, &RegionId)) -> Result<()> {
        let Some(top) = self.0.take().map(|top| *top) else { return Ok(()) };
        self.0.set(top.outer);
        match top.held {
            Some((target, region, site)) if !target.is_abandoned() => {
                let mut session = Session::now(target, model, site)?;
                prepare(&mut session, &region);
                session.end(Some(region))
            }
            _ => Ok(()),
        }
    }
}
