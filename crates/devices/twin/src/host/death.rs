//! Says why a twin has ended.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;

use device::{Error, stray};
use events::Cause;
use map::{DeviceAddr, HostAddr, Site};
use sys::PAGE;

use super::process::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(c_int),
    Killed(c_int),
    Unknown,
}

#[cold]
pub fn explain(process: &Process, ending: Ending) -> Error {
    let device = format!("device {} (twin)", process.number);
    let death = &process.memory.control().death;
    let address = DeviceAddr(death.address.load(Acquire));
    let stack = death.stack.iter().take(death.depth.load(Acquire) as usize);
    let mut stack: Vec<Site> = stack.map(|site| Site(site.load(Acquire) as usize)).collect();
    if let Ending::Exited(status) = ending
        && death.has_exited.load(Acquire) != 0
        && stack.iter().any(|&site| is_in_fortran_runtime(site))
    {
        // Fortran's STOP ends the whole program, and has said what there is to say.
        sys::diagnostics::exit_quietly(status);
    }
    let error = match (death.signal.load(Acquire), ending) {
        _ if death.is_host_call.load(Acquire) != 0 => bad_call(&device, address.untranslated()),
        _ if death.is_host_variable.load(Acquire) != 0 => host_variable(&device, address.untranslated()),
        // A team's threads have no spare stack, so the handler cannot run when theirs is full.
        (0, Ending::Killed(libc::SIGSEGV)) => overflow(&device),
        _ if death.is_stack_overflow.load(Acquire) != 0 => {
            // The cause is the call that repeats, wherever the last frame happened to run out.
            let repeats = |site: &Site| stack.iter().filter(|other| *other == site).count() > 1;
            stack.drain(..stack.iter().position(repeats).unwrap_or(0));
            overflow(&device)
        }
        (libc::SIGSEGV | libc::SIGBUS, _) => bad_access(&device, process.number, address),
        (libc::SIGABRT, _) => Error::new(format_args!("{device} called abort")),
        (libc::SIGFPE, _) => Error::new(format_args!("{device} divided by zero, or had another arithmetic fault")),
        (libc::SIGILL | libc::SIGTRAP, _) => {
            Error::new(format_args!("{device} ran into a trap or an illegal instruction"))
        }
        (_, Ending::Exited(status)) => Error::new(format_args!("{device} exited with status {status}")),
        (_, Ending::Killed(libc::SIGKILL)) => Error::new(format_args!("{device} was killed by signal 9"))
            .note("the system does that when it runs out of memory"),
        (_, Ending::Killed(signal)) => Error::new(format_args!("{device} was killed by signal {signal}")),
        (_, Ending::Unknown) => {
            Error::new(format_args!("{device} has ended, and the program has collected its status"))
        }
    };
    error.with_stack(stack)
}

fn is_in_fortran_runtime(site: Site) -> bool {
    let object = sys::source::position_of_call(site).map(|position| position.object);
    object.is_some_and(|object| {
        object.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgfortran"))
    })
}

fn overflow(device: &str) -> Error {
    Error::new(format_args!("{device} overflowed a stack"))
        .help("look for a recursion without an end. For large private arrays, raise OMP_STACKSIZE")
}

fn bad_call(device: &str, function: HostAddr) -> Error {
    if sys::source::position(function).is_none() {
        return Error::new(format_args!("{device} called {function}, which is not the address of a function"));
    }
    let function = Site(function.0 + 1);
    Error::new(format_args!("{device} called a host function that is not `indirect`"))
        .caused_by(Cause::HostCall(function))
        .related("the function is at", function)
        .help("name it in `declare target enter(...) indirect`")
}

fn host_variable(device: &str, variable: HostAddr) -> Error {
    let name =
        sys::source::variable(variable).map_or_else(|| format!("the variable at {variable}"), |it| format!("`{it}`"));
    Error::new(format_args!("{device} used {name}, which is not `declare target`"))
        .caused_by(Cause::HostVariable(variable))
        .note("a device has no copy of such a variable, and a `map` clause reaches only the text of its own region")
        .help("name it in `declare target` (OpenACC: `declare create`) and `update` it, or pass it as an argument")
}

fn bad_access(device: &str, number: usize, address: DeviceAddr) -> Error {
    let error = |what: &str| Error::new(format_args!("{device} used {what}")).caused_by(Cause::Access(address));
    match stray::owner(address.untranslated()) {
        Some(other) if other != number => error(&format!("{address}, which is an address of device {other}")),
        Some(_) => error(&format!("{address}, where it has no data")),
        None if (address.0 as usize) < PAGE => error("a null or damaged pointer"),
        None if is_host_memory(address.untranslated()) => error(&format!("the host address {address}")).help(
            "map the data, and attach any pointer to it that lies inside mapped data; `ferry check` says more. \
             A program that is written for unified shared memory runs with `--device host`",
        ),
        None => error(&format!("{address}, which neither it nor the host has"))
            .help("look for an index out of bounds; `ferry check` says more"),
    }
}

fn is_host_memory(addr: HostAddr) -> bool {
    sys::raw::is_mapped(addr.0 & !(PAGE - 1), PAGE)
}
