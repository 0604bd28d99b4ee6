//! Starts the program's executable a second time, as a twin, and the command that examines it.

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::files::{self, Kept};
use super::keeper::Pids;
use crate::protocol::{HANDOVER_VARIABLE, Handover};
use report::survey::Survey;
use sys::loaded::{self, Object};

/// A memory file with the library that keeps the constructors of the program's libraries from running in the twin.
pub fn audit_library() -> io::Result<Kept> {
    let mut file = files::in_memory(c"ferry-audit")?;
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/no_constructors.so")))?;
    Kept::new(file)
}

/// Starts the executable through its loader, which then places it among the libraries, far from where the host has it.
pub fn spawn(handover: Handover, output: [RawFd; 2], audit_library: &Kept) -> io::Result<Pids> {
    let objects = loaded::objects();
    let path_of = |object: Option<&Object>, what: &str| {
        let path = object.and_then(Object::path).filter(|path| path.exists());
        path.ok_or_else(|| {
            io::Error::other(format!("the file of {what} has been deleted or replaced, or /proc is not mounted"))
        })
    };
    let executable = path_of(objects.first(), "the program")?;
    let loader = path_of(objects.iter().find(|object| object.is_named("ld-")), "the dynamic loader")?;
    let library_path = sys::source::library_path().unwrap_or_default();
    let library = files::above_streams(File::open(&library_path)?)?;
    let sanitizers: Vec<&Object> =
        objects.iter().filter(|it| ["libasan", "libtsan", "liblsan"].iter().any(|name| it.is_named(name))).collect();

    let mut preload = OsString::new();
    for sanitizer in &sanitizers {
        preload.extend([sanitizer.name.as_os_str(), ":".as_ref()]);
    }
    // `LD_PRELOAD` cannot hold a path with these characters, so the library then goes by its descriptor. That is not
    // the rule, because gdb would open its own descriptor of that number, and hang.
    let is_plain = !library_path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    preload.push(if is_plain { library_path } else { format!("/proc/self/fd/{}", library.as_raw_fd()).into() });
    let own = [
        (HANDOVER_VARIABLE, handover.encode().into()),
        ("LD_PRELOAD", before_inherited("LD_PRELOAD", preload)),
        ("LD_AUDIT", before_inherited("LD_AUDIT", name_for_twin(audit_library)?)),
        ("GLIBC_TUNABLES", before_inherited("GLIBC_TUNABLES", room_for_static_tls(&objects))),
        ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y".into()),
        // A Fortran main program would switch this on, but the twin runs no main program.
        ("GFORTRAN_ERROR_BACKTRACE", std::env::var_os("GFORTRAN_ERROR_BACKTRACE").unwrap_or("y".into())),
    ];
    let inherited = std::env::vars_os().filter(|(name, _)| own.iter().all(|(own, _)| name != own));
    let variables = inherited.chain(own.iter().map(|(name, value)| (name.into(), value.clone())));
    let environment = variables.map(|(name, value)| [name, value].join("=".as_ref()));

    // gdb finds no symbols in a program that the loader has started, and cannot follow the twin through a keeper.
    let is_debugged = is_debugged();
    let loader = (is_through_loader() || !is_debugged).then(|| loader.into());
    let arguments = loader.into_iter().chain(library_path_option()).chain([executable.into()]);
    let files =
        [handover.memory_fd as RawFd, handover.socket_fd as RawFd, library.as_raw_fd(), audit_library.as_raw_fd()];
    let (arguments, environment) = (c_strings(arguments), c_strings(environment));
    let spawn = || spawn_with(&arguments, &environment, &files, output);
    let start = || if is_debugged { Pids::without_keeper(&spawn) } else { Pids::start(&spawn) };
    // A sanitizer works only with the usual layout of the address space.
    if sanitizers.is_empty() { with_other_layout(start) } else { start() }
}

/// Asks the command what these objects' sources need. A keeper hides it from the program's `wait` and its SIGCHLD.
pub fn survey(objects: &[&Object]) -> Option<Survey> {
    let paths = objects.iter().map(|object| object.path().unwrap_or_default().into());
    let arguments = c_strings([sys::source::command().into(), "survey".into()].into_iter().chain(paths));
    let (mut answer, complaints) = (files::in_memory(c"ferry-survey").ok()?, files::in_memory(c"ferry-survey").ok()?);
    let output = [answer.as_raw_fd(), complaints.as_raw_fd()];
    Pids::start(&|| spawn_with(&arguments, &[], &[], output)).ok()?.finish();
    let mut json = Vec::new();
    answer.rewind().and_then(|()| answer.read_to_end(&mut json)).ok()?;
    Survey::from_json(&json)
}

fn before_inherited(variable: &str, mut list: OsString) -> OsString {
    list.extend(std::env::var_os(variable).into_iter().flat_map(|inherited| [":".into(), inherited]));
    list
}

