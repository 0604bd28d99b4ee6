//! Suppression files. A line is a kind and a place, and `#` at the start of a line or after a space begins a comment:
//!
//! ```text
//! leak solver.f90:120
//! stale-on-host src/io.c
//! * legacy_init
//! stale-on-host io.c:12 `heat`
//! ```
//!
//! A place is the end of a file's path, with or without a line, or a function's name. `*` is any kind or any place. Both
//! may also be copied from a finding as it is shown: `error[leak] --> solver.f90:120:3`. A variable's name may follow
//! the place.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use report::findings::{Finding, Kind, SourceLocation};
use report::path;

#[derive(Debug, Default)]
pub struct Suppressions {
    file: String,
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    kind: Option<Kind>,
    place: String,
    /// Its line's number and text.
    source: (usize, String),
}

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
        // Paths are compared as they are shown, so one in another encoding still matches.
        let parsed = Self::parse(&String::from_utf8_lossy(&bytes));
        Ok(Self { rules: parsed.map_err(|(line, why)| anyhow!("{file}:{line}: {why}"))?.rules, file })
    }

    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        if text.starts_with("\u{fffd}\u{fffd}") && text.contains('\0') {
            return Err((1, "the file is in UTF-16: save it as UTF-8".into()));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace('\t', " ");
        let lines = text.lines().map(|line| line.split(" #").next().unwrap_or(line).trim()).zip(1..);
        let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let rules = lines.map(|(line, number)| Rule::parse(line, number).map_err(|why| (number, why)));
        Ok(Self { file: String::new(), rules: rules.collect::<Result<_, _>>()? })
    }

    pub fn cover(&self, finding: &Finding) -> bool {
        self.rules.iter().any(|rule| rule.covers(finding))
    }

    /// `FILE:LINE: RULE` for each rule that covers none of `findings`.
    pub fn unused(&self, findings: &[Finding]) -> Vec<String> {
        let unused = self.rules.iter().filter(|rule| !findings.iter().any(|finding| rule.covers(finding)));
        unused.map(|Rule { source: (number, text), .. }| format!("{}:{number}: {text}", self.file)).collect()
    }
}

impl Rule {
    fn parse(line: &str, number: usize) -> Result<Self, String> {
        let (word, place) = line.split_once(char::is_whitespace).unwrap_or((line, "*"));
        let name = word.trim_end_matches(':').to_ascii_lowercase().replace('_', "-");
        let in_brackets =
            ["error[", "warning[", "["].iter().find_map(|start| name.strip_prefix(start)?.strip_suffix(']'));
        let kind = match in_brackets.unwrap_or(&name) {
            "*" => None,
            name => Some(Kind::named(name).ok_or_else(|| format!("`{word}` is not a kind of finding"))?),
        };
        let place = place.trim().trim_start_matches("--> ").trim().trim_matches('"').trim_start_matches("./");
        Ok(Self { kind, place: place.into(), source: (number, line.into()) })
    }

    fn covers(&self, finding: &Finding) -> bool {
        let is_at = |text: &str| {
            let (text, place) = (text.trim().trim_matches('"'), &finding.place);
            text == "*"
                || names_source(text, place)
                || names_address(text, place)
                || [function(finding), place.function.as_deref()].contains(&Some(text))
        };
        // A path may have spaces too, so the last word is tried both ways.
        let (before, last) = self.place.rsplit_once(' ').unwrap_or(("*", &self.place));
        let is_about = (last != self.place || last.starts_with('`')) && names_variable(last, finding);
        self.kind.is_none_or(|kind| kind == finding.kind) && (is_at(&self.place) || is_about && is_at(before))
    }
}

fn names_variable(text: &str, finding: &Finding) -> bool {
    let text = text.trim_start_matches("variable=").trim_matches(['`', '\'', '"']);
    let is_it = |name: &String| name == text || finding.place.is_fortran() && name.eq_ignore_ascii_case(text);
    finding.variable.as_ref().is_some_and(is_it)
}

fn is_end_of(path: Option<&String>, end: &str) -> bool {
    !end.is_empty() && path.is_some_and(|path| Path::new(&path::shown(path)).ends_with(end))
}

/// `FILE`, `FILE:LINE` or `FILE:LINE:COLUMN`. The column that a finding shows is only where the line's text starts.
fn names_source(text: &str, place: &SourceLocation) -> bool {
    fn split_number(text: &str) -> Option<(&str, u32)> {
        text.rsplit_once(':').and_then(|(before, number)| Some((before, number.parse().ok()?)))
    }
    let is_at = |(file, line)| is_end_of(place.file.as_ref(), file) && place.line == Some(line);
    is_end_of(place.file.as_ref(), text)
        || split_number(text).is_some_and(|last| is_at(last) || split_number(last.0).is_some_and(is_at))
}

