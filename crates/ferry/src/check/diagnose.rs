//! Reads the source around a race, or a read of an unset variable, for its name and its likely fix.
//!
//! Device code has lines but no variables, so data that the host has no copy of is named from the statement that uses it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use report::findings::SourceLocation;
use report::live::{Between, Case, Diagnosis, Symptom};
use report::path;

use crate::locations::{Locations, is_own, own_place};
use crate::outline::statements::{Assignment, Statement, listed};
use crate::outline::{self, Kind, Outline, texts};

#[derive(Default)]
pub struct Sources(HashMap<String, Option<Outline>>);

/// A line of a file that could be read.
#[derive(Clone, Copy)]
struct Spot<'a> {
    file: &'a str,
    outline: &'a Outline,
    line: u32,
}

impl Sources {
    fn spot<'a>(&'a self, place: &'a SourceLocation) -> Option<Spot<'a>> {
        let file = place.file.as_deref()?;
        Some(Spot { file, outline: self.0.get(file)?.as_ref()?, line: place.line? })
    }

    pub fn diagnose(&mut self, case: &Case, places: &mut Locations) -> Vec<Diagnosis> {
        let region = own_place(&places.expand(&case.region));
        let locate = |(place, _): &(SourceLocation, bool)| {
            places.expand_stack(&[place.clone(), case.region.clone()]).swap_remove(0)
        };
        let lines: Vec<_> = case.accesses.iter().map(locate).collect();
        for file in lines.iter().chain([&region]).filter_map(|place| place.file.clone()) {
            let read =
                |file: &String| outline::read(&path::decode(file)).map(|text| Outline::of(&path::decode(file), &text));
            self.0.entry(file).or_insert_with_key(read);
        }
        let (region, spots) = (self.spot(&region), Vec::from_iter(lines.iter().map(|place| self.spot(place))));
        let is_own_line = |at: usize| case.accesses[at].1;
        match case.symptom {
            Symptom::None => region.map(lost_reductions).unwrap_or_default(),
            Symptom::Mismatch => Vec::from_iter(region.and_then(asks_where_it_runs)),
            Symptom::Unset | Symptom::SameValue if spots[0].is_some_and(Spot::keeps_counters) && is_own_line(0) => {
                Vec::new()
            }
            Symptom::Unset => vec![unset(spots[0].filter(|_| is_own_line(0)), case)],
            symptom => {
                // C++'s atomic operations are in its headers.
                let is_atomic = |at: usize| match spots[at] {
                    _ if lines[at].file.as_ref().is_some_and(|file| !is_own(&lines[at]) && file.contains("atomic")) => {
                        Some(true)
                    }
                    Some(spot) => {
                        spot.is_atomic(at == 1 || case.is_static).filter(|&is_atomic| is_atomic || is_own_line(at))
                    }
                    None => None,
                };
                let is_synchronised = match (symptom, is_atomic(0), is_atomic(1)) {
                    (_, Some(true), Some(true)) => true,
                    (Symptom::Race { is_read_beside_atomic: true, .. }, _, is_atomic) => is_atomic != Some(false),
                    _ => false,
                };
                Vec::from_iter((!is_synchronised).then(|| race(case, region, spots[0], spots[1])))
            }
        }
    }
}

fn contains(outer: &RangeInclusive<u32>, inner: &RangeInclusive<u32>) -> bool {
    outer.contains(inner.start()) && outer.contains(inner.end())
}

