//! The machine code of a loaded object, and the ways that control can take through one of its functions.

use rustc_hash::{FxHashMap, FxHashSet};
use sys::arch::references::jump_slot;
use sys::arch::steps::{Address, Flow, Outcome, Place, Step, Target, steps};
use sys::functions::Functions;
use sys::loaded::{self, Object};
use sys::{HostAddr, HostRange, host_memory, imports};

/// Enough for the jump at the start of an import's stub.
const STUB_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Callee<'a> {
    Import(&'a str),
    Function(usize),
    Unknown,
}

/// It is used only while a region of the object runs, which keeps that loaded.
pub(crate) struct Code {
    object: Object,
    functions: Functions,
    imports: FxHashMap<usize, String>,
}

impl Code {
    pub fn holding(addr: usize) -> Option<Self> {
        let object = loaded::objects().into_iter().find(|object| object.extent().contains(HostAddr(addr)))?;
        // SAFETY: the object stays loaded.
        let slots = unsafe { imports::slots(&object) };
        let imports = slots.into_iter().map(|(slot, name)| (slot.0, name.to_string_lossy().into())).collect();
        Some(Self { functions: Functions::of(&object), object, imports })
    }

    pub fn holds(&self, addr: usize) -> bool {
        self.object.extent().contains(HostAddr(addr))
    }

    /// The executable is never unloaded.
    pub fn is_permanent(&self) -> bool {
        self.object.name.as_os_str().is_empty()
    }

    fn bytes(&self, range: HostRange) -> Option<Vec<u8>> {
        let mut readable = self.object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & !libc::PF_X == libc::PF_R);
        let is_readable = readable.any(|(segment, _)| segment.contains(range.start) && range.end() <= segment.end());
        // SAFETY: the loader has mapped the segment for reading.
        is_readable.then(|| unsafe { host_memory::bytes(range) })
    }

    /// Those of the function in which an instruction starts at `addr`.
    pub fn steps_around(&self, addr: usize) -> Option<Vec<Step>> {
        let function = self.functions.holding(HostAddr(addr))?;
        Some(steps(&self.bytes(function)?, function.start.0)).filter(|part| index_in(part, addr).is_some())
    }

    pub fn is_function(&self, addr: usize) -> bool {
        self.functions.at(HostAddr(addr)).is_some()
    }

    pub fn callee(&self, target: Target) -> Callee<'_> {
        let import = |slot: usize| self.imports.get(&slot).map_or(Callee::Unknown, |name| Callee::Import(name));
        match target {
            Target::Code(addr) => {
                let stub = self.bytes(HostAddr(addr).span(STUB_BYTES)).and_then(|bytes| jump_slot(&bytes, addr));
                stub.map_or(Callee::Function(addr), |jump| import(jump.target))
            }
            Target::Slot(slot) => import(slot),
            Target::Table(_) | Target::Computed => Callee::Unknown,
        }
    }

    /// The name of the import that `step` calls.
    pub fn import_called(&self, step: &Step) -> Option<&str> {
        match step.flow {
            Flow::Call(target) | Flow::Jump(target) if let Callee::Import(name) = self.callee(target) => Some(name),
            _ => None,
        }
    }

    /// Where the jump at `index` may lead, if it is a `switch`. Which table it uses is not worked out, so all of the function's count.
    /// Their entries are addresses, or in position-independent code distances from the table.
    pub fn cases(&self, function: &[Step], index: usize, target: Target) -> Vec<usize> {
        // A function's address would have been loaded or copied, and a case's is the sum of two registers.
        let sets_target = |step: &&Step| {
            step.flow != Flow::Next || step.writes.iter().any(|place| function[index].reads.contains(place))
        };
        let is_sum = |step: &Step| {
            step.outcome == Outcome::Computed && matches!(step.reads[..], [Place::Register(_), Place::Register(_)])
        };
        if target == Target::Computed && !function[..index].iter().rfind(sets_target).is_some_and(is_sum) {
            return Vec::new();
        }
        let mentioned = function.iter().filter_map(|step| match step.outcome {
            Outcome::AddressOf(Address { base: None, offset, .. }) => Some(offset as usize),
            Outcome::Constant(value) => Some(value as usize),
            _ => None,
        });
        let tables: Vec<usize> = if let Target::Table(table) = target { vec![table] } else { mentioned.collect() };
        let entry = |table: usize, index: usize| match target {
            Target::Table(_) => {
                Some(usize::from_ne_bytes(self.bytes(HostAddr(table + 8 * index).span(8))?.try_into().ok()?))
            }
            _ if index > 0 && tables.contains(&(table + 4 * index)) => None,
            _ => {
                let distance = i32::from_ne_bytes(self.bytes(HostAddr(table + 4 * index).span(4))?.try_into().ok()?);
                table.checked_add_signed(distance as isize)
            }
        };
        // A table has no mark at its end, so the last few entries may belong to none.
        let is_step = |&addr: &usize| index_in(function, addr).is_some() || self.steps_around(addr).is_some();
        let entries = |&table: &usize| (0..).map_while(move |index| entry(table, index).filter(is_step));
        let cases: Vec<usize> = tables.iter().filter(|&&table| self.holds(table)).flat_map(entries).collect();
        // Otherwise it is a table of functions.
        if cases.iter().any(|&addr| index_in(function, addr).is_some()) { cases } else { Vec::new() }
    }

    /// Whether the code around `addr` is `part` or has a jump into it, as the unlikely blocks of a loop's function have.
    fn leads_back(&self, addr: usize, part: &[Step]) -> bool {
        let is_inside = |addr| index_in(part, addr).is_some();
        let jumps_in = |step: &Step| step.flow.destination().is_some_and(is_inside);
        is_inside(addr) || self.steps_around(addr).is_some_and(|other| other.iter().any(jumps_in))
    }
}

