//! The `cuda` and `plugin` back ends: on ptx, on a driver that only counts its calls, and with nothing to run on.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use testkit::{Build, Outcome, RunWithin, Toolchain, files_under, repository};

const NVPTX: [&str; 5] = ["-O2", "-g", "-foffload=nvptx-none", "-foffload-options=-lm", "-lm"];

fn ferry() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ferry"))
}

fn outcome(command: &mut Command) -> Outcome {
    command.run_within(Duration::from_secs(300)).unwrap()
}

fn part(name: &str) -> PathBuf {
    repository().join("tests/programs/gpu/parts").join(name)
}

fn build(source: PathBuf, flags: &[&str]) -> PathBuf {
    let model = if source.extension().is_some_and(|it| it == "f90") { "-fopenacc" } else { "-fopenmp" };
    Build::new(&Toolchain::find().unwrap(), source).flags(flags.iter().copied().chain([model])).program().unwrap()
}

/// The folder of a library that is built from `source`.
fn library_folder(source: PathBuf, name: &str) -> PathBuf {
    Build::new(&Toolchain::find().unwrap(), source).flags(["-O2"]).library(name).unwrap().with_file_name("")
}

/// The program with ferry as a plain library, and a card hidden if the machine has one.
fn on_library(program: &Path, folders: &[PathBuf]) -> Command {
    let libdir = PathBuf::from(outcome(ferry().arg("libdir")).stdout.trim_end());
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", std::env::join_paths([&libdir].into_iter().chain(folders)).unwrap());
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

fn on_null_driver(program: &Path) -> Command {
    let mut command = on_library(program, &[library_folder(repository().join("bench/nullcuda.c"), "libcuda.so.1")]);
    command.envs([("NULLCUDA_COUNT", "1"), ("BENCH_NULL_DRIVER", "1")]);
    command
}

fn driver_calls(command: &mut Command) -> BTreeMap<String, i64> {
    let outcome = outcome(command);
    assert!(outcome.succeeded(), "{outcome}");
    let count = |line: &str| line.split_once('\t').map(|(name, calls)| (name.into(), calls.parse().unwrap()));
    outcome.stderr.lines().filter_map(count).collect()
}

#[test]
fn the_examples_pass_on_ptx_and_have_no_finding_there() {
    for name in ["heat.f90", "cg.c", "integrate.cpp", "shapes.cpp"] {
        let program = build(repository().join("examples").join(name), &NVPTX);
        let run = |tool| outcome(ferry().args([tool, "--device", "ptx"]).arg(&program).arg("small"));
        let (plain, checked) = (run("run"), run("check"));
        assert!(plain.succeeded() && plain.stdout.contains(": ok") && plain.stderr.is_empty(), "{name}: {plain}");
        let is_clean = checked.stderr.contains("0 errors and 0 warnings") && !checked.stderr.contains("NO REGION");
        assert!(checked.succeeded() && is_clean, "{name}: {checked}");
    }
}

#[test]
fn indirect_functions_of_several_objects_keep_their_places() {
    let gcc = Toolchain::find().unwrap();
    let both = Build::new(&gcc, repository().join("examples/shapes.cpp")).source(part("second-object.cpp"));
    let program = both.flags(NVPTX).flags(["-fopenmp"]).program().unwrap();
    let outcome = outcome(ferry().args(["run", "--device", "ptx"]).arg(program).arg("small"));
    assert!(outcome.succeeded() && outcome.stdout.contains("the second object got 7"), "{outcome}");
}

#[test]
fn a_card_that_cannot_read_vtables_says_so() {
    let (gcc, folder) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
    let ptx = Path::new(outcome(ferry().args(["libdir", "--ptx"])).stdout.trim_end()).join("libcuda.so.1");
    std::os::unix::fs::symlink(ptx, folder.path().join("librest.so")).unwrap();
    // Only its name is needed, for the link.
    let rest = Build::new(&gcc, part("older-card.c")).library("librest.so").unwrap();
    let driver = Build::new(&gcc, part("older-card.c")).flags(["-Wl,--no-as-needed", rest.to_str().unwrap()]);
    let folders = [driver.library("libcuda.so.1").unwrap().with_file_name(""), folder.path().into()];
    let outcome = outcome(on_library(&build(repository().join("examples/shapes.cpp"), &NVPTX), &folders).arg("small"));
    let why = "cannot read the host's vtables: cuMemHostRegister failed with error 801";
    assert!(outcome.stopped() && outcome.stderr.contains(why), "{outcome}");
}

#[test]
fn libgomps_variables_reach_the_driver() {
    let (program, cache) = (build(part("where.c"), &NVPTX), tempfile::tempdir().unwrap());
    let calls = |variables: &[(&str, &str)]| {
        let mut command = on_null_driver(&program);
        let calls =
            driver_calls(command.env("FERRY_IMAGE_CACHE", cache.path().join("images")).envs(variables.to_vec()));
        ["cuLinkComplete", "cuCtxSetLimit"].map(|name| calls.contains_key(name))
    };
    assert_eq!(calls(&[]), [true, false]);
    assert_eq!(calls(&[("GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE", "4096")]), [false, true]);
    assert_eq!(calls(&[("GOMP_NVPTX_JIT", "-O1")]), [true, false]);
}

#[test]
fn without_a_driver_the_host_stands_in_unless_offloading_is_mandatory() {
    let mut command = on_library(&build(part("where.c"), &NVPTX), &[]);
    let fallback = outcome(&mut command);
    assert_eq!((fallback.code(), &*fallback.stdout, &*fallback.stderr), (Some(0), "host\n", ""));
    let mandatory = outcome(command.env("OMP_TARGET_OFFLOAD", "mandatory"));
    let says_why = ["OMP_TARGET_OFFLOAD is mandatory", "cuda: "].iter().all(|text| mandatory.stderr.contains(text));
    assert!(mandatory.stopped() && says_why, "{mandatory}");
}

#[test]
fn without_an_image_the_host_stands_in_unless_offloading_is_mandatory() {
    let mut command = on_library(&build(part("where.c"), &["-foffload=disable"]), &[]);
    let fallback = outcome(command.env("FERRY_DEVICE", "ptx"));
    assert_eq!((fallback.code(), &*fallback.stdout), (Some(0), "host\n"), "{fallback}");
    let mandatory = outcome(command.env("OMP_TARGET_OFFLOAD", "mandatory"));
    assert!(mandatory.stopped() && mandatory.stderr.contains("has no code for this region"), "{mandatory}");
}

#[test]
fn a_program_without_an_image_gets_the_gpu_if_it_names_one_or_links_to_its_driver() {
    let driver = library_folder(repository().join("bench/nullcuda.c"), "libcuda.so.1").join("libcuda.so.1");
    let linked = ["-foffload=disable", "-Wl,--no-as-needed", driver.to_str().unwrap()];
    let devices = |flags: &[&str], arguments: &[&str]| {
        outcome(on_null_driver(&build(part("count.c"), flags)).args(arguments)).stdout
    };
    let counts = [devices(&linked[..1], &[]), devices(&linked[..1], &["ask"]), devices(&linked, &[])];
    assert_eq!(counts, ["0 then 0\n", "0 then 1\n", "1 then 1\n"]);
    let gcc = Toolchain::find().unwrap();
    let with_kernels = Build::new(&gcc, part("count.c")).source(part("static-cuda.c")).flags([linked[0], "-fopenmp"]);
    assert_eq!(outcome(&mut on_null_driver(&with_kernels.program().unwrap())).stdout, "1 then 1\n");
}

#[test]
fn the_library_finds_ptx_without_the_command_even_beside_another_driver() {
    let outcome = outcome(on_null_driver(&build(part("where.c"), &NVPTX)).env("FERRY_DEVICE", "ptx"));
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("device\n", ""));
}

