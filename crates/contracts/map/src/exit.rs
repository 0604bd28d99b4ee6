//! The end of a region, and `exit data`.
//!
//! Both lower every count before they copy anything, so that all the sections of an entry that leaves come back.

use smallvec::SmallVec;

use crate::clause::is_part_of_descriptor;
use crate::entries::EntryId;
use crate::region::{Held, Hold};
use crate::tally::Change;
use crate::{
    Clause, Construct, EntryOrigin, HostRange, Map, MapError, Memory, Model, Motion, Note, POINTER_BYTES, Plan,
    RegionId,
};

/// That of a Fortran array of rank 7.
const LARGEST_DESCRIPTOR: usize = 208;

impl Map {
    /// Does nothing for an entry that has left under the region, even if its bytes have been mapped again.
    pub fn end_region(&mut self, id: RegionId, memory: &impl Memory, plan: &mut Plan) -> Result<(), MapError> {
        let mut region = std::mem::take(self.regions.get(&id));
        let is_lost = |&&(holder, at): &&(Held, _)| {
            holder.is_still_there(&self.entries)
                && self.attachment_count(at) == 0
                && self.entries[holder.id].origin != EntryOrigin::Compiler
        };
        if let Some(&(_, at)) = region.attached.iter().filter(|_| region.model == Model::OpenAcc).find(is_lost) {
            *self.regions.get(&id) = region;
            return Err(MapError::NotAttached(at));
        }
        for &(holder, at) in &region.attached {
            if holder.is_still_there(&self.entries) {
                self.detach(holder.id, at, false, memory, plan);
            }
        }
        let mut has_more_to_do = false;
        if !region.holds.iter().all(|hold| hold.entry.is_still_there(&self.entries)) {
            region.holds.retain(|hold| hold.entry.is_still_there(&self.entries));
        }
        for hold in &region.holds {
            if hold.counts {
                self.entries.count(hold.entry.id, Change::RegionEnd, plan);
            }
            has_more_to_do |= hold.motion.always || self.entries.is_leaving(hold.entry.id);
        }
        if has_more_to_do || self.auditor.is_some() {
            self.copy_out_and_remove(&region.holds, region.model, plan);
        }
        self.regions.close(id, region);
        Ok(())
    }

    /// `exit data`.
    pub fn exit(&mut self, construct: Construct, memory: &impl Memory, plan: &mut Plan) -> Result<(), MapError> {
        let mut holds = SmallVec::<[Hold; 4]>::new();
        let mut detaches = false;
        for (index, clause) in construct.clauses.iter().enumerate() {
            let (section, motion) = match *clause {
                Clause::Data { section, motion, .. } => (section, motion),
                Clause::Descriptor { section, .. } => (section, Motion::NONE),
                Clause::Pointer { at, .. } if !is_part_of_descriptor(construct.clauses, index, at) => {
                    (at.span(POINTER_BYTES), Motion::NONE)
                }
                // GCC adds one for every array section of a pointer, and mostly nothing is attached.
                Clause::Detach { .. } if construct.model == Model::OpenMp => {
                    detaches = !self.attachments.is_empty();
                    continue;
                }
                Clause::Detach { at, finalize } => {
                    detaches = true;
                    // A temporary that the construct also releases was mapped, if at all, in another frame.
                    let is_released = |clause: &Clause| matches!(clause, Clause::Data { section, .. } | Clause::Descriptor { section, .. } if section.contains(at));
                    match self.holder_of(at) {
                        holder
                            if holder.is_none_or(|id| self.entries[id].origin == EntryOrigin::Compiler)
                                && construct.clauses.iter().any(is_released) => {}
                        None => return Err(MapError::HolderNotPresent(at)),
                        Some(_) if !finalize && self.attachment_count(at) == 0 => {
                            return Err(MapError::NotAttached(at));
                        }
                        Some(_) => {}
                    }
                    continue;
                }
                _ => continue,
            };
            // Compilers release their own pointers and descriptors whether or not those are mapped.
            let is_data = matches!(clause, Clause::Data { .. }) && (motion.from || section.len > LARGEST_DESCRIPTOR);
            if !self.find_for_exit(section, motion, construct.model, &mut holds)? && is_data {
                plan.note(|| Note::NothingToUndo(section));
            }
        }
        if detaches {
            self.detach_all(construct.clauses, memory, plan);
        }
        self.lower_dynamic_counts(&holds, construct.model, plan);
        if plan.notes.is_some() {
            let is_undone =
                |hold: &&Hold| hold.motion.from && !hold.motion.always && !self.entries.is_leaving(hold.entry.id);
            holds.iter().filter(is_undone).for_each(|hold| plan.note(|| Note::NotCopiedOut(hold.section)));
        }
        self.copy_out_and_remove(&holds, construct.model, plan);
        Ok(())
    }

