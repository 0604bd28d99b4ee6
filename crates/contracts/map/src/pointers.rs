//! The second round of entering: the clauses that only look at what is mapped, and the pointers that lead to it.

use std::hash::{DefaultHasher, Hasher};

use smallvec::SmallVec;

use crate::clause::is_part_of_descriptor;
use crate::descriptor;
use crate::enter::Entering;
use crate::entries::EntryId;
use crate::region::Held;
use crate::{
    Clause, DeviceAddr, EntryOrigin, HostAddr, HostRange, Map, MapError, Memory, Model, Motion, Note, POINTER_BYTES,
    Plan,
};

/// A change that waits until the construct can no longer fail.
pub(crate) enum PointerChange {
    /// `value` is `None` when the target is absent and the pointer is to stay as it is.
    Attach {
        holder: EntryId,
        at: HostAddr,
        value: Option<DeviceAddr>,
        descriptor: Option<HostRange>,
    },
    Sent {
        holder: EntryId,
        hash: u64,
    },
}

pub(crate) type PointerChanges = SmallVec<[PointerChange; 4]>;

/// Tells whether a translated descriptor is the one that was last sent.
pub(crate) fn fingerprint(at: HostAddr, bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write_usize(at.0);
    hasher.write(bytes);
    hasher.finish()
}

impl Map {
    #[inline]
    pub(crate) fn apply(
        &mut self,
        changes: &[PointerChange],
        memory: &impl Memory,
        plan: &mut Plan,
        mut attached: impl FnMut(Held, HostAddr),
    ) {
        for change in changes {
            match *change {
                PointerChange::Attach { holder, at, value, descriptor } => {
                    self.attach(holder, at, value, descriptor, memory, plan);
                    attached(Held::new(&self.entries, holder), at);
                }
                PointerChange::Sent { holder, hash } => self.entries[holder].sent = hash,
            }
        }
    }

    /// The device's version of a pointer whose section starts `bias` bytes on.
    pub(crate) fn translate(&self, value: HostAddr, bias: usize) -> Option<DeviceAddr> {
        if value.is_null() {
            return Some(DeviceAddr::NULL);
        }
        self.entry_at(value.plus(bias)).map(|entry| entry.to_device(value))
    }

    /// The same, also for a pointer just past the end of its array.
    fn translate_or_end(&self, value: HostAddr, bias: usize) -> Option<DeviceAddr> {
        self.translate(value, bias).or_else(|| self.translate(value, bias.wrapping_sub(1)))
    }

    pub(crate) fn holder_of(&self, at: HostAddr) -> Option<EntryId> {
        self.entries.at(at).filter(|&id| self.entries[id].host.covers(at.span(POINTER_BYTES)))
    }
}

