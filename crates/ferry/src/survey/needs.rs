//! Finds where sources ask what host-compiled code answers for the host, and which regions get there.
//!
//! Whatever might matter is a need. Its regions are only those that are certain to have it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::outline::{Kind, Outline, Token, c, texts};

const GANG_NUMBER: &str = "__builtin_goacc_parlevel_id";

/// The routines whose calls the compiler has replaced with the host's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Folded {
    pub omp_is_initial_device: bool,
    pub acc_on_device: bool,
}

impl Folded {
    pub fn or(self, other: Self) -> Self {
        Self {
            omp_is_initial_device: self.omp_is_initial_device || other.omp_is_initial_device,
            acc_on_device: self.acc_on_device || other.acc_on_device,
        }
    }

    fn routines(self) -> impl Iterator<Item = &'static str> {
        let all = [("omp_is_initial_device", self.omp_is_initial_device), ("acc_on_device", self.acc_on_device)];
        all.into_iter().filter(|it| it.1).map(|it| it.0).chain(["__builtin_acc_on_device"])
    }
}

pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub folded: Folded,
    pub outline: OnceCell<Outline>,
}

pub struct Need {
    pub text: String,
    pub is_shared_memory: bool,
    pub regions: Vec<(PathBuf, RangeInclusive<u32>)>,
}

/// Where a need starts its way to the regions.
enum Origin<'a> {
    Line(&'a Source, u32),
    /// A function, or else a macro.
    Name(&'a str, bool),
}

impl Source {
    pub fn new(path: PathBuf, text: String, folded: Folded) -> Self {
        Self { path, text, folded, outline: OnceCell::new() }
    }

    fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(&self.path, &self.text))
    }

    /// Most files have none of the words, and need no outline.
    fn mentions<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> bool {
        let text = self.text.to_ascii_lowercase();
        words.into_iter().any(|word| text.contains(word))
    }

    fn need(&self, token: &Token, what: &str, why: &str) -> Need {
        let file = self.path.file_name().unwrap_or_default().display();
        Need { text: format!("{what} at {file}:{} {why}", token.line), is_shared_memory: false, regions: Vec::new() }
    }
}

pub fn of(sources: &[Source]) -> Vec<Need> {
    const WORDS: [&str; 6] = ["unified_shared_memory", "self_maps", "variant", "metadirective", "nohost", GANG_NUMBER];
    let mut needs = Vec::new();
    for source in sources.iter().filter(|it| it.mentions(WORDS.into_iter().chain(it.folded.routines()))) {
        let of_directives = source.outline().directives.iter().filter_map(|directive| of_directive(source, directive));
        for (need, origin) in of_directives.chain(of_calls(source)) {
            needs.push(Need { regions: origin.map(|origin| regions(origin, sources)).unwrap_or_default(), ..need });
        }
        let counts_gangs = source.outline().code.iter().find(|token| token.text == GANG_NUMBER);
        needs.extend(counts_gangs.map(|token| source.need(token, "a gang's number", "is 0 in the host's code")));
    }
    needs
}

fn of_directive<'a>(source: &'a Source, directive: &[Token]) -> Option<(Need, Option<Origin<'a>>)> {
    let (words, first, outline) = (texts(directive), &directive[0], source.outline());
    let has = |run: &[&str]| words.windows(run.len()).any(|window| window == run);
    if has(&["omp", "requires"]) {
        let clause = ["unified_shared_memory", "self_maps"].into_iter().find(|clause| has(&[clause]))?;
        let need = source.need(first, &format!("`requires {clause}`"), "asks for the host's own memory");
        return Some((Need { is_shared_memory: !first.is_conditional, ..need }, None));
    }
    if !has(&["device", "=", "{"]) && !has(&["target_device", "=", "{"]) {
        return has(&["nohost"]).then(|| (source.need(first, "`nohost`", "is about code that only a GPU gets"), None));
    }
    // The twin is no GPU and has the host's processor, so only these two kinds are sure to be judged wrongly.
    let is_certain = !first.is_conditional
        && has(&["device", "=", "{"])
        && (has(&["kind", "(", "host", ")"]) || has(&["kind", "(", "nohost", ")"]));
    let is_variant = has(&["declare", "variant"]);
    let origin = if is_variant && !outline.is_fortran {
        let next = outline.code.iter().position(|it| it.line > first.line && !is_in_macro(outline, it));
        next.and_then(|next| c::function_name(&outline.code[next..])).map(|base| Origin::Name(&base.text, true))
    } else {
        Some(Origin::Line(source, first.line))
    };
    let what = if is_variant { "`declare variant`" } else { "`metadirective`" };
    Some((source.need(first, what, "was decided for the host"), origin.filter(|_| is_certain)))
}

fn is_in_macro(outline: &Outline, token: &Token) -> bool {
    outline.innermost(token.line).is_some_and(|scope| matches!(scope.kind, Kind::Macro(_)))
}

fn of_calls(source: &Source) -> impl Iterator<Item = (Need, Option<Origin<'_>>)> {
    let outline = source.outline();
    outline.code.array_windows().filter_map(move |[routine, open, argument]| {
        let is_call = open.text == "(" && source.folded.routines().any(|folded| folded == routine.text);
        // The twin's own answer is the host's here: it is neither.
        if !is_call || ["acc_device_nvidia", "acc_device_radeon"].contains(&&*argument.text) {
            return None;
        }
        let is_on_host = outline.innermost(routine.line).is_some_and(|scope| match &scope.kind {
            Kind::Function(name) => name == "main",
            kind => *kind == Kind::ReverseRegion,
        });
        let need = source.need(routine, &format!("`{}`", routine.text), "was answered by the compiler, for the host");
        (!is_on_host).then(|| (need, (!routine.is_conditional).then_some(Origin::Line(source, routine.line))))
    })
}

