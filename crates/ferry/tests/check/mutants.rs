//! Drops or weakens one clause, `update` or `wait` of an example at a time. `MUTANTS` is the seed that picks a few, or
//! `all`, or some of the examples' names with commas between.

use regex_lite::Regex;

use super::*;

const EXAMPLES: [&str; 4] = ["heat.f90", "cg.c", "integrate.cpp", "shapes.cpp"];
const SAMPLE: usize = 6;
/// These make a scalar private. No mapping is involved, and the compiler removes its accesses.
const UNSEEN: [&str; 2] = ["iterations)` becomes `map(from:x[0:n]) `", ") private("];

fn weaker(clause: &str) -> &'static [&'static str] {
    match clause {
        "map(tofrom:" => &["map(to:", "map(from:"],
        "map(to:" | "map(from:" | "map(present, alloc:" => &["map(alloc:"],
        "map(always, to:" => &["map(to:"],
        "copy(" => &["copyin(", "copyout("],
        "copyin(" | "copyout(" => &["create("],
        "firstprivate(" => &["private("],
        _ => &[],
    }
}

/// Each mutant with what has been done to it.
fn mutants(text: &str) -> Vec<(String, String)> {
    let directive = Regex::new(r"(?m)^ *(#pragma omp target|!\$acc|call acc_)(.*\\\n)*.*$").unwrap();
    let names = "map|copy|copyin|copyout|create|present|attach|detach|delete|self|async|firstprivate";
    let clause = Regex::new(&format!(r"\b((?:{names})\((?:[a-z, ]+:)?)((?:[^()]|\([^()]*\))*)\)")).unwrap();
    let item = Regex::new(r"(?:[^,()\[\] ]|\([^()]*\)|\[[^\]]*\])+").unwrap();
    let standalone = Regex::new(r"(enter|exit) data|update|acc wait|call").unwrap();
    let mut all = Vec::new();
    for line in directive.find_iter(text) {
        let mut add = |range: std::ops::Range<usize>, new: String| {
            let (start, end) = (line.start() + range.start, line.start() + range.end);
            let what =
                format!("line {}: `{}` becomes `{new}`", text[..start].split('\n').count(), text[start..end].trim());
            all.push((what, [&text[..start], &new, &text[end..]].concat()));
        };
        if standalone.is_match(line.as_str()) {
            add(0..line.len(), String::new());
        }
        for found in clause.captures_iter(line.as_str()) {
            let (start, items) = (&found[1], item.find_iter(&found[2]).map(|it| it.as_str()).collect::<Vec<_>>());
            for (index, item) in items.iter().enumerate() {
                let others = [&items[..index], &items[index + 1..]].concat().join(", ");
                let others = if others.is_empty() { others } else { format!("{start}{others}) ") };
                let weakened = weaker(start).iter().map(|weaker| format!("{others}{weaker}{item})"));
                weakened.chain([others.clone()]).for_each(|new| add(found.get(0).unwrap().range(), new));
            }
        }
    }
    all
}

#[test]
fn every_mutant_whose_result_changes_gets_an_error() {
    let choice = std::env::var("MUTANTS").unwrap_or("1".into());
    let plain = ["-O2", "-g", "-foffload=disable"];
    let (hooked, mut all) = (with_hooks(&plain), Vec::new());
    for name in EXAMPLES {
        let text = std::fs::read_to_string(repository().join("examples").join(name)).unwrap();
        let (outcome, report) = check(&build(&saved(name, &text), &hooked), &["--require-complete"]);
        assert!(outcome.succeeded() && report.findings.is_empty(), "{name}: {outcome}");
        all.extend(mutants(&text).into_iter().enumerate().map(|(index, it)| (format!("{index}-{name}"), it)));
    }
    match choice.parse() {
        Ok(seed) => {
            fastrand::Rng::with_seed(seed).shuffle(&mut all);
            all.truncate(SAMPLE);
        }
        Err(_) => all.retain(|(name, _)| choice == "all" || choice.split(',').any(|end| name.ends_with(end))),
    }
    let (mut changed, mut missed) = (0, Vec::new());
    for (name, (what, text)) in all {
        // Some are no longer valid, as a directive without its only clause.
        let source = saved(&name, &text);
        let Ok(built) = try_build(&source, &plain) else { continue };
        // Each example checks its own result. A mutant may never end, so its error is taken from what is shown.
        let run = |verb, program, seconds| {
            let mut ferry = Command::new(env!("CARGO_BIN_EXE_ferry"));
            ferry.args([verb, "--device", "twin"]).arg(program).run_within(Duration::from_secs(seconds)).unwrap()
        };
        let has_changed = !run("run", built, 10).succeeded();
        let outcome = run("check", build(&source, &hooked), if has_changed { 20 } else { 120 });
        let kind = outcome.stderr.lines().find_map(|line| Some(line.strip_prefix("error[")?.split_once(']')?.0));
        println!("{name}: {}, {kind:?}, {what}", if has_changed { "changed" } else { "the same" });
        if has_changed || !outcome.stdout.contains(": ok") {
            changed += 1;
            missed.extend(
                (kind.is_none() && !UNSEEN.iter().any(|text| what.contains(text)))
                    .then(|| format!("{name}, {what}: {outcome}")),
            );
        }
    }
    assert!(changed > 0 && missed.is_empty(), "{} of {changed}:\n{}", missed.len(), missed.join("\n"));
}
