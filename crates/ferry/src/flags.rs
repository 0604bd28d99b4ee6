//! The compiler flags that ferry recommends.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// Without these two, GCC answers for the host in the code that the twin runs. The first also marks a program as
/// built for ferry.
pub const ASK_IF_INITIAL_DEVICE: &str = "-fno-builtin-omp_is_initial_device";
pub const ASK_IF_ON_DEVICE: &str = "-fno-builtin-acc_on_device";

const LIBRARIES: [&str; 2] = ["-foffload-options=-lgfortran", "-foffload-options=-lm"];
/// Not every GCC has it for AMD's GPUs, and one that knows no nvptx refuses the name.
const NVPTX_LIBRARY: &str = "-foffload-options=nvptx-none=-latomic";

pub struct Advice {
    pub flags: String,
    pub explanation: String,
}

/// GCC builds an image for each offload compiler that is installed, unless it is told otherwise. So no flag asks for
/// one: that would override the user's `-foffload=disable`, and fail with a compiler other than the one found here.
pub fn advice() -> Advice {
    let compiler = std::env::var_os("CC").filter(|name| !name.is_empty()).unwrap_or_else(|| OsString::from("gcc"));
    let ask = |option: &str| {
        let output = Command::new(&compiler).arg(option).output().ok()?;
        Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    let knows_nvptx = ask("-v")
        .is_some_and(|text| text.lines().any(|it| it.starts_with("OFFLOAD_TARGET_NAMES=") && it.contains("nvptx")));
    let has_nvptx =
        ask("-print-prog-name=accel/nvptx-none/mkoffload").is_some_and(|path| Path::new(path.trim()).is_absolute());
    let flags = ["-g", ASK_IF_INITIAL_DEVICE, ASK_IF_ON_DEVICE].into_iter().chain(LIBRARIES);
    let flags: Vec<&str> = flags.chain(knows_nvptx.then_some(NVPTX_LIBRARY)).collect();
    let compiler = compiler.display();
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
