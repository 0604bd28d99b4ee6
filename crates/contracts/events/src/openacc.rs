//! OpenACC's constructs, with the numbers that its profiling interface gives their parts.

use std::ffi::CStr;

use map::DeviceAddr;

use crate::Phase;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub construct: Construct,
    /// False for what the directive or routine itself stands for, and true for the parts of that.
    pub is_implicit: bool,
    pub action: Action<'a>,
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Step(Step, Phase),
    /// With the kernel's name, and its gangs, workers and vector length.
    Launch(Option<&'a CStr>, [u32; 3], Phase),
    /// A block for `len` bytes of mapped data.
    Mapped {
        device: DeviceAddr,
        len: usize,
    },
    /// `acc_malloc`.
    Allocated {
        device: DeviceAddr,
        len: usize,
    },
    /// Either kind of block. Those that a queue frees are not told of.
    Freed(DeviceAddr),
}

/// The `acc_event_t` of its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    DeviceInit = 1,
    EnterData = 10,
    ExitData = 12,
    Update = 14,
    Compute = 16,
}

#[derive(Clone, Copy)]
pub struct Construct {
    pub kind: Kind,
    /// `acc_device_t`.
    pub device_type: i32,
    pub device_number: i32,
    /// The value of its `async` clause, once it has reached a device.
    pub queue: Option<i32>,
}

/// `acc_construct_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Parallel = 0,
    Data = 3,
    EnterData = 4,
    ExitData = 5,
    HostData = 6,
    Update = 12,
    RuntimeApi = 15,
}
