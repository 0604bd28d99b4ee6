//! Pointers and descriptors that `enter data` has left behind.
//!
//! gfortran maps a dummy argument's hidden pointer, descriptor or `class` container with its data. These lie in a stack
//! frame, and the `exit data` mostly runs in another, so their entries outlive them. Such an entry gives way when a
//! clause shows that its bytes have a new use. Nothing is lost, because each region maps the ones that it needs.

use crate::enter::Entering;
use crate::{Clause, Entry, EntryOrigin, HostRange, Memory, Model, Motion};

impl<M: Memory> Entering<'_, M> {
    /// Whether a clause of this construct attaches a pointer that lies in `section`.
    pub fn attaches_in(&self, section: HostRange) -> bool {
        self.construct.clauses.iter().any(|clause| matches!(clause, Clause::Attach { at, .. } if section.contains(*at)))
    }

    /// A `class` container comes as a struct of which only the first pointer is mapped, in order to be attached.
    pub fn origin_of_struct(&self, first: HostRange, members: &[Clause]) -> EntryOrigin {
        let is_container = self.construct.model == Model::OpenAcc
            && matches!(members, [Clause::Data { section, motion: Motion::NONE, .. }] if *section == first)
            && self.attaches_in(first);
        if is_container { EntryOrigin::Compiler } else { EntryOrigin::Clause }
    }

    /// Removes the compiler's entries that cannot still be what they were, now that a clause names `section`.
    #[cold]
    pub fn evict_temporaries(&mut self, section: HostRange, motion: Motion, origin: EntryOrigin) {
        let entries = &self.map.entries;
        let is_left_behind = |&id: &_| {
            let entry = &entries[id];
            entry.origin == EntryOrigin::Compiler
                && entries.tally(id).structured == 0
                && !self.holds.iter().any(|hold| hold.entry.id == id)
                && entry.born != self.serial
                && !self.may_be_live(entry, section, motion, origin)
        };
        for id in entries.all_overlapping(section).filter(is_left_behind).collect::<Vec<_>>() {
            // Queued work may still read the block, so a construct that fails must not release it at once.
            let before = self.plan.released.len();
            self.map.remove_with_members(id, self.plan);
            self.map.evicted.extend(self.plan.released.drain(before..));
        }
    }

    fn may_be_live(&self, entry: &Entry, section: HostRange, motion: Motion, origin: EntryOrigin) -> bool {
        let is_unchanged =
            || !entry.pointer.is_null() && self.memory.read_host_pointer(entry.host.start) == entry.pointer;
        let is_exact = entry.host == section;
        if origin == EntryOrigin::Compiler && is_exact {
            !entry.ever_attached || self.attaches_in(section) || is_unchanged()
        } else if origin == EntryOrigin::Compiler {
            entry.host.covers(section) && is_unchanged()
        } else {
            // A variable that the clause does not read may be uninitialised, and hold the old pointer by chance.
            let reads = motion.to || motion.present || is_exact && !motion.from;
            reads && entry.host.start == section.start && is_unchanged()
        }
    }
}
