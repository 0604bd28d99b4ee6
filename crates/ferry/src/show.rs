//! The words and snippets that findings and profiles share. Colours are dropped unless the stream is a terminal.

use std::io::Write;

use annotate_snippets::{AnnotationKind, Group, Origin, Snippet};
use report::findings::SourceLocation;
use report::path;

use crate::locations::Locations;

/// In one piece, so that the ranks of a job do not interleave.
pub fn to_stderr(text: &str) {
    let is_plain = anstream::AutoStream::choice(&std::io::stderr()) == anstream::ColorChoice::Never;
    let text = if is_plain { anstream::adapter::strip_str(text).to_string() } else { text.into() };
    // Nowhere is left to say that standard error has gone.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn to_stdout(text: &str) -> anyhow::Result<()> {
    unless_closed(anstream::stdout().write_all(text.as_bytes()))
}

/// A reader such as `head` may have seen enough.
pub fn unless_closed(written: std::io::Result<()>) -> anyhow::Result<()> {
    written.or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
}

/// Names and source text must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn whole_path(file: &str) -> String {
    printable(&path::shown(file))
}

fn short_path(file: &str) -> String {
    let (file, here) = (path::decode(file), std::env::current_dir().unwrap_or_default());
    printable(&file.strip_prefix(here).unwrap_or(&file).to_string_lossy())
}

pub fn file_name(path: &str) -> String {
    whole_path(path.rsplit('/').next().unwrap_or(path))
}

/// `file:line`, or else `object+offset`, with the path as `shorten` leaves it.
pub fn spot(place: &SourceLocation, shorten: fn(&str) -> String) -> String {
    match place.spot() {
        (Some(file), Some(line), _) => format!("{}:{line}", shorten(file)),
        (Some(object), _, address) => format!("{}+{:#x}", shorten(object), address.unwrap_or(0)),
        _ => "an unknown place".into(),
    }
}

pub fn with_place<'a>(
    group: Group<'a>,
    place: &SourceLocation,
    kind: AnnotationKind,
    places: &mut Locations,
) -> Group<'a> {
    match (&place.file, place.line, places.line(place)) {
        (Some(file), Some(line), Some(text)) => {
            let code = text.len() - text.trim_start().len()..text.len();
            group.element(
                Snippet::source(text).line_start(line as usize).path(short_path(file)).annotation(kind.span(code)),
            )
        }
        (Some(file), Some(line), None) => group.element(Origin::path(short_path(file)).line(line as usize)),
        _ => {
            let function = place.function.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
            group.element(Origin::path(printable(&function) + &spot(place, short_path)))
        }
    }
}

pub fn plural(count: u64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

pub fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", plural(count))
}

/// `rank 2` or `ranks 0-3, 7`, from sorted numbers.
pub fn ranks(ranks: &[u32]) -> Option<String> {
    let runs = ranks.chunk_by(|&a, &b| b.wrapping_sub(a) == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    (!ranks.is_empty()).then(|| format!("rank{} {}", plural(ranks.len() as u64), runs.collect::<Vec<_>>().join(", ")))
}

/// Three digits, in the largest of `units` that leaves one before the point. Each is 1000 times the last.
fn scaled(amount: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn amount(count: u64) -> String {
    scaled(count, &["", "k", "M", "G", "T", "P"]).trim_end().into()
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB", "PB"])
}

pub fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_have_three_digits() {
        assert_eq!(
            [999, 1000, 999_499, 999_500, 16_064_064].map(bytes),
            ["999 B", "1.00 kB", "999 kB", "1.00 MB", "16.1 MB"]
        );
        assert_eq!(time(4_000_000_000_000), "4000 s");
    }

    #[test]
    fn neighbouring_ranks_are_one_range() {
        assert_eq!(
            [&[][..], &[2], &[0, 1, 2, 7]].map(ranks),
            [None, Some("rank 2".into()), Some("ranks 0-2, 7".into())]
        );
    }
}