    /// OpenMP lets a section release whatever it overlaps. OpenACC wants it inside one entry.
    #[inline]
    fn find_for_exit(
        &self,
        section: HostRange,
        motion: Motion,
        model: Model,
        holds: &mut SmallVec<[Hold; 4]>,
    ) -> Result<bool, MapError> {
        let before = holds.len();
        for id in self.entries.all_overlapping(section.or_first_byte()) {
            let entry = &self.entries[id];
            if model == Model::OpenAcc && !entry.host.covers(section) {
                return Err(MapError::PartialOverlap { section, neighbour: entry.into() });
            }
            let section = section.intersection(entry.host);
            holds.push(Hold { entry: Held::new(&self.entries, id), section, motion, counts: true });
        }
        let found = holds.len() > before;
        if motion.present && !found && !section.is_empty() { Err(MapError::NotPresent(section)) } else { Ok(found) }
    }

    fn detach_all(&mut self, clauses: &[Clause], memory: &impl Memory, plan: &mut Plan) {
        for clause in clauses {
            if let Clause::Detach { at, finalize } = *clause
                && let Some(holder) = self.holder_of(at)
            {
                self.detach(holder, at, finalize, memory, plan);
            }
        }
    }

    #[inline]
    fn lower_dynamic_counts(&mut self, holds: &[Hold], model: Model, plan: &mut Plan) {
        let serial = self.next_serial();
        for &Hold { entry: Held { id, .. }, section, motion, .. } in holds {
            let change = match (model, motion.delete) {
                (Model::OpenMp, true) => Change::OmpDelete,
                (Model::OpenMp, false) if self.entries.first_visit(id, serial) => Change::OmpExit,
                (Model::OpenMp, false) => continue,
                (Model::OpenAcc, true) => Change::AccFinalize,
                (Model::OpenAcc, false) => Change::AccExit,
            };
            if model == Model::OpenAcc
                && self.entries[id].origin == EntryOrigin::Clause
                && (motion.from || section.len > LARGEST_DESCRIPTOR)
                && self.entries.tally(id).dynamic == 0
            {
                plan.note(|| Note::NothingToUndo(section));
            }
            self.entries.count(id, change, plan);
        }
    }

    #[inline]
    fn copy_out_and_remove(&mut self, holds: &[Hold], model: Model, plan: &mut Plan) {
        for hold in holds {
            if hold.motion.from && (hold.motion.always || self.entries.is_leaving(hold.entry.id)) {
                self.copy_to_host(hold.entry.id, hold.section, model, plan);
            }
        }
        for &Hold { entry: Held { id, .. }, .. } in holds {
            if self.entries.is_live(id) && self.entries.is_leaving(id) {
                self.remove_with_members(id, plan);
            }
            self.touch(id);
        }
    }

    /// Removes an entry and those that share its count.
    #[inline]
    pub(crate) fn remove_with_members(&mut self, id: EntryId, plan: &mut Plan) {
        if self.entries[id].next_in_block == id {
            return self.remove(id, plan);
        }
        let counted_at = self.entries[id].counted_at;
        let members = self.entries.in_block(id).filter(|&member| self.entries[member].counted_at == counted_at);
        members.collect::<SmallVec<[_; 8]>>().into_iter().for_each(|member| self.remove(member, plan));
    }

    #[inline]
    fn remove(&mut self, id: EntryId, plan: &mut Plan) {
        let entry = &self.entries[id];
        if entry.ever_attached {
            self.attachments.extract_if(entry.host.start..entry.host.end(), |_, _| true).for_each(drop);
        }
        self.entries.remove(id, plan);
    }
}
