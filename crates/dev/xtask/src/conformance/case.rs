//! One test of libgomp's suite: how its `dg-` directives say to build, run and judge it on a device.

use std::path::{Path, PathBuf};

use anyhow::Result;
use testkit::{Build, Language, Toolchain};

use super::tcl;
use crate::runtime::Device;

/// What the suite may ask of a machine, and every machine that ferry runs on has.
const ALWAYS: &[&str] = &[
    "__float128",
    "bitint",
    "exceptions",
    "fd_truncate",
    "fopenmp",
    "fpic",
    "init_priority",
    "int128",
    "large_long_double",
    "lp64",
    "lto",
    "native",
    "nonstandard_math_functions",
    "shared",
    "size32plus",
    "sse2_runtime",
    "sync_int_long",
    "tls",
    "tls_runtime",
    "vect_simd_clones",
    "weak_undefined",
    "fortran_integer_16",
    "fortran_real_16",
    "fortran_large_real",
];

pub struct Test {
    /// Its path in the suite, with `[c++]` for the C++ build of a file that both languages share.
    pub name: String,
    pub source: PathBuf,
    pub language: Language,
}

pub enum Plan<'a> {
    Run(Case<'a>),
    /// It only tests the compiler, or does not use a device.
    Unrelated,
    Skip(String),
}

pub struct Case<'a> {
    pub build: Build<'a>,
    pub variables: Vec<(String, String)>,
    pub should_fail: bool,
    /// Regular expressions that the output must match, one directly after the other.
    pub output: Vec<String>,
}

impl Test {
    fn is_openacc(&self) -> bool {
        self.name.starts_with("libgomp.oacc")
    }

    fn holds(&self, name: &str, device: Device) -> bool {
        match name {
            "c" => self.language == Language::C,
            "c++" | "c++11" | "c++14" | "c++17" => self.language == Language::Cxx,
            "avx_runtime" => std::arch::is_x86_feature_detected!("avx"),
            "offload_device" | "offload_device_nonshared_as" => device != Device::Host,
            "openacc_host_selected" | "offload_device_shared_as" | "omp_usm" => device == Device::Host,
            "offload_device_nvptx"
            | "offload_target_nvptx"
            | "offload_target_any"
            | "offloading_enabled"
            | "openacc_nvidia_accel_selected"
            | "openacc_nvidia_accel_present"
            | "omp_managedmem" => device.runs_nvptx(),
            _ if name.contains('*') => {
                glob::Pattern::new(name).is_ok_and(|triple| triple.matches("x86_64-pc-linux-gnu"))
            }
            _ => ALWAYS.contains(&name),
        }
    }

