//! The twin's objects, each paired with the host's copy of the same file.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError, RwLock};

use map::{HostAddr, HostRange};
use sys::loaded::{self, Object};
use sys::lock;

use crate::protocol::Reply;

struct Pair {
    extent: HostRange,
    bias: usize,
    host_bias: usize,
    /// From `dlopen`, if the twin loaded the object for the host.
    handle: Option<HostAddr>,
}

type FileId = (u64, u64);

/// Read by signal handlers, which is safe because a writer runs no device code.
static PAIRS: RwLock<Vec<Pair>> = RwLock::new(Vec::new());
/// The objects that the twin started with.
static INITIAL: Mutex<Vec<(FileId, Object)>> = Mutex::new(Vec::new());

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn identified() -> impl Iterator<Item = (FileId, Object)> {
    loaded::objects().into_iter().filter_map(|object| Some((file_id(&object.path()?)?, object)))
}

pub fn pair(path: Vec<u8>, mode: c_int, host_bias: usize) -> Result<Reply, String> {
    let id = file_id(Path::new(OsStr::from_bytes(&path)));
    let mut initial = lock(&INITIAL);
    if initial.is_empty() {
        initial.extend(identified());
    }
    let known = initial.iter().find(|(other, _)| Some(*other) == id).map(|(_, object)| object.clone());
    drop(initial);
    let (object, handle) = match known {
        Some(object) => (object, None),
        None if mode == 0 => return Ok(Reply::Absent {}),
        None => {
            let handle = open(CString::new(path).unwrap_or_default(), mode)?;
            let (_, object) = identified().find(|(other, _)| Some(*other) == id).ok_or("its file has been replaced")?;
            (object, Some(handle))
        }
    };
    let pair = Pair { extent: object.extent(), bias: object.bias, host_bias, handle };
    PAIRS.write().unwrap_or_else(PoisonError::into_inner).push(pair);
    let value = object.bias as u64;
    Ok(if handle.is_some() { Reply::Loaded { value } } else { Reply::Done { value } })
}

fn open(path: CString, mode: c_int) -> Result<HostAddr, String> {
    // SAFETY: the host has loaded this same library.
    let handle = unsafe { libc::dlopen(path.as_ptr(), mode) };
    if handle.is_null() {
        // SAFETY: after a failure the loader has a message for this thread.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into());
    }
    Ok(HostAddr::of(handle))
}

pub fn unpair(host_bias: usize) -> bool {
    let mut pairs = PAIRS.write().unwrap_or_else(PoisonError::into_inner);
    let handles: Vec<HostAddr> =
        pairs.extract_if(.., |pair| pair.host_bias == host_bias).filter_map(|pair| pair.handle).collect();
    drop(pairs);
    // SAFETY: each handle came from `dlopen`, and the host has closed its copy, so no region uses the library.
    handles.into_iter().all(|handle| unsafe { libc::dlclose(handle.as_ptr()) } == 0)
}

fn find(translate: impl FnMut(&Pair) -> Option<HostAddr>) -> Option<HostAddr> {
    PAIRS.read().unwrap_or_else(PoisonError::into_inner).iter().find_map(translate)
}

/// The host's address for the same place in the same object.
pub fn to_host(addr: HostAddr) -> Option<HostAddr> {
    find(|pair| pair.extent.contains(addr).then(|| addr.minus(pair.bias).plus(pair.host_bias)))
}

/// The reverse, for an address that means nothing in the twin.
pub fn from_host(addr: HostAddr) -> Option<HostAddr> {
    find(|pair| {
        Some(addr.minus(pair.host_bias).plus(pair.bias)).filter(|&own| own != addr && pair.extent.contains(own))
    })
}

/// Calls `each` with the host's addresses for this thread's stack, innermost first, until it returns false.
pub fn walk_stack(mut each: impl FnMut(HostAddr) -> bool) {
    sys::source::walk_stack(&mut |site| to_host(HostAddr(site.0)).is_none_or(&mut each));
}
