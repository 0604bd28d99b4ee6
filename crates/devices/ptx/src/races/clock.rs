//! Vector clocks for all the warps of a grid.
//!
//! A clock is a tree that shares its unchanged parts with the clocks that it came from. So handing a lock from block to
//! block costs the logarithm of their number.

use std::sync::Arc;

/// For each warp of a block, the first of its times that is not known to have passed.
pub type BlockClock = [u32; 32];

const FAN_OUT_LOG2: u32 = 3;
const FAN_OUT: usize = 1 << FAN_OUT_LOG2;

pub fn join_into(own: &mut BlockClock, other: &BlockClock) {
    own.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
}

/// It has one block's times. The other blocks are under the child that the next digit of their number picks.
struct Node {
    times: BlockClock,
    children: [Clock; FAN_OUT],
}

#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Node>>);

impl Clock {
    pub fn of_block(block: u64, times: &BlockClock) -> Clock {
        let mut node = Node { times: [0; 32], children: Default::default() };
        match block {
            0 => node.times = *times,
            _ => node.children[block as usize % FAN_OUT] = Clock::of_block(block >> FAN_OUT_LOG2, times),
        }
        Clock(Some(Arc::new(node)))
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn block(&self, mut block: u64) -> Option<&BlockClock> {
        let mut node = self.0.as_ref()?;
        while block != 0 {
            (node, block) = (node.children[block as usize % FAN_OUT].0.as_ref()?, block >> FAN_OUT_LOG2);
        }
        Some(&node.times)
    }

    fn is(&self, other: &Clock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    #[inline]
    pub fn join(&mut self, other: &Clock) {
        if !other.is_zero() && !self.is(other) {
            *self = self.joined(other);
        }
    }

    /// It is one of the two wherever it can be, so that later joins stop early.
    fn joined(&self, other: &Clock) -> Clock {
        let (Some(first), Some(second)) = (&self.0, &other.0) else { return Clock(self.0.clone().or(other.0.clone())) };
        if self.is(other) {
            return self.clone();
        }
        let mut times = first.times;
        join_into(&mut times, &second.times);
        let children: [Clock; FAN_OUT] = std::array::from_fn(|at| first.children[at].joined(&second.children[at]));
        let equals =
            |node: &&Arc<Node>| node.times == times && node.children.iter().zip(&children).all(|(a, b)| a.is(b));
        let known = [second, first].into_iter().find(equals).cloned();
        Clock(Some(known.unwrap_or_else(|| Arc::new(Node { times, children }))))
    }
}
