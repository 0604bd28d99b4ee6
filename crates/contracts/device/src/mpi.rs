//! Lets any MPI take a stand-in's device addresses for buffers, as a GPU-aware MPI takes a GPU's.
//!
//! Opening those addresses to the host during a call would not do: MPI keeps them past a non-blocking call, and gives
//! them to the kernel, the network and other ranks. So each call gets the host's own window on the same memory instead.
//! Only the C routines are intercepted, since every other binding calls those, from a library of its own.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use events::Event;
use map::{DeviceAddr, HostAddr};
use sys::loaded::{self, Object};
use sys::{imports, lock};

use crate::stray;

/// The routines that take buffers, with a letter for each argument: `r` is a buffer that is only read, and `w` one that
/// may be written. All are among the six in registers. A name also stands for its non-blocking, persistent and
/// large-count forms.
const ROUTINES: [(&str, &str); 13] = [
    ("r", "send bsend rsend ssend psend put rput accumulate raccumulate"),
    ("w", "recv mrecv precv sendrecv_replace bcast get rget win_create get_address address"),
    ("rw", "reduce allreduce reduce_local reduce_scatter reduce_scatter_block scan exscan fetch_and_op"),
    ("rrw", "compare_and_swap"),
    ("r..w", "gather gatherv scatter allgather allgatherv alltoall get_accumulate rget_accumulate pack unpack"),
    ("r..w", "neighbor_allgather neighbor_allgatherv neighbor_alltoall"),
    ("r...w", "scatterv alltoallv alltoallw neighbor_alltoallv neighbor_alltoallw"),
    ("r....w", "sendrecv"),
    (".r..w", "pack_external unpack_external"),
    (".w", "win_attach win_detach"),
    // These stand for the routines that write a file too.
    (".w", "file_read file_read_all file_read_shared file_read_ordered file_read_all_begin file_read_ordered_begin"),
    (".w", "file_read_all_end file_read_at_all_end file_read_ordered_end"),
    ("..w", "file_read_at file_read_at_all file_read_at_all_begin"),
];

/// MPI 4 has about 300 such routines, if each `PMPI_` name is the same function as its `MPI_` name.
const STUBS: usize = 1024;

/// Where the host can reach an address of the device with this number. `None` if the device has nothing there.
type HostView = fn(usize, DeviceAddr) -> Option<HostAddr>;

static HOST_VIEW: OnceLock<HostView> = OnceLock::new();
/// How many objects had ever been loaded when the imports were last replaced.
static LOADS: AtomicU64 = AtomicU64::new(0);
/// Each stub's routine, and the letters of its arguments.
static TARGETS: [[AtomicUsize; 2]; STUBS] = [const { [const { AtomicUsize::new(0) }; 2] }; STUBS];

sys::intercepting_stubs!(ferry_mpi_stubs, STUBS, translate);

extern "C" fn translate(arguments: &mut [usize; 6], stub: usize) -> usize {
    let [routine, letters] = TARGETS[stub].each_ref().map(|word| word.load(Acquire));
    for (buffer, letter) in arguments.iter_mut().zip(letters.to_le_bytes()) {
        let device = HostAddr(*buffer).untranslated();
        if matches!(letter, b'r' | b'w')
            && let Some(view) = stray::owner(HostAddr(*buffer)).and_then(|number| HOST_VIEW.get()?(number, device))
        {
            if letter == b'w' {
                events::emit(|| Event::Lent { device });
            }
            *buffer = view.0;
        }
    }
    routine
}

/// The letters for the arguments of the C routine `symbol`.
fn buffers_of(symbol: &[u8]) -> Option<&'static str> {
    let name = std::str::from_utf8(symbol.strip_prefix(b"P").unwrap_or(symbol)).ok()?;
    // Fortran's names, whose arguments are all addresses, are in one letter case.
    let name = name.strip_prefix("MPI_").or(name.strip_prefix("MPIX_")).filter(|it| it.contains(char::is_lowercase))?;
    let name = name.to_ascii_lowercase().replace("file_i", "file_").replace("write", "read");
    let name = name.trim_start_matches('i').trim_end_matches("_c").trim_end_matches("_init");
    ROUTINES.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|routines| routines.0)
}

