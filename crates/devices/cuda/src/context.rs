//! One card's context, and its memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use device::Result;
use map::{DeviceAddr, HostAddr};
use sys::biased::BiasedLock;
use sys::lock;

use crate::driver::{Driver, Handle, Marker, Ptx, Status, attribute, call};
use crate::pinned::Pinned;
use crate::settings;

pub struct Context {
    pub driver: &'static Driver,
    pub number: usize,
    pub card: i32,
    pub handle: Handle,
    /// There under `ferry check`.
    pub inspector: Option<&'static Ptx>,
    /// The device is ptx, whose multiprocessors are the host's cores.
    pub is_emulated: bool,
    /// It was chosen as `ptx`, and not as `cuda` on that driver.
    pub is_stand_in: bool,
    pub multiprocessors: u32,
    pub registers_per_multiprocessor: u32,
    /// Shared by the kernels that may call the host. Freeing waits for every kernel, so the host code that such a
    /// kernel calls would wait for its own caller. While one runs, frees are put off.
    calling_kernels: RwLock<()>,
    put_off: Mutex<Vec<Freed>>,
    /// The lengths of the allocations, by their start.
    blocks: BiasedLock<BTreeMap<DeviceAddr, u64>>,
    pinned: Mutex<BTreeMap<HostAddr, Pinned>>,
    marker: Option<Marker>,
}

enum Freed {
    Device(DeviceAddr),
    Pinned(Pinned),
}

thread_local! {
    /// The context that ferry last made current here. The program may since have chosen another.
    static CURRENT: Cell<Handle> = const { Cell::new(Handle(std::ptr::null_mut())) };
}