/// `OBJECT+0xADDRESS`, perhaps after `FUNCTION in`, as a finding without debug information is shown.
fn names_address(text: &str, place: &SourceLocation) -> bool {
    let text = place.function.as_ref().and_then(|name| text.strip_prefix(&format!("{name} in "))).unwrap_or(text);
    text.rsplit_once("+0x").is_some_and(|(object, address)| {
        is_end_of(place.object.as_ref(), object)
            && u64::from_str_radix(address, 16).is_ok_and(|it| place.address == Some(it))
    })
}

/// Without its parameters, or the suffix of an outlined region.
fn function(finding: &Finding) -> Option<&str> {
    finding.place.function.as_ref()?.split(['(', '.']).next()
}

/// What `path` has, and a line for each finding that it does not yet cover.
pub fn extended(path: &Path, findings: &[Finding]) -> Result<Vec<u8>> {
    let (mut known, mut text) =
        if path.is_file() { (Suppressions::read(path)?, std::fs::read(path)?) } else { Default::default() };
    if !text.is_empty() && !text.ends_with(b"\n") {
        text.push(b'\n');
    }
    for finding in findings {
        if !known.cover(finding) {
            let line = line_for(finding);
            known.rules.extend(Suppressions::parse(&line).unwrap_or_default().rules);
            text.extend(line.bytes());
        }
    }
    Ok(text)
}

/// With the narrowest place that reads back as it was meant: a name may hold a `#` or a line end.
pub fn line_for(finding: &Finding) -> String {
    let name = finding.place.file.as_ref().and_then(|file| Path::new(file).file_name()?.to_str()).map(path::shown);
    let at_line = name.zip(finding.place.line).map(|(name, line)| format!("{name}:{line}"));
    let variable = finding
        .variable
        .as_ref()
        .filter(|name| !name.contains([' ', '#']))
        .map(|name| format!(" `{name}`"))
        .unwrap_or_default();
    let line = |place: &str| {
        format!("{} {place}{variable}  # {}", finding.kind, finding.message).replace(char::is_control, " ") + "\n"
    };
    let covers = |line: &String| Suppressions::parse(line).is_ok_and(|rules| rules.cover(finding));
    [at_line.as_deref(), function(finding)].into_iter().flatten().map(line).find(covers).unwrap_or_else(|| line("*"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use report::findings::{Severity, SourceLocation};

    fn covers(text: &str) -> bool {
        let mut finding = Finding::new(Kind::StaleOnHost, Severity::Error, String::new(), Vec::new());
        finding.place = SourceLocation {
            file: Some("/src/my app/io.c".into()),
            line: Some(12),
            function: Some("save._omp_fn.0".into()),
            object: Some("/src/bin/app".into()),
            address: Some(0x11a9),
        };
        finding.variable = Some("grid.heat".into());
        Suppressions::parse(text).unwrap().cover(&finding)
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        for text in [
            "stale-on-host io.c:12",
            "\u{feff}# old\r\n\r\n  Stale_On_Host\t./io.c  # why\r\n",
            "leak\r* \"my app/io.c\"",
            "stale-on-host: save",
            "stale-on-host",
            "stale-on-host my app/io.c:12:3",
            "error[stale-on-host]:  --> /src/my app/io.c:12:3",
            "stale-on-host save._omp_fn.0",
            "stale-on-host save._omp_fn.0 in bin/app+0x11a9",
            "stale-on-host app+0x11a9",
            "stale-on-host my app/io.c:12 `grid.heat`",
            "stale-on-host \"my app/io.c\"  grid.heat",
            "* * variable=grid.heat",
            "stale-on-host `grid.heat`",
        ] {
            assert!(covers(text), "{text:?}");
        }
    }

    #[test]
    fn another_kind_line_or_file_is_not_covered() {
        for text in [
            "",
            "leak io.c",
            "stale-on-host io.c:1",
            "stale-on-host o.c",
            "# stale-on-host",
            "* io.c:3:12",
            "* app+0x11",
            "* io.c:12 `grid.cold`",
            "* io.c:12 grid.HEAT",
            "* io.c:13 `grid.heat`",
            "* \"\"",
        ] {
            assert!(!covers(text), "{text:?}");
        }
    }

    #[test]
    fn an_unknown_kind_is_refused_with_its_line() {
        assert_eq!(Suppressions::parse("\r\nstale io.c").unwrap_err(), (2, "`stale` is not a kind of finding".into()));
    }
}
