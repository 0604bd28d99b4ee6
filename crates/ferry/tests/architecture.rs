//! The source keeps to `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;
use testkit::repository;

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The rows of the page's first diagram: a layer's name, then its crates, with arrows between some.
fn layers() -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("    ")).take_while(|line| line.starts_with("    "));
    rows.map(|row| row.split_whitespace().map(String::from).collect()).collect()
}

/// Each crate's folder, and the crates that it needs to build.
fn crates() -> BTreeMap<String, (PathBuf, Vec<String>)> {
    let output =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output();
    let metadata: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let name = |folder: &Path| folder.file_name().unwrap().to_str().unwrap().to_owned();
    let packages = metadata["packages"].as_array().unwrap().iter().map(|package| {
        let folder = Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap();
        let needed = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        (name(folder), (folder.to_owned(), needed.filter_map(|it| Some(name(it["path"].as_str()?.as_ref()))).collect()))
    });
    packages.filter(|(_, (folder, _))| !folder.parent().unwrap().ends_with("dev")).collect()
}

fn may_use(layers: &[Vec<String>], user: &str, used: &str) -> bool {
    let find = |name: &str| {
        let in_row = |(depth, row): (usize, &Vec<String>)| Some((depth, row.iter().position(|word| word == name)?));
        layers.iter().enumerate().find_map(in_row).unwrap_or_else(|| panic!("{name} is not in the diagram"))
    };
    let ((depth, from), (used_depth, to)) = (find(user), find(used));
    depth < used_depth
        || depth == used_depth
            && from < to
            && (from + 1..to).step_by(2).all(|it| layers[depth][it] == "─►")
            && (to - from) % 2 == 0
}

#[test]
fn only_arrows_that_go_down_or_are_drawn_are_allowed() {
    let layers = layers();
    for (user, used, is_allowed) in [
        ("offload", "sched", true),
        ("device", "map", true),
        ("twin", "sys", true),
        ("sched", "offload", false),
        ("twin", "offload", false),
        ("twin", "cuda", false),
        ("map", "report", false),
    ] {
        assert_eq!(may_use(&layers, user, used), is_allowed, "{user} uses {used}");
    }
}

#[test]
fn every_crate_lies_in_its_layer_and_uses_only_what_the_page_allows() {
    let (layers, crates) = (layers(), crates());
    let layer = |name: &str| layers.iter().find(|row| row.iter().any(|word| word == name)).map(|row| row[0].as_str());
    for (name, (folder, needed)) in &crates {
        let own = layer(name).unwrap_or_else(|| panic!("{name} is not in the diagram"));
        assert!(name == "ferry" || folder.parent().unwrap().ends_with(own), "{name} is not in the folder of {own}");
        for used in needed {
            assert!(may_use(&layers, name, used), "{name} uses {used}, which is above it or beside it");
            // Only the edge may know a back end or the runtime, or adding one would touch more than the edge.
            assert!(
                own == "edge" || !matches!(layer(used), Some(it @ ("devices" | "runtime")) if it != own),
                "{name} uses {used}"
            );
        }
    }
}

/// The code of a file or folder, without comments and tests, each piece with its depth below `src`.
fn code_under(path: &Path, depth: usize) -> Vec<(usize, String)> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return entries.flat_map(|it| code_under(&it, depth + usize::from(!it.ends_with("mod.rs")))).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| !(line.starts_with("#[cfg(") && line.contains("test")));
    vec![(depth, lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n"))]
}

/// Which top-level modules each names. A name that `lib.rs` passes on counts as its module.
fn imports(source: &Path) -> Graph {
    let root = code_under(&source.join("lib.rs"), 0).remove(0).1;
    let word = Regex::new(r"\w+").unwrap();
    let paths: Vec<PathBuf> = source.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut homes: BTreeMap<String, String> = BTreeMap::new();
    for found in Regex::new(r"use (?:self::|crate::)?(\w+)::([^;]*);").unwrap().captures_iter(&root) {
        homes.extend(word.find_iter(&found[2]).map(|name| (name.as_str().into(), found[1].into())));
    }
    homes.extend(paths.iter().map(|path| (stem(path), stem(path))));
    let (inner, mut graph) = (Regex::new(r"(\w)::\{[^{}]*\}|::\w+").unwrap(), Graph::new());
    for path in paths.iter().filter(|path| stem(path) != "lib") {
        let named = graph.entry(stem(path)).or_default();
        for (depth, code) in code_under(path, 1) {
            let pattern = format!(r"(?:\bcrate::|[^:\w](?:super::){{{depth}}})(\w+|\{{[^;]*)");
            for found in Regex::new(&pattern).unwrap().captures_iter(&code) {
                let heads = inner.replace_all(&found[1], "$1");
                named.extend(
                    word.find_iter(&heads).map(|head| homes.get(head.as_str()).map_or("lib", String::as_str).into()),
                );
            }
        }
        named.remove(&stem(path));
    }
    graph.insert("lib".into(), graph.keys().cloned().collect());
    graph
}

/// What is left when modules that need none of the rest, or that none needs, have been taken away.
fn tangle(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|name, named| {
            named.iter().any(|it| before.contains_key(it)) && before.values().any(|it| it.contains(name))
        });
        if graph.len() == before.len() {
            return graph;
        }
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    for back in ["use crate::{c::{x, y}, a::One};", "fn f() { super::a::g() }", "use crate::One;"] {
        let source = tempfile::tempdir().unwrap();
        for (file, text) in [("lib.rs", "pub use a::One;"), ("a.rs", "use crate::b;"), ("b.rs", back), ("c.rs", "")] {
            std::fs::write(source.path().join(file), text).unwrap();
        }
        assert_eq!(tangle(imports(source.path())).into_keys().collect::<Vec<_>>(), ["a", "b"], "{back}");
    }
}

#[test]
fn top_level_modules_form_no_cycle() {
    let crates = crates();
    for name in ["offload", "sched", "check", "cuda"] {
        assert_eq!(tangle(imports(&crates[name].0.join("src"))), Graph::new(), "in {name}");
    }
}
