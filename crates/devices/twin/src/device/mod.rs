//! The twin's own side: it takes the process over, and serves the host's requests until the host goes.

mod fault;
mod globals;
mod pairs;
mod server;
mod stepping;

use std::ffi::{CString, OsStr, c_int};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

pub use server::{Runtime, call_host};

use crate::channel::Endpoint;
use crate::protocol::{Control, HANDOVER_VARIABLE, Handover, Reply};
use sys::loaded;

/// Does not return if this process was started as a twin. To be called from the library's constructor.
pub fn take_over_if_twin(runtime: &'static Runtime) {
    let Some(text) = std::env::var_os(HANDOVER_VARIABLE) else { return };
    let Some(handover) = text.to_str().and_then(Handover::decode) else {
        sys::diagnostics::fatal(format_args!("{HANDOVER_VARIABLE} is ferry's own variable: do not set it"));
    };
    // Commands that device code runs are no twins. The host has put its audit library first.
    let audit = std::env::var_os("LD_AUDIT").unwrap_or_default();
    let inherited = audit.as_bytes().splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
    // SAFETY: the program has not started, so nothing else is using the environment.
    unsafe {
        std::env::remove_var(HANDOVER_VARIABLE);
        std::env::set_var("LD_AUDIT", OsStr::from_bytes(inherited));
    }
    let status = serve(handover, runtime);
    crate::flush_output();
    // SAFETY: the program's constructors have not run, so neither may its destructors.
    unsafe { libc::_exit(status) }
}

/// The exit status with which a twin tells its host that its own memory lies where the shared file must go.
pub const LAYOUTS_COLLIDE: c_int = 86;

fn serve(handover: Handover, runtime: &'static Runtime) -> c_int {
    // Not if the host is the parent, because the signal would come when the thread that started the twin ends.
    if u64::from(std::os::unix::process::parent_id()) != handover.host {
        // SAFETY: only asks for a signal when the keeper ends.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    }
    let Some(control) = map_memory(handover) else { return LAYOUTS_COLLIDE };
    close_inherited_files(handover.socket_fd as c_int);
    // SAFETY: the host opened this socket for us, and nothing else here knows of it.
    let mut socket = unsafe { UnixStream::from_raw_fd(handover.socket_fd as c_int) };
    fault::install(control);
    if handover.is_watched != 0 {
        stepping::report_to_checker(runtime.is_in_parallel);
    }
    (runtime.become_device)(handover.number as u32, handover.count as u32);
    start_language_runtimes();
    write_whole_lines();
    control.greeting.send(&mut Endpoint::default(), Reply::Done { value: 0 }.encode());

    // The host sends the number of each mailbox that it starts to use. The socket closes when the host ends, however it does.
    let mut number = [0; 4];
    while socket.read_exact(&mut number).is_ok() {
        server::start(control, runtime, u32::from_ne_bytes(number) as usize);
    }
    0
}

fn map_memory(handover: Handover) -> Option<&'static Control> {
    let (base, len, file) = (handover.base as *mut libc::c_void, handover.len as usize, handover.memory_fd as c_int);
    let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the flag keeps existing mappings safe. The file starts with a `Control`, and is never unmapped.
    unsafe {
        let start = libc::mmap(base, len, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0);
        libc::madvise(start, len, libc::MADV_DONTDUMP);
        (start == base).then(|| &*start.cast())
    }
}

/// If the twin kept the writing end of one of the program's pipes, its reader would never see the end.
fn close_inherited_files(socket: c_int) {
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<c_int> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2 && fd != socket) {
        // SAFETY: a file without FD_CLOEXEC came through `exec`, so nothing in this process owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    // SAFETY: only sets a flag, so that commands which device code runs do not keep the socket.
    unsafe { libc::fcntl(socket, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Input and output on the device need these libraries' initialisers, which the loader may not have reached.
fn start_language_runtimes() {
    for object in
        loaded::objects().iter().filter(|object| object.is_named("libgfortran") || object.is_named("libstdc++"))
    {
        let path = CString::new(object.name.as_os_str().as_bytes()).unwrap_or_default();
        // SAFETY: opening a loaded library runs its initialisers. The symbol is `std::ios_base::Init`'s constructor,
        // which before GCC 13 the program itself called, on an object of no size.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let start_streams = libc::dlsym(library, c"_ZNSt8ios_base4InitC1Ev".as_ptr());
            if !library.is_null() && !start_streams.is_null() {
                std::mem::transmute::<*mut libc::c_void, extern "C" fn(*mut u8)>(start_streams)(&mut 0);
            }
        }
    }
}

/// So that the lines of a region that runs long, or never ends, reach the host.
fn write_whole_lines() {
    // SAFETY: nothing has used the stream yet.
    unsafe { libc::setvbuf(crate::stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}
