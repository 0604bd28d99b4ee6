//! What the profiler records while a program runs: a file that is kept mapped, so that a crash loses nothing.
//!
//! The file is a series of chunks, which several processes may be adding to. A chunk has `MAGIC`, `VERSION`, the offset
//! of its process's first chunk, and then records up to the first header that is zero. A record is a
//! header, some words, and some JSON, padded to a whole word. The JSON never changes. The words of a line, a device or
//! a waste are counters, which the process goes on raising in place, so only the timeline grows with the run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::findings::{Data, SourceLocation};
use crate::profile::{Counts, Device, Filling, KernelCounts, Process, WasteKind};

pub const VERSION: u64 = 1;
pub const CHUNK_BYTES: usize = 256 << 10;
/// The words of a chunk that come before its records.
pub const PREFIX_WORDS: usize = 3;
pub const MAGIC: [u8; 8] = *b"\x7fferry\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// A process's first record. Its words are `wall_ns`, `has_exited`, `dropped_events` and `is_cut_short`.
    Process = 1,
    /// Its word is `peak_bytes`.
    Device,
    /// Its words are `Counts`, and one that is unused.
    Row,
    /// Its words are a count and bytes.
    Waste,
    Span,
    /// Its words are a device, a time and the bytes in use.
    Memory,
    /// Its words are `KernelCounts`.
    KernelLine,
    /// Its word is a row.
    Filling,
}

#[inline]
pub fn header(tag: Tag, words: usize, json_bytes: usize) -> u64 {
    tag as u64 | (words as u64) << 16 | (json_bytes as u64) << 32
}

/// One place that calls the runtime. Rows are numbered from 0, in the file's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The place, and its callers when it was first reached.
    pub stack: Vec<SourceLocation>,
    pub routine: String,
    pub is_openacc: bool,
    #[serde(skip)]
    pub counts: Counts,
}

/// One line of device code, as the kernel of one row has run it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelLine {
    pub row: u32,
    /// As the image spells it. It is empty without debug information.
    pub file: String,
    pub line: u32,
    #[serde(skip)]
    pub counts: KernelCounts,
}

/// One kind of waste of one piece of data, at one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wasted {
    pub kind: WasteKind,
    pub row: u32,
    /// The row that moved the data before or, for `Overwritten`, after.
    pub other_row: u32,
    /// Whether the data left the device between the two.
    pub was_unmapped: bool,
    /// `None` stands for all further data of a row that has very many, and for memory that is allocated by hand.
    pub data: Option<Data>,
    /// Its variable, and the data as an item of a clause, where the debug information gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    #[serde(skip)]
    pub count: u64,
    #[serde(skip)]
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// A host thread is in a directive or routine.
    Call,
    Kernel,
    ToDevice,
    ToHost,
    OnDevice,
    Reverse,
}

impl Activity {
    pub const ALL: [Self; 6] = [Self::Call, Self::Kernel, Self::ToDevice, Self::ToHost, Self::OnDevice, Self::Reverse];
}

/// A stretch of the timeline. Times are nanoseconds since the process's `start_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub activity: Activity,
    pub row: u32,
    /// Host threads are numbered from 0 as they first call the runtime.
    pub thread: u32,
    pub device: u16,
    pub queue: Option<i32>,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// For a kernel, the thread that launched it and when.
    pub asked: (u32, u64),
}

impl Span {
    #[inline]
    pub fn to_words(self) -> [u64; 6] {
        let Self { activity, row, thread, device, queue, start, end, bytes, asked } = self;
        let track = u64::from(device) << 16 | queue.map_or(0, |queue| 1 << 8 | u64::from(queue as u32) << 32);
        // A kernel has no bytes, and nothing else was asked for.
        let (extra, asker) = if activity == Activity::Kernel { (asked.1, asked.0) } else { (bytes, 0) };
        [activity as u64 | track, u64::from(row) | u64::from(thread) << 32, start, end, extra, asker.into()]
    }

