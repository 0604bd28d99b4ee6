//! The compiler flags that ferry recommends.

use std::process::Command;

use anyhow::{Context, Result};

use crate::libdir::Libdir;

/// Without these two, GCC answers for the host in the code that the twin runs. The first also marks a program as
/// built for ferry.
pub const ASK_IF_INITIAL_DEVICE: &str = "-fno-builtin-omp_is_initial_device";
pub const ASK_IF_ON_DEVICE: &str = "-fno-builtin-acc_on_device";

const LIBRARIES: [&str; 2] = ["-foffload-options=-lgfortran", "-foffload-options=-lm"];
/// Not every GCC has libatomic for AMD's GPUs, and one that knows no nvptx refuses the second form.
const ATOMICS: &str = "-foffload-options=-latomic";
const ATOMICS_BESIDE_AMD: &str = "-foffload-options=nvptx-none=-latomic";

pub struct Advice {
    pub flags: String,
    pub explanation: String,
}

/// GCC builds an image for each offload compiler that is installed, unless it is told otherwise. So no flag asks for
/// one: that would override the user's `-foffload=disable`, and fail with a compiler other than the one found here.
pub fn advice() -> Advice {
    let compiler = std::env::var("CC").ok().filter(|name| !name.trim().is_empty()).unwrap_or_else(|| "gcc".into());
    let has_nvptx = has_offload_compiler(&compiler, "nvptx-none");
    let atomics = if has_offload_compiler(&compiler, "amdgcn-amdhsa") {
        has_nvptx.then_some(ATOMICS_BESIDE_AMD)
    } else {
        Some(ATOMICS)
    };
    let flags: Vec<&str> =
        ["-g", ASK_IF_INITIAL_DEVICE, ASK_IF_ON_DEVICE].into_iter().chain(LIBRARIES).chain(atomics).collect();
    let image = if has_nvptx {
        format!(
            "{compiler} has its nvptx offload compiler, so the program gets an image, as with -foffload=nvptx-none.\n\
             That is recommended: ferry runs the image on a GPU, or else on ptx. -foffload=disable leaves it the twin."
        )
    } else {
        format!(
            "{compiler} has no nvptx offload compiler, so the program gets no image, and runs on the twin if it fits.\n\
             To run the GPU's own code, install one (Debian, Ubuntu, Fedora: gcc-offload-nvptx) and build again."
        )
    };
    let explanation = format!("Give these flags, and -fopenmp or -fopenacc, both to compile and to link.\n{image}\n");
    Advice { flags: flags.join(" ") + "\n", explanation }
}

impl Advice {
    /// A specs file gives the compiler ThreadSanitizer's hooks without its library, and leaves the device's image alone.
    pub fn with_hooks(self, libdir: &Libdir) -> Result<Self> {
        const HOOKS: &str = "-fsanitize=thread --param=tsan-instrument-func-entry-exit=0 -Wno-tsan";
        // Code that two statements share has the line of only one.
        const LINES: &str = "-fno-crossjumping -fno-tree-tail-merge -fno-optimize-sibling-calls";
        // The compiler gives no hooks to the copies that it puts in the place of these calls.
        const COPIES: &str = "memcpy memmove mempcpy memset memcmp strcpy stpcpy strncpy strcat strcmp strncmp";
        let for_c: String = COPIES.split(' ').map(|routine| format!(" -fno-builtin-{routine}")).collect();
        let folder = libdir.path().to_str().context("the name of ferry's folder is not UTF-8: set XDG_CACHE_HOME")?;
        let (copies, folder) = (sys::arch::CALL_FOR_BLOCK_COPIES, folder.replace('%', "%%"));
        // The checker wraps the program's calls of libraries, which the loader must therefore have bound.
        let link = format!("-z now -rpath {folder} --push-state --no-as-needed {folder}/libgomp.so.1 --pop-state");
        let specs = format!(
            "*cc1_options:\n+ {HOOKS} {LINES} {copies} %{{,c|,c++:-U__SANITIZE_THREAD__{for_c}}}\n\n*link:\n+ %{{!r:{link}}}\n"
        );
        let flags = format!("{} -specs={}\n", self.flags.trim_end(), libdir.add("check.specs", &specs)?.display());
        let explanation = self.explanation + "The program will run several times slower, and only on ferry.\n";
        Ok(Self { flags, explanation })
    }
}

/// `compiler` may have several words, as in `ccache gcc`.
fn has_offload_compiler(compiler: &str, target: &str) -> bool {
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    let answer = command.args(words).arg(format!("-print-prog-name=accel/{target}/mkoffload")).output();
    // GCC repeats the name of a program that it cannot find.
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
}
