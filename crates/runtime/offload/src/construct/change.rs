//! One change to the map, and the copies and releases that follow from it.

use device::{Error, Result};
use events::openacc::{self, Action};
use events::{Event, Needs};
use map::{Block, Clause, Map, MapError, Model, Motion, Note, Plan, Step};
use sys::sync::this_thread;

use super::{Session, Stage};
use crate::clauses::arguments::LARGEST_SCALAR;
use crate::state::table::{Access, Ticket, Use};
use crate::state::{Bundling, LockedState, Memories, StateGuard, new_plan};
use crate::{errors, order, transfer};

impl Session {
    /// Lets `decide` change the map, and acts on its plan. `clauses` are what the construct relies on being there.
    #[inline]
    pub fn change<T>(
        &mut self,
        clauses: &[Clause],
        decide: impl FnMut(&mut Map, &mut Memories, &mut Plan) -> std::result::Result<T, MapError>,
    ) -> Result<T> {
        self.change_locked(self.directive.device.lock(), clauses, decide)
    }

    #[inline]
    pub(super) fn change_locked<T>(
        &mut self,
        mut state: StateGuard<'static>,
        clauses: &[Clause],
        mut decide: impl FnMut(&mut Map, &mut Memories, &mut Plan) -> std::result::Result<T, MapError>,
    ) -> Result<T> {
        let (device, snapshot) = (self.directive.device, self.snapshot.as_deref());
        let (mut plan, mut is_first_try) = (new_plan(), true);
        let (value, bundling) = loop {
            let LockedState { map, heap, bundles, .. } = &mut *state;
            let is_bundled = self.announced_as.is_some() && events::needs(Needs::ONE_BLOCK_PER_CONSTRUCT);
            let mut bundling = is_bundled.then(|| Bundling::new(map, clauses));
            let mut memories =
                Memories { heap, device, bundles, bundling: bundling.as_deref_mut(), snapshot, failure: None };
            match decide(map, &mut memories, &mut plan) {
                Ok(value) => break (value, bundling),
                Err(error) => {
                    let failure = memories.failure;
                    drop(state);
                    self.make_room(error, failure, std::mem::take(&mut is_first_try))?;
                    state = device.lock();
                }
            }
        };
        state.map.audit_recent().map_err(|error| device.audit_failed(error))?;
        if plan.notes.is_some() && self.stage == Stage::BeforeKernel && self.directive.model == Model::OpenAcc {
            note_private_values(clauses, &mut plan);
        }
        match self.queue {
            Some(_) => self.enqueue(state, clauses, &plan, bundling.as_deref()),
            None => self.carry_out(state, clauses, &plan, bundling.as_deref()),
        }
        .map(|()| value)
    }

    /// Waits for queued work, which may release the memory that a construct lacks. Any other failure is an error.
    #[cold]
    fn make_room(&self, error: MapError, failure: Option<Error>, is_first_try: bool) -> Result<()> {
        let device = self.directive.device;
        match (failure, error) {
            (Some(failure), _) => Err(failure),
            (_, MapError::OutOfMemory(_)) if is_first_try && device.signals.is_busy() => order::wait_all(device),
            (_, MapError::OutOfMemory(shortfall)) => Err(device.out_of_memory(shortfall)),
            _ => Err(errors::of_map(error, device)),
        }
    }

    /// Enters a plan in the table, with the data that `clauses` have found present if another may be filling that.
    #[inline(always)]
    fn open_plan(&self, state: &mut LockedState, clauses: &[Clause], plan: &Plan) -> Ticket {
        let LockedState { map, table, .. } = state;
        let may_be_held_up = table.may_hold_up(self.queue.as_ref().map(|queue| queue.id));
        let ticket = table.open(this_thread());
        if may_be_held_up {
            table.add(ticket, named_entries(map, clauses, Use::Present));
        }
        order::add_steps(table, ticket, plan, self.stage == Stage::Update);
        ticket
    }

    #[inline]
    fn carry_out(
        &mut self,
        mut state: StateGuard<'static>,
        clauses: &[Clause],
        plan: &Plan,
        bundling: Option<&Bundling>,
    ) -> Result<()> {
        let (origin, device) = (self.directive.origin(), self.directive.device);
        let is_alone = !state.table.has_open() && !device.signals.is_busy();
        if is_alone
            && plan.notes.is_none()
            && bundling.is_none()
            && transfer::take_steps_in_window(plan, &device.window)
        {
            device.release_all(&mut state, &plan.released);
            return Ok(());
        }
        let ticket = self.open_plan(&mut state, clauses, plan);
        let (mut state, outcome) = order::perform(device, state, ticket, || {
            self.announce_plan(plan, bundling);
            match (plan.steps.is_empty(), plan.released.is_empty()) {
                (false, _) => self.on_executor(|executor| executor.start(plan, None, origin))?,
                (true, false) => order::wait_all(device)?,
                (true, true) => {}
            }
            for note in plan.notes.iter().flatten() {
                if let Note::Removed { host, device } = *note {
                    events::emit(|| Event::Released { origin, host, device });
                }
            }
            Ok(())
        });
        match bundling {
            None => device.release_all(&mut state, &plan.released),
            Some(_) => self.release_and_announce(state, &plan.released),
        }
        outcome
    }

