//! What the terminal and the page both say: the table's columns, and the sentences around it.

use std::collections::{BTreeMap, BTreeSet};

use report::profile::{Advice, Counts, KernelCounts, Process, Profile, Remedy, SourceLine, WasteKind};

use crate::show::{self, amount, bytes, counted, time};

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub value: fn(&Counts) -> u64,
    format: fn(u64) -> String,
}

impl Column {
    pub fn cell(&self, counts: &Counts) -> String {
        Some((self.value)(counts)).filter(|&value| value > 0).map(self.format).unwrap_or_default()
    }
}

/// The columns that have anything in them.
pub fn columns(total: &Counts) -> Vec<Column> {
    let number = |count: u64| count.to_string();
    let column = |title, value, format| Column { title, value, format };
    let all = [
        column("launches", (|it| it.launches) as fn(&Counts) -> u64, number as fn(u64) -> String),
        column("kernels", |it| it.kernel_ns, time),
        column("instructions", |it| it.kernel.unwrap_or_default().warp_instructions, amount),
        column("sends", |it| it.to_device_transfers, number),
        column("to device", |it| it.to_device_bytes, bytes),
        column("fetches", |it| it.to_host_transfers, number),
        column("to host", |it| it.to_host_bytes, bytes),
        column("on device", |it| it.on_device_bytes, bytes),
        column("copying", |it| it.transfer_ns, time),
        column("allocs", |it| it.allocations, number),
        column("reverse", |it| it.reverse_offloads, number),
        column("host", |it| it.host_ns, time),
    ];
    all.into_iter().filter(|column| (column.value)(total) > 0).collect()
}

pub const SOURCE_TITLES: [&str; 5] = ["instructions", "lanes", "requests", "sectors", "ideal"];

pub fn source_cells(counts: &KernelCounts) -> Vec<String> {
    let accesses = [counts.global_requests, counts.global_sectors, counts.ideal_sectors];
    let accesses = accesses.map(|count| if count > 0 { amount(count) } else { String::new() });
    [amount(counts.warp_instructions), format!("{:.1}", counts.lanes())].into_iter().chain(accesses).collect()
}

/// The lines of all kernels together.
pub fn source_lines(profile: &Profile) -> Vec<SourceLine> {
    let mut all = Vec::new();
    SourceLine::merge(&mut all, profile.lines.iter().flat_map(|line| line.source_lines.iter().cloned()));
    all
}

/// A sentence on the kernels that were filled, and one for each reason why others were not.
pub fn filling(profile: &Profile) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (line, filling) in profile.lines.iter().filter_map(|line| Some((line, line.filling.as_ref()?))) {
        by_reason.entry(&filling.not_filled_because).or_default().push(show::spot(&line.place, show::file_name));
    }
    let sentence = |(reason, places): (&Option<String>, Vec<String>)| match reason {
        None => format!("warps filled at {}", places.join(", ")),
        Some(reason) => format!("warps not filled at {}: {}", places.join(", "), show::printable(reason)),
    };
    by_reason.into_iter().map(sentence).collect()
}

pub fn source_name(line: &SourceLine) -> String {
    if line.place.file.is_some() { show::spot(&line.place, show::file_name) } else { "without lines".into() }
}

pub fn process_name(process: &Process) -> String {
    let rank = process.job.map(|job| format!(", rank {}", job.rank)).unwrap_or_default();
    show::file_name(&process.program) + &rank
}

pub fn process(process: &Process) -> String {
    let devices = process.devices.iter().map(|device| {
        let backend = show::printable(&device.backend);
        format!("; device {} ({backend}) held at most {}", device.number, bytes(device.peak_bytes))
    });
    let Counts { kernel_ns, transfer_ns, .. } = process.total;
    let [wall, kernels, copying] = [process.wall_ns, kernel_ns, transfer_ns].map(time);
    let name = process_name(process);
    format!("{name}: {wall}, with {kernels} of kernels and {copying} of copying{}", devices.collect::<String>())
}

pub fn overhead(total: &Counts) -> String {
    let [arguments, values, pointers] =
        [total.argument_bytes, total.firstprivate_bytes, total.pointer_bytes].map(bytes);
    format!(
        "Apart from the data: {arguments} of argument blocks, {values} of firstprivate values, {pointers} of attached pointers."
    )
}

