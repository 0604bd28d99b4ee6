//! Goes through the two copies of some data, side by side.

use std::collections::BTreeMap;
use std::sync::Mutex;

use events::DeviceView;
use map::{DeviceAddr, HostRange};
use sys::lock;

/// What is compared, and saved, as one.
pub const BLOCK: usize = 4096;
/// What one download or one thread takes at a time.
const CHUNK: usize = 128 * BLOCK;
/// Less is done before another thread has started.
const BYTES_FOR_A_THREAD: usize = 2 << 20;

/// A part of one entry.
#[derive(Clone, Copy)]
pub struct Item {
    pub host: HostRange,
    pub device: DeviceAddr,
}

/// Both copies of a block.
pub struct Block {
    pub host: Box<[u8]>,
    pub device: Box<[u8]>,
}

/// By their offsets in an item.
pub type Blocks = BTreeMap<usize, Block>;

impl Item {
    /// Returns the blocks that `keeps` picks. That gets each one's offset, and may change the host's bytes.
    ///
    /// # Safety
    /// The host's bytes can be read, and written where `keeps` does so, and no work of the device's is changing its own.
    pub unsafe fn sweep(self, view: &dyn DeviceView, keeps: impl Fn(usize, &mut [u8], &[u8]) -> bool + Sync) -> Blocks {
        let (chunks, kept) = (Mutex::new((0..self.host.len).step_by(CHUNK)), Mutex::new(Blocks::new()));
        let direct = view.host_view(self.device, self.host.len);
        let work = || {
            let (mut buffer, mut own) = (Vec::new(), Vec::new());
            while let Some(start) = { lock(&chunks).next() } {
                let len = CHUNK.min(self.host.len - start);
                // SAFETY: the caller's promise, and each chunk goes to one thread.
                let host = unsafe { std::slice::from_raw_parts_mut(self.host.start.plus(start).as_ptr(), len) };
                let device = match direct {
                    // SAFETY: as above.
                    Some(direct) => unsafe { std::slice::from_raw_parts(direct.plus(start).as_ptr(), len) },
                    None => {
                        buffer.resize(len, 0);
                        if view.read(self.device.plus(start), &mut buffer) { &buffer[..] } else { &[] }
                    }
                };
                for (at, (host, device)) in
                    (start..).step_by(BLOCK).zip(host.chunks_mut(BLOCK).zip(device.chunks(BLOCK)))
                {
                    if keeps(at, host, device) {
                        own.push((at, Block { host: (*host).into(), device: device.into() }));
                    }
                }
            }
            lock(&kept).extend(own);
        };
        let helpers = direct.map_or(0, |_| (self.host.len / BYTES_FOR_A_THREAD).min(cores() - 1));
        std::thread::scope(|scope| {
            // Without a helper, this thread does its share too.
            (0..helpers).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        std::mem::take(&mut lock(&kept))
    }
}

fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    *CORES
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}
