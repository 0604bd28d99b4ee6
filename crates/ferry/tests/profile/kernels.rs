//! What ptx counts in kernels, and the advice that follows.

use super::*;

const ELEMENTS: u64 = 1 << 16;

fn lanes(model: &str) -> PathBuf {
    let source = repository().join("tests/profile/lanes.c");
    Build::new(&Toolchain::find().unwrap(), source)
        .flags(["-O2", "-g", model, "-foffload=nvptx-none"])
        .program()
        .unwrap()
}

#[test]
fn each_pattern_has_its_requests_sectors_and_advice() {
    let full_warps = ELEMENTS / 32;
    for (model, (pattern, requests, sectors, remedy)) in ["-fopenmp", "-fopenacc"].into_iter().flat_map(|model| {
        [
            ("dense", 2 * full_warps, 16 * full_warps, None),
            ("strided", 2 * full_warps, 40 * full_warps, Some(Remedy::Coalesce)),
            ("one-lane", 2 * ELEMENTS, 2 * ELEMENTS, Some(Remedy::FillWarps)),
        ]
        .map(|case| (model, case))
    }) {
        let (outcome, profile) = Desk::new().profile("--device ptx", &lanes(model), pattern);
        assert!(outcome.succeeded() && outcome.stderr.contains("no waste found"), "{outcome}");
        let [line] = &profile.lines[..] else { panic!("{outcome}") };
        let statement = line.source_lines.iter().find(|it| it.text.starts_with("a[i] =")).unwrap().counts;
        // Each warp may also load the two pointers on that line.
        let extra = statement.global_requests.wrapping_sub(requests);
        assert!(extra <= 64 && statement.global_sectors == sectors + extra, "{model} {pattern}: {statement:?}");
        let instructions = line.source_lines.iter().map(|it| it.counts.warp_instructions).sum::<u64>();
        assert_eq!([line.counts, profile.total].map(|it| it.kernel.unwrap().warp_instructions), [instructions; 2]);
        let remedies: Vec<_> = profile.advice.iter().map(|advice| advice.remedy).collect();
        assert_eq!(remedies, Vec::from_iter(remedy), "{model}: {outcome}");
    }
}

#[test]
fn counts_are_saved_under_their_names_and_add_up_in_a_report() {
    let desk = Desk::new();
    let (outcome, once) = desk.profile("--device ptx --record r --html p.html", &lanes("-fopenacc"), "strided");
    assert!(outcome.stderr.contains("20.0 sectors for each request, where 8.0 would do"), "{outcome}");
    assert!(desk.text("p.html").contains("Lines in kernels"));
    assert!(desk.ferry("report --json both.json p.json r").succeeded());
    let both: serde_json::Value = serde_json::from_str(&desk.text("both.json")).unwrap();
    let once = once.total.kernel.unwrap();
    assert_eq!(
        ["warp_instructions", "global_requests", "global_sectors"].map(|name| both["lines"][0][name].as_u64().unwrap()),
        [once.warp_instructions, once.global_requests, once.global_sectors].map(|count| 2 * count)
    );
}

#[test]
fn counting_can_be_switched_off() {
    let (outcome, profile) = Desk::new().profile("--device ptx --counters off", &lanes("-fopenmp"), "strided");
    assert!(outcome.succeeded() && profile.total.kernel.is_none() && profile.advice.is_empty(), "{outcome}");
}