impl<'a> Spot<'a> {
    fn statements_in(self, lines: &RangeInclusive<u32>) -> Vec<Statement<'a>> {
        let mut all = self.outline.statements();
        all.retain(|it| it.lines.start() <= lines.end() && lines.start() <= it.lines.end());
        all
    }

    fn statements(self) -> Vec<Statement<'a>> {
        self.statements_in(&(self.line..=self.line))
    }

    fn directives_in(self, lines: &RangeInclusive<u32>) -> impl Iterator<Item = Vec<&'a str>> {
        self.outline.directives.iter().filter(|it| lines.contains(&it[0].line)).map(|it| texts(it))
    }

    /// `None` on a line without a statement, where the code is the compiler's. `may_be_plain` says whether a directive that
    /// the compiler may not have seen could have given this access.
    fn is_atomic(self, may_be_plain: bool) -> Option<bool> {
        let mut atomics = self.outline.atomics.iter().filter(|it| it.lines.contains(&self.line));
        let is_under_one = atomics.any(|it| it.is_plain && (may_be_plain || !it.is_conditional));
        let statements = self.statements();
        let calls_one = statements.iter().flat_map(|it| &it.words).any(|word| word.starts_with("__atomic_"));
        (is_under_one || !statements.is_empty()).then_some(is_under_one || calls_one)
    }

    /// Whether the code of this line is GCC's for a loop's counters, which it handles loosely if there are no iterations.
    fn keeps_counters(self) -> bool {
        let is_directive =
            self.outline.directives.iter().any(|it| it[0].line == self.line && !texts(it).contains(&"reduction"));
        is_directive && self.statements().is_empty()
    }

    /// The innermost loop around it whose iterations may run side by side.
    fn parallel_loop(self) -> Option<&'a RangeInclusive<u32>> {
        self.outline.parallel_loops.iter().filter(|it| it.contains(&self.line)).max_by_key(|it| it.start())
    }

    fn region(self) -> Option<&'a RangeInclusive<u32>> {
        let regions = self.outline.scopes.iter().filter(|it| it.kind == Kind::Region && it.lines.contains(&self.line));
        regions.map(|it| &it.lines).max_by_key(|lines| lines.start())
    }

    /// The assignments in these lines to variables that their threads may share.
    fn shared_assignments(self, lines: &RangeInclusive<u32>) -> Vec<Assignment<'a>> {
        let statements = self.statements_in(lines);
        let mut all: Vec<_> = statements.iter().filter_map(|it| it.assignment(self.outline.is_fortran)).collect();
        let is_own_copy = |clause: &str| clause.ends_with("private") || ["reduction", "linear"].contains(&clause);
        let mut own: Vec<String> = all.iter().filter(|it| it.is_local).map(|it| it.name.clone()).collect();
        own.extend(self.directives_in(lines).flat_map(|it| listed(&it, is_own_copy)).map(Into::into));
        own.extend(statements.iter().filter_map(Statement::counter).map(Into::into));
        own.extend(statements.iter().flat_map(|it| it.declared(self.outline.is_fortran)).map(Into::into));
        all.retain(|it| {
            !own.contains(&it.name) && !self.outline.atomics.iter().any(|atomic| atomic.lines.contains(&it.line))
        });
        all
    }
}

fn sentinel(case: &Case, is_fortran: bool) -> &'static str {
    [["#pragma omp", "#pragma acc"], ["!$omp", "!$acc"]][usize::from(is_fortran)][usize::from(case.is_openacc)]
}

/// The assignment that a racing write belongs to. An optimised loop keeps a scalar in a register, and stores it at its end
/// with no line. If the loop has just one that is shared, it is that.
fn culprit<'a>(case: &Case, spot: Spot<'a>) -> Option<Assignment<'a>> {
    let last_name = |name: &str| name.rsplit(['.', '%', '>']).next().unwrap_or_default().to_lowercase();
    let fits = |it: &Assignment| case.name.as_ref().is_none_or(|name| last_name(name) == last_name(&it.name));
    let on_line = spot.statements().into_iter().filter_map(|it| it.assignment(spot.outline.is_fortran));
    let mut found: Vec<_> = on_line.filter(|it| !it.is_local && case.accesses[0].1).collect();
    // A pointer in the statement may have another name than the data has where it is mapped.
    if found.len() > 1 || found.iter().any(|it| !fits(it) && !it.has_subscript) {
        found.retain(fits);
    }
    if found.is_empty() {
        found = spot.shared_assignments(spot.parallel_loop().or(spot.region())?);
        found.retain(|it| fits(it) && (case.name.is_some() || !it.has_subscript));
    }
    found.iter().all(|it| it.name == found[0].name).then(|| found.into_iter().next()).flatten()
}

