//! Pools a device's memory, because drivers allocate slowly and fresh pages are slow to touch.
//!
//! Small blocks are cut from slabs, one size to a slab. Large ones come from the back end, and are kept for reuse
//! until there are too many or an allocation fails. A GPU's pool stays small, because libraries and other processes
//! allocate there too, and cannot ask for it back.

use std::collections::BTreeSet;

use device::{Layout, Result};
use map::{Allocation, Block, DeviceAddr, Lifetime, Request};

const LINE: u64 = 64;
const PAGE: u64 = 4096;
/// The alignment that every back end gives.
const BACKEND_ALIGN: u64 = 256;
const LARGEST_SMALL: u64 = 32 << 10;
const SLAB: u64 = 256 << 10;
/// On the twin, spare large blocks may add up to this, or to the most that has been in use if that is more.
const LEAST_SPARE_LIMIT: u64 = 256 << 20;
/// What a GPU's pool keeps of large blocks, and of slabs that are wholly spare.
const GPU_SPARE_LARGE: u64 = 64 << 20;
const GPU_SPARE_SMALL: u64 = 64 << 20;

/// Where the heap gets its memory.
pub(crate) trait Source {
    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>>;
    fn release(&self, block: Block);
}

#[derive(Default)]
pub(crate) struct Heap {
    layout: Layout,
    /// The most that may be in use at once.
    limit: u64,
    /// Spare small blocks, by size in lines.
    small: Vec<Vec<DeviceAddr>>,
    slabs: Vec<(DeviceAddr, u64)>,
    spare_large: BTreeSet<(u64, DeviceAddr)>,
    spare_large_bytes: u64,
    /// Empty slabs are looked for when the spare bytes that are not in large blocks pass this.
    spare_small_limit: u64,
    bump: BumpAllocator,
    in_use: u64,
    most_in_use: u64,
    /// Everything that is ours, in use or not.
    reserved: u64,
}

