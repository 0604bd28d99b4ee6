//! A device's memory, between its back end and its map.

use std::sync::atomic::Ordering;

use device::{Error, MemoryUse, Result};
use events::Needs;
use map::{Align, Allocation, Block, DeviceAddr, HostAddr, Lifetime, Memory, Request};
use sys::{host_memory, lock};

use super::heap::Source;
use super::{Bundles, Bundling, DeviceState, Heap, LockedState};
use crate::clauses::snapshot::Snapshot;
use crate::transfer::Owner;

impl DeviceState {
    /// Memory that no entry owns. `None` when the device is full.
    pub fn allocate(&self, state: &mut LockedState, len: usize, align: usize) -> Result<Option<Allocation>> {
        self.backend.make_current()?;
        let request =
            Request { host: HostAddr::NULL.span(len), align: Align(align.ilog2() as u8), lifetime: Lifetime::Open };
        if len > isize::MAX as usize { Ok(None) } else { state.heap.allocate(request, self) }
    }

    #[inline]
    pub fn release_all(&self, state: &mut LockedState, blocks: &[Block]) {
        blocks.iter().for_each(|&block| self.release_block(&mut state.heap, &mut state.bundles, block));
    }

    #[inline]
    pub fn release_block(&self, heap: &mut Heap, bundles: &mut Bundles, block: Block) {
        if let Some(freed) = bundles.release(block) {
            heap.release(freed.block, self);
        }
    }

    /// How many bytes there are from `addr` on, if it lies in memory that the program has allocated.
    pub fn room_at(&self, addr: DeviceAddr) -> Option<usize> {
        let state = self.lock();
        let (&start, &(len, _)) = state.allocations.range(..=addr).next_back()?;
        len.checked_sub(addr.offset_from(start)).filter(|&room| room > 0)
    }

    /// Gives this thread's surplus back to the device. A GPU's driver first waits for every kernel, so the state must
    /// not be locked.
    #[inline]
    pub fn release_surplus(&self) {
        if self.has_surplus.load(Ordering::Relaxed) {
            self.release_surplus_of(Some(sys::sync::this_thread()));
        }
    }

    #[cold]
    fn release_surplus_of(&self, thread: Option<usize>) {
        let mut surplus = lock(&self.surplus);
        let blocks: Vec<_> = surplus.extract_if(.., |(owner, _)| thread.is_none_or(|it| it == *owner)).collect();
        self.has_surplus.store(!surplus.is_empty(), Ordering::Relaxed);
        drop(surplus);
        blocks.into_iter().filter(|_| !self.has_ended()).for_each(|(_, block)| self.backend.release(block));
    }

    pub fn trim(&self) {
        self.lock().heap.trim(self);
        self.release_surplus_of(None);
        self.backend.trim();
    }

    pub fn memory_use(&self) -> Result<MemoryUse> {
        let (device, state) = (self.backend.memory_use()?, self.lock());
        let free = (device.free + state.heap.spare()).min(self.capacity.saturating_sub(state.heap.in_use()));
        Ok(MemoryUse { total: self.capacity.min(device.total), free })
    }

    #[cold]
    pub fn out_of_memory(&self, shortfall: impl Into<map::Shortfall>) -> Error {
        let map::Shortfall { len, earlier } = shortfall.into();
        let in_use = self.lock().heap.in_use();
        let error = Error::new(format_args!("{self} is out of memory: there is no room for {len} bytes"))
            .note(format_args!("the program has {in_use} of its {} bytes in use", self.capacity));
        let error = match earlier {
            0 => error,
            _ => error.note(format_args!("the directive's earlier items take {earlier} bytes more")),
        };
        match device::settings::capacity() {
            Some(_) => error.help("unmap what is no longer needed, or raise FERRY_DEVICE_MEMORY"),
            None => error.help("unmap what is no longer needed, or work on a part of the data at a time"),
        }
    }
}

impl Source for DeviceState {
    fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
        if let Some(base) = self.backend.allocate(len)? {
            return Ok(Some(base));
        }
        // The device is full, which leaves no choice but to wait under the lock.
        self.release_surplus_of(None);
        self.backend.trim();
        self.backend.allocate(len)
    }

    fn release(&self, block: Block) {
        let mut surplus = lock(&self.surplus);
        surplus.push((sys::sync::this_thread(), block));
        self.has_surplus.store(true, Ordering::Relaxed);
    }
}

/// The two memories, as the map sees them during one construct.
pub(crate) struct Memories<'a> {
    pub heap: &'a mut Heap,
    pub device: &'a DeviceState,
    pub bundles: &'a mut Bundles,
    pub bundling: Option<&'a mut Bundling>,
    /// What a deferred construct has read at its directive.
    pub snapshot: Option<&'a Snapshot>,
    /// Set when an allocation failed for another reason than a full device.
    pub failure: Option<Error>,
}

#[cold]
fn allocate_with_margins(heap: &mut Heap, request: Request, device: &DeviceState) -> Result<Option<Allocation>> {
    let margin = events::MARGIN.next_multiple_of(request.align.bytes());
    let host = request.host.start.minus(margin).span(request.host.len.saturating_add(2 * margin));
    Ok(heap.allocate(Request { host, ..request }, device)?.map(|it| Allocation { addr: it.addr.plus(margin), ..it }))
}

impl Memory for Memories<'_> {
    #[inline]
    fn allocate(&mut self, request: Request) -> Option<Allocation> {
        // A library may get this memory next, and no driver call need come before that.
        if request.lifetime == Lifetime::Open {
            self.device.backend.keep_current().map_err(|error| self.failure = Some(error)).ok()?;
        }
        let mut allocate = |request| match events::needs(Needs::MARGINS) {
            true => allocate_with_margins(self.heap, request, self.device),
            false => self.heap.allocate(request, self.device),
        };
        let outcome = match &mut self.bundling {
            None => allocate(request),
            Some(bundling) => self.bundles.allocate(bundling, request, allocate),
        };
        outcome.map_err(|error| self.failure = Some(error)).ok()?
    }

    fn release(&mut self, block: Block) {
        self.device.release_block(self.heap, self.bundles, block);
    }

    fn keeps_items_apart(&self) -> bool {
        self.heap.is_guarded() || events::needs(Needs::MARGINS)
    }

    #[inline]
    fn read_host(&self, from: HostAddr, into: &mut [u8]) {
        let from = self.snapshot.map_or(from, |snapshot| snapshot.locate(from.span(into.len())));
        // SAFETY: the map reads only what a clause names.
        unsafe { host_memory::read(from, into) };
    }
}