#[test]
fn auto_takes_a_card_that_is_there_except_for_the_checker() {
    let program = build(part("where.c"), &NVPTX);
    let driver = library_folder(repository().join("bench/nullcuda.c"), "libcuda.so.1");
    for (tool, is_on_card) in [("run", true), ("profile", true), ("check", false)] {
        let mut command = ferry();
        let ran = outcome(command.arg(tool).arg(&program).env("LD_LIBRARY_PATH", &driver).env("NULLCUDA_COUNT", "1"));
        assert_eq!(ran.stderr.contains("cuLaunchKernel"), is_on_card, "{tool}: {ran}");
        assert!(is_on_card || ran.stdout == "device\n" && !ran.stderr.contains("twin"), "{ran}");
    }
}

#[test]
fn the_checker_refuses_a_driver_that_it_cannot_see_into() {
    let (program, folder) = (build(part("where.c"), &NVPTX), tempfile::tempdir().unwrap());
    let by_command = outcome(ferry().args(["check", "--device", "cuda"]).arg(&program));
    assert!(by_command.stopped() && by_command.stderr.contains("only the twin and ptx"), "{by_command}");
    let mut command = on_null_driver(&program);
    let by_variable = outcome(command.env("FERRY_DEVICE", "cuda").env("FERRY_CHECK", folder.path().join("log")));
    assert!(by_variable.stderr.contains("the checker cannot see into a real GPU"), "{by_variable}");
}

