//! Where a loaded object's functions start, from its unwinding table.

use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};

use crate::loaded::Object;
use crate::{HostAddr, HostRange, host_memory};

/// The table survives `strip` because unwinding needs it.
pub struct Functions {
    starts: Vec<HostAddr>,
    code: Vec<HostRange>,
}

impl Functions {
    pub fn of(object: &Object) -> Self {
        let (header, _) = object.segments(libc::PT_GNU_EH_FRAME).next().unwrap_or_default();
        // SAFETY: it is a segment of a loaded object.
        let bytes = unsafe { host_memory::bytes(header) };
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.start.0 as u64);
        let parsed = EhFrameHdr::new(&bytes, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok();
        let table = parsed.as_ref().and_then(|parsed| parsed.table());
        let entries = table.iter().flat_map(|table| table.iter(&bases).map_while(Result::ok));
        let starts = entries.map(|(start, _)| HostAddr(start.pointer() as usize)).collect();
        let code = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_X != 0).map(|(range, _)| range);
        Self { starts, code: code.collect() }
    }

    /// The function that has the instruction at `addr`.
    pub fn holding(&self, addr: HostAddr) -> Option<HostRange> {
        let index = self.starts.partition_point(|&start| start <= addr).checked_sub(1)?;
        self.at(self.starts[index]).filter(|function| function.contains(addr))
    }

    /// The bytes from `start` to the next function, if a function is known to start there.
    pub fn at(&self, start: HostAddr) -> Option<HostRange> {
        let index = self.starts.binary_search(&start).ok()?;
        let end = self.code.iter().find(|code| code.contains(start))?.end();
        Some(HostRange::between(start, self.starts.get(index + 1).map_or(end, |&next| next.min(end))))
    }
}
