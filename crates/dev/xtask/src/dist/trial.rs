//! Uses the packages as a user would: away from the checkout, without root, and with a home that cannot be written.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::{checked, repository};

use super::{COMPLETIONS, NAME};

const NOBODY: u32 = 65534;

pub fn run(deb: &Path, tarball: &Path) -> Result<()> {
    let listing = checked(Command::new("dpkg-deb").arg("--contents").arg(deb))?;
    let is_astray =
        |line: &&str| (line.contains("libgomp.so") || line.contains("libcuda")) && !line.contains(" ./usr/lib/ferry/");
    ensure!(!listing.lines().any(|line| is_astray(&line)), "a library would hide the system's:\n{listing}");

    let mut unpack_deb = Command::new("dpkg-deb");
    unpack_deb.arg("--extract").arg(deb).arg(".");
    let mut unpack_tarball = Command::new("tar");
    unpack_tarball.arg("-xf").arg(tarball);
    for (package, mut unpack, prefix) in [(deb, unpack_deb, "usr"), (tarball, unpack_tarball, NAME)] {
        let folder = tempfile::tempdir()?;
        checked(unpack.current_dir(&folder))?;
        try_out(folder.path(), &folder.path().join(prefix))?;
        println!("{} works.", package.file_name().unwrap_or_default().display());
    }
    Ok(())
}

fn try_out(folder: &Path, prefix: &Path) -> Result<()> {
    let (work, home) = (folder.join("work"), folder.join("home"));
    checked(Command::new("cp").arg("-r").arg(repository().join("tests/packaging")).arg(&work))?;
    fs::create_dir(&home)?;
    for (path, mode) in [(folder, 0o755), (&work, 0o777), (&home, 0o555)] {
        fs::set_permissions(path, PermissionsExt::from_mode(mode))?;
    }
    let expect = |line: &str, text: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("exec 2>&1; {line}")]).current_dir(&work).env_clear();
        shell.env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", prefix.display())).env("PREFIX", prefix);
        shell.env("HOME", &home).env("TMPDIR", &work).env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
        // SAFETY: `geteuid` has no preconditions.
        if unsafe { libc::geteuid() } == 0 {
            shell.uid(NOBODY).gid(NOBODY);
        }
        let output = checked(&mut shell)?;
        ensure!(output.contains(text), "`{line}` did not print {text:?}:\n{output}");
        Ok(())
    };
    // The system's GCC may be too old for the other examples. The ranks race to unpack the libraries.
    let halo = r#"mpicc.mpich -fopenmp -foffload=disable $(ferry flags) "$PREFIX/share/doc/ferry/examples/halo.c" -o halo -lm"#;
    expect(&format!("{halo}; mpirun.mpich -n 2 ferry run ./halo 16"), "halo: ok")?;
    expect("ferry check ./halo 16", "0 errors and 0 warnings in 50 regions")?;
    expect("ferry profile ./halo 16", "halo.c:")?;
    let linked = "gcc -fopenmp -foffload=disable program.c $(pkg-config --cflags --libs ferry) -o linked";
    expect(&format!("{linked}; FERRY_DEVICE=twin FERRY_LOG=map PATH= ./linked"), "program.c:13: device 0: launch")?;
    expect("cmake -B build; cmake --build build; cd build; ctest --output-on-failure", "0 tests failed out of 4")?;
    expect(r#"gzip -dc "$PREFIX/share/man/man1/ferry-profile.1.gz""#, "FERRY_TRACE")?;
    let complete = r#"source "$0"; COMP_WORDS=(ferry pro); COMP_CWORD=1; _ferry ferry pro ferry; echo "<$COMPREPLY>""#;
    expect(&format!(r#"bash -c '{complete}' "$PREFIX/{}""#, COMPLETIONS[0].1), "<profile>")
}