#[test]
fn a_finding_in_device_code_has_its_source_from_any_folder() {
    let (gcc, folder) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
    let program = folder.path().join("stencil");
    let mut compiler = Command::new(gcc.compiler(testkit::Language::C));
    compiler.args(["-g", "-fopenmp", "-foffload=nvptx-none", "mistakes/out-of-bounds-stencil.c", "-o"]).arg(&program);
    assert!(outcome(compiler.current_dir(repository().join("tests"))).succeeded());
    let outcome = outcome(ferry().args(["check", "--device", "ptx"]).arg(program).current_dir(&folder));
    assert!(outcome.stderr.contains("dx[i] = x[i + 1] - x[i];"), "{outcome}");
}

#[test]
fn an_image_is_linked_once_and_again_if_its_file_is_damaged() {
    let (program, cache) = (build(part("where.c"), &NVPTX), tempfile::tempdir().unwrap());
    let folder = cache.path().join("images");
    let links = |setting: &Path| {
        driver_calls(on_null_driver(&program).env("FERRY_IMAGE_CACHE", setting)).contains_key("cuLinkComplete")
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| links(&folder))));
    let [file] = &files_under(&folder).unwrap()[..] else { panic!("four writers should leave one file") };
    assert_eq!([links(&folder), links("off".as_ref())], [false, true]);
    let mut bytes = fs::read(file).unwrap();
    bytes[1000] ^= 1;
    fs::write(file, bytes).unwrap();
    assert_eq!([links(&folder), links(&folder)], [true, false]);
}

#[test]
fn a_steady_launch_makes_few_driver_calls_and_allocates_nothing() {
    let program = build(repository().join("bench/offload.c"), &["-O2", "-foffload=nvptx-none"]);
    for (row, most) in [("launch_empty", 2), ("launch_resident_8", 2), ("launch_teams", 3), ("launch_mapping_8", 6)] {
        let mut command = on_null_driver(&program);
        command.arg(row).env("FERRY_IMAGE_CACHE", "off");
        let [few, many] = ["100", "200"].map(|rounds| driver_calls(command.env("BENCH_ROUNDS", rounds)));
        let added = |name: &String| many[name] - few[name];
        assert_eq!(added(&"cuLaunchKernel".into()), 100);
        assert!(many.keys().map(added).sum::<i64>() <= 100 * most, "{row}: {few:?}, then {many:?}");
        assert!(many.keys().filter(|name| name.contains("Alloc")).all(|name| added(name) == 0), "{row}: {many:?}");
    }
}

#[test]
fn a_rectangle_takes_one_copy_of_the_drivers_whatever_its_rows() {
    let calls = driver_calls(&mut on_null_driver(&build(part("column.c"), &NVPTX)));
    let copies = calls.iter().filter(|(name, _)| name.starts_with("cuMemcpy")).map(|(_, count)| count);
    assert!(calls["cuMemcpy2DUnaligned_v2"] == 1 && copies.sum::<i64>() < 10, "{calls:?}");
}

/// GCC's plugins may need the C library that comes with the compiler, so the command runs on that one.
#[test]
fn gccs_amd_plugin_loads_and_says_why_it_has_no_device() {
    let (gcc, cache) = (Toolchain::find().unwrap(), tempfile::tempdir().unwrap());
    let (loader, folders) = gcc.loader().unwrap();
    let mut command = Command::new(loader);
    command.arg("--library-path").arg(std::env::join_paths(folders.into_iter().chain(gcc.plugins())).unwrap());
    command.args([env!("CARGO_BIN_EXE_ferry"), "devices"]).env("XDG_CACHE_HOME", cache.path());
    let outcome = outcome(command.env("HSA_RUNTIME_LIB", "libno-hsa.so").env("CUDA_VISIBLE_DEVICES", ""));
    let why = "gcn: the plugin loads, but its driver does not (libno-hsa.so: cannot open";
    assert!(outcome.succeeded() && outcome.stdout.contains(why), "{outcome}");
}

