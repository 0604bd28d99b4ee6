//! The functions that the driver gives device code: `malloc`, `free` and `vprintf`.

use std::sync::atomic::Ordering::Relaxed;

use super::access::Memory;
use super::registers::Registers;
use super::{Launch, Step, fault, members, printf};
use crate::code::{Operand, Reg};
use crate::context::Context;
use crate::error::Error;
use crate::limits::WARP_SIZE;
use crate::link::Builtin;
use crate::memory::{self, Kind};

const HEAP_ALIGN: u64 = 16;

pub fn call(
    builtin: Builtin,
    arguments: &[Operand],
    (result, site): (Reg, usize),
    registers: &mut Registers,
    memory: &mut Memory,
    launch: &Launch,
) -> Step {
    let mut results = [0; WARP_SIZE];
    // The detector must find the blocks that are about to be freed.
    memory.view.read_log(registers.scratch);
    for lane in members(registers.active) {
        let argument = |index: usize| arguments.get(index).map_or(0, |&operand| registers.lane(operand, lane));
        match builtin {
            Builtin::Malloc => results[lane] = malloc(&launch.context, argument(0)).unwrap_or(0),
            Builtin::Free => {
                free(&launch.context, argument(0), lane)?;
                memory.view.release(argument(0));
                launch.detector.iter().for_each(|detector| detector.forget(argument(0)));
            }
            Builtin::Vprintf => {
                let mut read = |address, ty| memory.read(address, ty, site, lane);
                results[lane] = printf::print(argument(0), argument(1), &mut read, &launch.output)? as u64;
            }
        }
    }
    registers.set_alike(result, &results);
    Ok(())
}

fn heap_share(size: u64) -> Option<u64> {
    size.max(1).checked_next_multiple_of(HEAP_ALIGN)
}

fn malloc(context: &Context, size: u64) -> Option<u64> {
    let (share, limit) = (heap_share(size)?, context.heap_limit.load(Relaxed));
    context
        .heap_used
        .try_update(Relaxed, Relaxed, |used| used.checked_add(share).filter(|&used| used <= limit))
        .ok()?;
    let region = memory::allocate(context.owner, Kind::Heap, size, HEAP_ALIGN);
    region.inspect_err(|_| _ = context.heap_used.fetch_sub(share, Relaxed)).ok().map(|region| region.start)
}

fn free(context: &Context, address: u64, lane: usize) -> Step {
    match memory::find(address)
        .filter(|region| (region.start, region.kind, region.owner) == (address, Kind::Heap, context.owner))
    {
        Some(region) if memory::release(&region) => {
            _ = context.heap_used.fetch_sub(heap_share(region.size).unwrap_or(0), Relaxed)
        }
        _ if address == 0 => {}
        _ => {
            let text = format!("free of {address:#x}, which is not a live block from malloc");
            return fault(Error::IllegalAddress, Some(lane), text);
        }
    }
    Ok(())
}
