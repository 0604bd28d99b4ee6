//! `--trace`: the timeline in Chrome's trace-event format, written as it is read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use report::journal::{Activity, Record, Span};
use serde::Serialize;
use serde_json::json;

use super::timeline::{self, Track, TrackKind};
use super::{Recording, table};

const VERSION: u32 = 1;

/// Times are in microseconds.
#[derive(Clone, Copy, Default, Serialize)]
struct Event<'a, Arguments> {
    ph: &'a str,
    name: &'a str,
    cat: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    /// Joins the two ends of a flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    /// Makes a flow end in the span around it.
    #[serde(skip_serializing_if = "Option::is_none")]
    bp: Option<&'a str>,
    args: Arguments,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Details<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
}

/// A process's host and each of its devices are a process of the trace, and each track a thread.
struct Writer<'a> {
    out: &'a mut dyn Write,
    is_first: bool,
    /// Processes and threads share these numbers, from 1.
    ids: usize,
    flows: u64,
    groups: BTreeMap<Option<u16>, usize>,
    tracks: BTreeMap<Track, usize>,
    offset: u64,
}

pub fn write(recordings: &[Recording], out: &mut dyn Write) -> Result<()> {
    write!(out, r#"{{"otherData":{{"writer":"ferry","version":{VERSION}}},"displayTimeUnit":"ns","traceEvents":["#)?;
    let (groups, tracks) = Default::default();
    let mut writer = Writer { out, is_first: true, ids: 0, flows: 0, groups, tracks, offset: 0 };
    let mut ordered = Vec::from_iter(recordings);
    ordered.sort_by_key(|recording| recording.process.job);
    for recording in ordered {
        (writer.groups, writer.tracks) = Default::default();
        writer.offset = recording.process.start_ns - timeline::epoch(recordings);
        writer.group(recording, None)?;
        recording.replay(|record| match record {
            Record::Span(span) => writer.span(recording, &span),
            Record::Memory { device, time, bytes } => {
                let (pid, ts) = (writer.group(recording, Some(device))?, writer.time(time));
                let args = Details { source: None, bytes: Some(bytes) };
                writer.put(&Event {
                    ph: "C",
                    name: "memory",
                    cat: "memory",
                    pid,
                    tid: pid,
                    ts,
                    args,
                    ..Event::default()
                })
            }
            _ => Ok(()),
        })?;
    }
    Ok(writeln!(writer.out, "\n]}}")?)
}

impl Writer<'_> {
    fn put(&mut self, event: &Event<impl Serialize>) -> io::Result<()> {
        let mut line = Vec::with_capacity(256);
        line.extend(if std::mem::take(&mut self.is_first) { "\n" } else { ",\n" }.bytes());
        serde_json::to_writer(&mut line, event)?;
        self.out.write_all(&line)
    }

    fn time(&self, nanoseconds: u64) -> f64 {
        nanoseconds.saturating_add(self.offset) as f64 / 1000.0
    }

    fn name(&mut self, what: &str, pid: usize, name: &str) -> io::Result<usize> {
        let (tid, args) = (self.ids, json!({ "name": name }));
        self.put(&Event { ph: "M", name: what, cat: "__metadata", pid, tid, args, ..Event::default() }).map(|()| tid)
    }

    fn group(&mut self, recording: &Recording, device: Option<u16>) -> io::Result<usize> {
        if let Some(&pid) = self.groups.get(&device) {
            return Ok(pid);
        }
        self.ids += 1;
        self.groups.insert(device, self.ids);
        let side = device.map_or("host".into(), |device| format!("device {device}"));
        self.name("process_name", self.ids, &format!("{}: {side}", table::process_name(&recording.process)))
    }

    fn track(&mut self, recording: &Recording, track: Track) -> io::Result<(usize, usize)> {
        let pid = self.group(recording, track.device)?;
        if let Some(&tid) = self.tracks.get(&track) {
            return Ok((pid, tid));
        }
        self.ids += 1;
        self.tracks.insert(track, self.ids);
        Ok((pid, self.name("thread_name", pid, &track.name())?))
    }

    fn span(&mut self, recording: &Recording, span: &Span) -> io::Result<()> {
        let (row, cat) = (&recording.rows[span.row as usize], timeline::activity_name(span.activity));
        let ((pid, tid), ts) = (self.track(recording, Track::of(span))?, self.time(span.start));
        let name = if span.activity == Activity::Call { row.label.clone() } else { format!("{cat} {}", row.label) };
        let args = Details { source: Some(&row.text), bytes: Some(span.bytes).filter(|&bytes| bytes > 0) };
        let dur = Some((span.end - span.start) as f64 / 1000.0);
        self.put(&Event { ph: "X", name: &name, cat, pid, tid, ts, dur, args, ..Event::default() })?;
        if span.activity == Activity::Kernel {
            self.flows += 1;
            let flow = Event::<Details> { name: "launch", cat: "launch", id: Some(self.flows), ..Event::default() };
            let (thread, asked_at) = span.asked;
            let host = self.track(recording, Track { device: None, kind: TrackKind::Thread(thread) })?;
            self.put(&Event { ph: "s", pid: host.0, tid: host.1, ts: self.time(asked_at), ..flow })?;
            self.put(&Event { ph: "f", bp: Some("e"), pid, tid, ts, ..flow })?;
        }
        Ok(())
    }
}
