//! Writes `report::journal`'s format through shared mappings. The kernel keeps those, however the process ends.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use report::journal::{CHUNK_BYTES, MAGIC, PREFIX_WORDS, Tag, VERSION, header};

/// A record's words, in a chunk that stays mapped. They change under the recorder's lock, and are atomic only so that
/// every store reaches the file at once.
#[derive(Clone, Copy, Default)]
pub struct Counters(&'static [AtomicU64]);

impl Counters {
    #[inline]
    pub fn add(self, amounts: &[u64]) {
        for (word, amount) in self.0.iter().zip(amounts) {
            word.store(word.load(Relaxed).wrapping_add(*amount), Relaxed);
        }
    }

    #[inline]
    pub fn raise(self, index: usize, value: u64) {
        if let Some(word) = self.0.get(index) {
            word.store(word.load(Relaxed).max(value), Relaxed);
        }
    }
}

pub struct Journal {
    path: PathBuf,
    /// The offset of this process's first chunk.
    first: Option<u64>,
    /// What is left of the last chunk of counters.
    table: &'static [AtomicU64],
    /// The one chunk of the timeline that is mapped, and how much of it is used.
    timeline: (&'static [AtomicU64], usize),
}

impl Journal {
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    pub fn new(path: PathBuf) -> Self {
        Self { path, first: None, table: &[], timeline: (&[], 0) }
    }

    /// The file is opened each time, since a program may close what it does not know.
    #[cold]
    fn grow(&mut self) -> io::Result<&'static [AtomicU64]> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        // A file system without locks still serves one process. The mapping would keep the lock past the file's closing.
        while file.lock().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        let chunk = end_of_journal(&file).and_then(|offset| {
            let chunk = map_new_chunk(&file, offset).inspect_err(|_| drop(file.set_len(offset)))?;
            fill(chunk, u64::from_le_bytes(MAGIC), &[VERSION, *self.first.get_or_insert(offset)]);
            Ok(chunk)
        });
        let _ = file.unlock();
        chunk
    }

    /// Adds a record whose words start as `words`.
    pub fn describe(&mut self, tag: Tag, words: &[u64], what: &impl serde::Serialize) -> io::Result<Counters> {
        let mut json = serde_json::to_vec(what)?;
        let header = header(tag, words.len(), json.len());
        json.resize(json.len().next_multiple_of(8), 0);
        let body =
            [words, &json.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect::<Vec<_>>()].concat();
        if self.table.len() <= body.len() {
            self.table = &self.grow()?[PREFIX_WORDS..];
        }
        let (record, rest) = self.table.split_at_checked(1 + body.len()).ok_or(io::ErrorKind::InvalidFilename)?;
        self.table = rest;
        fill(record, header, &body);
        Ok(Counters(&record[1..=words.len()]))
    }

    #[inline]
    pub fn append(&mut self, tag: Tag, words: &[u64]) -> io::Result<()> {
        if self.timeline.0.len() - self.timeline.1 <= words.len() {
            let fresh = self.grow()?;
            let (full, _) = std::mem::replace(&mut self.timeline, (fresh, PREFIX_WORDS));
            if !full.is_empty() {
                // SAFETY: it is a whole mapping, and no reference into a timeline's chunk is ever handed out.
                unsafe { libc::munmap(full.as_ptr().cast_mut().cast(), CHUNK_BYTES) };
            }
        }
        let (chunk, used) = &mut self.timeline;
        fill(&chunk[*used..], header(tag, words.len(), 0), words);
        *used += 1 + words.len();
        Ok(())
    }
}

fn end_of_journal(file: &File) -> io::Result<u64> {
    let (metadata, mut start) = (file.metadata()?, MAGIC);
    if metadata.len() > 0 {
        file.read_at(&mut start, 0)?;
    }
    let is_journal = metadata.is_file() && start == MAGIC && metadata.len().is_multiple_of(CHUNK_BYTES as u64);
    if is_journal { Ok(metadata.len()) } else { Err(io::Error::other("it is there already, and is no recording")) }
}

/// Passing the limit on file size, or touching a page that the disk has no room for, would kill the program.
fn map_new_chunk(file: &File, offset: u64) -> io::Result<&'static [AtomicU64]> {
    let (fd, protection) = (file.as_raw_fd(), libc::PROT_READ | libc::PROT_WRITE);
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the descriptor is open, and the mapping is new. It has whole words, for which zeros are valid.
    unsafe {
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        if offset + CHUNK_BYTES as u64 > limit.rlim_cur {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        loop {
            match libc::posix_fallocate(fd, offset as libc::off_t, CHUNK_BYTES as libc::off_t) {
                0 => break,
                libc::EINTR => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        match libc::mmap(std::ptr::null_mut(), CHUNK_BYTES, protection, libc::MAP_SHARED, fd, offset as libc::off_t) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(std::slice::from_raw_parts(start.cast(), CHUNK_BYTES / 8)),
        }
    }
}

/// The header comes last, so a process that dies here leaves no half of a record.
#[inline]
fn fill(record: &[AtomicU64], header: u64, body: &[u64]) {
    record[1..].iter().zip(body).for_each(|(word, &value)| word.store(value, Relaxed));
    record[0].store(header, Release);
}
