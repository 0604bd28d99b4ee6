//! The test programs in `tests/programs` and `tests/stress`, and the comment lines that adjust them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testkit::{Build, Language, Outcome, RunWithin, Toolchain, files_under, repository};

use crate::runtime::{Device, Runtime, shell_line};

const RUN_LIMIT: Duration = Duration::from_secs(120);

pub struct Program {
    /// Such as `twin/indirect.c` or `stress/host-fork.c`.
    pub name: String,
    pub source: PathBuf,
}

pub fn discover() -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    let tests = repository().join("tests");
    for source in files_under(&tests)?.into_iter().filter(|source| Language::of(source).is_some()) {
        let path = source.strip_prefix(&tests)?.to_string_lossy().into_owned();
        if let ["programs", area, file] | [area @ "stress", file] = path.split('/').collect::<Vec<_>>()[..] {
            programs.push(Program { name: format!("{area}/{file}"), source });
        }
    }
    Ok(programs)
}

#[derive(Debug, Default, PartialEq)]
struct Run {
    variables: Vec<(String, String)>,
    arguments: Vec<String>,
    stops: Vec<String>,
    prints: Vec<String>,
    quiet: bool,
}

#[derive(Debug, Default)]
struct Directives {
    flags: Vec<String>,
    /// Each library's source, and whether the program is linked to it.
    libraries: Vec<(String, bool)>,
    /// Empty for all.
    devices: Vec<String>,
    runs: Vec<Run>,
}

fn shell_words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).with_context(|| format!("unbalanced quotes in: {text}"))
}

impl Directives {
    fn of(source: &Path) -> Result<Directives> {
        Directives::parse(&fs::read_to_string(source).with_context(|| format!("cannot read {}", source.display()))?)
    }

    fn parse(source: &str) -> Result<Directives> {
        let mut directives = Directives::default();
        for comment in source.lines().filter_map(|line| line.strip_prefix("// ").or_else(|| line.strip_prefix("! "))) {
            let (key, value) = comment.split_once(':').map_or((comment.trim(), ""), |(key, value)| (key, value.trim()));
            match key {
                "flags" => directives.flags.extend(shell_words(value)?),
                "devices" => directives.devices = shell_words(value)?,
                "library" => {
                    let linked = value.strip_suffix(" linked");
                    directives.libraries.push((linked.unwrap_or(value).trim().to_owned(), linked.is_some()));
                }
                "run" => directives.runs.push(Run::parse(value)?),
                "stops" => directives.last_run().stops.push(value.to_owned()),
                "prints" => directives.last_run().prints.push(value.to_owned()),
                "quiet" => directives.last_run().quiet = true,
                _ => {}
            }
        }
        directives.last_run();
        Ok(directives)
    }

    fn last_run(&mut self) -> &mut Run {
        if self.runs.is_empty() {
            self.runs.push(Run::default());
        }
        self.runs.last_mut().expect("there is a run")
    }
}

impl Run {
    fn parse(text: &str) -> Result<Run> {
        let words = shell_words(text)?;
        let mut words = words.into_iter();
        let variable = |word: String| {
            let (name, value) =
                word.split_once('=').with_context(|| format!("{word} is not NAME=value; put -- before arguments"))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let variables = words.by_ref().take_while(|word| word != "--").map(variable).collect::<Result<_>>()?;
        Ok(Run { variables, arguments: words.collect(), ..Run::default() })
    }

    fn judge(&self, outcome: &Outcome) -> Result<()> {
        if self.stops.is_empty() {
            ensure!(outcome.succeeded(), "should succeed");
        }
        for text in &self.stops {
            ensure!(outcome.stopped() && outcome.stderr.contains(text), "should stop with: {text}");
        }
        for text in &self.prints {
            ensure!(outcome.stdout.contains(text) || outcome.stderr.contains(text), "should print: {text}");
        }
        ensure!(!self.quiet || outcome.stderr.is_empty(), "should print nothing on stderr");
        Ok(())
    }
}

impl Program {
    pub fn is_for_host(&self) -> bool {
        self.name.starts_with("host/") || self.name.starts_with("stress/host-")
    }

