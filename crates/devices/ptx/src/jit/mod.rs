//! Compiles the parts of a function that run often to native code.
//!
//! A *version* runs one path of a warp, from the start of one block, for the shapes that its registers had there: uniform,
//! affine in the lane's number, or varying. It never changes which lanes are active, and never reports anything. When
//! lanes diverge, at a barrier or an atomic operation, and before any access that it cannot prove right, it takes an
//! *exit*: the interpreter gets the registers back and goes on from that operation. So the interpreter alone defines
//! divergence, faults and what a checker sees.
//!
//! | module | its job |
//! |---|---|
//! | `flow`, `shape`, `plan` | which blocks a version covers, and each register's type and shape in them |
//! | `emit`, `backend` | a plan → Cranelift's IR → executable memory |
//! | `version`, `workspace` | getting into compiled code and out of it |
//! | `ledger` | whether that has been worth it |

mod backend;
mod emit;
mod flow;
pub mod ledger;
mod plan;
mod shape;
mod version;
mod workspace;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{LazyLock, Mutex, OnceLock};

use self::backend::Backend;
use self::flow::Flow;
use self::plan::{Plan, Source};
use self::shape::{Shape, UNIFORM};
use self::version::{Binding, Input, shape_in};
use crate::code::{Code, FIRST_PARAMETER, LOCAL_BASE, NO_JOIN, Reg};
use crate::exec::Registers;

pub use self::plan::Key;
pub use self::shape::Layout;
pub use self::version::{Reason, Version};
pub use self::workspace::{MAX_DEPTH, Span, Workspace};

/// A version has its shapes widened to cover all earlier ones' once a path has this many.
const MAX_EXACT_VERSIONS: usize = 4;
/// What a backward branch takes from the fuel, if its block has a loop over the lanes. Any other takes one.
const LANE_LOOP_FUEL: i64 = 8;
/// The most that a function may have for compiled code to call it.
pub const MAX_CALLEE_REGISTERS: u32 = 4096;
/// Liveness takes a bit for each register and operation. Functions that would need more stay with the interpreter.
const MAX_LIVENESS_BITS: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    /// Compiles what has run often enough to pay for it.
    On,
    /// Compiles everything at first use, for testing the compiler.
    Eager,
}

static MODE: LazyLock<Mode> =
    LazyLock::new(|| match std::env::var_os("FERRY_PTX_JIT").unwrap_or_default().to_string_lossy().trim() {
        "" | "on" => Mode::On,
        "off" => Mode::Off,
        "eager" => Mode::Eager,
        other => {
            eprintln!("ferry: warning: FERRY_PTX_JIT={other:?} is not on, off or eager; ptx takes it as on");
            Mode::On
        }
    });

pub fn is_on() -> bool {
    *MODE != Mode::Off
}

/// What a module's compiled functions share.
pub struct Linkage {
    /// The address of the module's first item, and the distance to the next.
    code_start: u64,
    code_stride: u64,
    /// For each item and layout, the code that a call with uniform arguments enters, or zero.
    callees: Box<[AtomicUsize]>,
    sites: AtomicU32,
}

impl Linkage {
    pub fn new(code_start: u64, code_stride: u64, items: usize) -> Linkage {
        let callees = std::iter::repeat_with(AtomicUsize::default).take(items * Layout::COUNT).collect();
        Linkage { code_start, code_stride, callees, sites: AtomicU32::new(0) }
    }

    fn callees_of(&self, item: usize) -> &[AtomicUsize] {
        &self.callees[item * Layout::COUNT..][..Layout::COUNT]
    }
}

/// A list that only grows, so that it is read without a lock, and code that runs is never freed.
#[derive(Default)]
struct Versions(OnceLock<Box<(Version, Versions)>>);

impl Versions {
    fn iter(&self) -> impl Iterator<Item = &Version> {
        std::iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &node.0)
    }

    fn push(&self, version: Version) -> &Version {
        let end = std::iter::successors(Some(self), |list| Some(&list.0.get()?.1)).last().unwrap_or(self);
        &end.0.get_or_init(|| Box::new((version, Versions::default()))).0
    }
}

/// What is kept for each operation.
#[derive(Default)]
struct Record {
    versions: Versions,
    /// How often a path has started here and found no version.
    misses: AtomicU32,
    uses_local_memory: AtomicBool,
}

/// A function's versions, and what decides on new ones.
pub struct Compiled {
    records: Box<[Record]>,
    flow: OnceLock<Flow>,
    /// Counts the operations that have turned out to use local memory. Each outdates the versions that there are.
    epoch: AtomicU32,
    compilations: AtomicU32,
    compiling: Mutex<()>,
}

impl Compiled {
    pub fn new(code: &Code) -> Compiled {
        let records = code.ops.iter().map(|_| Record::default()).collect();
        let (flow, epoch, compilations, compiling) = Default::default();
        Compiled { records, flow, epoch, compilations, compiling }
    }
}

/// A function of a loaded module, as the compiler sees it.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub linkage: &'a Linkage,
    pub item: usize,
    pub code: &'a Code,
    pub compiled: &'a Compiled,
}

