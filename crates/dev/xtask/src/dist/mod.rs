//! Builds the Debian package and the tarball. They hold the same tree, which works under any prefix.

mod trial;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use testkit::{checked, files_under, repository};

use crate::runtime::{self, Profile};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The folder that the tarball unpacks to.
const NAME: &str = concat!("ferry-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");
/// These lie in `lib/ferry`, where the loader never looks by itself.
const LIBRARIES: [&str; 2] = ["libgomp.so.1", "ptx/libcuda.so.1"];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/ferry"),
    ("zsh", "share/zsh/vendor-completions/_ferry"),
    ("fish", "share/fish/vendor_completions.d/ferry.fish"),
];
const TEMPLATES: [(&str, &str); 3] = [
    ("ferry.pc", "lib/pkgconfig"),
    ("ferry-config.cmake", "lib/cmake/ferry"),
    ("ferry-config-version.cmake", "lib/cmake/ferry"),
];

#[derive(Args)]
pub struct Options {
    /// Then unpack both elsewhere and use them, as a user who is not root; needs MPICH, CMake and pkg-config
    #[arg(long)]
    test: bool,
    /// Pack the build that the tests use, which saves the time of a release build
    #[arg(long)]
    debug: bool,
    /// The Debian package's maintainer [default: the author of the last commit]
    #[arg(long, value_name = "NAME <ADDRESS>")]
    maintainer: Option<String>,
}

fn put(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file lies in a folder")?)?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn template(name: &str) -> Result<String> {
    Ok(fs::read_to_string(repository().join("packaging").join(name))?.replace("@VERSION@", VERSION))
}

fn last_commit(format: &str) -> Option<String> {
    let mut git = Command::new("git");
    checked(git.args(["log", "-1", format]).current_dir(repository())).ok().map(|text| text.trim().into())
}

fn fill(prefix: &Path, ferry: &Path) -> Result<()> {
    let ask = |words: &[&str]| checked(Command::new(ferry).args(words));
    put(&prefix.join("bin/ferry"), fs::read(ferry)?)?;
    checked(Command::new("strip").arg(prefix.join("bin/ferry")))?;
    checked(Command::new("chmod").arg("+x").arg(prefix.join("bin/ferry")))?;

    let (unpacked, libdir) = (PathBuf::from(ask(&["libdir"])?.trim_end()), prefix.join("lib/ferry"));
    LIBRARIES.iter().try_for_each(|name| put(&libdir.join(name), fs::read(unpacked.join(name))?))?;
    symlink("libgomp.so.1", libdir.join("libgomp.so"))?;
    // The library asks the command beside it for source lines.
    symlink("../../bin/ferry", libdir.join("ferry"))?;

    COMPLETIONS.iter().try_for_each(|(shell, path)| put(&prefix.join(path), ask(&["completions", shell])?))?;
    TEMPLATES.iter().try_for_each(|(name, folder)| put(&prefix.join(folder).join(name), template(name)?))?;

    let manual = prefix.join("share/man/man1");
    fs::create_dir_all(&manual)?;
    checked(Command::new(ferry).arg("manual").arg(&manual))?;
    checked(Command::new("gzip").arg("-9nr").arg(manual))?;

    let documents = prefix.join("share/doc/ferry");
    let mut files = ["README.md", "LICENSE-MIT", "LICENSE-APACHE"].map(|name| repository().join(name)).to_vec();
    for folder in ["docs", "examples", "tests/mistakes"] {
        files.extend(files_under(&repository().join(folder))?);
    }
    files.iter().try_for_each(|file| put(&documents.join(file.strip_prefix(repository())?), fs::read(file)?))?;
    Ok(symlink("LICENSE-MIT", documents.join("copyright"))?)
}

/// The newest version of glibc that one of the files needs, which is the oldest that they all run on.
fn oldest_glibc(prefix: &Path) -> Result<String> {
    let files = LIBRARIES.map(|name| prefix.join("lib/ferry").join(name));
    let needs = checked(Command::new("readelf").arg("--version-info").args(files).arg(prefix.join("bin/ferry")))?;
    let versions = needs.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    let numbers = versions.map(|version| version.split('.').map_while(|it| it.parse().ok()).collect::<Vec<u32>>());
    let newest = numbers.max().context("no version of glibc is needed")?;
    Ok(newest.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
}

pub fn run(options: &Options) -> Result<()> {
    let ferry = runtime::ferry(if options.debug { Profile::Dev } else { Profile::Release })?;
    let (out, stage) = (runtime::target_folder()?.join("dist"), tempfile::tempdir()?);
    let (prefix, deb, tarball) =
        (stage.path().join("usr"), out.join(format!("ferry_{VERSION}_amd64.deb")), out.join(format!("{NAME}.tar.gz")));
    fs::create_dir_all(&out)?;
    fill(&prefix, &ferry)?;

    let glibc = oldest_glibc(&prefix)?;
    let maintainer = options.maintainer.clone().or_else(|| last_commit("--format=%an <%ae>"));
    let bytes = files_under(&prefix)?.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    let control = template("control")?.replace("@GLIBC@", &glibc).replace("@KIB@", &bytes.div_ceil(1024).to_string());
    let control = control.replace("@MAINTAINER@", &maintainer.context("without git, give --maintainer")?);
    put(&stage.path().join("DEBIAN/control"), control)?;
    checked(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(stage.path()))?;

    // With the commit's time for every file, the same binaries give the same packages.
    let time = last_commit("--format=%ct").unwrap_or_else(|| "0".into());
    let mut pack = Command::new("dpkg-deb");
    checked(
        pack.args(["--root-owner-group", "-Zgzip", "--build"])
            .arg(stage.path())
            .arg(&deb)
            .env("SOURCE_DATE_EPOCH", &time),
    )?;
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", &format!("--mtime=@{time}")]);
    checked(
        tar.arg(format!("--transform=s,^usr,{NAME},")).arg("-czf").arg(&tarball).arg("-C").arg(stage.path()).arg("usr"),
    )?;
    println!("{}\n{}\nThey need glibc {glibc} or later.", deb.display(), tarball.display());

    drop(stage);
    if options.test { trial::run(&deb, &tarball) } else { Ok(()) }
}
