//! The memory file. The host reaches the twin's data through its own mapping of it, so a transfer is one `memcpy`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use device::Window;
use map::{Block, DeviceAddr, HostAddr, HostRange};
use sys::{PAGE, lock};

use crate::protocol::Control;
use rangemap::RangeSet;
use rustix::process::{Resource, getrlimit};

/// Far from where the kernel puts anything, so that a device address is recognisable and means nothing on the host.
const FIRST_ZONE: usize = 0x3000_0000_0000;
const ZONE_BYTES: usize = 1 << 40;
/// A gap after the control block, where a stray write does no harm.
const DATA_OFFSET: usize = size_of::<Control>() + (16 << 20);
const LEAST_DATA_BYTES: usize = 16 << 20;

/// `FERRY_DEVICE_MEMORY`, or as much as the machine has.
pub fn capacity() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    device::settings::capacity()
        .unwrap_or_else(|| unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }.max(0) as u64 * PAGE as u64)
}

pub struct Memory {
    /// The host's mapping.
    window: HostRange,
    /// Where the twin has the file. The host keeps these addresses inaccessible.
    base: DeviceAddr,
    free: Mutex<RangeSet<DeviceAddr>>,
}

impl Memory {
    /// Takes more addresses than the device's size, so that fragmentation never matters. Under a limit on address
    /// space or file size it makes do with less.
    pub fn new(number: usize) -> io::Result<(Self, OwnedFd)> {
        let file = OwnedFd::from(super::files::in_memory(c"ferry-twin")?);
        let mut data = (capacity() as usize).saturating_mul(2).saturating_add(1 << 30).min(ZONE_BYTES - DATA_OFFSET);
        data = data.min(limit(Resource::As) / 4).min(limit(Resource::Fsize).saturating_sub(DATA_OFFSET));
        loop {
            if data < LEAST_DATA_BYTES {
                return Err(io::Error::other(
                    "the limits on address space and file size (ulimit -v, ulimit -f) leave no room",
                ));
            }
            match Self::map(&file, number, (DATA_OFFSET + data) & !(PAGE - 1)) {
                Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => data /= 2,
                outcome => return outcome.map(|memory| (memory, file)),
            }
        }
    }

    fn map(file: &OwnedFd, number: usize, len: usize) -> io::Result<Self> {
        let (zone, fd) = (HostAddr(FIRST_ZONE + number * ZONE_BYTES), file.as_raw_fd());
        let unbacked = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        rustix::fs::ftruncate(file, len as u64)?;
        // SAFETY: both mappings are new, and the address is only a hint.
        unsafe {
            let window =
                libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, fd, 0);
            if window == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let base = libc::mmap(zone.as_ptr(), len, libc::PROT_NONE, unbacked, -1, 0);
            if base == libc::MAP_FAILED {
                let error = io::Error::last_os_error();
                libc::munmap(window, len);
                return Err(error);
            }
            // A core dump would otherwise fill the whole file with zeros, and a forked child would keep it alive.
            libc::madvise(window, len, libc::MADV_DONTDUMP);
            libc::madvise(window, len, libc::MADV_DONTFORK);
            let base = DeviceAddr::of(base);
            let free = Mutex::new(RangeSet::from([base.plus(DATA_OFFSET)..base.plus(len)]));
            Ok(Self { window: HostAddr::of(window).span(len), base, free })
        }
    }

    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: the file starts with a control block, for which zeros are valid, and stays mapped.
        unsafe { &*self.window.start.as_ptr() }
    }

    /// The twin's addresses for the file, which are also what the host has reserved.
    pub fn device_range(&self) -> HostRange {
        self.base.untranslated().span(self.window.len)
    }

    #[inline]
    pub fn window(&self) -> Window {
        Window { base: self.base, host: self.window }
    }

    /// The reverse, for a place in the control block.
    pub fn device_address(&self, in_window: HostAddr) -> DeviceAddr {
        self.base.plus(in_window.offset_from(self.window.start))
    }

    pub fn allocate(&self, len: u64) -> Option<DeviceAddr> {
        let len = len.max(1).checked_next_multiple_of(PAGE as u64)?;
        let mut free = lock(&self.free);
        let start = free.iter().find(|room| room.end.0 - room.start.0 >= len)?.start;
        free.remove(start..start.plus(len as usize));
        Some(start)
    }

    /// The part of the file that blocks come from.
    pub fn data(&self) -> Block {
        Block { base: self.base.plus(DATA_OFFSET), len: (self.window.len - DATA_OFFSET) as u64 }
    }

    /// Gives a block's pages back to the system.
    pub fn discard(&self, block: Block) {
        if let Some(pages) = self.window().on(block.base, block.len as usize) {
            // SAFETY: nothing uses them any more.
            unsafe { libc::madvise(pages.as_ptr(), block.len as usize, libc::MADV_REMOVE) };
        }
    }

    pub fn release(&self, block: Block) {
        self.discard(block);
        lock(&self.free).insert(block.base..block.base.plus((block.len as usize).max(1).next_multiple_of(PAGE)));
    }
}

pub fn limit(resource: Resource) -> usize {
    getrlimit(resource).current.map_or(usize::MAX, |bytes| bytes as usize)
}
