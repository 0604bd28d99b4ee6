//! Passes on what the twin prints, to wherever the host's streams lead at that moment.
//!
//! The twin's standard output and error are sparse memory files, whose position the host shares. The host maps the place
//! where the next bytes will land, so learning that a region has printed nothing takes no system call.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};
use sys::{PAGE, lock};

use super::files::{self, Kept};
use super::memory::limit;

/// More than a run can print.
const FILE_BYTES: usize = 1 << 56;
const VIEW_BYTES: usize = 2 * PAGE;
/// Output that starts with this many zero bytes is missed by `has_news`, and waits for the next `pass_on_all`.
const POLLED_BYTES: usize = 16;

pub struct Output(Mutex<[Spool; 2]>);

struct Spool {
    file: Kept,
    len: u64,
    /// How much has been passed on.
    cursor: u64,
    /// Shows the file from the start of the cursor's page.
    view: MmapRaw,
}

impl Output {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Mutex::new([Spool::new(c"ferry-stdout")?, Spool::new(c"ferry-stderr")?])))
    }

    /// What the twin is to have as descriptors 1 and 2.
    pub fn descriptors(&self) -> [RawFd; 2] {
        lock(&self.0).each_ref().map(|spool| spool.file.as_raw_fd())
    }

    #[inline]
    pub fn pass_on(&self) -> io::Result<()> {
        if lock(&self.0).iter().any(Spool::has_news) { self.pass_on_all() } else { Ok(()) }
    }

    #[cold]
    pub fn pass_on_all(&self) -> io::Result<()> {
        let is_behind = |spool: &Spool| spool.end().map(|end| end > spool.cursor);
        if !lock(&self.0).iter().try_fold(false, |any, spool| is_behind(spool).map(|it| any || it))? {
            return Ok(());
        }
        // What the host has printed comes first. Not under the lock, which a thread that holds the stream's may want.
        crate::flush_output();
        // SAFETY: these are the C library's streams. A closed one has no descriptor.
        let targets = unsafe { [libc::fileno(crate::stdout), libc::fileno(crate::stderr)] };
        lock(&self.0).iter_mut().zip(targets).try_for_each(|(spool, target)| spool.pass_on(target))
    }
}

impl Spool {
    fn new(name: &CStr) -> io::Result<Self> {
        let (file, len) = (files::in_memory(name)?, FILE_BYTES.min(limit(rustix::process::Resource::Fsize)) as u64);
        file.set_len(len)?;
        // So that the view cannot lose its pages.
        _ = fcntl_add_seals(&file, SealFlags::SHRINK);
        // The kernel keeps threads from writing at the same position only in a file that was opened by name.
        let file = File::options().read(true).write(true).open(format!("/proc/thread-self/fd/{}", file.as_raw_fd()))?;
        let file = Kept::new(files::above_streams(file)?)?;
        Ok(Self { view: view(&file, len, 0)?, file, len, cursor: 0 })
    }

    #[inline]
    fn has_news(&self) -> bool {
        let next: *const [u64; POLLED_BYTES / 8] = self.view.as_ptr().wrapping_add(self.cursor as usize % PAGE).cast();
        // SAFETY: the view goes on for a page after the cursor's. Bytes that are still arriving are seen next time.
        unsafe { next.read_unaligned() != [0; _] }
    }

    fn end(&self) -> io::Result<u64> {
        self.file.get()?.stream_position()
    }

    fn pass_on(&mut self, target: c_int) -> io::Result<()> {
        // SAFETY: the descriptor is only borrowed.
        let mut target = (target >= 0).then(|| std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(target) }));
        let end = self.end()?;
        while self.cursor < end {
            let mut piece = vec![0; (end - self.cursor).min(1 << 20) as usize];
            self.file.get()?.read_exact_at(&mut piece, self.cursor)?;
            // As with the program's own `printf`, a stream that is closed or full is no reason to stop.
            _ = target.as_mut().map(|target| target.write_all(&piece));
            self.advance(self.cursor + piece.len() as u64)?;
        }
        Ok(())
    }

    /// Moves the cursor and the view, and frees the pages before them.
    fn advance(&mut self, cursor: u64) -> io::Result<()> {
        let start = cursor & !(PAGE as u64 - 1);
        (self.view, self.cursor) = (view(&self.file, self.len, start)?, cursor);
        _ = fallocate(self.file.get()?, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, start);
        Ok(())
    }
}

fn view(file: &Kept, file_len: u64, start: u64) -> io::Result<MmapRaw> {
    if start + VIEW_BYTES as u64 > file_len {
        return Err(io::Error::other("its output has reached the limit on file size (ulimit -f)"));
    }
    MmapOptions::new().offset(start).len(VIEW_BYTES).map_raw_read_only(file.as_raw_fd())
}
