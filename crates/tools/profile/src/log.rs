//! `FERRY_LOG=map`: one line on standard error for each decision of the map's.

use std::fmt::Write;
use std::sync::Mutex;

use events::{Direction, Event, Needs, Origin, Payload, Phase, Tool, Transfer};
use map::{EntryOrigin, Note, Site, Step};
use report::job::Rank;
use rustc_hash::FxHashMap;
use sys::source;

pub fn start() {
    let parse = |text: &str| sys::env::parse_keyword(text, &[("map", true), ("none", false), ("", false)]);
    if sys::env::setting("FERRY_LOG", parse) == Some(true) {
        let rank = Rank::own().map(|own| format!("rank {}: ", own.rank)).unwrap_or_default();
        events::subscribe(Box::leak(Box::new(MapLog { rank, places: Mutex::default() })), Needs::WORK);
    }
}

struct MapLog {
    rank: String,
    places: Mutex<FxHashMap<Site, String>>,
}

impl MapLog {
    /// The cache is only tried, since after a `fork` its holder may be gone.
    fn place(&self, site: Site) -> String {
        if let Some(known) = self.places.try_lock().ok().and_then(|places| places.get(&site).cloned()) {
            return known;
        }
        let unknown = if site == Site::default() { "a device image" } else { "an unknown place" };
        let place = source::describe(&[site]).unwrap_or_else(|| unknown.into());
        self.places.try_lock().into_iter().for_each(|mut places| drop(places.insert(site, place.clone())));
        place
    }

    fn print(&self, origin: Origin, lines: impl IntoIterator<Item = String>) {
        let queue = origin.queue.map(|queue| format!(", queue {queue}")).unwrap_or_default();
        let mut text = String::new();
        for line in lines {
            let (place, device) = (self.place(origin.site), origin.device.number());
            let _ = writeln!(text, "ferry: {}{place}: device {device}{queue}: {line}", self.rank);
        }
        sys::diagnostics::print(text.as_bytes());
    }
}

fn decisions(notes: &[Note], steps: &[Step]) -> Vec<String> {
    let counts = |range| {
        notes.iter().rev().find_map(|note| match *note {
            Note::Counted { host, tally } if host == range => Some(format!(" ({tally})")),
            _ => None,
        })
    };
    let comes_or_goes = |range| {
        notes
            .iter()
            .any(|note| matches!(*note, Note::Created { host, .. } | Note::Removed { host, .. } if host == range))
    };
    let before = notes.iter().filter_map(|note| match *note {
        Note::Created { host, device, origin } => {
            let counts = if origin.is_counted() { counts(host).unwrap_or_default() } else { " (permanent)".into() };
            let what = if origin == EntryOrigin::Compiler { "a pointer or descriptor of " } else { "" };
            Some(format!("map {what}{host} to {device}{counts}"))
        }
        Note::Counted { host, tally } if !comes_or_goes(host) => Some(format!("keep {host} ({tally})")),
        Note::Absent(host) => Some(format!("skip {host}: not mapped")),
        Note::NothingToUndo(host) => Some(format!("skip {host}: no enter or attach to undo")),
        Note::NotCopiedOut(host) => Some(format!("do not copy back {host}: still held")),
        _ => None,
    });
    let copies = steps.iter().map(|&step| match (step, Payload::of(step, notes)) {
        (Step::ToHost { host, .. }, _) => format!("copy {host} to the host"),
        (_, Payload::Pointer) => format!("set the device's pointer or descriptor for {}", step.host()),
        _ => format!("copy {} to the device", step.host()),
    });
    let after = notes.iter().filter_map(|note| match *note {
        Note::Removed { host, device } => {
            Some(format!("unmap {host} from {device}{}", counts(host).unwrap_or_default()))
        }
        _ => None,
    });
    before.chain(copies).chain(after).collect()
}

impl Tool for MapLog {
    fn event(&self, event: Event) {
        match event {
            Event::Decided { origin, notes, steps } => self.print(origin, decisions(notes, steps)),
            Event::Allocated { origin, device, len } => {
                self.print(origin, [format!("allocate {len} bytes at {device}")])
            }
            Event::Freed { origin, device } => self.print(origin, [format!("free {device}")]),
            Event::Transfer {
                origin,
                transfer: Transfer { is_by_address: true, direction, host, device, .. },
                phase: Phase::Before,
            } => {
                let line = match direction {
                    Direction::ToDevice => format!("copy {host} to the device, at {device}"),
                    Direction::ToHost => format!("copy {host} to the host, from {device}"),
                    Direction::Within => format!("write {} bytes at {device}, within the device", host.len),
                };
                self.print(origin, [line]);
            }
            Event::Launch { origin, phase: Phase::Before, .. } => self.print(origin, ["launch".into()]),
            Event::Reverse { origin, phase: Phase::Before, .. } => self.print(origin, ["reverse offload".into()]),
            _ => {}
        }
    }
}
