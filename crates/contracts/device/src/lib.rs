//! What a back end is. It holds only what differs between kinds of device, and knows no construct and no tool.
//!
//! A [`Provider`] finds a [`Backend`], which opens a [`Device`], which makes [`Stream`]s. The rest is what several
//! back ends need: errors, GCC's images, and settings.

mod backend;
mod error;
pub mod gpu;
pub mod images;
pub mod interop;
pub mod mpi;
pub mod region;
pub mod settings;
pub mod stray;
mod stream;
mod window;

pub use backend::{Backend, Chosen, Device, DeviceType, ImageChange, Layout, MemoryUse, Native, Provider, Traits};
pub use error::{Error, OrStop, Result};
pub use stream::{
    COMPUTED_TEAMS, DriverEvent, Geometry, Host, Kernel, Launch, ReverseRequest, Route, Rows, Stream, Transfer,
};
pub use window::Window;