impl<M: Memory> Entering<'_, M> {
    pub fn translate_all(&mut self, changes: &mut PointerChanges) -> Result<(), MapError> {
        let clauses = self.construct.clauses;
        for (index, clause) in clauses.iter().enumerate() {
            self.addresses[index] = match *clause {
                Clause::Data { section, .. } if section.is_empty() => self.hold_if_present(section)?,
                Clause::IfPresent { section } => self.hold_if_present(section)?,
                Clause::UseDevice { addr, optional } => self.use_device(addr, optional)?,
                Clause::Descriptor { section, .. } => {
                    let is_inside = |clause: &&Clause| matches!(clause, Clause::Pointer { at, .. } | Clause::AlwaysPointer { at, .. } if section.contains(*at));
                    let inside = clauses[index + 1..].iter().take_while(is_inside).count();
                    if inside == 0 && self.attaches_in(section) {
                        // It goes with its pointer.
                        continue;
                    }
                    self.send_translated(section, &clauses[index + 1..][..inside], changes)?
                }
                Clause::Pointer { at, .. } | Clause::AlwaysPointer { at, .. } => {
                    if is_part_of_descriptor(clauses, index, at) {
                        self.map.translate(at, 0).unwrap_or_default()
                    } else {
                        self.send_translated(at.span(POINTER_BYTES), std::slice::from_ref(clause), changes)?
                    }
                }
                Clause::Attach { at, bias, optional } => self.plan_attach(at, bias, optional, changes)?,
                _ => continue,
            };
        }
        Ok(())
    }

    fn hold_if_present(&mut self, section: HostRange) -> Result<DeviceAddr, MapError> {
        let Some(id) = self.map.entries.overlapping_again(section.or_first_byte()) else {
            return Ok(section.start.untranslated());
        };
        let entry = &self.map.entries[id];
        if !entry.host.covers(section) {
            return Err(MapError::PartialOverlap { section, neighbour: entry.into() });
        }
        let address = entry.to_device(section.start);
        self.hold(id, section, Motion::NONE);
        Ok(address)
    }

    fn use_device(&mut self, addr: HostAddr, optional: bool) -> Result<DeviceAddr, MapError> {
        match self.map.translate_or_end(addr, 0) {
            Some(address) => Ok(address),
            None if optional => Ok(addr.untranslated()),
            None if self.construct.model == Model::OpenAcc => Err(MapError::NotPresent(addr.span(1))),
            // OpenMP takes it for a device address already.
            None => {
                self.plan.note(|| Note::Absent(addr.span(1)));
                Ok(addr.untranslated())
            }
        }
    }

    /// Sends a descriptor or a lone pointer in one piece, so that a running kernel never sees a host address in it.
    /// One that is there already is sent again only if it has changed, as it has when its array was reallocated.
    fn send_translated(
        &mut self,
        section: HostRange,
        pointers: &[Clause],
        changes: &mut PointerChanges,
    ) -> Result<DeviceAddr, MapError> {
        let holder = self.map.entries.at(section.start).ok_or(MapError::HolderNotPresent(section.start))?;
        let entry = &self.map.entries[holder];
        let (address, is_new) = (entry.to_device(section.start), entry.born == self.serial);
        let always = pointers.iter().any(|pointer| matches!(pointer, Clause::AlwaysPointer { .. }));
        // A lone pointer inside the program's own data is the program's to keep up.
        let is_ours = entry.origin == EntryOrigin::Compiler || section.len > POINTER_BYTES;
        let is_set =
            |pointer: &Clause| pointer.section().is_some_and(|at| !self.memory.read_host_pointer(at.start).is_null());
        if !(is_new
            || always
            || is_ours && pointers.iter().any(is_set) && self.map.attached_in(section).next().is_none())
        {
            return Ok(address);
        }
        let mut bytes: SmallVec<[u8; 160]> = SmallVec::from_elem(0, section.len);
        self.memory.read_host(section.start, &mut bytes);
        for pointer in pointers {
            let (at, bias, optional) = match *pointer {
                Clause::Pointer { at, bias, optional } => (at, bias, optional),
                Clause::AlwaysPointer { at, bias } => (at, bias, true),
                _ => continue,
            };
            let value = self.memory.read_host_pointer(at);
            let translated = match self.map.translate_or_end(value, bias) {
                Some(translated) => translated,
                None if optional || self.may_be_absent(value.plus(bias)) => value.untranslated(),
                None if !is_new => return Ok(address),
                None => return Err(MapError::TargetNotPresent { at, target: value.plus(bias) }),
            };
            let offset = at.offset_from(section.start);
            if let Some(slot) = bytes.get_mut(offset..offset + POINTER_BYTES) {
                slot.copy_from_slice(&translated.0.to_ne_bytes());
            }
        }
        let hash = fingerprint(section.start, &bytes);
        if is_new || always || hash != entry.sent {
            self.plan.write(section.start, address, &bytes);
            changes.push(PointerChange::Sent { holder, hash });
        }
        Ok(address)
    }

    fn plan_attach(
        &mut self,
        at: HostAddr,
        bias: usize,
        optional: bool,
        changes: &mut PointerChanges,
    ) -> Result<DeviceAddr, MapError> {
        let is_acc = self.construct.model == Model::OpenAcc;
        let Some(holder) = self.map.holder_of(at) else {
            return if is_acc { Err(MapError::HolderNotPresent(at)) } else { Ok(DeviceAddr::NULL) };
        };
        let pointer = self.memory.read_host_pointer(at);
        let value = match self.map.translate(pointer, bias) {
            Some(value) => Some(value),
            None if self.map.attachments.contains_key(&at) => None,
            None if optional || !(is_acc || self.is_region) || self.may_be_absent(pointer.plus(bias)) => {
                Some(pointer.untranslated())
            }
            None => return Err(MapError::TargetNotPresent { at, target: pointer.plus(bias) }),
        };
        let descriptor = descriptor::of_pointer(at, self.construct.clauses, self.map.entries[holder].host, self.memory);
        changes.push(PointerChange::Attach { holder, at, value, descriptor });
        Ok(self.map.entries[holder].to_device(at))
    }

    /// Whether a clause of this construct names `target` without putting it on the device.
    #[cold]
    fn may_be_absent(&self, target: HostAddr) -> bool {
        self.construct.clauses.iter().any(|clause| match *clause {
            Clause::Data { section, .. } => section.is_empty() && section.start == target,
            Clause::IfPresent { section } => section.start == target,
            _ => false,
        })
    }
}