impl Context {
    /// Uses the context that the program has made current, if that is on this card, and otherwise the primary one.
    /// It stays for the life of the process, unless the program resets it.
    pub fn open(driver: &'static Driver, number: usize, is_stand_in: bool) -> Result<&'static Self> {
        const STACK_SIZE: i32 = 0;
        let (mut card, mut handle, mut current_card) = (0, Handle::default(), -1);
        // SAFETY: the three outlive the calls.
        unsafe {
            call!(driver, cuDeviceGet(&mut card, number as i32))?;
            call!(driver, cuCtxGetCurrent(&mut handle))?;
            if handle.0.is_null() || call!(driver, cuCtxGetDevice(&mut current_card)).is_err() || current_card != card {
                call!(driver, cuDevicePrimaryCtxRetain(&mut handle, card))?;
            }
            call!(driver, cuCtxSetCurrent(handle))?;
        }
        CURRENT.set(handle);
        let context = Box::leak(Box::new(Self {
            driver,
            number,
            card,
            handle,
            inspector: driver.ptx().filter(|_| events::needs(events::Needs::GUARD_PAGES)),
            is_stand_in,
            is_emulated: driver.ptx().is_some(),
            multiprocessors: driver.attribute(card, attribute::MULTIPROCESSORS).max(1),
            registers_per_multiprocessor: driver.attribute(card, attribute::REGISTERS_PER_MULTIPROCESSOR),
            calling_kernels: RwLock::new(()),
            put_off: Mutex::default(),
            blocks: BiasedLock::default(),
            pinned: Mutex::default(),
            marker: Marker::new(driver),
        }));
        if let Some(bytes) = settings::get().native_stack_bytes {
            // SAFETY: takes only numbers.
            unsafe { call!(context.enter()?, cuCtxSetLimit(STACK_SIZE, bytes as usize)) }?;
        }
        Ok(context)
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<&'static Driver> {
        // SAFETY: the driver checks the handle, and ferry never destroys it.
        unsafe { call!(self.driver, cuCtxSetCurrent(self.handle)) }?;
        CURRENT.set(self.handle);
        Ok(self.driver)
    }

    #[inline]
    pub fn keep_current(&self) -> Result<()> {
        if CURRENT.get() == self.handle { Ok(()) } else { self.enter().map(drop) }
    }

    pub fn was_reset(&self) -> bool {
        self.marker.is_some_and(|marker| marker.is_gone(self.driver))
    }

    /// For a call on one of this context's streams. It spares the call that sets the context, since the driver refuses
    /// the stream if the program has set another.
    #[inline]
    pub fn on_stream(&self, call: impl Fn(&Driver) -> Status) -> Result<Status> {
        if CURRENT.get() == self.handle {
            let status = call(self.driver);
            if !matches!(status, Status::INVALID_CONTEXT | Status::INVALID_HANDLE | Status::CONTEXT_DESTROYED) {
                return Ok(status);
            }
        }
        self.enter().map(call)
    }

    pub fn allocate(&self, len: u64) -> Result<Option<DeviceAddr>> {
        self.allocate_with(self.driver.cuMemAlloc_v2, len)
    }

    pub fn allocate_with(
        &self,
        allocate: unsafe extern "C" fn(*mut u64, usize) -> Status,
        len: u64,
    ) -> Result<Option<DeviceAddr>> {
        self.enter()?;
        let mut addr = 0;
        // SAFETY: `addr` outlives the call.
        match unsafe { allocate(&mut addr, len.max(1) as usize) } {
            Status::OUT_OF_MEMORY => Ok(None),
            status => {
                self.driver.check("cuMemAlloc", status)?;
                self.blocks.lock().insert(DeviceAddr(addr), len);
                Ok(Some(DeviceAddr(addr)))
            }
        }
    }

    /// The end of the allocation of ferry's that holds the byte at `addr`.
    pub fn end_of_block(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let blocks = self.blocks.lock();
        blocks.range(..=addr).next_back().map(|(start, &len)| start.plus(len as usize)).filter(|&end| addr < end)
    }

    pub fn release(&self, addr: DeviceAddr) {
        self.blocks.lock().remove(&addr);
        lock(&self.put_off).push(Freed::Device(addr));
        self.release_put_off();
    }

    pub fn release_pinned(&self, addr: HostAddr) {
        let pinned = lock(&self.pinned).remove(&addr);
        lock(&self.put_off).extend(pinned.map(Freed::Pinned));
        self.release_put_off();
    }

    /// A failure here means a faulted context, which the next real work reports.
    pub fn release_put_off(&self) {
        let Ok(_no_calling_kernels) = self.calling_kernels.try_write() else { return };
        let all = std::mem::take(&mut *lock(&self.put_off));
        // After a reset the addresses may be those of the program's own new allocations.
        if all.is_empty() || self.was_reset() || self.enter().is_err() {
            return;
        }
        for freed in all {
            // SAFETY: it is an allocation that nothing uses any more.
            unsafe {
                match freed {
                    Freed::Device(addr) => _ = (self.driver.cuMemFree_v2)(addr.0),
                    Freed::Pinned(pinned) => pinned.release(self.driver),
                }
            }
        }
    }

    pub fn put_off_frees(&self) -> RwLockReadGuard<'_, ()> {
        self.calling_kernels.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Page-locked host memory, which device code can use too.
    pub fn allocate_pinned(&self, len: usize) -> Result<HostAddr> {
        let pinned = Pinned::new(self.enter()?, self.card, len)?;
        let start = pinned.start;
        lock(&self.pinned).insert(start, pinned);
        Ok(start)
    }

    /// Whether `addr` is in memory that the driver has allocated or registered.
    pub fn knows(&self, addr: HostAddr) -> bool {
        const MEMORY_TYPE: i32 = 2;
        let mut kind = 0u32;
        // SAFETY: this attribute is an unsigned int.
        self.enter().is_ok_and(|driver| unsafe { (driver.cuPointerGetAttribute)((&raw mut kind).cast(), MEMORY_TYPE, addr.0 as u64) } == Status::OK)
    }
}
