//! `update`: copies without a change to any count.

use crate::attach::descriptor_with;
use crate::{Clause, Construct, Map, MapError, Memory, Model, Note, POINTER_BYTES, Plan, descriptor};

impl Map {
    /// Absent data is an error only with [`crate::Motion::present`]. After an error `plan` is empty.
    pub fn update(&mut self, construct: Construct, memory: &impl Memory, plan: &mut Plan) -> Result<(), MapError> {
        let outcome = self.plan_update(construct, memory, plan);
        if outcome.is_err() {
            plan.clear();
        }
        outcome
    }

    #[inline]
    fn plan_update(&self, construct: Construct, memory: &impl Memory, plan: &mut Plan) -> Result<(), MapError> {
        let mut has_sent = false;
        for clause in construct.clauses {
            match *clause {
                Clause::Data { section, motion, .. } if !section.is_empty() => {
                    has_sent = false;
                    let Some(id) = self.entries.overlapping_again(section) else {
                        if motion.present {
                            return Err(MapError::NotPresent(section));
                        }
                        // OpenACC gets here only when told `if_present`.
                        if construct.model == Model::OpenMp {
                            plan.note(|| Note::Absent(section));
                        }
                        continue;
                    };
                    if !self.entries[id].host.covers(section) {
                        return Err(MapError::PartialOverlap { section, neighbour: (&self.entries[id]).into() });
                    }
                    if motion.to {
                        self.copy_to_device(id, section, construct.model, plan);
                        has_sent = true;
                    }
                    if motion.from {
                        self.copy_to_host(id, section, construct.model, plan);
                    }
                }
                Clause::AlwaysPointer { at, bias } if has_sent => {
                    if let Some(holder) = self.holder_of(at)
                        && let Some(value) = self.translate(memory.read_host_pointer(at), bias)
                    {
                        let entry = &self.entries[holder];
                        let whole = descriptor::of_pointer(at, construct.clauses, entry.host, memory);
                        let whole = whole.unwrap_or(at.span(POINTER_BYTES));
                        plan.write(
                            whole.start,
                            entry.to_device(whole.start),
                            &descriptor_with(whole, at, value, memory),
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
