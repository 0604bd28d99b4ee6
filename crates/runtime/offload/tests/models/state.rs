//! What `order` uses of an open device.

#[path = "../../src/state/queues.rs"]
pub mod queues;
#[expect(dead_code, reason = "the models have no host addresses")]
#[path = "../../src/state/table.rs"]
pub mod table;

use map::Block;

use crate::sync::{Mutex, MutexGuard, lock};

/// The mark of a block's release.
pub const RELEASED: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct DeviceState {
    locked: Mutex<LockedState>,
    pub signals: queues::Signals,
    /// The marks of the work that has taken effect, in order.
    pub done: Mutex<Vec<u32>>,
}

#[derive(Default)]
pub(crate) struct LockedState {
    pub table: table::Table,
    pub queues: queues::Queues,
    pub has_sleepers: bool,
    pub heap: (),
    pub bundles: (),
    /// Stands for the map.
    pub decided: u32,
}

pub(crate) type StateGuard<'a> = MutexGuard<'a, LockedState>;

impl DeviceState {
    pub fn lock(&self) -> StateGuard<'_> {
        lock(&self.locked)
    }

    pub fn release_surplus(&self) {}

    pub fn release_block(&self, _heap: &mut (), _bundles: &mut (), _block: Block) {
        lock(&self.done).push(RELEASED);
    }

    pub fn release_all(&self, _state: &mut LockedState, blocks: &[Block]) {
        blocks.iter().for_each(|&block| self.release_block(&mut (), &mut (), block));
    }
}
