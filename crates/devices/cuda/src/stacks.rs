//! The stacks of OpenMP kernels. GCC's code keeps one for each warp in device memory, which the host provides.

use device::Result;
use map::Block;
use sys::biased::BiasedLock;

use crate::context::Context;

/// What libgomp gives a warp.
const LEAST_WARP_BYTES: u64 = 128 << 10;
/// Beyond this, only the largest launch's stacks are kept.
const MOST_IDLE_BYTES: u64 = 128 << 20;

/// The size of one warp's stack. The upper limit is beyond any card, and keeps a launch's sum from overflowing.
pub fn warp_bytes(asked: u64) -> u64 {
    asked.clamp(LEAST_WARP_BYTES, 1 << 40).next_multiple_of(256)
}

/// Stacks that no kernel is using. Those of a launch that fills a large card take hundreds of megabytes, so streams share.
#[derive(Default)]
pub struct Stacks {
    idle: BiasedLock<Vec<Block>>,
}

impl Stacks {
    /// `None` when the card has no room.
    pub fn take(&self, len: u64, context: &Context) -> Result<Option<Block>> {
        let mut idle = self.idle.lock();
        let fitting = idle.iter().enumerate().filter(|(_, block)| block.len >= len).min_by_key(|(_, block)| block.len);
        if let Some((index, _)) = fitting {
            return Ok(Some(idle.swap_remove(index)));
        }
        drop(idle);
        // The new block will serve wherever these smaller ones did.
        self.trim(context);
        Ok(context.allocate(len)?.map(|base| Block { base, len }))
    }

    /// Keeps what the largest launch needs, but not that again for each launch that ran beside it.
    pub fn put_back(&self, block: Block, context: &Context) {
        let mut idle = self.idle.lock();
        idle.push(block);
        while idle.len() > 1 && bytes(&idle) > MOST_IDLE_BYTES {
            idle.sort_unstable_by_key(|block| std::cmp::Reverse(block.len));
            idle.pop().into_iter().for_each(|smallest| context.release(smallest.base));
        }
    }

    pub fn trim(&self, context: &Context) {
        let idle = std::mem::take(&mut *self.idle.lock());
        idle.into_iter().for_each(|block| context.release(block.base));
    }
}

fn bytes(blocks: &[Block]) -> u64 {
    blocks.iter().map(|block| block.len).sum()
}
