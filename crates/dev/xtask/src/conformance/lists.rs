//! The data files in `tests/conformance`: known failures, and ferry's words for libgomp's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use testkit::repository;

fn path(file: &str) -> PathBuf {
    repository().join("tests/conformance").join(file)
}

fn lines(file: &str) -> Result<Vec<String>> {
    let path = path(file);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect())
}

/// How a run that met its time limit ended. Nothing excuses it.
pub const HANG: &str = "hangs";

#[derive(Default)]
pub struct Failure {
    /// The kinds of error that the checker found, then how the run ended if that was wrong: `stale-on-host, exit 1`.
    pub how: String,
    pub output: String,
    /// For the log: the command, and the output that was expected.
    pub context: String,
}

/// One line of a list: `[?]TEST [NAME=value ...] HOW[: TEXT] [# reason]`.
pub struct Known {
    pub may_pass: bool,
    pub variables: Vec<(String, String)>,
    /// `HOW[: TEXT]`.
    pub expected: String,
}

impl Known {
    fn parse(line: &str, is_checked: bool) -> Result<(String, Known)> {
        let mut words = line.split_whitespace().take_while(|&word| word != "#").peekable();
        let name = words.next().unwrap_or_default();
        let settings = std::iter::from_fn(|| words.next_if(|word| word.contains('='))?.split_once('='));
        let variables = settings.map(|(name, value)| (name.into(), value.into())).collect();
        let known = Known { may_pass: name.starts_with('?'), variables, expected: Vec::from_iter(words).join(" ") };
        ensure!(!known.expected.is_empty() || name.starts_with('+'), "it does not say how the test fails");
        ensure!(!known.expected.contains(HANG), "a hang cannot be listed");
        ensure!(!(known.may_pass && is_checked), "a `?` would excuse a missed finding");
        Ok((name.trim_start_matches('?').to_owned(), known))
    }

    pub fn describes(&self, failure: &Failure) -> bool {
        let (how, text) = self.expected.split_once(": ").unwrap_or((&self.expected, ""));
        failure.how == how && failure.output.contains(text)
    }
}

/// `LIST-GCC.txt` amends `LIST.txt`, and `ptx-check.txt` amends `twin-check.txt`. There, `+TEST` takes a test off.
pub fn known_failures(list: &str, gcc: u32) -> Result<BTreeMap<String, Known>> {
    let amendments = Some(format!("{list}-{gcc}.txt")).filter(|file| path(file).exists());
    let mut all = BTreeMap::new();
    let common = Some("twin-check.txt".to_owned()).filter(|_| list == "ptx-check");
    for file in common.into_iter().chain([format!("{list}.txt")]).chain(amendments) {
        for line in lines(&file)? {
            let (name, known) =
                Known::parse(&line, list.ends_with("-check")).with_context(|| format!("{file}: {line}"))?;
            match name.strip_prefix('+') {
                Some(name) => all.remove(name),
                None => all.insert(name, known),
            };
        }
    }
    Ok(all)
}

/// Pairs of a phrase in a `dg-output` pattern and the pattern for ferry's message about the same cause.
#[derive(Default)]
pub struct Messages(Vec<(String, String)>);

impl Messages {
    pub fn load() -> Result<Messages> {
        let pair = |line: &String| {
            let (theirs, ours) =
                line.split_once(" => ").with_context(|| format!("messages.txt has no => in: {line}"))?;
            let ours = ours.trim().replace("{error}", r"ferry: error(\[[a-z-]+\])?: [^\n]*");
            Ok((theirs.trim().to_owned(), ours))
        };
        lines("messages.txt")?.iter().map(pair).collect::<Result<_>>().map(Messages)
    }

    /// One regular expression for the whole output.
    pub fn pattern(&self, pieces: &[String]) -> String {
        let translated = |piece: &String| match self.0.iter().find(|(theirs, _)| piece.contains(theirs)) {
            Some((theirs, ours)) => format!(".*(?:{}).*", ours.replace("{rest}", &piece.replace(theirs, ""))),
            None => piece.clone(),
        };
        let mut pairs: Vec<_> = pieces.iter().map(|piece| (piece, translated(piece))).collect();
        // Two different lines of libgomp's in a row may be one message of ferry's.
        pairs.dedup_by(|next, last| next.0 != last.0 && next.1 == last.1);
        let whole: String = pairs.into_iter().map(|(_, translation)| translation).collect();
        // libgomp starts each message with an empty line, and ferry does not.
        format!("(?s){whole}").replace("(\n|\r|\r\n).*(?:", ".*(?:").replace("(\n|\r|\r\n)).*", ").*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_excuses_only_the_failure_that_it_states() {
        let (_, known) = Known::parse("a.c N=1 exit 1: STOP 3  # why", false).unwrap();
        let excuses = |how: &str, output: &str| {
            known.describes(&Failure { how: how.into(), output: output.into(), ..Failure::default() })
        };
        assert!(excuses("exit 1", "STOP 3\n") && !excuses("exit 1", "STOP 4\n") && !excuses("signal 11", "STOP 3\n"));
        assert!(["a.c # why", "a.c hangs", "?a.c stale-on-host"].iter().all(|line| Known::parse(line, true).is_err()));
    }

    #[test]
    fn only_libgomps_phrases_are_translated() {
        let messages = Messages(vec![("bad range".to_owned(), "empty".to_owned())]);
        assert_eq!(
            messages.pattern(&["here\n".to_owned(), r"\d is a bad range".to_owned()]),
            "(?s)here\n.*(?:empty).*"
        );
    }
}
