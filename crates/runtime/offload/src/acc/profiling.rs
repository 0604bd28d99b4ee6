//! OpenACC's profiling interface: tools register callbacks, and constructs call them at their start and end.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once};

use map::DeviceAddr;

use super::device::{DeviceType, Selection};
use super::queues::Async;
use crate::library::Library;
use crate::session::{MemoryChange, Session};
use crate::{Result, lock};

const VERSION: c_int = 201711;
const EVENT_KINDS: usize = 26;

/// `acc_event_t`. Where an event has a start and an end, this is the start, and the end is the next number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventKind(pub c_int);

impl EventKind {
    const NONE: Self = Self(0);
    pub(super) const DEVICE_INIT: Self = Self(1);
    const ALLOC: Self = Self(8);
    const FREE: Self = Self(9);
    pub(super) const ENTER_DATA: Self = Self(10);
    pub(super) const EXIT_DATA: Self = Self(12);
    pub(super) const UPDATE: Self = Self(14);
    pub(super) const COMPUTE: Self = Self(16);
    pub(super) const LAUNCH: Self = Self(18);

    /// The callbacks of an end are called in the reverse order of their registration.
    fn is_end(self) -> bool {
        matches!(self.0, 2 | 4) || self.0 > 10 && self.0 % 2 == 1
    }
}

/// `acc_construct_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Construct {
    Parallel = 0,
    Data = 3,
    EnterData = 4,
    ExitData = 5,
    HostData = 6,
    Update = 12,
    RuntimeApi = 15,
}

#[repr(C)]
pub struct ProfInfo {
    event_type: c_int,
    valid_bytes: c_int,
    version: c_int,
    device_type: c_int,
    device_number: c_int,
    thread_id: c_int,
    async_argument: isize,
    async_queue: isize,
    source_file: *const c_char,
    function_name: *const c_char,
    lines: [c_int; 4],
}

/// The three variants of `acc_event_info` share a head, and two of them go on with a name and three words.
#[repr(C)]
pub struct EventInfo {
    event_type: c_int,
    valid_bytes: c_int,
    parent_construct: c_int,
    implicit: c_int,
    tool_info: *mut c_void,
    name: *const c_char,
    words: [usize; 3],
}

#[repr(C)]
pub struct ApiInfo {
    device_api: c_int,
    valid_bytes: c_int,
    device_type: c_int,
    vendor: c_int,
    handles: [*const c_void; 3],
}

pub type Callback = unsafe extern "C" fn(*mut ProfInfo, *mut EventInfo, *mut ApiInfo);
pub type Register = extern "C" fn(c_int, Option<Callback>, c_int);
pub type Lookup = extern "C" fn(*const c_char) -> *const c_void;

struct Registration {
    callback: Callback,
    count: usize,
    is_enabled: bool,
}

#[derive(Default)]
struct Callbacks {
    registrations: Vec<Registration>,
    is_disabled: bool,
}

/// By event. That of event 0 has no callbacks, and switches all the others.
static CALLBACKS: Mutex<Vec<Callbacks>> = Mutex::new(Vec::new());
static IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_DISABLED_HERE: Cell<bool> = const { Cell::new(false) };
}

pub extern "C" fn register(event: c_int, callback: Option<Callback>, action: c_int) {
    change(EventKind(event), callback, action, true);
}

pub extern "C" fn unregister(event: c_int, callback: Option<Callback>, action: c_int) {
    change(EventKind(event), callback, action, false);
}

/// The specification defines no routine to look up.
pub extern "C" fn lookup(_name: *const c_char) -> *const c_void {
    null()
}

/// A request that makes no sense is ignored, as the specification asks.
fn change(event: EventKind, callback: Option<Callback>, action: c_int, is_on: bool) {
    const REGISTER: c_int = 0;
    const TOGGLE: c_int = 1;
    const TOGGLE_PER_THREAD: c_int = 2;
    IS_USED.store(true, Ordering::Release);
    let mut table = lock(&CALLBACKS);
    table.resize_with(EVENT_KINDS, Callbacks::default);
    let Some(Callbacks { registrations, is_disabled }) = table.get_mut(event.0 as usize) else { return };
    let known =
        callback.and_then(|callback| registrations.iter().position(|it| std::ptr::fn_addr_eq(it.callback, callback)));
    match (action, callback, known) {
        (TOGGLE_PER_THREAD, None, _) if event == EventKind::NONE => IS_DISABLED_HERE.set(!is_on),
        (TOGGLE, None, _) => *is_disabled = !is_on,
        (TOGGLE, _, Some(index)) => registrations[index].is_enabled = is_on,
        (REGISTER, _, Some(index)) if is_on => registrations[index].count += 1,
        (REGISTER, _, Some(index)) if registrations[index].count > 1 => registrations[index].count -= 1,
        (REGISTER, _, Some(index)) => _ = registrations.remove(index),
        (REGISTER, Some(callback), None) if is_on && event != EventKind::NONE => {
            let position = if event.is_end() { 0 } else { registrations.len() };
            registrations.insert(position, Registration { callback, count: 1, is_enabled: true });
        }
        _ => {}
    }
}

/// Loads the tools that `ACC_PROFLIB` names, and lets each register.
#[cold]
fn load_tools() {
    let names = sys::env::setting("ACC_PROFLIB", |text| Some(text.to_owned())).unwrap_or_default();
    for name in names.split(';').map(str::trim).filter(|name| !name.is_empty()) {
        type Start = extern "C" fn(Register, Register, Lookup);
        // SAFETY: the user has named this library as a tool, and the specification gives the routine's type.
        let start = unsafe { Library::open(name).map(|library| library.function::<Start>("acc_register_library")) };
        match start.and_then(|start| start.ok_or_else(|| "it has no acc_register_library".into())) {
            Ok(start) => start(register, unregister, lookup),
            Err(why) => sys::diagnostics::warn(format_args!("ACC_PROFLIB: cannot use {name}: {why}")),
        }
    }
}

