//! The data files in `tests/conformance`: known failures, and ferry's words for libgomp's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use testkit::repository;

fn path(file: &str) -> PathBuf {
    repository().join("tests/conformance").join(file)
}

fn lines(file: &str) -> Result<Vec<String>> {
    let path = path(file);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Known {
    Fails,
    /// Its result depends on timing or on the machine.
    Varies,
}

/// Each line is a test's name, with `?` before it if its result varies, and then the reason. The list for an older GCC's
/// suite amends the common one, and `+` there takes a test off it. The checker's list for ptx amends the twin's likewise.
pub fn known_failures(list: &str, gcc: u32) -> Result<BTreeMap<String, Known>> {
    let amendments = Some(format!("{list}-{gcc}.txt")).filter(|file| path(file).exists());
    let mut known = BTreeMap::new();
    let common = Some("twin-check.txt".to_owned()).filter(|_| list == "ptx-check");
    for file in common.into_iter().chain([format!("{list}.txt")]).chain(amendments) {
        for line in lines(&file)? {
            let (name, _reason) =
                line.split_once(char::is_whitespace).with_context(|| format!("{file} gives no reason for {line}"))?;
            match name.split_at_checked(1) {
                Some(("+", name)) => known.remove(name),
                Some(("?", name)) => known.insert(name.to_owned(), Known::Varies),
                _ => known.insert(name.to_owned(), Known::Fails),
            };
        }
    }
    Ok(known)
}

/// Pairs of a phrase in a `dg-output` pattern and the pattern for ferry's message about the same cause.
#[derive(Default)]
pub struct Messages(Vec<(String, String)>);

impl Messages {
    pub fn load() -> Result<Messages> {
        let pair = |line: &String| {
            let (theirs, ours) =
                line.split_once(" => ").with_context(|| format!("messages.txt has no => in: {line}"))?;
            let ours = ours.trim().replace("{error}", r"ferry: error(\[[a-z-]+\])?: .*");
            Ok((theirs.trim().to_owned(), ours))
        };
        lines("messages.txt")?.iter().map(pair).collect::<Result<_>>().map(Messages)
    }

    /// One regular expression for the whole output.
    pub fn pattern(&self, pieces: &[String]) -> String {
        let translated = |piece: &String| match self.0.iter().find(|(theirs, _)| piece.contains(theirs)) {
            Some((theirs, ours)) if ours == "{rest}" => piece.replace(theirs, ""),
            Some((_, ours)) => format!(".*(?:{ours}).*"),
            None => piece.clone(),
        };
        // libgomp starts each message with an empty line, and ferry does not.
        format!("(?s){}", pieces.iter().map(translated).collect::<String>()).replace("(\n|\r|\r\n).*(?:", ".*(?:")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libgomps_phrases_are_translated() {
        let messages = Messages(vec![("bad range".to_owned(), "empty".to_owned())]);
        assert_eq!(
            messages.pattern(&["here\n".to_owned(), r"\d is a bad range".to_owned()]),
            "(?s)here\n.*(?:empty).*"
        );
    }
}
