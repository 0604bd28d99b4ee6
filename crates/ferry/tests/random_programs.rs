//! Writes seeded random programs of nested and unstructured constructs, and runs them on the twin. Each checks itself
//! against what a plain model says that the host and the device must hold after every construct.
//!
//! `FERRY_TEST_SEEDS` asks for more programs than the usual eight.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use ferry_map::{Model, Motion};
use plain_model::{Action, BYTES, Item, Plain};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use testkit::{Build, RunWithin, Toolchain};

#[path = "../../contracts/map/tests/plain_model/mod.rs"]
mod plain_model;

const ACTIONS: usize = 400;

/// A region's body is a function, because GCC allows no directive of one model inside a construct of the other. Each
/// clause has a pointer of its own, because it allows no name twice.
const PRELUDE: &str = r#"
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static unsigned char data[BYTES], *p0 = data, *p1 = data, *p2 = data;

static void expect(int line, const char *host, const short *device) {
  for (int i = 0; i < BYTES; i++) {
    unsigned char byte = 0, *mapped = omp_get_mapped_ptr(data + i, 0);
    if (mapped) omp_target_memcpy(&byte, mapped, 1, 0, 0, omp_get_initial_device(), 0);
    if (data[i] != (unsigned char)host[i] || (mapped ? byte : -1) != device[i])
      fprintf(stderr, "line %d: byte %d is %d on the host and %d on the device\n", line, i, data[i], mapped ? byte : -1), exit(1);
  }
}

static void poke(int at, unsigned char value) {
  unsigned char *byte = data + at;
#pragma omp target map(present, alloc : byte[0:1])
  *byte = value;
}
"#;

/// Cuts a clause down to what this directive can say. Fresh device memory holds anything, so what enters is sent.
fn expressible(action: Action, open_regions: usize) -> Action {
    let restrict = |items: Vec<Item>, keep: &dyn Fn(Motion) -> Motion| {
        items.into_iter().map(|item| Item { motion: keep(item.motion), ..item }).collect()
    };
    let always = |model, motion: Motion| motion.always && model == Model::OpenMp;
    match action {
        Action::Begin(model, items) => Action::Begin(
            model,
            restrict(disjoint(items), &|it| Motion { from: it.from, always: always(model, it), ..Motion::TO }),
        ),
        Action::Enter(model, items) => {
            Action::Enter(model, restrict(disjoint(items), &|it| Motion { always: always(model, it), ..Motion::TO }))
        }
        Action::Exit(Model::OpenMp, items) => Action::Exit(
            Model::OpenMp,
            restrict(items, &|it| Motion {
                from: it.from,
                always: it.from && it.always,
                delete: it.delete && !it.from,
                ..Motion::NONE
            }),
        ),
        Action::Exit(model, items) => {
            let delete = items[0].motion.delete;
            Action::Exit(model, restrict(items, &|it| Motion { from: it.from, delete, ..Motion::NONE }))
        }
        Action::Update(model, item) => {
            Action::Update(model, Item { motion: if item.motion.to { Motion::TO } else { Motion::FROM }, ..item })
        }
        Action::End(_) => Action::End(open_regions.saturating_sub(1)),
        other => other,
    }
}

/// GCC reorders a construct's clauses, which matters if one section would have to be mapped before another.
fn disjoint(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_key(|item| item.start);
    items.dedup_by(|next, kept| next.start < kept.end && (next.start, next.end) != (kept.start, kept.end));
    items
}