/// A path for the descriptor that gdb can open too, which `/proc/self` is not. Only a dumpable process can offer one.
fn name_for_twin(file: &Kept) -> io::Result<OsString> {
    // SAFETY: only reads a flag.
    let is_dumpable = unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 1;
    let owner = if is_dumpable { std::fs::read_link("/proc/thread-self")? } else { "self".into() };
    Ok(format!("/proc/{}/fd/{}", owner.display(), file.as_raw_fd()).into())
}

/// With an audit library, the loader fixes the size of the static TLS block before it has seen the other libraries.
fn room_for_static_tls(objects: &[Object]) -> OsString {
    const USUAL_SPARE_BYTES: u64 = 512;
    let segments = objects.iter().skip(1).flat_map(|object| &object.headers).filter(|it| it.p_type == libc::PT_TLS);
    let needed: u64 = segments.map(|segment| segment.p_memsz + segment.p_align).sum();
    format!("glibc.rtld.optional_static_tls={}", needed + USUAL_SPARE_BYTES).into()
}

pub fn is_debugged() -> bool {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let is_traced =
        status.lines().find_map(|line| line.strip_prefix("TracerPid:")).is_some_and(|pid| pid.trim() != "0");
    let is_on = |name| std::env::var(name).is_ok_and(|value| sys::env::parse_bool(value.trim()) == Some(true));
    is_traced || is_on("FERRY_DEBUGGER") || is_on("FERRY_CHECK_STOP")
}

fn is_through_loader() -> bool {
    let is_loader = |path: std::path::PathBuf| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
    std::fs::read_link("/proc/thread-self/exe").is_ok_and(is_loader)
}

/// If the host was itself started through the loader, the twin needs the same libraries.
fn library_path_option() -> Vec<OsString> {
    let command =
        if is_through_loader() { std::fs::read("/proc/thread-self/cmdline").unwrap_or_default() } else { Vec::new() };
    let words = command.split(|&byte| byte == 0).skip_while(|&word| word != b"--library-path");
    words.take(2).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Makes the child that `start` creates fill its address space from the opposite end, and at random even under a
/// debugger, so that the host's addresses are free there. If the system refuses, the two layouts are merely random.
fn with_other_layout<T>(start: impl FnOnce() -> T) -> T {
    const QUERY: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the flags take effect only at an `exec`, and are this thread's own.
    let set = |flags: c_int| unsafe { libc::personality(flags as libc::c_ulong) };
    // SAFETY: as above.
    let own = unsafe { libc::personality(QUERY) };
    let is_changed = own >= 0 && {
        let random = own & !libc::ADDR_NO_RANDOMIZE;
        set(random ^ libc::ADDR_COMPAT_LAYOUT) >= 0 || set(random) >= 0
    };
    let started = start();
    if is_changed {
        set(own);
    }
    started
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> Vec<CString> {
    texts.filter_map(|text| CString::new(text.into_vec()).ok()).collect()
}

/// `posix_spawn`, because a `fork` would copy a large program's page tables and run its handlers.
fn spawn_with(
    arguments: &[CString],
    environment: &[CString],
    files: &[RawFd],
    output: [RawFd; 2],
) -> io::Result<libc::pid_t> {
    let pointers = |texts: &[CString]| -> Vec<*mut c_char> {
        texts.iter().map(|text| text.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let mut pid = 0;
    // SAFETY: each record is initialised before use and destroyed after, and the lists end in null and outlive the call.
    let error = unsafe {
        let (mut actions, mut attributes, mut signals) = std::mem::zeroed();
        libc::posix_spawn_file_actions_init(&mut actions);
        // A duplicate survives the `exec`. Before glibc 2.29, one of a descriptor onto itself does not.
        let round_trips = files.iter().flat_map(|&fd| [(fd, libc::STDOUT_FILENO), (libc::STDOUT_FILENO, fd)]);
        for (from, to) in round_trips.chain(output.into_iter().zip([libc::STDOUT_FILENO, libc::STDERR_FILENO])) {
            libc::posix_spawn_file_actions_adddup2(&mut actions, from, to);
        }
        libc::posix_spawnattr_init(&mut attributes);
        libc::sigfillset(&mut signals);
        libc::posix_spawnattr_setsigmask(&mut attributes, &signals);
        libc::posix_spawnattr_setflags(&mut attributes, libc::POSIX_SPAWN_SETSIGMASK as _);
        let error = libc::posix_spawnp(
            &mut pid,
            arguments[0].as_ptr(),
            &actions,
            &attributes,
            pointers(arguments).as_ptr(),
            pointers(environment).as_ptr(),
        );
        libc::posix_spawnattr_destroy(&mut attributes);
        libc::posix_spawn_file_actions_destroy(&mut actions);
        error
    };
    if error == 0 { Ok(pid) } else { Err(io::Error::from_raw_os_error(error)) }
}
