//! Attached pointers: pointers inside mapped data whose device copy leads to their target's device copy.

use smallvec::SmallVec;

use crate::entries::EntryId;
use crate::pointers::fingerprint;
use crate::{DeviceAddr, HostAddr, HostRange, Map, Memory, Model, POINTER_BYTES, Plan, Step};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attachment {
    pub count: u64,
    /// What the device's copy of the pointer was set to, or the fingerprint of its descriptor.
    sent: u64,
    descriptor: Option<HostRange>,
}

/// The host's descriptor, with `value` for the pointer at `at`.
pub(crate) fn descriptor_with(
    descriptor: HostRange,
    at: HostAddr,
    value: DeviceAddr,
    memory: &impl Memory,
) -> SmallVec<[u8; 160]> {
    let mut bytes = SmallVec::from_elem(0, descriptor.len);
    memory.read_host(descriptor.start, &mut bytes);
    let slot = bytes.iter_mut().skip(at.offset_from(descriptor.start));
    slot.zip(value.0.to_ne_bytes()).for_each(|(slot, byte)| *slot = byte);
    bytes
}

impl Map {
    /// How often the pointer at `at` is attached.
    pub fn attachment_count(&self, at: HostAddr) -> u64 {
        self.attachments.get(&at).map_or(0, |attachment| attachment.count)
    }

    /// The attached pointers that share a byte with `section`, in order.
    pub(crate) fn attached_in(&self, section: HostRange) -> impl Iterator<Item = HostAddr> {
        let first = HostAddr(section.start.0.saturating_sub(POINTER_BYTES - 1));
        self.attachments.range(first..section.end()).map(|(&at, _)| at)
    }

    /// Calls `each` with the pieces of `section` that lie between attached pointers.
    pub fn around_attached(&self, section: HostRange, mut each: impl FnMut(HostRange)) {
        let mut from = section.start;
        let gaps = self.attached_in(section).map(|at| (at, at.plus(POINTER_BYTES)));
        for (until, next) in gaps.chain([(section.end(), section.end())]) {
            if from < until {
                each(HostRange::between(from, until));
            }
            from = next;
        }
    }

    /// A pointer that has a new target or new bounds is written again, even though it is attached already.
    pub(crate) fn attach(
        &mut self,
        holder: EntryId,
        at: HostAddr,
        value: Option<DeviceAddr>,
        descriptor: Option<HostRange>,
        memory: &impl Memory,
        plan: &mut Plan,
    ) {
        let entry = &mut self.entries[holder];
        entry.ever_attached = true;
        let attachment = self.attachments.entry(at).or_insert(Attachment { count: 0, sent: 0, descriptor });
        attachment.count += 1;
        let Some(value) = value else { return };
        let mut send = |start: HostAddr, bytes: &[u8], sent: u64| {
            if attachment.count == 1 || sent != attachment.sent {
                (attachment.sent, attachment.descriptor) = (sent, descriptor);
                plan.write(start, entry.to_device(start), bytes);
            }
        };
        match descriptor {
            None => send(at, &value.0.to_ne_bytes(), value.0),
            Some(descriptor) => {
                let bytes = descriptor_with(descriptor, at, value, memory);
                send(descriptor.start, &bytes, fingerprint(at, &bytes));
            }
        }
    }

    /// Lowers the counter, or zeroes it. At zero the device's copy gets the host's value and bounds back.
    pub(crate) fn detach(
        &mut self,
        holder: EntryId,
        at: HostAddr,
        finalize: bool,
        memory: &impl Memory,
        plan: &mut Plan,
    ) {
        let Some(attachment) = self.attachments.get_mut(&at) else { return };
        attachment.count = if finalize { 0 } else { attachment.count - 1 };
        if attachment.count == 0 {
            let descriptor = self.attachments.remove(&at).and_then(|attachment| attachment.descriptor);
            let entry = &mut self.entries[holder];
            entry.sent = 0;
            let value = memory.read_host_pointer(at).untranslated();
            match descriptor {
                None => plan.write_pointer(at, entry.to_device(at), value),
                Some(whole) => {
                    plan.write(whole.start, entry.to_device(whole.start), &descriptor_with(whole, at, value, memory))
                }
            }
        }
    }

    #[inline]
    pub(crate) fn copy_to_device(&self, id: EntryId, section: HostRange, model: Model, plan: &mut Plan) {
        self.copy(id, section, model, plan, |host, device| Step::ToDevice { host, device });
    }

    #[inline]
    pub(crate) fn copy_to_host(&self, id: EntryId, section: HostRange, model: Model, plan: &mut Plan) {
        self.copy(id, section, model, plan, |host, device| Step::ToHost { host, device });
    }

    /// OpenMP leaves an attached pointer as it is on both sides. OpenACC copies it like any other bytes.
    #[inline(always)]
    fn copy(
        &self,
        id: EntryId,
        section: HostRange,
        model: Model,
        plan: &mut Plan,
        step: impl Fn(HostRange, DeviceAddr) -> Step,
    ) {
        let entry = &self.entries[id];
        let step = |piece: HostRange| step(piece, entry.to_device(piece.start));
        if entry.ever_attached && model == Model::OpenMp {
            self.around_attached(section, |piece| plan.push(step(piece)));
        } else {
            plan.push(step(section));
        }
    }
}