/// What the reader must know to trust the figures.
pub fn caveats(profile: &Profile) -> Vec<String> {
    let any = |is_so: fn(&Process) -> bool| profile.processes.iter().any(is_so);
    let dropped: u64 = profile.processes.iter().map(|process| process.dropped_events).fold(0, u64::saturating_add);
    let full = format!(
        "the timeline lacks the last {}, which the table has; --events lengthens it",
        counted(dropped, "event")
    );
    let all = [
        (profile.total.launches == 0, "no region ran on a device; was the program built with -fopenmp or -fopenacc?"),
        (any(|it| !it.has_exited), "a process did not reach its exit, so this is what it had done until then"),
        (any(|it| it.is_cut_short), "the disk had no room for all of the recording, so lines may be missing"),
        (any(|it| !it.searched_for_waste), "the search for waste was off"),
        (dropped > 0, &full),
        (
            profile.lines.iter().any(|line| line.place.line.is_none()),
            "build with -g to see each line's file and number",
        ),
    ];
    let devices = profile.processes.iter().flat_map(|process| &process.devices);
    let of_devices: BTreeSet<String> =
        devices.flat_map(|device| &device.caveats).map(|it| show::printable(it)).collect();
    all.into_iter().filter(|it| it.0).map(|it| it.1.into()).chain(of_devices).collect()
}

/// As in "keep `u` on the device: 3.2 GB less to move".
pub fn gain(advice: &Advice) -> String {
    match advice.remedy {
        Remedy::FillWarps => working_lanes(&KernelCounts::sum(&advice.source_lines)),
        Remedy::Coalesce => format!("{} of needless memory traffic", bytes(advice.bytes)),
        Remedy::AllocateOnce => format!("{} less to allocate", bytes(advice.bytes)),
        Remedy::DataRegion | Remedy::DoNotSend | Remedy::DoNotFetch => format!("{} less to move", bytes(advice.bytes)),
    }
}

fn working_lanes(counts: &KernelCounts) -> String {
    format!("{:.1} of {} have work", counts.lanes(), KernelCounts::WARP_LANES)
}

fn worst_lines(advice: &Advice) -> impl Iterator<Item = String> {
    let (mut lines, remedy) = (Vec::from_iter(&advice.source_lines), advice.remedy);
    if remedy == Remedy::Coalesce {
        lines.sort_by_key(|line| std::cmp::Reverse(line.counts.excess_sectors()));
    }
    lines.into_iter().take(3).map(move |line| {
        let (name, counts) = (source_name(line), &line.counts);
        if remedy == Remedy::FillWarps {
            return format!(
                "{name}: {} instructions with {:.1} lanes",
                amount(counts.warp_instructions),
                counts.lanes()
            );
        }
        let [sectors, ideal] =
            [counts.global_sectors, counts.ideal_sectors].map(|it| it as f64 / counts.global_requests.max(1) as f64);
        format!("{name}: {sectors:.1} sectors for each request, where {ideal:.1} would do")
    })
}

/// What was seen, and where from.
pub fn evidence(advice: &Advice) -> Vec<String> {
    let waste = advice.waste.iter().map(|waste| {
        let what = match waste.kind {
            WasteKind::SentAgain => "sent again unchanged",
            WasteKind::RoundTrip => "fetched and then sent back unchanged",
            WasteKind::FetchedUnchanged => "fetched though the host had the same bytes",
            WasteKind::Overwritten => "overwritten or unmapped before any use",
            WasteKind::AllocatedAgain => "released and allocated again",
        };
        let unit = if waste.kind == WasteKind::AllocatedAgain { "allocation" } else { "transfer" };
        format!("{} {what}, in {}", bytes(waste.bytes), counted(waste.count, unit))
    });
    let callers: Vec<_> = advice.callers.iter().take(3).map(|place| show::spot(place, show::file_name)).collect();
    let callers = (!callers.is_empty()).then(|| format!("first called from {}", callers.join(", from ")));
    let ranks = show::ranks(&advice.ranks).map(|ranks| format!("on {ranks}"));
    waste.chain(worst_lines(advice)).chain(callers).chain(ranks).collect()
}