fn race(case: &Case, region: Option<Spot>, write: Option<Spot>, other: Option<Spot>) -> Diagnosis {
    let spot = write.or(region);
    let assignment = spot.and_then(|spot| culprit(case, spot));
    let name = case.name.clone().or_else(|| assignment.as_ref().map(|it| it.name.clone()));
    let pragma = sentinel(case, spot.is_some_and(|it| it.outline.is_fortran));
    let item = assignment.as_ref().map(|it| &*it.name).or(name.as_deref()).unwrap_or("...");
    let in_order = if case.is_openacc { "with `loop seq`" } else { "in a loop that is not parallel" };
    let are_apart = write.zip(other).filter(|_| case.accesses.iter().all(|it| it.1)).is_some_and(|(one, other)| {
        let encloses = |a: Spot, b: Spot| a.parallel_loop().is_some_and(|lines| lines.contains(&b.line));
        one.region().is_some() && one.region() == other.region() && !encloses(one, other) && !encloses(other, one)
    });
    let is_in_loop = spot.is_none_or(|it| it.parallel_loop().is_some() || it.region().is_none());
    let help = match (case.symptom, &assignment) {
        (Symptom::Race { is_read_beside_atomic: true, .. }, _) => {
            format!(
                "take the value in the same operation, with `{pragma} atomic capture`, or read it with `{pragma} atomic read`"
            )
        }
        (Symptom::Race { between, has_writers, .. }, _) if are_apart && (is_in_loop || !has_writers) => match between {
            Between::Teams if case.is_openacc => {
                "gangs cannot wait for each other: end the region between the two, and start another".into()
            }
            Between::Teams => {
                "teams cannot wait for each other: end the region between the two, and start another".into()
            }
            _ => format!("put `{pragma} barrier` between the two, or take `nowait` away"),
        },
        (Symptom::Race { .. }, Some(Assignment { reduces_by: Some(sign), has_subscript: false, .. })) => {
            format!("add `reduction({sign}: {item})` to the directive")
        }
        (Symptom::Race { has_writers: true, .. }, Some(Assignment { reduces_by: Some(_), .. })) => {
            format!("several iterations update the same element: put `{pragma} atomic` before the statement")
        }
        (Symptom::Race { .. }, Some(Assignment { has_subscript: false, .. })) => {
            format!("give each thread its own, with `private({item})` on the directive")
        }
        (Symptom::Race { has_writers: true, .. }, Some(_)) => {
            format!(
                "if it is scratch space, give each thread its own, with `private({item})`; or else run the iterations in order, {in_order}"
            )
        }
        (Symptom::Race { has_writers: false, .. }, _) => {
            format!("an iteration uses what another writes: write to a second array, or run them in order, {in_order}")
        }
        (Symptom::Race { .. }, None) => {
            format!("a sum needs `reduction`, a temporary needs `private`, and any other update `{pragma} atomic`")
        }
        _ => format!(
            "this works on every card. To make it right by the standard, put `{pragma} atomic write` before it, or let one thread do it"
        ),
    };
    let line = spot
        .zip(assignment)
        .filter(|(spot, it)| !case.accesses[0].1 || !spot.statements().iter().any(|own| own.lines.contains(&it.line)));
    Diagnosis { name, line: line.map(|(spot, it)| (spot.file.into(), it.line)), help }
}

