//! The audit: recounts the references from the open regions, and checks the indexes, blocks and attachments.

use std::collections::BTreeMap;

use crate::entries::EntryId;
use crate::{HostAddr, HostRange, Map, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuditError {
    #[error("the entry of {host} has {tally}, but {recounted} open regions hold it")]
    Miscounted { host: HostRange, tally: Tally, recounted: u32 },
    #[error("the entry of {host} is still there with {tally}")]
    Unheld { host: HostRange, tally: Tally },
    #[error("the indexes do not lead to the entry of {0} alone")]
    Misindexed(HostRange),
    #[error("the indexes and the entries differ in number")]
    StrayKeys,
    #[error("the entry of {0} does not lie in its block, at its distance from the others there")]
    Misplaced(HostRange),
    #[error("the attachment at {0} has no holder or no count")]
    StrayAttachment(HostAddr),
}

#[derive(Default)]
pub(crate) struct Auditor {
    touched: Vec<EntryId>,
    since_full_audit: usize,
}

type Recount = BTreeMap<EntryId, u32>;

impl Map {
    /// A map that remembers what each construct touches, for [`Map::audit_recent`].
    pub fn audited() -> Self {
        Self { auditor: Some(Auditor::default()), ..Self::default() }
    }

    #[inline]
    pub fn is_audited(&self) -> bool {
        self.auditor.is_some()
    }

    #[inline]
    pub(crate) fn touch(&mut self, id: EntryId) {
        if let Some(auditor) = &mut self.auditor {
            auditor.touched.push(id);
        }
    }

    /// Audits what was touched since the last call, and everything when that keeps the total cost linear.
    #[inline]
    pub fn audit_recent(&mut self) -> Result<(), AuditError> {
        if self.is_audited() { self.audit_touched() } else { Ok(()) }
    }

    #[cold]
    fn audit_touched(&mut self) -> Result<(), AuditError> {
        let Some(auditor) = &mut self.auditor else { return Ok(()) };
        let touched = std::mem::take(&mut auditor.touched);
        auditor.since_full_audit += 1;
        if auditor.since_full_audit > self.entries.len() + self.attachments.len() {
            auditor.since_full_audit = 0;
            return self.audit();
        }
        let recount = self.recount();
        touched.into_iter().filter(|&id| self.entries.is_live(id)).try_for_each(|id| self.audit_entry(id, &recount))
    }

    pub fn audit(&self) -> Result<(), AuditError> {
        if !self.entries.index_sizes_agree() {
            return Err(AuditError::StrayKeys);
        }
        let recount = self.recount();
        self.entries.ids().try_for_each(|id| self.audit_entry(id, &recount))?;
        for (&at, attachment) in &self.attachments {
            if attachment.count == 0 || !self.holder_of(at).is_some_and(|id| self.entries[id].ever_attached) {
                return Err(AuditError::StrayAttachment(at));
            }
        }
        Ok(())
    }

    fn recount(&self) -> Recount {
        let mut recount = Recount::new();
        for hold in self.regions.holds().filter(|hold| hold.counts && hold.entry.is_still_there(&self.entries)) {
            *recount.entry(self.entries[hold.entry.id].counted_at).or_default() += 1;
        }
        recount
    }

    fn audit_entry(&self, id: EntryId, recount: &Recount) -> Result<(), AuditError> {
        let entry = &self.entries[id];
        let (host, tally) = (entry.host, self.entries.tally(id));
        if !self.entries.is_indexed(id) {
            return Err(AuditError::Misindexed(host));
        }
        let recounted =
            if entry.origin.is_counted() { recount.get(&entry.counted_at).copied().unwrap_or(0) } else { 0 };
        if recounted != tally.structured {
            return Err(AuditError::Miscounted { host, tally, recounted });
        }
        if self.entries.is_leaving(id) {
            return Err(AuditError::Unheld { host, tally });
        }
        let in_block = entry.block.len == 0
            || entry.device >= entry.block.base
                && (entry.device.offset_from(entry.block.base) + host.len) as u64 <= entry.block.len;
        let agrees = |other: EntryId| {
            let (is_live, other) = (self.entries.is_live(other), &self.entries[other]);
            is_live && other.block == entry.block && other.to_device(host.start) == entry.device
        };
        if !(in_block && agrees(entry.next_in_block) && agrees(entry.counted_at)) {
            return Err(AuditError::Misplaced(host));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::*;

    const DATA: HostRange = HostRange { start: HostAddr(0x1000), len: 32 };

    struct OneBlock;

    impl Memory for OneBlock {
        fn allocate(&mut self, request: Request) -> Option<Allocation> {
            let addr = DeviceAddr(0x9000);
            Some(Allocation { block: Block { base: addr, len: request.host.len as u64 }, addr })
        }
        fn release(&mut self, _: Block) {}
        fn read_host(&self, _: HostAddr, _: &mut [u8]) {}
    }

    /// Opens a region on `DATA`, damages its entry, and returns what the audit of that construct says.
    fn audit_after(damage: impl FnOnce(&mut Entry)) -> Result<(), AuditError> {
        let mut map = Map::audited();
        let clauses = &[Clause::data(DATA, Motion::TO)];
        let construct = Construct { model: Model::OpenMp, site: Site(1), clauses };
        let _open = map.begin_region(construct, Lifetime::Open, &mut OneBlock, &mut Plan::new(), &mut Addresses::new());
        let id = map.entries.at(DATA.start).unwrap();
        damage(&mut map.entries[id]);
        let verdict = map.audit_recent();
        assert_eq!(verdict, map.audit());
        verdict
    }

    #[test]
    fn an_intact_map_passes() {
        assert_eq!(audit_after(|_| {}), Ok(()));
    }

    #[test]
    fn a_corrupted_structured_count_is_caught() {
        let verdict = audit_after(|entry| entry.tally.structured += 1);
        assert!(matches!(verdict, Err(AuditError::Miscounted { host: DATA, recounted: 1, .. })));
    }

    #[test]
    fn an_entry_that_nothing_holds_is_caught() {
        assert!(matches!(audit_after(|entry| entry.tally.entered = -1), Err(AuditError::Unheld { .. })));
    }

    #[test]
    fn an_entry_that_the_index_has_lost_is_caught() {
        assert!(matches!(audit_after(|entry| entry.host.start = HostAddr(16)), Err(AuditError::Misindexed(_))));
    }

    #[test]
    fn an_entry_outside_its_block_is_caught() {
        assert_eq!(audit_after(|entry| entry.device.0 += 8), Err(AuditError::Misplaced(DATA)));
    }
}
