//! NVIDIA's assembler and linker on rewritten images. Neither needs a GPU.

use std::collections::BTreeMap;

use testkit::{checked, files_under, once};

use super::*;

const WHEEL: &str = "nvidia-cuda-nvcc>=13,<14";

fn tool(name: &str) -> Command {
    let folder = once("nvcc", "NVIDIA's ptxas and nvlink", |folder| {
        checked(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        let install = ["install", "--only-binary=:all:", "--no-deps", WHEEL];
        checked(Command::new(folder.join("bin/pip")).args(install)).map(drop)
    });
    Command::new(
        files_under(&folder.unwrap().join("lib")).unwrap().into_iter().find(|file| file.ends_with(name)).unwrap(),
    )
}

/// Links the rewritten image of a program. Returns each kernel's registers.
pub fn link(program: &Path, architecture: &str) -> BTreeMap<String, u32> {
    let (bytes, desk) = (std::fs::read(program).unwrap(), Desk::new());
    let units: Vec<&[u8]> = bytes.split(|&byte| byte == 0).filter(|it| it.starts_with(b"// BEGIN PREAMBLE")).collect();
    let mut linker = tool("nvlink");
    for (number, unit) in ::warps::fill(&units).units.iter().enumerate() {
        let [source, object] = ["ptx", "cubin"].map(|extension| desk.path(&format!("{number}.{extension}")));
        std::fs::write(&source, unit).unwrap();
        let outcome =
            tool("ptxas").args(["-c", "-arch", architecture, "-o"]).args([&object, &source]).run_within(LIMIT);
        assert!(outcome.as_ref().unwrap().succeeded(), "{}: {}", program.display(), outcome.unwrap());
        linker.arg(object);
    }
    // The driver supplies `vprintf` and `malloc`, which the linker knows.
    let outcome =
        linker.args(["-v", "-arch", architecture, "-o"]).arg(desk.path("image")).run_merged_within(LIMIT).unwrap();
    assert!(outcome.succeeded(), "{}: {outcome}", program.display());
    let report = regex_lite::Regex::new(r"properties for '([^']+)':\s+nvlink info\s*: used (\d+) registers").unwrap();
    report.captures_iter(&outcome.stdout).map(|found| (found[1].into(), found[2].parse().unwrap())).collect()
}

#[test]
fn nvidias_tools_accept_filled_kernels_and_give_them_no_more_registers() {
    if !testkit::is_installed("python3") {
        return;
    }
    // FERRY_TEST_IMAGES names further programs, as a PATH does.
    let more = std::env::var_os("FERRY_TEST_IMAGES");
    let programs =
        [build("filled.c"), build("filled.f90")].into_iter().chain(more.iter().flat_map(std::env::split_paths));
    for (program, architecture) in programs.flat_map(|it| [(it.clone(), "sm_75"), (it, "sm_90")]) {
        let registers = link(&program, architecture);
        let pairs = registers
            .iter()
            .filter_map(|(name, &own)| Some((name, own, registers[name.strip_suffix(::warps::SUFFIX)?])));
        let pairs: Vec<_> = pairs.collect();
        assert!(!pairs.is_empty() && pairs.iter().all(|(_, own, before)| own <= before), "{architecture}: {pairs:?}");
    }
}