    pub fn applies_to(&self, device: &str) -> Result<bool> {
        let devices = Directives::of(&self.source)?.devices;
        Ok(devices.is_empty() || devices.iter().any(|name| name == device))
    }

    pub fn test(&self, gcc: &Toolchain, device: Device, runtime: &Runtime, repeat: usize) -> Result<()> {
        // Programs and libraries run from a fresh folder, where they find each other and may write.
        let folder = tempfile::tempdir_in(testkit::cache("runs")?)?;
        let program = self.build_in(folder.path(), gcc, device)?;
        let result =
            (0..repeat).try_for_each(|_| judge_runs(&self.source, &program, runtime, |it| it.run_within(RUN_LIMIT)));
        result.inspect_err(|_| _ = folder.keep())
    }

    /// Puts the program and its libraries in `folder`, which is on the cache's file system.
    pub fn build_in(&self, folder: &Path, gcc: &Toolchain, device: Device) -> Result<PathBuf> {
        let directives = Directives::of(&self.source)?;
        let place = |built: PathBuf| -> Result<PathBuf> {
            let path = folder.join(built.file_name().context("a build has a name")?);
            fs::hard_link(built, &path)?;
            Ok(path)
        };
        let mut build = default_build(gcc, &self.source, device)?.flags(directives.flags);
        for (file, linked) in &directives.libraries {
            let source = self.source.with_file_name(file);
            let name = format!("{}.so", source.file_stem().unwrap_or_default().display());
            let library = default_build(gcc, &source, device)?.flags(Directives::of(&source)?.flags).library(&name)?;
            if *linked {
                build = build.flags([library.display().to_string(), "-Wl,-rpath,$ORIGIN".to_owned()]);
            }
            place(library)?;
        }
        place(build.program()?)
    }
}

/// Makes the runs that the comment lines of `source` ask for, in the program's folder.
pub fn judge_runs(
    source: &Path,
    program: &Path,
    runtime: &Runtime,
    start: impl Fn(&mut Command) -> Result<Outcome>,
) -> Result<()> {
    for run in Directives::of(source)?.runs {
        let mut command = runtime.command(program);
        command.envs(run.variables.iter().cloned()).args(&run.arguments).current_dir(program.with_file_name(""));
        let outcome = start(&mut command)?;
        run.judge(&outcome).with_context(|| format!("$ {}\n{outcome}", shell_line(&command)))?;
    }
    Ok(())
}

fn default_build<'a>(gcc: &'a Toolchain, source: &Path, device: Device) -> Result<Build<'a>> {
    let include = format!("-I{}", repository().join("tests/programs").display());
    let build = Build::new(gcc, source).flags(["-O2", "-g", device.offload_flag(), &include, "-lm"]);
    if !device.runs_nvptx() {
        return Ok(build.flags(["-fopenmp", "-fopenacc", "-fno-builtin-omp_is_initial_device"]));
    }
    // An nvptx image serves only one of the two models.
    let text = fs::read_to_string(source)?.to_ascii_lowercase();
    let has = |signs: [&str; 2]| signs.iter().any(|sign| text.contains(sign));
    let is_openacc = has(["pragma acc", "$acc"]) || has(["openacc.h", "use openacc"]) && !has(["pragma omp", "$omp"]);
    Ok(build.flags([if is_openacc { "-fopenacc" } else { "-fopenmp" }, "-foffload-options=-lm"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expectations_belong_to_the_run_above() {
        let runs = Directives::parse("// run: A=\"b c\" -- x=1\n// stops: no: never\n! run:\n! quiet\n").unwrap().runs;
        let variables = vec![("A".into(), "b c".into())];
        let first = Run { variables, arguments: vec!["x=1".into()], stops: vec!["no: never".into()], ..Run::default() };
        assert_eq!(runs, [first, Run { quiet: true, ..Run::default() }]);
    }

    #[test]
    fn a_timeout_is_not_a_stop() {
        let run = Run { stops: vec!["bad".into()], ..Run::default() };
        let outcome = Outcome { status: None, stdout: String::new(), stderr: "bad".into(), elapsed: RUN_LIMIT };
        assert!(run.judge(&outcome).is_err());
    }
}
