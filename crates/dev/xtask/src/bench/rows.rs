//! What each benchmark row is compared with, and its target.

/// A program in `bench/`, with its flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source(pub &'static str, pub &'static [&'static str]);

const HOST: Source = Source("host.c", &["-fopenmp"]);
pub const OFFLOAD: Source = Source("offload.c", &["-fopenmp"]);
const ACC: Source = Source("acc.c", &["-fopenacc"]);
const CALLS: Source = Source("calls.c", &["-fopenmp"]);
const MANY_CALLS: Source = Source("calls.c", &["-fopenmp", "-DFUNCTIONS=10000"]);

// Without `errno`, a square root is one instruction, on the host as on the device.
pub const KERNELS: Source = Source("kernels.c", &["-fopenmp", "-fno-math-errno", "-lm"]);
pub const SIMD_KERNELS: Source = Source("kernels.c", &["-fopenmp", "-DSIMD", "-fno-math-errno", "-lm"]);
const ACC_KERNELS: Source = Source("kernels.c", &["-fopenacc", "-fno-math-errno", "-lm"]);
pub const EMPTY: Source = Source("empty.c", &["-fopenmp"]);

#[derive(Clone, Copy)]
pub enum Peer {
    /// Stock libgomp on the host.
    Libgomp,
    Libomp,
    /// Stock libgomp with its nvptx plugin, on the driver that does no work.
    NullDriver,
    /// LLVM's CPU device.
    Llvm,
    /// Another row on the same runtime.
    Row(Source, &'static str),
    /// This row of `opencl.c`. It is shown, but the ratio is not to it.
    Pocl(&'static str),
}

pub struct Row {
    pub source: Source,
    pub name: &'static str,
    /// The ratio is to the fastest of these.
    pub peers: Vec<Peer>,
    /// The largest ratio that meets the target.
    pub target: Option<f64>,
}

fn rows(source: Source, names: &'static str, peers: &[Peer], target: Option<f64>) -> Vec<Row> {
    names.split_whitespace().map(|name| Row { source, name, peers: peers.to_vec(), target }).collect()
}

/// For the geometric mean of all host rows.
pub const HOST_MEAN_TARGET: f64 = 0.28;
/// An empty launch on the twin may cost this many nanoseconds more than a round trip between the cores.
pub const LAUNCH_MARGIN: f64 = 250.0;

pub fn host() -> Vec<Row> {
    let others = "parallel_for reduction parallel_after_idle nested barrier_oversubscribed critical lock_contended \
                  lock_uncontended for_dynamic_1 for_guided for_ordered task_2us task_loop_2us alloc_free \
                  get_thread_num";
    let targets = [
        ("parallel barrier single", Some(0.4)),
        ("task_spawn task_chain task_wavefront", Some(0.5)),
        ("task_fib", Some(0.15)),
        (others, Some(1.05)),
        // libgomp runs it on one thread.
        ("task_loop", None),
    ];
    targets.into_iter().flat_map(|(names, target)| rows(HOST, names, &[Peer::Libgomp, Peer::Libomp], target)).collect()
}

/// `teams distribute` beside `parallel for`, on the same runtime and device.
pub fn teams(is_on_device: bool) -> Vec<Row> {
    let (source, loops, reductions) = match is_on_device {
        false => (
            Source("teams.c", &["-fopenmp", "-lm"]),
            "host_distribute target_distribute",
            "host_reduction target_reduction",
        ),
        true => (Source("teams.c", &["-fopenmp", "-DDEVICE", "-lm"]), "target_distribute", "target_reduction"),
    };
    let both = [(loops, "ref_for"), (reductions, "ref_reduction")];
    both.into_iter().flat_map(|(names, peer)| rows(source, names, &[Peer::Row(source, peer)], Some(1.15))).collect()
}

fn mapping() -> [Vec<Row>; 2] {
    let large = "map_1e5 unmap_1e5 present_1e5 map_1e6 unmap_1e6 present_1e6";
    [("map_1e3 unmap_1e3 present_1e3", 0.6), (large, 0.5)]
        .map(|(names, target)| rows(OFFLOAD, names, &[Peer::NullDriver], Some(target)))
}

pub fn twin() -> Vec<Row> {
    let launches = "launch_empty launch_resident_8 launch_mapping_8 nowait_chain";
    let acc = "acc_launch acc_launch_async acc_copyin_delete acc_attach_detach \
        acc_present_1e3 acc_present_1e5 acc_hostptr_1e3";
    let own = [
        rows(OFFLOAD, launches, &[Peer::Llvm], Some(0.3)),
        rows(OFFLOAD, "launch_teams", &[Peer::Llvm], Some(0.5)),
        rows(OFFLOAD, "enter_exit update_small", &[Peer::Llvm], None),
        rows(OFFLOAD, "transfer_per_mb", &[Peer::Row(OFFLOAD, "ref_memcpy_per_mb")], Some(1.0 / 0.9)),
        rows(OFFLOAD, "triad_per_mb", &[Peer::Row(OFFLOAD, "ref_triad_per_mb")], Some(1.0 / 0.9)),
        rows(ACC, acc, &[Peer::NullDriver], None),
        rows(ACC, "acc_hostptr_1e5", &[Peer::NullDriver], Some(1.0 / 2000.0)),
        rows(CALLS, "reverse_1e5", &[Peer::Row(CALLS, "reverse_0")], Some(2.0)),
        rows(MANY_CALLS, "indirect_10_of_10000", &[Peer::Row(CALLS, "indirect_10_of_10")], Some(1.2)),
    ];
    own.into_iter().chain(mapping()).flatten().collect()
}

/// ferry's NVIDIA back end and stock libgomp, both on the driver that does no work.
pub fn cuda() -> Vec<Row> {
    let own = [
        rows(OFFLOAD, "launch_empty update_small", &[Peer::NullDriver], Some(1.0)),
        rows(OFFLOAD, "launch_resident_8", &[Peer::NullDriver], Some(0.7)),
        rows(OFFLOAD, "launch_teams launch_mapping_8 nowait_chain enter_exit", &[Peer::NullDriver], Some(1.0)),
        rows(ACC, "acc_launch acc_launch_async", &[Peer::NullDriver], Some(1.0)),
        rows(ACC, "acc_copyin_delete acc_attach_detach", &[Peer::NullDriver], None),
    ];
    own.into_iter().chain(mapping()).flatten().collect()
}

/// A program with one empty region may take this many seconds longer on ptx than on the host.
pub const START_MARGIN: f64 = 0.1;

pub fn ptx() -> Vec<Row> {
    macro_rules! forms {
        ($kernel:literal) => {
            [
                (KERNELS, $kernel, Peer::Row(KERNELS, concat!("ref_", $kernel))),
                (SIMD_KERNELS, concat!("simd_", $kernel), Peer::Row(SIMD_KERNELS, concat!("ref_simd_", $kernel))),
                (ACC_KERNELS, concat!("acc_", $kernel), Peer::Row(KERNELS, concat!("ref_", $kernel))),
            ]
            .map(|(source, name, host)| rows(source, name, &[host, Peer::Pocl(concat!("pocl_", $kernel))], Some(3.0)))
        };
    }
    [forms!("triad"), forms!("stencil"), forms!("nbody"), forms!("reduction")].into_iter().flatten().flatten().collect()
}

/// How many operations one round of a row holds; `None` where counting driver calls says nothing.
pub fn operations_per_round(name: &str) -> Option<f64> {
    match name {
        "update_small" => Some(2.0),
        "nowait_chain" | "acc_launch_async" => Some(64.0),
        _ if name.contains("_1e") => None,
        _ => Some(1.0),
    }
}
