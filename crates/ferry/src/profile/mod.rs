//! `ferry profile`: runs a program with the profiler on, and shows what it has recorded.

mod advice;
mod kernels;
mod names;
mod page;
mod recording;
mod table;
mod text;
mod timeline;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::BoolishValueParser;
use report::job::Rank;

pub use recording::Recording;

use crate::launch::Launch;
use crate::locations::Locations;
use crate::output::{self, Output};
use crate::{child, inputs, live, show};

/// What `profile` and `report` can write.
#[derive(Args)]
pub struct Forms {
    /// Also write the result to this file, as JSON. In a name, %r is the rank and %p the process
    #[arg(long, value_name = "FILE", env = "FERRY_JSON")]
    pub json: Option<PathBuf>,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE", env = "FERRY_TRACE")]
    pub trace: Option<PathBuf>,
    /// Write one page with the advice, the timeline, device memory and the table
    #[arg(long, value_name = "FILE", env = "FERRY_HTML")]
    pub html: Option<PathBuf>,
    /// How many lines of the table to print
    #[arg(long, value_name = "N", env = "FERRY_TOP", default_value_t = 20)]
    pub top: usize,
}

pub struct Outputs {
    pub json: Option<Output>,
    trace: Option<Output>,
    html: Option<Output>,
    top: usize,
}

impl Forms {
    pub fn open(&self) -> Result<Outputs> {
        let open = |name: &Option<PathBuf>| name.as_deref().map(Output::named).transpose();
        let outputs =
            Outputs { json: open(&self.json)?, trace: open(&self.trace)?, html: open(&self.html)?, top: self.top };
        inputs::ensure_distinct(outputs.files())?;
        Ok(outputs)
    }
}

impl Outputs {
    pub fn files(&self) -> impl Iterator<Item = &Output> {
        [&self.json, &self.trace, &self.html].into_iter().flatten()
    }

    pub fn text(&self, profile: &report::profile::Profile, places: &mut Locations) -> String {
        text::profile(profile, self.top, places)
    }

    /// One file's failure does not keep the others from being written.
    pub fn write(&self, profile: &report::profile::Profile, recordings: &[Recording]) -> Result<()> {
        let written = [
            self.json.as_ref().map(|file| file.write_json(profile)),
            self.trace.as_ref().map(|file| file.write_with(|out| trace::write(recordings, out))),
            self.html.as_ref().map(|file| file.write(page::render(profile, recordings)?)),
        ];
        written.into_iter().flatten().collect()
    }
}

#[derive(Args)]
pub struct Profile {
    #[command(flatten)]
    forms: Forms,
    /// Keep the raw recording in this file, for `ferry report`
    #[arg(long, value_name = "FILE", env = "FERRY_PROFILE")]
    record: Option<PathBuf>,
    /// The most events in a process's timeline. The table counts them all
    #[arg(long, value_name = "N", env = "FERRY_PROFILE_EVENTS", default_value_t = 1_000_000)]
    events: u64,
    /// Whether to search for waste, which reads all data that moves
    #[arg(long, value_name = "BOOL", env = "FERRY_PROFILE_WASTE", default_value = "on", hide_possible_values = true,
        action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    waste: bool,
    /// Whether ptx counts each line's instructions and accesses, which slows its kernels
    #[arg(long, value_name = "BOOL", env = "FERRY_PROFILE_COUNTERS", default_value = "on", hide_possible_values = true,
        action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    counters: bool,
    #[command(flatten)]
    launch: Launch,
}

impl Profile {
    pub fn run(self) -> Result<ExitCode> {
        let outputs = self.forms.open()?;
        let mut command = self.launch.command()?;
        let record = self.record.as_deref().map(Output::named).transpose()?;
        inputs::ensure_distinct(outputs.files().chain(&record))?;
        inputs::ensure_kept(&self.launch.inputs(), outputs.files().chain(&record))?;
        let scratch;
        let journal = match record {
            // It is written in place, so that it outlasts even a job that is killed.
            Some(record) => record.write("").and_then(|()| Ok(std::path::absolute(record.path())?))?,
            None => {
                scratch = tempfile::tempfile().context("cannot create a temporary file for the recording")?;
                output::path_of(&scratch)
            }
        };
        let has_timeline = outputs.trace.is_some() || outputs.html.is_some() || self.record.is_some();
        command.env("FERRY_PROFILE", &journal).env("FERRY_PROFILE_WASTE", self.waste.to_string());
        command.env("FERRY_PROFILE_COUNTERS", self.counters.to_string());
        command.env("FERRY_PROFILE_EVENTS", if has_timeline { self.events } else { 0 }.to_string());
        let status = live::run(command, &self.launch.command_line[0], || {})?;

        let mut places = Locations::default();
        let recordings = Recording::read_all(&journal, &mut places).context("cannot read what was recorded")?;
        let mut profile = report::profile::Profile::default();
        recordings.iter().for_each(|recording| profile.add(recording.profile(&mut places)));
        // A job that saves its results is read with `ferry report`, and need not print a table for every rank.
        let is_saved = outputs.json.is_some() || self.record.is_some();
        if !(is_saved && Rank::own().is_some_and(|own| own.rank > 0)) {
            show::to_stderr(&outputs.text(&profile, &mut places));
        }
        outputs.write(&profile, &recordings)?;
        Ok(child::exit_code(status))
    }
}