#[test]
fn a_plugin_of_another_version_is_refused() {
    let folder = library_folder(part("other-plugin.c"), "libgomp-plugin-nvptx.so.1");
    let mut command = on_library(&build(part("where.c"), &NVPTX), &[folder]);
    let outcome = outcome(command.env("FERRY_DEVICE", "plugin"));
    let why = "nvptx: the plugin has interface version 4, and ferry needs 3, that of GCC 14 to 16";
    assert!(outcome.stdout == "host\n" && outcome.stderr.contains(why), "{outcome}");
}

#[test]
fn an_image_is_linked_again_by_another_build_of_the_driver() {
    let (program, folder) = (build(part("where.c"), &NVPTX), tempfile::tempdir().unwrap());
    let driver = folder.path().join("libcuda.so.1");
    let null = library_folder(repository().join("bench/nullcuda.c"), "libcuda.so.1").join("libcuda.so.1");
    let mut command = on_library(&program, &[folder.path().into()]);
    command.env("NULLCUDA_COUNT", "1").env("FERRY_IMAGE_CACHE", folder.path().join("images"));
    for release in ["libcuda.so.570.1", "libcuda.so.570.2"] {
        fs::copy(&null, folder.path().join(release)).unwrap();
        let _ = fs::remove_file(&driver);
        std::os::unix::fs::symlink(release, &driver).unwrap();
        assert_eq!([(); 2].map(|()| driver_calls(&mut command).contains_key("cuLinkComplete")), [true, false]);
    }
}

#[test]
fn a_stripped_program_with_a_reverse_offload_in_an_indirect_function_is_told_why_it_cannot_load() {
    let source = repository().join("tests/programs/semantics/reverse-inside-indirect.c");
    let include = format!("-I{}", repository().join("tests/programs").display());
    let program = build(source, &["-O2", "-s", "-foffload=nvptx-none", &include]);
    let outcome = outcome(ferry().args(["run", "--device", "ptx"]).arg(program));
    assert!(outcome.stopped() && outcome.stderr.contains("do not strip"), "{outcome}");
}

fn on_amd_stand_in(failing_step: &str, arguments: &[&str]) -> Outcome {
    const PLUGIN: &str = "libgomp-plugin-gcn.so.1";
    let program = build(part("amd-user.c"), &["-foffload=disable"]);
    let mut command = on_library(&program, &[library_folder(part("amd-plugin.c"), PLUGIN)]);
    outcome(
        command
            .envs([("FERRY_DEVICE", "plugin"), ("HSA_RUNTIME_LIB", PLUGIN), ("FAILS", failing_step)])
            .args(arguments),
    )
}

#[test]
fn a_plugin_whose_driver_does_not_start_has_no_devices() {
    let outcome = on_amd_stand_in("start", &[]);
    assert!(outcome.stdout == "0 devices\n" && outcome.stderr.contains("hsa_init fails with error 4104"), "{outcome}");
}

#[test]
fn what_a_plugin_reports_is_heard_even_if_it_exits_or_claims_success() {
    let working = on_amd_stand_in("", &[]);
    assert_eq!((&*working.stdout, &*working.stderr), ("1 devices\n", ""));
    for (step, why) in [("listing", "could not be enumerated"), ("copy", "in a copy to the device: memory copy failed")]
    {
        let outcome = on_amd_stand_in(step, &[]);
        assert!(outcome.code() == Some(1) && outcome.stderr.contains(why), "{outcome}");
    }
}

#[test]
fn an_amd_cards_interop_objects_are_its_plugins() {
    let outcome = on_amd_stand_in("", &["interop"]);
    let has_interop = Toolchain::find().unwrap().version() >= 15;
    let expected = if has_interop { "init (7, amd, a queue, hsa_queue_t *, 1) use use destroy " } else { "" };
    assert!(outcome.succeeded() && outcome.stdout == expected, "{outcome}");
}