fn directive(action: &Action) -> String {
    let clauses = |items: &[Item], clause: &dyn Fn(Motion) -> String| -> String {
        let one = |(index, item): (usize, &Item)| {
            format!(" {}p{index}[{}:{}])", clause(item.motion), item.start, item.end - item.start)
        };
        items.iter().enumerate().map(one).collect()
    };
    let map = |motion: Motion| {
        let kind = [["release", "from"], ["to", "tofrom"]][usize::from(motion.to)][usize::from(motion.from)];
        format!("map({}{} : ", if motion.always { "always, " } else { "" }, if motion.delete { "delete" } else { kind })
    };
    let acc = |motion: Motion| {
        format!("{}(", [["delete", "copyout"], ["copyin", "copy"]][usize::from(motion.to)][usize::from(motion.from)])
    };
    let direction =
        |to: &'static str, from: &'static str| move |motion: Motion| format!("{}(", if motion.to { to } else { from });
    match action {
        Action::Begin(Model::OpenMp, items) => format!("#pragma omp target data{}", clauses(items, &map)),
        Action::Enter(Model::OpenMp, items) => format!("#pragma omp target enter data{}", clauses(items, &map)),
        Action::Exit(Model::OpenMp, items) => format!("#pragma omp target exit data{}", clauses(items, &map)),
        Action::Update(Model::OpenMp, item) => {
            format!("#pragma omp target update{}", clauses(&[*item], &direction("to", "from")))
        }
        Action::Begin(_, items) => format!("#pragma acc data{}", clauses(items, &acc)),
        Action::Enter(_, items) => format!("#pragma acc enter data{}", clauses(items, &acc)),
        Action::Exit(_, items) => format!(
            "#pragma acc exit data{}{}",
            clauses(items, &acc),
            if items[0].motion.delete { " finalize" } else { "" }
        ),
        Action::Update(_, item) => {
            format!("#pragma acc update if_present{}", clauses(&[*item], &direction("device", "self")))
        }
        Action::WriteHost(at, value) => format!("  data[{at}] = {value};"),
        Action::WriteDevice(at, value) => format!("  poke({at}, {value});"),
        Action::End(_) => String::new(),
    }
}

fn program(seed: u64) -> String {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let mut plain = Plain::new(usize::MAX);
    let mut source = format!("enum {{ BYTES = {BYTES} }};{PRELUDE}");
    let mut bodies = vec![String::from("  for (int i = 0; i < BYTES; i++) data[i] = i + 1;\n")];
    let mut step = 0;
    while step < ACTIONS || !plain.regions.is_empty() {
        step += 1;
        let random = if step < ACTIONS {
            plain_model::action().new_tree(&mut runner).unwrap().current()
        } else {
            Action::End(0)
        };
        let action = expressible(random, plain.regions.len());
        if !plain.attempt(&action) {
            continue;
        }
        writeln!(bodies.last_mut().unwrap(), "{}", directive(&action)).unwrap();
        match action {
            Action::Begin(..) => bodies.push(String::new()),
            Action::End(_) => {
                writeln!(source, "static void body_{step}(void) {{\n{}}}", bodies.pop().unwrap()).unwrap();
                writeln!(bodies.last_mut().unwrap(), "  body_{step}();").unwrap();
            }
            _ => {}
        }
        let host: String = plain.host.iter().map(|byte| format!("\\{byte:03o}")).collect();
        let device = plain.device.map(|byte| byte.map_or(-1, i16::from).to_string()).join(",");
        writeln!(bodies.last_mut().unwrap(), "  expect(__LINE__, \"{host}\", (const short[]){{{device}}});").unwrap();
    }
    source + &format!("int main(void) {{\n{}}}\n", bodies[0])
}

#[test]
fn random_programs_agree_with_a_plain_model() {
    let (gcc, folder) = (Toolchain::find().unwrap(), testkit::cache("random-programs").unwrap());
    for seed in 0..std::env::var("FERRY_TEST_SEEDS").map_or(8, |text| text.parse().unwrap()) {
        let source = folder.join(format!("seed-{seed}.c"));
        std::fs::write(&source, program(seed)).unwrap();
        let program =
            Build::new(&gcc, &source).flags(["-fopenmp", "-fopenacc", "-foffload=disable"]).program().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferry"));
        command.args(["run", "--device", "twin"]).arg(program).env("FERRY_AUDIT", "1");
        let outcome = command.run_within(Duration::from_secs(60)).unwrap();
        assert!(outcome.succeeded(), "{}: {outcome}", source.display());
    }
}
