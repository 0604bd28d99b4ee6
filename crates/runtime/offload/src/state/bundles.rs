//! One block for all that a construct maps, for a tool that needs `ONE_BLOCK_PER_CONSTRUCT`.
//!
//! Tools that were written for libgomp expect one allocation for each construct, with its data side by side, and one
//! free when the last of that has left. Without a tool each item has a block of its own, which is free sooner.

use std::collections::BTreeMap;

use device::Result;
use map::{Align, Allocation, Block, Clause, DeviceAddr, HostAddr, Map, Request};

/// Host-compiled code may count on as much alignment as the host's copy has, up to a cache line.
const MOST_HOST_ALIGN: Align = Align(6);

struct Bundle {
    block: Block,
    len: usize,
    live_pieces: usize,
}

/// By the address of their first piece.
#[derive(Default)]
pub(crate) struct Bundles(BTreeMap<DeviceAddr, Bundle>);

/// The bundles of one construct. There are several only if the room that it expected to need runs out.
pub(crate) struct Bundling {
    room: usize,
    used: usize,
    /// Where each starts, and how much data it has.
    pub made: Vec<(DeviceAddr, usize)>,
}

impl Bundling {
    /// Leaves room for those of `clauses` that are not on the device yet.
    #[cold]
    pub fn new(map: &Map, clauses: &[Clause]) -> Box<Self> {
        let sections = clauses.iter().filter_map(Clause::section).filter(|section| !section.is_empty());
        let absent = sections.filter(|&section| map.entry_overlapping(section).is_none());
        let room =
            absent.map(|section| section.len.saturating_add(MOST_HOST_ALIGN.bytes())).fold(0, usize::saturating_add);
        Box::new(Self { room: room.min(isize::MAX as usize), used: 0, made: Vec::new() })
    }
}

impl Bundles {
    #[cold]
    pub fn allocate(
        &mut self,
        bundling: &mut Bundling,
        request: Request,
        allocate: impl FnOnce(Request) -> Result<Option<Allocation>>,
    ) -> Result<Option<Allocation>> {
        let Request { host, align, .. } = request;
        let align = align.max(MOST_HOST_ALIGN.min(Align(host.start.0.trailing_zeros() as u8)));
        let piece = |addr| Allocation { block: Block { base: addr, len: host.len as u64 }, addr };
        if let Some((start, data_len)) = bundling.made.last_mut()
            && let Some(bundle) = self.0.get_mut(start)
        {
            let padding = host.start.0.wrapping_sub(start.0 as usize + bundling.used) & (align.bytes() - 1);
            let offset = bundling.used + padding;
            if offset + host.len <= bundle.len {
                (bundling.used, *data_len) = (offset + host.len, *data_len + host.len);
                bundle.live_pieces += 1;
                return Ok(Some(piece(start.plus(offset))));
            }
        }
        let room = std::mem::take(&mut bundling.room);
        let whole = match room > host.len {
            true => Request {
                host: HostAddr(host.start.0 & (align.bytes() - 1)).span(room),
                align: align.max(MOST_HOST_ALIGN),
                ..request
            },
            false => request,
        };
        let Some(Allocation { block, addr }) = allocate(whole)? else { return Ok(None) };
        self.0.insert(addr, Bundle { block, len: whole.host.len, live_pieces: 1 });
        bundling.used = host.len;
        bundling.made.push((addr, host.len));
        Ok(Some(piece(addr)))
    }

    /// What is free once `block` has left: itself, its whole bundle or nothing. The address is that which a tool knows.
    #[inline]
    pub fn release(&mut self, block: Block) -> Option<Allocation> {
        if self.0.is_empty() { Some(Allocation { block, addr: block.base }) } else { self.release_piece(block) }
    }

    #[cold]
    fn release_piece(&mut self, block: Block) -> Option<Allocation> {
        match self.0.range_mut(..=block.base).next_back() {
            Some((&addr, bundle)) if block.base.offset_from(addr) < bundle.len => {
                bundle.live_pieces -= 1;
                let last = if bundle.live_pieces == 0 { self.0.remove(&addr) } else { None };
                last.map(|bundle| Allocation { block: bundle.block, addr })
            }
            _ => Some(Allocation { block, addr: block.base }),
        }
    }
}