impl Heap {
    pub fn new(layout: Layout, limit: u64) -> Self {
        Self {
            layout,
            limit,
            small: vec![Vec::new(); (LARGEST_SMALL / LINE) as usize + 1],

            spare_small_limit: if layout == Layout::Packed { GPU_SPARE_SMALL } else { u64::MAX },
            ..Self::default()
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.layout == Layout::Guarded
    }

    pub fn in_use(&self) -> u64 {
        self.in_use
    }

    /// What the back end counts as taken, but is free for the program.
    pub fn spare(&self) -> u64 {
        self.reserved - self.in_use
    }

    #[inline]
    pub fn allocate(&mut self, request: Request, source: &impl Source) -> Result<Option<Allocation>> {
        let (host, len, align) = (request.host.start.0 as u64, request.host.len as u64, request.align.bytes() as u64);
        if len > self.limit.saturating_sub(self.in_use) {
            return Ok(None);
        }
        let allocation = match self.layout {
            Layout::Guarded => self.take_guarded(request, source)?,
            Layout::Packed if request.lifetime == Lifetime::Kernel && len + align <= BumpAllocator::LARGEST => {
                match self.take_bumped(host, len, align, source)? {
                    None => self.take_congruent(host, len, align, source)?,
                    taken => taken,
                }
            }
            Layout::Packed => self.take_congruent(host, len, align, source)?,
            Layout::LikeHost => {
                self.take_congruent(host, len, align.max(if len > LARGEST_SMALL { PAGE } else { LINE }), source)?
            }
        };
        if let Some(allocation) = allocation {
            self.in_use += allocation.block.len;
            self.most_in_use = self.most_in_use.max(self.in_use);
        }
        Ok(allocation)
    }

    #[inline]
    pub fn release(&mut self, block: Block, source: &impl Source) {
        self.in_use -= block.len;
        if self.bump.release(block.base) {
        } else if self.layout == Layout::Guarded {
            self.give_back(block, source);
        } else if block.len <= LARGEST_SMALL {
            self.small[(block.len / LINE) as usize].push(block.base);
            if self.spare() - self.spare_large_bytes > self.spare_small_limit {
                self.trim_small(source);
            }
        } else {
            self.release_large(block, source);
        }
    }

    fn release_large(&mut self, block: Block, source: &impl Source) {
        let limit =
            if self.layout == Layout::Packed { GPU_SPARE_LARGE } else { self.most_in_use.max(LEAST_SPARE_LIMIT) };
        if block.len > limit {
            return self.give_back(block, source);
        }
        if self.spare_large_bytes + block.len > limit {
            // What has been lying here is of sizes that the program no longer asks for.
            self.trim_large(source);
        }
        self.spare_large.insert((block.len, block.base));
        self.spare_large_bytes += block.len;
    }

    /// Gives back every spare large block and every slab that is wholly spare.
    pub fn trim(&mut self, source: &impl Source) {
        self.trim_large(source);
        self.trim_small(source);
    }

    #[cold]
    fn trim_small(&mut self, source: &impl Source) {
        self.small.iter_mut().for_each(|spare| spare.sort_unstable());
        for (base, size) in std::mem::take(&mut self.slabs) {
            let spare = &mut self.small[(size / LINE) as usize];
            let [from, until] = [base, base.plus(SLAB as usize)].map(|edge| spare.partition_point(|&addr| addr < edge));
            if (until - from) as u64 == SLAB / size {
                spare.drain(from..until);
                self.give_back(Block { base, len: SLAB }, source);
            } else {
                self.slabs.push((base, size));
            }
        }
        if self.layout == Layout::Packed {
            // What is left lies between live blocks. The next look comes when enough more is spare, or half of the rest.
            let left = self.spare() - self.spare_large_bytes;
            let in_slabs = (self.slabs.len() as u64 * SLAB).saturating_sub(left);
            self.spare_small_limit = GPU_SPARE_SMALL.max(left + GPU_SPARE_SMALL.min(in_slabs / 2));
        }
    }

    fn trim_large(&mut self, source: &impl Source) {
        for (len, base) in std::mem::take(&mut self.spare_large) {
            self.give_back(Block { base, len }, source);
        }
        self.spare_large_bytes = 0;
    }

    fn give_back(&mut self, block: Block, source: &impl Source) {
        self.reserved -= block.len;
        source.release(block);
    }

    /// A block with room for `len` bytes at an address that equals `host` modulo `modulus`.
    #[inline]
    fn take_congruent(
        &mut self,
        host: u64,
        len: u64,
        modulus: u64,
        source: &impl Source,
    ) -> Result<Option<Allocation>> {
        let need = len + if modulus <= LINE { host & (modulus - 1) } else { modulus - 1 };
        let len = rounded(need);
        let base = if len <= LARGEST_SMALL { self.take_small(len, source)? } else { self.take_large(len, source)? };
        Ok(base.map(|base| {
            let addr = DeviceAddr(base.0 + (host.wrapping_sub(base.0) & (modulus - 1)));
            Allocation { block: Block { base, len }, addr }
        }))
    }

    #[inline]
    fn take_small(&mut self, size: u64, source: &impl Source) -> Result<Option<DeviceAddr>> {
        let class = (size / LINE) as usize;
        if self.small[class].is_empty()
            && let Some(base) = self.take_fresh(SLAB, source)?
        {
            self.slabs.push((base, size));
            self.small[class].extend((0..SLAB / size).rev().map(|index| DeviceAddr(base.0 + index * size)));
        }
        Ok(self.small[class].pop())
    }

    fn take_large(&mut self, len: u64, source: &impl Source) -> Result<Option<DeviceAddr>> {
        match self.spare_large.range((len, DeviceAddr::NULL)..(len + 1, DeviceAddr::NULL)).next().copied() {
            Some(spare) => {
                self.spare_large.remove(&spare);
                self.spare_large_bytes -= len;
                Ok(Some(spare.1))
            }
            None => self.take_fresh(len, source),
        }
    }

    #[cold]
    fn take_fresh(&mut self, len: u64, source: &impl Source) -> Result<Option<DeviceAddr>> {
        let mut base = source.allocate(len)?;
        if base.is_none() {
            self.trim(source);
            base = source.allocate(len)?;
        }
        self.reserved += base.map_or(0, |_| len);
        Ok(base)
    }

    /// The data ends as near to the guard page after it as its alignment allows.
    fn take_guarded(&mut self, request: Request, source: &impl Source) -> Result<Option<Allocation>> {
        let (host, data, align) = (request.host.start.0 as u64, request.host.len as u64, request.align.bytes() as u64);
        // Host-compiled code may count on as much alignment as the host's copy has.
        let align = if host == 0 { align } else { align.max(1 << host.trailing_zeros().min(6)) };
        let len = (data + align - 1).next_multiple_of(PAGE);
        Ok(self.take_fresh(len, source)?.map(|base| {
            let last_start = base.0 + len - data;
            Allocation {
                block: Block { base, len },
                addr: DeviceAddr(last_start - (last_start.wrapping_sub(host) & (align - 1))),
            }
        }))
    }

    #[inline]
    fn take_bumped(&mut self, host: u64, len: u64, align: u64, source: &impl Source) -> Result<Option<Allocation>> {
        if self.bump.base.is_null() {
            self.bump.base = self.take_fresh(BumpAllocator::BYTES, source)?.unwrap_or_default();
        }
        let addr =
            if self.bump.base.is_null() || align > BACKEND_ALIGN { None } else { self.bump.take(host, len, align) };
        Ok(addr.map(|addr| Allocation { block: Block { base: addr, len }, addr }))
    }
}

/// Sizes step by a line at first, and then by an eighth or a thirty-second, so that blocks are reused and little is lost.
#[inline]
fn rounded(len: u64) -> u64 {
    let step = match len {
        ..=512 => LINE,
        513..=LARGEST_SMALL => len.next_power_of_two() / 8,
        _ => (len.next_power_of_two() / 32).clamp(PAGE, 2 << 20),
    };
    (len.max(1) + step - 1) & !(step - 1)
}

/// Hands out consecutive addresses for data that soon leaves. A page starts afresh when all of its blocks have left.
#[derive(Default)]
struct BumpAllocator {
    base: DeviceAddr,
    live: [u32; Self::PAGES],
    page: usize,
    used: u64,
}

impl BumpAllocator {
    const PAGES: usize = 32;
    const PAGE_BYTES: u64 = 64 << 10;
    const BYTES: u64 = Self::PAGES as u64 * Self::PAGE_BYTES;
    const LARGEST: u64 = 8 << 10;

