//! Tells whether the function that some data on a stack belongs to has returned.

use map::HostAddr;
use sys::host_memory::own_stack;

use crate::protection::Protection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveFrame {
    /// Where its return address lies.
    slot: usize,
    return_address: usize,
}

impl LiveFrame {
    /// The frame of this thread's that holds `data`. The thread has called the runtime.
    pub fn holding(data: HostAddr) -> Option<Self> {
        let mut found = None;
        if own_stack().contains(data) {
            sys::source::walk_frames(&mut |caller| {
                let slot = caller.stack_pointer - sys::arch::RETURN_ADDRESS_BYTES;
                found = (caller.stack_pointer > data.0).then_some(Self { slot, return_address: caller.site.0 });
                found.is_none()
            });
        }
        found
    }

    /// It cannot tell if the same call has been made again since, from the same depth.
    pub fn has_returned(self, protection: &Protection) -> bool {
        protection.word_at(self.slot) != Some(self.return_address)
    }
}
