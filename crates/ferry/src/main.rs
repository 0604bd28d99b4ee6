//! The `ferry` command: runs OpenMP and OpenACC programs on ferry's runtime.

mod check;
mod child;
mod compare;
mod devices;
mod directive;
mod flags;
mod inputs;
mod launch;
mod libdir;
mod live;
mod loader;
mod locations;
mod merge;
mod names;
mod outline;
mod output;
mod profile;
mod program;
mod show;
mod static_tls;
mod survey;
mod symbolize;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::launch::Launch;
use crate::libdir::Libdir;
use crate::program::Unusable;

/// ferry's own failure, as `env` and `timeout` report theirs: apart from the statuses that programs commonly use.
const OWN_FAILURE: u8 = 125;

const MORE_HELP: &str = "\
Build a program with GCC, $(ferry flags), and -fopenmp or -fopenacc, and put `ferry run`, `ferry check`, `ferry compare` or `ferry profile` before \
its name. In an MPI job, put them after the launcher.

The exit status is the program's, except: 1 when `check`, `compare` or `report` has found an error, 2 for a wrong option, 125 when \
ferry itself has failed, 126 when the program cannot be run, and 127 when it does not exist.";

/// Run programs that GCC built with -fopenmp or -fopenacc, with or without a GPU
#[derive(Parser)]
#[command(name = "ferry", version, after_long_help = MORE_HELP)]
enum Cli {
    /// Run a program on ferry's runtime
    Run(Launch),
    /// Run a program and report its mapping mistakes and races, with file and line
    Check(check::Check),
    /// Run each region on the host too, and name the first whose results differ
    Compare(compare::Compare),
    /// Run a program and show where it launches, moves and wastes, by source line
    Profile(profile::Profile),
    /// Merge and show the findings or profiles that a job's ranks have saved
    Report(merge::Merge),
    /// Show the devices that are there, and why one is not usable
    Devices,
    /// Print the folder that holds libgomp.so.1, for LD_LIBRARY_PATH
    Libdir {
        /// Print the folder that holds the ptx device's libcuda.so.1 instead
        #[arg(long)]
        ptx: bool,
    },
    /// Print the recommended compiler flags
    Flags {
        /// Add those that let `ferry check` see every access
        #[arg(long)]
        check: bool,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Print, as JSON, what the objects' sources need that the twin lacks
    #[command(hide = true)]
    Survey { objects: Vec<PathBuf> },
    /// Print `name<TAB>file:line` for each link-time address in an object
    #[command(hide = true)]
    Symbolize {
        object: PathBuf,
        #[arg(value_parser = symbolize::parse_address)]
        addresses: Vec<u64>,
    },
}

fn print(text: impl AsRef<[u8]>) -> Result<ExitCode> {
    show::unless_closed(std::io::stdout().write_all(text.as_ref())).map(|()| ExitCode::SUCCESS)
}

/// The generators would offer the hidden subcommands too.
fn shown_commands() -> clap::Command {
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = all.get_about().cloned().unwrap_or_default();
    let command =
        clap::Command::new("ferry").version(env!("CARGO_PKG_VERSION")).about(about).after_long_help(MORE_HELP);
    command.subcommand_required(true).subcommands(shown)
}

fn execute(cli: Cli) -> Result<ExitCode> {
    match cli {
        Cli::Run(launch) => Err(launch.exec()),
        Cli::Check(check) => check.run(),
        Cli::Compare(compare) => compare.run(),
        Cli::Profile(profile) => profile.run(),
        Cli::Report(merge) => merge.run(),
        Cli::Devices => print(devices::table(&Libdir::unpack()?)?),
        Cli::Libdir { ptx } => {
            let libdir = Libdir::unpack()?;
            let folder = if ptx { libdir.ptx() } else { libdir.path().to_owned() };
            print([folder.as_os_str().as_encoded_bytes(), b"\n"].concat())
        }
        Cli::Flags { check } => {
            // Only the flags go to standard output, so that `gcc $(ferry flags)` works.
            let advice = if check { flags::advice().with_hooks(&Libdir::unpack()?)? } else { flags::advice() };
            show::to_stderr(&advice.explanation);
            print(advice.flags)
        }
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut shown_commands(), "ferry", &mut script);
            print(script)
        }
        Cli::Manual { folder } => Ok(clap_mangen::generate_to(shown_commands(), folder).map(|()| ExitCode::SUCCESS)?),
        Cli::Survey { objects } => print(serde_json::to_vec(&survey::of(&objects)?)?),
        Cli::Symbolize { object, addresses } => print(symbolize::lines(&object, &addresses)?),
    }
}

/// Job scripts give variables spaces, quotes, a carriage return or nothing at all, none of which clap expects.
fn tidy_variables() {
    let command = Cli::command();
    let options = command.get_subcommands().flat_map(clap::Command::get_arguments);
    for name in options.filter_map(clap::Arg::get_env) {
        let Some(value) = std::env::var_os(name).map(|value| report::path::encode(value.as_ref())) else { continue };
        // SAFETY: there is only one thread yet.
        unsafe {
            match value.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
                "" => std::env::remove_var(name),
                tidy => std::env::set_var(name, report::path::decode(tidy)),
            }
        }
    }
}

fn main() -> ExitCode {
    tidy_variables();
    execute(Cli::parse()).unwrap_or_else(|error| {
        show::to_stderr(&format!("ferry: error: {error:#}\n"));
        ExitCode::from(error.downcast_ref().map_or(OWN_FAILURE, Unusable::status))
    })
}
