//! Findings as SARIF 2.1.0, which code review tools show on a change's lines.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use report::findings::{Finding, Report, SourceLocation};
use report::path;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{coverage, show};
use crate::locations::Locations;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn of(report: &Report) -> Value {
    let (mut places, mut twins) = (Locations::default(), BTreeMap::new());
    let mut findings = Vec::from_iter(&report.findings);
    // Findings that look alike are told apart by their order, which must not depend on the run.
    findings.sort_by_key(|finding| (finding.place.spot(), finding.kind));
    let results = findings.into_iter().map(|finding| {
        let identity = identity(finding, &mut places);
        let number = twins.entry(identity).and_modify(|number| *number += 1).or_insert(1u32);
        result(finding, format!("{identity:032x}:{number}"))
    });
    let kinds: BTreeSet<_> = report.findings.iter().map(|finding| finding.kind).collect();
    let gaps = coverage::lines(&report.summary).into_iter().chain(report.summary.limits.iter().cloned());
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": format!("ferry {}", report.summary.tool),
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(kinds.into_iter().map(|kind| json!({ "id": kind }))),
            } },
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": Vec::from_iter(gaps.map(|gap| json!({ "level": "note", "message": message(&gap) }))),
            }],
            "results": Vec::from_iter(results),
        }],
    })
}

fn result(finding: &Finding, fingerprint: String) -> Value {
    let help = finding.help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
    let related = finding.related.iter().enumerate().filter_map(|(id, related)| {
        Some(json!({ "id": id, "physicalLocation": physical(&related.place)?, "message": message(&related.message) }))
    });
    json!({
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": message(&(show::headline(finding) + &help)),
        "locations": Vec::from_iter(physical(&finding.place).map(|place| json!({ "physicalLocation": place }))),
        "relatedLocations": Vec::from_iter(related),
        "occurrenceCount": finding.count.max(1),
        "partialFingerprints": { "ferry/v1": fingerprint },
    })
}

/// Single braces would be placeholders.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}

/// The line's text stands for its number, and nothing of the run counts, so it survives edits elsewhere.
fn identity(finding: &Finding, places: &mut Locations) -> u128 {
    let text = places.line(&finding.place).map(|line| line.split_whitespace().collect::<String>());
    xxh3_128(json!([finding.kind, uri(&finding.place), finding.variable, text]).to_string().as_bytes())
}

fn physical(place: &SourceLocation) -> Option<Value> {
    let mut physical = json!({ "artifactLocation": { "uri": uri(place)? } });
    if let Some(line @ 1..) = place.line {
        physical["region"] = json!({ "startLine": line });
    }
    Some(physical)
}

/// Without debug information, that of the program or library.
fn uri(place: &SourceLocation) -> Option<String> {
    let file = path::decode(place.file.as_ref().or(place.object.as_ref())?);
    let file = within_repository(file.canonicalize().unwrap_or(file));
    let scheme = if file.is_absolute() { "file://" } else { "" };
    Some(format!("{scheme}{}", percent_encode(file.as_os_str().as_bytes(), ESCAPED_IN_PATHS)))
}

/// Relative to the working folder's repository if it lies there, or else to its own, or else to the working folder.
fn within_repository(file: PathBuf) -> PathBuf {
    let repository = |path: &Path| path.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned);
    let here = std::env::current_dir().ok();
    let roots = [here.as_deref().and_then(repository), repository(&file), here];
    roots.into_iter().flatten().find_map(|root| Some(file.strip_prefix(root).ok()?.to_owned())).unwrap_or(file)
}