/// Those that hold the origin, or call what does, however indirectly.
fn regions<'a>(origin: Origin<'a>, sources: &'a [Source]) -> Vec<(PathBuf, RangeInclusive<u32>)> {
    let (mut pending, mut seen, mut regions) = (vec![origin], BTreeSet::new(), Vec::new());
    while let Some(origin) = pending.pop() {
        match origin {
            Origin::Line(source, line) => match source.outline().innermost(line).map(|it| (&it.kind, &it.lines)) {
                Some((Kind::Region, lines)) => regions.push((source.path.clone(), lines.clone())),
                Some((Kind::Function(name), _)) => pending.push(Origin::Name(name, true)),
                Some((Kind::Macro(name), _)) => pending.push(Origin::Name(name, false)),
                Some((Kind::ReverseRegion, _)) | None => {}
            },
            Origin::Name(name, is_function) if seen.insert(name) => {
                for source in sources.iter().filter(|source| source.mentions([&*name.to_ascii_lowercase()])) {
                    let uses = source.outline().code.array_windows().filter(|[before, it, after]| {
                        let is_call = before.text == "call" || after.text == "(" || after.text == "<";
                        it.text == name && !it.is_conditional && (is_call || !is_function)
                    });
                    pending.extend(uses.map(|[_, it, _]| Origin::Line(source, it.line)));
                }
            }
            Origin::Name(..) => {}
        }
    }
    regions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each need, the first lines of its regions.
    fn found(name: &str, text: &str) -> Vec<Vec<u32>> {
        let folded = Folded { omp_is_initial_device: true, acc_on_device: true };
        let needs = of(&[Source::new(name.into(), text.into(), folded)]);
        needs.iter().map(|need| need.regions.iter().map(|(_, lines)| *lines.start()).collect()).collect()
    }

    #[test]
    fn a_c_region_is_its_one_statement() {
        let text = "int main() {\n#pragma omp target \\\n map(x)\nfor (;;) if (a) b;\nelse\nx = omp_is_initial_device();\n\
                    y = omp_is_initial_device();\n#pragma omp target data\n{ omp_is_initial_device(); }\n}";
        assert_eq!(found("a.c", text), [[2]]);
    }

    #[test]
    fn a_need_reaches_regions_through_macros_and_functions() {
        let text = "#define HERE acc_on_device(acc_device_host)\nnamespace n { struct S {\n\
                    __attribute__((noipa)) int f() const { return HERE; }\n}; }\nint g() { return n::S().f(); }\n\
                    void h() {\n_Pragma(\"acc serial\")\n{ g(); }\n[[omp::directive(target)]]\nf = 1;\n}";
        assert_eq!(found("a.cpp", text), [[7]]);
    }

    #[test]
    fn comments_strings_and_the_hosts_own_questions_are_no_needs() {
        let text = "// omp_is_initial_device()\nint main() { /* \n#pragma omp requires self_maps */\n\
                    #pragma omp target\n{ puts(\"\\\"omp_is_initial_device()\"); acc_on_device(acc_device_nvidia);\n\
                    #pragma omp target device(ancestor: 1)\nomp_is_initial_device();\n}\n}";
        assert!(found("a.c", text).is_empty());
    }

    #[test]
    fn what_the_preprocessor_may_have_dropped_stops_no_region() {
        let region =
            "void f() {\n#pragma omp target\n{\n#if A\nomp_is_initial_device();\n#endif\nomp_is_initial_device();}}";
        assert_eq!(found("a.h", &format!("#ifndef A_H\n#define A_H\n{region}\n#endif")), [vec![], vec![4]]);
    }

    #[test]
    fn only_a_variant_for_the_host_or_for_all_else_is_certain() {
        let with = |selector| {
            let directive = format!("#pragma omp declare variant(g) match({selector})");
            found("a.c", &format!("{directive}\nint f(void);\nvoid h() {{\n#pragma omp target\nf();\n}}"))
        };
        assert_eq!(with("device = {kind(nohost)}"), [[4]]);
        assert_eq!(with("device={arch(\"nvptx\")}"), [[0; 0]]);
        assert!(with("construct={parallel}").is_empty());
    }

    #[test]
    fn a_fortran_region_ends_with_its_loop_or_its_directive() {
        let text = "logical function here()\nhere = OMP_is_initial_device()\nend function\nprogram p\n\
                    !$omp target teams &\n!$omp& distribute\nouter: do i = 1, 2\ndo j = 1, 2\nenddo\nx = here()\nend do outer\n\
                    x = here() ! !$omp target\n!$acc serial\nx = 1\n!$acc end serial\nx = here()\n\
                    !$omp target\nx = &\n& here()\n!$omp end target\nend";
        assert_eq!(found("a.F90", text), [[17, 5]]);
        let fixed = "C     acc_on_device(1)\nC$ACC PARALLEL\nC$ACC+LOOP\n      DO 10 I = 1, 2\n      X =\n     & ACC_ON_DEVICE(K)\n\
                     10    CONTINUE\n      X = ACC_ON_DEVICE(K)";
        assert_eq!(found("a.f", fixed), [vec![2], vec![]]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_is_too_odd(text in r#"(#pragma omp target|!\$omp target|_Pragma\("omp|omp::decl\(|#define|acc_on_device\(|do|end|R|[ \n\\/*"'(){};:&é1]){0,40}"#) {
            for name in ["a.c", "a.f", "a.f90"] {
                let lines = 1..=text.lines().count() as u32;
                proptest::prop_assert!(found(name, &text).iter().flatten().all(|line| lines.contains(line)));
            }
        }
    }
}
