//! One process's table and timeline, behind one lock.
//!
//! Finding the object that holds an address takes the loader's lock, whose holder may be running a constructor that
//! launches a kernel. So that is never done under the recorder's.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use events::{DeviceView, LineCounts};
use map::{HostAddr, HostRange, Site};
use report::findings::{Data, SourceLocation};
use report::job::Rank;
use report::journal::{KernelLine, Row, Span, Tag, Wasted};
use report::live::{self, Answer, Subject};
use report::profile::{Counts, Filling, Process, WasteKind};
use rustc_hash::FxHashMap;
use sys::{loaded, lock, source};

use crate::Settings;
use crate::journal::{Counters, Journal};
use crate::memory::Memory;
use crate::waste::History;

const DEEPEST_STACK: usize = 6;
/// A row's waste is told apart for this many pieces of data and other rows.
const MOST_WASTES_IN_ROW: u32 = 256;

/// The places of the process's counters.
const WALL_NS: usize = 0;
const HAS_EXITED: usize = 1;
const DROPPED_EVENTS: usize = 2;
const IS_CUT_SHORT: usize = 3;

pub struct Recorder {
    pub settings: Settings,
    start: Instant,
    start_ns: u64,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// There from the first row until a write fails.
    journal: Option<Journal>,
    has_started: bool,
    process: Counters,
    events: u64,
    most_events: u64,
    row_numbers: FxHashMap<Site, u32>,
    rows: Vec<RowState>,
    wastes: FxHashMap<WasteKey, Counters>,
    devices: Vec<Option<Device>>,
    /// For the records of the devices that are yet to be used.
    pub caveats: Vec<String>,
    /// The files of the objects, by the loader's name for each and its bias.
    objects: FxHashMap<(std::path::PathBuf, usize), String>,
}

#[derive(Default)]
pub struct RowState {
    counters: Counters,
    wastes: u32,
    /// The lines of its kernel, by file and number.
    lines: FxHashMap<String, FxHashMap<u32, Counters>>,
    /// Whether memory that it allocated has been released.
    pub has_released: bool,
    pub has_run_kernel: bool,
    /// The threads and times of its launches that have yet to run.
    pub queued: VecDeque<(u32, u64)>,
    pub started: VecDeque<Started>,
}

/// A kernel whose end has yet to be heard of.
pub struct Started {
    pub queue: Option<i32>,
    pub thread: u32,
    pub asked: (u32, u64),
}

pub struct Device {
    peak: Counters,
    pub memory: Memory,
    pub history: History,
}

/// The fields of a [`Wasted`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WasteKey {
    pub kind: WasteKind,
    pub row: u32,
    pub other_row: u32,
    pub was_unmapped: bool,
    pub data: Option<HostRange>,
}

/// What is known of a row when it is first met.
pub struct Newcomer {
    pub routine: &'static str,
    pub is_openacc: bool,
    /// Whether this thread's stack leads to it.
    pub is_on_stack: bool,
}

impl Recorder {
    pub fn new(settings: Settings) -> Self {
        let start_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let state = Mutex::new(State { most_events: settings.most_events, ..State::default() });
        Self { settings, start: Instant::now(), start_ns, state }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.at(Instant::now())
    }

    #[inline]
    pub fn at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.start).as_nanos() as u64
    }

    #[inline]
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The number of the row for `site`, with the lock.
    #[inline]
    pub fn row(&self, site: Site, newcomer: impl FnOnce() -> Newcomer) -> (MutexGuard<'_, State>, u32) {
        let state = self.state();
        if let Some(&row) = state.row_numbers.get(&site) {
            return (state, row);
        }
        drop(state);
        self.add_row(site, newcomer())
    }

    #[cold]
    fn add_row(&self, site: Site, newcomer: Newcomer) -> (MutexGuard<'_, State>, u32) {
        let stack = if newcomer.is_on_stack { source::stack() } else { Vec::new() };
        let callers = stack.into_iter().skip_while(|&frame| frame != site).skip(1).take(DEEPEST_STACK);
        let call = |site: Site| self.place(HostAddr(site.0.saturating_sub(1)));
        let is_own =
            |place: &SourceLocation| place.object.as_ref().is_some_and(|object| !source::is_runtime(object.as_ref()));
        let stack = [call(site).unwrap_or_default()].into_iter().chain(callers.map_while(call).take_while(is_own));
        let Newcomer { routine, is_openacc, .. } = newcomer;
        let row = Row { stack: stack.collect(), routine: routine.into(), is_openacc, ..Row::default() };

        let mut state = self.started();
        let next = state.rows.len() as u32;
        let number = *state.row_numbers.entry(site).or_insert(next);
        if number == next {
            let counters = state.describe(Tag::Row, &[0; Counts::WORDS + 1], &row);
            state.rows.push(RowState { counters, ..RowState::default() });
        }
        (state, number)
    }

    /// A process that does nothing with a device records nothing.
    pub fn started(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        if !std::mem::replace(&mut state.has_started, true) {
            let process = Process {
                program: report::path::encode(&std::env::current_exe().unwrap_or_default()),
                pid: std::process::id(),
                job: Rank::own(),
                start_ns: self.start_ns,
                searched_for_waste: self.settings.searches_for_waste,
                ..Process::default()
            };
            state.journal = Some(Journal::new(self.settings.file.clone()));
            state.process = state.describe(Tag::Process, &[0; 4], &process);
        }
        state
    }

    /// `addr` as the linker saw it, if it lies in an object.
    fn place(&self, addr: HostAddr) -> Option<SourceLocation> {
        let key = loaded::holder_of(addr)?;
        let bias = key.1;
        let known = self.state().objects.get(&key).cloned();
        let object = known.or_else(|| Some(report::path::encode(&source::position(addr)?.object)))?;
        self.state().objects.insert(key, object.clone());
        Some(SourceLocation {
            object: Some(object),
            address: Some((addr.0 - bias) as u64),
            ..SourceLocation::default()
        })
    }

    pub fn waste(&self, mut key: WasteKey, bytes: usize) {
        let mut state = self.state();
        if !state.wastes.contains_key(&key) && state.row_state(key.row).wastes >= MOST_WASTES_IN_ROW {
            (key.data, key.other_row) = (None, key.row);
        }
        if !state.wastes.contains_key(&key) {
            drop(state);
            let WasteKey { kind, row, other_row, was_unmapped, data } = key;
            let ask = |data: HostRange| live::name(Subject::whole(data.start.0..data.end().0), &[]);
            let Answer { name, item, .. } = data.map(ask).unwrap_or_default();
            let data =
                data.map(|it| Data { start: it.start.0 as u64, bytes: it.len as u64, symbol: self.place(it.start) });
            let wasted = Wasted { kind, row, other_row, was_unmapped, data, name, item, count: 0, bytes: 0 };
            state = self.state();
            // Of two threads that race here each adds a record, and the reader sums them.
            let counters = state.describe(Tag::Waste, &[0, 0], &wasted);
            state.wastes.insert(key, counters);
            state.row_state(row).wastes += 1;
        }
        state.wastes[&key].add(&[1, bytes as u64]);
    }

    pub fn exit(&self) {
        let process = self.state().process;
        process.raise(WALL_NS, self.now());
        process.raise(HAS_EXITED, 1);
    }
}

