//! `interop` objects that a plugin makes, which is how a program gets HIP's or HSA's handles for an AMD card.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

use device::Result;
use device::interop::{Foreign, Value};
use map::HostAddr;

use crate::api::{Plugin, Pointer, check};

/// `struct interop_obj_t`, which the plugin fills in.
#[repr(C)]
pub struct Object {
    stream: Pointer,
    device_data: Pointer,
    runtime: c_int,
    device: c_int,
}

#[repr(C)]
pub enum Action {
    Init,
    Use,
    Destroy,
}

pub struct PluginInterop {
    plugin: &'static Plugin,
    number: c_int,
    object: UnsafeCell<Object>,
}

/// The standard properties are numbered from -1 down.
fn property(index: usize) -> c_int {
    -1 - index as c_int
}

impl PluginInterop {
    /// `None` if the plugin is older than GCC 15, and has none.
    pub fn create(
        plugin: &'static Plugin,
        number: c_int,
        wants_stream: bool,
        preferences: HostAddr,
    ) -> Result<Option<Box<dyn Foreign>>> {
        let Some(interop) = plugin.interop else { return Ok(None) };
        let object = Object { stream: null_mut(), device_data: null_mut(), runtime: 0, device: number };
        let this = Box::new(Self { plugin, number, object: object.into() });
        // SAFETY: the object is new, and the preferences are GCC's.
        unsafe { interop(this.object.get(), number, Action::Init, wants_stream, preferences.as_ptr()) };
        check("making an interop object", true).map(|()| Some(this as _))
    }

    fn act(&self, action: Action) {
        if let Some(interop) = self.plugin.interop {
            // SAFETY: the plugin has made this object, and has not destroyed it.
            unsafe { interop(self.object.get(), self.number, action, false, null()) };
        }
    }
}

impl Foreign for PluginInterop {
    fn synchronize(&self) -> Result<()> {
        self.act(Action::Use);
        check("waiting for an interop object", true)
    }

    fn value(&self, index: usize) -> Value {
        const IS_POINTER: c_int = -4;
        const IS_TEXT: c_int = -5;
        let (plugin, object, property, mut code) = (self.plugin, self.object.get(), property(index), 1);
        // SAFETY: the object is the plugin's, the property is a standard one, and its texts are constants.
        let value = (|| unsafe {
            let number = plugin.get_interop_int?(object, property, &mut code);
            match code {
                IS_POINTER => Some(Value::Pointer(plugin.get_interop_ptr?(object, property, &mut code))),
                IS_TEXT => plugin.get_interop_str?(object, property, &mut code)
                    .as_ref()
                    .map(|text| Value::Text(CStr::from_ptr(text))),
                _ => Some(Value::Int(number)),
            }
        })();
        value.filter(|_| code == 0).unwrap_or(Value::None)
    }

    fn handle_type(&self, index: usize) -> &'static CStr {
        // SAFETY: as in `value`.
        let text =
            self.plugin.get_interop_type_desc.map(|describe| unsafe { describe(self.object.get(), property(index)) });
        // SAFETY: as above.
        text.filter(|text| !text.is_null()).map_or(c"N/A", |text| unsafe { CStr::from_ptr(text) })
    }
}

impl Drop for PluginInterop {
    fn drop(&mut self) {
        self.act(Action::Destroy);
    }
}
