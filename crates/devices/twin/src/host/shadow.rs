//! Makes host function pointers and virtual calls work in the twin.
//!
//! Host-compiled code calls a pointer as it is. So the twin gets pages at the host's own addresses: code that jumps from
//! each `indirect` function to the twin's version, and a copy of the host's vtables. Every other host function traps.

use device::{Error, Result, Transfer};
use map::{DeviceAddr, HostAddr, HostRange};
use sys::arch::jumps::{self, FAR_JUMP_BYTES, NEAR_JUMP_BYTES};
use sys::host_memory;
use sys::loaded::Object;

use super::stream::TwinStream;
use crate::protocol::{Reply, Request};
use sys::functions::Functions;

/// An object without `indirect` functions has no virtual call that can succeed. Its vtables are copied only so that
/// the call, rather than the load before it, is what is reported, and only if that is cheap.
const MOST_NEEDLESS_BYTES: usize = 1 << 20;
const TRAMPOLINE_SEARCH_STEP: usize = 64 << 20;

/// The pages that one object has had made in the twin.
#[derive(Default)]
pub struct Shadow {
    pages: Vec<HostRange>,
}

impl Shadow {
    /// `indirect` is sorted, and pairs the object's functions with the twin's. The twin's object lies `shift` above the host's.
    pub fn install(
        &mut self,
        object: &Object,
        shift: usize,
        indirect: &[(HostAddr, DeviceAddr)],
        stream: &mut TwinStream,
    ) -> Result<()> {
        if !indirect.is_empty() {
            self.install_jumps(object, indirect, stream)?;
        }
        for (range, _) in object.segments(libc::PT_GNU_RELRO) {
            if range.len > 0 && (range.len <= MOST_NEEDLESS_BYTES || !indirect.is_empty()) {
                // lld rounds the range up past what is loaded.
                let loaded = object.segments(libc::PT_LOAD).map(|(segment, _)| segment.intersection(range));
                let pages = range.whole_pages();
                let mut bytes = vec![0; pages.len];
                for part in loaded.filter(|part| !part.is_empty()) {
                    // SAFETY: the range lies in a loaded object.
                    bytes[part.start.offset_from(pages.start)..][..part.len]
                        .copy_from_slice(&unsafe { host_memory::bytes(part) });
                }
                // A vtable leads to the twin's type information, whose own pointers work there. UBSan follows them.
                for word in bytes.as_chunks_mut::<8>().0 {
                    let pointer = usize::from_ne_bytes(*word);
                    if range.contains(HostAddr(pointer)) {
                        *word = pointer.wrapping_add(shift).to_ne_bytes();
                    }
                }
                if !self.map(pages, &bytes, libc::PROT_READ, stream)? && !indirect.is_empty() {
                    return Err(layouts_collide());
                }
            }
        }
        Ok(())
    }

    fn install_jumps(
        &mut self,
        object: &Object,
        indirect: &[(HostAddr, DeviceAddr)],
        stream: &mut TwinStream,
    ) -> Result<()> {
        let trampolines = self.map_trampolines(object, indirect, stream)?;
        let functions = Functions::of(object);
        let reach = |function: HostAddr| function.span(NEAR_JUMP_BYTES).whole_pages();
        let mut index = 0;
        for run in indirect.chunk_by(|(left, _), (right, _)| reach(*right).start <= reach(*left).end()) {
            let pages = HostRange::between(reach(run[0].0).start, reach(run[run.len() - 1].0).end());
            let mut code = vec![jumps::TRAP; pages.len];
            for &(function, _) in run {
                let next = indirect.get(index + 1).map_or(usize::MAX, |(next, _)| next.offset_from(function));
                let room = functions.at(function).map_or(next, |extent| extent.len.min(next));
                let jump = trampolines.and_then(|first| jumps::near_jump(function.0, first.0 + index * FAR_JUMP_BYTES));
                let at = &mut code[function.offset_from(pages.start)..];
                match jump {
                    Some(jump) if room >= jump.len() => at[..jump.len()].copy_from_slice(&jump),
                    _ => at[0] = jumps::SLOW_JUMP,
                }
                index += 1;
            }
            if !self.map(pages, &code, libc::PROT_READ | libc::PROT_EXEC, stream)? {
                return Err(layouts_collide());
            }
        }
        Ok(())
    }

    /// The twin's functions are too far away for a short jump, so each goes through a long one below the object.
    fn map_trampolines(
        &mut self,
        object: &Object,
        indirect: &[(HostAddr, DeviceAddr)],
        stream: &mut TwinStream,
    ) -> Result<Option<HostAddr>> {
        let code: Vec<u8> = indirect.iter().flat_map(|(_, own)| jumps::far_jump(own.0)).collect();
        for step in 1..=16 {
            let pages = object.extent().start.minus(step * TRAMPOLINE_SEARCH_STEP).span(code.len()).whole_pages();
            if self.map(pages, &code, libc::PROT_READ | libc::PROT_EXEC, stream)? {
                return Ok(Some(pages.start));
            }
        }
        Ok(None)
    }

    /// False if the twin has something there.
    fn map(
        &mut self,
        pages: HostRange,
        bytes: &[u8],
        protection: libc::c_int,
        stream: &mut TwinStream,
    ) -> Result<bool> {
        let (start, len) = (pages.start.0 as u64, pages.len as u64);
        if !matches!(stream.ask(Request::Map { start, len })?, Reply::Done { .. }) {
            return Ok(false);
        }
        self.pages.push(pages);
        stream.write(pages.start.untranslated(), bytes)?;
        stream.demand(Request::Protect { start, len, protection: protection as u64 }).map(|()| true)
    }

    pub fn remove(self, stream: &mut TwinStream) -> Result<()> {
        self.pages
            .iter()
            .try_for_each(|pages| stream.demand(Request::Unmap { start: pages.start.0 as u64, len: pages.len as u64 }))
    }
}

fn layouts_collide() -> Error {
    Error::new("the twin has memory of its own where the host has `indirect` functions").help("run the program again")
}