    fn from_words([track, origin, start, end, extra, asker]: [u64; 6]) -> Option<Self> {
        let activity = *Activity::ALL.get(track as u8 as usize)?;
        let (bytes, asked) = if activity == Activity::Kernel { (0, (asker as u32, extra)) } else { (extra, (0, 0)) };
        let (row, thread) = (origin as u32, (origin >> 32) as u32);
        let (device, queue) = ((track >> 16) as u16, (track & 1 << 8 != 0).then_some((track >> 32) as i32));
        Some(Self { activity, row, thread, device, queue, start, end: end.max(start), bytes, asked })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Process(Box<Process>),
    Device(Device),
    Row(Box<Row>),
    Waste(Box<Wasted>),
    KernelLine(Box<KernelLine>),
    Filling { row: u32, filling: Filling },
    Span(Span),
    Memory { device: u16, time: u64, bytes: u64 },
}

impl Record {
    fn decode(tag: u16, words: &[u64], json: &[u8]) -> Option<Self> {
        fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
            serde_json::from_slice(json).ok()
        }
        let tags =
            [Tag::Process, Tag::Device, Tag::Row, Tag::Waste, Tag::Span, Tag::Memory, Tag::KernelLine, Tag::Filling];
        Some(match (tags.into_iter().find(|&known| known as u16 == tag)?, words) {
            (Tag::Process, &[wall_ns, has_exited, dropped_events, is_cut_short]) => {
                let (has_exited, is_cut_short) = (has_exited != 0, is_cut_short != 0);
                Self::Process(Box::new(Process { wall_ns, has_exited, dropped_events, is_cut_short, ..parse(json)? }))
            }
            (Tag::Device, &[peak_bytes]) => Self::Device(Device { peak_bytes, ..parse(json)? }),
            (Tag::Row, &[ref counts @ .., _]) => {
                let counts = Counts::from_words(counts.try_into().ok()?);
                Self::Row(Box::new(Row { counts, ..parse(json)? }))
            }
            (Tag::Waste, &[count, bytes]) => Self::Waste(Box::new(Wasted { count, bytes, ..parse(json)? })),
            (Tag::KernelLine, words) => {
                let counts = KernelCounts::from_words(words.try_into().ok()?);
                Self::KernelLine(Box::new(KernelLine { counts, ..parse(json)? }))
            }
            (Tag::Filling, &[row]) => Self::Filling { row: row as u32, filling: parse(json)? },
            (Tag::Span, words) => Self::Span(Span::from_words(words.try_into().ok()?)?),
            (Tag::Memory, &[device, time, bytes]) => Self::Memory { device: device as u16, time, bytes },
            _ => return None,
        })
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the recording is damaged or cut short")
}

/// The offsets of each process's chunks.
pub fn processes(file: &File) -> io::Result<Vec<Vec<u64>>> {
    let (len, mut processes) = (file.metadata()?.len(), BTreeMap::<u64, Vec<u64>>::new());
    if !len.is_multiple_of(CHUNK_BYTES as u64) {
        return Err(damaged());
    }
    for offset in (0..len).step_by(CHUNK_BYTES) {
        let mut start = [[0; 8]; PREFIX_WORDS];
        file.read_exact_at(start.as_flattened_mut(), offset)?;
        match (start[0], u64::from_le_bytes(start[1])) {
            (MAGIC, VERSION) => processes.entry(u64::from_le_bytes(start[2])).or_default().push(offset),
            (MAGIC, version) => {
                let message = format!("it is a recording of version {version}, and this ferry reads version {VERSION}");
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            // Its process died before it could use it.
            ([0, 0, 0, 0, 0, 0, 0, 0], _) => {}
            _ => return Err(damaged()),
        }
    }
    Ok(processes.into_values().collect())
}

/// Calls `each` with every record of these chunks, holding one of them in memory at a time.
pub fn read(file: &File, chunks: &[u64], mut each: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    chunks.iter().try_for_each(|&offset| {
        file.read_exact_at(&mut chunk, offset)?;
        read_records(&chunk[8 * PREFIX_WORDS..], &mut each)
    })
}

pub fn read_records(bytes: &[u8], mut each: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
    let (mut rest, mut words) = (bytes.as_chunks::<8>().0, Vec::new());
    while let Some((&header, after)) = rest.split_first().filter(|(header, _)| **header != [0; 8]) {
        let header = u64::from_le_bytes(header);
        let json_bytes = (header >> 32) as usize;
        let (own, after) = after.split_at_checked((header >> 16) as u16 as usize).ok_or_else(damaged)?;
        let (json, after) = after.split_at_checked(json_bytes.div_ceil(8)).ok_or_else(damaged)?;
        words.clear();
        words.extend(own.iter().map(|&word| u64::from_le_bytes(word)));
        each(Record::decode(header as u16, &words, &json.as_flattened()[..json_bytes]).ok_or_else(damaged)?)?;
        rest = after;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_come_back_as_they_were_written() {
        let (activity, queue, start, end) = (Activity::Kernel, Some(-1), 1 << 50, 1 << 51);
        let kernel = Span { activity, row: 7, thread: 3, device: 15, queue, start, end, bytes: 0, asked: (2, 99) };
        let copy = Span { activity: Activity::ToHost, queue: None, bytes: 1 << 40, asked: (0, 0), ..kernel };
        assert_eq!([kernel, copy].map(|span| Span::from_words(span.to_words())), [Some(kernel), Some(copy)]);
    }
}
