//! The session that docs/debugging.md describes.

use std::process::Command;
use std::time::Duration;

use testkit::{RunWithin, checked, is_installed, repository};

#[test]
fn one_gdb_stops_in_a_region_and_on_the_host() {
    if !is_installed("gdb") {
        return;
    }
    // The system's GCC, whose C library is the one that the system's gdb knows.
    let folder = tempfile::tempdir().unwrap();
    let mut build = Command::new("gcc");
    build
        .args(["-g", "-fopenmp", "-foffload=disable", "-o", "app"])
        .arg(repository().join("tests/packaging/program.c"));
    checked(build.current_dir(&folder)).unwrap();

    let wrapper = format!("set exec-wrapper '{}' run --device twin", env!("CARGO_BIN_EXE_ferry"));
    let settings = [&wrapper, "set detach-on-fork off", "set schedule-multiple on"];
    // What gdb writes on the device comes back to the host.
    let session = [
        "break 14",
        "break 16",
        "run",
        "print is_on_host[0]",
        "set var is_on_host[1] = 42",
        "continue",
        "print is_on_host[1]",
    ];
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch"]).args(settings.iter().chain(&session).flat_map(|line| ["-ex", line]));
    let outcome = gdb.arg("./app").current_dir(&folder).run_merged_within(Duration::from_secs(120)).unwrap();
    let expected = ["\"ferry-twin\" hit Breakpoint 1", "$1 = 1", "\"app\" hit Breakpoint 2", "$2 = 42"];
    assert!(expected.iter().all(|text| outcome.stdout.contains(text)), "{outcome}");
}
