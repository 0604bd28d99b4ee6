//! The blocks that the program has on one device.

use std::collections::BTreeMap;

use map::DeviceAddr;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Map,
    /// `omp_target_alloc` or `acc_malloc`. The program may map data onto such a block, at the same address.
    Program,
}

struct Block {
    len: usize,
    /// The row that allocated it, if it is an array of the program's.
    row: Option<u32>,
    is_exposed: bool,
}

#[derive(Default)]
pub struct Memory {
    blocks: BTreeMap<(Owner, DeviceAddr), Block>,
    in_use: u64,
}

impl Memory {
    pub fn in_use(&self) -> u64 {
        self.in_use
    }

    pub fn add(&mut self, owner: Owner, start: DeviceAddr, len: usize, row: Option<u32>) {
        self.remove(owner, start);
        self.blocks.insert((owner, start), Block { len, row, is_exposed: false });
        self.in_use += len as u64;
    }

    /// Returns the block's row.
    pub fn remove(&mut self, owner: Owner, start: DeviceAddr) -> Option<u32> {
        let block = self.blocks.remove(&(owner, start))?;
        self.in_use -= block.len as u64;
        block.row
    }

    fn mapped_at(&mut self, addr: DeviceAddr) -> Option<&mut Block> {
        let (&(_, start), block) = self.blocks.range_mut(..=(Owner::Map, addr)).next_back()?;
        (addr.offset_from(start) < block.len).then_some(block)
    }

    pub fn expose(&mut self, addr: DeviceAddr) {
        self.mapped_at(addr).into_iter().for_each(|block| block.is_exposed = true);
    }

    /// Whether the program knows this address, so that MPI or a vendor's library may use the memory unseen.
    pub fn is_exposed(&mut self, addr: DeviceAddr) -> bool {
        self.mapped_at(addr).is_none_or(|block| block.is_exposed)
    }
}
