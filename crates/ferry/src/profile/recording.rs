//! One process's journal, with source lines.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use report::findings::SourceLocation;
use report::journal::{self, Record, Wasted};
use report::profile::{Counts, Filling, KernelCounts, Line, Process, Profile, SourceLine};

use super::{advice, kernels};
use crate::locations::{Locations, is_own, own_place, spelt_as_on_disk};
use crate::show;

pub struct Recording {
    path: PathBuf,
    chunks: Vec<u64>,
    pub process: Process,
    pub rows: Vec<Row>,
    pub wastes: Vec<Wasted>,
}

pub struct Row {
    pub place: SourceLocation,
    pub callers: Vec<SourceLocation>,
    /// The directive or statement, or else the routine that it calls.
    pub text: String,
    /// `file:line`, without the folder.
    pub label: String,
    pub is_openacc: bool,
    pub counts: Counts,
    pub filling: Option<Filling>,
    pub source_lines: Vec<SourceLine>,
}

impl Row {
    fn complete(row: journal::Row, places: &mut Locations) -> Self {
        let frames: Vec<Vec<SourceLocation>> = row.stack.iter().map(|place| places.expand(place)).collect();
        // Without a line of its own, the call is known by its address, and not by its caller's line.
        let has_line = frames.first().is_some_and(|first| first.iter().any(|place| place.line.is_some()));
        let stack = if has_line { frames.concat() } else { frames.into_iter().next().unwrap_or_default() };
        let place = own_place(&stack);
        // gfortran's `main` only calls the program.
        let is_shown = |it: &SourceLocation| is_own(it) && !(it.is_fortran() && it.function.as_deref() == Some("main"));
        let callers = stack.into_iter().skip_while(|it| *it != place).skip(1).filter(is_shown).collect();
        let text = places.statement(&place).filter(|text| text.contains(char::is_alphabetic)).unwrap_or_else(|| {
            let function = place.function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            show::printable(&(row.routine + &function))
        });
        let journal::Row { is_openacc, counts, .. } = row;
        let label = show::spot(&place, show::file_name);
        Self { label, place, callers, text, is_openacc, counts, filling: None, source_lines: Vec::new() }
    }

    fn source_line(&self, line: &journal::KernelLine, places: &mut Locations) -> SourceLine {
        let mut place = SourceLocation::default();
        if line.line != 0 {
            // An image names a file as the compiler was given it, and the host's debug information in full.
            let file = report::path::encode(&spelt_as_on_disk(line.file.as_ref()));
            let is_same = |own: &String| Path::new(own).ends_with(file.trim_start_matches("./"));
            (place.file, place.line) = (self.place.file.clone().filter(is_same).or(Some(file)), Some(line.line));
        }
        let text = places.line(&place).unwrap_or_default().trim_start().into();
        SourceLine { place, text, counts: line.counts }
    }
}

impl Recording {
    /// One for each process that has added to the file.
    pub fn read_all(path: &Path, places: &mut Locations) -> Result<Vec<Self>> {
        let processes = journal::processes(&File::open(path)?)?;
        processes.into_iter().map(|chunks| Self::read(path, chunks, places)).collect()
    }

    fn read(path: &Path, chunks: Vec<u64>, places: &mut Locations) -> Result<Self> {
        let (mut process, mut rows, mut wastes) = (Process::default(), Vec::new(), Vec::new());
        let mut kernel_lines = Vec::new();
        journal::read(&File::open(path)?, &chunks, |record| {
            match record {
                Record::Process(first) => process = *first,
                Record::Device(device) => process.devices.push(device),
                Record::Row(row) => rows.push(Row::complete(*row, places)),
                Record::KernelLine(line) => kernel_lines.push(*line),
                Record::Filling { row, filling } => {
                    rows.get_mut(row as usize).into_iter().for_each(|row| row.filling = Some(filling.clone()));
                }
                Record::Waste(waste) => wastes.push(*waste),
                Record::Span(_) | Record::Memory { .. } => {}
            }
            Ok(())
        })?;
        kernel_lines.sort_by_key(|line| line.row);
        for lines in kernel_lines.chunk_by(|a, b| a.row == b.row) {
            let Some(row) = rows.get_mut(lines[0].row as usize) else { continue };
            let lines: Vec<_> = lines.iter().map(|line| row.source_line(line, places)).collect();
            row.counts.kernel = Some(KernelCounts::sum(&lines));
            SourceLine::merge(&mut row.source_lines, lines);
        }
        rows.iter().for_each(|row| process.total.add(&row.counts));
        wastes.retain(|waste| (waste.row.max(waste.other_row) as usize) < rows.len());
        Ok(Self { path: path.into(), chunks, process, rows, wastes })
    }

    /// Reads the file again, since a timeline may be too long to keep in memory.
    pub fn replay(&self, mut each: impl FnMut(Record) -> io::Result<()>) -> Result<()> {
        Ok(journal::read(&File::open(&self.path)?, &self.chunks, |record| match record {
            // The process may still be running, and have added rows.
            Record::Span(span) if span.row as usize >= self.rows.len() => Ok(()),
            record => each(record),
        })?)
    }

    pub fn profile(&self, places: &mut Locations) -> Profile {
        let ranks = Vec::from_iter(self.process.job.map(|job| job.rank));
        let line = |row: &Row| Line {
            place: row.place.clone(),
            text: row.text.clone(),
            counts: row.counts,
            filling: row.filling.clone(),
            source_lines: row.source_lines.clone(),
            ranks: ranks.clone(),
        };
        let mut advice = advice::of(self, places);
        advice.extend(self.rows.iter().flat_map(kernels::advice));
        advice.iter_mut().for_each(|advice| advice.ranks.clone_from(&ranks));
        let (processes, lines) = (vec![self.process.clone()], self.rows.iter().map(line).collect());
        Profile { processes, total: self.process.total, lines, advice, ..Profile::default() }
    }
}