/// One construct, as the tools see it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    selection: Selection,
    construct: Construct,
    queue: Async,
    /// `acc_device_api`: none until the construct has reached a device.
    api: c_int,
    pub launch: Option<(Option<&'static CStr>, [u32; 3])>,
}

impl Span {
    /// `None` unless a tool is listening.
    #[inline]
    pub fn new(selection: Selection, construct: Construct) -> Option<Self> {
        static TOOLS: Once = Once::new();
        thread_local! {
            static IS_LOADING: Cell<bool> = const { Cell::new(false) };
        }
        if !TOOLS.is_completed() && !IS_LOADING.replace(true) {
            TOOLS.call_once(load_tools);
        }
        let is_on = IS_USED.load(Ordering::Acquire) && !IS_DISABLED_HERE.get();
        is_on.then_some(Self { selection, construct, queue: Async::SYNC, api: 0, launch: None })
    }

    pub fn move_to_host(&mut self) {
        self.selection.device_type = DeviceType::HOST;
    }

    pub fn move_to_device(&mut self, queue: Async) {
        const CUDA: c_int = 1;
        const OTHER: c_int = 4;
        self.queue = queue;
        self.api = if self.selection.device_type == DeviceType::NVIDIA { CUDA } else { OTHER };
    }

    /// Reports the session's blocks. Queued work frees its blocks later, unseen.
    pub fn watch(self, session: &mut Session) {
        // libgomp counts in the slack for aligning the data, and tools that were written for it take that off again.
        const SLACK: usize = 7;
        session.set_tool(move |change| match change {
            MemoryChange::Allocated(addr, len) => self.report_allocation(addr, len + SLACK),
            MemoryChange::Released(addr) => self.report_free(addr),
        });
    }

    pub fn report_allocation(&self, addr: DeviceAddr, len: usize) {
        self.dispatch(EventKind::ALLOC, true, null_mut(), Some((null(), [len, 0, addr.0 as usize])));
    }

    pub fn report_free(&self, addr: DeviceAddr) {
        self.dispatch(EventKind::FREE, true, null_mut(), Some((null(), [usize::MAX, 0, addr.0 as usize])));
    }

    /// The span of a routine that has just used the device.
    #[inline]
    pub fn of_routine(queue: Async) -> Result<Option<Self>> {
        let mut span = Self::new(super::device::current()?, Construct::RuntimeApi);
        span.iter_mut().for_each(|span| span.move_to_device(queue));
        Ok(span)
    }

    fn launch_details(&self, event: EventKind) -> Option<(*const c_char, [usize; 3])> {
        let (name, dimensions) = self.launch.filter(|_| event == EventKind::LAUNCH)?;
        Some((name.map_or(null(), CStr::as_ptr), dimensions.map(|dimension| dimension as usize)))
    }

    /// Returns what the tools left in `tool_info`, which the end of an event gets back.
    #[cold]
    fn dispatch(
        &self,
        event: EventKind,
        implicit: bool,
        tool_info: *mut c_void,
        details: Option<(*const c_char, [usize; 3])>,
    ) -> *mut c_void {
        let callbacks: Vec<Callback> = match lock(&CALLBACKS).as_slice() {
            table if table.is_empty() || table[0].is_disabled || table[event.0 as usize].is_disabled => Vec::new(),
            table => {
                table[event.0 as usize].registrations.iter().filter(|it| it.is_enabled).map(|it| it.callback).collect()
            }
        };
        let device_type = self.selection.device_type.0;
        let mut prof = ProfInfo {
            event_type: event.0,
            valid_bytes: size_of::<ProfInfo>() as c_int,
            version: VERSION,
            device_type,
            device_number: self.selection.number as c_int,
            thread_id: -1,
            async_argument: self.queue.0 as isize,
            async_queue: self.queue.0 as isize,
            source_file: null(),
            function_name: null(),
            lines: [-1; 4],
        };
        let valid_bytes = if details.is_some() { size_of::<EventInfo>() } else { offset_of!(EventInfo, name) } as c_int;
        let (name, words) = details.unwrap_or((null(), [0; 3]));
        let (parent_construct, implicit) = (self.construct as c_int, c_int::from(implicit));
        let mut info =
            EventInfo { event_type: event.0, valid_bytes, parent_construct, implicit, tool_info, name, words };
        let valid_bytes = size_of::<ApiInfo>() as c_int;
        let mut api = ApiInfo { device_api: self.api, valid_bytes, device_type, vendor: -1, handles: [null(); 3] };
        for callback in callbacks {
            // SAFETY: a tool registered this function as a callback, and the three records have the standard's layout.
            unsafe { callback(&mut prof, &mut info, &mut api) };
        }
        info.tool_info
    }
}

/// Does `work` between the start and the end of `event`.
#[inline(always)]
pub(super) fn around<T>(
    span: &mut Option<Span>,
    event: EventKind,
    implicit: bool,
    work: impl FnOnce(&mut Option<Span>) -> Result<T>,
) -> Result<T> {
    let tool_info = span.as_ref().map(|span| span.dispatch(event, implicit, null_mut(), span.launch_details(event)));
    let value = work(span)?;
    if let Some((span, tool_info)) = span.as_ref().zip(tool_info) {
        span.dispatch(EventKind(event.0 + 1), implicit, tool_info, span.launch_details(event));
    }
    Ok(value)
}