impl<'a> Function<'a> {
    /// The version for a path, which is compiled now if the time has come.
    pub fn version(self, key: Key, registers: &Registers) -> Option<&'a Version> {
        self.find(key, registers).or_else(|| self.count_miss(key, registers))
    }

    fn versions(self, key: Key) -> impl Iterator<Item = &'a Version> {
        self.compiled.records[key.pc as usize].versions.iter().filter(move |version| version.key == key)
    }

    fn find(self, key: Key, registers: &Registers) -> Option<&'a Version> {
        let epoch = self.compiled.epoch.load(Relaxed);
        self.versions(key).find(|version| version.epoch == epoch && version.fits(registers))
    }

    /// Each compilation of a function must be earned by more interpreting than the last, which bounds their share of
    /// the time.
    fn count_miss(self, key: Key, registers: &Registers) -> Option<&'a Version> {
        let (Function { code, compiled, .. }, record) = (self, &self.compiled.records[key.pc as usize]);
        let compilations = compiled.compilations.load(Relaxed);
        let needed = match *MODE {
            Mode::Eager => compilations / 64,
            _ => (compilations + 1).saturating_mul(100 + code.ops.len() as u32 / 2),
        };
        // A count that another thread overwrites only delays the compilation.
        let misses = record.misses.load(Relaxed);
        record.misses.store(if misses < needed { misses + 1 } else { 0 }, Relaxed);
        if misses < needed || code.ops.len() * code.registers as usize > MAX_LIVENESS_BITS {
            return None;
        }
        // Other threads go on interpreting meanwhile.
        let _compiling = compiled.compiling.try_lock().ok()?;
        self.find(key, registers).or_else(|| Some(record.versions.push(self.compile(key, registers)?)))
    }

    #[cold]
    fn compile(self, key: Key, registers: &Registers) -> Option<Version> {
        let (Function { code, compiled, .. }, backend) = (self, Backend::get()?);
        let flow = compiled.flow.get_or_init(|| Flow::of(code));
        let (entry, epoch) = (flow.block_at(key.pc)?, compiled.epoch.load(Acquire));
        let is_local = compiled.records.iter().map(|record| record.uses_local_memory.load(Relaxed)).collect();
        let source = Source { code, flow, is_local, key };

        let is_call = key.pc == 0 && !flow.loops_to_start;
        let is_parameter = |reg: Reg| (FIRST_PARAMETER..FIRST_PARAMETER + code.parameters).contains(&reg);
        let is_defined = |reg: Reg| !is_call || reg == LOCAL_BASE || is_parameter(reg);
        let seen = |reg| if is_defined(reg) { shape_in(registers, reg, flow.type_of(reg)) } else { UNIFORM };
        let earlier: Vec<_> = self.versions(key).filter(|version| version.epoch == epoch).collect();
        let widens = earlier.len() >= MAX_EXACT_VERSIONS;
        let plan = Plan::new(&source, entry, |reg| {
            let inputs = earlier.iter().filter(|_| widens).flat_map(|version| &version.inputs);
            inputs.filter(|it| it.binding.reg == reg).fold(seen(reg), |shape, it| shape.join(it.binding.shape))
        });

        let bindings: Vec<_> = plan.held_at(flow, entry).filter(|&(reg, _)| is_defined(reg)).collect();
        let bindings = emit::bind_inputs(code, &bindings);
        let lane_inputs = bindings.iter().filter(|binding| binding.shape != UNIFORM).count();
        let is_callable = is_call
            && !key.is_fallback
            && (key.join, key.is_whole, code.local_size) == (NO_JOIN, true, 0)
            && code.registers <= MAX_CALLEE_REGISTERS
            && !flow.live_in(entry).contains(LOCAL_BASE as usize)
            && lane_inputs == 0;
        // Entering and leaving cost as much as interpreting a few operations, and more for each register with lanes.
        let pays = plan.has_loop || is_callable || plan.operations >= 8 + 2 * lane_inputs || *MODE == Mode::Eager;
        let native = (plan.operations > 0 && pays).then(|| {
            compiled.compilations.fetch_add(1, Relaxed);
            let (function, tables) = emit::function(backend, self, &source, &plan, &bindings)?;
            Some((backend::compile(&*backend.isa, function)?, tables))
        });
        if let Some(Some((memory, _))) = native.as_ref().filter(|_| is_callable) {
            self.linkage.callees_of(self.item)[key.layout.index()].store(memory.as_ptr() as usize, Release);
        }
        let input = |binding: Binding| {
            let is_widened = widens || seen(binding.reg) != binding.shape;
            Input {
                binding,
                ty: flow.type_of(binding.reg),
                takes_any_shape: is_widened && binding.shape == Shape::Varying,
            }
        };
        Some(Version { key, epoch, inputs: bindings.into_iter().map(input).collect(), code: native.flatten() })
    }

    /// Compiled code checks an access either as one to local memory or as one to any other.
    #[inline]
    pub fn note_local_access(self, pc: usize) {
        let flag = &self.compiled.records[pc].uses_local_memory;
        if !flag.load(Relaxed) && !flag.swap(true, Relaxed) {
            self.compiled.epoch.fetch_add(1, Release);
            self.linkage.callees_of(self.item).iter().for_each(|code| code.store(0, Relaxed));
        }
    }
}