/// The function that the loader gives `object` for `name`.
fn definition(object: &Object, name: &CStr) -> Option<HostAddr> {
    let path = CString::new(object.name.as_os_str().as_bytes()).ok()?;
    // SAFETY: the names are strings, and the object is loaded already, so opening it runs nothing.
    let found = unsafe {
        let mut found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // A Python module, say, has its MPI to itself.
        if found.is_null()
            && let Some(own) = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()
        {
            found = libc::dlsym(own, name.as_ptr());
            libc::dlclose(own);
        }
        found
    };
    match is_defined(found)? {
        true => Some(HostAddr::of(found)),
        false => definition(object, &CString::new([b"P", name.to_bytes()].concat()).ok()?),
    }
}

/// In a program that is not position independent, a function whose address is taken seems to lie in the program's
/// own jump table, which would lead back to the stub.
fn is_defined(function: *mut c_void) -> Option<bool> {
    const SYMBOL: libc::c_int = 1;
    let (mut info, mut symbol) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut());
    // SAFETY: `dladdr1` only compares the address, and gives null or a symbol of a loaded object.
    unsafe {
        (libc::dladdr1(function, info.as_mut_ptr(), &mut symbol, SYMBOL) != 0)
            .then(|| symbol.cast::<libc::Elf64_Sym>().as_ref().is_none_or(|symbol| symbol.st_shndx != 0))
    }
}

fn stub_for(routine: HostAddr, letters: &str) -> Option<HostAddr> {
    static CHOOSING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CHOOSING);
    let target = [routine.0, letters.bytes().rfold(0, |word, letter| word << 8 | usize::from(letter))];
    let fits = |slot: &[AtomicUsize; 2]| [target, [0; 2]].contains(&slot.each_ref().map(|word| word.load(Acquire)));
    let stub = TARGETS.iter().position(fits)?;
    TARGETS[stub].iter().zip(target).for_each(|(word, value)| word.store(value, Release));
    Some(HostAddr::of(&raw const ferry_mpi_stubs).plus(stub * sys::arch::STUB_BYTES))
}

pub fn is_stub(function: HostAddr) -> bool {
    HostAddr::of(&raw const ferry_mpi_stubs).span(STUBS * sys::arch::STUB_BYTES).contains(function)
}

/// Whether an object has been loaded since the last call of [`intercept`].
pub fn is_behind() -> bool {
    loaded::history().0 != LOADS.load(Acquire)
}

/// To be called when a device opens, and again after objects have been loaded. It calls the loader.
pub fn intercept(host_view: HostView) {
    HOST_VIEW.get_or_init(|| host_view);
    let ((loads, _), objects) = (loaded::history(), loaded::objects());
    if objects.iter().any(|object| object.is_named("libmpi")) {
        for object in &objects {
            // SAFETY: a stub passes all arguments on to the routine that it stands for.
            unsafe {
                imports::replace(object, |name| {
                    let buffers = buffers_of(name.to_bytes())?;
                    stub_for(definition(object, name)?, buffers)
                })
            };
        }
    }
    LOADS.store(loads, Release);
}

#[cfg(test)]
mod tests {
    use super::buffers_of;

    #[test]
    fn every_form_of_a_routine_has_its_buffers() {
        for name in ["MPI_Alltoallv", "PMPI_Ialltoallv", "MPI_Alltoallv_init_c", "MPIX_Alltoallv_init"] {
            assert_eq!(buffers_of(name.as_bytes()), Some("r...w"), "{name}");
        }
        assert_eq!(buffers_of(b"MPI_File_iwrite_at_all"), Some("..w"));
    }

    #[test]
    fn other_routines_are_left_alone() {
        for name in ["MPI_Init", "MPI_Get_count", "MPI_SEND", "mpi_send_", "send"] {
            assert_eq!(buffers_of(name.as_bytes()), None, "{name}");
        }
    }
}
