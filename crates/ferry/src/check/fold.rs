//! Folds repeats and consequences into the finding that came first.

use report::findings::{Finding, Kind, Severity};
use report::job::add_ranks;

fn is_repeat(first: &Finding, later: &Finding) -> bool {
    let is_other_data = first.variable.as_ref().zip(later.variable.as_ref()).is_some_and(|(one, other)| one != other);
    let is_same_place = first.place.spot() == later.place.spot();
    let mapped_at = |finding: &Finding| finding.related.first().map(|it| it.place.clone());
    first.kind == later.kind
        && match first.kind {
            // One exit that is missing leaves all of an enter's items mapped.
            Kind::Leak => is_same_place,
            Kind::FreedWhileMapped if let Some((one, other)) = mapped_at(first).zip(mapped_at(later)) => {
                one.spot() == other.spot()
            }
            // One clause that is missing makes every write of its variable race.
            Kind::Race if first.variable.is_some() && first.variable == later.variable => {
                let region = |finding: &Finding| finding.related.last().map(|it| it.place.clone());
                is_same_place || region(first).zip(region(later)).is_some_and(|(one, other)| one.spot() == other.spot())
            }
            // A constant that is passed to a routine is copied back by each of its regions.
            Kind::ReadOnly if first.variable.is_some() && first.variable == later.variable => {
                first.place.file == later.place.file
            }
            _ => is_same_place && !is_other_data,
        }
}

fn is_symptom(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::StaleOnHost | Kind::StaleOnDevice | Kind::Uninitialized)
}

/// Once data has been mishandled, it goes on being stale, and is often left mapped.
fn is_consequence(first: &Finding, later: &Finding) -> bool {
    let is_same_data = first
        .data
        .as_ref()
        .zip(later.data.as_ref())
        .is_some_and(|(one, other)| one.start < other.start + other.bytes && other.start < one.start + one.bytes);
    // Other data may have come to lie at the address, so a symptom of another kind must have a place in common too.
    let places = |finding: &Finding| {
        finding.related.iter().map(|it| it.place.clone()).chain([finding.place.clone()]).collect::<Vec<_>>()
    };
    let have_place = places(first).iter().any(|one| places(later).iter().any(|other| one.spot() == other.spot()));
    let is_cause =
        matches!(first.kind, Kind::Refcount | Kind::FreedWhileMapped | Kind::MissingWait | Kind::OutOfBounds)
            || first.kind == later.kind
            || is_symptom(first) && have_place;
    let is_same_fault = first.kind == later.kind && (have_place || first.kind == Kind::MissingWait);
    first.severity == Severity::Error
        && is_same_data
        && (later.kind == Kind::Leak || is_cause && is_symptom(later) || is_same_fault)
}

/// Each rank's findings are folded first, since only they can be each other's consequences.
pub fn fold(findings: &mut Vec<Finding>) {
    fold_where(findings, |first, later| {
        first.ranks == later.ranks && (is_repeat(first, later) || is_consequence(first, later))
    });
    fold_where(findings, is_repeat);
}

fn fold_where(findings: &mut Vec<Finding>, belongs: impl Fn(&Finding, &Finding) -> bool) {
    for later in std::mem::take(findings) {
        let Some(first) = findings.iter_mut().find(|first| belongs(first, &later)) else {
            findings.push(later);
            continue;
        };
        let (count, mut ranks) = (first.count.saturating_add(later.count), std::mem::take(&mut first.ranks));
        add_ranks(&mut ranks, &later.ranks);
        // A warning that has since done harm is told as the error, in the warning's place in the order.
        if later.severity > first.severity {
            *first = later;
        }
        (first.count, first.ranks) = (count, ranks);
    }
}
