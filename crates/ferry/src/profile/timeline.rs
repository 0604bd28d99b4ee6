//! The timeline's tracks, and a picture of them that is small enough for a page.

use std::collections::BTreeMap;

use anyhow::Result;
use report::journal::{Activity, Record, Span};

use super::Recording;

/// The spans of one track never overlap, unless one lies inside another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track {
    /// `None` is the host.
    pub device: Option<u16>,
    pub kind: TrackKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrackKind {
    Thread(u32),
    Queue(i32),
}

impl Track {
    pub fn of(span: &Span) -> Self {
        let device = (span.activity != Activity::Call).then_some(span.device);
        Self { device, kind: span.queue.map_or(TrackKind::Thread(span.thread), TrackKind::Queue) }
    }

    pub fn name(self) -> String {
        match (self.device, self.kind) {
            (None, TrackKind::Thread(thread)) => format!("thread {thread}"),
            (_, TrackKind::Thread(thread)) => format!("for thread {thread}"),
            (_, TrackKind::Queue(..0)) => "default queue".into(),
            (_, TrackKind::Queue(queue)) => format!("queue {queue}"),
        }
    }
}

pub fn activity_name(activity: Activity) -> &'static str {
    ["host call", "kernel", "to device", "to host", "on device", "reverse offload"][activity as usize]
}

/// When the first of the processes started. Across machines, the timeline is as good as their clocks.
pub fn epoch(recordings: &[Recording]) -> u64 {
    recordings.iter().map(|recording| recording.process.start_ns).min().unwrap_or(0)
}

/// The spans of one activity that start in the same slice of time.
pub struct Mark {
    pub start: u64,
    pub end: u64,
    pub busy: u64,
    pub count: u64,
    pub bytes: u64,
    /// `None` if they are of several.
    pub row: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Level {
    pub time: u64,
    /// The most bytes in use during the slice.
    pub peak: u64,
    /// Those in use at its end.
    pub last: u64,
}

#[derive(Default)]
pub struct Picture {
    /// By slice, for each activity.
    pub tracks: BTreeMap<Track, [BTreeMap<u64, Mark>; Activity::ALL.len()]>,
    /// By slice, for each device.
    pub memory: BTreeMap<u16, BTreeMap<u64, Level>>,
    pub lacks_tracks: bool,
}

impl Picture {
    const MOST_TRACKS: usize = 24;

    /// Times are from `epoch`, and a slice is `slice` nanoseconds long.
    pub fn of(recording: &Recording, epoch: u64, slice: u64) -> Result<Self> {
        let (mut picture, offset) = (Self::default(), recording.process.start_ns - epoch);
        recording.replay(|record| {
            match record {
                Record::Span(span) => picture.add(&span, offset, slice),
                Record::Memory { device, time, bytes } => {
                    let (time, levels) = (time.saturating_add(offset), picture.memory.entry(device).or_default());
                    let level = levels.entry(time / slice).or_insert(Level { time, peak: 0, last: 0 });
                    (level.peak, level.last) = (level.peak.max(bytes), bytes);
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(picture)
    }

    fn add(&mut self, span: &Span, offset: u64, slice: u64) {
        let track = Track::of(span);
        if self.tracks.len() == Self::MOST_TRACKS && !self.tracks.contains_key(&track) {
            self.lacks_tracks = true;
            return;
        }
        let (start, end) = (span.start.saturating_add(offset), span.end.saturating_add(offset));
        let marks = &mut self.tracks.entry(track).or_default()[span.activity as usize];
        let mark =
            marks.entry(start / slice).or_insert(Mark { start, end, busy: 0, count: 0, bytes: 0, row: Some(span.row) });
        (mark.start, mark.end) = (mark.start.min(start), mark.end.max(end));
        (mark.busy, mark.bytes) = (mark.busy.saturating_add(end - start), mark.bytes.saturating_add(span.bytes));
        (mark.count, mark.row) = (mark.count + 1, mark.row.filter(|&row| row == span.row));
    }
}