fn index_in(part: &[Step], addr: usize) -> Option<usize> {
    part.binary_search_by_key(&addr, |step| step.addr).ok()
}

pub struct Node {
    pub step: Step,
    pub successors: Vec<usize>,
}

/// The instructions that can run between a function's entry and its return, by their addresses.
pub struct Graph(pub FxHashMap<usize, Node>);

impl Graph {
    /// None if control may go where it cannot be followed.
    pub fn of(code: &Code, entry: usize) -> Option<Self> {
        let (mut nodes, mut pending) = (FxHashMap::default(), vec![entry]);
        // GCC moves a function's unlikely blocks to another part.
        let mut parts: Vec<Vec<Step>> = Vec::new();
        while let Some(addr) = pending.pop() {
            if nodes.contains_key(&addr) {
                continue;
            }
            let find = |part: &[Step]| index_in(part, addr);
            if !parts.iter().any(|part| find(part).is_some()) {
                parts.push(code.steps_around(addr)?);
            }
            let (part, index) = parts.iter().find_map(|part| Some((part, find(part)?)))?;
            let (mut step, next) = (part[index].clone(), part.get(index + 1).map(|next| next.addr));
            let successors = match step.flow {
                Flow::Return | Flow::Trap => Vec::new(),
                _ if code.import_called(&step).is_some_and(super::imports::never_returns) => Vec::new(),
                Flow::Next | Flow::Call(_) => Vec::from_iter(next),
                Flow::Branch(target) => vec![next?, target],
                // A call of an import, as the function's last act.
                Flow::Jump(_) if code.import_called(&step).is_some() => {
                    step.flow = Flow::Call(Target::Computed);
                    Vec::new()
                }
                Flow::Jump(Target::Code(target)) => vec![target],
                Flow::Jump(Target::Slot(_)) => return None,
                Flow::Jump(target) => {
                    let cases = Some(code.cases(part, index, target)).filter(|cases| !cases.is_empty())?;
                    cases.into_iter().filter(|&case| code.leads_back(case, part)).collect()
                }
            };
            pending.extend(&successors);
            nodes.insert(addr, Node { step, successors });
        }
        Some(Self(nodes))
    }

    /// What can run from `starts` on. An instruction at which to `stop` is included, and what follows it is not.
    pub fn reach(&self, starts: &[usize], stop: impl Fn(usize) -> bool) -> FxHashSet<usize> {
        let (mut reached, mut pending) = (FxHashSet::default(), starts.to_vec());
        while let Some(addr) = pending.pop() {
            if reached.insert(addr) && !stop(addr) {
                pending.extend(&self.0[&addr].successors);
            }
        }
        reached
    }

    /// Whether the instruction can run again before one at which to `stop`.
    pub fn repeats(&self, addr: usize, stop: impl Fn(usize) -> bool) -> bool {
        self.reach(&self.0[&addr].successors, stop).contains(&addr)
    }
}