    pub fn plan<'a>(&self, gcc: &'a Toolchain, suite: &Path, device: Device, level: u8) -> Result<Plan<'a>> {
        let holds = |name: &str| if name == "__OPTIMIZE__" { level > 0 } else { self.holds(name, device) };
        let optimisation = format!("-O{level}");
        // An optional last argument: `{ target ... }`, or `{ xfail ... }` for a check that GCC itself fails.
        let applies = |selector: Option<&String>| match selector.map(|text| tcl::words(text)).as_deref() {
            Some([kind, rest @ ..]) if kind == "target" => tcl::selects_words(rest, &holds),
            Some([kind, rest @ ..]) if kind == "xfail" => !tcl::selects_words(rest, &holds),
            Some(words) => tcl::selects_words(words, &holds),
            None => true,
        };
        let macros = self.openacc_macros(device);
        let mut options = vec![optimisation.clone()];
        let (mut extra_options, mut variables, mut output) = (Vec::new(), Vec::new(), Vec::new());
        let (mut actions, mut skip, mut should_fail) = (Vec::new(), None, false);
        let mut build = Build::new(gcc, &self.source).language(self.language);

        for words in tcl::directives(&String::from_utf8_lossy(&std::fs::read(&self.source)?)) {
            let [name, first, rest @ ..] = words.as_slice() else { continue };
            // `selector {options that must be there} {options that must not}`
            let condition = || {
                let given =
                    |option: &str| option == "*" || option == optimisation || macros.iter().any(|m| m == option);
                let any_set = |sets: &String| {
                    tcl::words(sets).iter().any(|set| !set.is_empty() && set.split_whitespace().all(given))
                };
                applies(rest.first()) && rest.get(1).is_none_or(any_set) && !rest.get(2).is_some_and(any_set)
            };
            let split = || first.split_whitespace().map(str::to_owned);
            match name.as_str() {
                "dg-do" => actions.push((first == "run", applies(rest.first()), rest.join(" "))),
                "dg-options" if applies(rest.first()) => options = split().collect(),
                "dg-additional-options" if applies(rest.first()) => extra_options.extend(split()),
                "dg-additional-sources" => {
                    build = split().fold(build, |b, file| b.source(self.source.with_file_name(file)))
                }
                "dg-require-effective-target" if first == "omp_usm" && device.runs_nvptx() => {
                    variables.push(("FERRY_PTX_SHARED_MEMORY".to_owned(), "1".to_owned()))
                }
                "dg-require-effective-target" if !holds(first) && applies(rest.first()) => {
                    skip = Some(format!("needs {first}"))
                }
                "dg-skip-if" if condition() => skip = Some(format!("dg-skip-if {}", rest.join(" "))),
                "dg-xfail-run-if" | "dg-xfail-if" if condition() => skip = Some("GCC expects it to fail".to_owned()),
                "dg-shouldfail" if condition() => should_fail = true,
                "dg-output" if applies(rest.first()) => output.push(tcl::regex(first)),
                "dg-output" if rest.iter().any(|selector| selector.contains("xfail")) => output.push(".*".to_owned()),
                "dg-set-target-env-var" => variables.extend(rest.first().map(|value| (first.clone(), value.clone()))),
                _ => {}
            }
        }

        if !actions.is_empty() && !actions.iter().any(|(runs, ..)| *runs) {
            return Ok(Plan::Unrelated);
        }
        let text = build.text()?;
        if device != Device::Host && !self.is_openacc() && !uses_a_device(&text) {
            return Ok(Plan::Unrelated);
        }
        if let Some((.., selector)) = actions.iter().find(|(runs, ..)| *runs)
            && !actions.iter().rfind(|(_, applies, _)| *applies).is_some_and(|(runs, ..)| *runs)
        {
            skip = Some(format!("runs only on {}", selector.trim()));
        }
        if let Some(reason) = skip {
            return Ok(Plan::Skip(reason));
        }

        build = build.flags([if self.is_openacc() { "-fopenacc" } else { "-fopenmp" }, device.offload_flag(), "-w"]);
        if device.runs_nvptx() {
            build = build.flags(["-foffload-options=-lm"]);
            if self.language == Language::Fortran && gcc.version() < 14 {
                build = build.flags(["-foffload-options=-lgfortran"]);
            }
        } else if self.language != Language::Fortran || gcc.version() >= 15 {
            build = build.flags(["-fno-builtin-omp_is_initial_device"]);
        }
        // Leaving out macros that a test never names lets the host and the twin share its binary.
        let names_macros = text.contains("ACC_MEM_SHARED") || text.contains("ACC_DEVICE_TYPE_");
        build = build.flags(macros.into_iter().filter(|_| names_macros));
        // These need libgomp loaded even if they call nothing in it, and Debian's GCC links only what is called.
        if !variables.is_empty() || text.contains("#pragma acc declare") {
            build = build.flags(["-Wl,--no-as-needed"]);
        }
        options.extend(extra_options);
        options.retain(|option| !["-fdump-", "-fopt-info"].iter().any(|report| option.contains(report)));
        let includes = ["..", "../../include"].map(|folder| format!("-I{}", suite.join(folder).display()));
        build = build.flags(includes).flags(options).flags(["-lm"]);

        if self.is_openacc() && device != Device::Twin {
            let kind = if device == Device::Host { "host" } else { "nvidia" };
            variables.insert(0, ("ACC_DEVICE_TYPE".to_owned(), kind.to_owned()));
        }
        Ok(Plan::Run(Case { build, variables, should_fail, output }))
    }

    fn openacc_macros(&self, device: Device) -> Vec<String> {
        let macros: &[&str] = match device {
            _ if !self.is_openacc() => &[],
            Device::Host => &["-DACC_MEM_SHARED=1", "-DACC_DEVICE_TYPE_host=1"],
            Device::Twin => &["-DACC_MEM_SHARED=0"],
            Device::Ptx | Device::Plugin => &["-DACC_MEM_SHARED=0", "-DACC_DEVICE_TYPE_nvidia=1"],
        };
        macros.iter().map(|&text| text.to_owned()).collect()
    }
}

fn uses_a_device(source: &str) -> bool {
    source.to_ascii_lowercase().lines().any(|line| {
        let is_directive = line.contains("omp ") || line.contains("omp::");
        (is_directive && line.contains("target") && !line.contains("dg-"))
            || ["omp_target_", "omp_get_num_devices", "omp_interop"].iter().any(|name| line.contains(name))
    })
}