    #[inline]
    fn enqueue(
        &mut self,
        mut state: StateGuard<'static>,
        clauses: &[Clause],
        plan: &Plan,
        bundling: Option<&Bundling>,
    ) -> Result<()> {
        let Some(queue) = &self.queue else { return Ok(()) };
        let has_work = !plan.steps.is_empty() || plan.notes.is_some() || bundling.is_some();
        if !has_work && plan.released.is_empty() && !state.table.may_hold_up(Some(queue.id)) {
            return Ok(());
        }
        let ticket = self.open_plan(&mut state, clauses, plan);
        let work = || {
            self.announce_plan(plan, bundling);
            let take_steps = || queue.stream.take_steps(self.directive.device, plan, self.directive.origin());
            if events::needs(Needs::LOCKSTEP) { self.announce_unawaited(plan, take_steps) } else { take_steps() }
        };
        queue.submit(state, ticket, &plan.released, has_work.then_some(work))
    }

    #[inline(always)]
    fn announce_plan(&self, plan: &Plan, bundling: Option<&Bundling>) {
        for &(device, len) in bundling.into_iter().flat_map(|bundling| &bundling.made) {
            self.announce_block(Action::Mapped { device, len });
        }
        if let Some(notes) = &plan.notes {
            events::emit(|| Event::Decided { origin: self.directive.origin(), notes, steps: &plan.steps });
        }
    }

    #[cold]
    pub fn announce_block(&self, action: Action) {
        if let Some(construct) = self.announced_as {
            events::announce(&[Event::OpenAcc(openacc::Event { construct, is_implicit: true, action })]);
        }
    }

    #[cold]
    fn release_and_announce(&self, mut state: StateGuard, blocks: &[Block]) {
        let freed: Vec<_> = blocks.iter().filter_map(|&block| state.bundles.release(block)).collect();
        freed.iter().for_each(|freed| state.heap.release(freed.block, self.directive.device));
        drop(state);
        freed.iter().for_each(|freed| self.announce_block(Action::Freed(freed.addr)));
    }

    /// Tells the tools which of the host's bytes `take_steps` uses. GCC passes `firstprivate` as `copyin`, and the
    /// scalars of a `kernels` construct as `copy`, so a kernel's uploads do not count, nor a scalar that it leaves alone.
    #[cold]
    fn announce_unawaited<T>(&self, plan: &Plan, take_steps: impl FnOnce() -> Result<T>) -> Result<T> {
        let scalar = |step: &Step| {
            // SAFETY: a clause names the section.
            (self.stage == Stage::AfterKernel && step.host().len <= LARGEST_SCALAR)
                .then(|| unsafe { sys::host_memory::bytes(step.host()) })
        };
        let steps =
            plan.steps.iter().filter(|step| !matches!(step, Step::Write { .. }) && self.stage != Stage::BeforeKernel);
        let steps: Vec<_> = steps.map(|step| (step, scalar(step))).collect();
        let outcome = take_steps()?;
        for (step, _) in steps.into_iter().filter(|(step, before)| before.is_none() || *before != scalar(step)) {
            let is_download = matches!(step, Step::ToHost { .. });
            events::emit(|| Event::Unawaited { origin: self.directive.origin(), host: step.host(), is_download });
        }
        Ok(outcome)
    }
}

/// The whole of each entry that `clauses` name.
#[inline]
pub(super) fn named_entries(map: &Map, clauses: &[Clause], kind: Use) -> impl Iterator<Item = Access> {
    let entries = clauses.iter().filter_map(|clause| map.entry_overlapping(clause.section()?.or_first_byte()));
    entries.map(move |entry| Access::device(kind, entry.device, entry.host.len))
}

/// Nothing tells OpenACC's `firstprivate` from `copyin`, so a scalar that a kernel only copies in counts as one.
#[cold]
fn note_private_values(clauses: &[Clause], plan: &mut Plan) {
    for clause in clauses {
        if let Clause::Data { section, motion: Motion::TO, .. } = *clause
            && section.len <= LARGEST_SCALAR
        {
            plan.note(|| Note::Private(section));
        }
    }
}