fn unset(spot: Option<Spot>, case: &Case) -> Diagnosis {
    let private = spot.and_then(|spot| {
        let mut names: Vec<_> = spot
            .directives_in(&(*spot.region()?.start()..=spot.line))
            .flat_map(|it| listed(&it, |it| ["private", "lastprivate"].contains(&it)))
            .collect();
        let statements = spot.statements();
        let is_read = |name: &&str| {
            statements.iter().any(|it| {
                let assigned =
                    it.assignment(spot.outline.is_fortran).filter(|it| it.name == *name && it.reduces_by.is_none());
                it.words.iter().filter(|&word| word == name).count() > usize::from(assigned.is_some())
            })
        };
        names.retain(|name| is_read(name) && statements.iter().all(|it| it.counter() != Some(name)));
        names.dedup();
        names.pop().filter(|_| names.is_empty())
    });
    let help = match private {
        Some(name) if case.is_openacc => {
            format!("a private copy starts with no value: set it first, or use `firstprivate({name})` on the region")
        }
        Some(name) => format!("a private copy starts with no value: set it first, or use `firstprivate({name})`"),
        None => "a private or local variable starts with no value: set it first".into(),
    };
    Diagnosis { name: private.map(Into::into), line: None, help }
}

fn asks_where_it_runs(spot: Spot) -> Option<Diagnosis> {
    const ROUTINES: [&str; 9] = [
        "omp_is_initial_device",
        "acc_on_device",
        "omp_get_device_num",
        "omp_get_num_teams",
        "omp_get_team_num",
        "omp_get_num_threads",
        "omp_get_max_threads",
        "omp_get_thread_num",
        "omp_get_wtime",
    ];
    let routine =
        spot.statements_in(spot.region()?).into_iter().flat_map(|it| it.words).find(|word| ROUTINES.contains(word))?;
    Some(Diagnosis {
        help: format!("the region calls `{routine}`, so it may be meant to differ"),
        ..Diagnosis::default()
    })
}

/// A scalar that no clause names is each team's or gang's own. If a parallel loop does nothing with it but accumulate, the
/// compiler keeps it in a register or drops it, and so no access races.
fn lost_reductions(spot: Spot) -> Vec<Diagnosis> {
    let Some(lines) = spot.region() else { return Vec::new() };
    // Of several directives between `#if` and `#endif`, the region's line tells which was compiled, if it is theirs.
    let is_on_directive = spot.outline.directives.iter().flatten().any(|token| token.line == spot.line);
    let rivals = spot
        .outline
        .scopes
        .iter()
        .filter(|it| it.kind == Kind::Region && it.lines.end() == lines.end() && !is_on_directive);
    let first = rivals.map(|it| *it.lines.start()).fold(*lines.start(), u32::min);
    let (directives, statements) =
        (Vec::from_iter(spot.directives_in(&(first..=*lines.end()))), spot.statements_in(lines));
    if directives.iter().flatten().any(|word| ["kernels", "serial", "defaultmap"].contains(word)) {
        return Vec::new();
    }
    // A data construct anywhere may have mapped it, and an update of mapped data is seen when it races.
    let mapping =
        spot.outline.directives.iter().map(|it| texts(it)).filter(|it| it.contains(&"data") || it.contains(&"declare"));
    let named: Vec<&str> = directives.iter().cloned().chain(mapping).flatten().collect();
    let mut all = spot.shared_assignments(lines);
    let is_lost = |it: &Assignment| {
        let is_update = |statement: &Statement| {
            !statement.is_conditional
                && statement
                    .assignment(spot.outline.is_fortran)
                    .is_some_and(|other| other.name == it.name && other.reduces_by.is_some())
        };
        it.target.len() == 1
            && !named.contains(&&*it.name)
            && spot.outline.parallel_loops.iter().any(|inner| contains(lines, inner) && inner.contains(&it.line))
            && statements.iter().filter(|statement| statement.words.contains(&&*it.name)).all(is_update)
    };
    all.retain(is_lost);
    all.dedup_by(|a, b| a.name == b.name);
    let diagnosis = |Assignment { name, reduces_by, line, .. }| {
        let help = format!("add `reduction({}: {name})` to the directive", reduces_by?);
        Some(Diagnosis { name: Some(name), line: Some((spot.file.into(), line)), help })
    };
    all.into_iter().filter_map(diagnosis).collect()
}