impl State {
    pub fn has_started(&self) -> bool {
        self.has_started
    }

    fn describe(&mut self, tag: Tag, words: &[u64], what: &impl serde::Serialize) -> Counters {
        let Some(journal) = &mut self.journal else { return Counters::default() };
        journal.describe(tag, words, what).unwrap_or_else(|error| {
            self.give_up(&error);
            Counters::default()
        })
    }

    /// The counters that are there go on counting.
    #[cold]
    fn give_up(&mut self, error: &io::Error) {
        self.process.raise(IS_CUT_SHORT, 1);
        if let Some(journal) = self.journal.take() {
            let file = journal.path().display();
            sys::diagnostics::warn(format_args!("the profile will be incomplete: cannot add to {file}: {error}"));
        }
    }

    #[inline]
    pub fn row_state(&mut self, row: u32) -> &mut RowState {
        &mut self.rows[row as usize]
    }

    #[inline]
    pub fn count(&mut self, row: u32, counts: Counts) {
        self.row_state(row).counters.add(&counts.to_words());
    }

    pub fn add_filling(&mut self, row: u32, filling: events::Filling) {
        let obstacle = if let events::Filling::Left(reason) = filling { Some(reason.into()) } else { None };
        self.describe(
            Tag::Filling,
            &[row.into()],
            &Filling { filled: obstacle.is_none(), not_filled_because: obstacle },
        );
    }

    pub fn count_line(&mut self, row: u32, LineCounts { file, line, counts }: LineCounts) {
        if let Some(counters) = self.row_state(row).lines.get(file).and_then(|lines| lines.get(&line)) {
            return counters.add(&counts);
        }
        let record = KernelLine { row, file: file.into(), line, counts: Default::default() };
        let counters = self.describe(Tag::KernelLine, &counts, &record);
        self.row_state(row).lines.entry(record.file).or_default().insert(line, counters);
    }

    #[inline]
    pub fn device(&mut self, on: &dyn DeviceView) -> &mut Device {
        let number = on.number();
        if self.devices.len() <= number {
            self.devices.resize_with(number + 1, || None);
        }
        let mut peak = Counters::default();
        if self.devices[number].is_none() {
            let device = report::profile::Device {
                number: number as u32,
                backend: on.backend_name().into(),
                peak_bytes: 0,
                caveats: self.caveats.clone(),
            };
            peak = self.describe(Tag::Device, &[0], &device);
        }
        self.devices[number].get_or_insert_with(|| Device {
            peak,
            memory: Memory::default(),
            history: History::default(),
        })
    }

    #[inline]
    pub fn has_room_on_timeline(&self) -> bool {
        self.events < self.most_events
    }

    #[inline]
    fn append(&mut self, tag: Tag, time: u64, words: &[u64]) {
        self.process.raise(WALL_NS, time);
        let has_room = self.has_room_on_timeline();
        self.events += 1;
        match &mut self.journal {
            Some(journal) if has_room => journal.append(tag, words).unwrap_or_else(|error| self.give_up(&error)),
            _ if self.most_events > 0 => {
                self.process.raise(DROPPED_EVENTS, self.events.saturating_sub(self.most_events))
            }
            _ => {}
        }
    }

    #[inline]
    pub fn add_span(&mut self, span: Span) {
        self.append(Tag::Span, span.end, &span.to_words());
    }

    /// Notes how much of the device's memory is in use now.
    pub fn add_memory_level(&mut self, on: &dyn DeviceView, time: u64) {
        let device = self.device(on);
        let bytes = device.memory.in_use();
        device.peak.raise(0, bytes);
        self.append(Tag::Memory, time, &[on.number() as u64, time, bytes]);
    }
}
