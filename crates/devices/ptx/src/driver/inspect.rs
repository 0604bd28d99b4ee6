//! The entry points that NVIDIA's driver does not have. They serve ferry's runtime and tools.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use super::context::usable;
use super::device::device;
use super::module::{KERNELS, Kernel};
use super::{Handle, Out, entries};
use crate::counters::{self, CountSink};
use crate::error::{Error, Result, require};
use crate::inspect::{self, Heap, LineSink, Observer};
use crate::memory::{self, Kind, PAGE, Region};

thread_local! {
    static NEXT_OBSERVER: Cell<Option<Observer>> = const { Cell::new(None) };
}

pub fn take_observer() -> Option<Observer> {
    NEXT_OBSERVER.take()
}

fn holder(address: u64, size: usize) -> Result<Arc<Region>> {
    memory::find(address).filter(|region| size as u64 <= region.end() - address).ok_or(Error::InvalidValue)
}

// These use no thread's state and no context, so a signal handler may call them, also while kernels run.
entries! {
    after Ok(());

    /// It must be the first call. From then on variables and watchable blocks have pages of their own, far apart.
    fn ferryPtxInspect(heap: Option<&'static Heap>) {
        require(inspect::begin(heap.ok_or(Error::InvalidValue)?), Error::NotPermitted)
    }

    fn ferryPtxPeek(to: *mut u8, from: u64, size: usize) {
        // SAFETY: the region has these bytes, and the caller has room for them.
        holder(from, size).map(|region| unsafe { to.copy_from(region.pointer(from), size) })
    }

    fn ferryPtxPoke(to: u64, from: *const u8, size: usize) {
        // SAFETY: as above, the other way.
        holder(to, size).map(|region| unsafe { region.pointer(to).copy_from(from, size) })
    }

    /// Lets device code use all of the host's memory from now on, for a program that requires that.
    fn ferryPtxShareHostMemory() {
        crate::host::open_to_devices();
        Ok(())
    }

    /// Where the host can reach the byte at a device address, until that is freed. This is what a GPU-aware MPI needs.
    fn ferryPtxGetHostAddress(host: Out<*mut u8>, address: u64) {
        host.set(holder(address, 0)?.pointer(address))
    }

    /// Modules that are loaded from now on count what their lines do.
    fn ferryPtxCount() {
        counters::begin();
        Ok(())
    }

    /// The kernels of modules that are loaded from now on tell their observers of races and unset variables.
    fn ferryPtxFindRaces() {
        crate::races::begin();
        Ok(())
    }

    /// Only the first call counts.
    fn ferryPtxSetFilter(filter: Option<inspect::Filter>) {
        filter.map(|filter| _ = inspect::FILTER.set(filter)).ok_or(Error::InvalidValue)
    }

    /// The pages lie in one variable or watchable block.
    fn ferryPtxWatch(first_page: u64, size: u64, is_on: bool) {
        require(holder(first_page, 1)?.watch(first_page, size, is_on), Error::InvalidValue)
    }
}

entries! {
    /// Like `cuMemAlloc`.
    fn ferryPtxAllocateWatchable(address: Out<u64>, size: u64) {
        let owner = usable()?.owner;
        require(size > 0 && inspect::is_on(), Error::InvalidValue)?;
        address.set_with(|| Ok(memory::allocate(owner, Kind::Watchable, size, PAGE)?.start))
    }

    /// Gives what each line has done in this kernel's finished launches since the last call.
    fn ferryPtxTakeCounts(function: Handle, sink: Option<&CountSink>) {
        let (Kernel { module, item, .. }, sink) = (KERNELS.get(function)?, sink.ok_or(Error::InvalidValue)?);
        let lines = module.tally().map(|tally| tally.take(item)).unwrap_or_default();
        // SAFETY: the sink is this call's.
        lines.iter().for_each(|(line, counts)| unsafe { sink.give(line.as_ref(), counts) });
        Ok(())
    }

    /// For this thread's next launch.
    fn ferryPtxObserve(observer: Option<&Observer>) {
        NEXT_OBSERVER.set(observer.copied());
        Ok(())
    }

    /// The addresses that a device's memory can have.
    fn ferryPtxGetAddresses(start: Out<u64>, size: Out<u64>, ordinal: c_int) {
        let addresses = memory::addresses_of(device(ordinal)?);
        start.set(addresses.start).and(size.set(addresses.end - addresses.start))
    }

    /// The address that the newest fault with this code was about, and its call stack.
    fn ferryPtxGetFault(code: c_int, address: Out<u64>, sink: Option<&LineSink>) {
        let (fault, _) = crate::context::last_fault(code).ok_or(Error::NotFound)?;
        // SAFETY: the sink is this call's.
        unsafe { sink.ok_or(Error::InvalidValue)?.give(&fault.lines) };
        address.set(fault.address)
    }
}