    #[inline]
    fn take(&mut self, host: u64, len: u64, align: u64) -> Option<DeviceAddr> {
        if self.used + len + align > Self::PAGE_BYTES {
            self.page = self.live.iter().position(|&live| live == 0)?;
            self.used = 0;
        }
        let start = self.used + (host.wrapping_sub(self.used) & (align - 1));
        self.used = start + len;
        self.live[self.page] += 1;
        Some(DeviceAddr(self.base.0 + self.page as u64 * Self::PAGE_BYTES + start))
    }

    /// False if the block is not from here.
    #[inline]
    fn release(&mut self, addr: DeviceAddr) -> bool {
        let page = addr.offset_from(self.base) / Self::PAGE_BYTES as usize;
        let Some(live) = self.live.get_mut(page).filter(|_| !self.base.is_null()) else { return false };
        *live -= 1;
        if *live == 0 && page == self.page {
            self.used = 0;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use map::{Align, HostAddr};
    use std::cell::Cell;

    /// A device of `capacity` bytes that never hands out an address twice.
    struct Bump {
        next: Cell<u64>,
        free: Cell<u64>,
    }

    impl Source for Bump {
        fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
            let Some(free) = self.free.get().checked_sub(len) else { return Ok(None) };
            self.free.set(free);
            Ok(Some(DeviceAddr(self.next.replace(self.next.get() + len.next_multiple_of(PAGE)))))
        }

        fn release(&self, block: Block) {
            self.free.set(self.free.get() + block.len);
        }
    }

    fn device(capacity: u64) -> Bump {
        Bump { next: Cell::new(1 << 40), free: Cell::new(capacity) }
    }

    fn request(host: usize, len: usize, align: u8, lifetime: Lifetime) -> Request {
        Request { host: HostAddr(host).span(len), align: Align(align), lifetime }
    }

    #[test]
    fn live_blocks_are_disjoint_and_congruent_with_the_host() {
        for layout in [Layout::LikeHost, Layout::Packed, Layout::Guarded] {
            let (mut heap, device) = (Heap::new(layout, u64::MAX), device(1 << 40));
            let mut live: Vec<(Allocation, usize)> = Vec::new();
            for step in 1..3000usize {
                let mixed = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
                let lifetime = if step % 2 == 0 { Lifetime::Kernel } else { Lifetime::Open };
                let request = request(mixed, 1 + mixed % (1 << (step % 19)), (step % 14) as u8, lifetime);
                let new = heap.allocate(request, &device).unwrap().unwrap();
                let end = new.addr.plus(request.host.len);
                assert_eq!(new.addr.0 as usize % request.align.bytes(), mixed % request.align.bytes());
                assert!(new.block.base <= new.addr && end.0 <= new.block.base.0 + new.block.len);
                assert!(live.iter().all(|(old, len)| end <= old.addr || old.addr.plus(*len) <= new.addr));
                live.push((new, request.host.len));
                if step % 3 > 0 {
                    heap.release(live.swap_remove(mixed % live.len()).0.block, &device);
                }
            }
            live.into_iter().for_each(|(allocation, _)| heap.release(allocation.block, &device));
            assert_eq!(heap.in_use(), 0);
        }
    }

    #[test]
    fn pooled_memory_is_given_back_when_the_device_is_full() {
        let (mut heap, device) = (Heap::new(Layout::Packed, u64::MAX), device(8 << 20));
        for len in [100, 5 << 20] {
            let pooled = heap.allocate(request(0, len, 3, Lifetime::Open), &device).unwrap().unwrap();
            heap.release(pooled.block, &device);
        }
        assert!(heap.allocate(request(0, 8 << 20, 3, Lifetime::Open), &device).unwrap().is_some());
    }

    #[test]
    fn a_gpus_pool_stays_small_whatever_has_been_freed() {
        const CAPACITY: u64 = 16 << 30;
        for (len, count) in [(10 << 30, 1), (20 << 20, 400), (16 << 10, 50_000)] {
            let (mut heap, device) = (Heap::new(Layout::Packed, u64::MAX), device(CAPACITY));
            let mut allocate = |_| heap.allocate(request(0, len, 3, Lifetime::Open), &device).unwrap().unwrap().block;
            let blocks: Vec<_> = (0..count).map(&mut allocate).collect();
            // Every slab keeps a live block until late.
            (0..count).for_each(|index| heap.release(blocks[index * 7919 % count], &device));
            assert!(CAPACITY - device.free.get() <= GPU_SPARE_LARGE, "{count} blocks of {len} bytes");
        }
    }

    #[test]
    fn a_kernels_small_temporaries_are_adjacent_and_reuse_their_addresses() {
        let (mut heap, device) = (Heap::new(Layout::Packed, u64::MAX), device(1 << 30));
        let mut launch = || {
            let pair = [0x1000, 0x5000].map(|host| heap.allocate(request(host, 24, 3, Lifetime::Kernel), &device));
            let pair = pair.map(|allocation| allocation.unwrap().unwrap());
            pair.iter().for_each(|allocation| heap.release(allocation.block, &device));
            pair.map(|allocation| allocation.addr)
        };
        let first = launch();
        assert_eq!(first[0].plus(24), first[1]);
        assert_eq!(launch(), first);
    }
}
