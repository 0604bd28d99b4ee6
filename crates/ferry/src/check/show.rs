//! Shows findings as a compiler shows errors.

use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer};
use report::findings::{Finding, Report, Severity};

use super::coverage;
use crate::locations::Locations;
use crate::show::{self, counted, plural, printable, with_place};

/// What folding has added to a finding.
fn remarks(finding: &Finding) -> impl Iterator<Item = String> {
    let ranks = show::ranks(&finding.ranks).map(|ranks| format!("on {ranks}"));
    let repeats = finding.count.saturating_sub(finding.ranks.len().max(1) as u64);
    ranks
        .into_iter()
        .chain((repeats > 0).then(|| format!("with {repeats} repeat{0} or consequence{0}", plural(repeats))))
}

pub(super) fn headline(finding: &Finding) -> String {
    let variable = finding.variable.as_ref().map(|name| format!("`{name}`: ")).unwrap_or_default();
    format!("{variable}{}", finding.message)
}

fn finding(finding: &Finding, places: &mut Locations) -> String {
    let level = if finding.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(printable(&headline(finding))).id(finding.kind.to_string());
    let mut groups = vec![with_place(Group::with_title(title), &finding.place, AnnotationKind::Primary, places)];
    for related in finding.related.iter().filter(|related| {
        related.place.line.is_none()
            || (&related.place.file, related.place.line) != (&finding.place.file, finding.place.line)
    }) {
        let title = Level::NOTE.secondary_title(printable(&related.message));
        groups.push(with_place(Group::with_title(title), &related.place, AnnotationKind::Context, places));
    }
    let remarks = remarks(finding).map(|text| Level::NOTE.secondary_title(text));
    groups.extend(
        remarks
            .chain(finding.help.iter().map(|help| Level::HELP.secondary_title(printable(help))))
            .map(Group::with_title),
    );
    Renderer::styled().render(&groups)
}

/// For the error that is shown while the program runs.
pub fn first(error: &Finding) -> String {
    finding(error, &mut Locations::default()) + "\n\n"
}

/// `shown` is that error, which is not shown twice.
pub fn report(report: &Report, shown: Option<&Finding>) -> String {
    let mut places = Locations::default();
    let is_shown = |it: &&Finding| {
        shown.is_some_and(|shown| (&shown.message, &shown.stack, &shown.data) == (&it.message, &it.stack, &it.data))
    };
    let (first, others): (Vec<_>, Vec<_>) = report.findings.iter().partition(is_shown);
    let mut text: String = others.iter().map(|it| finding(it, &mut places) + "\n\n").collect();
    let summary = &report.summary;
    let [errors, warnings] = [Severity::Error, Severity::Warning]
        .map(|severity| counted(report.count(severity) as u64, &severity.to_string()));
    let suppressed = if report.suppressed > 0 { format!(", {} suppressed", report.suppressed) } else { String::new() };
    let mut say = |line: &str| _ = writeln!(text, "ferry {}: {}", summary.tool, printable(line));
    let ranks = show::ranks(&report.ranks()).map(|ranks| format!(" on {ranks}")).unwrap_or_default();
    say(&format!("{errors} and {warnings} in {}{ranks}{suppressed}", counted(summary.launches, "region")));
    for first in first.into_iter().filter(|first| first.count > 1) {
        say(&format!("the first error came {}", remarks(first).collect::<Vec<_>>().join(", ")));
    }
    report.unused_suppressions.iter().for_each(|rule| say(&format!("this suppression matched nothing: {rule}")));
    if summary.launches == 0 && report.count(Severity::Error) == 0 {
        say("WARNING: NO REGION RAN ON A DEVICE, so next to nothing was checked");
    }
    coverage::lines(summary).iter().for_each(|line| say(line));
    if summary.lacks_race_check {
        say(
            "races in kernels were not looked for: that takes ptx, a build with -foffload=nvptx-none, and no --no-races",
        );
    }
    summary.limits.iter().for_each(|limit| say(limit));
    if report.findings.iter().any(|finding| finding.place.line.is_none() && !finding.stack.is_empty()) {
        say("build with -g to see each finding's file, line and source text");
    }
    text
}
